"""Claude on Vertex and on Bedrock's InvokeModel. Source: Anthropic's SDK, and botocore's model of bedrock-runtime."""

import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import replace

from bili_mitm.simulator import eventstream
from bili_mitm.simulator.api import Rejected, Request, require
from bili_mitm.simulator.apis.anthropic import Anthropic, events
from bili_mitm.simulator.billing import Usage
from bili_mitm.simulator.reading import Json, Reading
from bili_mitm.simulator.script import Reply

BEDROCK_PATH = re.compile(r"/model/(?P<model>.+)/(?P<action>[\w-]+)$")
API_VERSION = "2026-10-21"  # which Anthropic's Python SDK sends in place of the cloud's own
NO_HOUR_CACHE = re.compile(r"claude-(3|(opus|sonnet)-4(-1)?-20)")  # on Bedrock, before Claude 4.5


def _without(body: Json, version: str, *names: str) -> Json:
    """A cloud's body without its version. It must not have the fields that the URL stands for."""
    require(body.get("anthropic_version") in (version, API_VERSION), f"anthropic_version: must be {version}")
    for name in names:
        require(name not in body, f"{name}: Extra inputs are not permitted")
    return {name: value for name, value in body.items() if name != "anthropic_version"}


class Vertex(Anthropic):
    domains: tuple[str, ...] = ("googleapis.com",)
    paths = re.compile(r"/publishers/anthropic/models/[^/]+:(streamR|r)awPredict$")

    def look_up(self, request: Request) -> Json | None:
        counts = request.url.name == "count-tokens:rawPredict"
        return {"input_tokens": super().read(request).tokens} if counts else None

    def read(self, request: Request) -> Reading:
        body = _without(request.body, "vertex-2023-10-16", "model") | {"model": request.url.name.rpartition(":")[0]}
        return super().read(replace(request, body=body))


class Invoke(Anthropic):
    domains: tuple[str, ...] = ("amazonaws.com",)
    paths = re.compile(r"/model/.+/invoke(-with-response-stream)?$")
    stream_type = eventstream.CONTENT_TYPE

    def read(self, request: Request) -> Reading:
        return self.read_as_messages(request, _without(request.body, "bedrock-2023-05-31", "model", "stream"))

    def read_as_messages(self, request: Request, body: Json) -> Reading:
        path = BEDROCK_PATH.search(request.url.path)
        assert path
        if NO_HOUR_CACHE.search(path["model"]):
            require('"ttl": "1h"' not in json.dumps(body), "cache_control.ttl: Extra inputs are not permitted")
        body = body | {"model": path["model"], "stream": path["action"].endswith("-stream")}
        headers = request.headers | {"anthropic-beta": ",".join(body.get("anthropic_beta", ()))}
        return super().read(replace(request, body=body, headers=headers))

    def count(self, request: Request, given: Json) -> int:
        return self.read(replace(request, body=json.loads(b64decode(given["body"])))).tokens

    def overflow(self, tokens: int, window: int) -> Rejected:
        return Rejected("Input is too long for requested model.")

    def stream(self, reading: Reading, reply: Reply, usage: Usage) -> Iterable[bytes]:
        metrics = {"inputTokenCount": usage.uncached, "outputTokenCount": usage.output}
        for event in events(self.answer(reading, reply, usage)):
            event |= {"amazon-bedrock-invocationMetrics": metrics} if event["type"] == "message_stop" else {}
            if event["type"] != "ping":
                yield eventstream.message("chunk", {"bytes": b64encode(json.dumps(event).encode()).decode()})

    def error(self, status: int, message: str, code: str | None) -> Json:
        """AWS names the kind of error in a header, and its SDKs take `__type` in place of that."""
        kinds = {400: "Validation", 403: "AccessDenied", 429: "Throttling", 503: "ServiceUnavailable"}
        return {"__type": code or f"{kinds.get(status, 'InternalServer')}Exception", "message": message}
