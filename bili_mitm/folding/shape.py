"""Measures a history under a layout: what is live, where it may be cut, what is pinned, how large it is."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from bili_mitm.folding.layout import Budget, History, Layout
from bili_mitm.folding.pins import Ties, pins
from bili_mitm.items import estimate_tokens


def live_positions(layout: Layout, length: int) -> list[int]:
    edges = [0, *(edge for block in layout.blocks for edge in (block.start, block.end)), length]
    return [at for start, end in zip(edges[::2], edges[1::2], strict=True) for at in range(start, end)]


@dataclass(frozen=True)
class Shape:
    history: History
    layout: Layout
    preamble: int  # tokens of the system prompt and the tools
    largest_pin: int | None = None  # in tokens. Set only when the provider has refused the view's size.

    def under(self, layout: Layout) -> "Shape":
        return replace(self, layout=layout)

    def unpinned(self, above: int = 0) -> "Shape":
        """The shape in which pins of more than so many tokens may fold, whatever they are, except the request."""
        return replace(self, largest_pin=above)

    @cached_property
    def live(self) -> list[int]:
        return live_positions(self.layout, len(self.history))

    @cached_property
    def size(self) -> int:
        layout = self.layout
        added = sum(block.tokens for block in layout.blocks) + sum(aside.tokens for aside in layout.asides)
        edits = sum(patch.growth for patch in layout.patches) + estimate_tokens(layout.guide) + layout.working_tokens
        return self.preamble + added + edits + self.tokens(self.live)

    @property
    def folded_tokens(self) -> int:
        """Of the originals that the blocks stand for."""
        return sum(block.covers for block in self.layout.blocks)

    def tokens(self, positions: Iterable[int]) -> int:
        history, thinking_from = self.history, self.layout.thinking_from
        return sum(history.tokens(at) - (history.outline(at).thinking if at < thinking_from else 0) for at in positions)

    @cached_property
    def cuts(self) -> list[int]:
        """Where live exchanges begin."""
        replies = [at for at in self.live if self.history.outline(at).reply]
        return [at for before, at in pairwise([-2, *replies]) if at != before + 1]

    @cached_property
    def opening(self) -> int:
        """The position of the first reply."""
        return min([len(self.history), *self.cuts[:1], *(block.start for block in self.layout.blocks[:1])])

    @property
    def frontier(self) -> int:
        """Where the next routine fold starts."""
        return max(self.opening, self.layout.frontier)

    def exchange(self, at: int) -> range:
        index = bisect_right(self.cuts, at)
        start = self.cuts[index - 1] if index else self.opening
        ends = [*self.cuts[index : index + 1], *(block.start for block in self.layout.blocks if block.start > start)]
        return range(start, min(ends, default=len(self.history)))

    def tail(self, budget: Budget) -> int:
        """Where the newest exchanges begin, which stay whole. There is at least one, whatever its size."""
        start, tokens = len(self.history), 0
        for age, cut in enumerate(reversed(self.cuts)):
            tokens += sum(map(self.history.tokens, range(cut, start)))
            is_full = age >= budget.tail_exchanges or tokens > budget.tail_tokens
            if cut < self.frontier or (is_full and age > 0):
                break
            start = cut
        return start if start < len(self.history) else self.frontier

    @cached_property
    def request(self) -> int | None:
        """The live item that holds the request being worked on."""
        return next((at for at in reversed(self.live) if self.history.outline(at).prompt), None)

    @cached_property
    def ties(self) -> Ties:
        return Ties(self.history, self.live, self.cuts)

    @cached_property
    def pinned(self) -> frozenset[int]:
        """The live items after the opening that no block may cover."""
        found = pins(self.history, [at for at in self.live if at >= self.opening], self.ties)
        most = self.largest_pin
        pinned = {at for held in found if most is None or self.tokens(held) <= most for at in held}
        # A request that shares its message with tool results is kept word for word in the block instead.
        if self.request is not None and not self.history.outline(self.request).answers:
            pinned.add(self.request)
        return frozenset(pinned)

    def kept(self, start: int, end: int) -> frozenset[int]:
        """What a fold of this range must leave: the pins, and all that a call ties to an item outside the range."""

        def is_outside(at: int) -> bool:
            return not start <= at < end and self.history.outline(at).in_exchange

        return self.pinned.union(*(group for group in self.ties.groups() if any(map(is_outside, group))))

    def foldable(self, start: int, end: int) -> list[int]:
        kept = self.kept(start, end)
        return [at for at in self.live if start <= at < end and at not in kept]
