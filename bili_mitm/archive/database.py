"""The connection to the archive, its transactions, and the packing of the values in its rows."""

import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from bili_mitm.archive import damage, migrations, schema, sqlite
from bili_mitm.archive.denylist import Denylist
from bili_mitm.errors import ArchiveError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

FILE = "archive.sqlite3"
WAIT_SECONDS = 2  # for another process's lock
PATIENT_SECONDS = 120  # the same, in a job that no request waits for
IN_USE_SECONDS = 5  # after another connection's commit, more are expected for so long
REST = 4  # how many times as long as it held the lock a job then leaves it to others


def shrink(data: bytes | memoryview, base: bytes = b"") -> bytes:
    """What the data shares with the base takes no room."""
    return zstd.compress(data, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix if base else None)


def expand(data: bytes, base: bytes = b"") -> bytes:
    return zstd.decompress(data, zstd_dict=zstd.ZstdDict(base, is_raw=True).as_prefix if base else None)


def pack(value: object) -> bytes:
    return shrink(msgspec.msgpack.encode(value))


def unpack[T](data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(expand(data), type=kind)


class Database:
    """One connection, for one thread. Other processes may have the file open too."""

    def __init__(self, folder: Path, wait: float = WAIT_SECONDS) -> None:
        self.path = folder / FILE
        self.damaged = False  # SQLite has said so
        self.denylist = Denylist()
        self._timeout, self._usual_timeout = wait, max(wait, WAIT_SECONDS)
        self._held = 0.0  # seconds with the write lock since the last `give_way`
        self._others_version, self._others_seen = 0, 0.0
        url = URL.create("sqlite", database=str(self.path))
        engine = create_engine(
            url,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            connect_args={"timeout": wait},
        )
        event.listen(engine, "handle_error", lambda context: self._note(context.original_exception))
        try:
            if not self.path.exists():
                self.path.touch(mode=0o600)  # SQLite gives its other files the same mode
            self._inode = damage.inode_of(self.path)
            self.connection: Connection = engine.connect()
            self._prepare()
        except (OSError, DBAPIError) as error:
            self.check()
            raise ArchiveError(f"cannot open the archive {self.path}: {getattr(error, 'orig', error)}") from error

    def _prepare(self) -> None:
        sqlite.prepare_connection(self.rows)
        if self._version() < schema.VERSION:
            sqlite.prepare_file(self.rows)
            with self.writing():
                migrations.upgrade(self.connection, self._version())

    def _version(self) -> int:
        version = sqlite.schema_version(self.rows)
        if version > schema.VERSION:
            raise ArchiveError(f"the archive {self.path} was written by a newer bili. Upgrade bili to open it.")
        return version

    def check(self) -> None:
        if self.damaged:
            raise damage.DamagedArchive(self.path, self._inode)

    def moved(self) -> bool:
        """Whether the path no longer names the file that is open."""
        return damage.inode_of(self.path) != self._inode

    def _note(self, error: BaseException) -> None:
        code = getattr(error, "sqlite_errorcode", None)
        self.damaged |= code in damage.CODES
        if code == sqlite3.SQLITE_BUSY:
            # A lock that has outlasted one wait is not waited for again, since all conversations share this thread.
            self._set_timeout(0)

    def _set_timeout(self, seconds: float) -> None:
        if seconds != self._timeout:
            self._timeout = seconds
            sqlite.set_lock_timeout(self.rows, seconds)

    @contextmanager
    def waiting(self, seconds: float = PATIENT_SECONDS) -> Iterator[None]:
        """Within this, wait so long for another process's lock."""
        usual, self._usual_timeout = self._usual_timeout, seconds
        self._set_timeout(seconds)
        try:
            yield
        finally:
            self._usual_timeout = usual
            self._set_timeout(usual)

    def data_version(self) -> int:
        """A number that changes whenever another connection commits."""
        return sqlite.data_version(self.rows)

    def sql(self, statement: str, parameters: Any = ()) -> Any:
        return self.connection.exec_driver_sql(statement, parameters)

    def rows(self, statement: str, parameters: Any = ()) -> list[Any]:
        """Straight from the driver, for what every request or search runs: SQLAlchemy takes longer than SQLite."""
        try:
            return self._driver.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            self._note(error)
            raise DBAPIError.instance(None, None, error, sqlite3.Error) from error

    @cached_property
    def _driver(self) -> sqlite3.Connection:
        return self.connection.connection.driver_connection  # type: ignore[return-value]

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction that takes the write lock at once, or a part of the one already open."""
        driver = self._driver
        if driver.in_transaction:
            yield
            return
        self.rows(sqlite.BEGIN_WRITING)
        began = time.monotonic()
        with driver:
            self._set_timeout(self._usual_timeout)
            self._version()  # a newer bili may have migrated the archive since it was opened
            yield
            self.rows("COMMIT")
        self._held += time.monotonic() - began

    def give_way(self) -> None:
        """Call it between the short transactions of a long job, so that a proxy's requests do not wait for the job.

        SQLite keeps no queue for its lock, so a job that took it again at once would shut the others out. And whoever
        commits to a long log must checkpoint it, so the job does that itself.
        """
        held, self._held, now = self._held, 0, time.monotonic()
        sqlite.checkpoint(self.rows)
        if (version := self.data_version()) != self._others_version:
            self._others_version, self._others_seen = version, now if self._others_version else 0
        rest = held * (REST if now - self._others_seen < IN_USE_SECONDS else 1 / REST)
        time.sleep(max(0, now + rest - time.monotonic()))

    def close(self) -> None:
        self.connection.close()
