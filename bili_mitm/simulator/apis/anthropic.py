"""The Anthropic Messages API."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from bili_mitm.simulator.api import EVENT_STREAM, Rejected, Request, deltas, new_id, typed_event
from bili_mitm.simulator.apis import anthropic_rules
from bili_mitm.simulator.apis.anthropic_reader import LEASES, Reader
from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading
from bili_mitm.simulator.script import Reply
from bili_mitm.simulator.seals import seal

LARGEST_BODY = 32 * 2**20
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Anthropic:
    name = "anthropic"
    domains: tuple[str, ...] = ("anthropic.com", "services.ai.azure.com", "api.aws")  # and claude.googleapis.com
    paths = re.compile(r"/v1/messages(/count_tokens)?$")
    stream_type = EVENT_STREAM

    def look_up(self, request: Request) -> Json | None:
        return {"input_tokens": self.read(request).tokens} if request.url.name == "count_tokens" else None

    def read(self, request: Request) -> Reading:
        if len(request.raw) > LARGEST_BODY:
            raise Rejected("Request exceeds the maximum allowed number of bytes.", status=413)
        anthropic_rules.check(request.body, request.rules)
        return Reader(request).read()

    def overflow(self, tokens: int, window: int) -> Rejected:
        return Rejected(f"prompt is too long: {tokens} tokens > {window} maximum")

    def answer(self, reading: Reading, reply: Reply, usage: Usage) -> Json:
        dropped, content = reading.carried["dropped"], list(_content(reading, reply))
        verdicts = [_verdicts(kind, reply, content) for kind in reading.carried["safeguards"]]
        message = {
            "id": new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": reading.model,
            "content": content,
            "stop_reason": "max_tokens" if reply.truncated else "tool_use" if reply.calls else "end_turn",
            "stop_sequence": None,
            "usage": _summed(usage, reading.passes),
        }
        extras = {"input_transformations": dropped, "safeguard_results": verdicts}
        return message | {name: value for name, value in extras.items() if value}

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterable[bytes]:
        return map(typed_event, events(self.answer(reading, reply, usage)))

    def error(self, status: int, message: str, code: str | None) -> Json:
        details = {"details": {"error_code": code}} if code else {}
        return {"type": "error", "error": {"type": ERROR_TYPES.get(status, "api_error"), "message": message, **details}}


def _report(usage: Usage) -> Json:
    return {
        "input_tokens": usage.uncached,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.written.total(),
        "cache_creation": {f"ephemeral_{ttl}_input_tokens": usage.written[LEASES[ttl]] for ttl in LEASES},
        "output_tokens": usage.output,
    }


def _summed(usage: Usage, passes: int) -> Json:
    if passes == 1:
        return _report(usage)
    again = usage.input * (passes - 1)
    each = [usage, *[Usage(usage.input, cached=usage.input)] * (passes - 1)]
    summed = _report(replace(usage, input=usage.input + again, cached=usage.cached + again))
    return summed | {"iterations": [{"type": "message"} | _report(one) for one in each]}


def _verdicts(safeguard: str, reply: Reply, content: list[Json]) -> Json:
    """One for each call of this reply. Claude Code's auto mode runs no call without one."""
    ids = [block["id"] for block in content if block["type"] == "tool_use"]
    verdicts = {
        call_id: {"type": "evaluated", "outcome": "flagged" if call.dangerous else "not_flagged"}
        for call_id, call in zip(ids, reply.calls, strict=True)
    }
    return {"type": safeguard, "status": {"type": "available", "tool_uses": verdicts}}


def _content(reading: Reading, reply: Reply) -> Iterator[Json]:
    if reply.thinking:
        signature = seal("thinking", id=new_id("thinking"), text=reply.thinking, **reading.carried["binding"])
        shown = "" if reading.carried["display"] == "omitted" else reply.thinking
        yield {"type": "thinking", "thinking": shown, "signature": signature}
    if reply.text:
        yield {"type": "text", "text": reply.text}
    for call in reply.calls:
        yield {"type": "tool_use", "id": new_id("toolu"), "name": call.name, "input": call.arguments}


def events(message: Json) -> Iterator[Json]:
    usage = message["usage"]
    first_pass = {name: value for name, value in usage.get("iterations", [usage])[0].items() if name != "type"}
    opening = {name: value for name, value in message.items() if name != "safeguard_results"}
    opening |= {"content": [], "stop_reason": None, "usage": first_pass | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        blank, changes = _split(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | blank}
        yield from ({"type": "content_block_delta", "index": index, "delta": change} for change in changes)
        yield {"type": "content_block_stop", "index": index}
    ending = {name: message[name] for name in ("stop_reason", "stop_sequence", "safeguard_results") if name in message}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _split(block: Json) -> tuple[Json, list[Json]]:
    """The fields that are blank when a block starts, and the deltas that fill them."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": part} for part in deltas(block["text"])]
    if block["type"] == "tool_use":
        parts = ["", *deltas(json.dumps(block["input"], ensure_ascii=False))]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
    thoughts = [{"type": "thinking_delta", "thinking": part} for part in deltas(block["thinking"])]
    return {"thinking": "", "signature": ""}, [*thoughts, {"type": "signature_delta", "signature": block["signature"]}]
