"""Decides when to fold, and keeps the view within its budget with no help from the model."""

from dataclasses import dataclass, replace
from itertools import takewhile

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding import blocks, nudges, patches
from bili_mitm.folding.allowance import TRAIL, WORDS, Allowance, digest_notes
from bili_mitm.folding.estimate import LEAST_GAIN, FoldEstimate, worth_an_hour
from bili_mitm.folding.layout import Block, Budget, Layout, Topic, weight
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.trail import tasks
from bili_mitm.folding.working_set.choice import working_set

MOST_BLOCKS = 48
DEGRADED_FOR = 20  # items
PRESSURE = 0.8  # of the limit: the last chance for a digest before a fold is forced
OVERDUE = 2  # times the usual patience: how long a fold waits for a digest that does not come
UNSEEN = 1500  # tokens: a digest still serves for a fold that takes so much more than its writer saw
# These leave room to grow, so that one fold is not followed by another at the next step.
WELL_UNDER = 0.95  # of the limit: where a forced fold must bring the view
SLACK = 0.2  # of the blocks' size: shortening the trail by less would not repay writing them all again
DISTILLED = 0.7  # of their shares: what the notes keep when all blocks are made anew


@dataclass(frozen=True)
class PlanContext:
    new_from: int  # the position of the first item that this request adds
    cold: bool  # the provider's cache has lapsed, or was never written
    guide: str
    next_block: int = 1
    compress_call: str = ""  # how the model calls `compress`; empty when it cannot, or must not be asked to
    summarises: bool = False  # bili may ask for a digest in a request of its own
    summarises_in_loop: bool = True  # or only at a turn's end, since one more user message would miss the cache
    only_if_needed: bool = False  # fold nothing that fits the window
    cached: bool = True  # the provider has not been seen to ignore its cache
    optional_folds: bool = True  # whether to fold for the saving alone
    pressed: bool = False  # the provider has refused the view as too large


def plan(shape: Shape, budget: Budget, context: PlanContext) -> Layout:
    """The layout for a request: the last one, unless a fold or a nudge is due."""
    before = shape.layout
    if before.degraded and shape.size > budget.limit and len(shape.history) >= before.refused_at + DEGRADED_FOR:
        shape = shape.under(structs.replace(before, degraded=False))  # the refusal may have had another cause
    if any(not block.seen_ref for block in before.blocks):  # archive format 1 had tools' output in the user's role
        shape = tidy(distilled(shape, shape.opening, budget, context), budget, context)
    estimate = estimated(shape, budget, context)
    if wanted := worth_a_nudge(shape, budget, context, estimate):
        shape = shape.under(nudges.nudged(shape, *wanted, context.compress_call))
    elif due(shape, budget, context, estimate):
        shape = fold_to(shape, shape.tail(budget), budget, context)
    shape = shape.under(patches.restore_pointers(shape, context.new_from))
    if context.cold and context.cached and not context.only_if_needed and worth_an_hour(shape, budget):
        shape = shape.under(structs.replace(shape.layout, settled_for_an_hour=True))
    return settled(shape, before, budget, context)


def estimated(shape: Shape, budget: Budget, context: PlanContext) -> FoldEstimate:
    prices = budget if context.cached else replace(budget, read_price=1, write_price=1)
    return FoldEstimate.of(shape, prices, context.new_from)


def due(shape: Shape, budget: Budget, context: PlanContext, estimate: FoldEstimate) -> bool:
    if context.pressed or shape.size > budget.ceiling:
        return estimate.gain > 0
    if shape.layout.degraded or context.only_if_needed:
        return False
    if shape.size > budget.folds_above:
        gets_under = shape.size - estimate.gain <= budget.folds_above * WELL_UNDER
        return gets_under or estimate.pays(cold=context.cold)
    if not context.optional_folds or budget.mode == "model":
        return False
    if context.cold or budget.mode == "engine":
        return estimate.pays(cold=context.cold)
    if not context.summarises:  # a nudge has come first, where one could
        return ripe(shape, budget, estimate)
    if is_digested(shape, budget):  # the digest is paid for, and ages with every step
        return ripe(shape, budget, replace(estimate, at_prompt=True))
    return estimate.pays(cold=False, patience=OVERDUE)


def ripe(shape: Shape, budget: Budget, estimate: FoldEstimate) -> bool:
    """Whether a fold on a warm cache pays, or will soon be forced, so that it is time for its digest."""
    room = budget.folds_above * PRESSURE
    return estimate.pays(cold=False) or (shape.size > room and shape.size - estimate.gain < room * WELL_UNDER)


def is_digested(shape: Shape, budget: Budget) -> bool:
    """Whether the model has been asked for a digest of what a fold would take now."""
    seen = max((digest.seen for digest in shape.layout.digests), default=0)
    return bool(seen) and shape.tokens(shape.foldable(max(seen, shape.frontier), shape.tail(budget))) <= UNSEEN


def worth_a_nudge(
    shape: Shape, budget: Budget, context: PlanContext, estimate: FoldEstimate
) -> tuple[range, int] | None:
    """The range to nudge the model about. In hybrid mode that puts off, by a step, a fold that is due."""
    if budget.mode == "engine" or not context.compress_call or shape.layout.degraded or context.pressed:
        return None
    if shape.size > budget.folds_above:
        return None
    is_near = shape.size > budget.folds_above * PRESSURE
    least = min(budget.nudge_growth, budget.limit // 8) if is_near else budget.nudge_growth
    if budget.mode == "model":
        return nudges.wanted(shape, budget, least)
    # On a cold cache the digest's round would write all that it is about to replace.
    if context.summarises or context.cold or not context.optional_folds or not ripe(shape, budget, estimate):
        return None
    return nudges.wanted(shape, budget, min(least, LEAST_GAIN))


def settled(shape: Shape, before: Layout, budget: Budget, context: PlanContext) -> Layout:
    """The layout without the thinking that its changes have invalidated."""
    layout = shape.layout
    edited = any(patch.at < context.new_from for patch in set(layout.patches) - set(before.patches))
    if (layout.blocks, layout.working_set) == (before.blocks, before.working_set) and not edited:
        return layout
    if layout.blocks and not layout.guide:
        layout = structs.replace(layout, guide=context.guide)
    return layout.without_thinking(len(shape.history)) if budget.binds_thinking else layout


def refold(shape: Shape, start: int, end: int, allowance: Allowance, context: PlanContext) -> Shape:
    number = max([context.next_block, *(block.number + 1 for block in shape.layout.blocks)])
    return shape.under(blocks.fold(shape, start, end, allowance, number))


def fold_to(shape: Shape, end: int, budget: Budget, context: PlanContext) -> Shape:
    """Fold from the last block up to `end`, under the digests that are held. Without one, the trail is longer."""
    held = [digest for digest in shape.layout.digests if digest.text]
    written = tuple(note for digest in held for note in digest_notes(digest.text, shape.history.ref(digest.seen - 1)))
    replaces = max((digest.replaces for digest in held), default=0)
    if not held:
        start, allowance = shape.frontier, Allowance.of(budget, budget.trails(alone=True) // 2)
    elif replaces:
        start, allowance = shape.opening, Allowance.of(budget, int(budget.trails(alone=False) * DISTILLED))
    else:  # the blocks that had no digest now have this one, and need their long trails no more
        start, allowance = min([shape.frontier, *(b.start for b in undigested(shape))]), Allowance.beside_digest(budget)
    folded = refold(shape, start, end, replace(allowance, written=written, replaces=replaces), context)
    if folded.layout.blocks != shape.layout.blocks:
        folded = folded.under(structs.replace(folded.layout, digests=()))
    return tidy(folded, budget, context)


def undigested(shape: Shape) -> list[Block]:
    """The newest blocks, as far back as no digest has been written of them."""
    return list(takewhile(lambda block: not weight([block], Topic.DIGEST), reversed(shape.layout.blocks)))


def trail_room(shape: Shape, budget: Budget) -> int:
    return budget.trails(alone=bool(undigested(shape)))


def distilled(shape: Shape, start: int, budget: Budget, context: PlanContext) -> Shape:
    """With all blocks from a position on made into one, which leaves room to grow."""
    allowance = Allowance.of(budget, int(trail_room(shape, budget) * DISTILLED), DISTILLED)
    return refold(shape, start, shape.frontier, allowance, context)


def tidy(shape: Shape, budget: Budget, context: PlanContext) -> Shape:
    """What follows any fold: bring the blocks back within their shares, and renew what depends on them."""
    made = shape.layout.blocks
    unpinned = shape.tokens(shape.foldable(shape.opening, shape.frontier))
    shares = {
        TRAIL: trail_room(shape, budget) + int(sum(block.tokens for block in made) * SLACK),
        WORDS: budget.words - unpinned,
        (Topic.DIGEST,): budget.digests,
        (Topic.CONTEXT,): budget.context,
    }
    if len(made) > MOST_BLOCKS or any(weight(made, *topics) > most for topics, most in shares.items()):
        shape = distilled(shape, shape.opening, budget, context)
    elif outdated := blocks.first_outdated(made):
        shape = refold(
            shape, outdated.start, shape.frontier, Allowance.of(budget, weight(made, *TRAIL), rank=0), context
        )
    shape = with_working_set(clip_opening(shape, budget), working_set(shape, budget))
    return shape.under(patches.restore_pointers(shape, 0))


def with_working_set(shape: Shape, quoted: str) -> Shape:
    """The tasks and the open work stand beside it, and stay even when there is no room for it."""
    notes = "\n".join(filter(None, [*tasks.state(shape.layout.blocks), quoted]))
    text = notes and wording.text("working_set", notes=notes)
    tokens = shape.history.count(text) + blocks.CALL_TOKENS if text else 0
    return shape.under(structs.replace(shape.layout, working_set=text, working_tokens=tokens))


def clip_opening(shape: Shape, budget: Budget) -> Shape:
    """A long paste in the first prompt gives way, like any other, once the user has asked for something else."""
    prompts = [at for at in range(shape.opening) if shape.history.outline(at).prompt and at != shape.request]
    excess = patches.own_tokens(shape, prompts) - 2 * budget.words
    return shape.under(patches.clip(shape, prompts, excess + budget.words)) if excess > 0 else shape
