"""Fills the search index from the archive, a little at a time. `archive.fulltext` stores it.

A source is an original, by its id, or a block, by its id negated. A passage's row is its key with the source as place.
"""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, islice

from bili_mitm.archive import index_for
from bili_mitm.archive.database import Database, unpack
from bili_mitm.archive.fulltext import Addition, FullText, Progress, Row, Share
from bili_mitm.archive.store import Store
from bili_mitm.archive.views import UNREADABLE
from bili_mitm.folding.layout import Block
from bili_mitm.items import Item
from bili_mitm.ranking import words
from bili_mitm.ranking.passages import Passage
from bili_mitm.search import cutting
from bili_mitm.search.calls import CallNames, Names
from bili_mitm.search.reach import Reach

BATCH_SECONDS = 0.03  # how long passages are cut, when a search waits, before they are written
BYTES_A_SECOND = 2_500_000  # about how many compressed bytes are cut
SOURCES_AT_ONCE, MOST_CHECKED = 128, 8192
KEPT_CUTS = 4
LONGEST_TAG = 256  # characters; PostgreSQL takes tokens of up to 2 KB


def tag(tool: str) -> str:
    """A token that no text can yield. An MCP tool goes by its own name, without its server's."""
    return "§" + "".join(filter(str.isalnum, tool.rpartition("__")[2].lower()))[:LONGEST_TAG]


def row_of(source: int, number: int, passage: Passage) -> Row:
    tags = [tag(passage.tool)] if passage.tool else []
    return passage.key(source, number), " ".join(words.tokens(passage.text) + tags)


@dataclass
class Coverage:
    """How much of a reach is indexed, and where."""

    reach: Reach
    removals: dict[int, int]  # those of the index's shards when it was begun
    _passages: Counter[int] = field(default_factory=Counter)  # the number of the reach's in each shard
    _sources: defaultdict[int, list[int]] = field(default_factory=lambda: defaultdict(list))
    _with_blocks: set[int] = field(default_factory=set)  # the shards that hold any of its blocks

    def is_outdated(self, removals: dict[int, int]) -> bool:
        """Whether one of its shards has since been dropped, or has lost a source."""
        return any(removals.get(shard) != self.removals.get(shard, 0) for shard in self._passages)

    def waiting(self, fulltext: FullText) -> list[Progress]:
        """The next sources to index. Once there are none, `shares` is complete."""
        unchecked, waiting, count = self.reach.new, list[Progress](), SOURCES_AT_ONCE
        while unchecked and not waiting:
            if len(found := fulltext.progress(sources := unchecked[:count])) < len(sources):
                fulltext.list_new()
                found = fulltext.progress(sources)
            for progress in found:
                if not progress.complete:
                    waiting.append(progress)
                elif progress.shard:
                    self._passages[progress.shard] += progress.passages
                    self._sources[progress.shard].append(progress.source)
                    if progress.source < 0:
                        self._with_blocks.add(progress.shard)
            unchecked[:count] = [progress.source for progress in waiting]
            count = min(4 * count, MOST_CHECKED)
        return waiting[:SOURCES_AT_ONCE]

    def shares(self) -> list[Share]:
        of_blocks, of_originals = self.reach.stretches
        return [
            Share(shard, passages, self._sources[shard], [of_blocks] * (shard in self._with_blocks) + [of_originals])
            for shard, passages in self._passages.items()
        ]


type _Cut = tuple[Iterator[Row], Names]
"""The rows of a source that are still to come, and the names of the calls that it answers."""


class Index:
    def __init__(self, database: Database, store: Store) -> None:
        self.database, self.store, self.fulltext = database, store, index_for(database)
        self.completed = 0  # how many sources it has indexed
        self._call_names = CallNames(store)
        self._cuts: OrderedDict[tuple[int, int, int], _Cut] = OrderedDict()  # of long sources, between two slices
        self._claimed: list[int] = []  # and not yet indexed

    def read(self, sources: Collection[int]) -> dict[int, Item | Block]:
        """Those that still exist. A damaged one is left out too, or it would hold up all that wait behind it."""
        found: dict[int, Item | Block] = {**self.store.items([source for source in sources if source > 0])}
        if blocks := [-source for source in sources if source < 0]:
            for block, data in self.database.rows("SELECT id, data FROM blocks WHERE id IN ?", (blocks,)):
                with suppress(*UNREADABLE):
                    found[-block] = unpack(data, Block)
        return found

    def add_some(self, seconds: float, coverage: Coverage | None = None) -> bool:
        """Index the next passages of a reach, or else of sources that no other process is at work on.

        Returns whether there was anything to do.
        """
        if coverage:
            return bool(self._add(coverage.waiting(self.fulltext), seconds))
        own = [progress for progress in self.fulltext.progress(self._claimed) if not progress.complete]
        waiting = own or self.fulltext.claim(SOURCES_AT_ONCE)
        done = {addition.after.source for addition in self._add(waiting, seconds) if addition.complete}
        self._claimed = [progress.source for progress in waiting if progress.source not in done]
        return bool(waiting)

    def add_all(self) -> None:
        """Index all that is stored just now. What others store meanwhile is left, as that might never end."""
        stored = self.fulltext.stored()
        while self._add(self.fulltext.waiting(SOURCES_AT_ONCE, stored), BATCH_SECONDS):
            pass

    def _add(self, waiting: Sequence[Progress], seconds: float) -> list[Addition]:
        """Cut the first of these for about so long, outside any transaction, and write the passages."""
        if not waiting:
            return []
        sizes = accumulate(progress.size or 0 for progress in waiting)
        batch = waiting[: max(1, sum(size <= seconds * BYTES_A_SECOND for size in sizes))]
        cuts = self._begin([progress for progress in batch if progress.stage() not in self._cuts])
        deadline, additions = time.monotonic() + seconds, list[Addition]()
        for progress in batch:
            cut = cuts.get(progress.source) or self._cuts.pop(progress.stage())
            additions.append(self._next_passages(progress, cut, deadline))
            if time.monotonic() >= deadline:
                break
        self.fulltext.add(additions)
        self.completed += sum(addition.complete for addition in additions)
        return additions

    def _begin(self, batch: Sequence[Progress]) -> dict[int, _Cut]:
        """A source that some process has begun keeps the names that its first passages were cut with."""
        texts = self.read([progress.source for progress in batch])
        tools = self.fulltext.tools([progress.source for progress in batch if progress.passages])
        items = {source: text for source, text in texts.items() if isinstance(text, Item) and source not in tools}
        tools |= self._call_names.answered_by(items)
        return {
            source: (_rows(source, texts.get(source), tools.get(source, {}), done), tools.get(source, {}))
            for source, _, done, *_ in batch
        }

    def _next_passages(self, progress: Progress, cut: _Cut, deadline: float) -> Addition:
        coming, tools = cut
        rows: list[Row] = []
        for row in coming:
            rows.append(row)
            if time.monotonic() >= deadline:
                self._cuts[progress.stage(len(rows))] = cut
                if len(self._cuts) > KEPT_CUTS:
                    self._cuts.popitem(last=False)
                return Addition(progress, rows, False, tools)
        return Addition(progress, rows, True, tools)


def _rows(source: int, text: Item | Block | None, tools: Names, done: int) -> Iterator[Row]:
    if text is not None:
        for number, passage in islice(enumerate(cutting.passages(text, tools)), done, None):
            yield row_of(source, number, passage)
