"""What to send next when the provider has refused a request."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec import structs

from bili_mitm.engine.turn import Turn
from bili_mitm.folding.layout import Layout
from bili_mitm.models import budgets
from bili_mitm.wires.overflow import Overflow, overflow

REFUSALS = (400, 403, 422)
MOST_REFITS = 4
BLIND_REFIT = 0.75  # of a view that was too large: the window to try next, if the error names none that explains it
ABOUT_THINKING = re.compile(r"signature|thinking", re.I)


@dataclass
class Fallback:
    turn: Turn
    refits: int = 0
    first: Layout | None = None  # the layout that was refused first
    remedies: Iterator[tuple[Layout, str]] | None = None
    remedy: str = ""  # the one being tried, in words for the user
    tried: list[bytes | None] = field(default_factory=list)

    def retry(self, status: int, error: str) -> bool:
        """Change the turn so that another attempt may succeed. Returns False when the client must get the error."""
        if self.first is None:
            self.first, self.tried = self.turn.layout, [self.turn.body()]
        if too_large := overflow(status, error):
            retrying = self._refit(too_large)
        else:
            retrying = status in REFUSALS and self._next_remedy(status, error)
        if not retrying:
            self._switch_to(self.first)  # no change has helped, so the next request starts from the same view
        return retrying

    def succeeded(self) -> bool:
        """Note that the provider has taken the view. Returns whether that began with the last one it took."""
        branch, layout = self.turn.branch, self.turn.layout
        only_grew = bool(branch and branch.accepted and layout.only_adds_to(branch.accepted))
        if branch:
            branch.accepted = layout
        if self.remedy:
            self.turn.problems.append(self.remedy)
        if self.refits and self.turn.branch:
            self.turn.branch.window = self.turn.budget.window
        self.first, self.remedies, self.remedy = None, None, ""
        return only_grew

    def _refit(self, too_large: Overflow) -> bool:
        turn, size = self.turn, self.turn.size
        self.refits += 1
        if not turn.branch or self.refits > MOST_REFITS:
            return False
        if too_large.size:
            turn.branch.scale = too_large.size / size
        if too_large.window:
            turn.calibration.window = too_large.window + too_large.reserved
        window = min(turn.budget.window, too_large.window or turn.budget.window)
        if size * turn.scale <= window:
            window = int(size * turn.scale * BLIND_REFIT)
        turn.budget = budgets.within(turn.budget, window)
        turn.plan(pressed=True)
        return self._is_new()

    def _next_remedy(self, status: int, error: str) -> bool:
        self.remedies = self.remedies or self._remedies(error)
        for layout, words in self.remedies:
            self._switch_to(layout)
            self.remedy = f"the provider refused bili's view (HTTP {status}), so bili {words}"
            if self._is_new():
                return True
        return False

    def _remedies(self, error: str) -> Iterator[tuple[Layout, str]]:
        turn, layout = self.turn, self.turn.layout
        if ABOUT_THINKING.search(error):  # even in the original, whose thinking may be bound to an earlier view
            yield layout.without_thinking(len(turn.outlines)), "left out the model's earlier thinking"
        if turn.rounds or self.tried[0] is None:  # rounds cannot be sent without bili's tools
            return
        accepted = turn.branch.accepted if turn.branch else None
        if accepted and (accepted.blocks, accepted.settled_for_an_hour) != (layout.blocks, layout.settled_for_an_hour):
            yield (
                structs.replace(accepted, wary=True),
                "went back to the last accepted view, and folds only when it must",
            )
        original = Layout(wary=True).without_thinking(layout.thinking_from)
        if turn.history_size * turn.scale <= turn.budget.window:
            bound = accepted is None or accepted.alters
            yield turn.unthinking(original) if bound else original, "sent the original, and folds only when it must"
        elif layout.tools:
            yield turn.unthinking(structs.replace(layout, tools=(), wary=True)), "no longer adds its tools"

    def _switch_to(self, layout: Layout) -> None:
        """No remedy folds anything new, so it can be sent even if it cannot be stored."""
        try:
            self.turn.switch_to(layout)
        except Exception as error:
            self.turn.failed("store a view", error)
            self.turn.branch = None
            self.turn.switch_to(layout)

    def _is_new(self) -> bool:
        body = self.turn.body()
        self.tried.append(body)
        return body not in self.tried[:-1]
