"""Decides who may use the proxy, and so whose archive a request reaches.

A token or the proxy's secret gets in from anywhere. With neither, only the user's own programs do, on loopback. A load
balancer on this machine looks like one of those. So once there are tokens, a request must not say that it was
forwarded, and on a gateway it must also name its launch.
"""

import asyncio
import ipaddress
import logging
import re
import secrets
from http import HTTPStatus
from weakref import WeakKeyDictionary

from mitmproxy import http
from mitmproxy.connection import Client

from bili_mitm.access_tokens.token import PREFIX
from bili_mitm.location import USER
from bili_mitm.proxy.access.callers import CHALLENGE, password_in
from bili_mitm.proxy.access.holders import CannotTell, Holders
from bili_mitm.proxy.access.peers import Peers
from bili_mitm.proxy.addresses import OwnAddress, is_for_display, label_in
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.page import PAGE_PATH
from bili_mitm.proxy.transport.routing import Refusal

logger = logging.getLogger(__name__)

NEEDS_TOKEN = (
    "this proxy needs a valid token, which `bili token add NAME` prints for the user who runs it. Send it as "
    "/bili/~TOKEN/<URL>, in the header x-bili-token, or as the proxy password of the user `bili`"
)
OR_TRUST = ". If nothing on its machine forwards to it, gateway.trustLoopback lets that user's programs in without one"
CANNOT_TELL = "the proxy cannot read its tokens just now"
ANONYMOUS = "(anonymous)"  # gets the page's own files, which hold no data, and the routes that ask for the page's key
FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip")
RANDOM_ID = re.compile(r"[0-9a-f]{32}")  # a launcher's; the labels of plugins and of `bili env` can be guessed


class Gate:
    def __init__(
        self, own: OwnAddress, secret: str, holders: Holders, launches: Launches, *, trusts_loopback: bool
    ) -> None:
        self._own = own
        self._secret = secret.encode()
        self._holders = holders
        self._launches = launches
        self._trusts_loopback = trusts_loopback
        self._peers = Peers()
        self._is_blind = own.is_loopback and not self._peers.can_tell()
        self._is_user: WeakKeyDictionary[Client, bool] = WeakKeyDictionary()
        self._tunnels: WeakKeyDictionary[Client, str] = WeakKeyDictionary()  # each with its token or launch id
        self._launch_ids: set[str] = set()  # what an agent has started may outlive its launch
        if self._is_blind:
            logger.warning("This system does not say whose a connection is, so its other users can use the proxy")

    async def knows_tokens(self) -> bool:
        await self._holders.any_made()  # which waits for the first attempt to read them
        return self._holders.can_tell

    async def admit(self, flow: http.HTTPFlow) -> str:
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
        )
        token = next((text for text in (*offered, bearer) if text.startswith(PREFIX)), "")
        label = next(filter(None, offered), "")
        is_for_page = is_admin and not token and bool(PAGE_PATH.fullmatch(request.path))
        try:
            if token:
                tenant = await self._holders.holder(token)
            else:
                has_secret = secrets.compare_digest(bearer.encode(errors="replace"), self._secret)
                tenant = USER if has_secret or await self._needs_no_token(flow, label, is_own=is_own) else None
        except CannotTell:
            if not is_for_page:
                raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, CANNOT_TELL, {"Retry-After": "1"}) from None
            tenant = None
        if tenant is None and is_for_page:
            tenant = ANONYMOUS
        if tenant is None:
            reason = NEEDS_TOKEN + (OR_TRUST if self._own.is_loopback and not (token or self._trusts_loopback) else "")
            if is_own or client in self._tunnels:
                raise Refusal(HTTPStatus.UNAUTHORIZED, reason, {"Connection": "close"})
            raise Refusal(HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, reason, CHALLENGE)
        if is_own:
            self._keep_pages_out(request, any_name=bool(token) or tenant == ANONYMOUS, is_admin=is_admin)
        if request.method == "CONNECT":
            self._tunnels[client] = token or label
        return tenant

    async def is_user(self, client: Client) -> bool:
        """Whether a process of the user's holds the connection. On some systems the answer takes a while."""
        if self._is_blind:  # a mitmproxy of the user's may listen beyond loopback too
            return ipaddress.ip_address(client.peername[0]).is_loopback
        if self._own.is_loopback and client not in self._is_user:
            ends, has_tokens = (client.peername[:2], client.sockname[:2]), await self._holders.any_made()
            self._is_user[client] = await asyncio.to_thread(self._peers.is_user, *ends, unless_proxy=has_tokens)
        return self._is_user.get(client, False)

    async def takes_plugin(self, client: Client) -> bool:
        """Whether a plugin's label counts on this connection. A stranger's must not make the proxy start a launch."""
        return (self._trusts_loopback or not await self._holders.any_made()) and await self.is_user(client)

    async def _needs_no_token(self, flow: http.HTTPFlow, label: str, *, is_own: bool) -> bool:
        """Raises CannotTell."""
        if not self._own.is_loopback:
            return False
        is_forwarded = is_own and any(name in flow.request.headers for name in FORWARDED)
        is_harmless = is_own and flow.request.path == "/__bili/health"
        if is_forwarded or not (self._trusts_loopback or is_harmless or self._is_launch(label)):
            has_tokens = await self._holders.any_made()
            if not self._holders.can_tell and (has_tokens or is_forwarded):
                raise CannotTell
            if has_tokens:
                return False
        return await self.is_user(flow.client_conn)

    def _is_launch(self, label: str) -> bool:
        if label in self._launches and RANDOM_ID.fullmatch(label):
            self._launch_ids.add(label)
        return label in self._launch_ids

    def _keep_pages_out(self, request: http.Request, *, any_name: bool, is_admin: bool) -> None:
        is_link = request.path == "/__bili/" and request.headers.get("sec-fetch-dest") == "document"
        if self._own.is_foreign(request.headers, any_name=any_name, is_link=is_link):
            raise Refusal(HTTPStatus.FORBIDDEN, "web pages may not use this proxy; call it as 127.0.0.1 or localhost")
        if is_admin or not is_for_display(request.headers):
            return
        if request.path in ("/", "/__bili"):
            raise Refusal(HTTPStatus.FOUND, "bili's page is at /__bili/", {"Location": "/__bili/"})
        # Under /bili/<URL>, another site's page would have the origin of bili's own, and could read its key.
        raise Refusal(HTTPStatus.FORBIDDEN, "a browser may not open a URL through this proxy")
