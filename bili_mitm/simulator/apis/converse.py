"""Bedrock's Converse API, which hands each request on to Claude as a Messages request, and so has its rules too.

Source: botocore's model of bedrock-runtime.
"""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bili_mitm.simulator import eventstream
from bili_mitm.simulator.api import Rejected, Request, deltas, require
from bili_mitm.simulator.apis.anthropic_clouds import Invoke
from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading, canonical
from bili_mitm.simulator.script import Reply


class Converse(Invoke):
    name = "converse"
    paths = re.compile(r"/model/.+/converse(-stream)?$")

    def read(self, request: Request) -> Reading:
        body, config = request.body, request.body.get("toolConfig", {})
        own = body.get("additionalModelRequestFields", {})
        messages = [{"role": message["role"], "content": _blocks(message["content"])} for message in body["messages"]]
        has_calls = any(block["type"] == "tool_use" for message in messages for block in message["content"])
        require(config or not has_calls, "The toolConfig field must be defined when using toolUse and toolResult.")
        require(not config or config["tools"], "toolConfig.tools: Member must have length greater than or equal to 1")
        for choice in config.get("toolChoice", ()):
            require(choice in ("auto", "any", "tool"), f"toolConfig.toolChoice has no member {choice}")
            require("tool_choice" not in own, "The additional field tool_choice conflicts with toolConfig.toolChoice.")
        front = {"tools": _blocks(config.get("tools", ())), "system": _blocks(body.get("system", ()))}
        return self.read_as_messages(request, own | front | {"messages": messages})

    def count(self, request: Request, given: Json) -> int:
        return self.read(replace(request, body=given)).tokens

    def overflow(self, tokens: int, window: int) -> Rejected:
        words = f"prompt is too long: {tokens} tokens > {window} maximum"
        return Rejected(f"The model returned the following errors: {words}")

    def answer(self, reading: Reading, reply: Reply, usage: Usage) -> Json:
        message = super().answer(reading, reply, usage)
        written = [(ttl, message["usage"]["cache_creation"][f"ephemeral_{ttl}_input_tokens"]) for ttl in ("1h", "5m")]
        report = {
            "inputTokens": usage.uncached,
            "outputTokens": usage.output,
            "totalTokens": usage.input + usage.output,
            "cacheReadInputTokens": usage.cached,
            "cacheWriteInputTokens": usage.written.total(),
            "cacheDetails": [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in written if tokens],
        }
        output = {"message": {"role": "assistant", "content": list(map(_keyed, message["content"]))}}
        return {"output": output, "stopReason": message["stop_reason"], "usage": report, "metrics": {"latencyMs": 1}}

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterable[bytes]:
        answer = self.answer(reading, reply, usage)
        yield eventstream.message("messageStart", {"role": "assistant"})
        for index, block in enumerate(answer["output"]["message"]["content"]):
            for name, payload in [*_pieces(block), ("contentBlockStop", {})]:
                yield eventstream.message(name, payload | {"contentBlockIndex": index})
        yield eventstream.message("messageStop", {"stopReason": answer["stopReason"]})
        yield eventstream.message("metadata", {"usage": answer["usage"], "metrics": answer["metrics"]})


class CountTokens(Invoke):
    paths = re.compile(r"/model/.+/count-tokens$")

    def look_up(self, request: Request) -> Json:
        [(kind, given)] = request.body["input"].items()
        return {"inputTokens": {"invokeModel": Invoke, "converse": Converse}[kind]().count(request, given)}


def _blocks(keyed: Iterable[Json]) -> list[Json]:
    blocks: list[Json] = []
    for block in keyed:
        require(len(block) == 1, "A content block must have exactly one member.")
        if point := block.get("cachePoint"):
            require(blocks and point["type"] == "default", "There is nothing available to cache.")
            blocks[-1]["cache_control"] = {"type": "ephemeral", "ttl": point.get("ttl", "5m")}
        else:
            blocks.append(_typed(block))
    return blocks


def _typed(block: Json) -> Json:
    match block:
        case {"text": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            return {"type": "text", "text": text}
        case {"json": value}:
            return {"type": "text", "text": canonical(value)}
        case {"toolSpec": {"name": str(), "inputSchema": {"json": dict()}} as spec}:
            return dict(spec)
        case {"toolUse": {"toolUseId": call, "name": name, "input": arguments}}:
            return {"type": "tool_use", "id": call, "name": name, "input": arguments}
        case {"toolResult": {"toolUseId": call, "content": list(content)}}:
            return {"type": "tool_result", "tool_use_id": call, "content": list(map(_typed, content))}
        case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
            return {"type": "thinking", "thinking": text, "signature": signature}
        case {"image": {"format": str(), "source": source}} | {"document": {"name": str(), "source": source}}:
            kind = "text" if "text" in source else "base64"
            return {"type": next(iter(block)), "source": {"type": kind, "data": source.get("text") or source["bytes"]}}
    raise Rejected(f"The model does not support this content block: {', '.join(block)}")


def _keyed(block: Json) -> Json:
    if block["type"] == "thinking":
        return {"reasoningContent": {"reasoningText": {"text": block["thinking"], "signature": block["signature"]}}}
    if block["type"] == "tool_use":
        return {"toolUse": {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}}
    return {"text": block["text"]}


def _pieces(block: Json) -> Iterator[tuple[str, Json]]:
    changes: list[Json]
    if call := block.get("toolUse"):
        yield "contentBlockStart", {"start": {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}}
        changes = [{"toolUse": {"input": part}} for part in deltas(json.dumps(call["input"]))]
    elif "text" in block:
        changes = [{"text": part} for part in deltas(block["text"])]
    else:
        thought = block["reasoningContent"]["reasoningText"]
        changes = [{"reasoningContent": {"text": part}} for part in deltas(thought["text"])]
        changes.append({"reasoningContent": {"signature": thought["signature"]}})
    yield from (("contentBlockDelta", {"delta": change}) for change in changes)
