"""SQLite's pragmas: how the file is set up, checkpointed, measured and checked."""

import sqlite3
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy.exc import DBAPIError

type Rows = Callable[[str], list[Any]]
"""Runs a statement on a connection, and returns its rows."""

INCREMENTAL = 2  # as a value of auto_vacuum


def is_full(error: DBAPIError) -> bool:
    return getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL


def prepare_file(rows: Rows) -> None:
    """Call it before the first table is made. A file that has tables takes up `auto_vacuum` only when rewritten."""
    rows(f"PRAGMA auto_vacuum = {INCREMENTAL}")
    rows("PRAGMA journal_mode = WAL")


def prepare_connection(rows: Rows) -> None:
    # A commit outlives a crash of bili. After a power cut the client's history brings the last items again.
    rows("PRAGMA synchronous = NORMAL")
    # On every connection, since the index's merges free pages that hold words which may be forgotten later.
    rows("PRAGMA secure_delete = ON")


def schema_version(rows: Rows) -> int:
    return _pragma(rows, "user_version")


def set_schema_version(run: Callable[[str], object], version: int) -> None:
    run(f"PRAGMA user_version = {version}")


def data_version(rows: Rows) -> int:
    """A number that changes whenever another connection commits."""
    return _pragma(rows, "data_version")


def set_lock_timeout(rows: Rows, seconds: float) -> None:
    rows(f"PRAGMA busy_timeout = {int(seconds * 1000)}")


def checkpoint(rows: Rows, *, truncate: bool = False) -> bool:
    """Copy the write-ahead log into the main file. Returns whether the main file now has all of it.

    Truncating also empties the log, and keeps writers out for as long as it waits for readers.
    """
    [(busy, logged, copied)] = rows(f"PRAGMA wal_checkpoint({'TRUNCATE' if truncate else 'PASSIVE'})")
    return bool(not busy and logged == copied)


class Pages(NamedTuple):
    size: int  # of one, in bytes
    total: int
    free: int

    @property
    def used_bytes(self) -> int:
        return (self.total - self.free) * self.size


def pages(rows: Rows) -> Pages:
    return Pages(*(_pragma(rows, name) for name in ("page_size", "page_count", "freelist_count")))


def shrinks_in_steps(rows: Rows) -> bool:
    """False for a file that bili 0.1.0 made, until `rewrite` has been run on it."""
    return _pragma(rows, "auto_vacuum") == INCREMENTAL


def release_page(rows: Rows) -> None:
    """Shorten the file by one free page. Python's driver runs this pragma for one page only, whatever it is given."""
    rows("PRAGMA incremental_vacuum(1)")


def rewrite(rows: Rows) -> None:
    """Build the file anew, with nothing in it but its rows. This holds the write lock throughout."""
    prepare_file(rows)
    rows("VACUUM")


def pages_are_sound(rows: Rows, table: str | None = None) -> bool:
    """Reads every page of a table, or of the file. What SQLite 3.44 and later say of FTS5's content does not count."""
    reports = rows(f"PRAGMA quick_check({table or 100})")
    return all(report == "ok" or "fts5" in report.lower() for (report,) in reports)


def _pragma(rows: Rows, name: str) -> int:
    [(value,)] = rows(f"PRAGMA {name}")
    return int(value)
