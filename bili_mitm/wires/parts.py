"""Builds parts in the ways that every wire shares."""

import base64
import io
import json
import re
from collections.abc import Callable
from typing import Any

import xxhash

from bili_mitm.items import Image, Item, Kind, Part, Path, Role
from bili_mitm.wires.rawjson import MALFORMED, Raw

PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
PDF_PAGE_TOKENS = 2000
BY_THE_MODEL = re.compile(rb'"role"\s*:\s*"(assistant|model)"|"type"\s*:\s*"(reasoning|\w+_call)"')
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
UNKNOWN_IMAGE = (1280, 800)
IMAGE_HEADER_CHARS = 128 * 1024  # of base64: room for the EXIF data that precedes a JPEG's size
PROGRAM = "hosted program"  # the name of a call that is code which the provider runs. No tool's name has a space.
REMOVED = Part(Kind.MEDIA, "[removed]", volatile=True)  # what a client leaves of an old image


def or_opaque(read: Callable[[Raw], Item]) -> Callable[[Raw], Item]:
    """An item of a shape that its reader does not expect is one of an unknown kind. It stays, and the rest folds."""

    def tolerant(raw: Raw) -> Item:
        try:
            item = read(raw)
            for part in item.parts:  # a name or an id that is no text raises here
                "".join((part.name, part.call_id, part.fingerprint, part.caller)).encode()
        except MALFORMED:
            role = Role.ASSISTANT if BY_THE_MODEL.search(raw) else Role.USER
            return Item(role, (Part(Kind.OTHER, str(raw, errors="replace"), stays=True),))
        return item

    return tolerant


def clean(text: str) -> str:
    """The text without halves of surrogate pairs, which neither SQLite nor a terminal takes."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def readable(value: Any) -> str:
    """A JSON value as text with its strings unescaped, so that search and quoting see the real lines."""
    if isinstance(value, dict):
        return "\n".join(f"{clean(name)}: {readable(member)}" for name, member in value.items())
    if isinstance(value, list):
        return "\n".join(map(readable, value))
    return clean(value) if isinstance(value, str) else json.dumps(value)


def other(piece: dict[str, Any], *, known: bool, call_id: str = "") -> Part:
    """A piece that is neither words nor a call. It may fold only if bili knows that to be safe."""
    text = readable({name: value for name, value in piece.items() if name != "cache_control"})
    return Part(Kind.OTHER, text, call_id=call_id, stays=not known)


def call(name: str, call_id: str, arguments: Any) -> Part:
    return Part(Kind.CALL, readable(arguments), name=clean(name), call_id=clean(call_id), arguments=arguments)


def caller_of(call: dict[str, Any], field: str) -> str:
    """The id of the program that made a call, if one did."""
    caller = call.get("caller")
    return str(caller.get(field) or "") if isinstance(caller, dict) else ""


def encoded_call(name: str, call_id: str, arguments: str) -> Part:
    """A call whose arguments are JSON in a string, unless the model wrote them wrong."""
    try:
        return call(name, call_id, json.loads(arguments or "{}"))
    except ValueError:
        return call(name, call_id, arguments)


def words(kind: Kind, text: str, path: Path) -> Part:
    return Part(kind, clean(text), path)


def thinking(text: str, encrypted: str, name: str = "") -> Part:
    """The provider counts the full reasoning, of which the text may be a summary or nothing."""
    return Part(Kind.THINKING, clean(text), tokens=max(0, len(encrypted) // 6 - len(text) // 4), fingerprint=name)


def media(media_type: str, data: str, image_tokens: Callable[[int, int], int], call_id: str = "") -> Part:
    """An image or a document, given as base64, as a data URL or by its address."""
    if data.startswith("data:"):
        media_type, _, data = data[5:].partition(";base64,")
    try:
        if media_type == "application/pdf":
            tokens = PDF_PAGE_TOKENS * max(1, len(PDF_PAGE.findall(base64.b64decode(data))))
        else:
            import imagesize  # it loads urllib, for which `bili search` should not wait

            width, height = imagesize.get(io.BytesIO(base64.b64decode(data[:IMAGE_HEADER_CHARS])))
            tokens = image_tokens(*((width, height) if width > 0 else UNKNOWN_IMAGE))
    except ValueError:
        tokens = image_tokens(*UNKNOWN_IMAGE)
    label, fingerprint = f"[{clean(media_type) or 'attachment'}]", xxhash.xxh3_128_hexdigest(clean(data).encode())
    image = Image(media_type, data) if media_type in IMAGE_TYPES and data and ":" not in data else None
    pdf = data if media_type == "application/pdf" and ":" not in data else ""
    return Part(
        Kind.MEDIA, label, call_id=call_id, tokens=tokens, fingerprint=fingerprint, volatile=True, image=image, pdf=pdf
    )
