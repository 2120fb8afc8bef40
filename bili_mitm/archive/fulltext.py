"""Stores the search index: which passages hold each token, and how far each source has been indexed.

A source is an original, by its id, or a block, by its id negated. Sources fill one part of the index after another,
each called a shard, so that a search can read the newest first and stop early. This is the bookkeeping that both
databases share. The tokens themselves are in `sqlite.fulltext` or `postgres.fulltext`.
"""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from bili_mitm.archive.database import Database

SHARD_PASSAGES = 8000  # about 3 MB in SQLite, and two seconds to index again
LISTED_AT_ONCE = 1000  # new sources, in a few milliseconds of the write lock
CLAIM_SECONDS = 60  # after which a process that claimed a source is taken to have died

type Row = tuple[int, str]
"""A passage's key, and its tokens with spaces between."""

type Phrase = tuple[tuple[str, ...], bool]
"""Tokens in a row, and whether the last may go on."""

# Ids only rise, so whatever lies beyond the sources that are listed is new.
_NEW = """
SELECT id FROM (
    SELECT id FROM originals WHERE id > greatest(0, coalesce((SELECT max(source) FROM index_sources), 0))
    ORDER BY id LIMIT {most}
) AS new_originals UNION ALL SELECT -id FROM (
    SELECT id FROM blocks WHERE id > greatest(0, -coalesce((SELECT min(source) FROM index_sources), 0))
    ORDER BY id LIMIT {most}
) AS new_blocks
"""
_ANY_NEW = _NEW.format(most=1)
_ENDS = "SELECT (SELECT min(source) FROM index_sources), (SELECT max(source) FROM index_sources)"
_SIZE = """
CASE WHEN complete THEN 0 WHEN source > 0 THEN (SELECT length(data) FROM originals WHERE id = source)
ELSE (SELECT length(data) FROM blocks WHERE id = -source) END
"""
_PROGRESS = f"source, shard, passages, revision, complete, {_SIZE}"
_WAITING = f"""
SELECT {_PROGRESS} FROM index_sources WHERE complete = FALSE AND source >= ? AND source < ? ORDER BY source LIMIT ?
"""
_UNCLAIMED = f"SELECT source FROM index_sources WHERE complete = FALSE AND abs(claimed - :now) > {CLAIM_SECONDS}"
_CLAIM = f"""
UPDATE index_sources SET claimed = :now WHERE source IN ({_UNCLAIMED} ORDER BY source LIMIT :most) RETURNING {_PROGRESS}
"""
_EXISTS = "EXISTS (SELECT 1 FROM originals WHERE id = source UNION ALL SELECT 1 FROM blocks WHERE id = -source)"
RESET = """
UPDATE index_sources
SET shard = NULL, passages = 0, complete = FALSE, tools = '{}', claimed = 0, revision = revision + 1
"""


class Progress(NamedTuple):
    """How far a source has been indexed."""

    source: int
    shard: int | None
    passages: int
    revision: int
    complete: bool
    size: int | None  # in compressed bytes, until it is complete; None if it has been deleted

    def stage(self, more: int = 0) -> tuple[int, int, int]:
        """What tells the passages that come next, or after so many more."""
        return self.source, self.revision, self.passages + more


class Addition(NamedTuple):
    """The next passages of one source."""

    after: Progress
    rows: list[Row]
    complete: bool
    tools: dict[str, str]  # the names of the calls that it answers, by their ids


class Placed(NamedTuple):
    """An addition as it is written, with the shard that takes it."""

    source: int
    shard: int | None
    rows: list[Row]
    complete: bool
    tools: str


class Share(NamedTuple):
    """What one search reaches of one shard. A look-up gives at least the passages of these sources."""

    shard: int
    passages: int
    sources: Sequence[int] | None  # None for all
    keys: Sequence[range]  # outside of which they have no passage


class LostShardError(Exception):
    """A shard was damaged, or another process dropped it. Its sources are waiting again."""


class FullText(ABC):
    delay: float  # seconds between a request and the indexing of what it brought
    slice_seconds: float  # how long the thread that requests wait for cuts passages, before it writes them

    def __init__(self, database: Database) -> None:
        self.database, self._rows = database, database.rows

    @abstractmethod
    def keys(self, shares: Sequence[Share], phrases: Sequence[Phrase]) -> dict[int, list[int]]:
        """For each of these shards, the passages that hold all the phrases, in order."""

    @abstractmethod
    def containing(self, shares: Sequence[Share], fragment: str) -> list[str]:
        """The tokens that have this inside them, shard by shard and in order within each."""

    @abstractmethod
    def batches(self, shares: Sequence[Share]) -> list[Sequence[Share]]:
        """The shares in the same order, in the groups that are best looked up at once."""

    @abstractmethod
    def repair(self) -> None:
        """Have the sources of any damaged shard wait again."""

    @abstractmethod
    def discard(self) -> Iterator[None]:
        """Empty the index in steps that each write little, as a full disk needs. A step is one transaction."""

    @abstractmethod
    def _write(self, placed: Sequence[Placed]) -> None:
        """Store the rows, and count them for their sources and shards."""

    @abstractmethod
    def _take_out(self, sources: list[int]) -> None:
        """Delete their tokens. A shard that loses any is either dropped, or counts a removal."""

    def shards(self) -> dict[int, int]:
        """The number of passages in each."""
        return dict(self._rows("SELECT id, passages FROM index_shards"))

    def removals(self) -> dict[int, int]:
        """For each shard, how often sources have been taken out of it."""
        return dict(self._rows("SELECT id, removals FROM index_shards"))

    def list_new(self) -> None:
        """Have the sources that were stored since the last call wait to be indexed."""
        more = bool(self._rows(_ANY_NEW))
        while more:
            with self.database.writing():
                more = self._list_some() >= LISTED_AT_ONCE

    def _list_some(self) -> int:
        listing = f"INSERT INTO index_sources (source) {_NEW.format(most=LISTED_AT_ONCE)} RETURNING source"
        return len(self._rows(listing))

    def stored(self) -> range:
        """The sources that there are just now lie in this, and all are listed."""
        self.list_new()
        [(first, last)] = self._rows(_ENDS)
        return range(first, last + 1) if first else range(0)

    def waiting(self, most: int, within: range) -> list[Progress]:
        """Whether or not some process has claimed them."""
        return [Progress(*row) for row in self._rows(_WAITING, (within.start, within.stop, most))]

    def claim(self, most: int) -> list[Progress]:
        """Take on some waiting sources that no other process has. It only saves work: `add` is safe without it."""
        now = {"now": time.time()}
        if not self._rows(f"SELECT 1 WHERE EXISTS ({_ANY_NEW}) OR EXISTS ({_UNCLAIMED})", now):
            return []
        with self.database.writing():
            self._list_some()
            return sorted(Progress(*row) for row in self._rows(_CLAIM, now | {"most": most}))

    def backlog(self) -> int:
        """How many sources are waiting."""
        self.list_new()
        return int(self._rows("SELECT count(*) FROM index_sources WHERE complete = FALSE")[0][0])

    def progress(self, sources: Collection[int]) -> list[Progress]:
        query = f"SELECT {_PROGRESS} FROM index_sources WHERE source IN ? ORDER BY source"
        return [Progress(*row) for row in self._rows(query, (list(sources),))] if sources else []

    def tools(self, sources: Collection[int]) -> dict[int, dict[str, str]]:
        """For each source, the names of the calls that it answers."""
        query = "SELECT source, tools FROM index_sources WHERE source IN ?"
        return {source: json.loads(tools) for source, tools in self._rows(query, (list(sources),))} if sources else {}

    def add(self, additions: Sequence[Addition]) -> None:
        """One is passed over if its source has been changed meanwhile, or another process has indexed it."""
        with self.database.writing():
            now = self.progress([addition.after.source for addition in additions])
            if deleted := [progress.source for progress in now if progress.size is None]:
                self.remove(deleted)
            standing = {progress.stage() for progress in now if progress.size is not None and not progress.complete}
            if current := [addition for addition in additions if addition.after.stage() in standing]:
                self._write(list(self._place(current)))

    def _place(self, additions: Sequence[Addition]) -> Iterator[Placed]:
        """All of a source goes in one shard, the newest when it was begun."""
        last = self._rows("SELECT id, passages FROM index_shards ORDER BY id DESC LIMIT 1")
        [(newest, filled)] = last or [(None, SHARD_PASSAGES)]
        for (source, shard, *_), rows, complete, tools in additions:
            if rows and not shard:
                if filled >= SHARD_PASSAGES:
                    newest, filled = self._open_shard(newest), 0
                shard = newest
            filled += len(rows) if shard == newest else 0
            yield Placed(source, shard, rows, complete, json.dumps(tools))

    def _open_shard(self, full: int | None) -> int:
        """The next after one that is full."""
        [(shard,)] = self._rows("INSERT INTO index_shards (passages) VALUES (0) RETURNING id")
        return int(shard)

    def remove(self, sources: Iterable[int]) -> None:
        """Take out every token of these sources, in the transaction that has deleted or changed them.

        Those that still exist are indexed again, as they then are.
        """
        listed = list(sources)
        with self.database.writing():
            self._take_out(listed)
            self._rows(f"DELETE FROM index_sources WHERE source IN ? AND NOT {_EXISTS}", (listed,))
            self._rows(f"{RESET} WHERE source IN ?", (listed,))
