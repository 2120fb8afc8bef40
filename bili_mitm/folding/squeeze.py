"""Makes a view fit that an ordinary fold has left too large."""

from dataclasses import replace

from bili_mitm.folding import patches
from bili_mitm.folding.blocks import Allowance
from bili_mitm.folding.layout import Budget
from bili_mitm.folding.planner import PlanContext, fold_to, refold, with_working_set
from bili_mitm.folding.shape import Shape

BARE = 0.25  # of their shares: what words, digests and context keep when nothing else would make the view fit


def squeeze(shape: Shape, budget: Budget, context: PlanContext) -> Shape:
    """Make a view fit that an ordinary fold left too large, giving up as little as will do."""
    if shape.cuts and shape.foldable(shape.frontier, shape.cuts[-1]):
        shape = fold_to(shape, shape.cuts[-1], budget, context)
    if shape.size > budget.ceiling:
        shape = with_working_set(shape, "")
    if shape.size > budget.ceiling:  # leave room for the reply, and to page the rest in
        excess = shape.size - max(budget.limit, budget.window * 3 // 4)
        shape = shape.under(patches.clip(shape, shape.live, excess))
    if shape.size > budget.ceiling and shape.layout.blocks:
        bare = replace(Allowance.of(budget, 0, BARE), vital=budget.words // 2)
        shape = refold(shape, shape.opening, shape.frontier, bare, context)
    return shape
