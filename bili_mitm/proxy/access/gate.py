"""Decides who may use the proxy, and so whose archive a request reaches.

On loopback, the user's own programs need nothing and everyone else needs a token. On any other address everyone
needs one, since a forwarder on this machine would make a stranger look like the user.
"""

import asyncio
import ipaddress
import logging
import secrets
from http import HTTPStatus
from weakref import WeakKeyDictionary, WeakSet

from mitmproxy import http
from mitmproxy.connection import Client

from bili_mitm.daemon import access_tokens
from bili_mitm.proxy.access.callers import CHALLENGE, password_in
from bili_mitm.proxy.access.peers import Peers
from bili_mitm.proxy.addresses import OwnAddress, is_for_display, label_in
from bili_mitm.proxy.page import FILE_PATH
from bili_mitm.proxy.transport.routing import Refusal
from bili_mitm.proxy.turns.services import USER

logger = logging.getLogger(__name__)

NEEDS_TOKEN = (
    "this proxy needs a valid token, which `bili token add NAME` prints for the user who runs it. Send it as "
    "/bili/~TOKEN/<URL>, in the header x-bili-token, or as the proxy password"
)
ANONYMOUS = "(anonymous)"  # gets the page's own files, which hold no data, so that the page can ask for a token


class Gate:
    """An addon."""

    def __init__(self, own: OwnAddress, secret: str) -> None:
        self._own = own
        self._secret = secret.encode()
        self._peers = Peers()
        self._is_blind = own.is_loopback and not self._peers.can_tell()
        self._users: WeakSet[Client] = WeakSet()
        self._tunnels: WeakKeyDictionary[Client, str] = WeakKeyDictionary()  # each with the token that opened it
        if self._is_blind:
            logger.warning("This system does not say whose a connection is, so its other users can use the proxy")

    async def client_connected(self, client: Client) -> None:
        ends = client.peername[:2], client.sockname[:2]
        if self._is_blind:  # a mitmproxy of the user's may listen beyond loopback too
            is_user = ipaddress.ip_address(client.peername[0]).is_loopback
        else:
            is_user = self._own.is_loopback and await asyncio.to_thread(self._peers.is_user, *ends)
        if is_user:
            self._users.add(client)

    def is_user(self, client: Client) -> bool:
        return client in self._users

    def admit(self, flow: http.HTTPFlow) -> str:
        """The name of the request's token, USER or ANONYMOUS. Raises Refusal."""
        request, client = flow.request, flow.client_conn
        is_own = request.method != "CONNECT" and self._own.matches(request.host, request.port)
        # On any other route, `Authorization` is the provider's.
        is_admin = is_own and request.path.startswith("/__bili/")
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ") if is_admin else ""
        offered = (
            self._tunnels.get(client, ""),
            password_in(request.headers.get("Proxy-Authorization", "")),
            request.headers.pop("x-bili-token", ""),
            label_in(request.path) if is_own else "",
            bearer,
        )
        if token := next((text for text in offered if text.startswith(access_tokens.PREFIX)), ""):
            tenant = access_tokens.holder(token)
        else:
            has_secret = secrets.compare_digest(bearer.encode(errors="replace"), self._secret)
            tenant = USER if self.is_user(client) or has_secret else None
        if tenant is None and is_admin and request.method == "GET" and FILE_PATH.fullmatch(request.path):
            tenant = ANONYMOUS
        if tenant is None:
            if is_own or client in self._tunnels:
                raise Refusal(HTTPStatus.UNAUTHORIZED, NEEDS_TOKEN, {"Connection": "close"})
            raise Refusal(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, NEEDS_TOKEN, CHALLENGE)
        if is_own:
            self._keep_pages_out(request, any_name=bool(token) or tenant == ANONYMOUS, is_admin=is_admin)
        if request.method == "CONNECT":
            self._tunnels[client] = token
        return tenant

    def _keep_pages_out(self, request: http.Request, *, any_name: bool, is_admin: bool) -> None:
        if self._own.is_foreign(request.headers, any_name=any_name):
            raise Refusal(HTTPStatus.FORBIDDEN, "web pages may not use this proxy; call it as 127.0.0.1 or localhost")
        if is_admin or not is_for_display(request.headers):
            return
        if request.path in ("/", "/__bili"):
            raise Refusal(HTTPStatus.FOUND, "bili's page is at /__bili/", {"Location": "/__bili/"})
        # Under /bili/<URL>, another site's page would have the origin of bili's own, and could read its key.
        raise Refusal(HTTPStatus.FORBIDDEN, "a browser may not open a URL through this proxy")
