"""Reads a Converse reply, and joins rounds into one."""

import json
from base64 import b64decode, b64encode
from contextlib import suppress

from bili_mitm.wires import rawjson
from bili_mitm.wires.anthropic.reply import BlockReply
from bili_mitm.wires.base import Usage
from bili_mitm.wires.rawjson import Json

FINISHED = ("end_turn", "tool_use", "stop_sequence")
INDEX = "contentBlockIndex"


class ConverseReply(BlockReply):
    def begin(self) -> None:
        super().begin()
        self.arguments: dict[int, str] = {}  # of each streamed call, so far
        self.stop_reason = ""

    def event(self, event: Json) -> Json | None:
        kind, body = next(iter(event.items()))
        match kind:
            case "messageStart":
                return self.opening(event)
            case "contentBlockStart" | "contentBlockDelta" | "contentBlockStop":
                self._take(body)
                if (passed := self._renumbered(body, INDEX)) is not body:
                    return passed and {kind: passed}
            case "messageStop" | "metadata":
                self._note_ending(body)
                if self.joining:
                    self.held.append(event)
                    return None
            case "type":
                self.failure = event
        return event

    def end(self, *, announced: bool) -> None:
        self.complete = bool(self.stop_reason)  # a gateway may send no metadata

    def closing(self) -> list[Json]:
        return [{kind: self._ended(body)} for event in self.held for kind, body in event.items()]

    def whole(self, document: Json) -> Json:
        message = document["output"]["message"]
        for index, block in enumerate(message["content"]):
            self._open(index, block)
        self._note_ending(document)
        self.complete = True
        return self._ended(document) | {"output": document["output"] | {"message": message | {"content": self.shown}}}

    def items(self) -> list[bytes]:
        for index, arguments in self.arguments.items():
            with suppress(ValueError):  # a reply that ran out of tokens leaves the arguments unfinished
                self.blocks[index]["toolUse"]["input"] = json.loads(arguments)
        content = [block for block in self.blocks.values() if block and block.get("text", "-").strip()]
        return [rawjson.dump({"role": "assistant", "content": content})] if content else []

    def overstated(self, event: Json, tokens: int) -> Json | None:
        holder = event.get("metadata", event)
        if self.stop_reason != "end_turn" or "usage" not in holder:
            return None
        read = self.usage.cache_read + tokens - self.usage.input - self.usage.output
        raised = holder | {"usage": holder["usage"] | {"cacheReadInputTokens": read, "totalTokens": tokens}}
        return raised if holder is event else {"metadata": raised}

    def _take(self, body: Json) -> None:
        """Only a call is announced by a start. A text or a thought begins with its first delta."""
        index, start, delta = body[INDEX], body.get("start", {}), body.get("delta", {})
        if index not in self.blocks:
            self._open(index, {"toolUse": start["toolUse"] | {"input": {}}} if "toolUse" in start else {})
        if "toolUse" in delta:
            self.arguments[index] = self.arguments.get(index, "") + delta["toolUse"]["input"]
        elif "reasoningContent" in delta:
            extend_reasoning(self.blocks[index].setdefault("reasoningContent", {}), delta["reasoningContent"])
        elif "text" in delta:
            self.blocks[index]["text"] = self.blocks[index].get("text", "") + delta["text"]

    def _open(self, index: int, block: Json) -> None:
        call = block.get("toolUse")
        self._place(index, block, *((call["toolUseId"], call["name"]) if call else ()))

    def _note_ending(self, ending: Json) -> None:
        if reason := ending.get("stopReason"):
            self.stop_reason, self.truncated = reason, reason not in FINISHED
        if usage := ending.get("usage"):
            plain, read, write, output = (
                usage.get(f"{name}Tokens") or 0 for name in ("input", "cacheReadInput", "cacheWriteInput", "output")
            )
            hour = sum(entry["inputTokens"] for entry in usage.get("cacheDetails") or () if entry["ttl"] == "1h")
            self.usage, self.complete = Usage(plain + read + write, read, write, output, hour), bool(self.stop_reason)

    def _ended(self, ending: Json) -> Json:
        if ending.get("stopReason") == "tool_use" and not any("toolUse" in block for block in self.shown):
            return ending | {"stopReason": "end_turn"}
        return ending


def extend_reasoning(reasoning: Json, delta: Json) -> None:
    if "redactedContent" in delta:
        joined = b64decode(reasoning.get("redactedContent", "")) + b64decode(delta["redactedContent"])
        reasoning["redactedContent"] = b64encode(joined).decode()
        return
    thought = reasoning.setdefault("reasoningText", {"text": ""})
    for name in delta.keys() & {"text", "signature"}:
        thought[name] = thought.get(name, "") + delta[name]
