"""Everything bili stores, in a SQLite file or a PostgreSQL schema. Only `forgetting` deletes or changes an original."""

from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.database import WAIT_SECONDS, Database
from bili_mitm.archive.fulltext import FullText
from bili_mitm.archive.heads import Heads
from bili_mitm.archive.ledger import Ledger
from bili_mitm.archive.mcp_calls import McpCallLog
from bili_mitm.archive.memory import Memory
from bili_mitm.archive.postgres.fulltext import PostgresFullText
from bili_mitm.archive.replies import Replies
from bili_mitm.archive.space import Space
from bili_mitm.archive.spending import Spending
from bili_mitm.archive.sqlite.database import SqliteDatabase
from bili_mitm.archive.sqlite.fulltext import SqliteFullText
from bili_mitm.archive.sqlite.space import SqliteSpace
from bili_mitm.archive.store import Store
from bili_mitm.archive.views import Views
from bili_mitm.errors import ArchiveError, ConfigError
from bili_mitm.location import Location, belongs_to_token

if TYPE_CHECKING:
    from bili_mitm.archive.postgres.database import PostgresDatabase


def require_driver() -> None:
    """Call it before importing anything in `postgres`."""
    if not find_spec("psycopg"):
        raise ConfigError("BILI_DATABASE_URL needs psycopg. Install bili with its `postgres` extra.")


def open_database(location: Location, wait: float = WAIT_SECONDS, *, urgent: bool = False) -> Database:
    """Makes or migrates the archive if need be. It is `urgent` if requests wait for it."""
    if isinstance(location, Path):
        return SqliteDatabase(location, wait)
    require_driver()
    from bili_mitm.archive.postgres.database import PostgresDatabase

    return PostgresDatabase(location, wait, urgent=urgent)


def index_for(database: Database) -> FullText:
    return SqliteFullText(database) if isinstance(database, SqliteDatabase) else PostgresFullText(database)


class Archive:
    """One tenant's archive, for one thread, with an object for each group of its tables."""

    def __init__(self, location: Location, wait: float = WAIT_SECONDS, *, urgent: bool = False) -> None:
        database = self.database = open_database(location, wait, urgent=urgent)
        self.location, self.name, self.writing, self.close = location, database.name, database.writing, database.close
        self.store = Store(database, has_local_projects=not belongs_to_token(location))
        self.heads = Heads(database)
        self.mcp_calls = McpCallLog(database)
        self.views = Views(database, self.store)
        self.replies = Replies(self.store)
        self.index = index_for(database)
        self.ledger = Ledger(database, self.store)
        self.memory = Memory(self.store)
        self.spending = Spending(database)

    @cached_property
    def space(self) -> Space:
        if isinstance(self.database, SqliteDatabase):
            return SqliteSpace(self.database)
        from bili_mitm.archive.postgres.space import PostgresSpace

        return PostgresSpace(cast("PostgresDatabase", self.database))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """Damage, a lock or a full disk may show only in a query, long after the archive was opened."""
        self.close()
        if isinstance(error, DBAPIError):
            raise ArchiveError(f"cannot use the archive {self.name}: {error.orig}. `bili doctor` checks it.") from error
