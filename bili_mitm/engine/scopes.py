"""What a tool call may see and change: in a hidden round its turn, and over MCP its branch as last planned."""

from dataclasses import replace

from bili_mitm.config import Config
from bili_mitm.conversations.branches import Branch, Branches, Setting
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine.turn import Turn
from bili_mitm.folding.layout import Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.models import budgets
from bili_mitm.tools.scope import Scope, ToolError
from bili_mitm.wires import WIRES

# A restart loses a branch's setting until its next request. This one is good enough to read by, but not to fold by.
UNKNOWN = Setting(0, budgets.budget_for("", Config().compress, cache_for_an_hour=False), PlanContext(0, False, ""))


def of_turn(turn: Turn) -> Scope:
    if not turn.branch:
        raise ToolError("bili's archive cannot be reached just now. Go on without it.")
    archive = turn.branches.archive
    lineage = archive.store.lineage(turn.branch.id)
    return Scope(archive, lineage, turn.shape, turn.estimated_budget, turn.next_context(), turn.adopt)


def of_branch(branches: Branches, outliner: Outliner, branch: Branch) -> Scope:
    archive, (preamble, budget, context) = branches.archive, branch.setting or UNKNOWN
    history = StoredHistory(branch.entries, WIRES[branch.wire], archive, outliner)

    def adopt(layout: Layout) -> None:
        if budget.binds_thinking:  # the reply that makes this call was thought before the fold, too
            layout = layout.without_thinking(len(history) + 1)
        branches.set_layout(branch, layout, len(history))

    return Scope(
        archive,
        archive.store.lineage(branch.id),
        Shape(history, branch.layout, preamble),
        budgets.in_estimates(budget, branch.scale or 1),
        replace(context, next_block=archive.store.next_block(branch.conversation)),
        adopt,
    )
