"""Translates a Chat Completions request as a gateway does, so that the rules of the API behind it apply."""

import json
from dataclasses import replace

from bili_mitm.simulator.api import Request
from bili_mitm.simulator.apis import gemini_reader
from bili_mitm.simulator.apis.anthropic import Anthropic
from bili_mitm.simulator.apis.anthropic_rules import blocks
from bili_mitm.simulator.reading import Json, Reading

SYSTEM = ("system", "developer")
MEDIA = ("image_url", "file", "input_audio")


def as_messages(request: Request, model: str) -> Reading:
    """Claude behind OpenRouter."""
    body = request.body
    translated = {
        "model": model,
        "cache_control": body.get("cache_control"),
        "tools": [tool["function"] for tool in body.get("tools") or ()],
        "system": _system(body),
        "messages": [_claude_message(message) for message in body["messages"] if message["role"] not in SYSTEM],
    }
    return Anthropic().read(replace(request, body=translated))


def _system(body: Json) -> list[Json]:
    return [part for message in body["messages"] if message["role"] in SYSTEM for part in blocks(message["content"])]


def _claude_message(message: Json) -> Json:
    content = [
        {"type": "image", "source": {"data": part["image_url"]["url"].partition(",")[2]}}
        if "image_url" in part
        else part
        for part in blocks(message.get("content"))
    ]
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
        marker = next((part["cache_control"] for part in content if "cache_control" in part), None)
        return {"role": "user", "content": [result | {"cache_control": marker}]}
    thoughts = [
        {"type": "thinking", "thinking": thought.get("text", ""), "signature": thought.get("signature")}
        for thought in message.get("reasoning_details") or ()
    ]
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": _arguments(call)}
        for call in message.get("tool_calls") or ()
    ]
    return {"role": message["role"], "content": [*thoughts, *content, *calls]}


def _arguments(call: Json) -> object:
    return json.loads(call["function"]["arguments"])


def as_gemini(request: Request, model: str, names: list[str]) -> Reading:
    """Google's compatible endpoint. The results of one reply become one turn."""
    body, before = request.body, ""
    contents: list[Json] = []
    for message, name in zip(body["messages"], names, strict=True):
        if message["role"] == before == "tool":
            contents[-1]["parts"] += _gemini_parts(message, name)
        elif message["role"] not in SYSTEM:
            role = "model" if message["role"] == "assistant" else "user"
            contents.append({"role": role, "parts": _gemini_parts(message, name)})
        before = message["role"]
    tools = [{"functionDeclarations": [tool["function"]]} for tool in body.get("tools") or ()]
    translated = {"contents": contents, "tools": tools, "systemInstruction": {"parts": _system(body)}}
    url = request.url.with_path(f"/models/{model.rpartition('/')[2]}:generateContent")
    return gemini_reader.read(replace(request, url=url, body=translated))


def _gemini_parts(message: Json, name: str) -> list[Json]:
    content = blocks(message.get("content"))
    if message["role"] == "tool":
        output = "\n".join(part["text"] for part in content)
        return [{"functionResponse": {"id": message["tool_call_id"], "name": name, "response": {"output": output}}}]
    parts: list[Json] = [
        {"text": part["text"]} if "text" in part else {"inlineData" if part["type"] in MEDIA else "unknown": part}
        for part in content
    ]
    for call in message.get("tool_calls") or ():
        signature = call.get("extra_content", {}).get("google", {}).get("thought_signature", "")
        function = {"name": call["function"]["name"], "args": _arguments(call)}
        parts.append({"functionCall": function, "thoughtSignature": signature})
    return parts
