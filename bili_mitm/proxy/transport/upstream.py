"""The HTTP client that takes model requests to the provider."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from bili_mitm.daemon.launch import Network
from bili_mitm.proxy.addresses import Target
from bili_mitm.proxy.transport.destinations import Destinations
from bili_mitm.proxy.transport.egress import proxy_for
from bili_mitm.proxy.transport.trust import Trust

# RFC 9110, 7.6.1. The proxy has already answered an `Expect`, and `Host` follows from the URL.
HOP_BY_HOP = {"connection", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
DECODABLE = {"identity", *aiohttp.ClientRequest.DEFAULT_HEADERS[aiohttp.hdrs.ACCEPT_ENCODING].split(", ")}
CONNECT_SECONDS = 30
HEADER_BYTES = 64 * 1024
SLICE_BYTES = 256 * 1024

type Sign = Callable[[str, CIMultiDict[str], bytes], Awaitable[None]]  # changes the headers for this URL and body


def is_for_bili(header: str) -> bool:
    return header.lower().startswith(("x-bili-", "x-acp-", "proxy-"))


class Upstream:
    def __init__(self, destinations: Destinations) -> None:
        # Not `create_default_context`: since Python 3.13 it rejects many a company's CA that the agents accept.
        self._trust = Trust(lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        self._destinations = destinations
        self._users = _session()
        # Token holders share no connection with the user. The user's own proxy may be at any address.
        self._holders_direct, self._holders_proxied = _session(destinations), _session()

    async def send(
        self,
        network: Network,
        target: Target,
        client_headers: Iterable[tuple[str, str]],
        sign: Sign | None,
        body: bytes,
        changes: Mapping[str, str | None],
        url: str = "",
        *,
        has_token: bool = False,
    ) -> aiohttp.ClientResponse:
        """With its first four arguments bound, this is a `forwarding.Send`."""
        address, proxy, session = URL(url or target.url, encoded=True), proxy_for(network, target), self._users
        if has_token:
            await self._destinations.check(address.raw_host or "", address.port or 0, is_proxied=bool(proxy))
            session = self._holders_proxied if proxy else self._holders_direct
        headers = _outgoing(client_headers, {**changes, "Content-Length": str(len(body))})
        if sign:
            headers["Host"] = target.authority
            await sign(url or target.url, headers, body)
        if proxy and target.scheme == "http":  # there is no CONNECT to carry the credentials
            headers.update(proxy.headers)
        uses_tls = "https" in (target.scheme, proxy and proxy.address.scheme)
        return await session.post(
            address,
            data=body if len(body) <= SLICE_BYTES else _slices(body),
            headers=headers,
            allow_redirects=False,
            ssl=await self._trust.context(network) if uses_tls else True,
            proxy=proxy.address.origin if proxy else None,
            proxy_headers=proxy.headers if proxy else None,
        )

    async def close(self) -> None:
        for session in (self._users, self._holders_direct, self._holders_proxied):
            await session.close()


def _session(resolver: Destinations | None = None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=50, resolver=resolver),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        max_line_size=HEADER_BYTES,
        max_field_size=HEADER_BYTES,
    )


def _outgoing(client_headers: Iterable[tuple[str, str]], changes: Mapping[str, str | None]) -> CIMultiDict[str]:
    headers = CIMultiDict(client_headers)
    for name, value in changes.items():
        if value is None:
            headers.popall(name, None)
        else:
            headers[next((known for known in headers if known.lower() == name.lower()), name)] = value
    dropped = HOP_BY_HOP | {name.strip() for name in ",".join(headers.getall("connection", ())).lower().split(",")}
    return CIMultiDict(
        (name, _decodable(value) if name.lower() == "accept-encoding" else value)
        for name, value in headers.items()
        if name.lower() not in dropped and not is_for_bili(name)
    )


def _decodable(accept_encoding: str) -> str:
    offers = [offer for offer in accept_encoding.split(",") if offer.partition(";")[0].strip().lower() in DECODABLE]
    return ",".join(offers).strip() or "identity"


async def _slices(body: bytes) -> AsyncIterator[memoryview]:
    """Written at once, a large body would be copied, and encrypted in one go while every other stream waits."""
    view = memoryview(body)
    for start in range(0, len(view), SLICE_BYTES):
        yield view[start : start + SLICE_BYTES]
