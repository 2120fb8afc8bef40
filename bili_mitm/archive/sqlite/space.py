"""Gives the room of deleted rows back to the disk, and clears the archive's files of their bytes."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager

from bili_mitm.archive.sqlite import pragmas, reserve, wiping
from bili_mitm.archive.sqlite.database import FILE, SqliteDatabase

LOCK_FILE = f"{FILE}-deleting"
PAGES_A_STEP = 100
READERS_SECONDS = 0.01  # how long writers are kept out while the log's last readers finish


class Deleting:
    """The right to delete, which one process has at a time. Its file also notes a deletion that is not finished."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @property
    def unfinished(self) -> bool:
        return bool(os.fstat(self._descriptor).st_size)

    def set_unfinished(self, unfinished: bool) -> None:
        os.ftruncate(self._descriptor, int(unfinished))  # the length alone, which takes no room on a full disk


@contextmanager
def deleting(database: SqliteDatabase) -> Iterator[Deleting]:
    descriptor = os.open(database.path.with_name(LOCK_FILE), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with database.waiting():
            yield Deleting(descriptor)
    finally:
        os.close(descriptor)


def is_deleting(database: SqliteDatabase) -> bool:
    """Whether some process has the right to delete just now."""
    try:
        with database.path.with_name(LOCK_FILE).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def used_bytes(database: SqliteDatabase) -> int:
    return pragmas.pages(database.rows).used_bytes


def shrink(database: SqliteDatabase) -> None:
    """Cut the free pages off the file, if it is one that can lose them a few at a time."""
    if pragmas.shrinks_in_steps(database.rows):
        free = pragmas.pages(database.rows).free
        database.in_steps(range(free), lambda _: pragmas.release_page(database.rows), most=PAGES_A_STEP)


def clear(database: SqliteDatabase) -> None:
    """Leave no byte of a deleted row in any file. Raises TimeoutError if another program never stops reading."""
    if pragmas.shrinks_in_steps(database.rows):
        shrink(database)
        wiping.wipe(database)
    else:
        pragmas.rewrite(database.rows)
    database.retry(_empty_log, database)
    reserve.keep(database.path.parent)


def _empty_log(database: SqliteDatabase) -> bool:
    """Emptying keeps writers out, so most of the log is copied first."""
    pragmas.checkpoint(database.rows)
    with database.waiting(READERS_SECONDS):
        return pragmas.checkpoint(database.rows, truncate=True)
