"""The archive as the ranking sees it, for the length of one search."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from bili_mitm.archive.store import Lineage
from bili_mitm.archive.views import Views
from bili_mitm.items import message_ref
from bili_mitm.ranking.corpus import Postings
from bili_mitm.ranking.passages import PLACE_SHIFT, VOICE_BITS, Passage, Voice, number_of
from bili_mitm.ranking.query import Term
from bili_mitm.search.index import Index, tag
from bili_mitm.search.reach import EVERY_REF, REF_BITS, Reach

MOST_POSTINGS = 600  # for each term, which bounds the time of a search however large the archive is
IN_VIEW = 0.8  # a factor on the score of what the model can see anyway
_ENTRY = """
SELECT conversation, ref, time FROM entries JOIN branches ON branches.id = branch
WHERE original = :source AND (:branch IS NULL OR branch = :branch AND ref = :ref) ORDER BY side, time DESC LIMIT 1
"""
_BLOCK = """
SELECT conversation, coalesce(
    (SELECT time FROM entries WHERE branch = blocks.branch AND position < :end ORDER BY position DESC LIMIT 1), updated
) FROM blocks JOIN branches ON branches.id = branch WHERE blocks.id = -:source
"""


@dataclass(frozen=True)
class Filter:
    role: str = ""
    tool: str = ""
    refs: range = EVERY_REF  # of the conversation itself, so any other range leaves out its subagents
    in_view: Collection[int] = ()
    question: int = 0  # the ref of the request being worked on, whose words are no answer


class Address(NamedTuple):
    time: float
    order: int  # among those of the same time
    conversation: str
    ref: str  # of a message or a block
    subagent: bool  # of the conversation that was searched

    def __str__(self) -> str:
        return f"{self.ref}@{self.conversation}" if self.subagent else self.ref


@dataclass
class ArchiveCorpus:
    """Without a reach it is the whole archive, and each source is its own place."""

    index: Index
    views: Views
    only: Filter
    lineage: Lineage
    reach: Reach | None
    _passages: dict[int, list[Passage]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.size = self.reach.size if self.reach else self.index.size
        self._stretches = list(filter(None, (self.reach or self.index).stretches))
        self._own = dict(self.lineage)

    def postings(self, terms: Sequence[Term]) -> Postings:
        terms = [*terms, Term((tag(self.only.tool),))] if self.only.tool else terms
        keys: list[int] = []
        total = 0.0
        for stretch in self._stretches:
            found: list[int] = []
            unread = stretch
            while unread and len(found) < MOST_POSTINGS:
                rows = self.index.rows(terms, unread, MOST_POSTINGS)
                found += self._keys(rows)
                unread = range(stretch.start, min(rows)) if len(rows) == MOST_POSTINGS else range(0)
            keys += found
            total += len(found) * len(stretch) / (len(stretch) - len(unread))
        return Postings(keys, total)

    def _keys(self, rows: list[int]) -> list[int]:
        if self.only.role:
            voices = {voice for voice in Voice if voice.role == self.only.role}
            rows = [row for row in rows if row % (1 << VOICE_BITS) in voices]
        if not self.reach:
            return rows
        place_of, within = self.reach.places.get, (1 << PLACE_SHIFT) - 1
        return [place << PLACE_SHIFT | row & within for row in rows if (place := place_of(row >> PLACE_SHIFT))]

    def containing(self, fragment: str) -> list[str]:
        return self.index.containing(fragment)

    def passage(self, key: int) -> Passage | None:
        source, branch, ref = self._locate(key)
        if source not in self._passages:
            self._passages[source] = list(self.index.passages(source)) if self._may_show(key) else []
        passage = next(islice(self._passages[source], number_of(key), None), None)
        asks = passage and passage.voice is Voice.USER and branch in self._own and ref == self.only.question
        return None if asks else passage

    def _may_show(self, key: int) -> bool:
        source, branch, _ = self._locate(key)
        if source > 0:  # one from a hidden round has no ref
            return bool(self.reach or self._entry(source, None, 0))
        if branch not in self._own:
            return True
        block, refs = self.index.block(source), self.only.refs
        current = block == self.views.block(self.lineage, block.number)  # neither rewritten nor left by a rewind
        return current and block.first_ref < refs.stop and refs.start <= block.last_ref

    def boost(self, key: int) -> float:
        _, branch, ref = self._locate(key)
        return IN_VIEW if branch in self._own and ref in self.only.in_view else 1

    def moment(self, key: int) -> tuple[float, int]:
        return self.address(key)[:2]

    def address(self, key: int) -> Address:
        source, branch, ref = self._locate(key)
        subagent = branch is not None and branch not in self._own
        if source > 0:
            conversation, ref, time = self._entry(source, branch, ref)
            return Address(time, ref, conversation, message_ref(ref), subagent)
        block = self.index.block(source)
        conversation, time = self.index.database.sql(_BLOCK, {"source": source, "end": block.end}).one()
        return Address(time, block.last_ref, conversation, f"b{block.number}", subagent)

    def _entry(self, source: int, branch: int | None, ref: int) -> Any:
        rows = self.index.database.rows(_ENTRY, {"source": source, "branch": branch, "ref": ref})
        return rows[0] if rows else None

    def _locate(self, key: int) -> tuple[int, int | None, int]:
        """Its source and, within a reach, its branch and ref."""
        place = key >> PLACE_SHIFT
        return (self.reach.sources[place], *divmod(place, 1 << REF_BITS)) if self.reach else (place, None, 0)
