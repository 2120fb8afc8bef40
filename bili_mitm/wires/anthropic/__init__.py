"""Anthropic's Messages API, and what Claude Code puts in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from bili_mitm import agents, wording
from bili_mitm.agents import claude_code
from bili_mitm.items import Answer, Item, Kind, Part
from bili_mitm.wires import quotes, rawjson
from bili_mitm.wires.anthropic.cache import front_for_an_hour, lasts_an_hour, markers, spare_marker
from bili_mitm.wires.anthropic.items import blocks_of, read_item
from bili_mitm.wires.anthropic.reply import AnthropicReply
from bili_mitm.wires.base import ANSWER_TOKENS, Declined, Purpose, Reply, Request, Wire, mcp_call, only, tool_list
from bili_mitm.wires.logins import is_subscription
from bili_mitm.wires.quotes import Piece, QuoteCall
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wires.sse import ServerSentEvents
from bili_mitm.wires.streams import Framing
from bili_mitm.wording import Tool

ROLE_FIRST = re.compile(rb'\{"role":"(\w+)"')  # as most clients write it
THINKING = ("thinking", "redacted_thinking", "connector_text")  # the blocks that are bound to all before them
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
# Claude Code answers this error by sending the whole history, and uses threads no more.
NO_THREADS = {
    "type": "error",
    "error": {
        "type": "invalid_request_error",
        "message": "bili needs the whole history, so it does not take message threads.",
        "details": {"error_code": "thread_unsupported_request"},
    },
}


def wants_json(fields: Mapping[str, Raw]) -> bool:
    """`output_format` is the beta's name."""
    config = rawjson.load(fields.get("output_config")) or {}
    return bool(config.get("format") or rawjson.load(fields.get("output_format")))


def tool_choice(fields: Mapping[str, Raw]) -> str:
    return str((rawjson.load(fields.get("tool_choice")) or {}).get("type", "auto"))


class Anthropic(Wire):
    name = "anthropic"
    paths = re.compile(r"/v1/messages(/count_tokens)?$")
    drops_thinking = True
    framing: ClassVar[Framing] = ServerSentEvents(named=True)
    keepalive = b'event: ping\ndata: {"type": "ping"}\n\n'
    counting_path = "/count_tokens"

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        fields = rawjson.fields(body)
        if rawjson.load(fields.get("thread")):
            raise Declined(NO_THREADS)
        items = rawjson.elements_if_any(fields.get("messages"))
        tools = frozenset(tool.get("name", "") for tool in tool_list(fields.get("tools")))
        session = agents.session(self.name, headers)
        model = rawjson.load(fields.get("model")) or ""
        # On a cloud, Claude Code starts by asking several models for one token, to see which of them it may use.
        is_probe = len(items) == 1 and not tools and rawjson.load(fields.get("max_tokens")) == 1
        return Request(
            fields,
            items,
            model=model,
            purpose=Purpose.OTHER if is_probe else self._purpose(url, headers, items, tools),
            stream=bool(rawjson.load(fields.get("stream"))),
            preamble=tuple(only(fields, "tools", "system").values()),
            tools=tools,
            takes_tools=not wants_json(fields) and tool_choice(fields) != "tool",
            quotes_as_calls=not quotes.needs_thinking(url, model),
            safeguards=bool(rawjson.elements_if_any(fields.get("safeguards"))),
            mcp_call=mcp_call(tools),
            session_id=session.id,
            parent_session_id=session.parent,
            cache_for_an_hour=lasts_an_hour(markers(fields, items[-2:])[-1:]),
            keepalive=self.keepalive,
            subscription=is_subscription(url, headers),
        )

    def _purpose(self, url: str, headers: Mapping[str, str], items: list[Raw], tools: frozenset[str]) -> Purpose:
        if self.counting_path in url:
            return Purpose.COUNT
        if said := agents.purpose(self.name, headers):
            return Purpose.OTHER if said is Purpose.ASIDE and not tools else said
        # Through a gateway Claude Code sends no class, so its wording has to tell.
        if len(items) > 1 and b"detailed summary" in bytes(items[-1]):
            prompts = self.item(items[-1]).of(Kind.PROMPT)
            if prompts and claude_code.COMPACTION.match(prompts[-1].text):
                return Purpose.COMPACTION
        return Purpose.TURN

    def item(self, raw: Raw) -> Item:
        return read_item(raw)

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        fields = request.fields | (front_for_an_hour(request.fields) if request.settled_for_an_hour else {})
        pieces = quotes.placed(request, view, quotes.tool_name(request, tools))
        fields["messages"] = rawjson.join_elements(self._messages(request, fields, pieces))
        if not calls and tool_choice(fields) == "any":
            return rawjson.join_fields(fields)  # the client is owed a call, and only its own tools are left
        if tools:
            ours = ({"name": t.name, "description": t.description, "input_schema": t.schema} for t in tools)
            fields["tools"] = rawjson.extended(fields.get("tools"), ours)
        if not calls:
            fields["tool_choice"] = b'{"type":"none"}'
        return rawjson.join_fields(fields)

    def _messages(self, request: Request, fields: Mapping[str, Raw], view: Sequence[Piece]) -> Iterator[Raw]:
        last_block, hour = quotes.last_block(view), request.settled_for_an_hour
        # DeepSeek, which wants a call's thinking, takes it unsigned (github.com/QwenLM/qwen-code/pull/3788).
        unsigned = {"type": "thinking", "thinking": wording.text("bridge"), "signature": ""}
        for at, piece in enumerate(view):
            yield from (rawjson.dump({"role": "assistant", "content": text}) for text in bridged(view, at))
            marker = spare_marker(fields, view, at, hour=hour) if at == last_block else {}
            if isinstance(piece, QuoteCall):
                call = {"type": "tool_use", "id": piece.id, "name": piece.name, "input": piece.arguments}
                result = {"type": "tool_result", "tool_use_id": piece.id, "content": piece.result}
                yield rawjson.dump(
                    {"role": "assistant", "content": [call] if request.quotes_as_calls else [unsigned, call]}
                )
                yield rawjson.dump({"role": "user", "content": [result | marker]})
            elif isinstance(piece, str):
                yield rawjson.dump({"role": "user", "content": [{"type": "text", "text": piece} | marker]})
            else:
                yield piece

    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        theirs = blocks_of(rawjson.load(request.fields.get("system")))
        # Claude Code's billing block, and the line after it that names the client, stay as they are.
        identity = theirs[:2] if theirs and theirs[0].get("text", "").startswith(claude_code.BILLING) else []
        own = {
            "model": model,
            "max_tokens": min(ANSWER_TOKENS, max(rawjson.load(request.fields.get("max_tokens")) or 0, 4096)),
            "system": [*identity, {"type": "text", "text": system}],
            "messages": [{"role": "user", "content": [{"type": "text", "text": text} for text in texts]}],
        }
        return url, rawjson.join_fields(only(request.fields, "metadata", "stream") | rawjson.fields(rawjson.dump(own)))

    def reply(self, hidden: frozenset[str]) -> Reply:
        return AnthropicReply(hidden)

    def results(self, answers: Sequence[tuple[Part, Answer]]) -> list[bytes]:
        def content(answer: Answer) -> str | list[Json]:
            sources = [{"type": "base64", "media_type": i.media_type, "data": i.data} for i in answer.images]
            images: list[Json] = [{"type": "image", "source": source} for source in sources]
            return [*blocks_of(answer.text), *images] if images else answer.text

        blocks = [{"type": "tool_result", "tool_use_id": call.call_id, "content": content(a)} for call, a in answers]
        return [rawjson.dump({"role": "user", "content": blocks})]

    def error_event(self, status: int, message: str) -> Json:
        kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}

    def is_image(self, piece: Json) -> bool:
        return piece.get("type") == "image"

    def replace_image(self, holder: Json, image: Json, notice: str) -> Json:
        return {"type": "text", "text": notice} | only(image, "cache_control")

    def replay(self, rounds: Sequence[bytes], echo: Sequence[Raw], answers: Sequence[Raw]) -> list[Raw]:
        if not answers or role_of(rounds[-1]) != "user" or not self.item(answers[0]).of(Kind.RESULT):
            return [*rounds, *answers]
        # All results of one reply belong in one message.
        ours, theirs = rawjson.fields(rounds[-1]), rawjson.fields(answers[0])
        content = rawjson.join_elements([*rawjson.elements(ours["content"]), *rawjson.elements(theirs["content"])])
        return [*rounds[:-1], rawjson.join_fields(theirs | {"content": content}), *answers[1:]]

    def without_thinking(self, raw: Raw) -> Raw | None:
        message = rawjson.fields(raw)
        if not rawjson.is_array(message.get("content")):
            return raw
        blocks = rawjson.elements(message["content"])
        kept = self._without_thinking(blocks)
        if len(kept) == len(blocks):
            return raw
        return rawjson.join_fields(message | {"content": rawjson.join_elements(kept)}) if kept else None

    def _without_thinking(self, blocks: list[Raw]) -> list[Raw]:
        return [block for block in blocks if rawjson.load(rawjson.fields(block)["type"]) not in THINKING]


def bridged(view: Sequence[Piece], at: int) -> list[str]:
    """The assistant's words, if any, to put before a piece. A system message must be followed by an assistant turn."""
    return [wording.text("bridge")] if at and role_of(view[at - 1]) == "system" and role_of(view[at]) == "user" else []


def role_of(message: Piece) -> str:
    if isinstance(message, QuoteCall):
        return "tool"
    if isinstance(message, str):
        return "user"
    found = ROLE_FIRST.match(message)
    return found[1].decode() if found else str(rawjson.load(rawjson.fields(message).get("role")))
