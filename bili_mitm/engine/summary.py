"""Carries out `bili compact`: one request for a summary of all but the tail, before the client's own goes on."""

from dataclasses import dataclass
from typing import Self

from bili_mitm import wording
from bili_mitm.config import Compress, Config
from bili_mitm.engine.turn import Turn
from bili_mitm.folding import digests
from bili_mitm.folding.transcript import transcript
from bili_mitm.items import Kind
from bili_mitm.models import budgets
from bili_mitm.wires.base import Purpose, Reply

CHARS_PER_TOKEN_OF_WINDOW = 2  # leaves room for dense text, and for the answer


@dataclass(frozen=True)
class Summary:
    turn: Turn
    order: int
    instructions: str
    settings: Compress
    url: str

    @classmethod
    def ordered(cls, turn: Turn, config: Config, url: str) -> Self | None:
        """The one that the user has asked of this conversation's next step."""
        if not turn.branch or turn.request.purpose is not Purpose.TURN:
            return None
        order = turn.branches.archive.views.order(turn.branch.conversation)
        return cls(turn, *order, config.compress_for(url, turn.request.model), url) if order else None

    @property
    def model(self) -> str:
        return self.settings.summary_model or self.turn.request.model

    def request(self) -> tuple[str, bytes] | None:
        """Its URL and body; None when there is nothing to summarise."""
        turn = self.turn
        within = digests.everything(turn.shape, turn.estimated_budget)
        if not within:
            return None
        window = min(turn.budget.window, budgets.budget_for(self.model, self.settings, cache_for_an_hour=False).window)
        wishes = f"\nThe user adds: {self.instructions}" if self.instructions else ""
        asked = (
            f"<bili-summarize>\n{self.settings.summary_prompt or wording.text('handoff')}{wishes}\n</bili-summarize>"
        )
        texts = [transcript(turn.shape, within.stop, window * CHARS_PER_TOKEN_OF_WINDOW), asked]
        return turn.history.wire.question(turn.request, self.url, self.model, wording.text("summariser"), texts)

    def finish(self, reply: Reply | None) -> None:
        """Fold under the summary or, if it failed or was cut, into a trail."""
        turn, archive = self.turn, self.turn.branches.archive
        assert turn.branch
        shape, budget, context = turn.shape, turn.estimated_budget, turn.next_context()
        if within := digests.everything(shape, budget):
            try:
                turn.adopt(digests.digest(shape, budget, context, within, self._text(reply)))
            except digests.Unfoldable as reason:
                turn.problems.append(f"`bili compact` left a trail instead of a summary: {reason}")
                turn.adopt(digests.trail_instead(shape, budget, context))
        archive.views.withdraw_order(self.order)
        turn.plan()

    def _text(self, reply: Reply | None) -> str:
        if not reply or not reply.complete or reply.truncated:
            raise digests.Unfoldable("the request for it failed or was cut short")
        items = map(self.turn.history.wire.item, reply.items())
        if text := "".join(part.text for item in items for part in item.of(Kind.TEXT)).strip():
            return text
        raise digests.Unfoldable("the model's answer was empty")
