"""The connection to the archive, its transactions, and the packing of the values in its rows."""

import sqlite3
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from bili_mitm.archive import damage, migrations, reserve, schema, sqlite
from bili_mitm.archive.denylist import Denylist, Fingerprint
from bili_mitm.errors import ArchiveError

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

FILE = "archive.sqlite3"
WAIT_SECONDS = 2  # for another process's lock
PATIENT_SECONDS = 120  # the same, in a job that no request waits for
IN_USE_SECONDS = 5  # after another connection's commit, more are expected for so long
STEP_SECONDS = 0.005  # how long such a job holds the lock at a time
RETRY_SECONDS, RETRY_PAUSE = 30, 0.05  # for what another program's reading can hold up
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
        self.denylist, self._last_denied = Denylist(), 0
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
            self._read_denylist()
            reserve.keep(folder)
        except (OSError, DBAPIError) as error:
            self.check()
            raise ArchiveError(f"cannot open the archive {self.path}: {getattr(error, 'orig', error)}") from error

    def _prepare(self) -> None:
        sqlite.prepare_connection(self.rows)
        if self._version() < schema.VERSION:
            sqlite.prepare_file(self.rows)
            with self.writing():
                migrations.upgrade(self.connection, self._version())
            if not sqlite.shrinks_in_steps(self.rows):
                with suppress(DBAPIError):  # for want of room, say; the next deletion tries again
                    sqlite.rewrite(self.rows)
                    sqlite.checkpoint(self.rows, truncate=True)

    def _version(self) -> int:
        version = sqlite.schema_version(self.rows)
        if version > schema.VERSION:
            raise ArchiveError(f"the archive {self.path} was written by a newer bili. Upgrade bili to open it.")
        return version

    def deny(self, secrets: Denylist) -> None:
        """Keep these secrets out of all that any process stores from now on."""
        with self.writing():
            self.connection.execute(schema.denylist.insert(), {"data": pack(secrets.fingerprints)})

    def _read_denylist(self) -> None:
        for row, data in self.rows("SELECT id, data FROM denylist WHERE id > ? ORDER BY id", (self._last_denied,)):
            self.denylist.fingerprints += unpack(data, list[Fingerprint])
            self._last_denied = row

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
    def reading(self) -> Iterator[None]:
        """Within this, every query sees the archive as it was at the first. It keeps no writer waiting."""
        if self._driver.in_transaction:
            yield
            return
        self.rows("BEGIN")
        with self._driver:
            yield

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
            if self._version() == schema.VERSION:  # a newer bili may have migrated the archive since it was opened
                self._read_denylist()
            yield
            self.rows("COMMIT")
        self._held += time.monotonic() - began

    def in_steps[T](self, items: Iterable[T], work: Callable[[T], object], most: int = 1000) -> None:
        """Do the work for each item, in short transactions of at most so many items."""
        waiting = deque(items)
        while waiting:
            with self.writing():
                deadline = time.monotonic() + STEP_SECONDS
                for _ in range(min(most, len(waiting))):
                    work(waiting.popleft())
                    if time.monotonic() > deadline:
                        break
            self.give_way()

    def retry[*A](self, attempt: Callable[[*A], bool], *arguments: *A) -> None:
        """Until it succeeds. SQLite does not wait by itself for another connection's checkpoint."""
        deadline = time.monotonic() + RETRY_SECONDS
        while not attempt(*arguments):
            if time.monotonic() > deadline:
                raise TimeoutError("another program is reading it")
            time.sleep(RETRY_PAUSE)

    def give_way(self) -> None:
        """Call it between the short transactions of a long job, so that a proxy's requests do not wait for the job.

        SQLite keeps no queue for its lock, so a job that took it again at once would shut the others out. And whoever
        commits to a long log must checkpoint it, so the job does that itself.
        """
        if self._driver.in_transaction:  # the job is part of a larger one, which keeps the lock
            return
        held, self._held, now = self._held, 0, time.monotonic()
        sqlite.checkpoint(self.rows)
        if (version := self.data_version()) != self._others_version:
            self._others_version, self._others_seen = version, now if self._others_version else 0
        rest = held * (REST if now - self._others_seen < IN_USE_SECONDS else 1 / REST)
        time.sleep(max(0, now + rest - time.monotonic()))

    def close(self) -> None:
        self.connection.close()
