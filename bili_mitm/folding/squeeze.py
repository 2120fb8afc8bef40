"""Makes a view fit that an ordinary fold has left too large.

All of this takes from the model what a fold would have left it. So it runs only when the provider has refused this
very request, or the request passes a window that the user configured, and never on an estimate alone.
"""

from collections.abc import Iterator
from dataclasses import replace

from bili_mitm.folding import patches
from bili_mitm.folding.allowance import Allowance
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.planner import PlanContext, fold_to, refold, settled, with_working_set
from bili_mitm.folding.shape import Shape
from bili_mitm.items import Kind, message_ref

SMALL_PIN = 1000  # tokens: folding less would lose a setting and gain nothing
BARE = 0.25  # of their shares: what words, digests and context keep when nothing else would make the view fit


def tighter(shape: Shape, budget: Budget, context: PlanContext) -> Iterator[Layout]:
    """Ever smaller layouts that cut no live item: all but the newest exchange folded, and then no working set."""
    before = shape.layout
    if shape.cuts and shape.foldable(shape.frontier, shape.cuts[-1]):
        shape = fold_to(shape, shape.cuts[-1], budget, context)
        yield settled(shape, before, budget, context)
    if shape.layout.working_set:
        yield settled(with_working_set(shape, ""), before, budget, context)


def cut(shape: Shape, budget: Budget, context: PlanContext, *, retrievable: bool) -> tuple[Layout, list[str]]:
    """The layout with as little cut as brings it under the ceiling, and what was given up, in words for the user."""
    before, losses = shape.layout, []
    target = max(budget.limit, budget.window * 3 // 4)  # leaves room for the reply, and to page the rest in

    def clipped(shape: Shape, only: Kind | None, *, spare: bool = True) -> Shape:
        excess = shape.size - target
        return shape.under(patches.clip(shape, shape.live, excess, only=only, spare=spare, retrievable=retrievable))

    if (tried := clipped(shape, Kind.RESULT)).size > budget.ceiling:
        tried = clipped(shape, None)
    if context.pressed and (tried.size > budget.ceiling or shape.size > budget.ceiling):
        # What is pinned goes in place of the cuts if that is enough, and beside them if they are not.
        bared = without_pins(shape, budget, context)
        if bared.size < shape.size and (bared.size <= budget.ceiling or tried.size > budget.ceiling):
            tried = bared if bared.size <= budget.ceiling else clipped(bared, None)
            losses.append("folded items that it otherwise keeps in view")
    shape = tried
    if shape.size > budget.ceiling and shape.layout.blocks:
        bare = replace(Allowance.of(budget, 0, BARE), vital=budget.words // 2)
        shape = refold(shape, shape.opening, shape.frontier, bare, context)
        losses.append("shortened what its blocks keep of earlier messages")
    if shape.size > budget.ceiling:
        shape = shape.under(patches.drop_images(shape, (patches.image_count(shape) + 1) // 2, retrievable=retrievable))
    if shape.size > budget.ceiling and (tried := clipped(shape, None, spare=False)).size <= budget.ceiling:
        shape = tried  # what was too large is an instruction, or only looks like one
    return settled(shape, before, budget, context), [*losses_between(before, shape), *losses]


def drop_images(
    shape: Shape, budget: Budget, context: PlanContext, count: int, *, retrievable: bool
) -> tuple[Layout, list[str]]:
    """The layout without its oldest `count` images, and what was given up."""
    after = shape.under(patches.drop_images(shape, count, retrievable=retrievable))
    return settled(after, shape.layout, budget, context), losses_between(shape.layout, after)


def without_pins(shape: Shape, budget: Budget, context: PlanContext) -> Shape:
    """All before the newest exchange folded, even unknown items and unanswered calls unless they are small."""
    loose = shape.unpinned(above=min(SMALL_PIN, budget.window // 100))
    if not loose.cuts or loose.pinned == shape.pinned:
        return shape
    allowance = Allowance.of(budget, budget.trails(alone=True) // 2)
    return shape.under(refold(loose, loose.opening, max(loose.cuts[-1], loose.frontier), allowance, context).layout)


def losses_between(before: Layout, after: Shape) -> list[str]:
    def refs(*, images: bool) -> str:
        new = {p.at for p in after.layout.patches if p not in before.patches and bool(p.images) == images}
        return ", ".join(message_ref(after.history.ref(at)) for at in sorted(new))

    shortened, imageless = refs(images=False), refs(images=True)
    return [f"shortened {shortened}"] * bool(shortened) + [f"left out images of {imageless}"] * bool(imageless)
