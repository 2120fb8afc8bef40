"""Keeps the connections that mitmproxy makes for a token's holder to the allowed hosts."""

import logging
from http import HTTPStatus
from typing import Self
from weakref import WeakKeyDictionary

from aiohttp import ClientConnectionError
from mitmproxy import http
from mitmproxy.connection import Client, Server
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.layers.tls import parse_client_hello
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from bili_mitm.proxy.addresses import Target
from bili_mitm.proxy.transport.destinations import Destinations, Forbidden
from bili_mitm.proxy.transport.layers import TLS_HANDSHAKE
from bili_mitm.proxy.transport.routing import Refusal

logger = logging.getLogger(__name__)

HELLO_BYTES = 64 * 1024


class CheckedHost(str):
    """A host's name with the addresses that were checked for it. It equals no plain name.

    mitmproxy pools a client's connections by name, and a load balancer sends many people's requests as one client. So
    this keeps a holder off the user's connections. It also keeps mitmproxy from passing on a tunnel's TLS server name.
    """

    addresses: list[str]

    def __new__(cls, name: str, addresses: list[str]) -> Self:
        host = super().__new__(cls, name)
        host.addresses = addresses
        return host

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CheckedHost) and super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class HostGuard:
    """An addon. mitmproxy would look a name up again, so it is handed the address that was checked in its place."""

    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self._connecting: WeakKeyDictionary[Server, tuple[CheckedHost, int]] = WeakKeyDictionary()
        self._tunnels: WeakKeyDictionary[Client, tuple[CheckedHost, int]] = WeakKeyDictionary()  # that pass unread

    async def admit(self, flow: http.HTTPFlow, target: Target, *, is_proxied: bool) -> None:
        """Raises Refusal."""
        request = flow.request
        if request.method != "CONNECT" and not target.path.startswith("/"):  # it would lengthen the URL's host
            raise Refusal(HTTPStatus.BAD_REQUEST, "a request's path must begin with /")
        try:
            flow.metadata["addresses"] = await self._destinations.check(target.host, target.port, is_proxied=is_proxied)
        except Forbidden as error:
            raise Refusal(HTTPStatus.FORBIDDEN, str(error)) from None
        except ClientConnectionError as error:
            raise Refusal(HTTPStatus.BAD_GATEWAY, f"cannot reach {target.authority}: {error}") from None
        if request.method == "CONNECT":
            self._tunnels[flow.client_conn] = pin(flow), target.port
        elif _hosts_named(request) - {target.authority, f"{target.authority}:{target.port}"}:
            # One server may stand for many hosts. In HTTP/1 a whole URL in the first line would override the header.
            request.authority, request.host_header = "", target.authority

    def next_layer(self, choice: layer.NextLayer) -> None:
        """Of a tunnel that passes unread, only the server name in its TLS handshake can be checked."""
        client, opening = choice.context.client, choice.data_client()  # type: ignore[no-untyped-call]
        if client not in self._tunnels or not opening.startswith(TLS_HANDSHAKE):
            return
        try:
            hello = parse_client_hello(opening)
        except ValueError:
            choice.layer = _Closing(choice.context)
            return
        host, port = self._tunnels[client]
        if not hello:
            choice.layer = None if len(opening) < HELLO_BYTES else _Closing(choice.context)  # None waits for the rest
        elif hello.sni and not self._destinations.allows_at(hello.sni, port, host.addresses):
            logger.warning("Closed a tunnel to %s: %s", host, Forbidden(hello.sni, port))
            choice.layer = _Closing(choice.context)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        assert data.server.address
        host, port = data.server.address
        if isinstance(host, CheckedHost) and host.addresses:
            self._connecting[data.server], data.server.address = (host, port), (host.addresses[0], port)

    def server_connected(self, data: ServerConnectionHookData) -> None:
        """The pool needs the name back, and mitmproxy's own setter refuses an open connection."""
        if named := self._connecting.pop(data.server, None):
            object.__setattr__(data.server, "address", named)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        """The client's retry goes to the name's next address."""
        if named := self._connecting.pop(data.server, None):
            host, port = named
            host.addresses.sort(key=lambda address: (address, port) == data.server.address)
            data.server.address = named


def pin(flow: http.HTTPFlow) -> CheckedHost:
    """Bind a flow that `admit` has passed to its addresses, once its next hop is set."""
    host = flow.request.data.host = CheckedHost(flow.request.host, flow.metadata["addresses"])
    return host


def _hosts_named(request: http.Request) -> set[str]:
    return {name.lower() for name in (*request.headers.get_all("Host"), request.authority) if name}


class _Closing(layer.Layer):
    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if isinstance(event, events.Start):
            yield commands.CloseConnection(self.context.client)
