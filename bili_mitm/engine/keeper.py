"""Keeps an engine on a sound archive for as long as the proxy runs."""

from collections.abc import Callable
from pathlib import Path

from bili_mitm.archive import Archive
from bili_mitm.archive.damage import DamagedArchive
from bili_mitm.archive.database import WAIT_SECONDS
from bili_mitm.engine.pipeline import Engine
from bili_mitm.models import counting


class Keeper:
    """All of it runs on the worker."""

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
