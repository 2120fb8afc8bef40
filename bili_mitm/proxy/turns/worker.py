"""Runs a tenant's engine on one thread at a time, so that it needs no locks and never holds up a stream.

Jobs begin in the order in which they were queued. A long one, such as a first sight, gives way to those behind it.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue

from bili_mitm.archive import Archive
from bili_mitm.archive.database import WAIT_SECONDS
from bili_mitm.archive.patience import Patience
from bili_mitm.archive.sqlite.damage import DamagedArchive
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine.pipeline import Engine
from bili_mitm.location import Location
from bili_mitm.models import counting

log = logging.getLogger(__name__)
LATER_SECONDS = 0.02  # by then the reply has left; work before that would take the interpreter from its last bytes
SLICE_SECONDS = 0.002  # of a long job, before it gives way
LEAST_PAUSE, LONGEST_PAUSE = 0.004, 0.05  # seconds
NEIGHBOUR_SECONDS = 2  # for so long after other work, more of it is expected
MOST_INTERRUPTED = 4  # long jobs, each within the one before
# All tenants share so many. More would only fight over the interpreter, while they hold connections and locks.
THREADS = 4
TURN_SECONDS = 0.05  # for which a tenant keeps its thread
_threads, _wait_for_thread = ThreadPoolExecutor(THREADS, thread_name_prefix="engine"), Patience(threads=THREADS)


class Worker:
    """One tenant's queue of jobs. It takes turns at the threads with the others that have any."""

    def __init__(self) -> None:
        self.patience = Patience(_wait_for_thread)
        self._is_due = self._has_thread = False  # it is due from when it asks for a thread until it has no jobs left
        self._end_wait: Callable[[], float] | None = None  # of a request, for the thread
        self._handover = threading.Lock()
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._put_off: list[Callable[[], None]] = []
        self._slice_began = self._last_interrupted = 0.0
        self._interrupted = 0

    def start[*A, T](self, work: Callable[[*A], T], *arguments: *A) -> Future[T]:
        future: Future[T] = Future()

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work(*arguments))
                except Exception as error:
                    future.set_exception(error)

        self._catch_up()
        self._submit(job)
        return future

    def give_way(self) -> None:
        """Called often by a long job, on the thread. Runs the work that is waiting.

        While others are at work it also stands still for a moment, as the event loop needs the interpreter's lock.
        """
        now = time.monotonic()
        if now < self._slice_began + SLICE_SECONDS or self._interrupted >= MOST_INTERRUPTED:
            return
        pause = LEAST_PAUSE if now < self._last_interrupted + NEIGHBOUR_SECONDS else 0
        self._interrupted += 1
        while (waited := time.monotonic() - now) < LONGEST_PAUSE and self._run_next(max(0, pause - waited)):
            self._last_interrupted = time.monotonic()
        self._interrupted -= 1
        self._slice_began = time.monotonic()

    def start_urgent[*A, T](self, work: Callable[[*A], T], *arguments: *A) -> Future[T]:
        """Work that a client waits for. Neither it nor the jobs ahead of it wait for the database without bound."""
        answered = self.patience.wait()
        future = self.start(work, *arguments)
        future.add_done_callback(lambda _: answered())
        return future

    async def run[*A, T](self, work: Callable[[*A], T], *arguments: *A) -> T:
        return await asyncio.wrap_future(self.start_urgent(work, *arguments))

    def later[*A](self, work: Callable[[*A], object], *arguments: *A) -> None:
        """Queue work that no one waits for. It still runs before any that is queued after it."""

        def logged() -> None:
            try:
                work(*arguments)
            except Exception:
                log.exception("background work failed")

        self._put_off.append(logged)
        asyncio.get_running_loop().call_later(LATER_SECONDS, self._catch_up)

    def _catch_up(self) -> None:
        while self._put_off:
            self._submit(self._put_off.pop(0))

    def _submit(self, job: Callable[[], None]) -> None:
        with self._handover:
            self._queue.put(job)
            self._ask_for_thread()

    def _ask_for_thread(self) -> None:
        if not (self._has_thread or self._end_wait) and (waited := self.patience.waited) is not None:
            self._end_wait = _wait_for_thread.wait(waited)
        if not self._is_due:
            self._is_due = True
            _threads.submit(self._take_turn)

    def _take_turn(self) -> None:
        """Run jobs for a while. The rest go behind those of the other tenants."""
        with self._handover:
            self.patience.add(self._end_wait() if self._end_wait else 0)
            self._has_thread, self._end_wait = True, None
        over = time.monotonic() + TURN_SECONDS
        while self._run_next(0) and time.monotonic() < over:
            pass
        with self._handover:
            self._is_due = self._has_thread = False
            if not self._queue.empty():
                self._ask_for_thread()

    def _run_next(self, wait: float) -> bool:
        """False if there is no job."""
        try:
            job = self._queue.get(timeout=wait)
        except Empty:
            return False
        self._slice_began = time.monotonic()
        job()
        return True


class EngineSupervisor:
    """Keeps an engine on a sound archive for as long as the proxy runs. All of it runs on the worker."""

    def __init__(
        self, location: Location, count: counting.Counter, worker: Worker, tell: Callable[[str], None]
    ) -> None:
        self._location, self._worker, self._tell = location, worker, tell
        self.on_loss: Callable[[], None] = lambda: None  # called when the archive may have lost what it had taken
        self._outliner = Outliner(count)
        self._engine: Engine | None = None
        self._wait: float = WAIT_SECONDS

    def engine(self) -> Engine:
        """An archive that cannot be opened is tried again on each call, but waited for only once."""
        try:
            self._engine = self._current() or self._open()
        except DamagedArchive as damaged:
            if folder := damaged.set_aside():
                self._tell(f"the archive was damaged, so bili moved it to {folder} and began a new one")
            self.close()  # only now, or SQLite would write its log into the damaged file
            self._engine = self._open()
        return self._engine

    def run[T](self, work: Callable[[Engine], T]) -> T:
        """Work that meets damage is done again, on a new archive."""
        engine = self.engine()
        try:
            done = work(engine)
        except Exception:
            if not engine.archive.database.damaged:
                raise
            return work(self.engine())
        return work(self.engine()) if engine.archive.database.damaged else done

    def close(self) -> None:
        if self._engine:
            self._engine.archive.close()
        self._engine = None

    def _current(self) -> Engine | None:
        if self._engine and self._engine.archive.database.moved():  # set aside, deleted, or its server has restarted
            self.close()
            self.on_loss()
        if self._engine:
            self._engine.archive.database.check()
        return self._engine

    def _open(self) -> Engine:
        wait, self._wait = self._wait, 0
        archive = Archive(self._location, wait, urgent=True)
        archive.database.patience, self._wait = self._worker.patience, WAIT_SECONDS
        return Engine(archive, self._outliner.count, self._worker.give_way, self._outliner)
