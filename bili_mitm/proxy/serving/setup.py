"""All that a proxy needs to serve a port, checked before the port opens. Each worker gets a copy."""

import ipaddress
import logging
import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bili_mitm import access_tokens
from bili_mitm.config import Config, Gateway
from bili_mitm.errors import ArchiveUnavailable, BiliError, ConfigError
from bili_mitm.location import database_url
from bili_mitm.proxy.addresses import OwnAddress
from bili_mitm.proxy.serving.certificate import KeyPair
from certs import Authority

logger = logging.getLogger(__name__)

METRICS_VARIABLE = "BILI_METRICS_TOKEN"
SHORTEST_METRICS_TOKEN = 16


@dataclass(frozen=True, repr=False)
class Setup:
    config: Config
    own: OwnAddress
    hosts: Sequence[str]  # those that the proxy opens
    authority: Authority
    key_pair: KeyPair | None
    metrics_token: str
    trusts_loopback: bool  # the user's programs need no token there, even when there are tokens
    secret: str = field(default_factory=lambda: secrets.token_urlsafe(32))


def path(named: str) -> Path:
    return Path(os.path.expanduser(named)).absolute()  # noqa: PTH111 - leaves the ~ of an unknown user as it is


def key_pair(settings: Gateway) -> KeyPair | None:
    """One file may hold both."""
    if settings.cert_file:
        return KeyPair.read(path(settings.cert_file), path(settings.key_file or settings.cert_file))
    if settings.key_file:
        raise ConfigError("a TLS key needs its certificate: give --tls-cert, or gateway.certFile in the config.")
    return None


def trusts_loopback(settings: Gateway) -> bool:
    """A proxy with a database, TLS or workers is a gateway, which may have a load balancer on its machine."""
    return settings.trust_loopback or not (database_url() or settings.cert_file or settings.workers > 1)


def metrics_token() -> str:
    token = os.environ.get(METRICS_VARIABLE, "").strip()
    if 0 < len(token) < SHORTEST_METRICS_TOKEN:
        raise ConfigError(
            f"{METRICS_VARIABLE} needs at least {SHORTEST_METRICS_TOKEN} characters. `openssl rand -hex 24` makes one."
        )
    return token


def has_tokens(settings: Gateway) -> bool | None:
    """None while the database is down, which does not stop a proxy. A mistake in its URL does.

    This also makes or migrates the operator's schema, before the port opens and any worker starts.
    """
    try:
        names = access_tokens.names()
    except ArchiveUnavailable as error:
        logger.warning("Starting without the database. No token gets in until it first answers (%s)", error)
        return None
    if unknown := sorted(settings.tokens.keys() - names):
        logger.warning("gateway.tokens has limits for names that no token has: %s", ", ".join(unknown))
    return bool(names)


def address(host: str, *, may_have_tokens: bool) -> str:
    try:
        parsed = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise BiliError(f"the host must be an IP address of this machine, such as 127.0.0.1, not {host!r}.") from None
    if not parsed.is_loopback and not may_have_tokens:
        raise BiliError(
            f"on {host}, which is beyond loopback, every request needs a token, and there is none yet. "
            "`bili token add NAME` makes one."
        )
    return str(parsed)
