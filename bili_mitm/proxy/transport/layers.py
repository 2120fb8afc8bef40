"""Decides, for each connection, what mitmproxy reads and what it only passes along."""

import logging
from collections.abc import Callable

from mitmproxy import tcp
from mitmproxy.connection import Address
from mitmproxy.net.tls import starts_like_tls_record
from mitmproxy.proxy import events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers import ClientTLSLayer, HttpLayer, TCPLayer
from mitmproxy.proxy.layers.http import HTTPMode, RequestHeaders  # type: ignore[attr-defined]
from mitmproxy.proxy.layers.http._upstream_proxy import HttpUpstreamProxy
from mitmproxy.proxy.server_hooks import ServerConnectionHookData
from mitmproxy.utils.human import format_address

logger = logging.getLogger(__name__)

TLS_HANDSHAKE = b"\x16"  # the first byte of a ClientHello, and of no HTTP request


class ProxyPort(HttpLayer):
    """A request with no host in its first line is for the proxy itself.

    mitmproxy would forward it to whatever its Host header names, and no hook can tell the two forms apart.
    """

    def event_to_child(self, child: layer.Layer, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, RequestHeaders) and not event.request.host:
            request = event.request.data
            request.scheme, request.host, request.port = b"http", "localhost", self.context.client.sockname[1]
        return super().event_to_child(child, event)


class ProxiedTunnel(HttpUpstreamProxy):
    """The client has had its 200 by the time the user's proxy refuses, so only the log can say why."""

    def on_handshake_error(self, err: str) -> layer.CommandGenerator[None]:
        logger.warning("No tunnel to %s: %s", format_address(self.conn.address), err)
        return super().on_handshake_error(err)


class NextLayer:
    """Stands in for mitmproxy's addon of this name. Only the CONNECT line counts, never a name inside the tunnel."""

    def __init__(self, is_read: Callable[[Address], bool]) -> None:
        self._is_read = is_read

    def next_layer(self, choice: layer.NextLayer) -> None:
        context = choice.context
        if len(context.layers) == 1 and choice.data_client().startswith(TLS_HANDSHAKE):  # type: ignore[no-untyped-call]
            # A plugin's agent, which sends no key until the port has proved to be bili's.
            choice.layer = ClientTLSLayer(context)
            choice.layer.child_layer = ProxyPort(context, HTTPMode.regular)
        elif len(context.layers) == 1:
            choice.layer = ProxyPort(context, HTTPMode.regular)
        elif not (context.server.address and self._is_read(context.server.address)):
            choice.layer = _tunnel(context)
        elif len(opening := choice.data_client()) >= 3:  # type: ignore[no-untyped-call]
            is_tls = starts_like_tls_record(opening) and not context.client.tls
            context.server.tls |= is_tls
            choice.layer = ClientTLSLayer(context) if is_tls else HttpLayer(context, HTTPMode.transparent)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        if data.client.connected:
            logger.warning("No connection to %s: %s", format_address(data.server.address), data.server.error)

    def tcp_message(self, flow: tcp.TCPFlow) -> None:
        """A WebSocket passes as raw bytes, all of which mitmproxy would keep."""
        flow.messages.clear()


def _tunnel(context: Context) -> layer.Layer:
    if not context.server.via:
        return TCPLayer(context, ignore=True)
    return (ProxiedTunnel.make(context, send_connect=True) / TCPLayer(context, ignore=True))[0]
