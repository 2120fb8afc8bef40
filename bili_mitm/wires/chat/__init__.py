"""OpenAI's Chat Completions API, as OpenAI, Azure, gateways and local servers speak it."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from urllib.parse import quote, unquote

from bili_mitm import wording
from bili_mitm.items import Answer, Item, Part
from bili_mitm.wires import quotes, rawjson
from bili_mitm.wires.anthropic import role_of
from bili_mitm.wires.anthropic.cache import lasts_an_hour, markers
from bili_mitm.wires.base import Purpose, Reply, Request, Wire, has_room, mcp_call, only, tool_list
from bili_mitm.wires.chat import messages
from bili_mitm.wires.chat.items import SYSTEM_ROLES, function_of, read_item
from bili_mitm.wires.chat.reply import ChatReply
from bili_mitm.wires.logins import is_subscription
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wires.sse import ServerSentEvents
from bili_mitm.wording import Tool

DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/?]+")
# Providers refuse tools beside these, or a reply that has them cannot be joined from rounds.
WITHOUT_TOOLS = ("functions", "prediction", "web_search_options", "data_sources", "audio")
GPT = re.compile(r"gpt-(\d{1,2})(?:\.(\d+))?(?!\d)")  # at OpenAI and Azure: a gateway puts the maker's name first


def refuses_functions(fields: Mapping[str, Raw], model: str) -> bool:
    """From GPT-5.4, this API takes no functions while the model reasons, which from GPT-5.6 it does unasked."""
    found = GPT.match(model)
    version = (int(found[1]), int(found[2] or 0)) if found and found[1] != "35" else (0, 0)  # Azure's 3.5
    effort = rawjson.load(fields.get("reasoning_effort"))
    return version >= ((5, 4) if effort else (5, 6)) and effort != "none"


def takes_tools(fields: Mapping[str, Raw], model: str, theirs: int) -> bool:
    """Several choices cannot share rounds. A client that has tools of its own has an endpoint that takes them."""
    forced = isinstance(rawjson.load(fields.get("tool_choice")), dict)
    if forced or not has_room(theirs) or (not theirs and refuses_functions(fields, model)):
        return False
    shape = rawjson.load(fields.get("response_format")) or {}
    plain = shape.get("type", "text") == "text" and (rawjson.load(fields.get("n")) or 1) == 1
    return plain and not any(rawjson.load(fields.get(name)) for name in WITHOUT_TOOLS)


class Chat(Wire):
    name = "chat"
    paths = re.compile(r"/chat/completions$")
    client_keeps_call_ids = False  # it makes them up where a server gives none
    drops_thinking = True
    framing = ServerSentEvents(named=False)

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        fields = rawjson.fields(body)
        sent = rawjson.elements_if_any(fields.get("messages"))
        system = list(takewhile(lambda message: role_of(message) in SYSTEM_ROLES, sent))
        items = sent[len(system) :]
        tools = frozenset(function_of(tool).get("name", "") for tool in tool_list(fields.get("tools")))
        deployment = DEPLOYMENT.search(url)
        model = rawjson.load(fields.get("model")) or (unquote(deployment[0]) if deployment else "")
        marked = markers(fields, messages.marked([*system, *items[-2:]]))
        return Request(
            fields,
            items,
            model=model,
            purpose=Purpose.TURN if items else Purpose.OTHER,
            stream=bool(rawjson.load(fields.get("stream"))),
            # The system messages are no items: templates take them only at the very start.
            preamble=(fields.get("functions") or fields.get("tools") or b"", *system),
            tools=tools,
            takes_tools=takes_tools(fields, model, len(tools)),
            mcp_call=mcp_call(tools),
            cache_for_an_hour=lasts_an_hour(marked[-1:]),
            subscription=is_subscription(url, headers),
        )

    def item(self, raw: Raw) -> Item:
        return read_item(raw)

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        fields, (_, *system) = dict(request.fields), request.preamble
        pieces = quotes.placed(request, view, quotes.tool_name(request, tools))
        fields["messages"] = rawjson.join_elements(messages.spliced(request, [*system, *pieces]))
        if not calls and rawjson.load(fields.get("tool_choice")) == "required":
            return rawjson.join_fields(fields)  # the client is owed a call, and only its own tools are left
        if tools:
            ours = ({"name": t.name, "description": t.description, "parameters": t.schema} for t in tools)
            fields["tools"] = rawjson.extended(fields.get("tools"), ({"type": "function", "function": f} for f in ours))
        if not calls:
            fields["tool_choice"] = b'"none"'
        return rawjson.join_fields(fields)

    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        content = [{"type": "text", "text": text} for text in texts]
        said = [{"role": "system", "content": system}, {"role": "user", "content": content}]
        # OpenRouter's `provider` says who may see the user's data.
        kept = only(request.fields, "stream", "stream_options", "user", "provider")
        if model != request.model:
            url = DEPLOYMENT.sub(lambda _: quote(model, safe=""), url)
        return url, rawjson.join_fields(kept | rawjson.fields(rawjson.dump({"model": model, "messages": said})))

    def reply(self, hidden: frozenset[str]) -> Reply:
        return ChatReply(hidden)

    def results(self, answers: Sequence[tuple[Part, Answer]]) -> list[bytes]:
        texts = [(call, f"{a.text}\n{wording.text('imageless')}" if a.images else a.text) for call, a in answers]
        return [rawjson.dump({"role": "tool", "tool_call_id": c.call_id, "content": text}) for c, text in texts]

    def error_event(self, status: int, message: str) -> Json:
        kind = {400: "invalid_request_error", 429: "rate_limit_error"}.get(status, "server_error")
        return {"error": {"message": message, "type": kind, "code": status}}

    def is_image(self, piece: Json) -> bool:
        return piece.get("type") == "image_url"

    def replace_image(self, holder: Json, image: Json, notice: str) -> Json:
        return {"type": "text", "text": notice} | only(image, "cache_control")

    def replay(self, rounds: Sequence[bytes], echo: Sequence[Raw], answers: Sequence[Raw]) -> list[Raw]:
        return messages.replayed(rounds, echo, answers)

    def without_thinking(self, raw: Raw) -> Raw | None:
        return messages.unbound(raw)
