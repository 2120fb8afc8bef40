"""The search index: which passages hold each token. It holds no text, and can be rebuilt from the archive.

A source is an original, by its id, or a block, by its id negated. A passage's row is its key with the source as place.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import groupby, islice
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, select, update
from sqlalchemy.dialects.sqlite import insert

from bili_mitm.archive.database import Database, unpack
from bili_mitm.archive.schema import answered, blocks, indexed, originals
from bili_mitm.archive.store import Store
from bili_mitm.folding.layout import Block
from bili_mitm.items import Item, Kind
from bili_mitm.ranking import words
from bili_mitm.ranking.passages import PLACE_SHIFT, Passage
from bili_mitm.ranking.query import Term
from bili_mitm.search import cutting

BATCH = 150  # passages, or sources: about 25 ms on the thread that requests wait for
LOOK_BACK = 64  # items between a call and its result
SCAN_SECONDS = 0.25
PADDING = (0, "§ " * 20_000)  # no source has that row

type Row = tuple[int, str]
"""A passage's key, and its tokens."""

_BLOCK = select(blocks.c.data).where(blocks.c.id == bindparam("id"))
_PROGRESS = select(indexed)
_WAITING_ORIGINALS, _WAITING_BLOCKS = (
    select(table.c.id).where(table.c.id > bindparam("done")).order_by(table.c.id).limit(BATCH)
    for table in (originals, blocks)
)
_BEFORE = f"""
WITH own AS (SELECT branch, position FROM entries WHERE original = ? LIMIT 1)
SELECT original FROM own CROSS JOIN branches ON branches.id = own.branch CROSS JOIN entries
ON entries.branch IN (own.branch, branches.parent)
AND entries.position BETWEEN own.position - {LOOK_BACK} AND own.position - 1
WHERE entries.branch = own.branch OR entries.position < branches.shared ORDER BY entries.position DESC
"""
_ROWS = """
SELECT json_group_array(rowid) FROM
(SELECT rowid FROM {0} WHERE {0} MATCH ? AND rowid >= ? AND rowid < ? ORDER BY rowid DESC LIMIT ?)
"""


def tag(tool: str) -> str:
    """A token that no text can yield. An MCP tool goes by its own name, without its server's."""
    return "§" + "".join(filter(str.isalnum, tool.rpartition("__")[2].lower()))


def table_of(row: int) -> str:
    """Digests are kept apart, since a query for the few of them would walk past the many rows of originals."""
    return "digests" if row < 0 else "passages"


def row_of(source: int, number: int, passage: Passage) -> Row:
    tags = [tag(passage.tool)] if passage.tool else []
    return passage.key(source, number), " ".join(words.tokens(passage.text) + tags)


class _Batch(NamedTuple):
    rows: list[Row]
    answered: list[dict[str, object]]
    progress: dict[str, int]  # the row of `indexed`, once these are added


class Index:
    def __init__(self, database: Database, store: Store) -> None:
        self.database, self.store, self.run = database, store, database.connection.execute

    @property
    def size(self) -> int:
        return int(self.run(_PROGRESS).one().passages)

    @property
    def stretches(self) -> tuple[range, range]:
        """The rows of blocks, and those of originals."""
        done = self.run(_PROGRESS).one()
        return range(-done.block << PLACE_SHIFT, 0), range(done.original + 1 << PLACE_SHIFT)

    def block(self, source: int) -> Block:
        return unpack(self.run(_BLOCK, {"id": -source}).scalar_one(), Block)

    def passages(self, source: int) -> Iterator[Passage]:
        if source < 0:
            return cutting.of_block(self.block(source))
        item = self.store.item(source)
        tools = self.database.rows("SELECT tools FROM answered WHERE original = ?", (source,))
        return cutting.of_item(item, msgspec.json.decode(tools[0][0]) if tools else {})

    def add_some(self) -> bool:
        """Index the next few passages. Returns whether there was anything to do."""
        before = self.run(_PROGRESS).one()._asdict()
        batch = self._next_batch(before)
        if batch.progress == before:
            return False
        with self.database.writing():
            if self.run(update(indexed).filter_by(**before).values(batch.progress)).rowcount:  # or another was first
                for table, rows in groupby(sorted(batch.rows), key=lambda row: table_of(row[0])):
                    self._insert(table, list(rows))
                if batch.answered:
                    self.run(insert(answered).on_conflict_do_nothing(), batch.answered)
        return True

    def _next_batch(self, before: dict[str, int]) -> _Batch:
        """Cut outside any transaction. A long original takes several batches."""
        rows: list[Row] = []
        named: list[dict[str, object]] = []
        progress, item = dict(before), cache(self.store.item)
        for block in self.run(_WAITING_BLOCKS, {"done": before["block"]}).scalars().all():
            rows += [row_of(-block, *numbered) for numbered in enumerate(self.passages(-block))]
            progress["block"] = block
        for original in self.run(_WAITING_ORIGINALS, {"done": before["original"]}).scalars().all():
            begun, room = progress["begun"], BATCH - len(rows)
            if room <= 0:
                break
            if tools := self._tools(original, item):
                named.append({"original": original, "tools": tools})
            waiting = islice(enumerate(cutting.of_item(item(original), tools)), begun, begun + room)
            new = [row_of(original, *numbered) for numbered in waiting]
            rows += new
            if len(new) < room:
                progress.update(original=original, begun=0)
            else:
                progress["begun"] += room
        progress["passages"] += len(rows)
        return _Batch(rows, named, progress)

    def _tools(self, original: int, item: Callable[[int], Item]) -> dict[str, str]:
        """The names of the calls that an original answers, where it does not give them itself."""
        unnamed = {part.call_id for part in item(original).of(Kind.RESULT) if not part.name}
        tools: dict[str, str] = {}
        for (earlier,) in self.database.rows(_BEFORE, (original,)) if unnamed else ():
            tools = {call.call_id: call.name for call in item(earlier).of(Kind.CALL) if call.call_id in unnamed} | tools
            if len(tools) == len(unnamed):
                break
        return tools

    def catch_up(self) -> None:
        while self.add_some():
            pass

    def remove(self, sources: Iterable[int]) -> None:
        """Take out every token of these sources, which must still be in the archive."""
        changed = set()
        with self.database.writing():
            self.catch_up()
            for source in sorted(set(sources)):
                if rows := [row_of(source, *numbered) for numbered in enumerate(self.passages(source))]:
                    self._delete(table_of(source), rows)
                    changed.add(table_of(source))
                self.run(update(indexed).values(passages=indexed.c.passages - len(rows)))
                self.run(delete(answered).where(answered.c.original == source))
            for table in changed:
                self._purge(table)

    def _insert(self, table: str, rows: list[Row]) -> None:
        self.database.sql(f"INSERT INTO {table} (rowid, text) VALUES (?, ?)", rows)

    def _delete(self, table: str, rows: list[Row]) -> None:
        """An index without content forgets a row only when given its tokens again."""
        self.database.sql(f"INSERT INTO {table} ({table}, rowid, text) VALUES ('delete', ?, ?)", rows)

    def _purge(self, table: str) -> None:
        """The index's notes of what was deleted hold the tokens, until it is merged into one segment.

        From 3.44 on, SQLite keeps them even then if all segments were on one level. So the first merge is padded to
        several pages, and deleting the padding makes a segment of one page, which stays on another level.
        """
        merge = f"INSERT INTO {table} ({table}) VALUES ('optimize')"
        if sqlite3.sqlite_version_info >= (3, 44):
            self._insert(table, [PADDING])
            self.database.sql(merge)
            self._delete(table, [PADDING])
        self.database.sql(merge)

    def rows(self, terms: Sequence[Term], within: range, most: int) -> list[int]:
        """The last rows in a range that hold all the terms. Tokens have no quotes, so no term can break the syntax."""
        match = " AND ".join(f'"{" ".join(term.tokens)}"{"*" * term.prefix}' for term in terms)
        [(found,)] = self.database.rows(_ROWS.format(table_of(within.start)), (match, within.start, within.stop, most))
        return msgspec.json.decode(found, type=list[int])

    def containing(self, fragment: str) -> list[str]:
        """Tokens with this inside them, from as much of the vocabulary as can be read in a moment."""
        self.database.sql("CREATE VIRTUAL TABLE IF NOT EXISTS temp.vocabulary USING fts5vocab(main, passages, row)")
        deadline, found, last = time.monotonic() + SCAN_SECONDS, list[str](), ""
        query = "SELECT term FROM vocabulary WHERE term > ? LIMIT 500"  # few, as each term's postings are read
        while time.monotonic() < deadline and (rows := self.database.rows(query, (last,))):
            found, last = found + [token for (token,) in rows if fragment in token], rows[-1][0]
        return found
