"""The way of a request: find its API, check it, ask the scripted model, bill it and answer."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import replace
from threading import Event

from aiohttp import web

from bili_mitm.simulator import credentials, limits
from bili_mitm.simulator.api import Api, Rejected, Request, new_id
from bili_mitm.simulator.apis import APIS
from bili_mitm.simulator.billing import Bill, PromptCache, Usage
from bili_mitm.simulator.credentials import AwsKey, Expired
from bili_mitm.simulator.delivery import deliver
from bili_mitm.simulator.reading import Json, Reading, canonical, text_tokens
from bili_mitm.simulator.rules import Rules
from bili_mitm.simulator.script import Failure, Model, Prompt, Reply

INSTEAD_OF_CALLS = "I cannot call a tool now."
SUMMARY_REQUEST = "<bili-summarize words="
DIGEST = "The work has gone as planned."
USUAL_RULES = Rules()
GOOGLE_TOKENS = ("oauth2.googleapis.com", "/token")  # where a client of Vertex renews its bearer token
GATEWAY_PAGE = "<html><head><title>413 Request Entity Too Large</title></head></html>"


class Provider:
    def __init__(
        self,
        model: Model,
        *,
        window: int = 200_000,
        clock: Callable[[], float] = time.monotonic,
        rules: Rules = USUAL_RULES,
    ) -> None:
        self.model = model
        self.window = window
        self.clock = clock
        self.rules = rules
        self.prompts: list[Prompt] = []
        # A request for a digest comes beside the conversation, at any moment, so it has a script of its own.
        self.summariser: Model = lambda _: Reply(DIGEST)
        self.summaries: list[Prompt] = []
        self.rejections: list[str] = []
        self.aws_keys: dict[str, AwsKey] = {}  # by access key id: those that may sign a request
        self.expired: set[str] = set()  # access key ids, bearer tokens and API keys
        self.expired_requests = 0  # those that came with one of them
        self.bill = Bill()
        self.hung_up = Event()  # set when a client leaves before the end of its reply
        self._stored: dict[str, list[Json]] = {}
        self._cache = PromptCache()
        self._script_errors: list[Exception] = []

    async def _handle(self, http: web.BaseRequest) -> web.StreamResponse:
        if (http.host, http.path) == GOOGLE_TOKENS:
            return web.json_response({"access_token": new_id("ya29"), "token_type": "Bearer", "expires_in": 3600})
        api = next((api for api in APIS if api.paths.search(http.path)), None)
        if api is None:
            return web.json_response({"error": {"message": "not found"}}, status=404)
        if http.headers.get("upgrade", "").lower() == "websocket":  # 426 makes Codex fall back to HTTP at once
            return _error(api, Failure(426, "WebSocket is not supported"))
        raw = await http.read()
        if self.rules.most_bytes is not None and len(raw) > self.rules.most_bytes:
            self.rejections.append(GATEWAY_PAGE)
            return web.Response(status=413, text=GATEWAY_PAGE, content_type="text/html")
        try:
            credentials.check(http, raw, self.aws_keys, self.expired)
            headers = {name.lower(): value for name, value in http.headers.items()}
            request = Request(http.url, headers, raw, json.loads(raw) if raw.strip() else {}, self._stored, self.rules)
            if (answer := api.look_up(request)) is not None:
                return web.json_response(answer)
            reading = api.read(request)
            limits.check(api, reading, self.rules, self.window)
        except Rejected as rejection:
            return self._reject(api, rejection)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return self._reject(api, Rejected(f"malformed request: {error!r}"))
        return await self._generate(http, api, request, reading)

    def _reject(self, api: Api, rejection: Rejected) -> web.Response:
        if isinstance(rejection, Expired):
            self.expired_requests += 1
        else:
            self.rejections.append(str(rejection))
        return _error(api, Failure(rejection.status, str(rejection)), rejection.code)

    async def _generate(
        self, http: web.BaseRequest, api: Api, request: Request, reading: Reading
    ) -> web.StreamResponse:
        now = self.clock()
        usage = self._cache.quote(reading, now)
        reply = await self._ask(_prompt(api, request, reading, usage))
        if isinstance(reply, Failure):
            return _error(api, reply)
        if reply.calls and not reading.may_call:
            reply = replace(reply, text=reply.text or INSTEAD_OF_CALLS, calls=())
        output = [reply.thinking, reply.text, *(call.name + canonical(call.arguments) for call in reply.calls)]
        usage = replace(usage, output=sum(map(text_tokens, output)))
        self._cache.store(reading, now)
        self.bill.charge(reading, usage)
        self.bill.cost += (reading.passes - 1) * usage.input * reading.tariff.read

        usage = usage.reported_as(reply.input_tokens)
        if reading.stream:
            return await deliver(http, api.stream_type, list(api.stream(reading, reply, usage)), reply, self.hung_up)
        body = json.dumps(api.answer(reading, reply, usage), ensure_ascii=False).encode()
        halves = [body[: len(body) // 2], body[len(body) // 2 :]]
        return await deliver(http, "application/json", halves, reply, self.hung_up)

    async def _ask(self, prompt: Prompt) -> Reply | Failure:
        beside = bool(prompt.said) and prompt.said[-1].startswith(SUMMARY_REQUEST)
        (self.summaries if beside else self.prompts).append(prompt)
        try:
            return await asyncio.to_thread(self.summariser if beside else self.model, prompt)
        except Exception as error:  # raised again when the simulator closes; clients do not retry a 400
            self._script_errors.append(error)
            return Failure(400, f"the scripted model raised {error!r}")


def _prompt(api: Api, request: Request, reading: Reading, usage: Usage) -> Prompt:
    return Prompt(
        api=api.name,
        url=str(request.url),
        model=reading.model,
        tokens=usage.input,
        cached_tokens=usage.cached,
        thinking=reading.thinking,
        may_call=reading.may_call,
        headers=request.headers,
        body=request.body,
        raw=request.raw,
        tools=reading.tools,
        text="\n".join(piece.text for piece in reading.pieces),
        results=reading.results,
        said=reading.said,
    )


def _error(api: Api, failure: Failure, code: str | None = None) -> web.Response:
    body = failure.body
    if body is None:
        body = json.dumps(api.error(failure.status, failure.message, code)).encode()
    response = web.Response(status=failure.status, body=body, content_type="application/json")
    response.headers.update(failure.headers)
    return response
