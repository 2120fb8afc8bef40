"""Follows, turn by turn, the requests that the agent would have sent alone. Savings are measured against them."""

from collections.abc import Sequence

from msgspec import structs

from bili_mitm import wording
from bili_mitm.accounting import alone
from bili_mitm.archive.ledger import Course
from bili_mitm.engine.turn import Turn
from bili_mitm.items import Kind, Part
from bili_mitm.wires.base import Purpose, Usage
from bili_mitm.wires.rawjson import Raw
from bili_mitm.wording import names


def only_calls_bili(turn: Turn, items: Sequence[Raw]) -> bool:
    """Whether these items call bili's tools and no others."""

    def is_ours(call: Part) -> bool:
        scripted = isinstance(call.arguments, str) and names.IN_SCRIPT.search(call.arguments)
        return bool(call.name in turn.hidden or names.over_mcp(call.name) or scripted)

    calls = [call for raw in items for call in turn.history.wire.item(raw).of(Kind.CALL)]
    return bool(calls) and all(map(is_ours, calls))


def requests(turn: Turn, usage: Usage, size: int, last: Course, *, only_grew: bool) -> tuple[list[Usage], Course]:
    """The input of those in this turn's place, given what was reported for a view that bili estimated at `size`."""
    assert turn.context
    request, scale, history, start = turn.request, turn.scale, turn.history_size, turn.context.new_from
    new = sum(outline.tokens for outline in turn.outlines[start:])
    course = _continued(turn, usage, last, start)
    replies = [raw for raw, o in zip(request.items[start:], turn.outlines[start:], strict=True) if o.calls]
    if start and request.mcp_call and only_calls_bili(turn, replies):  # a step that it would not have taken
        return [], structs.replace(course, dropped=course.dropped + new, dropped_at=history)

    tools = sum(tool.tokens for tool in wording.tools()) if any(map(names.over_mcp, request.tools)) else 0
    direct = max(1, usage.input + int((history - course.dropped - tools - size) * scale))
    agent = alone.Alone(direct, int(new * scale), int((turn.preamble - tools) * scale), usage)
    if history - new < last.estimate and any(outline.rewritten for outline in turn.outlines):
        cached = min(usage.cache_read, agent.preamble)  # Gemini CLI has shortened old results, and bili has not
    elif turn.layout.settled_for_an_hour and turn.context.cold and not request.cache_for_an_hour:
        cached = 0  # what was read, was read from entries that only bili asks to be kept so long
    else:
        warm = course.hits and not turn.context.cold and last.model == request.model
        cached = agent.cached(warm=None if only_grew else warm)

    limit = alone.compacts_at(turn.history.wire.name, turn.budget.window)
    summary = alone.summary_tokens(turn.budget.window)
    pinned = sum(outline.tokens for outline in turn.outlines[:start] if outline.pin)
    restart = agent.preamble + int(pinned * scale) + summary + (agent.new if start else 0)
    # A request that the provider took as the client sent it shows that this agent does not compact so early.
    if direct <= max(limit, restart, usage.input) or request.purpose is not Purpose.TURN:
        return [agent.usage(direct, cached)], course
    course = structs.replace(course, dropped=course.dropped + int((direct - restart) / scale), dropped_at=history)
    return agent.compacted(cached, restart, limit, summary), course


def _continued(turn: Turn, usage: Usage, last: Course, start: int) -> Course:
    # A history that is shorter than it was when the agent would have compacted has been rewound or restarted.
    course = last if start and turn.history_size >= last.dropped_at else Course()
    return structs.replace(
        course,
        model=turn.request.model,
        estimate=turn.history_size,
        hits=last.hits or usage.cache_read > 0,
        preamble=int(turn.preamble * turn.scale),
    )
