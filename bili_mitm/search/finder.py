"""Ranks the archive's passages, within one conversation's reach or in all of it."""

from collections import OrderedDict
from dataclasses import dataclass

from bili_mitm import ranking
from bili_mitm.archive.database import Database
from bili_mitm.archive.store import Lineage
from bili_mitm.archive.views import Views
from bili_mitm.ranking.merging import Match
from bili_mitm.search.corpus import Address, ArchiveCorpus, Filter
from bili_mitm.search.index import Index
from bili_mitm.search.reach import EVERY_REF, Reach, subagents

KEPT_REACHES = 4


@dataclass(frozen=True)
class Hit:
    address: Address
    role: str
    tool: str
    offset: int  # in the original's text
    line: int
    text: str
    copies: list[Address]  # where nearly the same passage stands too
    newer_than: list[Address]  # the hits that state the same with another value


class Search:
    def __init__(self, database: Database, views: Views) -> None:
        self.database, self.views, self.index = database, views, Index(database, views.store)
        self.index_some = self.index.add_some
        self._reaches: OrderedDict[tuple[int, range], Reach] = OrderedDict()

    def reset(self) -> None:
        """What is kept between searches only grows, so it cannot outlast a deletion."""
        self._reaches.clear()

    def subagents(self, lineage: Lineage) -> dict[str, Lineage]:
        return subagents(self.database, lineage)

    def find(self, query: str, limit: int, lineage: Lineage | None, only: Filter) -> list[Hit]:
        """The best passages of a lineage and its subagents, or else of the whole archive."""
        self.index.catch_up()
        reach = self._reach(lineage, only.refs) if lineage else None
        corpus = ArchiveCorpus(self.index, self.views, only, lineage or (), reach)
        return [_hit(corpus, match) for match in ranking.rank(corpus, query, limit)]

    def _reach(self, lineage: Lineage, refs: range) -> Reach:
        key = (lineage[0][0], refs)
        reach = self._reaches.setdefault(key, Reach(self.database, refs))
        self._reaches.move_to_end(key)
        if len(self._reaches) > KEPT_REACHES:
            self._reaches.popitem(last=False)
        others = self.subagents(lineage).values() if refs == EVERY_REF else ()
        reach.extend([*lineage, *(branch for branches in others for branch in branches)])
        return reach


def _hit(corpus: ArchiveCorpus, match: Match) -> Hit:
    passage, offset = match.scored.passage, match.span.start
    copies, older = (sorted(set(map(corpus.address, keys))) for keys in (match.copies, match.revises))
    line = passage.whole.count("\n", 0, offset) + 1
    return Hit(corpus.address(match.key), passage.voice.role, passage.tool, offset, line, match.text, copies, older)
