"""Decides when to ask the model for a digest, and of what."""

from itertools import accumulate

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding.layout import Aside, Budget, Layout, Topic, weight
from bili_mitm.folding.quoting import one_line
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.tool_use import calls
from bili_mitm.items import Item, Kind, Role, message_ref

QUOTE = 50  # characters


def gist(item: Item, most: int) -> str:
    """A few words by which the model, which sees no refs, can find an item. They are never a tool's output."""
    part = next(iter(item.of(Kind.PROMPT) or item.of(Kind.CALL) or item.of(Kind.TEXT)), None)
    if part is None:
        return f"({item.speaker})"
    return one_line(f"{part.name} {calls.subject(part)}" if part.kind is Kind.CALL else part.text, most)


def candidate(shape: Shape, budget: Budget) -> tuple[range, int] | None:
    """The live range that `compress` would take now, with its tokens. Crowded blocks come with it."""
    tail, old = shape.tail(budget), shape.layout.blocks
    foldable = shape.foldable(shape.frontier, tail)
    if not foldable:
        return None
    if weight(old, Topic.DIGEST) > budget.distils_above:
        return range(old[0].start, tail), shape.tokens(foldable) + sum(block.tokens for block in old)
    return range(foldable[0], tail), shape.tokens(foldable)


def wanted(shape: Shape, budget: Budget, least: int) -> tuple[range, int] | None:
    """The range to ask for, if it has so many tokens and the model has not just let a nudge pass."""
    if ignored := shape.layout.nudged_at:
        growth = accumulate(map(shape.history.tokens, range(ignored, len(shape.history))))
        if not any(tokens >= budget.nudge_growth for tokens in growth):
            return None
    found = candidate(shape, budget)
    return found if found and found[1] >= least else None


def nudged(shape: Shape, within: range, tokens: int, call: str) -> Layout:
    history = shape.history
    live = [at for at in shape.live if at in within and at not in shape.pinned]
    telling = [at for at in live if history.outline(at).landmark] or live
    text = wording.text(
        "nudge",
        start=message_ref(history.ref(within.start)),
        end=message_ref(history.ref(within.stop - 1)),
        tokens=tokens,
        call=call,
        first=gist(history.item(telling[0]), QUOTE) if within.start in live else "the first block",
        last=gist(history.item(telling[-1]), QUOTE),
    )
    # A system message must stay last.
    after = max(at for at in shape.live if history.outline(at).role is not Role.SYSTEM)
    asides = (*shape.layout.asides, Aside(after, text, history.count(text)))
    return structs.replace(shape.layout, asides=asides, nudged_at=len(history))
