"""One request of the client's: its layout, and the view that is sent for it."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property

from msgspec import structs

from bili_mitm import wording
from bili_mitm.conversations.branches import Branch, Branches
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.engine import offering
from bili_mitm.engine.causes import cause
from bili_mitm.engine.view import View
from bili_mitm.folding import evidence, planner
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.squeeze import squeeze
from bili_mitm.items import Outline
from bili_mitm.models import budgets
from bili_mitm.models.calibration import Calibration, scale_shown
from bili_mitm.wires.base import Purpose, Request, Usage

log = logging.getLogger(__name__)
ALWAYS_CACHEABLE = 8000  # twice the largest of the providers' least sizes


@dataclass
class Turn:
    branches: Branches
    request: Request
    outlines: list[Outline]
    history: StoredHistory
    layout: Layout
    budget: Budget  # in the provider's tokens
    calibration: Calibration
    preamble: int
    branch: Branch | None = None  # None: the request is not stored, and nothing may be folded or remembered
    context: PlanContext | None = None
    restless: bool = False  # the client rewrites the start of its history, so nothing that bili adds would last
    compacts: int | None = None  # the branch that the client asks a summary of
    rounds: list[bytes] = field(default_factory=list)  # the hidden items of this turn so far
    may_call: bool = True
    folds: int = 0
    problems: list[str] = field(default_factory=list)

    @property
    def hidden(self) -> frozenset[str]:
        """The names of the tools that bili adds."""
        return frozenset(self.layout.tools if self.request.takes_tools else ()) - self.request.tools

    @property
    def scale(self) -> float:
        return self.branch.scale if self.branch and self.branch.scale else self.calibration.scale

    @property
    def estimated_budget(self) -> Budget:
        return budgets.in_estimates(self.budget, self.scale)

    @property
    def shape(self) -> Shape:
        return Shape(self.history, self.layout, self.preamble)

    @property
    def size(self) -> int:
        """Of the view about to be sent, in estimated tokens."""
        unstored = self.outlines[len(self.history) :] + self.history.outliner.outlines(self.history.wire, self.rounds)
        added = sum(tool.tokens for tool in wording.tools() if tool.name in self.hidden)
        return self.shape.size + added + sum(outline.tokens for outline in unstored)

    @cached_property
    def history_size(self) -> int:
        """Of the request as the client sent it, in estimated tokens."""
        return self.preamble + sum(outline.tokens for outline in self.outlines)

    def body(self, asking: str = "") -> bytes | None:
        """The request to send; None when that is the client's own. A question takes the place of this turn's rounds."""
        items, tools = self.request.items, [tool for tool in wording.tools() if tool.name in self.hidden]
        pieces = [
            *View(items, self.outlines, self.history, self.layout).pieces(),
            *([asking] if asking else self.rounds),
        ]
        if not tools and len(pieces) == len(items) and all(a is b for a, b in zip(pieces, items, strict=True)):
            return None
        request = replace(self.request, settled_for_an_hour=self.layout.settled_for_an_hour)
        return self.history.wire.write(request, pieces, tools, calls=self.may_call)

    def next_context(self) -> PlanContext:
        assert self.branch and self.context
        return replace(self.context, next_block=self.branches.archive.store.next_block(self.branch.conversation))

    def plan(self, *, pressed: bool = False) -> None:
        """Fold or nudge if that is due, and store the layout."""
        layout, context = self._routed(self.layout), replace(self.next_context(), pressed=pressed)
        if not self.request.mcp_call and "compress" not in layout.tools:
            context = replace(context, compress_call="")
        budget = self.estimated_budget
        planned = self.shape.under(planner.plan(self.shape.under(layout), budget, context))
        if planned.size > budget.ceiling:
            planned = planned.under(planner.settled(squeeze(planned, budget, context), planned.layout, budget, context))
        self.adopt(self._routed(planned.layout))

    def _routed(self, layout: Layout) -> Layout:
        """The layout with bili's tools added exactly when the request lacks them and can use them."""
        names = offering.tools_for(self.request, layout, self.budget.mode, restless=self.restless)
        return layout if names == layout.tools else self.unthinking(structs.replace(layout, tools=names))

    def unthinking(self, layout: Layout) -> Layout:
        """The layout without the thinking so far, on a model that binds it to what is no longer there."""
        return layout.without_thinking(len(self.outlines)) if self.budget.binds_thinking else layout

    def adopt(self, layout: Layout) -> None:
        """Store a layout and send it from now on. If it has new blocks, that counts as a fold."""
        folded = any(block not in self.layout.blocks for block in layout.blocks)
        self.switch_to(layout)
        if self.branch and folded:
            self.folds += 1
            sizes = (size * self.scale for size in (self.size, self.history_size))
            log.info("%s: folded to %d tokens of %d", self.branch.conversation, *sizes)

    def switch_to(self, layout: Layout) -> None:
        """The same without counting, for going back and forth between views that were planned already."""
        if layout.wary and not self.layout.wary:
            layout = structs.replace(layout, refused_at=len(self.outlines))
        if self.branch:
            self.branches.set_layout(self.branch, layout, len(self.history))
        before, self.layout = self.layout, layout
        if layout.thinking_from >= len(self.outlines) and layout != before:
            self.rounds = [bytes(kept) for raw in self.rounds if (kept := self.history.wire.without_thinking(raw))]

    def study(self) -> None:
        """Prepare for the next fold, once the reply is on its way."""
        if self.context and self.request.purpose is Purpose.TURN:
            evidence.study(self.history, self.context.new_from)

    def failed(self, task: str, error: Exception) -> None:
        log.error("cannot %s", task, exc_info=error)
        self.problems.append(f"bili could not {task} ({cause(error)}), and carried on with the view that it had")

    def measure(self, usage: Usage, size: int, *, only_grew: bool) -> None:
        """Learn from what the provider reported for a view that bili estimated at `size`."""
        assert self.branch and self.context
        if scale := scale_shown(usage.input, size):
            self.branch.scale = self.calibration.scale = scale
        if usage.cache_read:
            self.branch.cache_misses = 0
        elif only_grew and not self.context.cold and usage.input > ALWAYS_CACHEABLE:
            self.branch.cache_misses += 1
