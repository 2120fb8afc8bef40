"""The OpenAI Responses API, and the ChatGPT login backend that speaks it."""

import json
import re
import time
import uuid
from collections.abc import Iterable, Iterator

from bili_mitm.simulator.api import EVENT_STREAM, Rejected, Request, deltas, new_id, typed_event
from bili_mitm.simulator.apis import responses_reader
from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading, text_tokens
from bili_mitm.simulator.script import Call, Reply
from bili_mitm.simulator.seals import seal

ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}


class Responses:
    name = "responses"
    domains: tuple[str, ...] = ("openai.com", "chatgpt.com")
    stream_type = EVENT_STREAM
    paths = re.compile(r"/(responses|wham/accounts/check)$")

    def look_up(self, request: Request) -> Json | None:
        if request.url.name == "responses":
            return None
        # With a login, Codex sends nothing until it has learnt where its workspace is served.
        account = request.headers.get("chatgpt-account-id")
        routing = {"workspace_backend_origin": "https://chatgpt.com", "account_routing_override": "NO_CONSTRAINT"}
        return {"accounts": [{"id": account, **routing}]}

    def read(self, request: Request) -> Reading:
        return responses_reader.read(request)

    def overflow(self, tokens: int, window: int) -> Rejected:
        message = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return Rejected(message, "context_length_exceeded")

    def answer(self, reading: Reading, reply: Reply, usage: Usage) -> Json:
        written = usage.written[responses_reader.BREAKPOINT_LEASE]
        response_id = new_id("resp")
        output = [_compaction(reply)] if reading.carried["compacting"] else _output(reply, reading.carried["prefix"])
        reading.carried["stored"][response_id] = reading.carried["items"] + output
        return {
            "id": response_id,
            "previous_response_id": reading.carried["previous"],
            "object": "response",
            "created_at": int(time.time()),
            "status": "incomplete" if reply.truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if reply.truncated else None,
            "model": reading.model,
            "output": output,
            "input_transformations": reading.carried["withheld"],
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": written},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": text_tokens(reply.thinking)},
                "total_tokens": usage.input + usage.output,
            },
        }

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterable[bytes]:
        events = _events(self.answer(reading, reply, usage))
        return (typed_event(event | {"sequence_number": number}) for number, event in enumerate(events))

    def error(self, status: int, message: str, code: str | None) -> Json:
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _compaction(reply: Reply) -> Json:
    return {"type": "compaction", "id": new_id("cmp"), "encrypted_content": seal("compaction", text=reply.text)}


def _output(reply: Reply, prefix: str) -> list[Json]:
    stem = uuid.uuid4().hex[:24] + ("r" if reply.thinking else "")
    items: list[Json] = []
    if reply.thinking:
        summary = [{"type": "summary_text", "text": reply.thinking}]
        sealed = seal("reasoning", stem=stem, text=reply.thinking, prefix=prefix)
        items.append({"type": "reasoning", "summary": summary, "encrypted_content": sealed})
    if reply.text or not reply.calls:
        phase = "commentary" if reply.calls else "final_answer"
        text = {"type": "output_text", "text": reply.text, "annotations": []}
        items.append({"type": "message", "role": "assistant", "status": "completed", "phase": phase, "content": [text]})
    items += map(_call, reply.calls)
    return [item | {"id": f"{ID_PREFIXES[item['type']]}_{stem}{number}"} for number, item in enumerate(items)]


def _call(call: Call) -> Json:
    item = {"name": call.name, "call_id": new_id("call"), "status": "completed"}
    if call.namespace:
        item["namespace"] = call.namespace
    if isinstance(call.arguments, str):
        return {"type": "custom_tool_call", "input": call.arguments, **item}
    return {"type": "function_call", "arguments": json.dumps(call.arguments, ensure_ascii=False), **item}


def _events(response: Json) -> Iterator[Json]:
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(response["output"]):
        blank, changes = _split(item)
        yield {"type": "response.output_item.added", "output_index": index, "item": item | blank}
        yield from (change | {"item_id": item["id"], "output_index": index} for change in changes)
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _split(item: Json) -> tuple[Json, list[Json]]:
    """The fields that are blank when an item is added, and the events that fill them."""
    unfinished = {"status": "in_progress"}
    match item["type"]:
        case "reasoning":
            events = _part_events("reasoning_summary_part", "reasoning_summary_text", item["summary"][0])
            return {"summary": []}, [event | {"summary_index": 0} for event in events]
        case "message":
            events = _part_events("content_part", "output_text", item["content"][0])
            return {"content": [], **unfinished}, [event | {"content_index": 0} for event in events]
        case "function_call":
            return {"arguments": "", **unfinished}, _text_events("function_call_arguments", item, "arguments")
        case "custom_tool_call":
            return {"input": "", **unfinished}, _text_events("custom_tool_call_input", item, "input")
    return {}, []


def _part_events(part_name: str, text_name: str, part: Json) -> list[Json]:
    return [
        {"type": f"response.{part_name}.added", "part": part | {"text": ""}},
        *_text_events(text_name, part, "text"),
        {"type": f"response.{part_name}.done", "part": part},
    ]


def _text_events(name: str, holder: Json, key: str) -> list[Json]:
    changes = [{"type": f"response.{name}.delta", "delta": delta} for delta in deltas(holder[key])]
    return [*changes, {"type": f"response.{name}.done", key: holder[key]}]
