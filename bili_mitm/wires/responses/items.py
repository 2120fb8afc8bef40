"""Reads an input item, and tells the user's words from what Codex adds to them."""

import math
import re
from collections.abc import Iterator
from typing import Any

from bili_mitm.agents import aider
from bili_mitm.items import Item, Kind, Part, Path, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.rawjson import Json, Raw

METADATA = "internal_chat_message_metadata_passthrough"
STANDING = re.compile(r"\s*(# AGENTS\.md instructions|<(environment_context|user_instructions|skill)\b)")
PASSING = re.compile(r"\s*<(turn_aborted|subagent_notification|user_shell_command)\b")
STANDING_KINDS = re.compile(r"instructions|environment|skill|^tools\.|agents_md|permissions")
FIXTURES = ("compaction", "compaction_summary", "mcp_list_tools")


def image_tokens(width: int, height: int) -> int:
    """OpenAI counts patches of 32 pixels, and scales larger images down."""
    return min(math.ceil(width / 32) * math.ceil(height / 32), 2500)


def text_kind(role: Role, text: str, label: str) -> Kind:
    """The label is Codex's own word for a part's origin. Other clients give none."""
    if staged := aider.staged_kind(text):
        return staged
    if role is Role.ASSISTANT:
        return Kind.TEXT
    if label.startswith("user.") and not PASSING.match(text):
        return Kind.PROMPT
    if STANDING_KINDS.search(label) or STANDING.match(text):
        return Kind.CONTEXT
    if PASSING.match(text):
        return Kind.REMINDER
    return Kind.INSTRUCTION if role is Role.SYSTEM else Kind.PROMPT


def attachment(piece: Json, call_id: str = "") -> Part:
    data = piece.get("image_url") or piece.get("file_data") or piece.get("file_id") or piece.get("file_url")
    if isinstance(data, str):
        return parts.media("", data, image_tokens, call_id)
    return Part(Kind.OTHER, parts.readable(piece))


def message_parts(role: Role, message: Json) -> Iterator[Part]:
    labels = dict(enumerate((message.get(METADATA) or {}).get("content_item_kinds") or ()))
    content = message.get("content") or []
    for at, piece in enumerate([{"text": content}] if isinstance(content, str) else content):
        path: Path = ("content",) if isinstance(content, str) else ("content", at, "text")
        if "text" in piece:
            yield parts.words(text_kind(role, piece["text"], labels.get(at, "")), piece["text"], path)
        else:
            yield attachment(piece)


def result_parts(call_id: str, output: Any) -> Iterator[Part]:
    pieces = output if isinstance(output, list) else [output if isinstance(output, dict) else {"text": output or ""}]
    text = parts.clean("\n".join(piece["text"] for piece in pieces if "text" in piece))
    yield Part(Kind.RESULT, text, ("output",), call_id=call_id)
    yield from (attachment(piece, call_id) for piece in pieces if "text" not in piece)


def name_of(call: Json) -> str:
    """An MCP tool keeps its server's name, so that it cannot pass for one of the agent's or of bili's."""
    namespace = call.get("namespace") or ""
    return f"{namespace}__{call['name']}" if namespace.startswith("mcp__") else call["name"]


@parts.or_opaque
def read_item(raw: Raw) -> Item:
    item = rawjson.load(raw)
    kind, call_id = item.get("type", "message"), item.get("call_id") or ""
    match kind:
        case "message":
            role = {"user": Role.USER, "assistant": Role.ASSISTANT}.get(item["role"], Role.SYSTEM)
            return Item(role, tuple(message_parts(role, item)))
        case "reasoning":
            summary = "\n".join(piece.get("text", "") for piece in item.get("summary") or ())
            return Item(
                Role.ASSISTANT, (parts.thinking(summary, item.get("encrypted_content") or "", item.get("id") or ""),)
            )
        case "function_call":
            return Item(Role.ASSISTANT, (parts.encoded_call(name_of(item), call_id, item.get("arguments", "")),))
        case "custom_tool_call":
            return Item(Role.ASSISTANT, (parts.call(name_of(item), call_id, item.get("input", "")),))
        case "function_call_output" | "custom_tool_call_output":
            return Item(Role.USER, tuple(result_parts(call_id, item.get("output"))))
        case "agent_message":  # one agent's request to another, which may be encrypted
            return Item(Role.USER, (Part(Kind.PROMPT, parts.readable(item.get("content"))),))
    return other_item(kind, call_id, item)


def other_item(kind: str, call_id: str, item: Json) -> Item:
    rest = {name: value for name, value in item.items() if name not in ("id", "status", METADATA)}
    match kind:
        case "tool_search_output":
            return Item(Role.USER, (Part(Kind.FIXTURE, parts.readable(rest), call_id=call_id),))
        # A reference stands for an item of a stored reply, and is valid only beside the others of that reply.
        case "item_reference" if item["id"].startswith("rs_"):
            return Item(Role.ASSISTANT, (parts.thinking("", "", item["id"]),))
        case "item_reference":  # bili does not have its words, so it cannot fold them
            return Item(Role.ASSISTANT, (Part(Kind.FIXTURE, parts.readable(rest), fingerprint=item["id"]),))
        case "additional_tools":
            return Item(Role.SYSTEM, (Part(Kind.CONTEXT, parts.readable(rest)),))
        case _ if kind in FIXTURES:
            text = parts.readable(item.get("encrypted_content") or rest)
            return Item(Role.USER, (Part(Kind.FIXTURE, text, fingerprint=item.get("id") or ""),))
        case _ if kind.endswith(("_call", "_request")):
            return Item(Role.ASSISTANT, (parts.call(kind, call_id, rest),))
    return Item(Role.USER, (Part(Kind.OTHER, parts.readable(rest), call_id=call_id),))
