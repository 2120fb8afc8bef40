"""What the Messages API demands of a request's shape. Source: platform.claude.com/docs."""

import re
from itertools import groupby

from bili_mitm.simulator.api import require, require_unique
from bili_mitm.simulator.reading import Json
from bili_mitm.simulator.rules import Rules

MOST_BREAKPOINTS = 4
THINKING = ("thinking", "redacted_thinking", "connector_text")


def blocks(content: str | list[Json] | None) -> list[Json]:
    """A string is short for one text block."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return content or []


def check(body: Json, rules: Rules) -> None:
    require("thread" not in body, "thread: message threads are not supported", "thread_unsupported_request")
    messages = body["messages"]
    require(messages, "messages: at least one message is required")
    require_unique((tool["name"] for tool in body.get("tools", ())), "tools: Tool names must be unique: {}")
    for index, message in enumerate(messages):
        _check_message(f"messages.{index}", message)
    # The API joins neighbouring messages of one role into a turn. An empty system message takes no place in the order.
    spoken = [message for message in messages if message["content"]]
    turns = [
        (role, [block for message in run for block in blocks(message["content"])])
        for role, run in groupby(spoken, lambda message: message["role"])
    ]
    _check_order([role for role, _ in turns])
    _check_pairing(turns)
    for role, content in turns:
        if role == "assistant":
            _check_reply([block["type"] for block in content], rules)
    _check_breakpoints(body)


def _check_message(where: str, message: Json) -> None:
    role = message["role"]
    require(role in ("user", "assistant", "system"), f"{where}: unexpected role {role!r}")
    require(message["content"] or role == "system", f"{where}: all messages must have non-empty content")
    for block in blocks(message["content"]):
        kind = block["type"]
        require(kind != "text" or block["text"].strip(), f"{where}: text content blocks must be non-empty")
        require(kind not in ("tool_use", *THINKING) or role == "assistant", f"{where}: {kind} in a {role} message")
        require(kind != "tool_result" or role == "user", f"{where}: tool_result in a {role} message")
        if kind == "tool_use":
            require(re.fullmatch(r"[\w-]+", block["id"]), f"{where}: tool_use.id should match '^[a-zA-Z0-9_-]+$'")
            require(isinstance(block["input"], dict), f"{where}: tool_use.input should be an object")


def _check_reply(kinds: list[str], rules: Rules) -> None:
    require(kinds[-1] != "thinking", "messages: The final block in an assistant message cannot be `thinking`.")
    require(
        not rules.requires_thinking or "tool_use" not in kinds or "thinking" in kinds,
        "The `content[].thinking` in the thinking mode must be passed back to the API.",
    )


def _check_order(roles: list[str]) -> None:
    for before, role, after in zip([None, *roles], roles, [*roles[1:], None], strict=False):
        if role == "system":
            require(before == "user", "messages: a system message must follow a user turn")
            require(after != "user", "messages: a system message must be last or precede an assistant turn")
    require(roles[0] == "user", "messages: the first message must use the user role")
    require(roles[-1] != "assistant", "messages: the conversation must end with a user message")


def _check_pairing(turns: list[tuple[str, list[Json]]]) -> None:
    calls = [[block["id"] for block in content if block["type"] == "tool_use"] for _, content in turns]
    require_unique((call for turn in calls for call in turn), "messages: `tool_use` ids must be unique: {}")
    running: set[str] = set()  # calls whose newest result says that more will follow
    for asked, (_, content) in zip([[], *calls], [*turns, ("user", [])], strict=True):
        answered = [block["tool_use_id"] for block in content if block["type"] == "tool_result"]
        waiting = running | set(asked)
        for result in (block for block in content if block["type"] == "tool_result"):
            call = result["tool_use_id"]
            require(call in waiting or call not in asked, f"messages: each tool_use must have a single result: {call}")
            require(call in waiting, f"messages: unexpected `tool_use_id` found in `tool_result` blocks: {call}")
            waiting -= set() if result.get("status") == "running" else {call}
        running = waiting
        for call in asked:
            require(call in answered, f"messages: `tool_use` id without a `tool_result` immediately after: {call}")
        leading = content[: len(answered)]
        require(all(block["type"] == "tool_result" for block in leading), "messages: `tool_result` must come first")


def _check_breakpoints(body: Json) -> None:
    said = [block for message in body["messages"] for block in blocks(message["content"])]
    marked = [b for b in (*body.get("tools", ()), *blocks(body.get("system")), *said, body) if b.get("cache_control")]
    require(
        len(marked) <= MOST_BREAKPOINTS,
        f"A maximum of {MOST_BREAKPOINTS} blocks with cache_control may be provided. Found {len(marked)}.",
    )
    for block in marked:
        require(block.get("type") not in THINKING, "cache_control cannot be set on a thinking block")
        require(block.get("text") != "", "cache_control cannot be set on an empty text block")
        require(not block.get("defer_loading"), "cache_control cannot be set on a deferred tool")
    hourly = [block["cache_control"].get("ttl") == "1h" for block in marked]
    require(hourly == sorted(hourly, reverse=True), "a ttl='1h' cache_control must not come after a ttl='5m' one")
    scopes = [(block.get("cache_control") or {}).get("scope") for block in said]
    require("global" not in scopes, "cache_control.scope 'global' is not valid in messages")
