"""The parent of `bili start --workers N`. It owns the port, and hands each connection to the next worker in turn.

Workers that accept for themselves get very uneven shares, and with a socket each, one that dies takes its queue along.
The parent also writes their log, adds up their figures, and keeps the tokens' limits for all of them.
"""

import asyncio
import logging
import os
import socket
import subprocess
import sys
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from bili_mitm.daemon import records
from bili_mitm.daemon.launch import Tally
from bili_mitm.errors import BiliError
from bili_mitm.location import USER
from bili_mitm.proxy import logs
from bili_mitm.proxy.access.limits import Exceeded, Limits
from bili_mitm.proxy.serving.channel import Channel
from bili_mitm.proxy.serving.figures import HOLDERS, Figures, summed
from bili_mitm.proxy.serving.port import Port
from bili_mitm.proxy.serving.setup import Setup

logger = logging.getLogger(__name__)

COMMAND = (sys.executable, "-P", "-m", "bili_mitm.proxy.serving.worker")
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 30.0  # seconds before a worker is replaced. It doubles while workers die young
ANSWER_SECONDS = 2  # after which a worker's last figures stand in
REFRESH_SECONDS = 5  # so that a worker which is killed takes few of its counts along
EXIT_SECONDS = 8  # `bili stop` kills the parent after ten
SAME_SIGNAL_SECONDS = 0.2  # a service manager may signal the workers just before their parent


class Worker:
    """One process, as its parent sees it."""

    def __init__(self, channel: Channel, connections: socket.socket) -> None:
        self.channel, self.connections = channel, connections
        self.was_ready = self.knows_tokens = False
        self.slots: Counter[str] = Counter()  # that it holds of each token's limit
        self.figures = Figures()  # as it last gave them, as are the totals
        self.totals: dict[str, Tally] = {}

    def take(self, client: socket.socket) -> bool:
        try:
            return bool(socket.send_fds(self.connections, [b"."], [client.fileno()]))
        except OSError:  # it has just died, or is far behind
            return False

    async def refresh(self, tenant: str | None = None) -> None:
        """Its figures, or its total for one tenant."""
        with suppress(ConnectionError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                if tenant is None:
                    self.figures = await self.channel.ask("figures")
                else:
                    self.totals[tenant] = await self.channel.ask("total", tenant)

    async def finish(self) -> None:
        with suppress(ConnectionError):
            await self.channel.ask("finish")


class Pool:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._limits = Limits(setup.config.gateway)
        self._alive: set[Worker] = set()
        self._in_turn: deque[Worker] = deque()  # those that get new connections
        self._past, self._past_totals = Figures(), dict[str, Tally]()  # of the workers that have ended
        self._started = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._is_draining = False
        self._port: Port | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        keepers = [asyncio.create_task(self._keep(number + 1)) for number in range(self._setup.config.gateway.workers)]
        refreshing = asyncio.create_task(self._refresh())
        try:
            await self._started
            yield
        finally:
            refreshing.cancel()
            self.close_port()
            for worker in self._alive:
                worker.channel.close()
            await asyncio.gather(*keepers)

    async def _keep(self, number: int) -> None:
        """Keeps one worker running."""
        pause = FIRST_PAUSE
        while not self._ending.is_set():
            began = time.monotonic()
            try:
                how = _ending(await self._run(number))
            except OSError as error:
                how = f"could not be run ({error.strerror})"
            if not self._started.done():
                self._started.set_exception(BiliError(f"worker {number} {how} as it started. `bili logs` has more."))
                return
            if self._ending.is_set():
                return
            pause = FIRST_PAUSE if time.monotonic() - began > LONGEST_PAUSE else pause
            logger.warning("Worker %d %s. Another starts in %g s", number, how, pause)
            self._past.counts["worker_restarts",] += 1
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    async def _run(self, number: int) -> int:
        """One worker's life. It ends when its channel closes, as happens too if this process is killed."""
        (calls, far_calls), (connections, far_connections) = socket.socketpair(), socket.socketpair()
        with calls, connections:
            with far_calls, far_connections:
                descriptors = far_calls.fileno(), far_connections.fileno()
                process = await asyncio.create_subprocess_exec(
                    *COMMAND,
                    *map(str, descriptors),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=descriptors,
                    env=os.environ | {records.WORKER_VARIABLE: str(number)},
                    start_new_session=True,  # Ctrl-C is for the parent alone
                )
            assert process.stdout
            logging_it = asyncio.create_task(logs.copy_from_worker(process.stdout))
            connections.setblocking(False)
            await self._serve(Worker(Channel(*await asyncio.open_connection(sock=calls.dup())), connections))
        try:
            await asyncio.wait_for(process.wait(), EXIT_SECONDS)
        except TimeoutError:
            with suppress(ProcessLookupError):
                process.kill()
        await asyncio.wait([logging_it], timeout=ANSWER_SECONDS)
        return await process.wait()

    async def _serve(self, worker: Worker) -> None:
        self._alive.add(worker)
        worker.channel.tell("setup", self._setup)
        if self._ending.is_set():
            worker.channel.close()
        own: dict[str, Callable[..., object]]
        own = {"ready": self._admit, "retire": self._retire, "enter": self._enter, "leave": self._leave}
        own["knows_tokens"] = self._note_tokens
        functions = {name: partial(function, worker) for name, function in own.items()}
        await worker.channel.serve({"figures": self.figures, "total": self.total, **functions})
        self._alive.remove(worker)
        self._pass_over(worker)
        for tenant in worker.slots.elements():
            self._limits.leave(tenant)
        self._past.add(Figures(worker.figures.counts))
        for tenant, total in worker.totals.items():
            self._past_totals[tenant] = summed([total, self._past_totals.get(tenant, Tally())])

    def _admit(self, worker: Worker, knows_tokens: bool) -> None:
        if self._is_draining:
            worker.channel.tell("begin_draining")
        worker.was_ready, worker.knows_tokens = True, knows_tokens
        self._in_turn.append(worker)
        if len(self._in_turn) == self._setup.config.gateway.workers and not self._started.done():
            self._started.set_result(None)

    def _note_tokens(self, worker: Worker) -> None:
        worker.knows_tokens = True

    def _pass_over(self, worker: Worker) -> None:
        with suppress(ValueError):
            self._in_turn.remove(worker)

    async def _retire(self, worker: Worker) -> None:
        """A worker that has had a signal of its own finishes its replies, and is replaced."""
        await asyncio.sleep(SAME_SIGNAL_SECONDS)
        if not self._is_draining:
            self._pass_over(worker)
            with suppress(TimeoutError):
                await asyncio.wait_for(worker.finish(), self._setup.config.gateway.drain_seconds)
            await asyncio.gather(*map(worker.refresh, (None, USER, HOLDERS)))
            worker.channel.close()

    async def _enter(self, worker: Worker, tenant: str) -> Exceeded | None:
        if not (exceeded := await self._limits.enter(tenant)):
            worker.slots[tenant] += 1
        return exceeded

    def _leave(self, worker: Worker, tenant: str) -> None:
        worker.slots[tenant] -= 1
        self._limits.leave(tenant)

    def open_port(self, listener: socket.socket) -> None:
        self._port = Port(listener, self._hand_over)

    def _hand_over(self, client: socket.socket) -> bool:
        """A worker that has started in an outage would refuse every token, so it waits while another can serve."""
        any_knows = any(worker.knows_tokens for worker in self._in_turn)
        for _ in range(len(self._in_turn)):
            self._in_turn.rotate()
            if (worker := self._in_turn[0]).knows_tokens == any_knows and worker.take(client):
                return True
        return False

    def begin_draining(self) -> None:
        self._is_draining = True
        for worker in self._alive:
            worker.channel.tell("begin_draining")

    def close_port(self) -> None:
        self._ending.set()
        if self._port:
            self._port.close()

    async def finish(self) -> None:
        await asyncio.gather(*(worker.finish() for worker in self._ready()))

    def _ready(self) -> list[Worker]:
        return [worker for worker in self._alive if worker.was_ready]

    async def figures(self) -> Figures:
        await asyncio.gather(*(worker.refresh() for worker in self._ready()))
        figures = Figures()
        for part in (self._past, *(worker.figures for worker in self._alive)):
            figures.add(part)
        return figures

    async def total(self, tenant: str) -> Tally:
        await asyncio.gather(*(worker.refresh(tenant) for worker in self._ready()))
        parts = (self._past_totals, *(worker.totals for worker in self._alive))
        return summed(totals[tenant] for totals in parts if tenant in totals)

    async def _refresh(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await asyncio.gather(self.figures(), self.total(USER), self.total(HOLDERS))


def _ending(status: int) -> str:
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
