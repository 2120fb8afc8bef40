"""Puts a view into messages that every server behind this API accepts."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from bili_mitm import wording
from bili_mitm.wires import quotes, rawjson
from bili_mitm.wires.anthropic import role_of
from bili_mitm.wires.anthropic.cache import is_marked, spare_marker
from bili_mitm.wires.anthropic.items import blocks_of
from bili_mitm.wires.base import Request
from bili_mitm.wires.chat.items import REASONING_LISTS, REASONING_TEXTS
from bili_mitm.wires.quotes import Piece, QuoteCall
from bili_mitm.wires.rawjson import Json, Raw

# The chat templates of Mistral, Gemma and others demand that user messages alternate with replies that call no tool.
# These families do not, and DeepSeek and Kimi may refuse a reply that comes without its reasoning.
TAKES_ANY_ORDER = re.compile(r"gpt-|\bo\d|claude|gemini|deepseek|kimi|qwen|glm|grok", re.I)
REASONING = re.compile(rb'"reasoning_content"\s*:')
TELLING_MESSAGES = 6  # after bili's, among which a client shows whether it sends reasoning back


def bridge() -> Json:
    return {"role": "assistant", "content": wording.text("bridge")}


def spliced(request: Request, view: Sequence[Piece]) -> Iterator[Raw]:
    # A gateway takes Anthropic's breakpoints on the parts of a content.
    in_parts, last_block = "claude" in request.model, quotes.last_block(view)
    bridges = set() if TAKES_ANY_ORDER.search(request.model) else set(_out_of_turn(view))
    reasoning = _reasoning(request, view[last_block:]) if last_block is not None else {}

    def content(text: str, at: int) -> str | list[Json]:
        if not in_parts:
            return text
        marker = spare_marker(request.fields, marked(view), len(marked(view[:at]))) if at == last_block else {}
        return [{"type": "text", "text": text} | marker]

    for at, piece in enumerate(view):
        if at in bridges:
            yield rawjson.dump(bridge())
        if isinstance(piece, QuoteCall):
            function = {"name": piece.name, "arguments": rawjson.dump(piece.arguments).decode()}
            call = {"id": piece.id, "type": "function", "function": function}
            yield rawjson.dump({"role": "assistant", "content": None, "tool_calls": [call]} | reasoning)
            yield rawjson.dump({"role": "tool", "tool_call_id": piece.id, "content": content(piece.result, at)})
        elif isinstance(piece, str):
            yield rawjson.dump({"role": "user", "content": content(piece, at)})
        else:
            yield piece


def _reasoning(request: Request, tail: Sequence[Piece]) -> Json:
    """For a call of bili's. DeepSeek and Kimi refuse one without reasoning, and Groq and Mistral one with it."""
    theirs = [piece for piece in tail if isinstance(piece, bytes | memoryview)][:TELLING_MESSAGES]
    wanted = "deepseek" in request.model.lower() or any(map(REASONING.search, theirs))
    return {"reasoning_content": wording.text("bridge")} if wanted and "claude" not in request.model else {}


def _out_of_turn(view: Sequence[Piece]) -> Iterator[int]:
    """Where a user message follows another with no plain reply between them, and one of the two is bili's."""
    unanswered: Raw | str | None = None
    for at, piece in enumerate(view):
        if isinstance(piece, QuoteCall):
            continue
        if isinstance(piece, str) or (role := role_of(piece)) == "user":
            if unanswered is not None and (isinstance(piece, str) or isinstance(unanswered, str)):
                yield at
            unanswered = piece
        elif role == "assistant" and not rawjson.load(rawjson.fields(piece).get("tool_calls")):
            unanswered = None


def marked(view: Sequence[Piece]) -> list[Raw | str]:
    """For each message with a cache breakpoint, all that can hold one: its parts, its calls and itself."""
    found = map(rawjson.load, filter(is_marked, view))
    return [rawjson.dump([*blocks_of(m.get("content")), *(m.get("tool_calls") or ()), m]) for m in found]


def replayed(rounds: Sequence[bytes], echo: Sequence[Raw], answers: Sequence[Raw]) -> list[Raw]:
    """The rounds with the client's calls as the client names them, and all results in the order of the calls."""
    if not rounds:
        return [*echo, *answers]
    last = max(at for at, raw in enumerate(rounds) if role_of(raw) == "assistant")
    reply, ours = rawjson.load(rounds[last]), rounds[last + 1 :]
    echoed = [call for raw in echo for call in rawjson.load(raw).get("tool_calls") or ()]
    if not echoed:
        # When the last round said nothing, a user message would follow a result, which Mistral refuses.
        closing = bridge() | ({"reasoning_content": ""} if "reasoning_content" in reply else {})
        return [*rounds, *([rawjson.dump(closing)] if ours else []), *answers]
    hidden = {_answered(raw) for raw in ours}
    for call, theirs in zip([call for call in reply["tool_calls"] if call["id"] not in hidden], echoed, strict=False):
        call |= {name: theirs[name] for name in ("id", "function") if name in theirs}
    results = list(takewhile(lambda raw: role_of(raw) == "tool", answers))
    order = {call["id"]: at for at, call in enumerate(reply["tool_calls"])}
    ordered = sorted([*ours, *results], key=lambda raw: order.get(_answered(raw), len(order)))
    return [*rounds[:last], rawjson.dump(reply), *ordered, *answers[len(results) :]]


def _answered(result: Raw) -> str:
    return str(rawjson.load(rawjson.fields(result).get("tool_call_id")))


def unbound(raw: Raw) -> Raw | None:
    """The message without Claude's signed thinking. Other reasoning is bound to nothing, and some must be echoed."""
    message = rawjson.fields(raw)
    entries = (entry for name in REASONING_LISTS for entry in rawjson.load(message.get(name)) or ())
    if not any(map(_is_claudes, entries)):
        return raw
    kept = {name: value for name, value in message.items() if name not in (*REASONING_TEXTS, *REASONING_LISTS)}
    says_something = any(rawjson.load(kept.get(name)) for name in ("content", "tool_calls"))
    return rawjson.join_fields(kept) if says_something else None


def _is_claudes(entry: Json) -> bool:
    if origin := entry.get("format"):
        return bool(origin.startswith("anthropic"))
    return bool(entry.get("signature")) or entry.get("type") == "redacted_thinking"
