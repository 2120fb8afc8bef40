"""Reads a content, and recognises what Gemini CLI adds to it and later rewrites."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from bili_mitm.agents import aider
from bili_mitm.items import Item, Kind, Part, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.rawjson import Json, Raw

SESSION_CONTEXT = "<session_context>"
SHORTENED = re.compile(r"\[Tool output collapsed from previous turn|<tool_output_masked>|^Output too large\. ", re.M)
MEDIA_OMITTED = "[Binary content omitted from previous turn"
PASSING = re.compile(r"\s*(\[System: |System: |Here is (the user's editor context|a summary of changes))")
IMAGE_TOKENS = 1120  # at the default media resolution, whatever the size


def member(holder: Json, name: str) -> Any:
    """Google's JSON takes each field in camel case or in snake case."""
    return holder[name] if name in holder else holder.get(re.sub("([A-Z])", r"_\1", name).lower())


def attachment(piece: Json, call_id: str = "") -> Part | None:
    blob = member(piece, "inlineData") or member(piece, "fileData")
    if not blob:
        return None
    data = blob.get("data") or member(blob, "fileUri") or ""
    return parts.media(member(blob, "mimeType") or "", data, lambda *_: IMAGE_TOKENS, call_id)


def text_part(role: Role, piece: Json, at: int) -> Part:
    text, path = piece["text"], ("parts", at, "text")
    if staged := aider.staged_kind(text):
        return parts.words(staged, text, path)
    if role is Role.ASSISTANT:
        return parts.words(Kind.THINKING if piece.get("thought") else Kind.TEXT, text, path)
    if text.startswith(MEDIA_OMITTED):
        return parts.REMOVED
    if text.startswith(SESSION_CONTEXT):
        return parts.words(Kind.CONTEXT, text, path)
    return parts.words(Kind.REMINDER if PASSING.match(text) else Kind.PROMPT, text, path)


def result_parts(result: Json, call_id: str, at: int, field: str) -> Iterator[Part]:
    response = result.get("response") or {}
    failed = "error" in response
    text = parts.readable(next(iter(response.values())) if len(response) == 1 else response)
    path = ("parts", at, field, "response")
    yield Part(Kind.RESULT, text, path, result["name"], call_id, error=failed, volatile="id" in result)
    # Gemini CLI drops these and leaves no trace, so they cannot count towards the item's identity.
    for piece in result.get("parts") or ():
        if nested := attachment(piece, call_id):
            yield Part(Kind.MEDIA, call_id=call_id, tokens=nested.tokens, volatile=True, image=nested.image)


@parts.or_opaque
def read_item(raw: Raw) -> Item:
    content = rawjson.load(raw)
    role = Role.ASSISTANT if content.get("role") == "model" else Role.USER
    found: list[Part] = []
    seen: Counter[str] = Counter()

    def id_of(function: Json) -> str:  # without ids, calls and results pair up by name and order
        seen[function["name"]] += 1
        given = str(function.get("id") or "").removeprefix(f"{function['name']}__")  # as its side requests write it
        return given or f"{function['name']}#{seen[function['name']]}"

    for at, piece in enumerate(content.get("parts") or ()):
        if call := member(piece, "functionCall"):
            found.append(parts.call(call["name"], id_of(call), call.get("args") or {}))
        elif result := member(piece, "functionResponse"):
            field = "functionResponse" if "functionResponse" in piece else "function_response"
            found += result_parts(result, id_of(result), at, field)
        elif "text" in piece:
            found += [text_part(role, piece, at)] if piece["text"] else []
        else:
            found.append(attachment(piece) or Part(Kind.OTHER, parts.readable(piece)))
    if found and found[0].kind is Kind.CONTEXT:
        # A history resumed after a collapse has lost all of its first content but the session's context.
        return Item(role, tuple(structs.replace(part, volatile=True) for part in found), rewritten=len(found) == 1)
    shortened = any(part.kind is Kind.RESULT and SHORTENED.search(part.text) for part in found)
    return Item(role, tuple(found), shortened or parts.REMOVED in found)
