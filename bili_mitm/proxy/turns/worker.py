"""The one thread on which the engine runs, so that it needs no locks and never holds up a stream.

Work is done in the order in which it was queued. A long job is queued slice by slice, so that others get their turn.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from bili_mitm.archive import Archive
from bili_mitm.archive.damage import DamagedArchive
from bili_mitm.archive.database import WAIT_SECONDS
from bili_mitm.engine.pipeline import Engine
from bili_mitm.models import counting

log = logging.getLogger(__name__)
LATER_SECONDS = 0.02  # by then the reply has left; work before that would take the interpreter from its last bytes


class Worker:
    """The thread, and its queue."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="engine")
        self._put_off: list[Callable[[], None]] = []

    def start[*A, T](self, work: Callable[[*A], T], *arguments: *A) -> Future[T]:
        self._catch_up()
        return self._thread.submit(work, *arguments)

    async def run[*A, T](self, work: Callable[[*A], T], *arguments: *A) -> T:
        return await asyncio.wrap_future(self.start(work, *arguments))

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
            self._thread.submit(self._put_off.pop(0))

    async def close(self) -> None:
        self._catch_up()
        await asyncio.to_thread(self._thread.shutdown)


class EngineSupervisor:
    """Keeps an engine on a sound archive for as long as the proxy runs. All of it runs on the worker."""

    def __init__(self, folder: Path, count: counting.Counter, tell: Callable[[str], None]) -> None:
        self._folder, self._count, self._tell = folder, count, tell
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
        if self._engine and self._engine.archive.database.moved():  # set aside by another proxy, or deleted
            self.close()
        if self._engine:
            self._engine.archive.database.check()
        return self._engine

    def _open(self) -> Engine:
        wait, self._wait = self._wait, 0
        engine = Engine(Archive(self._folder, wait), self._count)
        self._wait = WAIT_SECONDS
        return engine
