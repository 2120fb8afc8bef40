"""The few connections to PostgreSQL that all of a process's tenants share, and whether the server is answering.

A connection is lent for one statement or transaction. It then sees one tenant's schema and no other, which is the one
place where tenants are kept apart.
"""

import re
import select
import threading
import time
from contextlib import suppress
from functools import cache
from math import inf
from typing import Any, NamedTuple

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from bili_mitm.archive.patience import Patience, idle_time
from bili_mitm.archive.postgres.statements import ADAPTERS
from bili_mitm.errors import ArchiveUnavailable, ConfigError

SIZE = 8
CONNECT_SECONDS = 2
PROBE_SECONDS = 0.1
LOOK_SECONDS = 0.1  # how often a wait for a connection asks whether to give up
RESTART_SECONDS = 3  # for so long after the server's last sign of life, work for a request waits for its return
SECOND_LOOK_SECONDS = 0.3  # and at least so long, since one lost connection may say nothing of the server
CROWDED_SECONDS = 5  # after the server has refused one more connection, the pool makes do with those that it has
GRACE_SECONDS = 0.5  # for the server to say that it has given up a statement
LIFETIME_SECONDS = 600  # a server process keeps in memory a description of every table that it has used
IDLE_SECONDS = 15  # in a transaction, after which the server takes the lock back from a proxy that is stuck
DEFAULTS = {"connect_timeout": CONNECT_SECONDS, "keepalives_idle": 30, "application_name": "bili"}
# The statements are simple, and a plan made while a table was small is kept while it grows.
SETUP = "SET jit = off; SET enable_seqscan = off; SET client_min_messages = error"
# A refusal to connect comes with no SQLSTATE. These are the ones that waiting will not mend.
MISCONFIGURED = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied|not permitted to log in"
)


class Use(NamedTuple):
    """What a connection is lent for."""

    schema: str
    lock_seconds: float
    answer_seconds: float | None  # the longest wait for the server's answer
    urgent: bool  # a request waits for it


class TimedConnection(psycopg.Connection[Any]):
    """The server's own timeouts are of no help when it is frozen, or the network drops what it sends."""

    answer_seconds: float | None = CONNECT_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or self.answer_seconds)


class Session:
    """A connection, both as SQLAlchemy's and as the driver's."""

    def __init__(self, connection: Connection, generation: int) -> None:
        self.connection, self.generation, self.opened = connection, generation, time.monotonic()
        self.driver: TimedConnection = connection.connection.driver_connection  # type: ignore[assignment]
        self.cursor = psycopg.RawCursor(self.driver)
        self.use: Use | None = None
        self._incoming = select.poll()
        self._incoming.register(self.driver.fileno(), select.POLLIN)

    def set_up(self, use: Use) -> None:
        # As with SQLite, a crash of the database may cost the last commits. The client's history brings them again.
        settings = sql.SQL(
            "SET search_path = {}; SET lock_timeout = {}; SET synchronous_commit = {};"
            "SET idle_in_transaction_session_timeout = {}; SET statement_timeout = {};"
            "SET enable_hashjoin = {joins}; SET enable_mergejoin = {joins}"
        ).format(
            sql.Identifier(use.schema),
            max(1, int(use.lock_seconds * 1000)),
            sql.SQL("off" if use.urgent else "DEFAULT"),
            IDLE_SECONDS * 1000 if use.urgent else sql.SQL("DEFAULT"),
            # One heavy statement must not pass for a server that has stopped answering.
            int((use.answer_seconds - GRACE_SECONDS) * 1000) if use.answer_seconds else 0,
            # These read a whole index. A request's statements join a few rows, and keep their plans as tables grow.
            joins=sql.SQL("off" if use.urgent else "DEFAULT"),
        )
        self.use, self.driver.answer_seconds = None, use.answer_seconds
        self.cursor.execute(settings, prepare=False)
        self.use = use

    @property
    def is_lost(self) -> bool:
        """Whether it is broken, or was given up in the middle of a statement."""
        return self.driver.pgconn.transaction_status in (TransactionStatus.ACTIVE, TransactionStatus.UNKNOWN)

    @property
    def was_ended(self) -> bool:
        """A server has nothing to say to an idle connection, except that it is closing it."""
        return bool(self._incoming.poll(0))

    def close(self) -> None:
        self.driver.close()
        self.connection.invalidate()


class Pool:
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except (psycopg.Error, UnicodeError):  # its message may quote the password
            raise ConfigError(
                "BILI_DATABASE_URL is not a PostgreSQL URL. In a password, write %40 for @ and %25 for %."
            ) from None
        self.name = "/".join(str(self._options[key]) for key in ("host", "dbname") if key in self._options)
        self.generation = 0  # rises with each lost connection, since the server may have lost commits too
        self.failure = ""  # why the server is taken to be down, until it answers again
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            use_native_hstore=False,
        )
        self._idle: list[Session] = []
        self._lent = 0  # the connections that are in use, or being opened
        self._hopeful_until = self._crowded_until = 0.0
        self._changed = threading.Condition()

    def _connect(self) -> TimedConnection:
        driver = TimedConnection.connect(autocommit=True, context=ADAPTERS, prepare_threshold=2, **self._options)
        driver.prepared_max = 400
        # Behind a pooler, the next statement could run in a session that is set to another tenant's schema.
        if driver.execute(f"SELECT pg_backend_pid(); {SETUP}").fetchone() != (driver.info.backend_pid,):
            driver.close()
            raise ConfigError("BILI_DATABASE_URL leads to a connection pooler. Give that of PostgreSQL itself.")
        if (encoding := driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            driver.close()
            raise ConfigError(f"the database {self.name} has the encoding {encoding}. Create one with UTF8.")
        return driver

    def check(self) -> None:
        """Raises ArchiveUnavailable if the server is known to be down, and for longer than a restart takes."""
        if (failure := self.failure) and time.monotonic() >= self._hopeful_until:
            raise self._unreachable(failure)

    def check_patience(self, patience: Patience) -> None:
        if patience.is_spent:
            raise self._unreachable(self.failure or "it is too slow")

    def take(self, use: Use, patience: Patience | None = None) -> Session:
        """Raises ArchiveUnavailable, or ConfigError unless the use is urgent."""
        began, patience = idle_time(), patience or Patience()
        while True:
            self.check_patience(patience)
            since = idle_time()
            try:
                if session := self._try_to_take(use):
                    return session
            finally:
                patience.spend(since)
            if not self.failure and idle_time() - began > (use.answer_seconds or inf):
                raise ArchiveUnavailable(f"all connections to the database {self.name} are busy")

    def _try_to_take(self, use: Use) -> Session | None:
        with self._changed:
            self.check()
            if not self._changed.wait_for(self._can_lend, LOOK_SECONDS):
                return None
            self._lent += 1
            session, generation = self._idle_session(use), self.generation
        began = time.monotonic()
        try:
            session = session or Session(self._engine.connect(), generation)
            if session.use != use:
                session.set_up(use)
        except BaseException as error:
            if session:
                session.close()
            self._release(None)
            if not (use.urgent and isinstance(error, ConfigError)):  # a proxy outlasts that as any other outage
                if not isinstance(error, psycopg.Error | DBAPIError):
                    raise
                if not use.urgent and MISCONFIGURED.search(reason_of(error)):
                    raise ConfigError(f"cannot use BILI_DATABASE_URL: {reason_of(error)}") from None
            if session or not self._makes_do(began):
                unavailable = self.lose(error, generation, began)
                if not use.urgent:
                    raise unavailable from None
            return None
        return session

    def _can_lend(self) -> bool:
        is_crowded = self._lent and not self._idle and time.monotonic() < self._crowded_until
        return not (self.failure or is_crowded) and self._lent < SIZE

    def _makes_do(self, asked: float) -> bool:
        """Whether to go on with the connections that are open, as a server that is out of them still serves those."""
        with self._changed:
            was_refused = time.monotonic() < asked + CONNECT_SECONDS
            if makes_do := was_refused and bool(self._lent or self._idle):
                self._crowded_until = time.monotonic() + CROWDED_SECONDS
            return makes_do

    def _idle_session(self, use: Use) -> Session | None:
        """One that was last used alike, if there is one: the server plans each statement anew for another schema."""
        while self._idle:
            session = next((idle for idle in reversed(self._idle) if idle.use == use), self._idle[0])
            self._idle.remove(session)
            if session.generation == self.generation and session.was_ended:
                self.generation += 1
            if session.generation == self.generation and time.monotonic() < session.opened + LIFETIME_SECONDS:
                return session
            session.close()
        return None

    def give_back(self, session: Session) -> None:
        if not (is_sound := session.driver.pgconn.transaction_status == TransactionStatus.IDLE):
            session.close()
        self._release(session if is_sound else None)

    def _release(self, session: Session | None) -> None:
        with self._changed:
            self._lent -= 1
            if session:
                self._idle.append(session)
            self._changed.notify()

    def close(self) -> None:
        with self._changed:
            while self._idle:
                self._idle.pop().close()

    def lose(self, error: BaseException, generation: int, asked: float) -> ArchiveUnavailable:
        """Take the server to be down, until a probe in the background gets through. Returns the error to raise.

        The connection was of this generation, and the server was `asked` at this time. An older one tells no news.
        """
        with self._changed:
            if generation == self.generation and not self.failure:
                self._hopeful_until = max(asked + RESTART_SECONDS, time.monotonic() + SECOND_LOOK_SECONDS)
                self.failure, self.generation = reason_of(error), generation + 1
                self.close()
                threading.Thread(target=self._probe, name="database probe", daemon=True).start()
        return self._unreachable(reason_of(error))

    def _unreachable(self, reason: str) -> ArchiveUnavailable:
        return ArchiveUnavailable(f"cannot reach the database {self.name}: {reason}")

    def _probe(self) -> None:
        while True:
            with suppress(psycopg.Error, ConfigError):
                self._connect().close()
                break
            time.sleep(PROBE_SECONDS)
        with self._changed:
            self.failure, self._crowded_until = "", 0
            self._changed.notify_all()


def reason_of(error: BaseException) -> str:
    """The driver's first line, without the address that it begins with."""
    line = str(getattr(error, "orig", error)).partition("\n")[0]
    return re.sub(r"^.*(?<!authentication) failed: |FATAL: +", "", line).strip() or "it does not answer"


@cache
def pool_for(url: str) -> Pool:
    return Pool(url)
