"""Tells when a background proxy is no longer needed."""

import asyncio
import math
import os
import time
from weakref import WeakKeyDictionary

from mitmproxy import ctx, http
from mitmproxy.connection import Client

from bili_mitm.errors import ConfigError
from bili_mitm.proxy.launches import Launches
from bili_mitm.proxy.turns.services import Services


def idle_seconds() -> float:
    text = os.environ.get("BILI_IDLE_SECONDS") or "300"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ConfigError(f"BILI_IDLE_SECONDS must be a number of seconds, not {text!r}")
    return seconds


class Idle:
    """An addon. An open tunnel or WebSocket counts as a request in flight; a connection kept alive does not."""

    def __init__(self, launches: Launches, services: Services, seconds: float) -> None:
        self._services = services
        self._launches = launches
        self._seconds = seconds
        self._last_use = time.monotonic()
        self._in_flight: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()

    def running(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    def done(self) -> None:
        self._watcher.cancel()

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        self._in_flight.setdefault(flow.client_conn, set()).add(flow.id)

    def http_connected(self, flow: http.HTTPFlow) -> None:
        if flow.metadata.get("is_tunnel"):
            self.requestheaders(flow)

    def response(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.status_code != 101:
            self.error(flow)

    def error(self, flow: http.HTTPFlow) -> None:
        self._in_flight.get(flow.client_conn, set()).discard(flow.id)
        self._last_use = time.monotonic()

    def client_disconnected(self, client: Client) -> None:
        if self._in_flight.pop(client, None):
            self._last_use = time.monotonic()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(min(max(self._seconds / 4, 0.05), 5))
            is_working = any(self._in_flight.values()) or self._services.busy  # a summary may outlast its agent
            if self._launches.live() or is_working or self._launches.are_expected():
                self._last_use = time.monotonic()
            elif time.monotonic() - self._last_use >= self._seconds:
                ctx.master.shutdown()  # type: ignore[no-untyped-call]
