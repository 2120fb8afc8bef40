"""Sends a reply at the pace that the script asks for, and notices a client that leaves."""

import asyncio
import time
from threading import Event

from aiohttp import web

from bili_mitm.simulator.script import Reply

POLL_SECONDS = 0.01


async def deliver(
    http: web.BaseRequest, content_type: str, chunks: list[bytes], reply: Reply, hung_up: Event
) -> web.StreamResponse:
    response, half = web.StreamResponse(headers={"content-type": content_type, **reply.headers}), len(chunks) // 2
    try:
        await _stay_silent(http, reply.delay)
        await response.prepare(http)
        for chunk in chunks[:half]:
            await response.write(chunk)
        await _stay_silent(http, reply.pause)
        for chunk in [] if reply.cut else chunks[half:]:
            await response.write(chunk)
    except ConnectionError:
        hung_up.set()
    if reply.cut and http.transport:
        http.transport.close()
    return response


async def _stay_silent(http: web.BaseRequest, until: float | Event) -> None:
    start = time.monotonic()
    while not (until.is_set() if isinstance(until, Event) else time.monotonic() - start >= until):
        if http.transport is None or http.transport.is_closing():
            raise ConnectionResetError
        await asyncio.sleep(POLL_SECONDS)
