"""Answers the requests that end at the proxy.

A model request gets a task, which streams its reply through a `Responder`. A request for `/__bili/` is pointed at an
aiohttp server inside the proxy. Other users of the machine can reach its port, so it serves only a request that bears
a pass, which is good once. A lasting secret would leak, since aiohttp quotes a request that it cannot parse.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable, Coroutine
from functools import partial
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import aiohttp
from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from aiohttp.typedefs import Handler
from mitmproxy import http
from mitmproxy.connection import Server
from mitmproxy.flow import Error

from bili_mitm.proxy.admin import TENANT
from bili_mitm.proxy.launches import report
from bili_mitm.proxy.logs import redact
from bili_mitm.proxy.transport.forwarding import FRAMING, ModelRequest, error_response
from bili_mitm.proxy.transport.responder import Responder
from bili_mitm.proxy.turns.service import Service

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
PASS = "x-bili-pass"
GRACE_SECONDS = 1  # for replies under way when the proxy stops
KEEP_ALIVE_SECONDS = 7 * 86400  # mitmproxy closes its connection when the client's ends


class Relay:
    def __init__(self, admin: web.Application) -> None:
        self._answering: dict[str, tuple[Responder, asyncio.Task[None]]] = {}  # by flow
        self._passes: WeakValueDictionary[str, http.HTTPFlow] = WeakValueDictionary()

        @web.middleware
        async def check_pass(request: web.Request, handler: Handler) -> web.StreamResponse:
            if not (flow := self._passes.pop(request.headers.get(PASS, ""), None)):
                raise web.HTTPNotFound
            TENANT.set(flow.metadata["tenant"])
            return await handler(request)

        app = web.Application(middlewares=[check_pass])
        app.add_subapp("/__bili", admin)
        server_logger.addFilter(_is_own_fault)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            shutdown_timeout=GRACE_SECONDS,
        )

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, 0).start()
        self._address = self._runner.addresses[0]  # which it forgets on closing, when requests can still come

    @property
    def port(self) -> int:
        return int(self._address[1])

    async def close(self) -> None:
        if tasks := [task for _, task in self._answering.values()]:
            for late in (await asyncio.wait(tasks, timeout=GRACE_SECONDS))[1]:
                late.cancel()
            await asyncio.wait(tasks)
        await self._runner.cleanup()

    def take_admin(self, flow: http.HTTPFlow) -> None:
        flow.request.headers[PASS] = issued = secrets.token_hex(16)
        self._passes[issued] = flow
        flow.request.scheme, (flow.request.data.host, flow.request.data.port) = "http", self._address
        if flow.server_conn.via:  # a mitmproxy of the user's has an upstream proxy
            flow.server_conn = Server(address=self._address)

    def take(self, flow: http.HTTPFlow, request: ModelRequest, service: Service) -> None:
        flow.request.raw_content = b""  # a flow lasts until the garbage collector finds it
        self._respond(flow, partial(_answer, request, service))

    def refuse(self, flow: http.HTTPFlow, response: http.Response) -> None:
        """Answer as soon as the headers are in, and discard the body. mitmproxy would hold all of it in memory."""
        flow.request.stream = True
        headers = [(name, value) for name, value in response.headers.items() if name.lower() not in FRAMING]  # type: ignore[no-untyped-call]
        refusal = web.Response(status=response.status_code, headers=headers, body=response.raw_content)
        if "close" in response.headers.get("Connection", ""):
            flow.request.headers["Connection"] = "close"
        self._respond(flow, lambda client: client.end(refusal))

    def forget(self, flow: http.HTTPFlow) -> None:
        """A client that hangs up cancels the request to the provider."""
        if flow.id in self._answering:
            client, task = self._answering[flow.id]
            if not client.has_ended:
                client.has_ended = True
                task.cancel()

    def _respond(self, flow: http.HTTPFlow, respond: Callable[[Responder], Coroutine[None, None, None]]) -> None:
        def start(client: Responder) -> None:
            self._answering[flow.id] = client, (task := asyncio.create_task(respond(client)))
            task.add_done_callback(lambda _: self._answering.pop(flow.id))

        try:
            Responder(flow, start)
        except LookupError:
            flow.error = Error(Error.KILLED_MESSAGE)


def _is_own_fault(record: logging.LogRecord) -> bool:
    """A request that cannot be parsed has had its 400. With a traceback for each, a stranger could fill the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


async def _answer(request: ModelRequest, service: Service, client: Responder) -> None:
    try:
        await client.end(await service.accept(request)(client))
        return
    except (aiohttp.ClientError, TimeoutError) as error:
        problem = f"cannot reach {urlsplit(request.url).netloc}: {_cause(error)}"
    except Exception as error:
        logger.exception("A model request failed")
        problem = f"an internal error ({type(error).__name__}); see `bili logs`"
    except asyncio.CancelledError:
        if not client.has_ended:
            client.cut()
            await client.end(error_response(503, "the proxy is stopping"))
        raise
    report((service.total, request.caller.tally), [problem])
    client.cut()
    await client.end(error_response(502, problem))


def _cause(error: Exception) -> str:
    match error:
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            return f"the certificate of {error.host} is not trusted ({reason}). Name its CA in SSL_CERT_FILE"
        case aiohttp.ClientHttpProxyError():
            return f"your proxy answered {error.status} {error.message}"
        case aiohttp.ClientProxyConnectionError():
            return f"no connection to your proxy at {error.host}:{error.port} ({error.os_error})"
        case aiohttp.ClientConnectorError():
            return str(error.os_error) or type(error.os_error).__name__
        case _:
            return redact(str(error)) or type(error).__name__
