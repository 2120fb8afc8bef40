"""Checks and reads a Chat Completions request. The model's name says whose rules apply."""

import json
import re
from enum import Enum
from itertools import pairwise

from bili_mitm.simulator.api import Request, require, require_length, require_unique
from bili_mitm.simulator.apis import chat_gateways
from bili_mitm.simulator.apis.anthropic_rules import blocks
from bili_mitm.simulator.apis.responses_reader import TARIFF, grant_leases
from bili_mitm.simulator.reading import Json, Reading, canonical, image_tokens
from bili_mitm.simulator.script import Result

ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Dialect(Enum):
    OPENROUTER = r"claude"
    GEMINI = r"gemini"
    DEEPSEEK = r"deepseek"
    OPENAI = r"gpt-"
    TEMPLATE = r""  # vLLM or llama.cpp, with a chat template as strict as Mistral's


def read(request: Request) -> Reading:
    body, path = request.body, request.url.parts
    if "deployments" in path:
        require("api-version" in request.url.query, "Missing required query parameter: 'api-version'.")
    model = path[path.index("deployments") + 1] if "deployments" in path else body["model"]
    dialect = next(dialect for dialect in Dialect if re.search(dialect.value, model, re.I))
    _check_options(body)
    require(
        not (request.rules.no_tools_while_reasoning and body.get("tools")) or body.get("reasoning_effort") == "none",
        f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    )
    names = _check_pairing(body["messages"])
    if dialect is Dialect.OPENROUTER:
        reading = chat_gateways.as_messages(request, model)
    elif dialect is Dialect.GEMINI:
        reading = chat_gateways.as_gemini(request, model, names)
    else:
        reading = _read(body, model, dialect, names)
    reading.stream, reading.may_call = bool(body.get("stream")), body.get("tool_choice") != "none"
    counts = dialect is Dialect.OPENROUTER or (body.get("stream_options") or {}).get("include_usage")
    reading.carried |= {"dialect": dialect, "counts": counts, "choices": body.get("n") or 1}
    return reading


def _check_options(body: Json) -> None:
    require(body["messages"], "Invalid 'messages': empty array.")
    require(body.get("tools") != [], "Invalid 'tools': empty array.")
    require(not (body.get("tools") and body.get("functions")), "'functions' cannot be used with 'tools'.")
    require(body.get("tools") or "tool_choice" not in body, "'tool_choice' is only allowed when 'tools' are specified.")
    require(body.get("stream") or not body.get("stream_options"), "'stream_options' is only allowed with 'stream'.")
    require_unique((tool["function"]["name"] for tool in body.get("tools") or ()), "Duplicate tool {}.")


def _check_pairing(messages: list[Json]) -> list[str]:
    """Returns, for each message, the name of the tool whose result it is."""
    unanswered: dict[str, str] = {}
    names = []
    for message in [*messages, {"role": "user"}]:
        require(message["role"] in ROLES, f"Invalid value for 'role': {message['role']!r}.")
        if message["role"] == "tool":
            require(
                message["tool_call_id"] in unanswered,
                "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'.",
            )
            names.append(unanswered.pop(message["tool_call_id"]))
            continue
        require(not unanswered, "An assistant message with 'tool_calls' must be followed by tool messages for each id.")
        require(message.get("tool_calls") != [], "Invalid 'tool_calls': empty array.")
        calls = message.get("tool_calls") or ()
        require_unique((call["id"] for call in calls), "Duplicate tool call id {}.")
        require(all(call["id"] and call["type"] for call in calls), "A tool call needs an id and a type.")
        unanswered = {call["id"]: call["function"]["name"] for call in calls}
        names.append(message.get("name", ""))
    return names[:-1]


def _check_template(messages: list[Json]) -> None:
    roles = [message["role"] for message in messages]
    require("system" not in roles[1:], "A system message must be the first.")
    require(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")
    require(roles[-1] in ("user", "tool"), "Expected last role User or Tool")
    turns = [m["role"] for m in messages if m["role"] in ("user", "assistant") and not m.get("tool_calls")]
    require(
        all((role == "user") == (at % 2 == 0) for at, role in enumerate(turns)),
        "Conversation roles must alternate user and assistant roles except for tool calls and results.",
    )
    for call in (call for message in messages for call in message.get("tool_calls") or ()):
        require(re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), "Tool call ids must be 9 letters and digits.")
        json.loads(call["function"]["arguments"])


def _read(body: Json, model: str, dialect: Dialect, names: list[str]) -> Reading:
    if dialect is Dialect.TEMPLATE:
        _check_template(body["messages"])
    reading = Reading(model, TARIFF, stream=False, may_call=True)
    for function in [tool["function"] for tool in body.get("tools") or ()] + body.get("functions", []):
        reading.tools.append(function["name"])
        reading.add(function, canonical(function))
    for at, (message, name) in enumerate(zip(body["messages"], names, strict=True)):
        if dialect is Dialect.OPENAI:
            require_length(f"messages[{at}].tool_call_id", message.get("tool_call_id", ""), 40)
        require(
            dialect is not Dialect.DEEPSEEK or not message.get("tool_calls") or "reasoning_content" in message,
            "The reasoning_content in the thinking mode must be passed back to the API.",
        )
        _read_message(reading, message, name)
    grant_leases(reading, openai=dialect is Dialect.OPENAI)
    return reading


def _read_message(reading: Reading, message: Json, name: str) -> None:
    role, parts = message["role"], blocks(message.get("content"))
    if thinking := message.get("reasoning_content") or message.get("reasoning"):
        reading.thinking += 1
        reading.add(thinking, thinking)
    texts = [part["text"] for part in parts if part["type"] == "text"]
    images = [part["image_url"]["url"].partition(",")[2] for part in parts if part["type"] == "image_url"]
    tokens = sum(image_tokens(data, pixels_per_token=32 * 32, most=1536) for data in images)
    others = [canonical(part) for part in parts if part["type"] not in ("text", "image_url", "file", "input_audio")]
    reading.add([role, parts, message.get("tool_call_id")], "\n".join(texts + others), tokens)
    reading.images += len(images)
    for call in message.get("tool_calls") or ():
        reading.add([call["id"], call["function"]], f"{call['function']['name']} {call['function']['arguments']}")
    if role in ("tool", "function"):
        reading.results.append(Result(name, message.get("tool_call_id", ""), "\n".join(texts)))
    reading.said += texts if role == "user" else []
