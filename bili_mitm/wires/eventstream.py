"""AWS's binary event stream, in which Bedrock sends every streamed reply.

A frame is its length, its headers' length, a CRC32 of those two, typed headers, a payload, and a CRC32 of it all.
Source: smithy.io/2.0/aws/amazon-eventstream.html.
"""

import struct
from collections.abc import Mapping
from zlib import crc32

from bili_mitm.wires import rawjson
from bili_mitm.wires.rawjson import MALFORMED, Json
from bili_mitm.wires.streams import Framing

PRELUDE = struct.Struct(">III")
CHECKSUM_BYTES = 4
BYTES, STRING = 6, 7  # the types of header whose value follows its own length
VALUE_BYTES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}  # of every other type
EXCEPTIONS = {429: "throttlingException", 503: "serviceUnavailableException", 529: "serviceUnavailableException"}


def encode(headers: Mapping[str, str], payload: bytes) -> bytes:
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    head = b"".join(b"%c%b%c%b%b" % (len(name), name, STRING, len(value).to_bytes(2), value) for name, value in pairs)
    lengths = struct.pack(">II", PRELUDE.size + len(head) + len(payload) + CHECKSUM_BYTES, len(head))
    frame = b"".join([lengths, crc32(lengths).to_bytes(CHECKSUM_BYTES), head, payload])
    return frame + crc32(frame).to_bytes(CHECKSUM_BYTES)


def decode(frame: bytes) -> tuple[dict[str, str], bytes]:
    """A frame's headers of text, and its payload. Raises one of `MALFORMED` if it is damaged."""
    if len(frame) <= PRELUDE.size or crc32(frame[:-CHECKSUM_BYTES]) != int.from_bytes(frame[-CHECKSUM_BYTES:]):
        raise ValueError("the frame does not match its checksum")
    headers, at, end = {}, PRELUDE.size, PRELUDE.size + PRELUDE.unpack_from(frame)[1]
    while at < end:
        name, at = frame[at + 1 : at + 1 + frame[at]], at + 1 + frame[at]
        kind, at = frame[at], at + 1
        size, at = (int.from_bytes(frame[at : at + 2]), at + 2) if kind in (BYTES, STRING) else (VALUE_BYTES[kind], at)
        if kind == STRING:
            headers[name.decode()] = frame[at : at + size].decode()
        at += size
    return headers, frame[end:-CHECKSUM_BYTES]


class BinaryFrames:
    """Cuts a stream by its frames' lengths. After a damaged length no frame can be found, so all passes as it comes."""

    def __init__(self) -> None:
        self.rest = bytearray()
        self._is_damaged = False

    def feed(self, chunk: bytes) -> list[bytes]:
        self.rest += chunk
        start, frames = 0, []
        while not self._is_damaged and len(self.rest) - start >= PRELUDE.size:
            length, _, checksum = PRELUDE.unpack_from(self.rest, start)
            self._is_damaged = length <= PRELUDE.size or crc32(self.rest[start : start + 8]) != checksum
            if self._is_damaged or start + length > len(self.rest):
                break
            frames.append(bytes(self.rest[start : start + length]))
            start += length
        if self._is_damaged:
            frames.append(bytes(self.rest[start:]))
            start = len(self.rest)
        del self.rest[:start]
        return frames


class EventStream(Framing):
    """An event is an object with one member, named for its type. An exception is as `exception` makes it."""

    content_type = "application/vnd.amazon.eventstream"

    def is_stream(self, content_type: str) -> bool:
        return "json" not in content_type and not content_type.startswith("text/")  # some gateways name no type

    def frames(self) -> BinaryFrames:
        return BinaryFrames()

    def event(self, frame: bytes) -> Json | None:
        try:
            headers, payload = decode(frame)
            if headers[":message-type"] == "event":
                return self.opened(headers[":event-type"], rawjson.load(payload))
            if headers[":message-type"] == "exception":
                said = rawjson.load(payload)
                return exception(headers[":exception-type"], said.get("message") or said.get("Message", ""))
            return exception(headers[":error-code"], headers.get(":error-message", ""))
        except MALFORMED:
            return None

    def frame(self, event: Json) -> bytes:
        if event.get("type") == "error":
            kind, name, payload = "exception", event["error"]["type"], {"message": event["error"]["message"]}
        else:
            kind, (name, payload) = "event", self.sealed(event)
        headers = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
        return encode(headers, rawjson.dump(payload))

    def opened(self, name: str, payload: Json) -> Json | None:
        """The event that a frame of this type holds."""
        return {name: payload}

    def sealed(self, event: Json) -> tuple[str, Json]:
        """The type and payload of the frame that holds an event."""
        return next(iter(event.items()))


def exception(name: str, message: str) -> Json:
    return {"type": "error", "error": {"type": name, "message": message}}


def exception_for(status: int, message: str) -> Json:
    """Under a name that both of Bedrock's streams have. Clients retry all but a `validationException`."""
    other = "validationException" if status in (400, 404, 413, 422) else "internalServerException"
    return exception(EXCEPTIONS.get(status, other), message)


# AWS's SDKs skip an event of a type that they do not know, wherever in a stream it comes.
KEEPALIVE = EventStream().frame({"ping": {}})
