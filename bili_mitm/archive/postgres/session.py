"""One connection to PostgreSQL: how it is made, and set up for a tenant.

While it is lent it sees one tenant's schema and no other, which is the one place where tenants are kept apart.
"""

import re
import select
import time
from typing import Any, NamedTuple

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from sqlalchemy import Connection, create_engine
from sqlalchemy.pool import NullPool

from bili_mitm.archive.postgres.statements import ADAPTERS
from bili_mitm.errors import ConfigError

CONNECT_SECONDS = 2
CANCEL_SECONDS = 0.5  # for the server to say that it has given up a statement
IDLE_SECONDS = 15  # in a transaction, after which the server takes the lock back from a proxy that is stuck
KEPT_PLANS = 800  # on each connection. A tenant at work uses about 20.
DEFAULTS = {"connect_timeout": CONNECT_SECONDS, "keepalives_idle": 30, "application_name": "bili"}
# The statements are simple, and a plan made while a table was small is kept while it grows.
# At a stricter isolation, a writer would see the archive as it was before its wait for the lock.
SETUP = """
SET jit = off; SET enable_seqscan = off; SET client_min_messages = error;
SET default_transaction_isolation = 'read committed'
"""
BAD_URL = (
    "BILI_DATABASE_URL is not a PostgreSQL URL. In a password, write %40 for @, %2F for / and %25 for %. "
    "After a ?, only PostgreSQL's own parameters, such as sslmode, may follow."
)


class Use(NamedTuple):
    """What a connection is lent for."""

    schema: str
    lock_seconds: float
    answer_seconds: float | None  # the longest wait for the server's answer
    urgent: bool  # a request waits for it

    @property
    def settings(self) -> str:
        """The statements that set a connection up for it, but for the schema."""
        off_if_urgent = "off" if self.urgent else "DEFAULT"
        values = {
            "lock_timeout": max(1, int(self.lock_seconds * 1000)),
            # A request does not wait for the disk before it is sent on. The transaction of its reply does.
            "synchronous_commit": off_if_urgent,
            "idle_in_transaction_session_timeout": IDLE_SECONDS * 1000 if self.urgent else "DEFAULT",
            # One heavy statement must not pass for a server that has stopped answering.
            "statement_timeout": int((self.answer_seconds - CANCEL_SECONDS) * 1000) if self.answer_seconds else 0,
            # These read a whole index. A request's statements join a few rows, and keep their plans as tables grow.
            "enable_hashjoin": off_if_urgent,
            "enable_mergejoin": off_if_urgent,
            # Or the server plans a prepared statement anew for each of its first five uses, and some for ever.
            "plan_cache_mode": "force_generic_plan" if self.urgent else "DEFAULT",
        }
        return "; ".join(f"SET {name} = {value}" for name, value in values.items())


class TimedConnection(psycopg.Connection[Any]):
    """The server's own timeouts are of no help when it is frozen, or the network drops what it sends."""

    answer_seconds: float | None = CONNECT_SECONDS

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or self.answer_seconds)


class Session:
    """A connection, both as SQLAlchemy's and as the driver's."""

    def __init__(self, connection: Connection, slot: int, generation: int) -> None:
        self.connection, self.slot, self.generation, self.opened = connection, slot, generation, time.monotonic()
        self.driver: TimedConnection = connection.connection.driver_connection  # type: ignore[assignment]
        self.cursor = psycopg.RawCursor(self.driver)
        self.use: Use | None = None
        self._incoming = select.poll()
        self._incoming.register(self.driver.fileno(), select.POLLIN)

    def set_up(self, use: Use) -> None:
        """Mostly only the schema changes."""
        is_alike = self.use and self.use._replace(schema=use.schema) == use
        settings = f"SET search_path = {sql.Identifier(use.schema).as_string()}; {'' if is_alike else use.settings}"
        self.use, self.driver.answer_seconds = None, use.answer_seconds
        self.cursor.execute(settings, prepare=False)
        self.use = use

    def rows(self, statement: str, values: Any = None) -> list[Any]:
        """Run a statement, and return its rows."""
        assert self.use
        # The server discards a plan that is used under another schema, so the comment gives each schema its own.
        cursor = self.cursor.execute(f"/* {self.use.schema} */ {statement}", values, binary=values is not None)
        while cursor.nextset():  # of several statements, the last one answers
            pass
        return cursor.fetchall() if cursor.rownumber is not None else []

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


class Server:
    """The database that a URL names."""

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except (psycopg.Error, UnicodeError):  # its message may quote the password
            raise ConfigError(BAD_URL) from None
        host, port, database = (str(self._options.get(key, "")) for key in ("host", "port", "dbname"))
        # After a bare @ or / in a password, libpq takes the rest for these, which messages show.
        if "@" in host.removeprefix("@") + port + database:
            raise ConfigError(BAD_URL)
        self.name = "/".join(filter(None, (host, database)))
        self._engine = create_engine(
            "postgresql+psycopg://",
            creator=self.connect,
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            use_native_hstore=False,
        )

    def session(self, slot: int, generation: int) -> Session:
        return Session(self._engine.connect(), slot, generation)

    def connect(self) -> TimedConnection:
        try:
            driver = TimedConnection.connect(autocommit=True, context=ADAPTERS, prepare_threshold=2, **self._options)
        except UnicodeError:  # Python's answer to a name with an empty or overlong part
            raise ConfigError(f"the host in BILI_DATABASE_URL is no valid name: {self.name}") from None
        driver.prepared_max = KEPT_PLANS
        # Behind a pooler, the next statement could run in a session that is set to another tenant's schema.
        if driver.execute(f"SELECT pg_backend_pid(); {SETUP}").fetchone() != (driver.info.backend_pid,):
            driver.close()
            raise ConfigError("BILI_DATABASE_URL leads to a connection pooler. Give that of PostgreSQL itself.")
        if (encoding := driver.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            driver.close()
            raise ConfigError(f"the database {self.name} has the encoding {encoding}. Create one with UTF8.")
        return driver


def reason_of(error: BaseException) -> str:
    """The driver's first line, without the address that it begins with."""
    line = str(getattr(error, "orig", error)).partition("\n")[0]
    return re.sub(r"^.*(?<!authentication) failed: |FATAL: +", "", line).strip() or "it does not answer"
