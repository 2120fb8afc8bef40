"""An archive in a PostgreSQL schema, and its transactions.

The write lock is an advisory lock. The sequence `writes` stands in for SQLite's `data_version`: a writer advances it
once it has the lock, which the next writer sees, and again after its commit, which readers see. A counter in a row
would do with one step, but would slow down for as long as a backup keeps its old versions alive.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import psycopg
import xxhash
from psycopg.pq import TransactionStatus
from sqlalchemy import CursorResult, Executable
from sqlalchemy.exc import DBAPIError

from bili_mitm.archive import migrations, schema
from bili_mitm.archive.database import PATIENT_SECONDS, WAIT_SECONDS, Database
from bili_mitm.archive.patience import idle_time
from bili_mitm.archive.postgres import inspection, tables
from bili_mitm.archive.postgres.pool import pool_for
from bili_mitm.archive.postgres.session import Session, Use, reason_of
from bili_mitm.archive.postgres.statements import translated
from bili_mitm.errors import ArchiveError, ArchiveUnavailable, cause
from bili_mitm.location import Schema

log = logging.getLogger(__name__)
LOCK_REFUSAL_SECONDS = 1  # for the server to say that a lock was not had in time
BRIEF_LOCK_WAIT = "SET LOCAL lock_timeout = '5ms'; "
# A step of `writes`, and what changes with the format and the denylist.
ONCE_LOCKED = """
SELECT nextval('writes'), (SELECT version_num FROM alembic_version), last_value, is_called FROM denylist_id_seq
"""
DURABLY = "SET LOCAL synchronous_commit TO DEFAULT; "
LOCKED, READ_ONLY = "55P03", "25006"
# The SQLSTATEs, or their classes, of what passes. The others are for resources, interventions and system errors.
OUTAGES = (LOCKED, READ_ONLY, "53", "57", "58")
MIGRATE_AGAIN_SECONDS = 60  # after a failure
_migrating, _one_migration = set[Schema](), threading.Lock()


class PostgresDatabase(Database):
    def __init__(self, location: Schema, wait: float = WAIT_SECONDS, *, urgent: bool = False) -> None:
        """It is `urgent` if requests wait for it, so that a server that is slow to answer is given up on.

        It then waits out a restart, and is opened by its first statement, since the server may be down now.
        """
        self.location, self.pool = location, pool_for(location.url)
        super().__init__(f"{self.pool.name} (schema {location.name})")
        self.shared = True
        wait = max(wait, WAIT_SECONDS)
        self._use = Use(location.name, wait, wait + LOCK_REFUSAL_SECONDS if urgent else PATIENT_SECONDS, urgent)
        self._session: Session | None = None  # while it is kept for more than one statement
        self._lock = f"pg_advisory_xact_lock({self.lock_key('writing')})"
        self._own_steps = 0  # of `writes`
        self._version: int | None = None  # the `data_version` of the transaction that is open
        self._generation: int | None = None  # the pool's when the archive was opened
        self._rules = self._rules_taken_up = list[Any]()  # the format and the denylist, as ONCE_LOCKED gives them
        self._was_locked = self._is_durable = False
        if not urgent:
            self._open()

    def _open(self) -> None:
        self._generation, opened = self.pool.generation, None
        try:
            if 0 < (version := self._format()) < schema.VERSION and self._use.urgent:
                _migrate_in_background(self.location)
                raise ArchiveUnavailable(f"the archive {self.name} is being brought to this bili's format")
            if version < schema.VERSION:
                self._migrate()
            opened = self.pool.generation
            self._read_denylist()
        except DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.UndefinedTable):
                for problem in inspection.barred(self.location.url, [self.location.tenant]):
                    raise ArchiveError(f"{problem}. {inspection.UNBAR}") from error
            raise ArchiveError(f"cannot open the archive {self.name}: {error.orig}") from error
        finally:
            self._generation = opened

    def lock_key(self, purpose: str) -> int:
        """The number of one of this archive's advisory locks."""
        return xxhash.xxh3_64_intdigest(f"{self.location.name} {purpose}".encode()) >> 1

    def _migrate(self) -> None:
        name = self.location.name
        patiently = nullcontext() if self._use.urgent else self.waiting()
        with patiently, self.session() as session, self._begun(f"BEGIN; SELECT {self._lock}", "COMMIT"):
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

    def _take_up_changes(self) -> None:
        """With other proxies at work this comes at nearly every write, so the transaction's start tells if need be."""
        if self._rules != self._rules_taken_up:
            super()._take_up_changes()
            self._rules_taken_up = self._rules

    def check(self) -> None:
        """An outage is left for a statement to meet, since the engine can do without the archive."""

    def moved(self) -> bool:
        """Whether the server is back after a lost connection. It may have lost commits, and reuse their ids."""
        return self._generation not in (None, self.pool.generation) and not self.pool.failure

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

    def make_durable(self) -> None:
        self._is_durable = self.in_transaction

    def run(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        return self.call(lambda session: session.connection.execute(statement, parameters))

    def rows(self, statement: str, parameters: Any = ()) -> list[Any]:
        return self.call(lambda session: session.rows(*translated(statement, parameters)))

    def together(self, *changes: tuple[str, Sequence[Any]]) -> list[Any]:
        *others, last = (statement for statement, _ in changes)
        named = ", ".join(f"change{number} AS ({statement})" for number, statement in enumerate(others))
        return self.rows(f"WITH {named} {last}" if others else last, [one for _, values in changes for one in values])

    def call[T](self, work: Callable[[Session], T]) -> T:
        """Do some work on a connection. Raises DBAPIError or ArchiveUnavailable."""
        if self._session:
            self.pool.check_patience(self.patience)
            return self._call_on(self._session, work)
        session = self._take()
        try:
            return self._call_on(session, work)
        finally:
            self.pool.give_back(session)

    def _call_on[T](self, session: Session, work: Callable[[Session], T]) -> T:
        asked, since = time.monotonic(), idle_time()
        try:
            return work(session)
        except (psycopg.Error, DBAPIError) as error:
            if session.is_lost:
                session.driver.close()
                raise self.pool.lose(error, session.generation, asked) from None
            state = getattr(getattr(error, "orig", error), "sqlstate", None) or ""
            if self._use.urgent and state.startswith(OUTAGES):
                raise self._outage(session, state, error) from None
            if isinstance(error, DBAPIError):
                raise
            raise DBAPIError.instance(None, None, error, psycopg.Error) from error
        finally:
            self.patience.spend(since)

    def _outage(self, session: Session, state: str, error: Exception) -> ArchiveUnavailable:
        if state == LOCKED:
            self._was_locked = True
            return ArchiveUnavailable(f"another process holds the write lock of {self.name}")
        if state == READ_ONLY:
            session.driver.close()  # the next connection may reach a new primary
            return ArchiveUnavailable(f"the database {self.pool.name} is read-only")
        return ArchiveUnavailable(f"the database {self.pool.name} has refused a statement: {reason_of(error)}")

    def _take(self) -> Session:
        if self._generation is None:
            self._open()
        return self.pool.take(self._use, self.patience)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Within this, all statements run on one connection."""
        if self._session:
            yield self._session
            return
        session = self._session = self._take()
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
                # A lock that has outlasted one wait is hardly waited for again, since all conversations share a thread.
                begin = f"BEGIN; {BRIEF_LOCK_WAIT * self._was_locked}SELECT {self._lock}; {ONCE_LOCKED}"
                with self._begun(begin, "COMMIT; SELECT nextval('writes')") as [(step, *self._rules)]:
                    self._own_steps, self._was_locked = self._own_steps + 1, False
                    self._version = step - self._own_steps
                    yield
                self._own_steps += 1
            else:
                self._version = self.data_version()  # first, so that it is never ahead of the snapshot
                with self._begun("BEGIN ISOLATION LEVEL REPEATABLE READ", "COMMIT"):
                    yield
        finally:
            self._version, self._is_durable = None, False

    @contextmanager
    def _begun(self, begin: str, commit: str) -> Iterator[list[Any]]:
        """A transaction between these statements. It yields the rows of the first. Its end is always waited for."""
        with self.session() as session:
            try:
                yield self.rows(begin)
                if session.driver.pgconn.transaction_status == TransactionStatus.INERROR:  # COMMIT would not say so
                    raise ArchiveError(f"a statement failed, so the archive {self.name} is as it was")
                self._call_on(session, lambda session: session.rows(DURABLY * self._is_durable + commit))
            except BaseException:
                if not session.is_lost:
                    with suppress(DBAPIError, ArchiveError):
                        self._call_on(session, lambda session: session.rows("ROLLBACK"))
                raise

    def close(self) -> None:
        """The pool keeps the connections."""


def _migrate_in_background(location: Schema) -> None:
    """A large archive takes longer than any request may wait. One is done at a time, as each keeps a connection."""

    def migrate() -> None:
        try:
            with _one_migration:
                PostgresDatabase(location)
        except Exception as error:
            log.error("cannot migrate the archive %s (%s)", location.name, cause(error))
            time.sleep(MIGRATE_AGAIN_SECONDS)
        _migrating.discard(location)

    if location not in _migrating:
        _migrating.add(location)
        threading.Thread(target=migrate, name="migration", daemon=True).start()
