"""Tells which launch a request belongs to. A launch id is no secret, so it counts only in the user's own requests."""

import asyncio
import base64
import time
from http import HTTPStatus
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.connection import Client

from bili_mitm.access_tokens.token import PREFIX
from bili_mitm.proxy.addresses import label_in
from bili_mitm.proxy.launches import Caller, Launches
from bili_mitm.proxy.transport.egress import proxy_for
from bili_mitm.proxy.transport.routing import Refusal, target_of

CHALLENGE = {"Proxy-Authenticate": 'Basic realm="bili"', "Connection": "close"}
GRACE_SECONDS = 15.0  # outlasts a launcher's longest pause. An id that is unknown by then is that of an ended launch
POLL_SECONDS = 0.02


class Callers:
    """Kept by connection, because mitmproxy's TLS hooks are told of nothing else."""

    def __init__(self, launches: Launches) -> None:
        self._launches = launches
        self._of_connect: WeakKeyDictionary[Client, str | None] = WeakKeyDictionary()
        self._of_request: WeakKeyDictionary[Client, str | None] = WeakKeyDictionary()

    def of(self, client: Client) -> Caller:
        return self._launches.caller(self._of_request.get(client) or self._of_connect.get(client))

    def read_credentials(self, flow: http.HTTPFlow, *, is_user: bool) -> None:
        """Takes them off the request, as they are meant for this proxy alone."""
        credentials = flow.request.headers.pop("Proxy-Authorization", "")
        known = self._of_connect if flow.request.method == "CONNECT" else self._of_request
        is_in_tunnel = flow.client_conn in self._of_connect
        if is_user and not credentials and not is_in_tunnel and self._must_ask(flow.request):
            raise Refusal(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, "which launch is this?", CHALLENGE)
        known[flow.client_conn] = password_in(credentials) if is_user else None

    def read_path(self, flow: http.HTTPFlow, launch_id: str) -> None:
        self._of_request[flow.client_conn] = launch_id

    def _must_ask(self, request: http.Request) -> bool:
        """git sends its proxy credentials only after a 407. It gets one when they could change its way out."""
        if not request.headers.get("User-Agent", "").startswith("git/"):
            return False
        target = target_of(request)
        own_way = proxy_for(self._launches.caller(None).network, target)
        return any(proxy_for(caller.network, target) != own_way for caller in self._launches.live())


class RestartGrace:
    """An addon that, after a crash, holds an agent's retries until its launcher has registered with the new proxy.

    Served any sooner, a request would go without the user's own proxy and settings.
    """

    def __init__(self, launches: Launches) -> None:
        self._launches = launches
        self._deadline = time.monotonic() + GRACE_SECONDS

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        named = label_in(flow.request.path) or password_in(flow.request.headers.get("Proxy-Authorization", ""))
        if named and not named.startswith(PREFIX):
            while named not in self._launches and time.monotonic() < self._deadline:
                await asyncio.sleep(POLL_SECONDS)

    http_connect = requestheaders


def password_in(credentials: str) -> str:
    """The launch id or the token in `http://bili:…@`."""
    try:
        user, _, password = base64.b64decode(credentials.partition(" ")[2]).decode().partition(":")
    except ValueError:
        return ""
    return password if user == "bili" else ""
