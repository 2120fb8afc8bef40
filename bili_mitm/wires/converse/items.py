"""Reads a Converse message by way of the Messages API's reader. The two differ only in how they spell a block."""

import json

from msgspec import structs

from bili_mitm.items import Item, Kind, Part
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.anthropic import items as messages
from bili_mitm.wires.rawjson import Json, Raw

RENAMED = {"searchResult": "search_result", "toolAddition": "tool_addition", "toolRemoval": "tool_removal"}


def as_messages_block(block: Json) -> Json:
    [(kind, value)] = block.items()
    match kind:
        case "text":
            return text_block(value)
        case "json":
            return text_block(json.dumps(value, ensure_ascii=False))
        case "cachePoint":  # it moves from request to request, and a blank text is no part of an item
            return text_block("")
        case "citationsContent":
            return text_block("".join(piece.get("text", "") for piece in value.get("content", ())))
        case "reasoningContent":
            thought = value.get("reasoningText", {})
            signature = thought.get("signature") or value.get("redactedContent", "")
            return {"type": "thinking", "thinking": thought.get("text", ""), "signature": signature}
        case "toolUse":
            return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
        case "toolResult":
            result = {"type": "tool_result", "tool_use_id": value["toolUseId"]}
            content = list(map(as_messages_block, value["content"]))
            return result | {"content": content, "is_error": value.get("status") == "error"}
        case "image" | "document" | "video" | "audio":
            return {"type": "image" if kind == "image" else "document", "source": source_of(kind, value)}
    return {"type": RENAMED.get(kind, kind), kind: value}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def source_of(kind: str, media: Json) -> Json:
    source = media["source"]
    if "text" in source:
        return {"type": "text", "data": source["text"]}
    if "content" in source:
        return {"type": "content", "content": source["content"]}
    media_type = f"{'application' if kind == 'document' else kind}/{media.get('format', '')}"
    return {"type": "base64", "media_type": media_type, "data": source.get("bytes") or source["s3Location"]["uri"]}


def relocated(part: Part) -> Part:
    """With the path at which its text stands in the Converse message."""
    if part.kind is Kind.RESULT:
        return structs.replace(part, path=(*part.path[:2], "toolResult", "content"))
    if part.path[2:] == ("source", "data"):
        return structs.replace(part, path=(*part.path[:2], "document", "source", "text"))
    return part


@parts.or_opaque
def read_item(raw: Raw) -> Item:
    message = rawjson.load(raw)
    blocks = list(map(as_messages_block, message["content"]))
    item = messages.read_item(rawjson.dump({"role": message["role"], "content": blocks}))
    return structs.replace(item, parts=tuple(map(relocated, item.parts)))
