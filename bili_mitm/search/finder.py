"""Ranks the archive's passages, within one conversation's reach or in all of it."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Self

from bili_mitm import ranking
from bili_mitm.archive.database import Database
from bili_mitm.archive.fulltext import LostShardError
from bili_mitm.archive.store import Lineage
from bili_mitm.archive.subagents import subagents
from bili_mitm.archive.views import Views
from bili_mitm.errors import ArchiveError
from bili_mitm.ranking.merging import Match, Room
from bili_mitm.search.corpus import Address, ArchiveCorpus, Filter
from bili_mitm.search.index import BATCH_SECONDS, SLICE_SECONDS, Coverage, Index
from bili_mitm.search.reach import EVERY_REF, Reach

if TYPE_CHECKING:
    from bili_mitm.archive import Archive

KEPT_COVERAGES = 8


@dataclass(frozen=True)
class Hit:
    address: Address
    role: str
    tool: str
    offset: int  # in the original's text
    line: int
    text: str
    in_view: bool
    copies: list[Address]  # where nearly the same passage stands too
    newer_than: list[Address]  # the hits that state the same with another value


class Search:
    """Searches one archive. It keeps what it has learned of recent conversations, so one should serve many calls."""

    def __init__(self, database: Database, views: Views) -> None:
        self.database, self.views, self.index = database, views, Index(database, views.store)
        self._coverages: OrderedDict[tuple[int, range], Coverage] = OrderedDict()
        self._data_version = 0

    @classmethod
    def of(cls, archive: "Archive") -> Self:
        return cls(archive.database, archive.views)

    def subagents(self, lineage: Lineage) -> dict[str, Lineage]:
        return subagents(self.database, lineage)

    def index_some(self, lineage: Lineage | None = None) -> bool:
        """Index for a few milliseconds what a lineage can search, or else anything. False if nothing was waiting."""
        return self.index.add_some(SLICE_SECONDS, self._coverage(lineage, EVERY_REF) if lineage else None)

    def catch_up(self, lineage: Lineage | None = None, refs: range = EVERY_REF) -> Coverage | None:
        """Index all that is waiting, of a lineage or else of the whole archive."""
        coverage = self._coverage(lineage, refs) if lineage else None
        while self.index.add_some(BATCH_SECONDS, coverage):
            pass
        return coverage

    def find(self, query: str, limit: int, lineage: Lineage | None, only: Filter, tokens: float = inf) -> list[Hit]:
        """The best passages of a lineage and its subagents, or else of the whole archive."""
        for _ in range(len(self.index.fulltext.shards()) + 2):  # each try may drop one damaged shard
            coverage = self.catch_up(lineage, only.refs)
            with suppress(LostShardError):
                corpus = ArchiveCorpus(self.index, self.views, only, lineage or (), coverage)
                return [_hit(corpus, match) for match in ranking.rank(corpus, query, Room(limit, tokens))]
        raise ArchiveError("the search index breaks as soon as it is rebuilt. `bili doctor --deep` checks the archive.")

    def _coverage(self, lineage: Lineage, refs: range) -> Coverage:
        """A coverage only grows, so it is made anew whenever something may have been deleted."""
        fulltext, key = self.index.fulltext, (lineage[0][0], refs)
        if (version := self.database.data_version()) != self._data_version:
            self._data_version = version
            self._coverages.clear()
        coverage = self._coverages.pop(key, None)
        if not coverage or coverage.shards.keys() - fulltext.shards().keys():
            coverage = Coverage(Reach(self.database, refs))
        self._coverages[key] = coverage
        if len(self._coverages) > KEPT_COVERAGES:
            self._coverages.popitem(last=False)
        others = self.subagents(lineage).values() if refs == EVERY_REF else ()
        coverage.reach.extend([*lineage, *(branch for branches in others for branch in branches)])
        return coverage


def _hit(corpus: ArchiveCorpus, match: Match) -> Hit:
    passage, offset = match.scored.passage, match.span.start
    copies, older = (sorted(set(map(corpus.address, keys))) for keys in (match.copies, match.revises))
    line = passage.whole.count("\n", 0, offset) + 1
    address = corpus.address(match.key)
    return Hit(address, passage.voice.role, passage.tool, offset, line, match.text, match.in_view, copies, older)
