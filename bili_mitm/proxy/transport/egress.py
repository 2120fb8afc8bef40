"""Chooses the way out: straight to the host, or through the user's own proxy."""

import base64
import ipaddress
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from bili_mitm.daemon.launch import Network
from bili_mitm.proxy.addresses import DEFAULT_PORTS, Target


@dataclass(frozen=True)
class UserProxy:
    address: Target
    # Kept apart from the address, which libraries quote in their errors.
    headers: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "UserProxy":
        parts = urlsplit(url)
        address = Target(parts.scheme, parts.hostname or "", parts.port or DEFAULT_PORTS[parts.scheme])
        if parts.username is None:
            return cls(address, {})
        credentials = base64.b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
        return cls(address, {"Proxy-Authorization": f"Basic {credentials}"})


def proxy_for(network: Network, target: Target) -> UserProxy | None:
    url = network.https_proxy if target.scheme == "https" else network.http_proxy
    return UserProxy.parse(url) if url and not _is_exempt(target, network.no_proxy) else None


def _is_exempt(target: Target, no_proxy: str) -> bool:
    """NO_PROXY has no standard. urllib reads suffixes and ports; `*.` prefixes and address ranges are common too."""
    entries = no_proxy.replace(",", " ").split()
    names = ",".join(entry.removeprefix("*") for entry in entries)
    return (
        "*" in entries
        or proxy_bypass_environment(f"{target.host}:{target.port}", {"no": names})
        or any(_is_in_range(target.host, entry) for entry in entries)
    )


def _is_in_range(host: str, entry: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return False
