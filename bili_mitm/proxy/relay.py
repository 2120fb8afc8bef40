"""A server inside the proxy that answers model requests and `/__bili/`.

A mitmproxy hook can only send a whole reply, and its stream callback cannot await. So the addon points a flow at this
server, and mitmproxy streams from it as from any other. Other users of the machine can reach its port, so every
path on it is a secret.
"""

import logging
import secrets
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from mitmproxy import http
from mitmproxy.connection import Server

from bili_mitm.daemon.launch import Tally
from bili_mitm.proxy.admin import TENANT
from bili_mitm.proxy.launches import report
from bili_mitm.proxy.logs import redact
from bili_mitm.proxy.transport.bodies import TooLarge
from bili_mitm.proxy.transport.forwarding import ModelRequest, cut, error_response
from bili_mitm.proxy.turns.service import Service

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
GRACE_SECONDS = 1  # for replies under way when the proxy stops
KEEP_ALIVE_SECONDS = 7 * 86400  # mitmproxy closes its connection when the client's ends


class Relay:
    def __init__(self, admin: web.Application) -> None:
        self._waiting: dict[str, tuple[ModelRequest, Tally, Handler]] = {}
        self._admin_prefix = f"/{secrets.token_hex(16)}"
        app = web.Application()
        app.router.add_post(f"{self._admin_prefix}/too-large", _too_large)
        app.router.add_post("/{ticket}", self._answer)
        app.add_subapp(f"{self._admin_prefix}/__bili", admin)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,  # a client that hangs up cancels the request to the provider
            keepalive_timeout=KEEP_ALIVE_SECONDS,
            shutdown_timeout=GRACE_SECONDS,
        )

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, HOST, 0).start()
        self._address = self._runner.addresses[0]  # which it forgets on closing, when requests can still come

    async def close(self) -> None:
        await self._runner.cleanup()

    def take_admin(self, flow: http.HTTPFlow, tenant: str) -> None:
        flow.request.headers[TENANT] = tenant
        self._point(flow, self._admin_prefix + flow.request.path)

    def take(self, flow: http.HTTPFlow, request: ModelRequest, service: Service) -> None:
        """The request stays in memory. Only a ticket for it crosses the socket."""
        ticket = flow.metadata["ticket"] = secrets.token_hex(16)
        self._waiting[ticket] = request, service.total, service.accept(request)
        connection = [field for field in flow.request.headers.fields if field[0].lower() == b"connection"]
        flow.request.headers = http.Headers([(b"Host", b"relay"), (b"Content-Length", b"0"), *connection])
        flow.request.raw_content, flow.request.trailers = b"", None
        self._point(flow, f"/{ticket}")

    def refuse_as_too_large(self, flow: http.HTTPFlow) -> None:
        """mitmproxy would hold the whole body in memory before it sent a refusal of its own."""
        flow.request.headers = http.Headers(host="relay", content_length=flow.request.headers["content-length"])
        flow.request.stream = True
        self._point(flow, f"{self._admin_prefix}/too-large")

    def forget(self, flow: http.HTTPFlow) -> None:
        self._waiting.pop(flow.metadata.get("ticket", ""), None)

    def _point(self, flow: http.HTTPFlow, path: str) -> None:
        flow.request.scheme, flow.request.path = "http", path
        flow.request.data.host, flow.request.data.port = self._address
        if flow.server_conn.via:  # a mitmproxy of the user's has an upstream proxy
            flow.server_conn = Server(address=self._address)

    async def _answer(self, client: web.Request) -> web.StreamResponse:
        if client.match_info["ticket"] not in self._waiting:
            raise web.HTTPNotFound
        request, total, answer = self._waiting.pop(client.match_info["ticket"])
        tallies = (total, request.caller.tally)
        try:
            return await answer(client)
        except (aiohttp.ClientError, TimeoutError) as error:
            if client.transport is None or client.transport.is_closing():
                return web.Response()  # it is the client that has gone
            return self._fail(tallies, client, f"cannot reach {urlsplit(request.url).netloc}: {_cause(error)}")
        except Exception as error:
            logger.exception("A model request failed")
            return self._fail(tallies, client, f"an internal error ({type(error).__name__}); see `bili logs`")

    def _fail(self, tallies: tuple[Tally, ...], client: web.Request, problem: str) -> web.Response:
        report(tallies, [problem])
        if client.writer.output_size:
            cut(client)
        return error_response(502, problem)


async def _too_large(client: web.Request) -> web.Response:
    await client.release()  # most clients read nothing until they have sent all
    return error_response(413, str(TooLarge()))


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
