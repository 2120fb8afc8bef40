"""Decides when to ask the model for a digest in a summary request, which goes beside the conversation.

The request is the view that has just been sent with one more message, so it is read from the cache. It is sent when a
fold is ripe, and the fold then waits for it. The end of a turn is asked about sooner: the user may pause there, and
the free fold on a cold cache comes too late for a digest.
"""

from dataclasses import dataclass, replace

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding import planner
from bili_mitm.folding.layout import Budget, Digest, Layout, Topic, weight
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.items import estimate_tokens

LEAST_WORDS, MOST_WORDS = 250, 600
TOKENS_FOR_A_WORD, TRAIL_FOR_A_WORD = 150, 15  # a digest's length follows the messages and the trail that it covers
TOKENS_IN_A_WORD = 2  # at most, with paths and names among them
DISTILLED = 0.3  # of the digests' room: what one that replaces them all may take
LEAST_CHARS = 25  # a shorter answer is no digest
BEFORE_A_PAUSE = 30_000  # tokens that no digest covers, from which the end of a turn is worth one


@dataclass(frozen=True)
class SummaryRequest:
    text: str  # of the message
    seen: int  # the length of the history that the model will have before it
    frontier: int  # of that view
    most_tokens: int  # a longer answer is no digest
    replaces: int = 0  # it is to distil the digests up to this ref


def wanted(shape: Shape, budget: Budget, context: PlanContext, *, ends_turn: bool) -> SummaryRequest | None:
    """What to ask once the reply to this view is complete. `ends_turn` is whether that reply calls no tool."""
    layout = shape.layout
    may_fold = context.optional_folds and not (layout.degraded or context.only_if_needed)
    if not (context.summarises and budget.mode == "hybrid" and may_fold) or planner.is_digested(shape, budget):
        return None
    if not (ends_turn or context.summarises_in_loop):
        return None
    estimate = planner.estimated(shape, budget, context)
    # A conversation with no fold yet has no savings to pay for a guess.
    before_a_pause = ends_turn and layout.blocks and uncovered(shape) >= BEFORE_A_PAUSE
    if not (before_a_pause or planner.ripe(shape, budget, replace(estimate, at_prompt=ends_turn))):
        return None
    return request(shape, budget)


def uncovered(shape: Shape) -> int:
    """The tokens of the history that no digest stands for, in the view or held for the next fold."""
    seen = max((digest.seen for digest in shape.layout.digests if digest.text), default=0)
    folded = sum(block.covers for block in planner.undigested(shape) if block.end > seen)
    return folded + shape.tokens(shape.foldable(max(seen, shape.frontier), len(shape.history)))


def request(shape: Shape, budget: Budget) -> SummaryRequest:
    """A digest that is held is not in the view, so a new one on the same view covers its ground and takes its place."""
    blocks, length = shape.layout.blocks, len(shape.history)
    undigested = planner.undigested(shape)
    digested = blocks[: len(blocks) - len(undigested)]
    shown = shape.tokens(shape.foldable(shape.frontier, length))
    words = shown // TOKENS_FOR_A_WORD + sum(block.tokens for block in undigested) // TRAIL_FOR_A_WORD
    words = min(max(words, LEAST_WORDS), MOST_WORDS)
    scope, replaces = "summarize_since" if digested else "summarize_first", 0
    if weight(blocks, Topic.DIGEST) > budget.distils_above:
        words += int(budget.distils_above * DISTILLED) // TOKENS_IN_A_WORD
        scope, replaces = "summarize_all", digested[-1].last_ref
    words = min(words, budget.digests // 2 // TOKENS_IN_A_WORD)
    text = wording.text("summarize", words=round(words, -1), scope=wording.text(scope))
    return SummaryRequest(text, length, shape.frontier, budget.digests * 2 // 3, replaces)


def answered(layout: Layout, request: SummaryRequest, text: str) -> Layout:
    """The layout with the answer held for the next fold. An empty text stands for a request that failed."""
    is_sound = len(text.strip()) >= LEAST_CHARS and estimate_tokens(text) <= request.most_tokens
    digest = Digest(text.strip() if is_sound else "", request.seen, request.replaces, request.frontier)
    # One that was asked for before a fold has seen originals which no later writer has.
    kept = [held for held in layout.digests if held.text and not (is_sound and held.frontier == digest.frontier)]
    return structs.replace(layout, digests=(*kept, digest))
