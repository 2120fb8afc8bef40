"""Frees the room of deleted rows in a PostgreSQL schema.

VACUUM marks that room for reuse and overwrites nothing, and a GIN index keeps even the words that no row has any more.
Only a rewrite clears the data files, and it locks each table meanwhile, so it is left for the operator to ask for.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.maintenance import Job
from bili_mitm.archive.postgres.database import PostgresDatabase
from bili_mitm.archive.space import Space
from bili_mitm.errors import ArchiveError

ROW_BYTES = 28  # a row's header, and the pointer to it
READERS_SECONDS, READERS_PAUSE = 30, 0.1
_COLUMNS = """
SELECT quote_ident(relname), array_agg(quote_ident(attname)) FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = ?) AND relkind = 'r'
AND attnum > 0 AND NOT attisdropped GROUP BY 1 ORDER BY 1
"""
# Whatever could still see the rows that were deleted before a transaction began. Autovacuum runs as no user.
_OLDER_READERS = """
WITH began AS (SELECT age(CAST(CAST(? AS text) AS xid)) AS ago)
SELECT 1 FROM pg_stat_activity, began WHERE pid != pg_backend_pid() AND usesysid IS NOT NULL
AND (age(backend_xid) > ago OR age(backend_xmin) > ago AND coalesce(datname = current_database(), TRUE))
UNION ALL SELECT 1 FROM pg_replication_slots, began WHERE age(xmin) > ago
UNION ALL SELECT 1 FROM pg_prepared_xacts, began WHERE age(transaction) > ago
"""


class AdvisoryLock:
    """The right to delete. A row notes a deletion that is unfinished."""

    def __init__(self, database: PostgresDatabase) -> None:
        self._job = Job(database, "deleting")

    @property
    def unfinished(self) -> bool:
        return bool(self._job.last())

    def set_unfinished(self, unfinished: bool) -> None:
        if unfinished:
            self._job.note()
        else:
            self._job.clear()


class PostgresSpace(Space):
    leftovers = (
        "PostgreSQL does not wipe what it deletes. No query finds it any more, but its bytes stay in the data files "
        "until their room is reused or you run `bili db rewrite`, in the write-ahead log until that is recycled, and "
        "in replicas' files and in backups."
    )
    texts_at_once = 100

    def __init__(self, database: PostgresDatabase) -> None:
        self._database, self._rows = database, database.rows

    @contextmanager
    def deleting(self) -> Iterator[AdvisoryLock]:
        """The lock belongs to the connection, so the server takes it back from a process that is killed."""
        key = (self._database.lock_key("deleting"),)
        with self._database.waiting(), self._database.session():
            self._rows("SELECT 1 FROM pg_advisory_lock(?)", key)
            try:
                yield AdvisoryLock(self._database)
            finally:
                with suppress(DBAPIError, ArchiveError):  # a connection that is lost has no lock
                    self._rows("SELECT pg_advisory_unlock(?)", key)

    def holds_up_indexing(self) -> bool:
        return False

    def used_bytes(self) -> int:
        """Of the rows, without the indexes. It reads each table, but not the large values that are stored apart."""
        sums = (
            f"SELECT sum({ROW_BYTES} + {' + '.join(f'coalesce(pg_column_size({c}), 0)' for c in columns)}) FROM {table}"
            for table, columns in self._tables().items()
        )
        with self._database.waiting():
            return sum(size or 0 for (size,) in self._rows(" UNION ALL ".join(sums)))

    def is_low(self) -> bool:
        return False

    def is_full(self, error: DBAPIError) -> bool:
        return False

    def shrink(self) -> None:
        """Even to cut empty pages off a table, PostgreSQL locks it against readers. New rows take the room instead."""

    def clear(self) -> None:
        self._rows(f"VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) {', '.join(self._tables())}")

    def rewrite(self) -> None:
        """Build each table and its indexes anew, with nothing in them but their rows. Call it within `deleting`.

        A deleted row that some transaction can still see would be carried over, so those are waited for.
        """
        [now] = self._rows("SELECT CAST(xid(pg_current_xact_id()) AS text)")
        deadline = time.monotonic() + READERS_SECONDS
        while self._rows(_OLDER_READERS, now):
            if time.monotonic() > deadline:
                raise ArchiveError(
                    "nothing was rewritten, since an older transaction, such as a backup's or a replica's, can still "
                    "see deleted rows. Try again when it has ended."
                )
            time.sleep(READERS_PAUSE)
        self._rows(f"VACUUM FULL {', '.join(self._tables())}")

    def _tables(self) -> dict[str, list[str]]:
        """With their columns, and quoted for SQL. The search index has a table that `schema` does not."""
        return dict(self._rows(_COLUMNS, (self._database.location.name,)))
