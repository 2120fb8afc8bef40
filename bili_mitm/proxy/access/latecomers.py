"""After a crash, holds an agent's retries until its launcher has registered with the new proxy."""

import asyncio
import time

from mitmproxy import http

from bili_mitm.daemon import access_tokens
from bili_mitm.proxy.access.callers import password_in
from bili_mitm.proxy.addresses import label_in
from bili_mitm.proxy.launches import Launches

GRACE_SECONDS = 15.0  # outlasts a launcher's longest pause. An id that is unknown by then is that of an ended launch
POLL_SECONDS = 0.02


class Latecomers:
    """An addon. Served any sooner, a request would go without the user's own proxy and settings."""

    def __init__(self, launches: Launches) -> None:
        self._launches = launches
        self._deadline = time.monotonic() + GRACE_SECONDS

    async def requestheaders(self, flow: http.HTTPFlow) -> None:
        named = label_in(flow.request.path) or password_in(flow.request.headers.get("Proxy-Authorization", ""))
        if named and not named.startswith(access_tokens.PREFIX):
            while named not in self._launches and time.monotonic() < self._deadline:
                await asyncio.sleep(POLL_SECONDS)

    http_connect = requestheaders
