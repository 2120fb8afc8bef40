"""The frozen values that a turn works on: the snapshot that it starts from, and each request that it may send."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bili_mitm import wording
from bili_mitm.accounting.baseline import Round
from bili_mitm.config import Compress
from bili_mitm.conversations.branches import Version
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.engine.view import View
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.shape import Shape
from bili_mitm.items import Outline
from bili_mitm.models import budgets
from bili_mitm.models.calibration import Calibration
from bili_mitm.wires.base import Request, Usage, Wire


@dataclass(frozen=True)
class BranchState:
    """The branch that holds a request, as it stood when the request had been stored."""

    id: int
    conversation: str
    version: Version
    next_block: int
    accepted: Layout | None  # the last layout that the provider took
    order: tuple[int, str] | None  # the id and instructions of a `bili compact` that is waiting


@dataclass(frozen=True)
class Snapshot:
    """A client's request, and all that was known of its conversation when it came."""

    wire: Wire
    request: Request
    url: str
    outlines: list[Outline]
    history: StoredHistory  # as far as it is stored
    preamble: int  # estimated tokens of the system prompt and the tools
    settings: Compress
    budget: Budget  # by the model's figures and the user's settings, in the provider's tokens
    agent_window: int  # the one by which the agent would compact
    layout: Layout  # that of the last view, which the new items are added to
    calibration: Calibration
    branch: BranchState | None = None  # None if the request is not stored, so that nothing may be folded
    new_from: int = 0  # the position of the first item that the request adds
    extends: bool = False  # all that the branch had comes before that
    cold: bool = True  # the provider's cache has lapsed, or was never written
    rewrites_start: bool = False  # the client changes the start of its history, so nothing that bili adds would last
    problems: tuple[str, ...] = ()

    @cached_property
    def history_size(self) -> int:
        """Of the request as the client sent it, in estimated tokens."""
        return self.preamble + sum(outline.tokens for outline in self.outlines)


@dataclass(frozen=True)
class Attempt:
    """One request to the provider: a snapshot's history under a layout, followed by the turn's hidden rounds."""

    snapshot: Snapshot
    layout: Layout
    calibration: Calibration
    next_block: int = 1
    rounds: tuple[bytes, ...] = ()
    rounds_thinking_from: int = 0  # thinking is dropped from so many of the rounds' items
    may_call: bool = True
    remedy: str = ""  # how it differs from a request that was refused, in words for the user
    cuts: tuple[str, ...] = ()  # what it gives up in order to fit, likewise

    @classmethod
    def first(cls, snapshot: Snapshot) -> "Attempt":
        """The last view with the new items."""
        return cls(
            snapshot, snapshot.layout, snapshot.calibration, snapshot.branch.next_block if snapshot.branch else 1
        )

    def under(self, layout: Layout) -> "Attempt":
        if layout is self.layout:
            return self
        unbound = layout.thinking_from >= len(self.snapshot.outlines) and not layout.only_adds_to(self.layout)
        return replace(
            self,
            layout=layout,
            next_block=max([self.next_block, *(block.number + 1 for block in layout.blocks)]),
            rounds_thinking_from=len(self.rounds) if unbound else self.rounds_thinking_from,
        )

    def rebound(self, layout: Layout) -> "Attempt":
        """Under a layout that changes the prefix, and so without the thinking so far if the model binds it to that."""
        return self.under(
            layout.without_thinking(len(self.snapshot.outlines)) if self.budget.binds_thinking else layout
        )

    def learning(self, **limits: object) -> "Attempt":
        return replace(self, calibration=self.calibration.learning(len(self.snapshot.outlines), **limits))

    @cached_property
    def budget(self) -> Budget:
        """In the provider's tokens."""
        return self.calibration.applied_to(self.snapshot.budget)

    @cached_property
    def estimated_budget(self) -> Budget:
        """In bili's estimated tokens. A system prompt and tools that crowd the window leave less room for the tail."""
        budget = budgets.in_estimates(self.budget, self.calibration.scale)
        room = budget.window - self.snapshot.preamble
        if 0 < room < budget.window // 2:
            return replace(budget, tail_tokens=min(budget.tail_tokens, int(room * budgets.LONGEST_TAIL)))
        return budget

    @cached_property
    def hidden(self) -> frozenset[str]:
        """The names of the tools that bili adds."""
        request = self.snapshot.request
        return frozenset(self.layout.tools if request.takes_tools else ()) - request.tools

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.snapshot.history, self.layout, self.snapshot.preamble)

    @cached_property
    def sent_rounds(self) -> list[bytes]:
        thinned = map(self.snapshot.wire.without_thinking, self.rounds[: self.rounds_thinking_from])
        return [*(bytes(raw) for raw in thinned if raw), *self.rounds[self.rounds_thinking_from :]]

    @cached_property
    def size(self) -> int:
        """In estimated tokens."""
        history = self.snapshot.history
        unstored = self.snapshot.outlines[len(history) :] + history.outliner.outlines(history.wire, self.sent_rounds)
        added = sum(tool.tokens for tool in wording.tools() if tool.name in self.hidden)
        return self.shape.size + added + sum(outline.tokens for outline in unstored)

    @property
    def tokens(self) -> int:
        """As the provider is expected to count them."""
        return int(self.size * self.calibration.scale)

    @cached_property
    def body(self) -> bytes | None:
        """None when it is the client's own."""
        return self.body_with()

    def body_with(self, *questions: str) -> bytes | None:
        """The request with bili's own words at its end."""
        snapshot, items = self.snapshot, self.snapshot.request.items
        tools = [tool for tool in wording.tools() if tool.name in self.hidden]
        view = View(items, snapshot.outlines, snapshot.history, self.layout)
        pieces = [*view.pieces(), *self.sent_rounds, *questions]
        if not tools and len(pieces) == len(items) and all(a is b for a, b in zip(pieces, items, strict=True)):
            return None
        as_calls = snapshot.request.quotes_as_calls and self.calibration.quotes_as_calls
        request = replace(
            snapshot.request, settled_for_an_hour=self.layout.settled_for_an_hour, quotes_as_calls=as_calls
        )
        return snapshot.wire.write(request, pieces, tools, calls=self.may_call)

    def as_round(self, output: Sequence[bytes], usage: Usage, scale: float, number: int, *, only_grew: bool) -> Round:
        """The attempt and its reply, as the ledger needs them."""
        snapshot = self.snapshot
        return Round(
            wire=snapshot.wire,
            request=snapshot.request,
            outlines=snapshot.outlines,
            new_from=snapshot.new_from,
            history=snapshot.history_size,
            preamble=snapshot.preamble,
            view=self.size,
            scale=scale,
            window=min(self.budget.window, snapshot.agent_window),
            cold=snapshot.cold,
            only_grew=only_grew,
            kept_for_an_hour=self.layout.settled_for_an_hour,
            newest_block=max((block.number for block in self.layout.blocks), default=0),
            hidden=self.hidden,
            first=number == 1,
            output=output,
            usage=usage,
        )
