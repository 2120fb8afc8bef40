"""Readies a turn for planning, once its history is stored."""

from msgspec import structs

from bili_mitm.conversations import attachments, transcripts
from bili_mitm.conversations.branches import Branch, Setting
from bili_mitm.conversations.identity import Match
from bili_mitm.engine.plan_context import plan_context, retrieval_help
from bili_mitm.engine.turn import Turn
from bili_mitm.folding.layout import Aside, Layout
from bili_mitm.models import budgets, counting
from bili_mitm.wires.base import Purpose


def enter(turn: Turn, branch: Branch, match: Match | None, now: float) -> None:
    """Give the turn what its branch has learned, and make it the branch's latest."""
    turn.branch, turn.history.entries = branch, branch.entries
    branch.scale = branch.scale or turn.calibration.scale
    if branch.had_another_model(turn.request.model):
        branch.window = None
    turn.budget = budgets.within(turn.budget, branch.window)
    turn.context = plan_context(turn, branch, match, now)
    turn.compacts = summarised(turn.request.purpose, branch, match)
    branch.clock, branch.model = now, turn.request.model
    branch.setting = Setting(turn.preamble, turn.budget, turn.context)


def summarised(purpose: Purpose, branch: Branch, match: Match | None) -> int | None:
    """The branch that the client asks a summary of."""
    if purpose is Purpose.TRANSCRIPT:
        return match.branch.id if match else None
    if purpose is Purpose.COMPACTION:
        # A client may have only the older part summarised. The rest is still in the branch that it came from.
        return match.branch.id if match and match.shared and not match.extends else branch.id
    return None


def first_layout(turn: Turn, match: Match | None, *, witnessed: bool) -> Layout:
    """The layout that the planner starts from. `witnessed` is whether bili saw every reply come about."""
    layout = turn.layout
    if isinstance(match, transcripts.Source):
        layout = transcripts.within_budget(turn, match)
    elif match and not match.shared and not turn.restless:  # the history has a past that it does not show
        text = attachments.notice(turn.branches, match, retrieval_help(turn.request))
        first_prompt = next((at for at, outline in enumerate(turn.outlines) if outline.prompt), 0)
        layout = structs.replace(layout, asides=(Aside(first_prompt - 1, text, counting.rough(text)),))
    if not witnessed and (layout.alters or turn.request.mcp_call):
        layout = turn.unthinking(layout)  # it was signed for a prompt that bili had no part in
    return layout
