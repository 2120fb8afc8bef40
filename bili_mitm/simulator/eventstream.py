"""Writes AWS's binary event stream, and reads it as strictly as AWS's SDKs do. Every header here is a string."""

import binascii
import io
import json
from collections.abc import Iterator

from bili_mitm.simulator.reading import Json

CONTENT_TYPE = "application/vnd.amazon.eventstream"
OVERHEAD = 16  # two lengths and two checksums


def message(name: str, payload: Json, kind: str = "event") -> bytes:
    """An event, or an "exception". Bedrock pads each payload, so that its length tells nothing of its text."""
    headers = b""
    for key, value in ((f":{kind}-type", name), (":content-type", "application/json"), (":message-type", kind)):
        headers += bytes([len(key)]) + key.encode() + b"\x07" + len(value).to_bytes(2) + value.encode()
    body = json.dumps(payload | {"p": "abcdefgh"[: len(name) % 8]}).encode()
    prelude = _checked((OVERHEAD + len(headers) + len(body)).to_bytes(4) + len(headers).to_bytes(4))
    return _checked(prelude + headers + body)


def messages(stream: bytes) -> Iterator[tuple[dict[str, str], Json]]:
    """The headers and payload of each. Raises ValueError at a wrong checksum or a message that is cut short."""
    rest = io.BytesIO(stream)
    while prelude := rest.read(12):
        whole = prelude + rest.read(int.from_bytes(prelude[:4]) - len(prelude))
        if prelude != _checked(prelude[:8]) or whole != _checked(whole[:-4]):
            raise ValueError("a message of the event stream does not match its checksum")
        inside, headers = io.BytesIO(whole[12:-4]), {}
        while inside.tell() < int.from_bytes(prelude[4:8]):
            key = inside.read(inside.read(1)[0]).decode()
            headers[key] = inside.read(int.from_bytes(inside.read(3)[1:])).decode()
        yield headers, json.load(inside)


def _checked(data: bytes) -> bytes:
    return data + binascii.crc32(data).to_bytes(4)
