"""Looks at an archive without opening it for use, so nothing is made, migrated or set aside."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from bili_mitm.archive import schema
from bili_mitm.archive.sqlite import fulltext, pragmas


class Inspection(NamedTuple):
    version: int
    conversations: int  # 0 in an archive of another version, whose tables are not known
    index_damaged: bool = False


def inspect(path: Path, *, whole: bool) -> Inspection:
    """Reads every page, or else both ends of each table. Raises sqlite3.Error at the first fault."""
    # Read-only alone would leave a write-ahead log behind. Where there is none, no one has the archive open.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
        connection.text_factory = lambda data: data.decode(errors="replace")

        def rows(statement: str) -> list[Any]:
            return connection.execute(statement).fetchall()

        version = pragmas.schema_version(rows)
        broken = fulltext.broken_shards(connection) if whole and version == schema.VERSION else []
        parts = [*schema.metadata.tables] if broken else [None]  # a broken shard can stop the check of the whole file
        if whole and not all(pragmas.pages_are_sound(rows, part) for part in parts):
            fault = sqlite3.DatabaseError("database disk image is malformed")
            fault.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
            raise fault
        if version != schema.VERSION:
            return Inspection(version, 0)
        for table in schema.metadata.sorted_tables:
            key = "rowid" if table.dialect_options["sqlite"]["with_rowid"] else f'"{table.primary_key.c[0].name}"'
            for end in ("ASC", "DESC"):
                rows(f"SELECT * FROM {table.name} ORDER BY {key} {end} LIMIT 50")
        query = "SELECT count(DISTINCT conversation) FROM branches WHERE updated != ?"
        [(conversations,)] = connection.execute(query, (schema.FORGOTTEN,))
        return Inspection(version, conversations, bool(broken))
