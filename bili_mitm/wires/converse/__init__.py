"""Bedrock's Converse API. Its histories are built as the Messages API's are, from blocks that are keyed by kind."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bili_mitm.items import Answer, Item, Kind, Part
from bili_mitm.wires import eventstream, quotes, rawjson
from bili_mitm.wires.anthropic import Anthropic, bridged, cache
from bili_mitm.wires.anthropic.clouds import model_in, with_model, with_possible_cache
from bili_mitm.wires.base import ANSWER_TOKENS, Purpose, Reply, Request, mcp_call, only, tool_list
from bili_mitm.wires.converse.items import read_item
from bili_mitm.wires.converse.reply import ConverseReply
from bili_mitm.wires.quotes import Piece, QuoteCall
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wording import Tool

MODEL = r"/model/(?P<model>arn(:|%3[Aa])[^/]*/[^/]+|[^/]+)"
POINT = "cachePoint"
MARKED = re.compile(rb'"cachePoint"')
MODEL_FIELDS = "additionalModelRequestFields"  # which Bedrock hands to the model's own API


def members(raw: Raw | None) -> dict[str, Raw]:
    return rawjson.fields(raw) if raw is not None and raw[:1] == b"{" else {}


def tool_choice(config: Mapping[str, Raw]) -> str:
    return next(iter(members(config.get("toolChoice"))), "auto")


def cache_points(*holders: Piece | None) -> list[Json]:
    """Those in some lists of blocks and messages, in order."""
    marked = [rawjson.load(raw) for raw in holders if isinstance(raw, bytes | memoryview) and MARKED.search(raw)]
    blocks = [block for value in marked for block in (value["content"] if isinstance(value, dict) else value)]
    return [block[POINT] for block in blocks if POINT in block]


def for_an_hour(blocks: Raw) -> Raw:
    """The list with its cache points lasting an hour."""

    def lengthened(block: Raw) -> Raw:
        point = rawjson.load(members(block).get(POINT))
        return rawjson.dump({POINT: point | {"ttl": "1h"}}) if point else block

    return rawjson.join_elements(map(lengthened, rawjson.elements(blocks))) if MARKED.search(blocks) else blocks


def message(role: str, *content: Json) -> bytes:
    return rawjson.dump({"role": role, "content": content})


class Converse(Anthropic):
    name = "converse"
    paths = re.compile(MODEL + r"/converse(-stream)?$")
    framing = eventstream.EventStream()
    keepalive = eventstream.KEEPALIVE

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        fields, model = rawjson.fields(body), model_in(self.paths, url)
        items, config = rawjson.elements_if_any(fields.get("messages")), members(fields.get("toolConfig"))
        specs = [spec for tool in tool_list(config.get("tools")) for kind, spec in tool.items() if kind != POINT]
        tools = frozenset(spec.get("name", "") for spec in specs)
        is_managed = ":prompt/" in model  # Bedrock holds the start of the history, and refuses any tools
        return Request(
            fields,
            items,
            model=model,
            purpose=Purpose.OTHER if is_managed else Purpose.TURN,
            stream=url.partition("?")[0].endswith("-stream"),
            preamble=tuple(only(fields, "toolConfig", "system").values()),
            tools=tools,
            takes_tools="textFormat" not in members(fields.get("outputConfig")) and tool_choice(config) != "tool",
            quotes_as_calls=not quotes.needs_thinking(url, model),
            mcp_call=mcp_call(tools),
            cache_for_an_hour=cache.lasts_an_hour(cache_points(fields.get("system"), *items[-2:])[-1:]),
            keepalive=self.keepalive,
        )

    def item(self, raw: Raw) -> Item:
        return read_item(raw)

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        request = with_possible_cache(request)
        fields, config = dict(request.fields), members(request.fields.get("toolConfig"))
        if request.settled_for_an_hour:
            config |= {name: for_an_hour(raw) for name, raw in only(config, "tools").items()}
            fields |= {name: for_an_hour(raw) for name, raw in only(fields, "system").items()}
        pieces = quotes.placed(request, view, quotes.tool_name(request, tools))
        front = [config.get("tools"), fields.get("system")]
        fields["messages"] = rawjson.join_elements(self._converse_messages(request, front, pieces))
        is_owed_a_call = not calls and tool_choice(config) == "any"  # so only the client's own tools are left
        if tools and not is_owed_a_call:
            ours = ({"name": t.name, "description": t.description, "inputSchema": {"json": t.schema}} for t in tools)
            config["tools"] = rawjson.extended(config.get("tools"), ({"toolSpec": spec} for spec in ours))
        # Converse has no choice of "none", and refuses a history with calls if it has no tools. Claude's own API has.
        if not (calls or is_owed_a_call) and "claude" in request.model:
            config.pop("toolChoice", None)
            own = members(fields.get(MODEL_FIELDS)) | {"tool_choice": b'{"type":"none"}'}
            fields[MODEL_FIELDS] = rawjson.join_fields(own)
        return rawjson.join_fields(fields | ({"toolConfig": rawjson.join_fields(config)} if config else {}))

    def _converse_messages(self, request: Request, front: list[Raw | None], view: Sequence[Piece]) -> Iterator[Raw]:
        last_block = quotes.last_block(view)
        for at, piece in enumerate(view):
            yield from (message("assistant", {"text": text}) for text in bridged(view, at))
            point: list[Json] = []
            if at == last_block:
                earlier, found = cache_points(*front, *view[:at]), cache_points(*front, *view)
                lifetime = cache.spare_lifetime(earlier, found, hour=request.settled_for_an_hour)
                point = [] if lifetime is None else [{POINT: {"type": "default"} | lifetime}]
            if isinstance(piece, QuoteCall):
                call = {"toolUseId": piece.id, "name": piece.name, "input": piece.arguments}
                result = {"toolUseId": piece.id, "content": [{"text": piece.result}]}
                yield message("assistant", {"toolUse": call})
                yield message("user", {"toolResult": result}, *point)
            else:
                yield message("user", {"text": piece}, *point) if isinstance(piece, str) else piece

    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        theirs = rawjson.load(members(request.fields.get("inferenceConfig")).get("maxTokens"))
        own = {
            "system": [{"text": system}],
            "messages": [{"role": "user", "content": [{"text": text} for text in texts]}],
            "inferenceConfig": {"maxTokens": min(ANSWER_TOKENS, max(theirs or 0, 4096))},
        }
        # An account's policy may allow no request without its guardrail.
        kept = only(request.fields, "guardrailConfig", "projectIdentifier", "requestMetadata")
        return with_model(self.paths, url, model), rawjson.join_fields(kept | rawjson.fields(rawjson.dump(own)))

    def reply(self, hidden: frozenset[str]) -> Reply:
        return ConverseReply(hidden)

    def results(self, answers: Sequence[tuple[Part, Answer]]) -> list[bytes]:
        def result(call: Part, answer: Answer) -> Json:
            images = [{"format": i.media_type.partition("/")[2], "source": {"bytes": i.data}} for i in answer.images]
            content = [{"text": answer.text}, *({"image": image} for image in images)]
            return {"toolResult": {"toolUseId": call.call_id, "content": content}}

        return [message("user", *(result(call, answer) for call, answer in answers))]

    def error_event(self, status: int, message: str) -> Json:
        return eventstream.exception_for(status, message)

    def is_image(self, piece: Json) -> bool:
        return "image" in piece

    def replace_image(self, holder: Json, image: Json, notice: str) -> Json:
        return {"text": notice}

    def text_value(self, part: Part, text: str) -> Any:
        return [{"text": text}] if part.kind is Kind.RESULT else text

    def _without_thinking(self, blocks: list[Raw]) -> list[Raw]:
        kept = [block for block in blocks if "reasoningContent" not in members(block)]
        return kept if any(POINT not in members(block) for block in kept) else []


class ConverseCount(Converse):
    """Bedrock's CountTokens, which holds a Converse body."""

    paths = re.compile(MODEL + r"/count-tokens$")

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        inner = members(rawjson.fields(body).get("input")).get("converse", b"{}")
        return replace(super().read(url, headers, bytes(inner)), purpose=Purpose.COUNT)

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        return b'{"input":{"converse":%b}}' % super().write(request, view, tools, calls=calls)
