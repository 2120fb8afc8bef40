"""The stream to the client, kept alive while bili holds a reply back."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from bili_mitm.proxy.transport.responder import Responder

BEAT_SECONDS = 5
# Sending headers early gives up the provider's status and headers, so it waits. Gemini CLI waits 60 s for them.
BEATS_BEFORE_HEADERS = 3


class Downstream:
    """The client's side of a turn."""

    def __init__(self, client: Responder) -> None:
        self.client = client
        self.response: web.StreamResponse | None = None  # once the stream is under way
        self._silent = 0  # beats since the last write

    async def open(self, response: web.StreamResponse) -> web.StreamResponse:
        if self.response is None:
            self.response = response
            await self.client.begin(response)
        return self.response

    async def write(self, frames: bytes) -> None:
        assert self.response is not None
        if frames:
            self._silent = 0
            await self.client.write(frames)

    @asynccontextmanager
    async def kept_alive(self, content_type: str, frame: bytes, holding: Callable[[], bool]) -> AsyncIterator[None]:
        """Only bili's own silence is covered, so a provider's stall looks to the client as it would without bili."""

        async def beat() -> None:
            while True:
                await asyncio.sleep(BEAT_SECONDS)
                self._silent += 1
                if holding() and (self.response is not None or self._silent >= BEATS_BEFORE_HEADERS):
                    await self.open(web.StreamResponse(headers={"content-type": content_type}))
                    await self.write(frame)

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()
