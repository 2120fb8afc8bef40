"""Gives the room of deleted rows back to the disk, and clears the archive's files of their bytes."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.space import Space
from bili_mitm.archive.sqlite import pragmas, reserve, wiping
from bili_mitm.archive.sqlite.database import FILE, SqliteDatabase

LOCK_FILE = f"{FILE}-deleting"
PAGES_A_STEP = 100
READERS_SECONDS = 0.01  # how long writers are kept out while the log's last readers finish


class LockFile:
    """The right to delete. The file is empty unless a deletion is unfinished."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @property
    def unfinished(self) -> bool:
        return bool(os.fstat(self._descriptor).st_size)

    def set_unfinished(self, unfinished: bool) -> None:
        os.ftruncate(self._descriptor, int(unfinished))  # the length alone, which takes no room on a full disk


class SqliteSpace(Space):
    leftovers = ""
    texts_at_once = 1  # each is overwritten with zeros, and may take a part of the index with it

    def __init__(self, database: SqliteDatabase) -> None:
        self._database, self._rows, self._folder = database, database.rows, database.path.parent

    @contextmanager
    def deleting(self) -> Iterator[LockFile]:
        descriptor = os.open(self._folder / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with self._database.waiting():
                yield LockFile(descriptor)
        finally:
            os.close(descriptor)

    def holds_up_indexing(self) -> bool:
        """Any deletion does, since it drops whole shards."""
        try:
            with (self._folder / LOCK_FILE).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def used_bytes(self) -> int:
        return pragmas.pages(self._rows).used_bytes

    def is_low(self) -> bool:
        return reserve.is_low(self._folder)

    def is_full(self, error: DBAPIError) -> bool:
        return pragmas.is_full(error)

    def shrink(self) -> None:
        """Cut the free pages off the file, if it is one that can lose them a few at a time."""
        if pragmas.shrinks_in_steps(self._rows):
            free = pragmas.pages(self._rows).free
            self._database.in_steps(range(free), lambda _: pragmas.release_page(self._rows), most=PAGES_A_STEP)

    def clear(self) -> None:
        """Leave no byte of a deleted row in any file. Raises TimeoutError if another program never stops reading."""
        if pragmas.shrinks_in_steps(self._rows):
            self.shrink()
            wiping.wipe(self._database)
        else:
            pragmas.rewrite(self._rows)
        self._database.retry(self._empty_log)
        reserve.keep(self._folder)

    def _empty_log(self) -> bool:
        """Emptying keeps writers out, so most of the log is copied first."""
        pragmas.checkpoint(self._rows)
        with self._database.waiting(READERS_SECONDS):
            return pragmas.checkpoint(self._rows, truncate=True)
