"""Plans an attempt: which of bili's tools it offers, what the planner may do, and the layout that comes of it."""

from collections.abc import Collection
from dataclasses import replace

from msgspec import structs

from bili_mitm import wording
from bili_mitm.engine.attempt import Attempt
from bili_mitm.folding import planner, squeeze
from bili_mitm.folding.planner import PlanContext
from bili_mitm.models import budgets
from bili_mitm.wires.base import Purpose, Request

MOST_NEEDED = ("decompress", "search_context", "compress", "acp_status")  # where the provider has no room for all
EXAMPLES = {"search_context": '{query: "…"}', "decompress": '{blockId: "m00012"}'}


def planned(attempt: Attempt, *, pressed: bool = False) -> Attempt:
    """The attempt with a fold or a nudge, if one is due. `pressed` is whether the provider has refused its size."""
    attempt = with_tools(attempt)
    if not attempt.snapshot.branch:
        return attempt
    budget, context = attempt.estimated_budget, plan_context(attempt, pressed=pressed)
    window_is_known = budget.window_is_set or attempt.budget.window < attempt.snapshot.budget.window
    if not (pressed or window_is_known or retrieval_tools(attempt)):
        # What is folded would be out of the model's reach, so a window that is only assumed is no reason to fold.
        budget = replace(budget, window=max(budget.window, 2 * attempt.size))
    attempt = attempt.under(planner.plan(attempt.shape, budget, context))
    return with_tools(within_set_window(attempt, context) if attempt.snapshot.budget.window_is_set else attempt)


def within_set_window(attempt: Attempt, context: PlanContext) -> Attempt:
    """A window that the user has configured is no guess, and its server may truncate in silence."""
    budget = budgets.in_estimates(attempt.snapshot.budget, attempt.calibration.scale)
    if attempt.shape.size <= budget.ceiling or attempt.snapshot.history_size <= budget.window:
        return attempt
    for layout in squeeze.tighter(attempt.shape, budget, context):
        attempt = attempt.under(layout)
        if attempt.shape.size <= budget.ceiling:
            break
    # The scale comes from earlier text, which may have been denser than the new, so it alone causes no cut.
    if attempt.shape.size <= max(budget.window, attempt.snapshot.budget.window):
        return attempt
    layout, losses = squeeze.cut(attempt.shape, budget, context, retrievable="decompress" in retrieval_tools(attempt))
    return with_cuts(attempt.under(layout), "a request passed `modelContextLimit`", losses)


def with_cuts(attempt: Attempt, reason: str, losses: list[str]) -> Attempt:
    told = (f"{reason}, so bili {loss}; the archive has the whole" for loss in losses)
    return replace(attempt, cuts=tuple(dict.fromkeys([*attempt.cuts, *told])))


def plan_context(attempt: Attempt, *, pressed: bool = False) -> PlanContext:
    snapshot, request = attempt.snapshot, attempt.snapshot.request
    is_turn, retrieves = request.purpose is Purpose.TURN, retrieval_tools(attempt)
    steps_on = is_turn and snapshot.new_from < len(snapshot.outlines)
    retried = is_turn and snapshot.extends and not steps_on
    can_be_asked = steps_on and not snapshot.rewrites_start and not snapshot.outlines[-1].reply
    can_compress = can_be_asked and (request.mcp_call or "compress" in attempt.hidden)
    return PlanContext(
        new_from=snapshot.new_from,
        cold=snapshot.cold,
        guide=guide(attempt),
        next_block=attempt.next_block,
        cached=attempt.calibration.caches,
        pressed=pressed,
        compress_call=(request.mcp_call or "{tool}").format(tool="compress", arguments="…") if can_compress else "",
        summarises=can_be_asked and request.takes_tools and not request.subscription,
        summarises_in_loop=attempt.calibration.summarises_in_loop,
        # A client with no tools, such as Aider, sends the files to be edited as messages, and arranges them anew.
        optional_folds=steps_on and bool(request.tools),
        # A retry gets the view that it had, though its answer may have changed the scale that this was planned by.
        only_if_needed=retried or not retrieves or not (request.tools or snapshot.extends or request.moves_files),
    )


def available_tools(attempt: Attempt) -> tuple[str, ...]:
    """Those of bili's tools that the request lacks and can be given."""
    request, layout = attempt.snapshot.request, attempt.layout
    if request.mcp_call or not request.takes_tools:
        return ()
    if layout.degraded:
        return layout.tools
    unwanted = request.tools | ({"compress"} if attempt.budget.mode == "engine" else set())
    fitting = [name for name in MOST_NEEDED if name not in unwanted][: attempt.calibration.most_tools]
    return tuple(tool.name for tool in wording.tools() if tool.name in fitting)


def with_tools(attempt: Attempt) -> Attempt:
    """The attempt with bili's tools added exactly when the request lacks them and the model has a use for them."""
    request, layout = attempt.snapshot.request, attempt.layout
    if not request.takes_tools and request.purpose is not Purpose.TURN:
        return attempt  # after a side request, the next turn must find the layout as it was
    # Adding them later would break the cache, so an agent that has tools gets them before anything is folded.
    useful = layout.alters or (request.tools and not attempt.snapshot.rewrites_start)
    names = available_tools(attempt) if useful else ()
    return attempt if names == layout.tools else offering(attempt, names)


def offering(attempt: Attempt, tools: tuple[str, ...]) -> Attempt:
    """The attempt with these tools, and a guide that names no others."""
    attempt = attempt.rebound(structs.replace(attempt.layout, tools=tools))
    return attempt.under(structs.replace(attempt.layout, guide=guide(attempt))) if attempt.layout.guide else attempt


def retrieval_tools(attempt: Attempt) -> list[str]:
    """Those with which the model can reach what is folded."""
    if attempt.snapshot.request.mcp_call:
        return list(EXAMPLES)
    available = available_tools(attempt)
    return [name for name in EXAMPLES if name in available]


def guide(attempt: Attempt) -> str:
    return wording.text("guide", retrieval=retrieval_help(attempt.snapshot.request, retrieval_tools(attempt)))


def written_call(request: Request, tool: str, arguments: str) -> str:
    """A call to one of bili's tools, as this request's model must write it."""
    return (request.mcp_call or "{tool}({arguments})").format(tool=tool, arguments=arguments)


def retrieval_help(request: Request, tools: Collection[str]) -> str:
    match [written_call(request, name, example) for name, example in EXAMPLES.items() if name in tools]:
        case [search, opening]:
            return wording.text("retrieval", search=search, open=opening)
        case [call]:
            return wording.text("retrieval_by_one", call=call)
    return ""
