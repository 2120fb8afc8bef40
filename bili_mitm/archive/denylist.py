"""The secrets that the user has had removed, which the archive must never store again.

An agent goes on sending a secret with its history, so all text passes through here on its way into the archive. The
list holds no secret, only fingerprints: a length, a salted hash, and two bits of each of the first eight bytes. Those
bits let `bytes.find` pick the few places in a text that are worth hashing.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any, Self

from msgspec import Struct, structs

from bili_mitm.wires import rawjson
from bili_mitm.wires.rawjson import Raw

PLACEHOLDER = "[forgotten]"
LOW_BITS = bytes(byte % 4 for byte in range(256))
PATTERN_BYTES = 8
API_NAME = re.compile(r"[A-Za-z_]+")  # as the APIs spell their keys, types and roles
STRUCTURE = ("type", "role", "tools")  # fields whose names are not text, and without which a value cannot be read


class Fingerprint(Struct, frozen=True, array_like=True):
    length: int  # in bytes
    pattern: bytes  # empty if only a whole string counts as the secret
    salt: bytes
    hash: bytes

    @classmethod
    def of(cls, secret: str, *, whole: bool = False) -> Self:
        data, salt = _encoded(secret), secrets.token_bytes(16)
        return cls(len(data), b"" if whole else data[:PATTERN_BYTES].translate(LOW_BITS), salt, _hash(data, salt))

    def starts(self, data: bytes, low_bits: bytes) -> Iterator[int]:
        """Each offset at which the secret stands in the data."""
        at = low_bits.find(self.pattern) if self.pattern else 0 if len(data) == self.length else -1
        while at >= 0:
            if _hash(data[at : at + self.length], self.salt) == self.hash:
                yield at
            at = low_bits.find(self.pattern, at + 1) if self.pattern else -1


class Denylist:
    """Each method returns the very object that it was given if that holds no secret."""

    def __init__(self, fingerprints: Iterable[Fingerprint] = ()) -> None:
        self.fingerprints = list(fingerprints)

    @property
    def active(self) -> bool:
        return bool(self.fingerprints)

    def clean[T](self, value: T) -> T:
        """A string, or a struct or collection with strings in it, with the placeholder for each secret."""
        return with_strings(value, self.clean_text) if self.fingerprints else value

    def clean_json(self, raw: Raw) -> Raw:
        return with_json_strings(raw, self.clean_text) if self.fingerprints else raw

    def longest_clean(self, text: str) -> str:
        """The longest stretch without a secret, for a text that is kept only to be looked for in others."""
        cleaned = self.clean(text)
        return text if cleaned is text else longest_stretch(cleaned)

    def clean_text(self, text: str) -> str:
        data = _encoded(text)
        low_bits = data.translate(LOW_BITS)
        spans = [(at, at + each.length) for each in self.fingerprints for at in each.starts(data, low_bits)]
        if not spans:
            return text
        return PLACEHOLDER.join(data[gap].decode(errors="surrogatepass") for gap in between(spans))


def longest_stretch(cleaned: str) -> str:
    return max(cleaned.split(PLACEHOLDER), key=len)


def between(spans: Iterable[tuple[int, int]]) -> Iterator[slice]:
    """What lies before, between and after these spans. Those that overlap count as one."""
    end = None
    for start, stop in sorted(spans):
        if end is None or start >= end:
            yield slice(end, start)
        end = max(end or 0, stop)
    yield slice(end, None)


def with_json_strings(raw: Raw, change: Callable[[str], str]) -> Raw:
    """Strings are changed as decoded, so it does not matter how they were escaped, and the result is still JSON."""
    document = rawjson.load(raw)
    changed = with_strings(document, change, numbers=True)
    return raw if changed is document else rawjson.dump(changed)


def with_strings(value: Any, change: Callable[[str], str], *, numbers: bool = False) -> Any:
    """The value with each of its strings changed, or the same object if none is. A changed number becomes a string."""

    def walk(node: Any, field: str = "") -> Any:
        if isinstance(node, str):
            fixed = isinstance(node, Enum) or (field in STRUCTURE and API_NAME.fullmatch(node))
            return node if fixed or (new := change(node)) == node else new
        if isinstance(node, list | tuple):
            members = [walk(member, field) for member in node]
            return node if _same(members, node) else type(node)(members)
        if isinstance(node, dict):
            keys = [key if API_NAME.fullmatch(str(key)) else walk(key) for key in node]
            members = [walk(member, key) for key, member in node.items()]
            return node if _same([*keys, *members], [*node, *node.values()]) else dict(zip(keys, members, strict=True))
        if isinstance(node, Struct):
            fields = structs.asdict(node)
            return node if (new_fields := walk(fields)) is fields else structs.replace(node, **new_fields)
        if numbers and type(node) is int and (new := change(str(node))) != str(node):
            return new
        return node

    return walk(value)


def _same(these: Iterable[object], those: Iterable[object]) -> bool:
    return all(this is that for this, that in zip(these, those, strict=True))


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _hash(data: bytes, salt: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16, salt=salt).digest()
