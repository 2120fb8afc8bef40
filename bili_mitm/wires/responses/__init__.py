"""OpenAI's Responses API, and what Codex puts in it."""

import re
from collections.abc import Iterator, Mapping, Sequence

from bili_mitm import agents
from bili_mitm.agents import codex
from bili_mitm.items import Answer, Item, Part
from bili_mitm.wires import quotes, rawjson
from bili_mitm.wires.base import Purpose, Reply, Request, Wire, has_room, load_tools, mcp_call, only, tool_list
from bili_mitm.wires.logins import is_subscription
from bili_mitm.wires.quotes import Piece, QuoteCall
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wires.responses import reasoning
from bili_mitm.wires.responses.items import read_item
from bili_mitm.wires.responses.reply import ResponsesReply
from bili_mitm.wires.sse import ServerSentEvents
from bili_mitm.wording import Tool

DEFERRED_NAMES = {codex.CALL_IN_EXEC: "exec", codex.CALL_AFTER_SEARCH: f"mcp__bili.{quotes.TOOL}"}


def names(tools: list[Json], prefix: str = "") -> frozenset[str]:
    found: set[str] = set()
    for tool in tools:
        name = prefix + (tool.get("name") or tool.get("type", ""))
        if tool.get("type") == "namespace":
            found |= names(tool.get("tools", []), "" if name == "functions" else f"{name}.")
        else:
            found.add(name)
    return frozenset(found)


def lite_tools(items: Sequence[Raw | str]) -> dict[str, Raw] | None:
    """Codex's newer models get their tools as the first item, with no top-level list."""
    first = rawjson.fields(items[0]) if items and not isinstance(items[0], str) else {}
    return first if rawjson.load(first.get("type")) == "additional_tools" else None


def takes_tools(fields: Mapping[str, Raw]) -> bool:
    shape = (rawjson.load(fields.get("text")) or {}).get("format") or {}
    forced = isinstance(rawjson.load(fields.get("tool_choice")), dict)
    return shape.get("type", "text") == "text" and not (forced or rawjson.load(fields.get("background")))


def items_of(view: Sequence[Piece]) -> Iterator[Raw]:
    for piece in view:
        if isinstance(piece, QuoteCall):
            call = call_of(piece)
            yield rawjson.dump(call)
            yield rawjson.dump({"type": f"{call['type']}_output", "call_id": piece.id, "output": piece.result})
        elif isinstance(piece, str):
            yield rawjson.dump({"type": "message", "role": "user", "content": [{"type": "input_text", "text": piece}]})
        else:
            yield piece


def call_of(quote: QuoteCall) -> Json:
    """It has no `id`, for which the provider would want the reasoning that led to it."""
    arguments = rawjson.dump(quote.arguments).decode()
    if quote.name == "exec":
        script = codex.CALL_IN_EXEC.removesuffix(" inside exec").format(tool=quotes.TOOL, arguments=arguments)
        return {"type": "custom_tool_call", "call_id": quote.id, "name": "exec", "input": script}
    namespace, _, name = quote.name.rpartition(".")
    call = {"type": "function_call", "call_id": quote.id, "name": name, "arguments": arguments}
    return call | ({"namespace": namespace} if namespace else {})


class Responses(Wire):
    name = "responses"
    paths = re.compile(r"/responses(/compact)?$")
    drops_thinking = True
    framing = ServerSentEvents(named=True)

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        fields = rawjson.fields(body)
        items = rawjson.elements_if_any(fields.get("input"))
        tools = names(tool_list((lite_tools(items) or fields).get("tools")))
        model = rawjson.load(fields.get("model")) or ""
        session = agents.session(self.name, headers)
        return Request(
            fields,
            items,
            model=model,
            purpose=self._purpose(url, headers, fields, items),
            stream=bool(rawjson.load(fields.get("stream"))),
            preamble=tuple(only(fields, "tools", "instructions").values()),
            tools=tools,
            takes_tools=takes_tools(fields) and has_room(len(tools)) and "/responses/compact" not in url,
            quotes_as_calls=not quotes.needs_thinking(url, model),
            mcp_call=mcp_call(tools) or codex.deferred_call(items, tools),
            session_id=session.id,
            parent_session_id=session.parent,
            # Codex counts only events. OpenAI's SDKs take no event before the first that they know.
            keepalive=codex.KEEPALIVE if codex.TURN_METADATA in headers else Request.keepalive,
            continues=rawjson.load(fields.get("previous_response_id")) or "",
            subscription=is_subscription(url, headers),
        )

    def _purpose(self, url: str, headers: Mapping[str, str], fields: dict[str, Raw], items: list[Raw]) -> Purpose:
        said = agents.purpose(self.name, headers)
        held_by_provider = any(rawjson.load(fields.get(name)) for name in ("previous_response_id", "conversation"))
        if not items or held_by_provider or said is Purpose.OTHER:
            return Purpose.OTHER
        triggered = rawjson.load(rawjson.fields(items[-1]).get("type")) == "compaction_trigger"
        return Purpose.COMPACTION if triggered or "/responses/compact" in url else said or Purpose.TURN

    def folder(self, request: Request) -> str:
        return codex.folder(request.items)

    def item(self, raw: Raw) -> Item:
        return read_item(raw)

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        fields = dict(request.fields)
        name = quotes.tool_name(request, tools) or DEFERRED_NAMES.get(request.mcp_call, "")
        items = list(items_of(quotes.placed(request, reasoning.with_required(view, request.items), name)))
        if not calls and rawjson.load(fields.get("tool_choice")) == "required":
            tools, calls = (), True  # the client is owed a call, and only its own tools are left
        ours = [
            {"type": "function", "name": t.name, "description": t.description, "strict": False, "parameters": t.schema}
            for t in tools
        ]
        if ours and (first := lite_tools(view)):
            items[0] = rawjson.join_fields(first | {"tools": self._in_namespace(load_tools(first["tools"]), ours)})
        elif ours:
            fields["tools"] = rawjson.extended(fields.get("tools"), ours)
        if not calls:
            fields["tool_choice"] = b'"none"'
        return rawjson.join_fields(fields | {"input": rawjson.join_elements(items)})

    def _in_namespace(self, theirs: list[Json], ours: list[Json]) -> bytes:
        functions = (tool for tool in theirs if (tool.get("type"), tool.get("name")) == ("namespace", "functions"))
        next((namespace["tools"] for namespace in functions), theirs).extend(ours)
        return rawjson.dump(theirs)

    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        content = [{"type": "input_text", "text": text} for text in texts]
        messages = [
            {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": system}]},
            {"type": "message", "role": "user", "content": content},
        ]
        kept = only(request.fields, "stream", "client_metadata")
        if lite_tools(request.items):  # that shape is refused unless it turns parallel calls off
            kept |= only(request.fields, "parallel_tool_calls")
        own = {"model": model, "input": messages, "store": False}
        return url, rawjson.join_fields(kept | rawjson.fields(rawjson.dump(own)))

    def reply(self, hidden: frozenset[str]) -> Reply:
        return ResponsesReply(hidden)

    def results(self, answers: Sequence[tuple[Part, Answer]]) -> list[bytes]:
        def output(answer: Answer) -> str | list[Json]:
            images = [
                {"type": "input_image", "image_url": f"data:{i.media_type};base64,{i.data}"} for i in answer.images
            ]
            return [{"type": "input_text", "text": answer.text}, *images] if images else answer.text

        outputs = [{"type": "function_call_output", "call_id": c.call_id, "output": output(a)} for c, a in answers]
        return list(map(rawjson.dump, outputs))

    def error_event(self, status: int, message: str) -> Json:
        code = "rate_limit_exceeded" if status == 429 else "server_error"
        return {"type": "error", "code": code, "message": message, "error": {"code": code, "message": message}}

    def is_image(self, piece: Json) -> bool:
        return piece.get("type") == "input_image"

    def replace_image(self, holder: Json, image: Json, notice: str) -> Json:
        return {"type": "input_text", "text": notice}

    def without_thinking(self, raw: Raw) -> Raw | None:
        return reasoning.unbound(raw)

    def continuing(self, request: Request, reply: str, owed: Sequence[bytes]) -> bytes | None:
        more = {"input": rawjson.join_elements([*owed, *request.items])} if owed and request.items else {}
        return rawjson.join_fields(request.fields | more | {"previous_response_id": rawjson.dump(reply)})
