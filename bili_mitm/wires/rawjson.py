"""Takes JSON apart and puts it together again without changing the bytes of any value."""

import json
import secrets
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from xxhash import xxh3_128_intdigest

type Raw = bytes | memoryview
type Json = dict[str, Any]

# What reading JSON raises when that is not of the shape expected, or is nested too deeply.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

SEED = secrets.randbits(64)  # so that no one can prepare two values with one mark
REMEMBERED, LARGEST_REMEMBERED = 16, 2**20  # values, and the bytes of one

_object = msgspec.json.Decoder(dict[str, msgspec.Raw])
_array = msgspec.json.Decoder(list[msgspec.Raw])

# JavaScript clients write half a surrogate pair when they cut a string. msgspec refuses that, so such
# escapes are hidden from it behind bytes that UTF-8 never uses.
_MASKS = ((rb"\ud", b"\\/\xff"), (rb"\uD", b"\\/\xfe"))


def _masked(raw: Raw) -> bytes:
    data = bytes(raw)
    for escape, mask in _MASKS:
        data = data.replace(escape, mask)
    return data


def _unmasked(raw: msgspec.Raw) -> bytes:
    data = bytes(raw)
    for escape, mask in _MASKS:
        data = data.replace(mask, escape)
    return data


def mark(raw: Raw) -> int:
    """Tells these bytes from any others, within this process."""
    return xxh3_128_intdigest(raw, SEED)


def remembered[T](read: Callable[[Raw], T]) -> Callable[[Raw], T]:
    """For reading what every request repeats, such as its tools. The results are shared, so none may be changed."""
    cached = lru_cache(REMEMBERED)(read)
    return lambda raw: cached(bytes(raw)) if len(raw) <= LARGEST_REMEMBERED else read(raw)


def fields(raw: Raw) -> dict[str, Raw]:
    try:
        return {name: memoryview(value) for name, value in _object.decode(raw).items()}
    except msgspec.DecodeError:
        return {name: _unmasked(value) for name, value in _object.decode(_masked(raw)).items()}


def elements(raw: Raw) -> list[Raw]:
    try:
        return [memoryview(value) for value in _array.decode(raw)]
    except msgspec.DecodeError:
        return list(map(_unmasked, _array.decode(_masked(raw))))


def is_array(raw: Raw | None) -> bool:
    return raw is not None and raw[:1] == b"["


def elements_if_any(raw: Raw | None) -> list[Raw]:
    return elements(raw) if raw is not None and is_array(raw) else []


def join_fields(members: Mapping[str, Raw]) -> bytes:
    return msgspec.json.encode({name: msgspec.Raw(value) for name, value in members.items()})


def join_elements(members: Iterable[Raw]) -> bytes:
    return msgspec.json.encode(list(map(msgspec.Raw, members)))


def extended(array: Raw | None, more: Iterable[Any]) -> bytes:
    """The array, which may be absent or null, with new values at its end."""
    held = bytes(array[1:-1]).strip() if array is not None and is_array(array) else b""
    return b"[%b]" % b",".join(filter(None, [held, *map(dump, more)]))


def load(raw: Raw | None) -> Any:
    try:
        return None if raw is None else msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeError):  # it is several times faster, but also stricter than the providers
        return json.loads(bytes(raw or b""))


def dump(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=str)  # the hook is for subclasses of `str`
    except UnicodeError:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
