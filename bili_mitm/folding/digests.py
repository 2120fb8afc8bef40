"""Folds a range that the model has chosen, under the model's own digest."""

from bisect import bisect_left, bisect_right
from dataclasses import replace

from bili_mitm.folding import planner
from bili_mitm.folding.allowance import Allowance, digest_notes
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.items import message_ref


class Unfoldable(Exception):
    """The model reads the message, so it says what to do instead."""


def span(shape: Shape, budget: Budget, first_ref: int, last_ref: int) -> range:
    """The positions that a range of refs comes to: whole exchanges, whole blocks, and nothing of the tail."""
    history, positions = shape.history, range(len(shape.history))
    if last_ref > history.ref(len(history) - 1):
        raise Unfoldable(f"there is no {message_ref(last_ref)} yet")
    tail = shape.tail(budget)
    start = max(bisect_left(positions, first_ref, key=history.ref), shape.opening)
    end = min(bisect_right(positions, last_ref, key=history.ref), tail)
    if start >= end:
        raise Unfoldable("the opening and the newest messages are never folded")
    for block in shape.layout.blocks:
        if block.start <= start and end <= block.end and end - start < block.end - block.start:
            raise Unfoldable(
                f"that is already folded in b{block.number}. To rewrite it, give b{block.number} as both ends"
            )
        start = block.end if block.start < start < block.end else start
        end = block.start if block.start < end < block.end else end
    edges = sorted({*shape.cuts, *(edge for block in shape.layout.blocks for edge in (block.start, block.end))})
    if start not in edges and (history.outline(start).reply or history.outline(start).answers):
        start = edges[bisect_right(edges, start) - 1]
    start, end = (edges[bisect_left(edges, at)] for at in (start, end))
    if all(at in shape.pinned for at in range(start, end)):
        raise Unfoldable("it holds no whole exchange that may be folded")
    return range(start, end)


def digest(shape: Shape, budget: Budget, context: PlanContext, within: range, text: str) -> Layout:
    """The layout with the range under this digest. One that covers exactly one block rewrites that block."""
    history = shape.history
    written = digest_notes(text, history.ref(len(history) - 1))
    allowance = replace(Allowance.beside_digest(budget), written=written, replaces=history.ref(within.stop - 1))
    folded = planner.refold(shape, within.start, within.stop, allowance, context)
    note = written[0]
    rewrites = any((block.start, block.end) == (within.start, within.stop) for block in shape.layout.blocks)
    replaced = sum(map(history.tokens, within)) if rewrites else shape.size - folded.size + note.tokens
    if note.tokens >= replaced:
        raise Unfoldable(f"this summary ({note.tokens} tokens) saves nothing. Shorten it, or choose a larger range")
    if note.tokens > budget.digests * 2 // 3:
        raise Unfoldable(f"this summary has {note.tokens} tokens. Keep it under {budget.digests // 2}")
    return planner.settled(planner.tidy(folded, budget, context), shape.layout, budget, context)


def everything(shape: Shape, budget: Budget) -> range:
    """All but the opening and the tail; empty if there is nothing in it to fold."""
    tail = shape.tail(budget)
    return range(shape.opening, tail if shape.layout.blocks or shape.foldable(shape.opening, tail) else shape.opening)


def trail_instead(shape: Shape, budget: Budget, context: PlanContext) -> Layout:
    """What stands in for a summary that failed."""
    folded = planner.fold_to(shape, shape.tail(budget), budget, context)
    return planner.settled(folded, shape.layout, budget, context) if folded.size < shape.size else shape.layout
