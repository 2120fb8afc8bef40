"""What a fold would gain and cost now, and whether that pays. Prices are in uncached input tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from bili_mitm.folding.allowance import WORDS
from bili_mitm.folding.layout import HOUR_WRITE_PRICE, Budget, weight
from bili_mitm.folding.shape import Shape

TRAIL_SHARE = 0.04  # of the tokens folded: how large a trail tends to be
WORKING_SHARE = 0.12  # the same for the working set, of all tokens folded so far
DIGEST_TOKENS, ASKING_TOKENS = 700, 300  # of a usual digest, and of the words that ask for it
LEAST_GAIN, LEAST_COLD_GAIN = 12_000, 4000  # tokens: less is not worth what the model loses from view
# How many times over the wasted reads must outweigh the rewrite. In mid-loop a fold also costs live reasoning.
PATIENCE_AT_PROMPT, PATIENCE_IN_LOOP = 0.4, 0.6
# A first fold has no earlier savings to draw on. It waits until its own request, and half of the next, make up all
# its price but a small share of the bill so far, or until waiting has plainly cost more than it could spare.
FIRST_PAYBACK, TOLERATED_LOSS, FIRST_PATIENCE = 1.5, 0.02, 3


def spent(shape: Shape, budget: Budget) -> float:
    """The least that a history with no folds can have cost: each item written once, and read at every later step."""
    size, cuts, reads = shape.preamble, set(shape.cuts), 0
    for at in shape.live:
        if at in cuts:
            reads += size
        size += shape.history.tokens(at)
    return reads * budget.read_price + size * budget.write_price


@dataclass(frozen=True)
class FoldEstimate:
    """A fold up to the tail. Each figure is worked out when it is first needed, and most requests need few or none."""

    shape: Shape
    budget: Budget
    new_from: int  # the position of the first item that the request adds
    at_prompt: bool

    @classmethod
    def of(cls, shape: Shape, budget: Budget, new_from: int) -> Self:
        at_prompt = bool(shape.cuts) and shape.request is not None and shape.request >= shape.cuts[-1]
        return cls(shape, budget, new_from, at_prompt)

    @cached_property
    def _tail(self) -> int:
        return self.shape.tail(self.budget)

    @cached_property
    def _taken(self) -> tuple[int, int]:
        """The tokens that the fold takes, and how many reads of them the requests so far could have been spared."""
        shape, cuts = self.shape, set(self.shape.cuts)
        folded, carried, words = 0, 0, weight(shape.layout.blocks, *WORDS)
        for at in shape.foldable(shape.frontier, self._tail):
            if at in cuts:  # a request, which read all that could have been folded by then
                carried += folded
            outline = shape.history.outline(at)
            if outline.prompt and not outline.answers and words + outline.tokens <= self.budget.words:
                words += outline.tokens  # the user's words stay, as far as their share goes
            else:
                folded += shape.tokens([at])
        return folded, carried

    @cached_property
    def gain(self) -> int:
        """The tokens that every later request is spared."""
        shape, budget, (folded, _) = self.shape, self.budget, self._taken
        trail = min(int(folded * TRAIL_SHARE * budget.fidelity), budget.trails(alone=True) // 2) + DIGEST_TOKENS
        working = min(budget.working_set(shape.preamble), int((shape.folded_tokens + folded) * WORKING_SHARE))
        return folded - trail - max(0, working - shape.layout.working_tokens)

    @cached_property
    def price(self) -> float:
        """Of its digest, and of writing to the cache what that holds already and what is new in the blocks."""
        shape, budget, layout = self.shape, self.budget, self.shape.layout
        rewritten = shape.size - self.gain - shape.tokens(range(max(self.new_from, self._tail), len(shape.history)))
        if budget.caches_any_prefix:
            kept = [at for at in shape.live if at < layout.frontier]
            rewritten -= shape.preamble + sum(block.tokens for block in layout.blocks) + shape.tokens(kept)
        price = rewritten * (budget.write_price - budget.read_price)
        return price + digest_price(shape, budget) if budget.mode != "engine" and not layout.digests else price

    @property
    def waste(self) -> float:
        """The reads that folding each exchange as soon as possible would have saved."""
        folded, carried = self._taken
        return carried * self.gain / max(folded, 1) * self.budget.read_price

    def pays(self, *, cold: bool, patience: float = 1) -> bool:
        """Whether to fold for the saving alone. On a cold cache there is no price.

        No one knows how long a conversation will go on. Waiting until the waste has outweighed the price bounds the
        loss if it ends at once, and is the cheapest rhythm if it does not.
        """
        shape, least = self.shape, LEAST_COLD_GAIN if cold else LEAST_GAIN
        most = sum(map(shape.history.tokens, range(shape.frontier, self._tail)))  # were nothing pinned or kept
        if most < least or self.gain < least:
            return False
        if cold:
            return True
        loss = self.price - self.gain * self.budget.read_price * FIRST_PAYBACK
        if not shape.layout.blocks and loss > spent(shape, self.budget) * TOLERATED_LOSS:
            patience *= FIRST_PATIENCE
        else:
            patience *= PATIENCE_AT_PROMPT if self.at_prompt else PATIENCE_IN_LOOP
        return self.waste >= self.price * patience


def digest_price(shape: Shape, budget: Budget) -> float:
    return shape.size * budget.read_price + ASKING_TOKENS + DIGEST_TOKENS * budget.output_price


def worth_an_hour(shape: Shape, budget: Budget) -> bool:
    """Whether to pay more, now that the cache has lapsed, so that the front of the view outlasts the next pause.

    One who has paused will pause again. The premium is only ever paid out of what this same request saves.
    """
    settled = shape.preamble + sum(block.tokens for block in shape.layout.blocks)
    saved = shape.folded_tokens + shape.preamble - settled - shape.layout.working_tokens
    premium = settled * (HOUR_WRITE_PRICE - budget.write_price)
    return not shape.layout.degraded and 0 < premium <= saved * budget.write_price
