"""The baseline: the requests that the agent would have sent without bili. Savings are measured against them.

Such an agent sends its whole history until that nears its window. It then pays for a summary, and starts again from
its standing context, that summary and the newest exchange.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import structs

from bili_mitm import agents, wording
from bili_mitm.archive.ledger import Course
from bili_mitm.items import Kind, Outline
from bili_mitm.wires.base import Purpose, Request, Usage, Wire
from bili_mitm.wires.rawjson import Raw
from bili_mitm.wording import names

SUMMARY_TOKENS = 3000  # assumed, for the agent's own summary


def summary_tokens(window: int) -> int:
    return min(SUMMARY_TOKENS, window // 20)


def kept_by_compaction(outlines: Iterable[Outline]) -> list[int]:
    """The positions of the standing context, each piece once, which an agent puts before its summary."""
    return list({outline.pins: at for at, outline in enumerate(outlines) if outline.pin}.values())


@dataclass(frozen=True, kw_only=True)
class Round:
    """A request that the provider answered, beside the client's own. Sizes are in estimated tokens."""

    wire: Wire
    request: Request  # the client's
    outlines: Sequence[Outline]  # of its items
    new_from: int  # the position of the first that it adds
    history: int  # its size
    preamble: int  # of that, the system prompt and the tools
    view: int  # the size of what was sent
    scale: float  # the provider's tokens for each estimated one
    window: int  # by which the agent would compact, in the provider's tokens
    cold: bool  # the provider's cache had lapsed
    only_grew: bool  # the view began with the last one
    kept_for_an_hour: bool  # bili had the front of the view cached for so long
    newest_block: int
    hidden: frozenset[str]  # the tools that bili added
    first: bool  # of its turn. The agent would not have sent the others.
    output: Sequence[bytes]
    usage: Usage

    def only_calls_bili(self, items: Sequence[Raw]) -> bool:
        """Whether these items call bili's tools and no others."""
        calls = [call for raw in items for call in self.wire.item(raw).of(Kind.CALL)]
        return bool(calls) and all(call.name in self.hidden or names.calls_bili(call) for call in calls)


def requests(sent: Round, last: Course) -> tuple[list[Usage], Course]:
    """The input of the requests in a turn's place, and how the baseline stands after them."""
    request, usage, scale, history, start = sent.request, sent.usage, sent.scale, sent.history, sent.new_from
    added = sum(outline.tokens for outline in sent.outlines[start:])
    course = _continued(sent, last)
    replies = [raw for raw, o in zip(request.items[start:], sent.outlines[start:], strict=True) if o.calls]
    if start and request.mcp_call and sent.only_calls_bili(replies):  # a step that it would not have taken
        return [], structs.replace(course, dropped=course.dropped + added, dropped_at=history)

    # From here on, sizes are in the provider's tokens.
    tools = sum(tool.tokens for tool in wording.tools()) if any(map(names.over_mcp, request.tools)) else 0
    size = max(1, usage.input + int((history - course.dropped - tools - sent.view) * scale))
    new, preamble = int(added * scale), int((sent.preamble - tools) * scale)
    if history - added < last.estimate and any(outline.rewritten for outline in sent.outlines):
        cached = min(usage.cache_read, preamble)  # Gemini CLI has shortened old results, and bili has not
    elif sent.kept_for_an_hour and sent.cold and not request.cache_for_an_hour:
        cached = 0  # what was read, was read from entries that only bili asks to be kept so long
    elif sent.only_grew:  # the agent would have met the same hit or miss
        missed = usage.cache_read < (preamble + usage.input - new) / 2
        cached = usage.cache_read if missed else max(0, size - usage.input + usage.cache_read)
    else:
        warm = course.hits and not sent.cold and last.model == request.model
        cached = max(0, size - new) if warm else usage.cache_read

    limit, summary = agents.compacts_at(sent.wire.name, sent.window), summary_tokens(sent.window)
    # A request that the provider took as the client sent it shows that this agent does not compact so early.
    if size <= max(limit, usage.input) or request.purpose is not Purpose.TURN:
        return [_billed_like(usage, size, cached)], course
    kept = sum(sent.outlines[at].tokens for at in kept_by_compaction(sent.outlines[:start]))
    restart = preamble + int(kept * scale) + summary + (new if start else 0)
    if size <= restart:
        return [_billed_like(usage, size, cached)], course
    older = min(max(0, size - new), limit)
    asking, restarted = (
        Usage(older, min(cached, older), output=summary),
        _billed_like(usage, restart, min(cached, preamble)),
    )
    return [asking, restarted], structs.replace(
        course, dropped=course.dropped + int((size - restart) / scale), dropped_at=history
    )


def _billed_like(seen: Usage, size: int, cached: int) -> Usage:
    """What is not cached is written to the cache as far as the provider charged for that in bili's request."""
    cached, never_written = min(cached, size), seen.input - seen.cache_read - seen.cache_write
    return Usage(size, cached, max(0, size - cached - never_written) if seen.cache_write else 0)


def _continued(sent: Round, last: Course) -> Course:
    # A history that is shorter than it was when the agent would have compacted has been rewound or restarted.
    course = last if sent.new_from and sent.history >= last.dropped_at else Course()
    return structs.replace(
        course,
        model=sent.request.model,
        estimate=sent.history,
        hits=last.hits or sent.usage.cache_read > 0,
        preamble=int(sent.preamble * sent.scale),
    )
