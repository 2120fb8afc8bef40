"""Reads a message, and tells the user's words from what Claude Code adds to them."""

import re
from collections.abc import Iterator
from typing import Any

from bili_mitm.agents import aider
from bili_mitm.items import Item, Kind, Part, Path, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.rawjson import Json, Raw

MEDIA_REMOVED = "[media removed:"
FIXTURES = ("tool_reference", "tool_addition", "tool_removal", "tool_search_tool_result", "compaction")
USER_INTERJECTS = re.compile(r"(<system-reminder>\s*)?The user sent a new message while you were working")
# At the start of a line, since a reminder may quote a file that has the same words.
STANDING = re.compile(
    r"^(Base directory for this skill|Codebase and user instructions|Contents of \S{1,999}\.md|# Environment$"
    r"|# claudeMd|# MCP Server Instructions|The following (deferred tools|skills)|Available agent types"
    r"|Attribution for git)",
    re.M,
)
NOTICES = ("task-notification", "bash-stdout", "bash-stderr", "local-command-stdout", "local-command-stderr")
NOTICE_OPENS, NOTICE_ENDS = tuple(f"<{tag}>" for tag in NOTICES), tuple(f"</{tag}>" for tag in NOTICES)
PASSING = re.compile(r"hasn't (been used recently|heard from you)|changed on disk since|<total_tokens>|diagnostics>")


def image_tokens(width: int, height: int) -> int:
    return min(width * height // 750 + 1, 4800)


def blocks_of(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_kind(role: Role, text: str) -> Kind:
    if staged := aider.staged_kind(text):
        return staged
    if role is Role.ASSISTANT:
        return Kind.TEXT
    head = text[:300].lstrip()
    if USER_INTERJECTS.match(head):
        return Kind.PROMPT
    if role is Role.SYSTEM:
        if STANDING.search(text):
            return Kind.CONTEXT
        return Kind.REMINDER if PASSING.search(head) or not head else Kind.INSTRUCTION
    if head.startswith("<system-reminder>") and text.rstrip().endswith("</system-reminder>"):
        return Kind.CONTEXT if STANDING.search(head) else Kind.REMINDER
    if head.startswith(NOTICE_OPENS) and text.rstrip().endswith(NOTICE_ENDS):
        return Kind.NOTICE
    return Kind.CONTEXT if head.startswith("Base directory for this skill") else Kind.PROMPT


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
            yield parts.call(block["name"], block["id"], block.get("input", {}))
        case kind:
            text = parts.readable({name: value for name, value in block.items() if name != "cache_control"})
            yield Part(Kind.FIXTURE if kind in FIXTURES else Kind.OTHER, text, call_id=block.get("tool_use_id", ""))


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
    yield Part(Kind.RESULT, text, (*path[:-1], "content"), call_id=call_id, error=bool(block.get("is_error")))
    yield from others


@parts.or_opaque
def read_item(raw: Raw) -> Item:
    message = rawjson.load(raw)
    role, content = Role(message["role"]), message.get("content")
    found = [
        part
        for at, block in enumerate(blocks_of(content))
        for part in parts_of(role, block, ("content",) if isinstance(content, str) else ("content", at, "text"))
    ]
    if "output_config" in message:
        found.append(Part(Kind.FIXTURE, parts.readable(message["output_config"])))
    return Item(role, tuple(found), parts.REMOVED in found)
