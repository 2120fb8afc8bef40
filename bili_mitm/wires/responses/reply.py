"""Reads a Responses reply, and joins rounds into one."""

from dataclasses import dataclass, field

from bili_mitm.wires import rawjson
from bili_mitm.wires.base import Reply, Usage
from bili_mitm.wires.rawjson import Json

# After each of these the provider runs the model again, and reports only the sum of the passes.
RUN_BY_PROVIDER = ("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call")


@dataclass
class ResponsesReply(Reply):
    earlier: list[Json] = field(default_factory=list)  # the items that the client got in earlier rounds
    output: dict[int, Json] = field(default_factory=dict)
    concealed: set[int] = field(default_factory=set)
    sequence: int = -1

    def begin(self) -> None:
        super().begin()
        self.earlier += self._visible()
        self.output = {}
        self.concealed = set()
        # Reasoning is valid only before the item that followed it, so it waits until that is known not to be hidden.
        self.undecided: set[int] = set()
        self.held: list[Json] = []

    def event(self, event: Json) -> Json | None:
        kind, index = event.get("type", ""), event.get("output_index")
        self._name(event.get("response") or {})
        if kind in ("response.output_item.added", "response.output_item.done"):
            index = len(self.output) if index is None else index  # some gateways number nothing
            self._note(event["item"], index, done=kind.endswith("done"))
        elif kind in ("response.completed", "response.incomplete"):
            self._end(event["response"])
        elif kind in ("response.failed", "error"):
            self.failure = event
        if index in self.undecided and event.get("output_index") is not None:
            self.withheld.append(event)
            return None
        if not self.undecided or self.complete or self.failure:
            self._decide()
        if self.complete and self.joining:
            self.held.append(event)
            return None
        opens_again = self.round > 1 and kind in ("response.created", "response.queued")
        return None if opens_again or index in self.concealed else self._renumbered(event)

    def closing(self) -> list[Json]:
        return [self._renumbered(event | {"response": self._joined(event["response"])}) for event in self.held]

    def whole(self, document: Json) -> Json:
        self._name(document)
        self._end(document)
        return self._joined(document)

    def items(self) -> list[bytes]:
        return [rawjson.dump(item) for _, item in sorted(self.output.items())]

    def overstated(self, event: Json, tokens: int) -> Json | None:
        if "response" in event:
            response = self.overstated(event["response"], tokens)
            return event | {"response": response} if response else None
        if not (self.complete and event.get("usage")) or any("call_id" in i for i in self.earlier + self._visible()):
            return None
        usage, excess = event["usage"], tokens - self.usage.input - self.usage.output
        details = (usage.get("input_tokens_details") or {}) | {"cached_tokens": self.usage.cache_read + excess}
        raised = {"input_tokens": self.usage.input + excess, "input_tokens_details": details, "total_tokens": tokens}
        return event | {"usage": usage | raised}

    def _decide(self) -> None:
        """It is now known whether the reasoning that was withheld led to a hidden call."""
        for event in self.withheld:
            self.decided[id(event)] = None if event["output_index"] in self.concealed else self._renumbered(event)
        self.withheld = []

    def _name(self, response: Json) -> None:
        if "id" in response and response["id"] not in self.ids:
            self.ids.append(response["id"])

    def _is_hidden(self, item: Json) -> bool:
        ours = item.get("name") in self.hidden and item.get("namespace") in (None, "functions")
        return ours and item.get("type") == "function_call"

    def _note(self, item: Json, index: int, *, done: bool) -> None:
        if self._is_hidden(item):
            self.concealed |= {index, *self.undecided}
            self.concealing = True
        if self.hidden and item.get("type") == "reasoning":
            self.undecided.add(index)
        else:
            self.undecided.clear()
        if "call_id" in item:
            self.call_ids.append(item["call_id"])
        if done:
            self.output[index] = item

    def _end(self, response: Json) -> None:
        if not self.output:  # the login backend leaves this list empty, so the streamed items come first
            for index, item in enumerate(response.get("output") or ()):
                self._note(item, index, done=True)
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        read, write = details.get("cached_tokens") or 0, details.get("cache_write_tokens") or 0
        total = usage.get("input_tokens") or 0
        summed = any(item.get("type") in RUN_BY_PROVIDER for item in self.output.values())
        self.usage = Usage(total, read, write, usage.get("output_tokens") or 0, later_passes=total if summed else 0)
        self.complete, self.truncated = True, response.get("status") == "incomplete"

    def _visible(self) -> list[Json]:
        return [item for index, item in sorted(self.output.items()) if index not in self.concealed]

    def _joined(self, response: Json) -> Json:
        return self._as_first(response) | {"output": self.earlier + self._visible()}

    def _as_first(self, response: Json) -> Json:
        """OpenAI's SDK insists that a reply keeps the id that it began with."""
        return response | {"id": self.ids[0]} if self.ids else response

    def _renumbered(self, event: Json) -> Json:
        if not self.joining:
            self.sequence = event.get("sequence_number", self.sequence)
            return event
        event = event | {"response": self._as_first(event["response"])} if "response" in event else dict(event)
        if (index := event.get("output_index")) is not None:
            event["output_index"] = len(self.earlier) + index - sum(hidden < index for hidden in self.concealed)
        if "sequence_number" in event:
            self.sequence = event["sequence_number"] = self.sequence + 1
        return event
