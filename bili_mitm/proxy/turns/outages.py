"""Outages of the archive: tells of each once, and has the backlog written when it is over."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bili_mitm.archive import patience
from bili_mitm.daemon.launch import Tally
from bili_mitm.engine.backlog import Backlog, Room
from bili_mitm.errors import ArchiveUnavailable, cause, is_outage
from bili_mitm.proxy.launches import report
from bili_mitm.proxy.turns.worker import EngineSupervisor, Worker

log = logging.getLogger(__name__)
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 1.0  # seconds between attempts to catch up
LAST_TRY_SECONDS = 2
NOTICE = (
    "bili cannot use its archive ({}). Requests go on with the last view, nothing folds and bili's tools fail. "
    "The archive catches up afterwards"
)
SERVER_TROUBLE = "its database is down, slow or locked"


class Outages:
    """Those of all of a process's tenants, which mostly have one cause. It runs on the event loop."""

    def __init__(self) -> None:
        self.room = Room()
        self.catching_up = asyncio.Semaphore(2)  # tenants at a time, so that the other threads are free for requests
        self.ongoing = 0  # tenants
        self._began, self._dropped_before = 0.0, 0

    def begin(self, notice: str) -> None:
        if not self.ongoing:
            self._began = time.monotonic()
            log.warning("%s", notice)
        self.ongoing += 1

    def end(self) -> None:
        self.ongoing -= 1
        if not self.ongoing:
            dropped, self._dropped_before = self.room.dropped - self._dropped_before, self.room.dropped
            lost = f", but for {dropped} requests and ledger entries that the backlog had no room for" * bool(dropped)
            log.info("The archive is back after %.0f s, and has caught up%s", time.monotonic() - self._began, lost)

    def log_what_is_left(self) -> None:
        if self.room.waiting:
            log.warning("%d requests and ledger entries have not reached the archive", self.room.waiting)


class Recovery:
    """One tenant's backlog, and its way out of an outage."""

    def __init__(self, outages: Outages, worker: Worker, supervisor: EngineSupervisor, total: Tally) -> None:
        self._outages, self._worker, self._supervisor, self._total = outages, worker, supervisor, total
        self.backlog = Backlog(outages.room, self.wake)
        supervisor.on_loss = self.backlog.bookkeeper.doubt
        self._loop = asyncio.get_running_loop()
        self._notice = ""  # while an outage lasts
        self._is_due = False
        self.task: asyncio.Task[None] | None = None

    @contextmanager
    def despite_outage(self) -> Iterator[None]:
        """An outage ends the work within, and is told of."""
        try:
            yield
        except Exception as error:
            if not is_outage(error):
                raise
            self.wake(error)

    def wake(self, error: Exception | None = None) -> None:
        """From any thread: something has joined the backlog, or has met this outage."""
        if error:
            self._worker.patience.seconds = patience.OUTAGE_SECONDS
        self._loop.call_soon_threadsafe(self._wake, error)

    def _wake(self, error: Exception | None) -> None:
        if error and not self._notice:
            # What a database server says is for its operator, and a notice may go to anyone with a token.
            self._notice = NOTICE.format(SERVER_TROUBLE if isinstance(error, ArchiveUnavailable) else cause(error))
            self._outages.begin(NOTICE.format(cause(error)))
            self.tell([self._total])
        self._is_due = True
        self.task = self.task or asyncio.create_task(self._recover())

    def tell(self, tallies: Sequence[Tally]) -> None:
        """If an outage is under way. A tally keeps the notice once, however many requests bring it."""
        report(tallies, [self._notice] if self._notice else [], logged=False)

    async def _recover(self) -> None:
        pause = FIRST_PAUSE
        while self._is_due:
            await asyncio.sleep(pause)
            self._is_due = False
            try:
                while await self._step():
                    pass
            except Exception as error:
                # An archive that cannot be opened, or that a newer bili has migrated, may be put right too.
                self._wake(error)
                if not is_outage(error) and pause == FIRST_PAUSE:
                    log.error("cannot catch up (%s)", cause(error))
                pause = min(2 * pause, LONGEST_PAUSE)
        self.task, self._worker.patience.seconds = None, patience.USUAL_SECONDS
        if self._notice:
            self._notice = ""
            self._outages.end()

    async def _step(self) -> bool:
        async with self._outages.catching_up:
            return await asyncio.wrap_future(self._worker.start(self._catch_up_some))

    def _catch_up_some(self) -> bool:
        """Whether more may be left. An outage is over only when a write has gone through. Runs on the worker."""
        engine = self._supervisor.engine()
        if not self.backlog.length:
            with engine.archive.writing():
                pass
        return self.backlog.catch_up_some(engine)

    def try_once_more(self) -> None:
        """Briefly, as the proxy is stopping. Runs on the worker."""
        deadline = time.monotonic() + LAST_TRY_SECONDS
        try:
            while self.backlog.length and time.monotonic() < deadline:
                self._catch_up_some()
        except Exception as error:
            log.info("cannot catch up before stopping (%s)", cause(error))
