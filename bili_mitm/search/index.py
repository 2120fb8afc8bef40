"""Fills the search index from the archive, a little at a time. `archive.fulltext` stores it.

A source is an original, by its id, or a block, by its id negated. A passage's row is its key with the source as place.
"""

import time
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from bili_mitm.archive.database import Database, unpack
from bili_mitm.archive.fulltext import Addition, FullText, Progress, Row
from bili_mitm.archive.store import Store
from bili_mitm.folding.layout import Block
from bili_mitm.items import Item, Kind
from bili_mitm.ranking import words
from bili_mitm.ranking.passages import Passage
from bili_mitm.search import cutting
from bili_mitm.search.reach import Reach

# How long passages are cut before they are written, which takes about as long again.
SLICE_SECONDS = 0.0015  # on the thread that requests wait for
BATCH_SECONDS = 0.03  # when a search waits
SOURCES_AT_ONCE = 128
KEPT_CUTS = 4
LOOK_BACK = 4096  # the most items between a call and its result

_PLACE = "SELECT branch, position FROM entries WHERE original = ? ORDER BY branch DESC LIMIT 1"
_BETWEEN = """
WITH RECURSIVE history(branch, stop) AS (
    VALUES (:branch, :stop) UNION ALL
    SELECT parent, min(stop, shared) FROM history JOIN branches ON id = branch WHERE shared > :start
) SELECT original FROM history CROSS JOIN entries
ON entries.branch = history.branch AND position >= :start AND position < stop ORDER BY position
"""


def tag(tool: str) -> str:
    """A token that no text can yield. An MCP tool goes by its own name, without its server's."""
    return "§" + "".join(filter(str.isalnum, tool.rpartition("__")[2].lower()))


def row_of(source: int, number: int, passage: Passage) -> Row:
    tags = [tag(passage.tool)] if passage.tool else []
    return passage.key(source, number), " ".join(words.tokens(passage.text) + tags)


@dataclass
class Coverage:
    """How much of a reach is indexed, and where."""

    reach: Reach
    shards: Counter[int] = field(default_factory=Counter)  # the number of the reach's passages in each
    with_blocks: set[int] = field(default_factory=set)  # the shards that hold any of its blocks

    def waiting(self, fulltext: FullText) -> list[Progress]:
        """The next sources to index. Once there are none, `shards` is complete."""
        unchecked, waiting = self.reach.new, list[Progress]()
        while unchecked and not waiting:
            for progress in fulltext.progress(unchecked[:SOURCES_AT_ONCE]):
                if not progress.complete:
                    waiting.append(progress)
                elif progress.shard:
                    self.shards[progress.shard] += progress.passages
                    if progress.source < 0:
                        self.with_blocks.add(progress.shard)
            unchecked[:SOURCES_AT_ONCE] = [progress.source for progress in waiting]
        return waiting


class CallNames:
    """Finds the calls that a result answers. It remembers the stretch of history that it read last, so that the
    results of a large parallel batch do not each read all those before them."""

    def __init__(self, database: Database, store: Store) -> None:
        self._rows, self._store = database.rows, store
        self._branch, self._read = 0, range(0)
        self._names: dict[str, str] = {}

    def answered_by(self, original: int, item: Item) -> dict[str, str]:
        """The tools' names by the calls' ids, where the results do not give them."""
        unnamed = {part.call_id for part in item.of(Kind.RESULT) if not part.name}
        for branch, position in self._rows(_PLACE, (original,)) if unnamed else ():
            if branch != self._branch or not 0 <= position - self._read.stop < 4 or len(self._read) > 2 * LOOK_BACK:
                self._branch, self._read, self._names = branch, range(position, position), {}
            start = self._read.start
            self._names |= self._calls(self._read.stop, position)
            while unnamed - self._names.keys() and start > max(0, position - LOOK_BACK):
                start, stop = max(0, 2 * start - position - 1), start
                self._names = self._calls(start, stop) | self._names
            self._read = range(start, position)
        return {call: self._names[call] for call in unnamed if call in self._names}

    def _calls(self, start: int, stop: int) -> dict[str, str]:
        rows = self._rows(_BETWEEN, {"branch": self._branch, "start": start, "stop": stop}) if start < stop else []
        return {call.call_id: call.name for (original,) in rows for call in self._store.item(original).of(Kind.CALL)}


type _Cut = tuple[Iterator[Row], dict[str, str]]
"""The rows of a source that are still to come, and the names of the calls that it answers."""


class Index:
    def __init__(self, database: Database, store: Store) -> None:
        self.database, self.store, self.fulltext = database, store, FullText(database)
        self.completed = 0  # how many sources it has indexed
        self._call_names = CallNames(database, store)
        self._cuts: OrderedDict[tuple[int, int, int], _Cut] = OrderedDict()  # of long sources, between two slices

    def block(self, source: int) -> Block:
        [(data,)] = self.database.rows("SELECT data FROM blocks WHERE id = ?", (-source,))
        return unpack(data, Block)

    def passages(self, source: int) -> Iterator[Passage]:
        if source < 0:
            return cutting.of_block(self.block(source))
        return cutting.of_item(self.store.item(source), self.fulltext.tools(source))

    def add_some(self, seconds: float, coverage: Coverage | None = None) -> bool:
        """Index the next passages of a reach, or else of any source. Returns whether there was anything to do."""
        self.fulltext.list_new()
        waiting = coverage.waiting(self.fulltext) if coverage else self.fulltext.waiting(SOURCES_AT_ONCE)
        deadline, additions = time.monotonic() + seconds, list[Addition]()
        for progress in waiting:  # outside any transaction
            additions.append(self._next_passages(progress, deadline))
            if time.monotonic() >= deadline:
                break
        if additions:
            self.fulltext.add(additions)
            self.completed += sum(addition.complete for addition in additions)
        return bool(additions)

    def _next_passages(self, progress: Progress, deadline: float) -> Addition:
        source, _, done, revision, _ = progress
        begun = self._cuts.pop((source, revision, done), None)
        coming, tools = begun or self._cut(source, done)
        rows: list[Row] = []
        for row in coming:
            rows.append(row)
            if time.monotonic() >= deadline:
                self._cuts[source, revision, done + len(rows)] = coming, tools
                if len(self._cuts) > KEPT_CUTS:
                    self._cuts.popitem(last=False)
                return Addition(progress, rows, False, tools)
        return Addition(progress, rows, True, tools)

    def _cut(self, source: int, done: int) -> _Cut:
        if not self.fulltext.exists(source):
            return iter(()), {}
        if source < 0:
            passages, tools = self.passages(source), {}
        else:
            item = self.store.item(source)
            tools = self.fulltext.tools(source) if done else self._call_names.answered_by(source, item)
            passages = cutting.of_item(item, tools)
        return (row_of(source, *numbered) for numbered in islice(enumerate(passages), done, None)), tools
