"""Keeps the connections that mitmproxy makes for a token's holder to the allowed hosts."""

from http import HTTPStatus
from weakref import WeakKeyDictionary

from aiohttp import ClientConnectionError
from mitmproxy import http
from mitmproxy.connection import Client, Server
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from bili_mitm.proxy.addresses import Target
from bili_mitm.proxy.transport.destinations import Destinations, Forbidden
from bili_mitm.proxy.transport.routing import Refusal

type Endpoint = tuple[str, int]


class HostGuard:
    """An addon. mitmproxy would look a name up again, so it is handed the address that was checked in its place."""

    def __init__(self, destinations: Destinations) -> None:
        self._destinations = destinations
        self._checked: WeakKeyDictionary[Client, dict[Endpoint, list[str]]] = WeakKeyDictionary()
        self._users: WeakKeyDictionary[Client, set[Endpoint]] = WeakKeyDictionary()
        self._names: WeakKeyDictionary[Server, Endpoint] = WeakKeyDictionary()  # of those that are connecting

    async def admit(self, flow: http.HTTPFlow, target: Target, *, is_proxied: bool) -> None:
        """Raises Refusal."""
        client, endpoint = flow.client_conn, (target.host, target.port)
        if flow.request.method != "CONNECT" and not target.path.startswith("/"):  # it would lengthen the URL's host
            raise Refusal(HTTPStatus.BAD_REQUEST, "a request's path must begin with /")
        try:
            addresses = await self._destinations.check(*endpoint, is_proxied=is_proxied)
        except Forbidden as error:
            raise Refusal(HTTPStatus.FORBIDDEN, str(error)) from None
        except ClientConnectionError as error:
            raise Refusal(HTTPStatus.BAD_GATEWAY, f"cannot reach {target.authority}: {error}") from None
        if endpoint in self._users.get(client, ()):
            again = {"Retry-After": "0", "Connection": "close"}
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "send this request on a new connection", again)
        self._checked.setdefault(client, {})[endpoint] = addresses
        if flow.request.method != "CONNECT":
            _name_only(flow, target)

    def note_users(self, client: Client, target: Target) -> None:
        """mitmproxy keeps a pool for each client, and a load balancer sends many people's requests as one client."""
        self._users.setdefault(client, set()).add((target.host, target.port))

    def server_connect(self, data: ServerConnectionHookData) -> None:
        assert data.server.address
        host, port = data.server.address
        if addresses := self._addresses(data.client, host, port):
            self._names[data.server], data.server.address = (host, port), (addresses[0], port)

    def server_connected(self, data: ServerConnectionHookData) -> None:
        """The pool knows a connection by its name, which mitmproxy's own setter refuses to change once it is open."""
        if endpoint := self._names.pop(data.server, None):
            object.__setattr__(data.server, "address", endpoint)

    def server_connect_error(self, data: ServerConnectionHookData) -> None:
        """The client's retry goes to the name's next address."""
        if endpoint := self._names.pop(data.server, None):
            addresses = self._addresses(data.client, *endpoint)
            addresses.sort(key=lambda address: (address, endpoint[1]) == data.server.address)
            data.server.address = endpoint

    def _addresses(self, client: Client, host: str, port: int) -> list[str]:
        return self._checked.get(client, {}).get((host.lower(), port), [])


def _name_only(flow: http.HTTPFlow, target: Target) -> None:
    """One server may stand for many hosts, and choose among them by the Host header or by TLS's server name."""
    request = flow.request
    named = {name.lower() for name in (*request.headers.get_all("Host"), request.authority) if name}
    if named - {target.authority, f"{target.authority}:{target.port}"}:
        request.host_header = target.authority
    flow.client_conn.sni = None  # which mitmproxy would pass on, in a tunnel
