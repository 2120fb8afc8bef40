"""Limits how many requests each token has under way, and how many it sends in a minute."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Protocol

from mitmproxy import http
from mitmproxy.connection import Client
from msgspec import Struct

from bili_mitm.config import Gateway, TokenSection
from bili_mitm.proxy.transport.routing import Refusal

MINUTE = 60
BUSY_SECONDS = 5  # after which some reply under way has probably ended
NO_OVERRIDES = TokenSection()


class Exceeded(Struct):
    key: str  # in the config
    limit: int
    retry_after: int  # seconds


class Limiter(Protocol):
    """`Limits`, or a stand-in that asks the process which holds them for all workers."""

    async def enter(self, tenant: str) -> Exceeded | None: ...

    def leave(self, tenant: str) -> None: ...


@dataclass
class _Use:
    under_way: int = 0
    recent: float = 0  # requests. They drain away at the allowed rate, so a minute's worth may come at once
    counted_at: float = 0


class Limits:
    def __init__(self, settings: Gateway, clock: Callable[[], float] = time.monotonic) -> None:
        self._settings = settings
        self._clock = clock
        self._uses: dict[str, _Use] = defaultdict(_Use)

    async def enter(self, tenant: str) -> Exceeded | None:
        """Count a request until `leave`. One that is refused counts toward nothing."""
        settings, use, now = self._settings, self._uses[tenant], self._clock()
        own = settings.tokens.get(tenant, NO_OVERRIDES)
        at_once = settings.max_concurrent if own.max_concurrent is None else own.max_concurrent
        rate = settings.requests_per_minute if own.requests_per_minute is None else own.requests_per_minute
        use.recent, use.counted_at = max(0, use.recent - (now - use.counted_at) * rate / MINUTE), now
        if rate and (excess := use.recent + 1 - rate) > 0:
            key = _key("requestsPerMinute", tenant, own.requests_per_minute)
            return Exceeded(key, rate, math.ceil(excess * MINUTE / rate))
        if at_once and use.under_way >= at_once:
            return Exceeded(_key("maxConcurrent", tenant, own.max_concurrent), at_once, BUSY_SECONDS)
        use.under_way += 1
        use.recent += 1
        return None

    def leave(self, tenant: str) -> None:
        self._uses[tenant].under_way -= 1


def _key(name: str, tenant: str, override: int | None) -> str:
    return f"gateway.{name}" if override is None else f"gateway.tokens.{tenant}.{name}"


class Slots:
    """An addon. A flow holds one of its token's slots from its headers to its end; a tunnel, until it closes."""

    def __init__(self, limits: Limiter) -> None:
        self._limits = limits
        self._held: dict[Client, dict[str, str]] = {}  # the tenant of each flow, by the flow's id

    async def take(self, flow: http.HTTPFlow, tenant: str) -> None:
        """Raises Refusal."""
        if exceeded := await self._limits.enter(tenant):
            raise Refusal(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"this token has reached the proxy's limit ({exceeded.key} is {exceeded.limit}). "
                f"Try again in {exceeded.retry_after}s",
                {"Retry-After": str(exceeded.retry_after), "x-should-retry": "true"},
            )
        self._held.setdefault(flow.client_conn, {})[flow.id] = tenant
        if flow.client_conn.timestamp_end:  # it hung up while its token was checked
            self.client_disconnected(flow.client_conn)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.status_code != HTTPStatus.SWITCHING_PROTOCOLS:
            self.give_back(flow)

    def give_back(self, flow: http.HTTPFlow) -> None:
        if tenant := self._held.get(flow.client_conn, {}).pop(flow.id, ""):
            self._limits.leave(tenant)

    error = http_connect_error = give_back

    def client_disconnected(self, client: Client) -> None:
        for tenant in self._held.pop(client, {}).values():
            self._limits.leave(tenant)
