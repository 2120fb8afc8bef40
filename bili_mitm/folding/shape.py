"""Measures a history under a layout: what is live, where it may be cut, what is pinned, how large it is."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from bili_mitm.folding.layout import Budget, History, Layout
from bili_mitm.items import Pin, estimate_tokens

# So many messages of standing context stay as messages. Older ones move into the blocks, known kinds word for word.
RECENT_PINS, RECENT_PIN_TOKENS = 24, 12_000


def live_positions(layout: Layout, length: int) -> list[int]:
    edges = [0, *(edge for block in layout.blocks for edge in (block.start, block.end)), length]
    return [at for start, end in zip(edges[::2], edges[1::2], strict=True) for at in range(start, end)]


@dataclass(frozen=True)
class Shape:
    history: History
    layout: Layout
    preamble: int  # tokens of the system prompt and the tools

    def under(self, layout: Layout) -> "Shape":
        return Shape(self.history, layout, self.preamble)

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
        """Where live exchanges begin, with no call before that is answered after."""
        cuts: list[int] = []
        called: dict[str, int] = {}
        reply_goes_on_at = None
        for at in self.live:
            outline = self.history.outline(at)
            if outline.reply:
                if at != reply_goes_on_at:
                    cuts.append(at)
                reply_goes_on_at = at + 1
            called |= dict.fromkeys(outline.calls, at)
            for call in outline.answers:
                while cuts and cuts[-1] > called.get(call, at):
                    cuts.pop()
        return cuts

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
    def pinned(self) -> frozenset[int]:
        """The live items after the opening that no block may cover."""
        pinned: set[int] = set()
        gists: set[int] = set()
        count = tokens = 0
        for at in reversed(self.live):
            outline = self.history.outline(at)
            if at < self.opening or outline.pin is Pin.NONE or outline.gist in gists:
                continue
            gists.add(outline.gist)
            count, tokens = count + 1, tokens + outline.tokens
            if outline.reply or outline.answers:
                pinned.update(self.exchange(at))
            elif outline.pin is Pin.ALWAYS or (count <= RECENT_PINS and tokens <= RECENT_PIN_TOKENS):
                pinned.add(at)
        # A request that shares its message with tool results is kept word for word in the block instead.
        if self.request is not None and not self.history.outline(self.request).answers:
            pinned.add(self.request)
        return frozenset(pinned)

    def foldable(self, start: int, end: int) -> list[int]:
        return [at for at in self.live if start <= at < end and at not in self.pinned]
