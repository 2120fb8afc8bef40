"""The Gemini API: with an API key, on Vertex, and in the Code Assist envelope that a Google login uses."""

import json
import re
from collections.abc import Iterable

from bili_mitm.simulator.api import EVENT_STREAM, Rejected, Request, deltas, new_id
from bili_mitm.simulator.apis import gemini_reader
from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading, text_tokens
from bili_mitm.simulator.script import Reply
from bili_mitm.simulator.seals import seal

LOGIN_ANSWERS: dict[str, Json] = {
    "v1internal:loadCodeAssist": {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "simulated"},
    "v1internal:retrieveUserQuota": {"buckets": []},
    "v1internal:listExperiments": {"flags": []},
    "v1internal:recordCodeAssistMetrics": {},
    "tokeninfo": {"expires_in": 3600, "scope": "https://www.googleapis.com/auth/cloud-platform"},
    "userinfo": {"email": "someone@example.com"},
}
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}


class Gemini:
    name = "gemini"
    domains: tuple[str, ...] = ("googleapis.com",)
    stream_type = EVENT_STREAM
    paths = re.compile(rf"(:generateContent|:streamGenerateContent|:countTokens|/({'|'.join(LOGIN_ANSWERS)}))$")

    def look_up(self, request: Request) -> Json | None:
        if request.url.name.endswith(":countTokens"):
            return {"totalTokens": self.read(request).tokens}
        return LOGIN_ANSWERS.get(request.url.name)

    def read(self, request: Request) -> Reading:
        return gemini_reader.read(request)

    def overflow(self, tokens: int, window: int) -> Rejected:
        return Rejected(f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).")

    def answer(self, reading: Reading, reply: Reply, usage: Usage) -> Json | list[Json]:
        if reading.carried["chunked"]:  # streamGenerateContent without alt=sse answers with one array
            return _chunks(reading, reply, usage)
        parts = _thoughts(reply) + _signed(reply, [reply.text] if reply.text else [])
        return _responses(reading, reply, usage, [parts])[0]

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterable[bytes]:
        chunks = _chunks(reading, reply, usage)
        return (f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode() for chunk in chunks)

    def error(self, status: int, message: str, code: str | None) -> Json:
        return {"error": {"code": status, "message": message, "status": STATUSES.get(status, "INTERNAL")}}


def _thoughts(reply: Reply) -> list[Json]:
    return [{"text": reply.thinking, "thought": True}] if reply.thinking else []


def _signed(reply: Reply, texts: list[str]) -> list[Json]:
    """The reply's text and calls. The signature goes on the first call, or else on the last text."""
    said: list[Json] = [{"text": text} for text in texts or ([] if reply.calls else [""])]
    calls: list[Json] = [
        {"functionCall": {"name": call.name, "args": call.arguments} | ({"id": new_id("fn")} if reply.call_ids else {})}
        for call in reply.calls
    ]
    holder, name = (calls[0], reply.calls[0].name) if calls else (said[-1], None)
    holder["thoughtSignature"] = seal("thought", text=reply.thinking, call=name)
    return said + calls


def _chunks(reading: Reading, reply: Reply, usage: Usage) -> list[Json]:
    """A part in each chunk, calls whole. As on the real API, a stream ends with an empty text part."""
    parts = (
        [*_signed(reply, deltas(reply.text)), {"text": ""}]
        if reply.calls
        else _signed(reply, [*deltas(reply.text), ""])
    )
    return _responses(reading, reply, usage, [[part] for part in _thoughts(reply) + parts])


def _responses(reading: Reading, reply: Reply, usage: Usage, chunks: list[list[Json]]) -> list[Json]:
    thoughts = text_tokens(reply.thinking)
    opening = {"promptTokenCount": usage.input, "totalTokenCount": usage.input}
    shared = {"modelVersion": reading.model, "responseId": new_id("response"), "usageMetadata": opening}
    responses: list[Json] = [
        {"candidates": [{"content": {"role": "model", "parts": parts}, "index": 0}], **shared} for parts in chunks
    ]
    responses[-1]["candidates"][0]["finishReason"] = "MAX_TOKENS" if reply.truncated else "STOP"
    responses[-1]["usageMetadata"] = {
        "promptTokenCount": usage.input,
        "candidatesTokenCount": usage.output - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": usage.input + usage.output,
    } | ({"cachedContentTokenCount": usage.cached} if usage.cached else {})
    return [{"response": response} for response in responses] if reading.carried["enveloped"] else responses
