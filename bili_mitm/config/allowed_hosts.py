"""Decides where a token's holder may connect, by the entries of `gateway.allowedHosts`. It does no I/O.

    *                 any public address
    *.example.com     the names under this one, at public addresses
    llm.example.com   this name, whatever its address
    10.1.0.0/16       this address or range, under any name

Each entry but a range may end in a port, as in `localhost:11434` or `[::1]:11434`.
"""

import re
from collections.abc import Collection, Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

type Address = IPv4Address | IPv6Address

ANY_PUBLIC = "*"
NAME = re.compile(r"([a-z0-9_-]+\.)*[a-z0-9_-]+")
NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
WITH_PORT = re.compile(r"(?P<host>\[.*\]|[^:]*):(?P<port>\d{1,5})", re.ASCII)
GLOBAL_UNICAST = IPv6Network("2000::/3")
NAT64 = IPv6Network("64:ff9b::/96")
AZURE_PLATFORM = IPv4Address("168.63.129.16")  # in a public range, but every Azure machine's own host answers there
EVERY_ADDRESS = {IPv4Network("0.0.0.0/0"), IPv6Network("::/0")}


def address_in(host: str) -> Address | None:
    """The address that a host spells. An IPv4 address in IPv6's form, mapped or for NAT64, counts as that address."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    is_wrapped = isinstance(address, IPv6Address) and (address.ipv4_mapped is not None or address in NAT64)
    return IPv4Address(address.packed[-4:]) if is_wrapped else address


def is_name(host: str) -> bool:
    """Programs disagree on what `010.1` or `0x7f000001` means, so these are neither names nor addresses."""
    return bool(NAME.fullmatch(name := _plain(host))) and not NUMBER.fullmatch(name.rpartition(".")[2])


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
        if host == ANY_PUBLIC or is_name(host.removeprefix("*.")):
            return cls(_plain(host), None, port)
        network = ip_network(host.removeprefix("[").removesuffix("]"))
        single = address_in(str(network.network_address)) if network.num_addresses == 1 else None
        return cls("", ip_network(single) if single else network, port)


class AllowedHosts:
    def __init__(self, entries: Iterable[str], own: Collection[Address | None] = ()) -> None:
        """`own` holds this machine's addresses. They do not count as public, since no firewall stands before them."""
        self._entries = [Entry.parse(entry) for entry in entries]
        self._own = own

    def allows(self, host: str, port: int, answer: str) -> bool:
        """Whether a connection for this host may go to the address that the resolver has answered."""
        if not (self.may_allow(host, port) and (address := address_in(answer))):
            return False
        patterns = self._patterns(host, port)
        return (
            _plain(host) in patterns
            or any(address in network for network in self._networks(port))
            or (bool(patterns) and is_public(address) and address not in self._own)
        )

    def may_allow(self, host: str, port: int) -> bool:
        """Whether any address could do. If not, the host is refused without being looked up."""
        is_sound = is_name(host) or ("%" not in host and address_in(host) is not None)
        return is_sound and bool(self._patterns(host, port) or self._networks(port))

    def allows_through_proxy(self, host: str, port: int, providers: Collection[str]) -> bool:
        """Another proxy looks a name up itself, so bili never learns the address that is connected to.

        Anyone can point a name at a private address, so of names `*` then covers only the providers'.
        """
        if not is_name(host):
            return self.allows(host, port, host)
        patterns = self._patterns(host, port)
        return (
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
