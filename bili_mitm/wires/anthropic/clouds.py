"""The Messages API as Vertex and Bedrock serve it, with the model in the URL.

These keep the name of the wire that they extend, so a conversation can move between Anthropic and any cloud. Foundry,
Bedrock Mantle and Anthropic's own services on AWS and Google Cloud need nothing: they take plain Messages requests.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import quote, unquote

from bili_mitm.wires import eventstream, rawjson
from bili_mitm.wires.anthropic import Anthropic
from bili_mitm.wires.base import Purpose, Request, only
from bili_mitm.wires.rawjson import Json, Raw
from bili_mitm.wording import Tool

# A Bedrock id that is or may be Claude's: an ARN or an application profile's id does not say. Only the body does.
MAYBE_CLAUDE = r"/model/(?P<model>[^/]*(claude|anthropic)[^/]*|arn(:|%3[Aa])[^/]*(/[^/]+)?|[a-z0-9]{12})"

CACHES_FOR_AN_HOUR = re.compile(r"claude-[a-z]+-(4-[5-9]|[5-9])\b")  # Bedrock refuses a `ttl` for any other model


def with_possible_cache(request: Request) -> Request:
    """The request without bili's wish for an hour's cache, unless its model is known to have one."""
    return request if CACHES_FOR_AN_HOUR.search(request.model) else replace(request, settled_for_an_hour=False)


def model_in(paths: re.Pattern[str], url: str) -> str:
    found = paths.search(url.partition("?")[0])
    return unquote(found["model"]) if found else ""


def with_model(paths: re.Pattern[str], url: str, model: str) -> str:
    """The URL of the same request to another model."""
    found = paths.search(url.partition("?")[0])
    if not found or unquote(found["model"]) == model:
        return url
    return url[: found.start("model")] + quote(model, safe=":@") + url[found.end("model") :]


class ModelInUrl(Anthropic):
    """Its `paths` have a group named `model`."""

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        request = super().read(url, headers, body)
        return replace(request, model=request.model or model_in(self.paths, url))

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        return super().write(with_possible_cache(request), view, tools, calls=calls)

    def question(self, request: Request, url: str, model: str, system: str, texts: Sequence[str]) -> tuple[str, bytes]:
        fields = rawjson.fields(super().question(request, url, model, system, texts)[1])
        del fields["model"]
        fields |= only(request.fields, "anthropic_version", "anthropic_beta")
        return with_model(self.paths, url, model), rawjson.join_fields(fields)


class Vertex(ModelInUrl):
    """To count tokens, a client names the model `count-tokens` in the URL, and the real one in the body."""

    paths = re.compile(r"/publishers/anthropic/models/(?P<model>[^/]+):(streamR|r)awPredict$")
    counting_path = "/models/count-tokens:"


class Chunks(eventstream.EventStream):
    """Each Messages event is in a `chunk`, as base64."""

    def opened(self, name: str, payload: Json) -> Json | None:
        event = rawjson.load(b64decode(payload["bytes"])) if name == "chunk" else None
        return event if isinstance(event, dict) else None

    def sealed(self, event: Json) -> tuple[str, Json]:
        return "chunk", {"bytes": b64encode(rawjson.dump(event)).decode()}


class Invoke(ModelInUrl):
    """Bedrock's InvokeModel. Other makers' models have bodies of their own there, which pass untouched."""

    paths = re.compile(MAYBE_CLAUDE + r"/invoke(-with-response-stream)?$")
    framing = Chunks()
    keepalive = eventstream.KEEPALIVE

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        request = super().read(url, headers, body)
        purpose = request.purpose if "anthropic_version" in request.fields else Purpose.OTHER
        return replace(request, purpose=purpose, stream=url.partition("?")[0].endswith("-stream"))

    def error_event(self, status: int, message: str) -> Json:
        return eventstream.exception_for(status, message)


class InvokeCount(Invoke):
    """Bedrock's CountTokens, which holds an InvokeModel body as base64."""

    paths = re.compile(MAYBE_CLAUDE + r"/count-tokens$")
    counting_path = "/count-tokens"

    def takes(self, body: bytes) -> bool:
        return b'"invokeModel"' in body[:100]

    def read(self, url: str, headers: Mapping[str, str], body: bytes) -> Request:
        return super().read(url, headers, b64decode(rawjson.load(body)["input"]["invokeModel"]["body"]))

    def write(self, request: Request, view: Sequence[Raw | str], tools: Sequence[Tool], *, calls: bool = True) -> bytes:
        return b'{"input":{"invokeModel":{"body":"%b"}}}' % b64encode(super().write(request, view, tools, calls=calls))
