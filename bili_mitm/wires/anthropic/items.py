"""Reads a message of the Messages API."""

from collections.abc import Iterator
from typing import Any

from msgspec import structs

from bili_mitm.agents import aider, claude_code
from bili_mitm.agents.claude_code import MEDIA_REMOVED
from bili_mitm.items import Item, Kind, Part, Path, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.rawjson import Json, Raw

FIXTURES = ("tool_reference", "tool_addition", "tool_removal", "tool_search_tool_result", "compaction")
SAFE_TO_FOLD = ("document", "image", "search_result")  # and the results of hosted tools


def image_tokens(width: int, height: int) -> int:
    return min(width * height // 750 + 1, 4800)


def blocks_of(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_kind(role: Role, text: str) -> Kind:
    return aider.staged_kind(text) or (Kind.TEXT if role is Role.ASSISTANT else claude_code.text_kind(role, text))


def parts_of(role: Role, block: Json, path: Path, call_id: str = "") -> Iterator[Part]:
    match block.get("type", ""):
        case "text" if block["text"].startswith(MEDIA_REMOVED):
            yield parts.REMOVED
        case "text":
            if block["text"].strip():
                yield parts.words(text_kind(role, block["text"]), block["text"], path)
        case "thinking" | "redacted_thinking":
            yield parts.thinking(block.get("thinking", ""), block.get("signature") or block.get("data", ""))
        case "image" | "document" if block["source"].get("type") in ("base64", "url", "file"):
            source = block["source"]
            data = source.get("data") or source.get("url") or source.get("file_id", "")
            yield parts.media(source.get("media_type", block["type"]), data, image_tokens, call_id)
        case "document" if block["source"].get("type") == "text":
            yield parts.words(Kind.NOTICE, block["source"]["data"], (*path[:-1], "source", "data"))
        case "tool_result":
            yield from result_parts(block, path)
        case kind if kind.endswith("tool_use"):
            call = parts.call(block["name"], block["id"], block.get("input", {}))
            yield structs.replace(call, caller=parts.caller_of(block, "tool_id"))
        case kind:
            known = kind in SAFE_TO_FOLD or kind.endswith("_tool_result")
            part = parts.other(block, known=known, call_id=block.get("tool_use_id", ""))
            yield structs.replace(part, kind=Kind.FIXTURE) if kind in FIXTURES else part


def result_parts(block: Json, path: Path) -> Iterator[Part]:
    """All its text is one part, so that a document in it is cut and quoted like any other output."""
    call_id, texts = block["tool_use_id"], []
    others: list[Part] = []
    for inner in blocks_of(block.get("content")):
        if inner.get("type") == "text" and not inner["text"].startswith(MEDIA_REMOVED):
            texts.append(inner["text"])
            continue
        for part in parts_of(Role.USER, inner, (), call_id):
            if part.kind in (Kind.NOTICE, Kind.OTHER):
                texts.append(part.text)
            else:
                others.append(part)
    text = parts.clean("\n".join(texts))
    status = block.get("status")
    failed = bool(block.get("is_error")) or status == "failed"
    yield Part(Kind.RESULT, text, (*path[:-1], "content"), call_id=call_id, error=failed, pending=status == "running")
    yield from others


@parts.or_opaque
def read_item(raw: Raw) -> Item:
    message = rawjson.load(raw)
    role, content = Role(message["role"]), message.get("content")
    read = [
        (block, part)
        for at, block in enumerate(blocks_of(content))
        for part in parts_of(role, block, ("content",) if isinstance(content, str) else ("content", at, "text"))
    ]
    if "output_config" in message:
        read.append(({}, Part(Kind.FIXTURE, parts.readable(message["output_config"]))))
    found, exact = tuple(part for _, part in read), tuple(refined(message, block, part) for block, part in read)
    return Item(role, exact, parts.REMOVED in found, keyed_as=None if exact == found else Item(role, found))


def refined(message: Json, block: Json, part: Part) -> Part:
    if part.kind is Kind.PROMPT and claude_code.is_task_report(part.text):
        return structs.replace(part, kind=Kind.NOTICE)
    if block.get("type") == "connector_text":  # signed and bound as thinking is
        return parts.thinking(block.get("connector_text", ""), block.get("signature", ""))
    if block.get("type") == "text" and message.get("clear_at") == "next_user_message":
        return structs.replace(part, kind=Kind.OTHER)  # the model has stopped seeing it before it can fold
    return part
