"""Looks up the hosts that token holders ask for, and gives out only the addresses that the config allows them.

Their connections go to these very addresses, so a name cannot be checked at one address and then reached at another.
"""

import asyncio
import socket
from collections.abc import Collection, Iterable, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import psutil
from aiohttp import ClientConnectionError
from aiohttp.abc import AbstractResolver, ResolveResult
from cachetools import TTLCache

from bili_mitm.config.allowed_hosts import Address, AllowedHosts, address_in, is_name
from bili_mitm.config.hosts import PROVIDER_HOSTS

REMEMBERED_HOSTS, REMEMBERED_SECONDS = 4096, 30
LOOKUP_THREADS = 32  # apart from the event loop's own, which slow name servers could otherwise fill


class Forbidden(ClientConnectionError):
    """A token's holder may not reach this host."""

    def __init__(self, host: str, port: int) -> None:
        super().__init__(
            f"a token may not reach port {port} of {host} through this proxy. "
            "Its operator can name the host in gateway.allowedHosts in the config"
        )


class Destinations(AbstractResolver):
    """It is also the resolver of aiohttp's connections for token holders."""

    def __init__(self, entries: Iterable[str], own_ports: Collection[int]) -> None:
        self._entries = entries
        self._own_ports = own_ports
        self._threads = ThreadPoolExecutor(LOOKUP_THREADS, thread_name_prefix="lookup")
        self._known: MutableMapping[tuple[str, int], asyncio.Future[list[str]]]
        self._known = TTLCache(REMEMBERED_HOSTS, REMEMBERED_SECONDS)

    async def check(self, host: str, port: int, *, is_proxied: bool) -> list[str]:
        """The addresses to connect to, or none if the user's own proxy will find them.

        Raises Forbidden, or ClientConnectionError for a name that has no address.
        """
        if is_proxied:
            addresses, is_allowed = [], self.allows_at(host, port, [])
        else:
            addresses = await self._addresses(host, port) if self._allowed.may_allow(host, port) else []
            is_allowed = bool(addresses)
        if not is_allowed:
            raise Forbidden(host, port)
        return addresses

    def allows_at(self, host: str, port: int, addresses: Collection[str]) -> bool:
        """Whether a host may be asked for at all of these addresses or, with none, through the user's own proxy."""
        if not addresses:
            return self._allowed.allows_through_proxy(host, port, PROVIDER_HOSTS)
        return all(self._allowed.allows(host, port, address) for address in addresses)

    async def resolve(self, host: str, port: int = 0, family: int = socket.AF_INET) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in await self.check(host, port, is_proxied=False)
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _addresses(self, host: str, port: int) -> list[str]:
        if not (lookup := self._known.get((host, port))):
            lookup = self._known[host, port] = asyncio.wrap_future(self._threads.submit(self._look_up, host, port))
        try:
            return await asyncio.shield(lookup)
        except (OSError, UnicodeError) as error:
            self._known.pop((host, port), None)
            raise ClientConnectionError(str(error)) from error

    def _look_up(self, host: str, port: int) -> list[str]:
        answers = [host]
        if is_name(host):
            answers = [str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
            # A tunnel tries only the first, and most servers on `localhost` listen on IPv4 alone.
            answers.sort(key=lambda answer: answer == "::1")
        return [a for a in answers if self._allowed.allows(host, port, a) and not self._is_this_proxy(a, port)]

    def _is_this_proxy(self, answer: str, port: int) -> bool:
        """No entry opens the proxy's own ports."""
        if port not in self._own_ports or not (address := address_in(answer)):
            return False
        return address.is_loopback or address.is_unspecified or address in self._own_addresses

    @cached_property
    def _allowed(self) -> AllowedHosts:
        return AllowedHosts(self._entries, self._own_addresses)

    @cached_property
    def _own_addresses(self) -> set[Address | None]:
        return {address_in(found.address) for interface in psutil.net_if_addrs().values() for found in interface}
