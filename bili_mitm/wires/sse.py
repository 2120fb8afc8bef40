"""Server-sent events: the framing of every provider's stream but Bedrock's."""

import re
from dataclasses import dataclass

from bili_mitm.wires import rawjson
from bili_mitm.wires.rawjson import Json
from bili_mitm.wires.streams import Framing

FRAME_END = re.compile(rb"\n\r?\n|\r\r")
DONE = re.compile(rb"^data: ?\[DONE\]", re.M)  # OpenAI's SDKs read nothing after this


class EventFrames:
    """Cuts a stream at its blank lines."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched, start, frames = max(0, len(self.rest) - 3), 0, []
        self.rest += chunk
        for end in [found.end() for found in FRAME_END.finditer(self.rest, searched)]:
            frames.append(bytes(self.rest[start:end]))
            start = end
        del self.rest[:start]
        return frames


@dataclass(frozen=True)
class ServerSentEvents(Framing):
    named: bool  # whether each event has an `event:` line
    content_type: str = "text/event-stream"

    def is_stream(self, content_type: str) -> bool:
        return "json" not in content_type  # some servers name no type, or plain text

    def frames(self) -> EventFrames:
        return EventFrames()

    def event(self, frame: bytes) -> Json | None:
        try:
            event = rawjson.load(b"\n".join(line[5:] for line in frame.splitlines() if line.startswith(b"data:")))
        except ValueError:
            return None
        return event if isinstance(event, dict) else None

    def frame(self, event: Json) -> bytes:
        name = f"event: {event.get('type')}\n".encode(errors="replace") if self.named else b""
        return b"%bdata: %b\n\n" % (name, rawjson.dump(event))

    def ends_stream(self, frame: bytes) -> bool:
        return b"[DONE]" in frame and bool(DONE.search(frame))
