"""Ranks the archive's passages, within one conversation's reach, in a project's memory, or in all of it."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Self

from cachetools import LRUCache
from sqlalchemy import select

from bili_mitm import masking, ranking
from bili_mitm.archive.database import Database
from bili_mitm.archive.fulltext import LostShardError
from bili_mitm.archive.memory import Memory
from bili_mitm.archive.schema import NO_LIMIT, branches
from bili_mitm.archive.store import Lineage
from bili_mitm.archive.subagents import subagents
from bili_mitm.archive.views import Views
from bili_mitm.errors import ArchiveError
from bili_mitm.ranking.merging import Match, Room
from bili_mitm.search.corpus import Address, ArchiveCorpus, Filter
from bili_mitm.search.index import BATCH_SECONDS, Coverage, Index
from bili_mitm.search.project import ProjectReach
from bili_mitm.search.reach import EVERY_REF, Reach

if TYPE_CHECKING:
    from bili_mitm.archive import Archive

KEPT_COVERAGES, KEPT_PROJECTS = 8, 4
FEW_STEPS = 200  # of catching up, which together take about half a second
MOST_PASSES = 3  # in a project that many work in, each may find as much that is new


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

    def __init__(self, database: Database, views: Views, give_way: Callable[[], None] = lambda: None) -> None:
        self._give_way = give_way
        self.database, self.views, self.index = database, views, Index(database, views.store)
        self._coverages: OrderedDict[tuple[int, range], Coverage] = OrderedDict()
        self._projects: LRUCache[str, ProjectReach] = LRUCache(KEPT_PROJECTS)

    @classmethod
    def of(cls, archive: "Archive") -> Self:
        return cls(archive.database, archive.views)

    def others(self, lineage: Lineage) -> dict[str, Lineage]:
        """By conversation, what a lineage reaches beside itself: subagents, and what was attached to it."""
        store, found = self.views.store, subagents(self.database, lineage)
        for attached in Memory(store).attached(lineage):
            owners = store.owners(dict(attached))
            found |= {name: [step for step in attached if owners[step[0]] == name] for name in set(owners.values())}
            found |= subagents(self.database, attached)
        return found

    def project(self, repository: str) -> ProjectReach:
        """A project's memory, which has noted what has changed. Its `advance` takes that in."""
        reach, removals = self._projects.get(repository), self.index.fulltext.removals()
        if not reach or reach.coverage.is_outdated(removals) or not reach.refresh():
            reach = self._projects[repository] = ProjectReach(self.views.store, repository, removals)
            reach.refresh()
        return reach

    def catch_up_project(self, repository: str) -> Coverage:
        """Read and index what is new in a project's memory, in small steps with other work between."""
        for _ in range(MOST_PASSES):
            reach, steps = self.project(repository), 0
            while self.index.add_some(self.index.fulltext.slice_seconds, reach.coverage) or reach.advance():
                self._give_way()
                steps += 1
            if steps <= FEW_STEPS:  # or else something may meanwhile have been rewound or forgotten
                break
        return reach.coverage

    def recalled(self, repository: str, conversation: str) -> Lineage:
        """What a project's memory has of one conversation; nothing if it has none of it."""
        reach = self.project(repository)
        while reach.advance():
            self._give_way()
        return reach.lineage_of(conversation)

    def index_some(self, lineage: Lineage | None = None) -> bool:
        """Index for a few milliseconds what a lineage can search, or else anything. False if nothing was waiting."""
        coverage = self._coverage(lineage, EVERY_REF) if lineage else None
        return self.index.add_some(self.index.fulltext.slice_seconds, coverage)

    def catch_up(self, lineage: Lineage | None = None, refs: range = EVERY_REF) -> Coverage | None:
        """Index all that is waiting, of a lineage or else of the whole archive."""
        if lineage:
            return self._indexed(self._coverage(lineage, refs))
        self.index.add_all()
        return None

    def find(self, query: str, limit: int, lineage: Lineage | None, only: Filter, tokens: float = inf) -> list[Hit]:
        """The best passages of a project's memory, of all that a lineage reaches, or else of the whole archive."""
        for _ in range(len(self.index.fulltext.shards()) + 2):  # each try may drop one damaged shard
            coverage = self._covering(lineage, only)
            with suppress(LostShardError):
                corpus = ArchiveCorpus(self.index, self.views, only, lineage or (), coverage)
                return [_hit(corpus, match) for match in ranking.rank(corpus, query, Room(limit, tokens))]
        raise ArchiveError("the search index breaks as soon as it is rebuilt. `bili doctor --deep` checks the archive.")

    def _covering(self, lineage: Lineage | None, only: Filter) -> Coverage | None:
        """What is to be searched, with all of it indexed."""
        if only.project:
            return self.catch_up_project(only.project)
        if not (selection := only.selection):
            return self.catch_up(lineage, only.refs)
        rows = self.views.run(select(branches.c.id).where(branches.c.conversation.in_(selection.active_ids())))
        reach = Reach(self.database, EVERY_REF, (selection.since, selection.until))
        reach.extend([(branch, NO_LIMIT) for branch in rows.scalars()])
        return self._indexed(Coverage(reach, self.index.fulltext.removals()))

    def _indexed(self, coverage: Coverage) -> Coverage:
        while self.index.add_some(BATCH_SECONDS, coverage):
            pass
        return coverage

    def _coverage(self, lineage: Lineage, refs: range) -> Coverage:
        """A coverage only grows, so it is made anew once the index has lost something that it may have counted."""
        key, removals = (lineage[0][0], refs), self.index.fulltext.removals()
        coverage = self._coverages.pop(key, None)
        if not coverage or coverage.is_outdated(removals):
            coverage = Coverage(Reach(self.database, refs), removals)
        self._coverages[key] = coverage
        if len(self._coverages) > KEPT_COVERAGES:
            self._coverages.popitem(last=False)
        others = self.others(lineage).values() if refs == EVERY_REF else ()
        coverage.reach.extend([*lineage, *(branch for other in others for branch in other)])
        return coverage


def _hit(corpus: ArchiveCorpus, match: Match) -> Hit:
    passage, offset = match.scored.passage, match.span.start
    copies, older = (sorted(set(map(corpus.address, keys))) for keys in (match.copies, match.revises))
    line = passage.whole.count("\n", 0, offset) + 1
    address = corpus.address(match.key)
    text = masking.excerpt(passage.whole, match.span) if corpus.only.project and address.elsewhere else match.text
    return Hit(address, passage.voice.role, passage.tool, offset, line, text, match.in_view, copies, older)
