"""Stores the search index in SQLite's FTS5: which passages hold each token. It holds no text.

A source is an original, by its id, or a block, by its id negated. Sources fill one small table after another, each
called a shard. FTS5 keeps a deleted row's tokens until its whole table has been rewritten, and SQLite 3.40 breaks a
table that is rewritten a thousand times. So no row is ever deleted: a shard that holds a forgotten source, or that is
damaged, is dropped, and its sources wait to be indexed again.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec
from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.database import Database

SHARD_PASSAGES = 8000  # about 3 MB, and two seconds to index again

type Row = tuple[int, str]
"""A passage's key, and its tokens with spaces between."""

type Phrase = tuple[tuple[str, ...], bool]
"""Tokens in a row, and whether the last may go on."""

_AMONG = "IN (SELECT value FROM json_each(?))"
# Ids only rise, so whatever lies beyond the sources that are listed is new.
_NEW = """
SELECT id FROM originals WHERE id > max(0, coalesce((SELECT max(source) FROM index_sources), 0)) UNION ALL
SELECT -id FROM blocks WHERE id > max(0, -coalesce((SELECT min(source) FROM index_sources), 0))
"""
_PROGRESS = "SELECT source, shard, passages, revision, complete FROM index_sources WHERE"
_ADVANCE = """
UPDATE index_sources SET shard = coalesce(shard, ?), passages = passages + ?, complete = ?, tools = ?
WHERE source = ? AND passages = ? AND revision = ? AND complete = 0 RETURNING shard
"""
_RESET = "UPDATE index_sources SET shard = NULL, passages = 0, complete = 0, tools = '{}', revision = revision + 1"
_EXISTS = "EXISTS (SELECT 1 FROM originals WHERE id = {0} UNION ALL SELECT 1 FROM blocks WHERE id = -{0})"


class Progress(NamedTuple):
    """How far a source has been indexed."""

    source: int
    shard: int | None
    passages: int
    revision: int
    complete: bool


class Addition(NamedTuple):
    """The next passages of one source."""

    after: Progress
    rows: list[Row]
    complete: bool
    tools: dict[str, str]  # the names of the calls that it answers, by their ids


class LostShardError(Exception):
    """A shard was damaged, or another process dropped it. Its sources are waiting again."""


def table(shard: int) -> str:
    return f"tokens_{shard}"


class FullText:
    def __init__(self, database: Database) -> None:
        self.database, self._rows = database, database.rows

    def shards(self) -> dict[int, int]:
        """The number of passages in each."""
        return dict(self._rows("SELECT id, passages FROM index_shards"))

    def list_new(self) -> None:
        """Have the sources that were stored since the last call wait to be indexed."""
        if self._rows(f"{_NEW} LIMIT 1"):
            with self.database.writing():
                self._rows(f"INSERT INTO index_sources (source) {_NEW}")

    def waiting(self, most: int) -> list[Progress]:
        return [Progress(*row) for row in self._rows(f"{_PROGRESS} complete = 0 ORDER BY source LIMIT ?", (most,))]

    def backlog(self) -> int:
        """How many sources are waiting."""
        self.list_new()
        return int(self._rows("SELECT count(*) FROM index_sources WHERE complete = 0")[0][0])

    def progress(self, sources: Collection[int]) -> list[Progress]:
        rows = self._rows(f"{_PROGRESS} source {_AMONG} ORDER BY source", (json.dumps(list(sources)),))
        return [Progress(*row) for row in rows]

    def tools(self, source: int) -> dict[str, str]:
        rows = self._rows("SELECT tools FROM index_sources WHERE source = ?", (source,))
        return dict(json.loads(rows[0][0])) if rows else {}

    def exists(self, source: int) -> bool:
        return bool(self._rows(f"SELECT 1 WHERE {_EXISTS.format(':source')}", {"source": source}))

    def add(self, additions: Sequence[Addition]) -> None:
        """One is passed over if its source has been changed meanwhile, or another process has indexed it."""
        touched = {addition.after.shard for addition in additions} | {max(self.shards(), default=None)}
        with suppress(LostShardError), self._mending(list(filter(None, touched))), self.database.writing():
            for (source, _, passages, revision, _), rows, complete, tools in additions:
                if not self.exists(source):
                    self.remove([source])
                    continue
                values = (self._open_shard() if rows else None, len(rows), complete, json.dumps(tools))
                if (advanced := self._rows(_ADVANCE, (*values, source, passages, revision))) and rows:
                    [(shard,)] = advanced
                    self._rows("UPDATE index_shards SET passages = passages + ? WHERE id = ?", (len(rows), shard))
                    for row in rows:
                        self._rows(f"INSERT INTO {table(shard)} (rowid, text) VALUES (?, ?)", row)

    def _open_shard(self) -> int:
        for shard, passages in self._rows("SELECT id, passages FROM index_shards ORDER BY id DESC LIMIT 1"):
            if passages < SHARD_PASSAGES:
                return int(shard)
            # It was written in many small segments, and a look-up reads each. As one, it answers twice as fast.
            self._rows(f"INSERT INTO {table(shard)} ({table(shard)}) VALUES ('optimize')")
        [(shard,)] = self._rows("INSERT INTO index_shards (passages) VALUES (0) RETURNING id")
        self._rows(f"CREATE VIRTUAL TABLE {table(shard)} USING fts5(text, content='', columnsize=0, tokenize='ascii')")
        return int(shard)

    def remove(self, sources: Iterable[int]) -> None:
        """Take out every token of these sources, in the transaction that has deleted or changed them.

        Those that still exist are indexed again, as they then are.
        """
        listed = (json.dumps(list(sources)),)
        with self.database.writing():
            self.list_new()
            for (shard,) in self._rows(f"SELECT DISTINCT shard FROM index_sources WHERE source {_AMONG}", listed):
                if shard:
                    self._drop(shard)
            self._rows(f"{_RESET} WHERE source {_AMONG}", listed)
            self._rows(f"DELETE FROM index_sources WHERE source {_AMONG} AND NOT {_EXISTS.format('source')}", listed)

    def repair(self) -> None:
        for shard in self.shards():
            if not _readable(self._rows, shard):
                self._drop(shard)

    def discard(self) -> Iterator[None]:
        """Empty the index in steps that each write little, as a full disk needs. A step is one transaction."""
        for shard in self.shards():
            data = f"{table(shard)}_data"
            while self._rows(f"DELETE FROM {data} WHERE id IN (SELECT id FROM {data} LIMIT 100) RETURNING id"):
                yield
            self._drop(shard)
            yield

    def _drop(self, shard: int) -> None:
        with self.database.writing():
            self._rows(f"{_RESET} WHERE shard = ?", (shard,))
            self._rows("DELETE FROM index_shards WHERE id = ?", (shard,))
            drop_table(self._rows, table(shard))

    @contextmanager
    def _mending(self, shards: Sequence[int]) -> Iterator[None]:
        """Drops these shards if they fail for any other reason than the state of the file or the disk."""
        try:
            yield
        except DBAPIError as error:
            if not shards or not _concerns_table(error.orig) or self.database.damaged:
                raise
            for shard in shards:
                self._drop(shard)
            raise LostShardError from error

    def keys(self, shard: int, phrases: Sequence[Phrase], within: range) -> list[int]:
        """The passages that hold all the phrases, in order. Tokens have no quotes, so none can break the syntax."""
        match = " AND ".join(f'"{" ".join(tokens)}"{"*" * prefix}' for tokens, prefix in phrases)
        name = table(shard)
        query = f"SELECT json_group_array(rowid) FROM {name} WHERE {name} MATCH ? AND rowid >= ? AND rowid < ?"
        with self._mending([shard]):
            [(found,)] = self._rows(query, (match, within.start, within.stop))
        return msgspec.json.decode(found, type=list[int])

    def containing(self, shard: int, fragment: str) -> list[str]:
        """The shard's tokens that have this inside them."""
        with self._mending([shard]), _vocabulary(self._rows, shard):
            return [token for (token,) in self._rows("SELECT term FROM vocabulary WHERE instr(term, ?)", (fragment,))]


def drop_table(run: Callable[[str], object], name: str) -> None:
    """Drop an FTS5 table, even a damaged one. SQLite opens a table to drop it, so it is first made an empty one."""
    run(f"CREATE TABLE IF NOT EXISTS {name}_data (id INTEGER PRIMARY KEY, block BLOB)")
    run(f"CREATE TABLE IF NOT EXISTS {name}_config (k PRIMARY KEY, v) WITHOUT ROWID")
    run(f"REPLACE INTO {name}_data VALUES (10, zeroblob(7))")  # the list of segments, with none in it
    run(f"REPLACE INTO {name}_config VALUES ('version', 4)")
    for dropped in (name, f"{name}_data", f"{name}_config"):
        run(f"DROP TABLE IF EXISTS {dropped}")


def broken_shards(connection: sqlite3.Connection) -> list[int]:
    """Reads the whole index, and writes nothing to the archive."""
    shards = [shard for (shard,) in connection.execute("SELECT id FROM index_shards").fetchall()]
    return [shard for shard in shards if not _readable(lambda sql: connection.execute(sql).fetchall(), shard)]


def _readable(run: Callable[[str], object], shard: int) -> bool:
    try:
        # This goes first: a scan reports a table that cannot be opened as damage to the whole file.
        run(f"SELECT count(*) FROM {table(shard)}('a')")
        with _vocabulary(run, shard):
            run("SELECT total(cnt) FROM vocabulary")
    except (sqlite3.Error, DBAPIError) as error:
        if not _concerns_table(getattr(error, "orig", error)):
            raise
        return False
    return True


@contextmanager
def _vocabulary(run: Callable[[str], object], shard: int) -> Iterator[None]:
    run(f"CREATE VIRTUAL TABLE temp.vocabulary USING fts5vocab(main, {table(shard)}, row)")
    try:
        yield
    finally:
        run("DROP TABLE temp.vocabulary")


def _concerns_table(error: BaseException | None) -> bool:
    """FTS5 reports a table that it cannot open, or that is gone, as a plain error."""
    return getattr(error, "sqlite_errorcode", None) in (sqlite3.SQLITE_CORRUPT_VTAB, sqlite3.SQLITE_ERROR)
