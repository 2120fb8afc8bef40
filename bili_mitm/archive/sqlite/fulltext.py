"""The search index's tokens in SQLite: a small FTS5 table for each shard. It holds no text.

FTS5 keeps a deleted row's tokens until its whole table has been rewritten, and SQLite 3.40 breaks a table that is
rewritten a thousand times. So no row is ever deleted: a shard that holds a forgotten source, or that is damaged, is
dropped, and its sources wait to be indexed again.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from sqlalchemy.exc import DBAPIError

from bili_mitm.archive.fulltext import RESET, Addition, FullText, LostShardError, Phrase, Placed, Share

_ADVANCE = "UPDATE index_sources SET shard = ?, passages = passages + ?, complete = ?, tools = ? WHERE source = ?"


def table(shard: int) -> str:
    return f"tokens_{shard}"


class SqliteFullText(FullText):
    delay = 0.25  # by then the model is at work
    slice_seconds = 0.0015

    def keys(self, shares: Sequence[Share], phrases: Sequence[Phrase]) -> dict[int, list[int]]:
        """Tokens have no quotes, so none can break the syntax."""
        match = " AND ".join(f'"{" ".join(tokens)}"{"*" * prefix}' for tokens, prefix in phrases)
        found: dict[int, list[int]] = {}
        for share in shares:
            name, found[share.shard] = table(share.shard), []
            query = f"SELECT json_group_array(rowid) FROM {name} WHERE {name} MATCH ? AND rowid >= ? AND rowid < ?"
            with self._mending([share.shard]):
                for within in share.keys:
                    [(keys,)] = self._rows(query, (match, within.start, within.stop))
                    found[share.shard] += msgspec.json.decode(keys, type=list[int])
        return found

    def containing(self, shares: Sequence[Share], fragment: str) -> list[str]:
        found = []
        for share in shares:
            with self._mending([share.shard]), _vocabulary(self._rows, share.shard):
                found += self._rows("SELECT term FROM vocabulary WHERE instr(term, ?)", (fragment,))
        return [token for (token,) in found]

    def batches(self, shares: Sequence[Share]) -> list[Sequence[Share]]:
        return [[share] for share in shares]

    def add(self, additions: Sequence[Addition]) -> None:
        touched = {addition.after.shard for addition in additions} | {max(self.shards(), default=None)}
        with suppress(LostShardError), self._mending(list(filter(None, touched))):
            super().add(additions)

    def _write(self, placed: Sequence[Placed]) -> None:
        for source, shard, rows, complete, tools in placed:
            self._rows(_ADVANCE, (shard, len(rows), complete, tools, source))
            if shard:
                self._rows("UPDATE index_shards SET passages = passages + ? WHERE id = ?", (len(rows), shard))
                for row in rows:
                    self._rows(f"INSERT INTO {table(shard)} (rowid, text) VALUES (?, ?)", row)

    def _open_shard(self, full: int | None) -> int:
        if full:  # It was written in many small segments, and a look-up reads each. As one, it answers twice as fast.
            self._rows(f"INSERT INTO {table(full)} ({table(full)}) VALUES ('optimize')")
        shard = super()._open_shard(full)
        self._rows(f"CREATE VIRTUAL TABLE {table(shard)} USING fts5(text, content='', columnsize=0, tokenize='ascii')")
        return shard

    def _take_out(self, sources: list[int]) -> None:
        for (shard,) in self._rows("SELECT DISTINCT shard FROM index_sources WHERE source IN ? AND shard", (sources,)):
            self._drop(shard)

    def repair(self) -> None:
        for shard in self.shards():
            if not _readable(self._rows, shard):
                self._drop(shard)

    def discard(self) -> Iterator[None]:
        for shard in self.shards():
            data = f"{table(shard)}_data"
            while self._rows(f"DELETE FROM {data} WHERE id IN (SELECT id FROM {data} LIMIT 100) RETURNING id"):
                yield
            self._drop(shard)
            yield

    def _drop(self, shard: int) -> None:
        with self.database.writing():
            self._rows(f"{RESET} WHERE shard = ?", (shard,))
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
