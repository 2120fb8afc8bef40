"""Decides when to fold, and keeps the view within its budget with no help from the model."""

from dataclasses import dataclass, replace

from msgspec import structs

from bili_mitm.folding import blocks, nudges, patches
from bili_mitm.folding.blocks import RANKED, WORDS, Allowance
from bili_mitm.folding.estimate import LEAST_TRAIL, FoldEstimate, trail_allowance, worth_an_hour
from bili_mitm.folding.layout import Budget, Layout, Topic
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.working_set import working_set

MOST_BLOCKS = 48
WARY_FOR = 20  # items
# These leave room to grow, so that one fold is not followed by another at the next step.
WELL_UNDER = 0.95  # of the limit: where a forced fold must bring the view
DISTILLED = 0.75  # of their shares: what words, digests and context keep when all blocks are made anew


@dataclass(frozen=True)
class PlanContext:
    new_from: int  # the position of the first item that this request adds
    cold: bool  # the provider's cache has lapsed, or was never written
    guide: str
    next_block: int = 1
    compress_call: str = ""  # how the model calls `compress`; empty when it cannot, or must not be asked to
    summarises: bool = False  # bili may ask for a digest in a request of its own
    only_if_needed: bool = False  # fold nothing that fits the window
    cached: bool = True  # the provider has not been seen to ignore its cache
    optional_folds: bool = True  # whether to fold for the saving alone
    pressed: bool = False  # the provider has refused the view as too large


def plan(shape: Shape, budget: Budget, context: PlanContext) -> Layout:
    """The layout for a request: the last one, unless a fold is due or something does not fit."""
    before = shape.layout
    if before.wary and shape.size > budget.limit and len(shape.history) >= before.refused_at + WARY_FOR:
        shape = shape.under(structs.replace(before, wary=False))  # the refusal may have had another cause
    folding = due(shape, budget, context)
    if wanted := worth_a_digest(shape, budget, context, folding=folding):
        shape = shape.under(nudges.nudged(shape, *wanted, context.compress_call))
    elif folding:
        shape = fold_to(shape, shape.tail(budget), budget, context)
    shape = shape.under(patches.restore_pointers(shape, context.new_from))
    if context.cold and context.cached and not context.only_if_needed and worth_an_hour(shape, budget):
        shape = shape.under(structs.replace(shape.layout, settled_for_an_hour=True))
    return settled(shape, before, budget, context)


def worth_a_digest(shape: Shape, budget: Budget, context: PlanContext, *, folding: bool) -> tuple[range, int] | None:
    """The range to nudge the model about. In hybrid mode that only puts off, by a step, a fold that is near."""
    if budget.mode == "engine" or not context.compress_call or shape.layout.wary or context.pressed:
        return None
    # On a cold cache the digest's round would write all that it is about to replace.
    if shape.size > budget.limit or (budget.mode == "hybrid" and context.cold):
        return None
    wanted = nudges.wanted(shape, budget)
    if not wanted or budget.mode == "model":
        return wanted
    # A digest costs a round and its output. That is small only beside a large range, and must come out of savings.
    if folding:
        return wanted if shape.layout.blocks and wanted[1] >= budget.limit // 2 else None
    return wanted if nudges.pressed(shape, budget) else None


def settled(shape: Shape, before: Layout, budget: Budget, context: PlanContext) -> Layout:
    """The layout without the thinking that its changes have invalidated."""
    layout = shape.layout
    edited = any(patch.at < context.new_from for patch in set(layout.patches) - set(before.patches))
    if (layout.blocks, layout.working_set) == (before.blocks, before.working_set) and not edited:
        return layout
    if layout.blocks and not layout.guide:
        layout = structs.replace(layout, guide=context.guide)
    return layout.without_thinking(len(shape.history)) if budget.binds_thinking else layout


def due(shape: Shape, budget: Budget, context: PlanContext) -> bool:
    prices = budget if context.cached else replace(budget, read_price=1, write_price=1)
    estimate = FoldEstimate.of(shape, prices, context.new_from)
    if context.pressed or shape.size > budget.ceiling:
        return estimate.gain > 0
    if shape.layout.wary or context.only_if_needed:
        return False
    if shape.size > budget.limit:
        gets_under = shape.size - estimate.gain <= budget.limit * WELL_UNDER
        return gets_under or estimate.pays(cold=context.cold)
    return context.optional_folds and budget.mode != "model" and estimate.pays(cold=context.cold)


def refold(shape: Shape, start: int, end: int, allowance: Allowance, context: PlanContext) -> Shape:
    number = max([context.next_block, *(block.number + 1 for block in shape.layout.blocks)])
    return shape.under(blocks.fold(shape, start, end, allowance, number))


def fold_to(shape: Shape, end: int, budget: Budget, context: PlanContext) -> Shape:
    """Fold from the last block up to `end`, and distil older blocks if they have outgrown their share."""
    trail = trail_allowance(shape.tokens(shape.foldable(shape.frontier, end)), budget)
    shape = refold(shape, shape.frontier, end, Allowance.of(budget, trail), context)
    return tidy(shape, budget, context)


def tidy(shape: Shape, budget: Budget, context: PlanContext) -> Shape:
    """What follows any fold: bring the blocks back within their shares, and renew what depends on them."""

    def weight(*topics: Topic) -> int:
        return blocks.weight(shape.layout.blocks, *topics)

    if weight(*RANKED) > budget.trails or len(shape.layout.blocks) > MOST_BLOCKS:
        run = blocks.crowded_run(shape.layout.blocks)
        allowance = Allowance.of(budget, min(blocks.weight(run, *RANKED), budget.trails) // 3)
        shape = refold(shape, run[0].start, run[-1].end, allowance, context)
    words = weight(*WORDS) + shape.tokens(shape.foldable(shape.opening, shape.frontier))  # with what is pinned no more
    shares = {RANKED: budget.trails, (Topic.DIGEST,): budget.digests, (Topic.CONTEXT,): budget.context}
    crowded = len(shape.layout.blocks) > MOST_BLOCKS or any(weight(*topics) > most for topics, most in shares.items())
    if crowded or words > budget.words:
        allowance = Allowance.of(budget, min(max(weight(*RANKED), LEAST_TRAIL), budget.trails * 2 // 3), DISTILLED)
        shape = refold(shape, shape.opening, shape.frontier, allowance, context)
    shape = shape.under(structs.replace(shape.layout, digests=()))
    shape = with_working_set(clip_opening(shape, budget), working_set(shape, budget))
    return shape.under(patches.restore_pointers(shape, 0))


def with_working_set(shape: Shape, text: str) -> Shape:
    return shape.under(structs.replace(shape.layout, working_set=text, working_tokens=shape.history.count(text)))


def clip_opening(shape: Shape, budget: Budget) -> Shape:
    """A long paste in the first prompt gives way, like any other, once the user has asked for something else."""
    prompts = [at for at in range(shape.opening) if shape.history.outline(at).prompt and at != shape.request]
    excess = shape.tokens(prompts) + sum(p.growth for p in shape.layout.patches if p.at in prompts) - 2 * budget.words
    return shape.under(patches.clip(shape, prompts, excess + budget.words)) if excess > 0 else shape
