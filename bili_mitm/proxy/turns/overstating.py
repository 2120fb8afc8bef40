"""The one untruth that a client is told: a usage that makes it compact, in a reply that ends its turn."""

from dataclasses import dataclass

from bili_mitm.engine.compaction_trigger import Restart
from bili_mitm.proxy.turns.worker import Worker
from bili_mitm.wires import sse
from bili_mitm.wires.base import Reply
from bili_mitm.wires.rawjson import MALFORMED, Json


@dataclass
class Overstating:
    """It changes only what goes to the client, after the reply has been read, so bili keeps the true figures."""

    restart: Restart
    reply: Reply
    worker: Worker
    done: bool = False

    def stream(self, passed: bytes) -> bytes:
        frames = sse.Frames()
        return b"".join([*map(self._frame, frames.feed(passed)), frames.rest])

    def document(self, event: Json) -> Json | None:
        """An event or a whole reply with its usage raised; None if it is to stay as it is."""
        reply, restart = self.reply, self.restart
        if reply.truncated or not 0 < reply.usage.input < restart.tokens - reply.usage.output:
            return None
        try:
            raised = reply.overstated(event, restart.tokens)
        except MALFORMED:
            return None
        if raised and not self.done:
            self.done = True
            restart.turn.problems += restart.problems
            self.worker.later(restart.note)
        return raised

    def _frame(self, frame: bytes) -> bytes:
        raised = self.document(sse.event_of(frame) or {})
        return sse.frame_of(raised, named=self.restart.turn.history.wire.names_events) if raised else frame
