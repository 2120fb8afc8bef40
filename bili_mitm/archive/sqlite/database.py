"""The connection to an archive's SQLite file, and its transactions."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import URL, CursorResult, Executable, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from bili_mitm.archive import migrations, schema
from bili_mitm.archive.database import PATIENT_SECONDS, WAIT_SECONDS, Database
from bili_mitm.archive.sqlite import damage, pragmas, reserve
from bili_mitm.archive.sqlite.statements import translated
from bili_mitm.errors import ArchiveError

FILE = "archive.sqlite3"
IN_USE_SECONDS = 5  # after another connection's commit, more are expected for so long
RETRY_SECONDS, RETRY_PAUSE = 30, 0.05  # for what another program's reading can hold up
REST = 4  # how many times as long as it held the lock a long job then leaves it to others


class SqliteDatabase(Database):
    def __init__(self, folder: Path, wait: float = WAIT_SECONDS) -> None:
        self.path = folder / FILE
        super().__init__(str(self.path))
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
            self._connection = engine.connect()
            pragmas.prepare_connection(self.rows)
            if self._format() < schema.VERSION:
                self._migrate()
            self._read_denylist()
            reserve.keep(folder)
        except (OSError, DBAPIError) as error:
            self.check()
            raise ArchiveError(f"cannot open the archive {self.path}: {getattr(error, 'orig', error)}") from error

    def _migrate(self) -> None:
        pragmas.prepare_file(self.rows)
        with self._transaction(writing=True):
            if (version := self._format()) < schema.VERSION:  # unless another process was first
                migrations.upgrade(self._connection, self.rows, version)
                pragmas.set_schema_version(self.rows, schema.VERSION)
        if not pragmas.shrinks_in_steps(self.rows):
            with suppress(DBAPIError):  # for want of room, say; the next deletion tries again
                pragmas.rewrite(self.rows)
                pragmas.checkpoint(self.rows, truncate=True)

    def _stored_format(self) -> int:
        """From the file's header, where every release of bili looks for it."""
        return pragmas.schema_version(self.rows)

    def make_durable(self) -> None:
        """There is no server to crash while the proxy goes on."""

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
            pragmas.set_lock_timeout(self.rows, seconds)

    @contextmanager
    def waiting(self, seconds: float = PATIENT_SECONDS) -> Iterator[None]:
        usual, self._usual_timeout = self._usual_timeout, seconds
        self._set_timeout(seconds)
        try:
            yield
        finally:
            self._usual_timeout = usual
            self._set_timeout(usual)

    def data_version(self) -> int:
        return pragmas.data_version(self.rows)

    def run(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        return self._connection.execute(statement, parameters)

    def rows(self, statement: str, parameters: Any = ()) -> list[Any]:
        try:
            return self._driver.execute(*translated(statement, parameters)).fetchall()
        except sqlite3.Error as error:
            self._note(error)
            raise DBAPIError.instance(None, None, error, sqlite3.Error) from error

    @cached_property
    def _driver(self) -> sqlite3.Connection:
        return self._connection.connection.driver_connection  # type: ignore[return-value]

    @property
    def in_transaction(self) -> bool:
        return self._driver.in_transaction

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[None]:
        self.rows("BEGIN IMMEDIATE" if writing else "BEGIN")
        began = time.monotonic()
        with self._driver:
            if writing:
                self._set_timeout(self._usual_timeout)
            yield
            if writing:
                self.rows("COMMIT")
                self._held += time.monotonic() - began

    def retry[*A](self, attempt: Callable[[*A], bool], *arguments: *A) -> None:
        """Until it succeeds. SQLite does not wait by itself for another connection's checkpoint."""
        deadline = time.monotonic() + RETRY_SECONDS
        while not attempt(*arguments):
            if time.monotonic() > deadline:
                raise TimeoutError("another program is reading it")
            time.sleep(RETRY_PAUSE)

    def give_way(self) -> None:
        """SQLite keeps no queue for its lock, so a job that took it again at once would shut the others out.

        And whoever commits to a long log must checkpoint it, so the job does that itself.
        """
        if self.in_transaction:  # the job is part of a larger one, which keeps the lock
            return
        held, self._held, now = self._held, 0, time.monotonic()
        pragmas.checkpoint(self.rows)
        if (version := self.data_version()) != self._others_version:
            self._others_version, self._others_seen = version, now if self._others_version else 0
        rest = held * (REST if now - self._others_seen < IN_USE_SECONDS else 1 / REST)
        time.sleep(max(0, now + rest - time.monotonic()))

    def close(self) -> None:
        self._connection.close()
