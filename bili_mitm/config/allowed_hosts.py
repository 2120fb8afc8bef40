"""Decides where a token's holder may connect, by the entries of `gateway.allowedHosts`. It does no I/O.

    *                 any public address
    *.example.com     the names under this one, at public addresses
    llm.example.com   this name, whatever its address
    10.1.0.0/16       this address or range, under any name

Each entry but a range may end in a port, as in `localhost:11434` or `[::1]:11434`.
"""

import re
import socket
from collections.abc import Collection, Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

type Address = IPv4Address | IPv6Address

ANY_PUBLIC = "*"
NAME = re.compile(r"([a-z0-9_-]+\.)*[a-z0-9_-]+")
WITH_PORT = re.compile(r"(?P<host>\[.*\]|[^:]*):(?P<port>\d{1,5})", re.ASCII)
GLOBAL_UNICAST = IPv6Network("2000::/3")
NAT64 = IPv6Network("64:ff9b::/96")
AZURE_PLATFORM = IPv4Address("168.63.129.16")  # in a public range, but every Azure machine's own host answers there
EVERY_ADDRESS = {IPv4Network("0.0.0.0/0"), IPv6Network("::/0")}


def address_in(host: str) -> Address | None:
    """The address that a host spells, in any form that the system reads, such as `127.1` or `0x7f000001`."""
    with suppress(ValueError):
        address = ip_address(host)
        if isinstance(address, IPv4Address):
            return address
        return IPv4Address(address.packed[-4:]) if address.ipv4_mapped or address in NAT64 else address
    with suppress(OSError):
        if NAME.fullmatch(name := _plain(host)):  # inet_aton would ignore all that follows a space
            return IPv4Address(socket.inet_aton(name))
    return None


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        return address in GLOBAL_UNICAST and address.is_global and not (address.sixtofour or address.teredo)
    return address.is_global and not address.is_multicast and address != AZURE_PLATFORM


def _plain(host: str) -> str:
    return host.lower().removesuffix(".")


class Entry(NamedTuple):
    pattern: str  # of names; empty for a range
    network: IPv4Network | IPv6Network | None
    port: int | None

    @classmethod
    def parse(cls, text: str) -> "Entry":
        """Raises ValueError."""
        host, port = (found["host"], int(found["port"])) if (found := WITH_PORT.fullmatch(text)) else (text, None)
        if port is not None and not 0 < port < 2**16:
            raise ValueError(text)
        name = _plain(host).removeprefix("*.")
        if host == ANY_PUBLIC or (NAME.fullmatch(name) and not name[-1].isdigit() and not address_in(name)):
            return cls(_plain(host), None, port)
        network = ip_network(host.removeprefix("[").removesuffix("]"))
        single = address_in(str(network.network_address)) if network.num_addresses == 1 else None
        return cls("", ip_network(single) if single else network, port)


class AllowedHosts:
    def __init__(self, entries: Iterable[str], own: Collection[Address] = ()) -> None:
        """`own` holds this machine's addresses. They do not count as public, since no firewall stands before them."""
        self._entries = [Entry.parse(entry) for entry in entries]
        self._own = own

    def allows(self, host: str, port: int, address: Address) -> bool:
        """Whether a connection for this host may go to this address."""
        patterns = self._patterns(host, port)
        return (
            _plain(host) in patterns
            or any(address in network for network in self._networks(port))
            or (bool(patterns) and is_public(address) and address not in self._own)
        )

    def may_allow(self, host: str, port: int) -> bool:
        """Whether the answer for a name depends on its address. If not, it is refused without being looked up."""
        return bool(NAME.fullmatch(_plain(host)) and (self._patterns(host, port) or self._networks(port)))

    def allows_unresolved(self, host: str, port: int, providers: Collection[str]) -> bool:
        """For a name that another proxy will look up, so that bili never learns its address.

        Anyone can point a name at a private address, so `*` then covers only the providers' own.
        """
        patterns = self._patterns(host, port)
        return bool(NAME.fullmatch(_plain(host))) and (
            bool(patterns - {ANY_PUBLIC})
            or (bool(patterns) and _plain(host) in providers)
            or self._networks(port) >= EVERY_ADDRESS
        )

    def _patterns(self, host: str, port: int) -> set[str]:
        """Those that match."""
        name = _plain(host)
        return {
            pattern
            for pattern, network, only_port in self._entries
            if not network and only_port in (None, port)
            if pattern == name or (pattern.startswith("*") and name.endswith(pattern[1:]))
        }

    def _networks(self, port: int) -> set[IPv4Network | IPv6Network]:
        return {entry.network for entry in self._entries if entry.network and entry.port in (None, port)}
