"""Checks and reads a Responses request, in either tool shape."""

import re
from collections.abc import Iterator

from bili_mitm.simulator.api import Rejected, Request, require, require_length, require_unique, version
from bili_mitm.simulator.reading import Json, Lease, Reading, Tariff, canonical, chain, image_tokens
from bili_mitm.simulator.script import Result
from bili_mitm.simulator.seals import unseal

CALLS = ("function_call", "custom_tool_call")
OUTPUTS = ("function_call_output", "custom_tool_call_output")
LITE_TOOLS = ("function", "custom", "tool_search")
MEDIA = ("input_image", "input_file")
UNREAD = ("id", "status", "internal_chat_message_metadata_passthrough")
# The items of a reply that reasoned share a stem and are numbered from its reasoning item, which is number 0.
REASONED_ID = re.compile(r"[a-z]+_(?P<stem>[0-9a-f]{24})r(?P<number>\d+)")
TARIFF = Tariff(read=0.1, output=6, least_cached=1024)
BREAKPOINT_LEASE = Lease(1800, 1.25)
PREFIX_LEASE = Lease(600, 1)


def read(request: Request) -> Reading:
    body = request.body
    items = _with_stored(request)
    require(items, "Missing required parameter: 'input'.")
    require_unique((item["id"] for item in items if item.get("id")), "Duplicate item found with id {}.")
    _check_pairing(items)
    _check_reasoning(items)

    reading = Reading(body["model"], TARIFF, bool(body.get("stream")), body.get("tool_choice") != "none")
    reading.tools = _offered(request, items)
    for tool in body.get("tools") or ():
        reading.add(tool, canonical(tool))
    if instructions := body.get("instructions"):
        reading.add(instructions, instructions)
    names = {item["call_id"]: item["name"] for item in items if item["type"] in CALLS}
    # From GPT-6.2, reasoning that comes after another prefix than it was made for is withheld from the model.
    prefix, withheld = chain("", [body.get("tools") or [], body.get("instructions")]), []
    for item in items:
        if item["type"] != "reasoning":
            prefix = chain(prefix, _identity(item))
        elif version(reading.model) >= (6, 2) and _claims(item)["prefix"] != prefix:
            withheld.append(
                {"type": "reasoning", "id": item.get("id"), "action": "removed", "reason": "prefix_mismatch"}
            )
            continue
        _read_item(reading, item, names)
    require(all(item["type"] != "compaction_trigger" for item in items[:-1]), "compaction_trigger must be last.")
    reading.carried = {
        "compacting": items[-1]["type"] == "compaction_trigger",
        "items": items,
        "prefix": prefix,
        "withheld": withheld,
        "previous": body.get("previous_response_id"),
        "stored": {} if body.get("store") is False else request.stored,
    }
    grant_leases(reading)
    return reading


def grant_leases(reading: Reading, *, openai: bool = True) -> None:
    """From GPT-5.6 a request writes one entry, at its end, and pays for it. Elsewhere any prefix is cached free."""
    if openai and version(reading.model) >= (5, 6):
        reading.pieces[-1].lease = BREAKPOINT_LEASE
    else:
        for piece in reading.pieces:
            piece.lease = PREFIX_LEASE


def _with_stored(request: Request) -> list[Json]:
    """A previous response brings its input and output with it, but neither its instructions nor its tools."""
    given, previous = request.body.get("input", []), request.body.get("previous_response_id")
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    items = [_resolved(request, {"type": "message", **item}) for item in given]
    if not previous:
        return items
    known = previous in request.stored
    require(known, f"Previous response with id '{previous}' not found.", "previous_response_not_found")
    return request.stored[previous] + items


def _resolved(request: Request, item: Json) -> Json:
    """A reference stands for a stored item, and so does reasoning that comes without its encrypted content."""
    if item["type"] != "item_reference" and (item["type"] != "reasoning" or item.get("encrypted_content")):
        return item
    for stored in (stored for items in request.stored.values() for stored in items):
        if stored.get("id") == item["id"]:
            return stored
    raise Rejected(f"Item with id '{item['id']}' not found. Items are not persisted when `store` is false.", status=404)


def _offered(request: Request, items: list[Json]) -> list[str]:
    added = [tool for item in items if item["type"] == "additional_tools" for tool in item["tools"]]
    tools = list(_flatten([*(request.body.get("tools") or ()), *added], "functions"))
    require_unique((f"{space}.{tool['name']}" for space, tool in tools if "name" in tool), "Duplicate tool {}.")
    if request.headers.get("x-openai-internal-codex-responses-lite") == "true":
        require(request.body.get("parallel_tool_calls") is False, "Responses Lite needs parallel_tool_calls: false.")
        for _, tool in tools:
            require(tool["type"] in LITE_TOOLS, f"Responses Lite does not support {tool['type']} tools.")
    return [tool.get("name") or tool["type"] for _, tool in tools]


def _flatten(tools: list[Json], namespace: str) -> Iterator[tuple[str, Json]]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from _flatten(tool["tools"], tool["name"])
        else:
            yield namespace, tool


def _check_pairing(items: list[Json]) -> None:
    """An `async` call may stay unanswered. All that a program calls or gives comes after that program."""
    unanswered: dict[str, Json] = {}
    programs: set[str] = set()
    for at, item in enumerate(items):
        kind, call, caller = item["type"], item.get("call_id") or "", item.get("caller") or {}
        require_length(f"input[{at}].call_id", call, 64)
        programs |= {call} if kind == "program" else set()
        program = call if kind == "program_output" else caller.get("caller_id")
        require(not program or program in programs, f"No program found with call_id {program}.")
        if kind in CALLS:
            unanswered[call] = item
        elif kind in OUTPUTS:
            asked = unanswered.pop(call, {}).get("type")
            require(f"{asked}_output" == kind, f"No tool call found for output with call_id {call}.")
    owed = [call for call, item in unanswered.items() if not item.get("async")]
    require(not owed, f"No tool output found for function call {', '.join(owed)}.")


def _check_reasoning(items: list[Json]) -> None:
    ids = {item.get("id") for item in items}
    for item, after in zip(items, [*items[1:], {}], strict=True):
        own = REASONED_ID.fullmatch(item.get("id") or "")
        if item["type"] == "reasoning":
            is_reply = after.get("role") == "assistant" or after.get("type", "").endswith(("_call", "program"))
            is_its_own = not own or not after.get("id") or after["id"].endswith(f"_{own['stem']}r1")
            require(
                is_reply and is_its_own,
                f"Item '{item.get('id')}' of type 'reasoning' was provided without its required following item.",
            )
        elif own:
            needed = f"rs_{own['stem']}r0"
            require(
                needed in ids,
                f"Item '{item['id']}' of type '{item['type']}' was provided without its required 'reasoning' item: "
                f"'{needed}'.",
            )


def _identity(item: Json) -> Json:
    return {key: value for key, value in item.items() if key not in UNREAD}


def _claims(item: Json) -> Json:
    claims = unseal(item["type"], item.get("encrypted_content") or "")
    if claims is None:
        message = f"The encrypted content for item {item.get('id')} could not be verified."
        raise Rejected(message, "invalid_encrypted_content")
    return claims


def _read_item(reading: Reading, item: Json, names: dict[str, str]) -> None:
    kind, identity = item["type"], _identity(item)
    if kind in ("reasoning", "compaction"):
        reading.add(item.get("encrypted_content"), _claims(item)["text"])
        reading.thinking += kind == "reasoning"
    elif kind in CALLS:
        reading.add(identity, f"{item['name']} {item['arguments' if kind == 'function_call' else 'input']}")
    elif kind in OUTPUTS:
        texts = _read_parts(reading, identity, item["output"])
        reading.results.append(Result(names[item["call_id"]], item["call_id"], "\n".join(texts)))
    elif kind in ("message", "agent_message"):
        _check_part_types(item)
        texts = _read_parts(reading, identity, item["content"])
        reading.said += texts if item.get("role") == "user" else []
    else:
        reading.add(identity, canonical(identity))


def _check_part_types(message: Json) -> None:
    wrong = "input_text" if message.get("role") == "assistant" else "output_text"
    if isinstance(message["content"], list):
        require(all(part["type"] != wrong for part in message["content"]), f"Invalid value: '{wrong}' for this role.")


def _read_parts(reading: Reading, identity: Json, content: str | list[Json]) -> list[str]:
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
    texts = [part[key] for part in parts for key in ("text", "encrypted_content") if key in part]
    media = [part.get("image_url") or "" for part in parts if part.get("type") in MEDIA]
    tokens = sum(image_tokens(url.partition(",")[2], pixels_per_token=32 * 32, most=1536) for url in media)
    others = [
        canonical(p) for p in parts if p.get("type") not in MEDIA and not p.keys() & {"text", "encrypted_content"}
    ]
    reading.add(identity, "\n".join(texts + others), tokens)
    reading.images += sum(part.get("type") == "input_image" for part in parts)
    return texts
