"""Tells when a background proxy is no longer needed."""

import asyncio
import math
import os
import time
from collections.abc import Callable

from bili_mitm.errors import ConfigError
from bili_mitm.proxy.serving.instance import Instance


def idle_seconds() -> float:
    text = os.environ.get("BILI_IDLE_SECONDS") or "300"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ConfigError(f"BILI_IDLE_SECONDS must be a number of seconds, not {text!r}")
    return seconds


async def watch(proxy: Instance, seconds: float, stop: Callable[[], None]) -> None:
    """An open tunnel or WebSocket counts as a request in flight; a connection kept alive does not."""
    traffic, launches = proxy.traffic, proxy.launches
    while True:
        await asyncio.sleep(min(max(seconds / 4, 0.05), 5))
        is_working = traffic.requests or traffic.has_tunnels or proxy.services.busy  # a summary may outlast its agent
        if launches.live() or is_working or launches.are_expected():
            traffic.last_use = time.monotonic()
        elif time.monotonic() - traffic.last_use >= seconds:
            stop()
