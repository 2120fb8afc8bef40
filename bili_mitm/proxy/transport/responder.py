"""Streams a response to a mitmproxy flow from a coroutine.

A hook can only set a whole response, and a stream callback cannot await. So the flow is given a server connection that
has no socket. mitmproxy's HTTP layer sends the request there, and takes the response's events from there as from any
server: it runs the hooks, frames them for the client's protocol and encrypts them.
"""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from aiohttp import web
from mitmproxy import ctx, http
from mitmproxy.connection import ConnectionState, Server
from mitmproxy.net.http import http1
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import HttpLayer, HttpStream
from mitmproxy.proxy.layers.http._base import HttpConnection, HttpEvent, ReceiveHttp
from mitmproxy.proxy.layers.http._events import (
    ErrorCode,
    RequestHeaders,
    ResponseData,
    ResponseEndOfMessage,
    ResponseHeaders,
    ResponseProtocolError,
)
from mitmproxy.proxy.server import ConnectionHandler

ADDRESS = ("bili.invalid", 0)  # of the connection without a socket
BODILESS = (204, 304)

type Handler = Callable[[Responder], Awaitable[web.StreamResponse]]  # returns the response, begun or whole
type Route = list[tuple[HttpLayer, HttpStream]]  # to a flow: through each CONNECT around it, and then its own stream


class Responder:
    """The way back to the client of one request. aiohttp's responses serve to describe what is sent."""

    def __init__(self, flow: http.HTTPFlow, on_request: Callable[["Responder"], None]) -> None:
        """Call from a hook of the request. `on_request` is called once every addon has let the request go.

        Raises LookupError if the client is no longer connected.
        """
        self._handler: ConnectionHandler = ctx.master.addons.get("proxyserver").connections[flow.client_conn.id]  # type: ignore[no-untyped-call]
        if not (route := _route_to(flow, self._handler.layer)):
            raise LookupError(flow.id)
        self._request, self._stream_id = flow.request, route[-1][1].stream_id
        self.has_begun = self.has_ended = self._is_cut = False
        server = _server_on(route)
        server.waiting[self._stream_id] = lambda: on_request(self)
        flow.server_conn = self._connection = server.context.server
        flow.request.scheme, (flow.request.data.host, flow.request.data.port) = "http", ADDRESS

    async def begin(self, response: web.StreamResponse, length: int | None = None) -> None:
        """Send the status and the headers."""
        request, fields = self._request, [*response.headers.items()]
        if length is not None and response.status not in BODILESS:
            fields.append(("Content-Length", str(length)))
        elif request.is_http11 and response.status not in BODILESS:
            fields.append(("Transfer-Encoding", "chunked"))
        if not request.is_http2 and http1.connection_close(request.http_version, request.headers):  # type: ignore[no-untyped-call]
            fields.append(("Connection", "close"))
        raw = tuple((_raw(name), _raw(value)) for name, value in fields)
        head = http.Response(b"HTTP/1.1", response.status, _raw(response.reason), raw, None, None, time.time(), None)
        self.has_begun = True
        await self._send(ResponseHeaders(self._stream_id, head))

    async def write(self, data: bytes) -> None:
        """Waits while the client is behind with its reading."""
        if data:  # an empty chunk would end a chunked body
            await self._send(ResponseData(self._stream_id, data))
            await self._handler.drain_writers()  # type: ignore[no-untyped-call]

    def cut(self) -> None:
        """Have a stream that has begun end without its last chunk, as the provider ended bili's."""
        self._is_cut = self.has_begun

    async def end(self, response: web.StreamResponse) -> None:
        """End the stream that has begun, or else send this response whole."""
        if not self.has_begun:
            body = response.body if isinstance(response, web.Response) and isinstance(response.body, bytes) else b""
            await self.begin(response, len(body))
            await self.write(b"" if self._request.method == "HEAD" else body)
        self.has_ended = True
        broken = ResponseProtocolError(self._stream_id, "the reply broke off", ErrorCode.GENERIC_SERVER_ERROR)
        await self._send(broken if self._is_cut else ResponseEndOfMessage(self._stream_id))

    async def _send(self, event: HttpEvent) -> None:
        await self._handler.server_event(_Answered(self._connection, event))


@dataclass
class _Answered(events.ConnectionEvent):
    event: HttpEvent


class _SocketlessServer(HttpConnection):
    """The layer at the far end of that connection. One serves all the requests of a client's connection."""

    def __init__(self, context: Context) -> None:
        # With the client's ALPN, mitmproxy lets the streams of HTTP/2 share it.
        context.server = Server(address=ADDRESS, alpn=context.client.alpn)
        context.server.state = ConnectionState.OPEN
        super().__init__(context, context.server)
        self.waiting: dict[int, Callable[[], None]] = {}  # by stream

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, _Answered):
            yield ReceiveHttp(event.event)
        elif isinstance(event, RequestHeaders):
            self.waiting.pop(event.stream_id)()


def _route_to(flow: http.HTTPFlow, above: layer.Layer) -> Route:
    """Empty if the flow is not beneath this layer."""
    layers = above.context.layers
    for parent in (each for each in layers[layers.index(above) + 1 :] if isinstance(each, HttpLayer)):
        for stream in parent.streams.values():
            if stream.flow is flow:
                return [(parent, stream)]
            if within := _route_to(flow, stream):
                return [(parent, stream), *within]
    return []


def _server_on(route: Route) -> _SocketlessServer:
    *tunnels, (innermost, _) = route
    for known in innermost.connections.values():
        if isinstance(known, _SocketlessServer):
            return known
    server = _SocketlessServer(innermost.context.fork())
    for outer, child in [*tunnels, (innermost, server)]:
        outer.connections[server.conn] = child  # by which each layer passes the connection's events inward
    return server


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
