"""Reads a content of the generateContent API."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from bili_mitm.agents import aider, gemini_cli
from bili_mitm.items import Item, Kind, Part, Role
from bili_mitm.wires import parts, rawjson
from bili_mitm.wires.rawjson import Json, Raw

SAFE_TO_FOLD = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")  # the work of hosted tools
BESIDE_CONTENT = {"thought", "thoughtSignature", "thought_signature"}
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
    if text.startswith(gemini_cli.MEDIA_OMITTED):
        return parts.REMOVED
    return parts.words(gemini_cli.text_kind(text), text, path)


def result_parts(result: Json, call_id: str, at: int, field: str) -> Iterator[Part]:
    response = result.get("response") or {}
    failed = "error" in response
    text = parts.readable(next(iter(response.values())) if len(response) == 1 else response)
    path = ("parts", at, field, "response")
    yield Part(Kind.RESULT, text, path, result["name"], call_id, error=failed, volatile="id" in result)
    # Gemini CLI drops these and leaves no trace, so they cannot count towards the item's identity.
    for piece in result.get("parts") or ():
        if nested := attachment(piece, call_id):
            yield structs.replace(nested, text="", fingerprint="")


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
            known = piece.keys() <= BESIDE_CONTENT or any(member(piece, name) for name in SAFE_TO_FOLD)
            found.append(attachment(piece) or Part(Kind.OTHER, parts.readable(piece), stays=not known))
    if found and found[0].kind is Kind.CONTEXT:
        # A history resumed after a collapse has lost all of its first content but the session's context.
        return Item(role, tuple(structs.replace(part, volatile=True) for part in found), rewritten=len(found) == 1)
    shortened = any(part.kind is Kind.RESULT and gemini_cli.SHORTENED.search(part.text) for part in found)
    return Item(role, tuple(found), shortened or parts.REMOVED in found)
