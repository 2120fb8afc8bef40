"""Readies a turn for planning, once its history is stored."""

from msgspec import structs

from bili_mitm.conversations import attachments, transcripts
from bili_mitm.conversations.branches import Branch, Setting
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.identity import Match
from bili_mitm.engine.plan_context import plan_context, retrieval_help
from bili_mitm.engine.summary import CHARS_PER_TOKEN_OF_WINDOW
from bili_mitm.engine.turn import Turn
from bili_mitm.folding.layout import Aside, Layout, Patch
from bili_mitm.folding.patches import with_patches
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.transcript import transcript
from bili_mitm.models import budgets, counting
from bili_mitm.wires import WIRES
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
        layout = within_budget(turn, match)
    elif match and not match.shared and not turn.restless:  # the history has a past that it does not show
        text = attachments.notice(turn.branches, match, retrieval_help(turn.request))
        first_prompt = next((at for at, outline in enumerate(turn.outlines) if outline.prompt), 0)
        layout = structs.replace(layout, asides=(Aside(first_prompt - 1, text, counting.rough(text)),))
    if not witnessed and (layout.alters or turn.request.mcp_call):
        layout = turn.unthinking(layout)  # it was signed for a prompt that bili had no part in
    return layout


def within_budget(turn: Turn, source: transcripts.Source) -> Layout:
    """The layout with the branch's view in place of a transcript that is over the limit."""
    budget, history, branch = turn.estimated_budget, turn.history, source.branch
    if turn.size <= budget.limit:
        return turn.layout
    viewed = StoredHistory(branch.entries[: source.length], WIRES[branch.wire], history.archive, history.outliner)
    layout, _ = history.archive.views.layout(branch.id, source.length)
    view = transcript(Shape(viewed, layout, 0), len(viewed), budget.window * CHARS_PER_TOKEN_OF_WINDOW)
    at, text = source.at, source.before + view + source.after
    part = len(history.item(at).editable) - 1
    return with_patches(turn.layout, [Patch(at, part, text, history.count(text) - history.tokens(at))])
