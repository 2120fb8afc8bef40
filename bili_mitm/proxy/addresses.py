"""Reads the URLs and headers that name the proxy itself."""

import ipaddress
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from mitmproxy.net.http.url import parse_authority

# Some clients collapse the `//` of a URL inside a path.
WRAPPED = re.compile(r"/bili/(?:~(?P<launch>[^/]+)/)?(?P<scheme>(?i:https?)):/{1,2}(?P<authority>[^/?]+)(?P<path>.*)")
DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Target:
    """Where a request is to go. The path keeps its query and its bytes."""

    scheme: str
    host: str
    port: int
    path: str = "/"

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == DEFAULT_PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def url(self) -> str:
        return self.origin + self.path


def unwrap(path: str) -> tuple[Target, str | None]:
    """The target and the launch id of `/bili/[~id/]<URL>`. Raises ValueError when there is no such URL."""
    match = WRAPPED.fullmatch(path)
    if not match:
        raise ValueError("no http or https URL")
    scheme = match["scheme"].lower()
    host, port = parse_authority(match["authority"], check=True)
    rest = match["path"] if match["path"].startswith("/") else f"/{match['path']}"
    return Target(scheme, host.lower(), port or DEFAULT_PORTS[scheme], rest), match["launch"]


def label_in(path: str) -> str:
    """What follows the `~` of `/bili/~…/<URL>`: a launch id or a token."""
    return (match["launch"] or "") if (match := WRAPPED.fullmatch(path)) else ""


@dataclass(frozen=True)
class OwnAddress:
    host: str
    port: int

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def matches(self, host: str | None, port: int | None) -> bool:
        return port == self.port and (host or "").lower() in (self.host, "localhost", "127.0.0.1", "::1")

    def is_in(self, url: str) -> bool:
        try:
            parts = urlsplit(url)
            return self.matches(parts.hostname, parts.port or DEFAULT_PORTS.get(parts.scheme))
        except ValueError:
            return False

    def is_foreign(self, headers: Mapping[str, str], *, any_name: bool, is_link: bool) -> bool:
        """Whether a web page sent this. A rebound DNS name shows in Host, and an `<img>` in Sec-Fetch-Site alone.

        A client that has a token, which no page but bili's own has, may know the proxy by any name. Any site may
        have a link to bili's page, which it can neither read nor frame.
        """
        host, origin = headers.get("host"), headers.get("origin")
        names = filter(None, (host, headers.get("x-forwarded-host")))  # a load balancer may rewrite Host
        is_same_origin = any_name and (
            headers.get("sec-fetch-site") == "same-origin"
            or any(origin in (f"http://{name}", f"https://{name}") for name in names)
        )
        return (
            (host is not None and not any_name and not self.is_in(f"http://{host}"))
            or (origin is not None and not is_same_origin and not self.is_in(origin))
            or (headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link)
        )


def bears(headers: Mapping[str, str], secret: str) -> bool:
    """Whether the request has this secret as its bearer token."""
    offered = headers.get("authorization", "").encode(errors="replace")
    return bool(secret) and secrets.compare_digest(offered, f"Bearer {secret}".encode(errors="replace"))


def is_for_display(headers: Mapping[str, str]) -> bool:
    """Whether a browser would show or run the answer. Over plain HTTP beyond loopback, it sends no Sec-Fetch-Dest."""
    return headers.get("sec-fetch-dest", "empty") != "empty" or "upgrade-insecure-requests" in headers
