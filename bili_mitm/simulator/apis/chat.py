"""The Chat Completions API, in the dialects of those who serve it."""

import json
import re
import secrets
import time
from collections.abc import Iterable, Iterator

from bili_mitm.simulator.api import EVENT_STREAM, Rejected, Request, deltas, new_id
from bili_mitm.simulator.apis import chat_reader
from bili_mitm.simulator.apis.chat_reader import Dialect
from bili_mitm.simulator.apis.responses import Responses
from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading
from bili_mitm.simulator.script import Reply
from bili_mitm.simulator.seals import seal


class Chat:
    name = "chat"
    domains: tuple[str, ...] = (
        *("openrouter.ai", "deepseek.com", "openai.azure.com", "opencode.ai"),
        *("groq.com", "x.ai", "mistral.ai", "githubcopilot.com"),
    )
    paths = re.compile(r"/chat/completions$")
    stream_type = EVENT_STREAM

    def look_up(self, request: Request) -> Json | None:
        return None

    def read(self, request: Request) -> Reading:
        return chat_reader.read(request)

    def overflow(self, tokens: int, window: int) -> Rejected:
        message = f"This model's maximum context length is {window} tokens. However, your messages resulted in {tokens}"
        return Rejected(f"{message} tokens. Please reduce the length of the messages.", "context_length_exceeded")

    def answer(self, reading: Reading, reply: Reply, usage: Usage) -> Json:
        reason = "length" if reply.truncated else "tool_calls" if reply.calls else "stop"
        choices = range(reading.carried["choices"])
        written = sum(tokens for lease, tokens in usage.written.items() if lease.price > 1)
        return {
            "id": new_id("chatcmpl"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": reading.model,
            "choices": [{"index": at, "message": _message(reading, reply), "finish_reason": reason} for at in choices],
            "usage": {
                "prompt_tokens": usage.input,
                "prompt_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": written},
                "completion_tokens": usage.output,
                "total_tokens": usage.input + usage.output,
            },
        }

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterator[bytes]:
        if reading.carried["dialect"] is Dialect.OPENROUTER:
            yield b": OPENROUTER PROCESSING\n\n"
        for chunk in _chunks(reading, self.answer(reading, reply, usage)):
            yield f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()
        yield b"data: [DONE]\n\n"

    def error(self, status: int, message: str, code: str | None) -> Json:
        return Responses().error(status, message, code)


def _message(reading: Reading, reply: Reply) -> Json:
    dialect = reading.carried["dialect"]
    message: Json = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
    calls: list[Json] = [
        {
            "id": short_id() if reply.call_ids else "",
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
        }
        for call in reply.calls
    ]
    if dialect is Dialect.DEEPSEEK:
        message["reasoning_content"] = reply.thinking
    elif dialect is Dialect.GEMINI and calls:
        signature = seal("thought", text=reply.thinking, call=reply.calls[0].name)
        calls[0]["extra_content"] = {"google": {"thought_signature": signature}}
    elif dialect is Dialect.OPENROUTER and reply.thinking:
        signature = seal("thinking", id=new_id("thinking"), text=reply.thinking, **reading.carried["binding"])
        thought = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": reply.thinking}
        message |= {"reasoning": reply.thinking, "reasoning_details": [thought | {"signature": signature}]}
    elif dialect is Dialect.TEMPLATE and reply.thinking:
        message["reasoning"] = reply.thinking
    return message | ({"tool_calls": calls} if calls else {})


def _chunks(reading: Reading, completion: Json) -> Iterator[Json]:
    dialect = reading.carried["dialect"]
    head = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for choice in completion["choices"]:
        for delta in _deltas(choice["message"], dialect):
            yield head | {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": None}]}
        reason = choice["finish_reason"]
        reason = "stop" if dialect is Dialect.GEMINI and reason == "tool_calls" else reason
        yield head | {"choices": [{"index": choice["index"], "delta": {}, "finish_reason": reason}]}
    if reading.carried["counts"]:
        yield head | {"choices": [], "usage": completion["usage"]}


def _deltas(message: Json, dialect: Dialect) -> Iterable[Json]:
    yield {"role": "assistant", "content": ""} | ({"reasoning_content": ""} if dialect is Dialect.DEEPSEEK else {})
    for name in ("reasoning_content", "reasoning"):
        yield from ({name: text} for text in deltas(message.get(name, "")))
    for thought in message.get("reasoning_details", ()):
        label = {name: thought[name] for name in ("type", "format", "index")}
        yield from ({"reasoning_details": [label | {"text": text}]} for text in deltas(thought["text"]))
        yield {"reasoning_details": [label | {"signature": thought["signature"]}]}
    yield from ({"content": text} for text in deltas(message["content"] or ""))
    for index, call in enumerate(message.get("tool_calls", ())):
        if dialect is Dialect.GEMINI:  # whole, and with no index
            yield {"tool_calls": [call]}
            continue
        yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
        for text in deltas(call["function"]["arguments"]):
            yield {"tool_calls": [{"index": index, "function": {"arguments": text}}]}


def short_id() -> str:
    """Nine characters, as Mistral demands. None is repeated, so that no id looks like a counter by chance."""
    return "".join(secrets.SystemRandom().sample("0123456789abcdef", 9))
