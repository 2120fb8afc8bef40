"""Reads an input item of the Responses API."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from bili_mitm.agents import aider, codex
from bili_mitm.agents.codex import METADATA
from bili_mitm.items import Item, Kind, Part, Path, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.rawjson import Json, Raw

FIXTURES = ("compaction", "compaction_summary", "mcp_list_tools")
# The tools that have item types of their own, `<tool>_call` and `<tool>_call_output`. These are safe to fold.
BUILT_IN = (
    *("web_search", "file_search", "tool_search", "code_interpreter", "image_generation", "mcp", "clock"),
    *("computer", "shell", "local_shell", "apply_patch", "video_metadata", "video_read"),
)
SAFE_TO_FOLD = {f"{tool}_call{suffix}" for tool in BUILT_IN for suffix in ("", "_output")} | {"compaction_trigger"}
SAFE_PIECES = ("refusal", "input_image", "input_file", "input_audio", "input_video")
SETTINGS = ("reasoning_deadline", "current_time_reminder")  # only the latest of each counts


def image_tokens(width: int, height: int) -> int:
    """OpenAI counts patches of 32 pixels, and scales larger images down."""
    return min(math.ceil(width / 32) * math.ceil(height / 32), 2500)


def text_kind(role: Role, text: str, label: str) -> Kind:
    return aider.staged_kind(text) or (Kind.TEXT if role is Role.ASSISTANT else codex.text_kind(role, text, label))


def attachment(piece: Json, call_id: str = "") -> Part:
    data = piece.get("image_url") or piece.get("file_data") or piece.get("file_id") or piece.get("file_url")
    if isinstance(data, str):
        return parts.media("", data, image_tokens, call_id)
    return Part(Kind.OTHER, parts.readable(piece), stays=not call_id and piece.get("type") not in SAFE_PIECES)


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
            return call_item(parts.encoded_call(name_of(item), call_id, item.get("arguments", "")), item)
        case "custom_tool_call":
            return call_item(parts.call(name_of(item), call_id, item.get("input", "")), item)
        case "function_call_output" | "custom_tool_call_output":
            return Item(Role.USER, tuple(result_parts(call_id, item.get("output"))))
        case "agent_message":  # one agent's request to another, which may be encrypted
            return Item(Role.USER, (Part(Kind.PROMPT, parts.readable(item.get("content"))),))
    return with_ties(other_item(kind, call_id, item), kind, item)


def call_item(call: Part, item: Json) -> Item:
    caller = parts.caller_of(item, "caller_id") or item.get("approval_request_id") or ""
    return Item(Role.ASSISTANT, (structs.replace(call, pending=bool(item.get("async")), caller=caller),))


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
            return Item(Role.SYSTEM, (Part(Kind.CONTEXT, parts.readable(rest), stays=True),))
        case _ if kind in FIXTURES:
            text = parts.readable(item.get("encrypted_content") or rest)
            return Item(Role.USER, (Part(Kind.FIXTURE, text, fingerprint=item.get("id") or ""),))
        case _ if kind.endswith(("_call", "_request")):
            return call_item(structs.replace(parts.call(kind, call_id, rest), stays=kind not in SAFE_TO_FOLD), item)
    text, stays = parts.readable(rest), kind not in SAFE_TO_FOLD
    return Item(Role.USER, (Part(Kind.OTHER, text, call_id=call_id, stays=stays, subject=subject_of(kind, rest)),))


def subject_of(kind: str, item: Json) -> str:
    """An update replaces an earlier one of the same settings. Changes of tools add up."""
    if kind == "configuration_update" and not item.get("tools"):
        settings = {name: sorted(value) if isinstance(value, dict) else "" for name, value in item.items() if value}
        return str(sorted(settings.items()))
    return kind if kind in SETTINGS else ""


def with_ties(read: Item, kind: str, item: Json) -> Item:
    """Some pairs of items are a call and its result in all but their form, and may fold only together."""
    [part] = read.parts
    match kind:
        case "program":
            role, part = Role.ASSISTANT, parts.call(parts.PROGRAM, part.call_id, item.get("code", ""))
        case "program_output":
            role = Role.ASSISTANT
        case "mcp_approval_request":
            role, part = read.role, structs.replace(part, call_id=item["id"])
        case "mcp_approval_response":
            role, part = read.role, structs.replace(part, call_id=item["approval_request_id"])
        case "local_shell_call_output":
            role, part = read.role, structs.replace(part, call_id=part.call_id or item["id"])
        case _:
            return read
    return Item(role, (structs.replace(part, stays=False),), keyed_as=read)
