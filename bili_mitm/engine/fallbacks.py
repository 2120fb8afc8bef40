"""What can be sent in place of a request that the provider has refused, best first. Pure functions.

A refusal of the size is met by folding more, then by the original if that may be smaller, and only then by a cut.
Any other is met by taking back what bili has changed. The turn skips what it has tried already.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from msgspec import structs

from bili_mitm.engine import planning
from bili_mitm.engine.attempt import Attempt
from bili_mitm.folding import patches, squeeze
from bili_mitm.folding.layout import Layout
from bili_mitm.models import budgets
from bili_mitm.wires.refusals import Reason, Refusal

BLIND_STEP = 0.7  # of what was refused: the size to try next, if the error names no limit that explains it
WORTH_TRYING = 0.9  # of what was refused: a view that saves less is not worth a request of its own
ESTIMATE_ERROR = 1.25  # by so much an estimate may exceed a limit that the request is really within
CUT_BECAUSE = "the provider refused a request as too large"
FROM_NOW_ON = "and folds only when it must"


def request_bytes(attempt: Attempt) -> int:
    request = attempt.snapshot.request
    return len(attempt.body) if attempt.body else sum(map(len, [*request.preamble, *request.items]))


MEASURES: dict[Reason, Callable[[Attempt], int]] = {
    Reason.TOKENS: lambda attempt: attempt.tokens,
    Reason.BYTES: request_bytes,
    Reason.IMAGES: lambda attempt: patches.image_count(attempt.shape),
}


def alternatives(refused: Attempt, refusal: Refusal) -> Iterator[Attempt]:
    if refusal.reason in MEASURES:
        yield from smaller(refused, refusal)
        return
    if refusal.reason is Reason.TOOLS and refused.hidden and not refused.rounds:
        yield from with_fewer_tools(refused, refusal.limit)
    if refusal.reason is Reason.THINKING_INVALID:  # even in the original, whose thinking may be bound to a view
        yield without_thinking(refused)
    if refusal.reason in (Reason.THINKING_REQUIRED, Reason.THINKING_INVALID):
        yield with_thinking(refused)
    accepted = refused.snapshot.branch.accepted if refused.snapshot.branch else None
    if refused.layout.blocks and not (accepted and accepted.blocks):
        as_text = refused.learning(quotes_as_calls=False).rebound(refused.layout)
        yield replace(as_text, remedy="quotes folded output as marked text")
    yield from taken_back(refused)


def smaller(refused: Attempt, refusal: Refusal) -> Iterator[Attempt]:
    if not refused.snapshot.branch:
        return
    measure, counts_tokens = MEASURES[refusal.reason], refusal.reason is Reason.TOKENS
    if counts_tokens and refusal.size:
        refused = refused.learning(scale=refusal.size / refused.size)
    was, limit = measure(refused), refusal.window if counts_tokens else refusal.limit
    limit = limit if limit and limit < was else None
    target = limit or int(was * BLIND_STEP)
    if counts_tokens:  # a limit on bytes or images says nothing of the window
        target = min(target, refused.budget.window)
        refused = refused.learning(window=target)

    # What is folded or cut must be within reach, so bili's tools are offered again even if they were once refused.
    attempt = planning.planned(refused.under(structs.replace(refused.layout, degraded=False)), pressed=True)
    context = planning.plan_context(attempt, pressed=True)
    enough = limit or was * WORTH_TRYING
    if measure(attempt) <= enough:
        yield attempt
    for layout in squeeze.tighter(attempt.shape, attempt.estimated_budget, context):
        attempt = planning.with_tools(attempt.under(layout))
        if measure(attempt) <= enough:
            yield attempt

    # What bili adds may be all that is too much.
    if measure(unchanged := original(refused)) <= (limit or was) * ESTIMATE_ERROR:
        yield unchanged
    yield cut(attempt, refusal.reason, target)


def cut(attempt: Attempt, reason: Reason, target: int) -> Attempt:
    """The attempt without as much of its live items as brings it to the target, which is in the reason's measure."""
    shape, budget, context = attempt.shape, attempt.estimated_budget, planning.plan_context(attempt, pressed=True)
    retrievable = "decompress" in planning.retrieval_tools(attempt)
    images, share = patches.image_count(shape) if reason is not Reason.TOKENS else 0, 1.0
    if reason is not Reason.TOKENS:
        share = min(target / max(1, MEASURES[reason](attempt)), 1)
    if images or reason is Reason.IMAGES:
        excess = images - target if reason is Reason.IMAGES else images - int(images * share)
        layout, losses = squeeze.drop_images(shape, budget, context, excess, retrievable=retrievable)
    else:
        window = int(shape.size * share) if reason is Reason.BYTES else budget.window - (attempt.size - shape.size)
        layout, losses = squeeze.cut(shape, budgets.within(budget, max(window, 1)), context, retrievable=retrievable)
    return planning.with_cuts(planning.with_tools(attempt.under(layout)), CUT_BECAUSE, losses)


def with_fewer_tools(refused: Attempt, limit: int | None) -> Iterator[Attempt]:
    """First planned anew, since a fold that counted on those tools may no longer be wise, and then as it was."""
    room = (limit or 0) - len(refused.snapshot.request.tools)
    most = room if 0 < room < len(refused.hidden) else 0
    fewer = replace(refused.learning(most_tools=most), remedy=f"offers the model {most or 'none'} of its tools")
    yield planning.planned(replace(fewer, layout=refused.snapshot.layout, cuts=()))
    yield planning.with_tools(fewer)


def without_thinking(refused: Attempt) -> Attempt:
    attempt = refused.learning(binds_thinking=True).rebound(refused.layout)
    return replace(attempt, rounds_thinking_from=len(refused.rounds), remedy="left out the model's earlier thinking")


def with_thinking(refused: Attempt) -> Attempt:
    attempt = refused.learning(binds_thinking=False).under(structs.replace(refused.layout, thinking_from=0))
    return replace(attempt, rounds_thinking_from=0, remedy="keeps all of the model's earlier thinking")


def taken_back(refused: Attempt) -> Iterator[Attempt]:
    """The last accepted view with the new items, the view without bili's tools, and the original."""
    snapshot, layout = refused.snapshot, refused.layout
    accepted = snapshot.branch.accepted if snapshot.branch else None
    if accepted and not refused.rounds and not is_same_view(accepted, layout):
        back = degraded(refused, structs.replace(accepted, digests=snapshot.layout.digests))
        yield replace(back, remedy=f"went back to the last accepted view, {FROM_NOW_ON}")
    if refused.hidden and snapshot.history_size * refused.calibration.scale > refused.budget.window:
        toolless = planning.offering(degraded(refused, layout), ())
        yield replace(toolless, cuts=refused.cuts, remedy="no longer adds its tools")
    yield original(refused)


def is_same_view(earlier: Layout, layout: Layout) -> bool:
    return (layout.asides, layout.settled_for_an_hour) == (earlier.asides, earlier.settled_for_an_hour) and (
        layout.only_adds_to(earlier)
    )


def original(refused: Attempt) -> Attempt:
    """The client's history, less any thinking that is bound to a view."""
    branch, attempt = refused.snapshot.branch, degraded(refused, Layout(thinking_from=refused.layout.thinking_from))
    if not (branch and branch.accepted) or branch.accepted.alters:
        attempt = attempt.rebound(attempt.layout)
    return replace(attempt, remedy=f"sent the original, {FROM_NOW_ON}")


def clients_own(refused: Attempt) -> Attempt:
    """The request byte for byte. It is the last resort, so that nothing fails through bili that works without it."""
    return replace(degraded(refused, Layout()), remedy=f"sent the request unchanged, {FROM_NOW_ON}")


def degraded(refused: Attempt, layout: Layout) -> Attempt:
    """An attempt with no hidden rounds and no cuts of this turn's, after which bili changes as little as it can."""
    layout = structs.replace(layout, degraded=True, refused_at=len(refused.snapshot.outlines))
    return Attempt(refused.snapshot, layout, refused.calibration, refused.next_block)
