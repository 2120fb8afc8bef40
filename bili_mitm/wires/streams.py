"""A streamed reply on its way to the client, whatever its framing. What bili cannot read passes as it came."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from bili_mitm.wires.rawjson import MALFORMED, Json

if TYPE_CHECKING:
    from bili_mitm.wires.base import Reply

LONGEST_FRAME = 2**28  # bytes: a longer one is passed on unread


class Frames(Protocol):
    """Cuts one stream into frames that keep their bytes."""

    rest: bytearray  # the frame that has begun and not ended

    def feed(self, chunk: bytes) -> list[bytes]:
        """The frames that this chunk completes."""


class Framing(ABC):
    """How a wire puts events on a stream."""

    content_type: str

    @abstractmethod
    def is_stream(self, content_type: str) -> bool:
        """Whether a reply of this type, to a request for a stream, is one."""

    @abstractmethod
    def frames(self) -> Frames: ...

    @abstractmethod
    def event(self, frame: bytes) -> Json | None:
        """None for a frame that holds no event."""

    @abstractmethod
    def frame(self, event: Json) -> bytes: ...

    def ends_stream(self, frame: bytes) -> bool:
        """Whether the frame is a mark after which clients read nothing."""
        return False

    def rewritten(self, stream: bytes, change: Callable[[Json], Json | None]) -> bytes:
        """The frames, each with the event that `change` returns for it, or as it is if that returns None."""
        frames, written = self.frames(), []
        for frame in frames.feed(stream):
            changed = change(event) if (event := self.event(frame)) else None
            written.append(self.frame(changed) if changed else frame)
        return b"".join([*written, frames.rest])


@dataclass
class ReplyStream:
    """Passes one round's events through its `Reply`, and gives the bytes that the client is to get."""

    reply: "Reply"
    framing: Framing
    failed: Callable[[str, Exception], None]  # is told of a fault of bili's, and at which task
    before_failure: bytes = b""  # of the last chunk: the client needs this opening even if the round is tried again
    _waiting: list[tuple[Json | None, bytes]] = field(default_factory=list)  # frames, with any event that is withheld
    _end_mark: bytes = b""  # held back to end the joined reply

    def __post_init__(self) -> None:
        self._frames = self.framing.frames()

    def feed(self, chunk: bytes) -> bytes:
        """What the client gets now."""
        sound, failing = list[bytes](), list[bytes]()
        for frame in self._frames.feed(chunk):
            passed = self._in_order(frame)
            (failing if self.reply.failure else sound).append(passed)
        self.before_failure = b"".join(sound)
        passed = self.before_failure + b"".join(failing)
        return passed + self.rest() if len(self._frames.rest) > LONGEST_FRAME else passed

    def rest(self) -> bytes:
        """The frames that are waiting, and the one that has begun and not ended."""
        frames, self._frames = self._frames, self.framing.frames()
        return self._release() + frames.rest

    def closing(self) -> bytes:
        """All that was held back, once no round follows."""
        try:
            held = [self.framing.frame(event) for event in self.reply.closing() if self.reply.complete]
        except Exception as error:
            self.failed("end a reply", error)
            held = []
        return b"".join([*held, self._end_mark, self.rest()])

    def _in_order(self, frame: bytes) -> bytes:
        """While the reply withholds events, all that follows them waits too."""
        before = len(self.reply.withheld)
        passed = self._pass(frame)
        self._waiting.append((self.reply.withheld[-1], frame) if len(self.reply.withheld) > before else (None, passed))
        return b"" if self.reply.withheld else self._release()

    def _release(self) -> bytes:
        frames = []
        for event, frame in self._waiting:
            passed = self.reply.decided.get(id(event), event)
            frames.append(frame if passed is event else self.framing.frame(passed) if passed else b"")
        self._waiting, self.reply.decided = [], {}
        return b"".join(frames)

    def _pass(self, frame: bytes) -> bytes:
        if self.framing.ends_stream(frame):
            self.reply.end(announced=True)
            if self.reply.joining:
                self._end_mark = frame
                return b""
        try:
            if (event := self.framing.event(frame)) is None or (passed := self.reply.event(event)) is event:
                return frame
            if not (self.reply.hidden or self.reply.joining):
                return frame
            return b"" if passed is None else self.framing.frame(passed)
        except Exception as error:
            if not isinstance(error, MALFORMED):
                self.failed("read a reply", error)
            return frame
