"""Decides, for each connection, what mitmproxy reads and what it only passes along."""

import json
import logging
from collections.abc import Callable
from ipaddress import ip_address

from mitmproxy import http, tcp
from mitmproxy.connection import Address
from mitmproxy.net.http.http1 import assemble_response
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import ClientTLSLayer, HttpLayer, TCPLayer
from mitmproxy.proxy.layers.http import Http1Server, HTTPMode, HttpStream, RequestData, RequestHeaders  # type: ignore[attr-defined]
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.server_hooks import ServerConnectionHookData
from mitmproxy.utils.human import format_address

from bili_mitm.proxy.transport import bodies
from bili_mitm.proxy.transport.forwarding import error_body

logger = logging.getLogger(__name__)

TLS_HANDSHAKE = b"\x16"  # the first byte of a ClientHello, and of no HTTP request
HEAD_BYTES = 256 * 1024  # of a request's first line and headers


class BoundedHttp(HttpLayer):
    """mitmproxy would keep all of a model request that states no length. The addon refuses one that is cut off here."""

    def event_to_child(self, child: layer.Layer, event: events.Event) -> layer.CommandGenerator[None]:
        if not (isinstance(event, RequestData) and isinstance(child, HttpStream) and _is_too_large(child)):
            yield from super().event_to_child(child, event)


class ProxyPort(BoundedHttp):
    """A request with no host in its first line is for the proxy itself.

    mitmproxy would forward it to whatever its Host header names, and no hook can tell the two forms apart.
    It would also keep a stranger's headers in memory, however long they grew.
    """

    def event_to_child(self, child: layer.Layer, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, RequestHeaders) and not event.request.host:
            request = event.request.data
            request.scheme, request.host, request.port = b"http", "localhost", self.context.client.sockname[1]
        yield from super().event_to_child(child, event)
        if isinstance(child, Http1Server) and child.state == child.read_headers and len(child.buf) > HEAD_BYTES:
            yield commands.CloseConnection(self.context.client)


class TlsOnly(layer.Layer):
    """Answers plain HTTP from beyond loopback, on a port that has TLS."""

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.Start):
            body = json.dumps(error_body(400, "this port takes only TLS. Write https:// in the proxy's URL"))
            answer = http.Response.make(400, body, {"Content-Type": "application/json", "Connection": "close"})
            yield commands.SendData(self.context.client, assemble_response(answer))  # type: ignore[no-untyped-call]
            yield commands.CloseConnection(self.context.client)


class ProxiedTunnel(HttpUpstreamProxy):
    """The client has had its 200 by the time the user's proxy refuses, so only the log can say why."""

    def on_handshake_error(self, err: str) -> layer.CommandGenerator[None]:
        logger.warning("No tunnel to %s: %s", format_address(self.conn.address), err)
        return super().on_handshake_error(err)


class NextLayer:
    """Stands in for mitmproxy's addon of this name. Only the CONNECT line counts, never a name inside the tunnel."""

    def __init__(self, is_read: Callable[[Address], bool], *, needs_tls: bool) -> None:
        self._is_read = is_read
        self._needs_tls = needs_tls

    def next_layer(self, choice: layer.NextLayer) -> None:
        context = choice.context
        if len(context.layers) == 1 and choice.data_client().startswith(TLS_HANDSHAKE):  # type: ignore[no-untyped-call]
            # Without an operator's certificate: a plugin's agent, which wants proof that the port is bili's.
            choice.layer = ClientTLSLayer(context)
            choice.layer.child_layer = ProxyPort(context, HTTPMode.regular)
        elif len(context.layers) == 1:
            is_refused = self._needs_tls and not ip_address(context.client.peername[0]).is_loopback
            choice.layer = TlsOnly(context) if is_refused else ProxyPort(context, HTTPMode.regular)
        elif not (context.server.address and self._is_read(context.server.address)):
            choice.layer = _tunnel(context)
        elif len(opening := choice.data_client()) >= 3:  # type: ignore[no-untyped-call]
            is_tls = starts_like_tls_record(opening) and not isinstance(context.layers[-1], ClientTLSLayer)
            context.server.tls |= is_tls
            choice.layer = ClientTLSLayer(context) if is_tls else BoundedHttp(context, HTTPMode.transparent)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        if data.client.connected:
            logger.warning("No connection to %s: %s", format_address(data.server.address), data.server.error)

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        """A WebSocket passes as raw bytes, all of which mitmproxy would keep."""
        flow.messages.clear()


def _is_too_large(stream: HttpStream) -> bool:
    return len(stream.request_body_buf) > bodies.MOST_BYTES and "model_request" in stream.flow.metadata


def _tunnel(context: Context) -> layer.Layer:
    if not context.server.via:
        return TCPLayer(context, ignore=True)
    return (ProxiedTunnel.make(context, send_connect=True) / TCPLayer(context, ignore=True))[0]
