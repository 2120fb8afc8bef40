"""Google's generateContent API, bare or in the envelope of Code Assist, and what Gemini CLI puts in it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

from bili_mitm.agents import gemini_cli
from bili_mitm.items import Answer, Item, Kind, Part
from bili_mitm.wires import quotes, rawjson
from bili_mitm.wires.base import Purpose, Reply, Request, Wire, has_room, mcp_call, only, tool_list
from bili_mitm.wires.gemini.items import member, read_item
from bili_mitm.wires.gemini.reply import GeminiReply
from bili_mitm.wires.logins import is_subscription
from bili_mitm.wires.quotes import Piece, QuoteCall
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wires.sse import ServerSentEvents
from bili_mitm.wording import Tool

MODEL_IN_PATH = re.compile(r"/models/([^/:]+):")


def inner(fields: dict[str, Raw]) -> dict[str, Raw]:
    return rawjson.fields(fields["request"]) if "request" in fields else dict(fields)


def calling(request: dict[str, Raw]) -> Json:
    """Which functions the model may or must call."""
    return member(rawjson.load(member(request, "toolConfig")) or {}, "functionCallingConfig") or {}


def contents_of(view: Sequence[Piece]) -> Iterator[Raw]:
    for piece in view:
        if isinstance(piece, QuoteCall):  # with no id, which Vertex refuses
            call = {"name": piece.name, "args": piece.arguments}
            result = {"name": piece.name, "response": {"output": piece.result}}
            yield rawjson.dump({"role": "model", "parts": [{"functionCall": call}]})
            yield rawjson.dump({"role": "user", "parts": [{"functionResponse": result}]})
        else:
            yield rawjson.dump({"role": "user", "parts": [{"text": piece}]}) if isinstance(piece, str) else piece


def with_ids_of(content: Raw, first: bytes) -> bytes:
    """The first version of a content, its results named as the calls of this request are."""
    now, then = rawjson.load(content), rawjson.load(first)
    results = ([r for piece in c["parts"] if (r := member(piece, "functionResponse"))] for c in (now, then))
    renamed = [(new, old) for new, old in zip(*results, strict=False) if new.get("id") != old.get("id")]
    for new, old in renamed:
        old["id"] = new.get("id")
    return rawjson.dump(then) if renamed else first


class Gemini(Wire):
    name = "gemini"
    paths = re.compile(r":(streamG|g)enerateContent$")
    client_keeps_call_ids = False  # it makes them up where the provider gives none
    framing = ServerSentEvents(named=False)

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        fields = rawjson.fields(body)
        request = inner(fields)
        items = rawjson.elements_if_any(request.get("contents"))
        groups = tool_list(request.get("tools"))
        tools = frozenset(tool["name"] for group in groups for tool in member(group, "functionDeclarations") or ())
        system, stream = member(request, "systemInstruction"), ":streamGenerateContent" in url
        settings = rawjson.load(member(request, "generationConfig")) or {}
        purpose = self._purpose(headers, request, items, stream=stream)
        fits_functions = bool(tools) or not groups  # not every model takes them beside a built-in tool
        fits_functions &= has_room(len(tools)) and not member(calling(request), "allowedFunctionNames")
        is_plain = member(settings, "responseMimeType") in (None, "", "text/plain")
        can_be_joined = (not stream or "alt=sse" in url) and (member(settings, "candidateCount") or 1) == 1
        named = MODEL_IN_PATH.search(url)
        session_id = str(rawjson.load(request.get("session_id")) or "")
        session = gemini_cli.session(session_id, str(rawjson.load(fields.get("user_prompt_id"))), tools)
        return Request(
            fields,
            items,
            model=named[1] if named else rawjson.load(fields.get("model")) or "",
            purpose=purpose,
            stream=stream,
            preamble=tuple(raw for raw in (request.get("tools"), system) if raw),
            tools=tools,
            takes_tools=purpose is Purpose.TURN and fits_functions and is_plain and can_be_joined,
            mcp_call=mcp_call(tools),
            session_id=session.id,
            parent_session_id=session.parent,
            keepalive=b"\n",  # a comment would break Gemini CLI's stream
            subscription="request" in fields or is_subscription(url, headers),
        )

    def _purpose(
        self, headers: Mapping[str, str], request: dict[str, Raw], items: list[Raw], *, stream: bool
    ) -> Purpose:
        system = member(request, "systemInstruction")
        if system and gemini_cli.COMPACTION in bytes(system[:300]):
            return Purpose.COMPACTION
        # Gemini CLI streams all its turns.
        is_side_request = not stream and gemini_cli.USER_AGENT in headers.get("user-agent", "")
        return Purpose.OTHER if is_side_request or not items or member(request, "cachedContent") else Purpose.TURN

    def item(self, raw: Raw) -> Item:
        return read_item(raw)

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        fields = inner(request.fields)
        pieces = quotes.placed(request, view, quotes.tool_name(request, tools))
        fields["contents"] = rawjson.join_elements(contents_of(pieces))
        if not calls and calling(fields).get("mode") == "ANY":
            tools, calls = (), True  # the client is owed a call, and only its own tools are left
        if tools:
            fields["tools"] = self._with_tools(fields.get("tools"), tools)
        if not calls:
            fields.pop("tool_config", None)
            fields["toolConfig"] = b'{"functionCallingConfig":{"mode":"NONE"}}'
        body = rawjson.join_fields(fields)
        return rawjson.join_fields(request.fields | {"request": body}) if "request" in request.fields else body

    def _with_tools(self, theirs: Raw | None, tools: Sequence[Tool]) -> bytes:
        """Vertex takes one group of functions only, so bili's join the client's."""
        ours = [{"name": t.name, "description": t.description, "parametersJsonSchema": t.schema} for t in tools]
        groups = rawjson.elements_if_any(theirs)
        for at, group in enumerate(map(rawjson.fields, groups)):
            for name in {"functionDeclarations", "function_declarations"} & group.keys():
                groups[at] = rawjson.join_fields(group | {name: rawjson.extended(group[name], ours)})
                return rawjson.join_elements(groups)
        return rawjson.extended(theirs, [{"functionDeclarations": ours}])

    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        contents = [{"role": "user", "parts": [{"text": text} for text in texts]}]
        own = rawjson.fields(rawjson.dump({"contents": contents, "systemInstruction": {"parts": [{"text": system}]}}))
        body = rawjson.join_fields(own | only(inner(request.fields), "session_id"))
        if "request" in request.fields:
            return url, rawjson.join_fields(request.fields | {"model": rawjson.dump(model), "request": body})
        return MODEL_IN_PATH.sub(lambda _: f"/models/{quote(model, safe='')}:", url), body

    def reply(self, hidden: frozenset[str]) -> Reply:
        return GeminiReply(hidden)

    def results(self, answers: Sequence[tuple[Part, Answer]]) -> list[bytes]:
        results = [
            ({} if call.call_id.startswith(f"{call.name}#") else {"id": call.call_id})
            | {"name": call.name, "response": {"output": answer.text}}
            for call, answer in answers
        ]
        # Images stand beside the results, since models before Gemini 3 take none inside one.
        images = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for _, a in answers for i in a.images]
        return [rawjson.dump({"role": "user", "parts": [*({"functionResponse": r} for r in results), *images]})]

    def error_event(self, status: int, message: str) -> Json:
        return {"error": {"code": status, "message": message}}

    def is_image(self, piece: Json) -> bool:
        blob = member(piece, "inlineData") or member(piece, "fileData") or {}
        return str(member(blob, "mimeType")).startswith("image/")

    def replace_image(self, holder: Json, image: Json, notice: str) -> Json | None:
        if "response" not in holder:
            return {"text": notice}
        holder["response"]["images"] = notice  # the parts of a function's response take no text
        return None

    def replay(self, rounds: Sequence[bytes], echo: Sequence[Raw], answers: Sequence[Raw]) -> list[Raw]:
        echoed = [
            call for raw in echo for piece in rawjson.load(raw)["parts"] if (call := member(piece, "functionCall"))
        ]
        if not echoed or not answers:
            return [*rounds, *answers]
        *before, last = map(rawjson.load, rounds)
        ours = [] if last["role"] == "model" else last["parts"]
        owed = [piece for piece in ours if "functionResponse" in piece]
        reply = before.pop() if owed else last
        answer = rawjson.load(answers[0])
        theirs = [piece for piece in answer["parts"] if member(piece, "functionResponse")]
        others = [piece for piece in ours + answer["parts"] if not member(piece, "functionResponse")]
        # Calls keep their places, and so their signatures, but take the ids that the client's results name.
        results = []
        for piece in (piece for piece in reply["parts"] if "functionCall" in piece):
            if owed and owed[0]["functionResponse"]["name"] == piece["functionCall"]["name"]:
                results.append(owed.pop(0))
            else:
                piece["functionCall"] = echoed.pop(0)
                results += [theirs.pop(0)] if theirs else []
        merged = answers[0] if reply is last else rawjson.dump(answer | {"parts": results + theirs + others})
        return [*rounds[: len(before)], rawjson.dump(reply), merged, *answers[1:]]

    def restore(self, raw: Raw, first: bytes) -> Raw:
        item = self.item(raw)
        if not item.of(Kind.CONTEXT):
            return with_ids_of(raw, first)
        if not item.rewritten:
            return raw
        opening = rawjson.load(raw)
        return rawjson.dump(opening | {"parts": opening["parts"] + rawjson.load(first)["parts"][1:]})

    def text_value(self, part: Part, text: str) -> Any:
        return {"error" if part.error else "output": text} if part.kind is Kind.RESULT else text
