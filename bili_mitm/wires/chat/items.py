"""Reads a chat message."""

from collections.abc import Iterator

from bili_mitm.items import Item, Kind, Part, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.anthropic.items import blocks_of, text_kind
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wires.responses.items import image_tokens

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "function")
REASONING_TEXTS = ("reasoning_content", "reasoning")  # DeepSeek's and llama.cpp's name; OpenRouter's and vLLM's
REASONING_LISTS = ("reasoning_details", "thinking_blocks")  # OpenRouter's name; LiteLLM's
PLAIN = ("role", "content", "name", "cache_control")  # any other field of a system message may load tools, or the like
SAFE_TO_FOLD = ("refusal", "reference", "file")


def function_of(holder: Json) -> Json:
    """The part of a tool or a call that holds its name."""
    return holder.get("function") or holder.get("custom") or {}


def attachment(piece: Json, call_id: str = "") -> Part:
    kind = piece.get("type", "")
    match piece.get(kind):
        case {"url": str(data)} | {"file_data": str(data)} | {"file_id": str(data)} | {"data": str(data)}:
            return parts.media("", data, image_tokens, call_id)
        case str(data) if kind == "image_url":
            return parts.media("", data, image_tokens, call_id)
        case thoughts if kind == "thinking":  # Mistral's reasoning is a part of the content
            return parts.thinking(parts.readable(thoughts), "")
    return parts.other(piece, known=bool(call_id) or kind in SAFE_TO_FOLD)


def content_parts(role: Role, message: Json) -> Iterator[Part]:
    content = message.get("content")
    for at, piece in enumerate(blocks_of(content)):
        if "text" not in piece:
            yield attachment(piece)
        elif piece["text"].strip():
            path = ("content",) if isinstance(content, str) else ("content", at, "text")
            yield parts.words(text_kind(role, piece["text"]), piece["text"], path)


def result_parts(message: Json) -> Iterator[Part]:
    call_id, pieces = message.get("tool_call_id") or message.get("name") or "", blocks_of(message.get("content"))
    text = parts.clean("\n".join(piece["text"] for piece in pieces if "text" in piece))
    yield Part(Kind.RESULT, text, ("content",), call_id=call_id)
    yield from (attachment(piece, call_id) for piece in pieces if "text" not in piece)


def reply_parts(message: Json) -> Iterator[Part]:
    entries = [entry for name in REASONING_LISTS for entry in message.get(name) or ()]
    plain = next((text for name in REASONING_TEXTS if isinstance(text := message.get(name), str) and text), "")
    if plain or entries:
        text = plain or "".join(entry.get("text") or entry.get("thinking") or "" for entry in entries)
        yield parts.thinking(text, "".join(entry.get("signature") or entry.get("data") or "" for entry in entries))
    yield from content_parts(Role.ASSISTANT, message)
    if refusal := message.get("refusal"):
        yield parts.words(Kind.TEXT, refusal, ("refusal",))
    if legacy := message.get("function_call"):  # it has no id, and its result names the function
        yield call_part({"id": legacy["name"], "function": legacy})
    yield from map(call_part, message.get("tool_calls") or ())


def call_part(call: Json) -> Part:
    function = function_of(call)
    name, call_id, arguments = function.get("name") or "", call.get("id") or "", function.get("arguments") or ""
    if "input" in function or not isinstance(arguments, str):
        return parts.call(name, call_id, function.get("input", arguments))
    return parts.encoded_call(name, call_id, arguments)


@parts.or_opaque
def read_item(raw: Raw) -> Item:
    message = rawjson.load(raw)
    if message["role"] in RESULT_ROLES:
        return Item(Role.USER, tuple(result_parts(message)))
    role = Role.SYSTEM if message["role"] in SYSTEM_ROLES else Role(message["role"])
    item = Item(role, tuple(reply_parts(message) if role is Role.ASSISTANT else content_parts(role, message)))
    if role is Role.SYSTEM and (settings := {name: value for name, value in message.items() if name not in PLAIN}):
        return Item(role, (*item.parts, parts.other(settings, known=False)), keyed_as=item)
    return item
