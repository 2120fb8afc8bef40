"""Reads an archive as it is at one moment and in today's format, while a proxy may be writing to it."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Table, create_engine
from sqlalchemy.exc import DBAPIError
from sqlalchemy.pool import NullPool

from bili_mitm.archive import migrations, schema
from bili_mitm.archive.database import PATIENT_SECONDS
from bili_mitm.archive.sql import kind_of
from bili_mitm.archive.sqlite import pragmas
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.archive.sqlite.space import LOCK_FILE
from bili_mitm.archive.sqlite.statements import translated
from bili_mitm.errors import ArchiveError

CASTS = {int: "INTEGER", bool: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}  # a column can hold any type


@dataclass(frozen=True)
class Snapshot:
    connection: sqlite3.Connection
    is_deleting: bool  # a deletion was under way or cut short, so some rows are waiting to go
    is_outdated: Callable[[], bool]  # whether the archive has been written to since

    def rows_of(self, table: Table) -> Iterator[list[Any]]:
        """One at a time, with each value of its column's type."""
        values = ", ".join(f'CAST("{column.name}" AS {CASTS[kind_of(column)]})' for column in table.columns)
        flags = [at for at, column in enumerate(table.columns) if kind_of(column) is bool]
        for row in map(list, self.connection.execute(f"SELECT {values} FROM {table.name}")):
            for at in flags:
                row[at] = bool(row[at])
            yield row

    def last_id(self, table: Table) -> int:
        """The highest that the table has given out, as far as SQLite remembers those of deleted rows."""
        query = f"SELECT max(id) FROM {table.name} UNION SELECT seq FROM sqlite_sequence WHERE name = ?"
        return max(last or 0 for (last,) in self.connection.execute(query, (table.name,)))


@contextmanager
def snapshot(folder: Path) -> Iterator[Snapshot]:
    path = folder / FILE
    try:
        with ExitStack() as stack:
            reader, watcher = (stack.enter_context(closing(_connect(path))) for _ in range(2))
            changes = partial(pragmas.data_version, partial(_rows, watcher))
            before = changes()
            reader.execute("BEGIN")
            if (version := pragmas.schema_version(partial(_rows, reader))) > schema.VERSION:
                raise ArchiveError(f"the archive {path} was written by a newer bili. Upgrade bili to copy it.")
            if version < schema.VERSION:
                reader = stack.enter_context(_migrated(reader, version))
            is_deleting = (folder / LOCK_FILE).exists() and (folder / LOCK_FILE).stat().st_size > 0
            yield Snapshot(reader, is_deleting, lambda: changes() != before)
    except (sqlite3.Error, DBAPIError) as error:
        if not isinstance(cause := getattr(error, "orig", error), sqlite3.Error):
            raise
        raise ArchiveError(f"cannot read the archive {path}: {cause}") from error


def _connect(path: Path) -> sqlite3.Connection:
    """Even to read, SQLite makes files beside the archive. Where it cannot, and there are none, no one is writing."""
    is_frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address = f"{path.absolute().as_uri()}?{'immutable=1' if is_frozen else 'mode=ro'}"
    return sqlite3.connect(address, timeout=PATIENT_SECONDS, uri=True, isolation_level=None)


@contextmanager
def _migrated(source: sqlite3.Connection, version: int) -> Iterator[sqlite3.Connection]:
    """A copy, since an older bili may be using the archive. Its file has no name, so no kill leaves it behind."""
    copy = sqlite3.connect("")
    engine = create_engine("sqlite://", creator=lambda: copy, poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        source.backup(copy)
        source.close()
        copy.execute("BEGIN")
        migrations.upgrade(connection, partial(_rows, copy), version)
        yield copy


def _rows(connection: sqlite3.Connection, statement: str, parameters: Any = ()) -> list[Any]:
    return connection.execute(*translated(statement, parameters)).fetchall()
