"""A summary request beside the conversation: the view that was just sent, and a last message that asks for a digest."""

from dataclasses import dataclass
from typing import Self

from bili_mitm.conversations.branches import Branch
from bili_mitm.engine.turn import Turn
from bili_mitm.folding import summaries
from bili_mitm.folding.summaries import SummaryRequest
from bili_mitm.items import Kind
from bili_mitm.wires.base import Reply


@dataclass(frozen=True)
class DigestRequest:
    turn: Turn
    branch: Branch
    asked: SummaryRequest
    body: bytes

    @classmethod
    def after(cls, turn: Turn, reply: Reply) -> Self | None:
        """The one to send now that the reply is complete, if any. A branch has one under way at most."""
        branch = turn.branch
        if not (branch and turn.context and reply.complete) or branch.awaits_digest or turn.layout != branch.layout:
            return None
        ends_turn = not any(turn.history.wire.item(raw).of(Kind.CALL) for raw in reply.items())
        asked = summaries.wanted(turn.shape, turn.estimated_budget, turn.context, ends_turn=ends_turn)
        if not asked or not (body := turn.body(asking=asked.text)):
            return None
        branch.awaits_digest = True
        return cls(turn, branch, asked, body)

    def finish(self, reply: Reply | None) -> None:
        """Hold the answer for the next fold. One that failed, was cut or called a tool counts as empty."""
        branch, branches = self.branch, self.turn.branches
        branch.awaits_digest = False
        whole = reply.items() if reply and reply.complete and not reply.truncated else []
        items = [self.turn.history.wire.item(raw) for raw in whole]
        text = "".join(part.text for item in items for part in item.of(Kind.TEXT))
        text = "" if any(item.of(Kind.CALL) for item in items) else text
        branch = branches.get(branch.id)
        branches.set_layout(branch, summaries.answered(branch.layout, self.asked, text), len(branch.entries))
