"""Reads a Chat Completions reply, and joins rounds into one."""

import secrets
from copy import deepcopy
from dataclasses import dataclass, field

from bili_mitm.wires import rawjson
from bili_mitm.wires.base import Reply, Usage
from bili_mitm.wires.chat import deltas
from bili_mitm.wires.chat.deltas import Call
from bili_mitm.wires.rawjson import Json

STOPPED = ("length", "model_length", "content_filter", "insufficient_system_resource")
ID_LENGTH = 9  # Mistral takes no other


@dataclass
class ChatReply(Reply):
    shown: Json = field(default_factory=dict)  # the message that the client gets, of all rounds, without its calls
    identity: Json = field(default_factory=dict)  # some SDKs refuse a chunk whose id differs from the first
    places: int = 0  # the next free index for a call

    def begin(self) -> None:
        super().begin()
        self.message: Json = {"role": "assistant", "content": None}
        self.calls: list[Call] = []
        self.held: dict[str, Json] = {}
        self.finish_reason, self.failed = "", False
        self.earlier_thoughts = len(self.shown.get("reasoning_details", ()))

    def event(self, event: Json) -> Json | None:
        choice = self._note(event)
        if self.failed or (choice is None and event.get("choices")):
            return event
        given = (choice or {}).get("delta") or {}
        delta = self._visible(given, self._streamed(given.get("tool_calls") or []))
        if not self.joining:
            return event if choice is None or delta == given else event | {"choices": [choice | {"delta": delta}]}
        # The reason to stop and the usage count only if this round is the last.
        event = event | self.identity
        ending = "finish_reason" if choice and choice.get("finish_reason") else "usage" if event.get("usage") else ""
        if ending:
            self.held.pop(ending, None)
            self.held[ending] = event | {"choices": [self._ended(choice) | {"delta": {}}] if choice else []}
        if choice is None or not any(delta.values()):
            return None
        chunk = {name: value for name, value in event.items() if name != "usage"}
        return chunk | {"choices": [choice | {"delta": delta, "finish_reason": None}]}

    def end(self, *, announced: bool) -> None:
        """A reason to stop does not end the reply: the usage follows it, and some servers give one for each call."""
        self.complete |= not self.failed and (announced or bool(self.finish_reason))

    def closing(self) -> list[Json]:
        return list(self.held.values())

    def whole(self, document: Json) -> Json:
        choice = self._note(document)
        if self.failed or choice is None:
            return document
        for given in choice["message"].get("tool_calls") or ():
            self.calls.append(call := Call(None))
            call.extend(given)
            self._admit(call, None)
        self._visible(choice["message"], [])
        self.complete = True
        calls = [call.body for call in self.calls if not call.hidden]
        message = {"content": None} | self.shown | ({"tool_calls": calls} if calls else {})
        return document | {"choices": [self._ended(choice) | {"message": message}, *document["choices"][1:]]}

    def items(self) -> list[bytes]:
        calls: list[Json] = [{"type": "function"} | deepcopy(call.body) for call in self.calls]  # they may yet grow
        for function in (call["function"] for call in calls if "function" in call):
            function["arguments"] = function.get("arguments") or "{}"  # servers parse them for their templates
        if not (calls or self.message["content"]):
            return []
        return [rawjson.dump(self.message | ({"tool_calls": calls} if calls else {}))]

    def overstated(self, event: Json, tokens: int) -> Json | None:
        if not (self.finish_reason and event.get("usage")) or not all(call.hidden for call in self.calls):
            return None
        usage, excess = event["usage"], tokens - self.usage.input - self.usage.output
        details = (usage.get("prompt_tokens_details") or {}) | {"cached_tokens": self.usage.cache_read + excess}
        raised = {"prompt_tokens": self.usage.input + excess, "prompt_tokens_details": details, "total_tokens": tokens}
        return event | {"usage": usage | raised}

    def _note(self, event: Json) -> Json | None:
        """Take in what a chunk and a whole reply have in common. Returns the first choice, if it is there."""
        choice: Json | None = next((c for c in event.get("choices") or () if not c.get("index")), None)
        self.finish_reason = (choice or {}).get("finish_reason") or self.finish_reason
        self.truncated = self.finish_reason in STOPPED
        if event.get("error") or event.get("object") == "error" or self.finish_reason == "error":
            self.failure, self.failed = event, True
        elif event.get("id") and not self.identity:
            self.identity = {name: event[name] for name in ("id", "created") if name in event}
        if usage := event.get("usage"):
            details = usage.get("prompt_tokens_details") or {}
            read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
            write = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens") or 0
            self.usage = Usage(usage.get("prompt_tokens") or 0, read, write, usage.get("completion_tokens") or 0)
        return choice

    def _visible(self, given: Json, fragments: list[Json]) -> Json:
        """Take in a delta, and return it as a part of the joined reply."""
        deltas.extend(self.message, given)
        delta = dict(given)
        if fragments:
            delta["tool_calls"] = fragments
        elif given.get("tool_calls"):
            del delta["tool_calls"]
        if self.round > 1 and "role" in self.shown:
            delta.pop("role", None)
        if self.earlier_thoughts and (thoughts := delta.get("reasoning_details")):
            delta["reasoning_details"] = [
                t | {"index": (t.get("index") or 0) + self.earlier_thoughts} for t in thoughts
            ]
        deltas.extend(self.shown, delta)
        return delta

    def _streamed(self, fragments: list[Json]) -> list[Json]:
        """Take in fragments of calls. One is kept back for as long as its name may become a hidden tool's."""
        passed = []
        for fragment in fragments:
            call = deltas.call_for(self.calls, fragment)
            opens = not call.body
            call.extend(fragment)
            if call.place is not None:
                passed.append(fragment | {"index": call.place} if self.joining else fragment)
            elif not call.hidden and (call.arguments or not self._may_become_hidden(call.name)):
                passed += self._admit(call, fragment if opens else None)
        for call in self.calls:
            if self.finish_reason and call.place is None and not call.hidden:  # its name can grow no more
                passed += self._admit(call, None)
        return passed

    def _may_become_hidden(self, name: str) -> bool:
        return any(tool != name and tool.startswith(name) for tool in self.hidden)

    def _admit(self, call: Call, fragment: Json | None) -> list[Json]:
        """Hide a call, or give it a place. Returns what opens it for the client."""
        call.hidden = call.name in self.hidden
        self.concealing |= call.hidden
        if not call.body.get("id") or call.body["id"] in self.call_ids:  # some servers give none, or always the same
            call.body["id"] = secrets.token_hex(ID_LENGTH)[:ID_LENGTH]
        self.call_ids.append(call.body["id"])
        if call.hidden:
            return []
        call.place = self.places if self.joining or call.index is None else call.index
        self.places = max(self.places, call.place) + 1
        if fragment is not None and not self.joining:
            return [fragment]
        return [deepcopy(call.body) | {"index": call.place}]

    def _ended(self, choice: Json) -> Json:
        only_ours = choice.get("finish_reason") == "tool_calls" and all(call.hidden for call in self.calls)
        return choice | {"finish_reason": "stop"} if only_ours else choice
