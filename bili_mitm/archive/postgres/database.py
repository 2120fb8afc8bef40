"""An archive in a PostgreSQL schema, and its transactions.

The write lock is an advisory lock. The sequence `writes` stands in for SQLite's `data_version`: a writer advances it
once it has the lock, which the next writer sees, and again after its commit, which readers see. A counter in a row
would do with one step, but would slow down for as long as a backup keeps its old versions alive.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
import xxhash
from psycopg.pq import TransactionStatus
from sqlalchemy import CursorResult, Executable
from sqlalchemy.exc import DBAPIError

from bili_mitm.archive import migrations, schema
from bili_mitm.archive.database import PATIENT_SECONDS, WAIT_SECONDS, Database
from bili_mitm.archive.postgres import tables
from bili_mitm.archive.postgres.pool import Session, Use, pool_for
from bili_mitm.archive.postgres.statements import translated
from bili_mitm.errors import ArchiveError
from bili_mitm.location import Schema

GRACE_SECONDS = 1  # for the server to say that a lock was not had in time


class PostgresDatabase(Database):
    def __init__(self, location: Schema, wait: float = WAIT_SECONDS, *, urgent: bool = False) -> None:
        """It is `urgent` if requests wait for it, so that a server that is slow to answer is given up on."""
        self.location, self.pool = location, pool_for(location.url)
        super().__init__(f"{self.pool.name} (schema {location.name})")
        self.shared = True
        wait = max(wait, WAIT_SECONDS)
        self._use = Use(location.name, wait, wait + GRACE_SECONDS if urgent else PATIENT_SECONDS, urgent)
        self._session: Session | None = None  # while it is kept for more than one statement
        self._lock = f"pg_advisory_xact_lock({self.lock_key('writing')})"
        self._own_steps = 0  # of `writes`
        self._version: int | None = None  # the `data_version` of the transaction that is open
        try:
            if self._format() < schema.VERSION:
                self._migrate()
            self._read_denylist()
        except DBAPIError as error:
            raise ArchiveError(f"cannot open the archive {self.name}: {error.orig}") from error
        self._generation = self.pool.generation

    def lock_key(self, purpose: str) -> int:
        """The number of one of this archive's advisory locks."""
        return xxhash.xxh3_64_intdigest(f"{self.location.name} {purpose}".encode()) >> 1

    def _migrate(self) -> None:
        name = self.location.name
        with self.waiting(), self.session() as session, self._begun(f"BEGIN; SELECT {self._lock}", "COMMIT"):
            exists = self.rows("SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'originals'", (name,))
            if (version := self._format() if exists else 0) == schema.VERSION:  # another process was first
                return
            if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = ?", (name,)):
                self.rows(f'CREATE SCHEMA "{name}"')
            migrations.upgrade(session.connection, self.rows, version)
            self.rows("; ".join([*(() if exists else tables.STATEMENTS), "SELECT nextval('writes')"]))

    def _stored_format(self) -> int:
        try:
            [(version,)] = self.rows("SELECT version_num FROM alembic_version")
        except DBAPIError as error:
            if self.in_transaction or not isinstance(error.orig, psycopg.errors.UndefinedTable):
                raise
            return 0
        return int(version)

    def check(self) -> None:
        self.pool.check()

    def moved(self) -> bool:
        """Whether the server is back after a lost connection. It may have lost commits, and reuse their ids."""
        return self._generation != self.pool.generation and not self.pool.failure

    @contextmanager
    def waiting(self, seconds: float = PATIENT_SECONDS) -> Iterator[None]:
        """The statements of such a job may take any time. It has no effect on a connection that is being kept."""
        usual, self._use = self._use, self._use._replace(lock_seconds=seconds, answer_seconds=None)
        try:
            yield
        finally:
            self._use = usual

    def data_version(self) -> int:
        if self._version is not None:
            return self._version
        return int(self.rows("SELECT last_value FROM writes")[0][0]) - self._own_steps

    def give_way(self) -> None:
        """Nothing is needed: PostgreSQL grants a lock to whoever has waited longest."""

    def run(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        return self.call(lambda session: session.connection.execute(statement, parameters))

    def rows(self, statement: str, parameters: Any = ()) -> list[Any]:
        statement, values = translated(statement, parameters)

        def fetch(session: Session) -> list[Any]:
            cursor = session.cursor.execute(statement, values, binary=values is not None)
            while cursor.nextset():  # of several statements, the last one answers
                pass
            return cursor.fetchall() if cursor.rownumber is not None else []

        return self.call(fetch)

    def call[T](self, work: Callable[[Session], T]) -> T:
        """Do some work on a connection. Raises DBAPIError or ArchiveUnavailable."""
        began, session = time.monotonic(), self._session
        try:
            session = session or self.pool.take(self._use)
            return work(session)
        except (psycopg.Error, DBAPIError) as error:
            if session and session.is_lost:
                session.driver.close()
                raise self.pool.lose(error) from None
            if isinstance(error, DBAPIError):
                raise
            raise DBAPIError.instance(None, None, error, psycopg.Error) from error
        finally:
            self.waited += time.monotonic() - began
            if session and session is not self._session:
                self.pool.give_back(session)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Within this, all statements run on one connection."""
        if self._session:
            yield self._session
            return
        began = time.monotonic()
        try:
            session = self._session = self.pool.take(self._use)
        finally:
            self.waited += time.monotonic() - began
        try:
            yield session
        finally:
            self._session = None
            self.pool.give_back(session)

    @property
    def in_transaction(self) -> bool:
        return bool(self._session and self._session.driver.pgconn.transaction_status != TransactionStatus.IDLE)

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[None]:
        try:
            if writing:
                begin, commit = f"BEGIN; SELECT {self._lock}, nextval('writes')", "COMMIT; SELECT nextval('writes')"
                with self._begun(begin, commit) as [(_, step)]:
                    self._own_steps += 1
                    self._version = step - self._own_steps
                    yield
                self._own_steps += 1
            else:
                self._version = self.data_version()  # first, so that it is never ahead of the snapshot
                with self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ", "COMMIT"):
                    yield
        finally:
            self._version = None

    @contextmanager
    def _begun(self, begin: str, commit: str) -> Iterator[list[Any]]:
        """A transaction between these statements. It yields the rows of the first."""
        with self.session() as session:
            try:
                yield self.rows(begin)
                if session.driver.pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would not say so
                    raise ArchiveError(f"a statement failed, so the archive {self.name} is as it was")
                self.rows(commit)
            except BaseException:
                if not session.is_lost:
                    with suppress(DBAPIError, ArchiveError):
                        self.rows("ROLLBACK")
                raise

    def close(self) -> None:
        """The pool keeps the connections."""
