"""Reads from a request and its conversation what the planner may do now."""

from bili_mitm import wording
from bili_mitm.conversations.branches import Branch
from bili_mitm.conversations.identity import Match
from bili_mitm.engine.turn import Turn
from bili_mitm.folding.planner import PlanContext
from bili_mitm.wires.base import Purpose, Request

MISSES_THAT_TELL = 3  # that the provider does not cache this conversation


def retrieval_help(request: Request) -> str:
    form = request.mcp_call or "{tool}({arguments})"
    search = form.format(tool="search_context", arguments='{query: "…"}')
    opening = form.format(tool="decompress", arguments='{blockId: "m00012"}')
    return wording.text("retrieval", search=search, open=opening)


def plan_context(turn: Turn, branch: Branch, match: Match | None, now: float) -> PlanContext:
    """The branch holds the request's items, but still has the time and the model of the request before."""
    request = turn.request
    shared, extends = (match.shared, match.extends) if match else (0, False)
    lapsed = branch.clock is None or now - branch.clock > turn.budget.cache_lifetime
    steps_on = request.purpose is Purpose.TURN and shared < len(branch.entries)
    retried = request.purpose is Purpose.TURN and extends and not steps_on
    can_be_nudged = steps_on and not turn.restless and not turn.outlines[-1].reply
    compress_call = (request.mcp_call or "{tool}").format(tool="compress", arguments="…")
    return PlanContext(
        new_from=shared,
        cold=lapsed or branch.had_another_model(request.model),
        cached=branch.cache_misses < MISSES_THAT_TELL,
        guide=wording.text("guide", retrieval=retrieval_help(request)),
        compress_call=compress_call if can_be_nudged else "",
        summarises=can_be_nudged and request.takes_tools and not request.subscription,
        # A client with no tools, such as Aider, sends the files to be edited as messages, and arranges them anew.
        optional_folds=steps_on and bool(request.tools),
        # A retry gets the view that it had, though a restart has lost the scale that this was planned by.
        only_if_needed=retried or not (request.tools or extends or request.moves_files),
    )
