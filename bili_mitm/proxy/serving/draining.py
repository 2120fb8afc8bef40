"""How a proxy stops on SIGTERM, with or without workers.

1. It says that it is not ready, but goes on taking requests while a load balancer learns of that.
2. It closes its port and its idle connections, and waits for the replies and summary requests under way.
3. At the deadline, or at another signal, it cuts what is left, as it does at once on SIGINT.
"""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Callable
from typing import Protocol

from bili_mitm.proxy.serving.figures import Figures
from bili_mitm.proxy.serving.setup import Setup

logger = logging.getLogger(__name__)

NOTICE_SECONDS = 5
POLL_SECONDS = 0.05
PROBES_OF_A_BALANCER = 3  # a script that waits for the start makes do with one


class Proxy(Protocol):
    def open_port(self, listener: socket.socket) -> None: ...
    def begin_draining(self) -> None: ...
    def close_port(self) -> None: ...
    async def finish(self) -> None: ...
    async def figures(self) -> Figures: ...


class Signals:
    def __init__(self, *, drains: bool) -> None:
        self._asked, self._hurried = asyncio.Event(), asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self.stop_at_once)
        loop.add_signal_handler(signal.SIGTERM, self._terminate if drains else self.stop_at_once)

    def stop_at_once(self) -> None:
        self._asked.set()
        self._hurried.set()

    def _terminate(self) -> None:
        (self._hurried if self._asked.is_set() else self._asked).set()

    async def serve_until_stopped(self, proxy: Proxy, setup: Setup, has_agents: Callable[[], bool]) -> None:
        await self._asked.wait()
        if self._hurried.is_set():
            return
        seconds = setup.config.gateway.drain_seconds
        logger.info("Draining for up to %g s. Another signal stops the proxy at once", seconds)
        tasks = asyncio.create_task(_drain(proxy, setup, has_agents)), asyncio.create_task(self._hurried.wait())
        done, left = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in left:
            task.cancel()
        for task in done:
            task.result()
        if not done:
            logger.warning("Cutting what is still under way after %g s (gateway.drainSeconds)", seconds)


async def _drain(proxy: Proxy, setup: Setup, has_agents: Callable[[], bool]) -> None:
    proxy.begin_draining()
    notice, figures = setup.config.gateway.notice_seconds, await proxy.figures()
    is_balanced = notice is not None or not setup.own.is_loopback or figures.counts["probes",] >= PROBES_OF_A_BALANCER
    notice_ends = time.monotonic() + (NOTICE_SECONDS if notice is None else notice)
    if is_balanced:
        await asyncio.sleep(notice_ends - time.monotonic())
    # A launched agent knows no other port, and gets a new proxy there only when this process has ended.
    while (time.monotonic() < notice_ends or has_agents()) and (await proxy.figures()).levels["any_requests",]:
        await asyncio.sleep(POLL_SECONDS)
    proxy.close_port()
    await proxy.finish()
