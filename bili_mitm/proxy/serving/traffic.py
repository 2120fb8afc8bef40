"""What the proxy's connections are doing, which tells when it may stop, and which of them are idle strangers."""

import asyncio
import time
from dataclasses import dataclass, field
from weakref import WeakSet

from mitmproxy import http
from mitmproxy.addons.proxyserver import Proxyserver
from mitmproxy.connection import Client
from mitmproxy.proxy.server import ConnectionHandler

from bili_mitm.proxy.access.gate import ANONYMOUS

# How long a connection with no request in flight must have been silent to count as idle, in seconds.
AFTER_CONNECTING = 1.0  # its first request may be on the way
AFTER_REPLY = 0.03  # mitmproxy sends a reply's last bytes after the hook that ends it
IN_TUNNEL = 5.0  # bili cannot tell where a request ends in a tunnel or a WebSocket

STRANGER_SECONDS = 60  # for which a connection may go without a request, until one has been let in on it


@dataclass
class _Connection:
    flows: set[str] = field(default_factory=set)  # the ids of the requests in flight
    is_tunnel: bool = False
    silence: float = AFTER_CONNECTING
    is_stranger: bool = True
    expiry: asyncio.TimerHandle | None = None


class Traffic:
    """An addon, ahead of all that can hold a request up."""

    def __init__(self, server: Proxyserver) -> None:
        self.is_draining = False
        self.last_use = time.monotonic()
        self._server = server
        self._open: dict[Client, _Connection] = {}
        self._sockets: WeakSet[asyncio.WriteTransport] = WeakSet()

    @property
    def connections(self) -> int:
        return len(self._open)

    @property
    def requests(self) -> int:
        """How many are in flight."""
        return sum(len(connection.flows) for connection in self._open.values())

    @property
    def has_tunnels(self) -> bool:
        return any(connection.is_tunnel for connection in self._open.values())

    def client_connected(self, client: Client) -> None:
        self._open[client] = _Connection()
        self._renew_expiry(client)

    def client_disconnected(self, client: Client) -> None:
        if (connection := self._open.pop(client)).flows or connection.is_tunnel:
            self.last_use = time.monotonic()
        if connection.expiry:
            connection.expiry.cancel()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if connection := self._open.get(flow.client_conn):
            connection.flows.add(flow.id)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if connection := self._open.get(flow.client_conn):
            connection.is_stranger = False  # or else it is about to be refused and closed

    def http_connected(self, flow: http.HTTPFlow) -> None:
        if flow.metadata.get("is_tunnel"):
            self._note_tunnel(flow.client_conn)

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        if flow.response.status_code == 101:
            self._note_tunnel(flow.client_conn)
        elif self.is_draining and flow.request.is_http11:
            flow.response.headers["Connection"] = "close"  # or the next request might meet the connection closing

    def response(self, flow: http.HTTPFlow) -> None:
        if connection := self._open.get(flow.client_conn):
            connection.flows.discard(flow.id)
            connection.silence = IN_TUNNEL if connection.is_tunnel else AFTER_REPLY
            connection.is_stranger &= flow.metadata.get("tenant", ANONYMOUS) == ANONYMOUS
            self._renew_expiry(flow.client_conn)
        self.last_use = time.monotonic()

    error = response

    def _renew_expiry(self, client: Client) -> None:
        """Bytes that trickle in do not put it off. Only a reply does."""
        if (connection := self._open[client]).expiry:
            connection.expiry.cancel()
        if connection.is_stranger:
            connection.expiry = asyncio.get_running_loop().call_later(STRANGER_SECONDS, self._expire, client)

    def _expire(self, client: Client) -> None:
        if (connection := self._open[client]).is_stranger and not connection.flows:
            _close(self._server.connections[client.id])

    def _note_tunnel(self, client: Client) -> None:
        if connection := self._open.get(client):
            connection.is_tunnel, connection.silence = True, IN_TUNNEL

    def keep(self, writer: asyncio.StreamWriter) -> None:
        """mitmproxy forgets a connection that it closes, though the end of a reply may still wait to be read."""
        self._sockets.add(writer.transport)

    def close_idle(self) -> bool:
        """Whether any connection is left."""
        for handler in list(self._server.connections.values()):
            connection = self._open.get(handler.client)
            silent_for = time.time() - handler.timeout_watchdog.last_activity
            if connection and not connection.flows and silent_for > connection.silence:
                _close(handler)
        return any(not each.is_closing() or each.get_write_buffer_size() for each in self._sockets)


def _close(handler: ConnectionHandler) -> None:
    if (io := handler.transports.get(handler.client)) and io.handler:
        handler.close_connection(handler.client)
