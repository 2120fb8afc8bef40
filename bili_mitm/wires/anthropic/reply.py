"""Reads a Messages reply, and joins rounds into one."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from bili_mitm.wires import rawjson
from bili_mitm.wires.base import Reply, Usage
from bili_mitm.wires.rawjson import Json

STOPPED = ("max_tokens", "model_context_window_exceeded", "refusal", "server_timeout", "schema_enforcement_failed")


@dataclass
class BlockReply(Reply):
    """A reply of numbered blocks. The joined reply numbers them anew, without the hidden calls."""

    shown: list[Json] = field(default_factory=list)  # the blocks that the client gets, of all rounds

    def begin(self) -> None:
        super().begin()
        self.blocks: dict[int, Json] = {}
        self.places: dict[int, int] = {}  # a block's index in this round, and in the joined reply
        self.held: list[Json] = []  # the events that end this round

    def _place(self, index: int, block: Json, call_id: str = "", tool: str = "") -> None:
        """Take in a block as it opens. The last two arguments are for a call."""
        self.blocks[index] = dict(block)
        if call_id:
            self.call_ids.append(call_id)
        if tool in self.hidden:
            self.concealing = True
        else:
            self.places[index] = len(self.shown)
            self.shown.append(block)

    def _renumbered(self, event: Json, key: str) -> Json | None:
        """What the client gets for an event about a block, whose index is under this key."""
        place = self.places.get(event[key])
        if not self.joining or place == event[key]:
            return event
        return None if place is None else event | {key: place}


class AnthropicReply(BlockReply):
    def begin(self) -> None:
        super().begin()
        self.reported: Json = {}
        self.first_pass = 0  # the input that a stream reported as it began

    def event(self, event: Json) -> Json | None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
                self.first_pass = self.usage.input
                return self.opening(event)
            case "content_block_start" | "content_block_delta" | "content_block_stop" as kind:
                if kind == "content_block_start":
                    self._open(event["index"], event["content_block"])
                elif kind == "content_block_delta":
                    extend(self.blocks[event["index"]], event["delta"])
                return self._renumbered(event, "index")
            case "message_delta" | "message_stop" as kind:
                self._count(event.get("usage"))
                self.truncated |= event.get("delta", {}).get("stop_reason") in STOPPED
                self.complete = kind == "message_stop"
                if self.joining:
                    self.held.append(event)
                    return None
            case "error":
                self.failure = event
        return event

    def closing(self) -> list[Json]:
        return [
            event | {"delta": self._ended(event["delta"]), "usage": self.reported} if "delta" in event else event
            for event in self.held
        ]

    def whole(self, document: Json) -> Json:
        for index, block in enumerate(document["content"]):
            self._open(index, block)
        self._count(document.get("usage"))
        self.complete, self.truncated = True, document.get("stop_reason") in STOPPED
        return self._ended(document) | {"content": self.shown}

    def items(self) -> list[bytes]:
        content = [finished(block) for block in self.blocks.values() if block.get("text", "-").strip()]
        return [rawjson.dump({"role": "assistant", "content": content})] if content else []

    def overstated(self, event: Json, tokens: int) -> Json | None:
        if event.get("delta", event).get("stop_reason") != "end_turn":
            return None
        shown = total([self.reported])
        read = shown.cache_read + tokens - shown.input - shown.output
        return event | {"usage": self.reported | {"cache_read_input_tokens": read}}

    def _open(self, index: int, block: Json) -> None:
        self._place(index, block, *((block["id"], block["name"]) if block["type"] == "tool_use" else ()))

    def _ended(self, ending: Json) -> Json:
        if results := ending.get("safeguard_results"):
            ending = ending | {"safeguard_results": list(map(self._visible_verdicts, results))}
        client_has_calls = any(block["type"] == "tool_use" for block in self.shown)
        if ending.get("stop_reason") == "tool_use" and not client_has_calls:
            return ending | {"stop_reason": "end_turn"}
        return ending

    def _visible_verdicts(self, result: Json) -> Json:
        """A safeguard's result without the hidden calls. All the client's calls are in the last round, as it is."""
        status = result.get("status")
        if not (isinstance(status, dict) and status.get("tool_uses")):
            return result
        hidden = {block["id"] for index, block in self.blocks.items() if index not in self.places}
        verdicts = {call: verdict for call, verdict in status["tool_uses"].items() if call not in hidden}
        return result | {"status": status | {"tool_uses": verdicts}}

    def _count(self, usage: Json | None) -> None:
        self.reported |= {name: value for name, value in (usage or {}).items() if value is not None}
        passes = [entry for entry in self.reported.get("iterations", ()) if entry.get("type") != "advisor_message"]
        # The report's own figures sum the model's passes, but leave out a compaction.
        billed = total([self.reported, *(entry for entry in passes if entry.get("type") == "compaction")])
        if passes:
            prompt = 0 if passes[0].get("type") == "compaction" else total(passes[:1]).input
        else:
            prompt = self.first_pass if any(self.reported.get("server_tool_use", {}).values()) else billed.input
        self.usage = replace(billed, later_passes=max(0, billed.input - prompt))


def total(reports: list[Json]) -> Usage:
    plain, read, write, output = (
        sum(report.get(f"{name}_tokens") or 0 for report in reports)
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    hour = sum((report.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0 for report in reports)
    return Usage(plain + read + write, read, write, output, hour)


def extend(block: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = [*(block.get("citations") or ()), value]
        elif name != "type" and isinstance(value, str):
            block[name] = (block.get(name) or "") + value


def finished(block: Json) -> Json:
    done = {name: value for name, value in block.items() if name != "partial_json"}
    with suppress(ValueError):  # a reply that ran out of tokens leaves the arguments unfinished
        done["input"] = json.loads(block.get("partial_json", ""))
    return done
