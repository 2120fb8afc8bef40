"""The archive as the ranking sees it, for the length of one search."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

from bili_mitm.archive.selection import Selection
from bili_mitm.archive.store import Lineage
from bili_mitm.archive.views import Views
from bili_mitm.items import message_ref
from bili_mitm.ranking.corpus import Postings
from bili_mitm.ranking.passages import PLACE_SHIFT, VOICE_BITS, Passage, Voice, number_of
from bili_mitm.ranking.query import Term
from bili_mitm.ranking.visible import Visible
from bili_mitm.search.index import Coverage, Index, tag
from bili_mitm.search.reach import EVERY_REF, REF_BITS

MOST_POSTINGS = 600  # of a term, after which older shards are not read; this bounds the time of a search
PROJECT_POSTINGS = 1500  # the same in project memory, where an old conversation is as likely to be meant as a new one
EXACT_SHARDS = 4  # the newest of a project, in which phrases are looked up as they stand
SCAN_SECONDS = 0.25
EVERY_KEY = range(-(2**62), 2**62)
_ENTRY = """
SELECT entries.sequence, conversation, ref, time FROM entries JOIN branches ON branches.id = branch
WHERE original = :source AND (:branch IS NULL OR branch = :branch AND ref = :ref)
ORDER BY side, entries.sequence DESC, ref DESC LIMIT 1
"""
_BLOCK = """
SELECT coalesce(entries.sequence, started), conversation, coalesce(time, updated)
FROM blocks JOIN branches ON branches.id = blocks.branch
LEFT JOIN entries ON entries.branch = blocks.branch AND position < :end
WHERE blocks.id = -:source ORDER BY position DESC LIMIT 1
"""


@dataclass(frozen=True)
class Filter:
    role: str = ""
    tool: str = ""
    refs: range = EVERY_REF  # of the conversation itself, so any other range leaves out its subagents
    live: Collection[int] = ()  # the refs of the messages that the model sees whole
    visible: Visible = field(default_factory=Visible)  # what it sees of the others
    question: int = 0  # the ref of the request being worked on, whose words are no answer
    project: str = ""  # a repository, whose memory is searched in place of the lineage
    selection: Selection = field(default_factory=Selection)  # for a search of the whole archive


class Address(NamedTuple):
    """Addresses sort in the order of writing, which the time may not show, since a clock can be set back."""

    sequence: int  # of the request that brought it
    order: int  # within that request
    conversation: str
    ref: str  # of a message or a block
    time: float
    elsewhere: bool  # outside the lineage that searched, as in a subagent

    def __str__(self) -> str:
        return f"{self.ref}@{self.conversation}" if self.elsewhere else self.ref


@dataclass
class ArchiveCorpus:
    """Without a coverage it is the whole archive, and each source is its own place."""

    index: Index
    views: Views
    only: Filter
    lineage: Lineage
    coverage: Coverage | None
    _passages: dict[int, list[Passage]] = field(default_factory=dict)
    _words: dict[str, dict[int, list[int]]] = field(default_factory=dict)  # each one's postings in the shards read

    def __post_init__(self) -> None:
        self.reach = self.coverage.reach if self.coverage else None
        shards = self.coverage.shards if self.coverage else self.index.fulltext.shards()
        self.size, self._shards = sum(shards.values()), sorted(shards.items(), reverse=True)
        self._own = dict(self.lineage)

    def postings(self, terms: Sequence[Term]) -> Postings:
        terms = [*terms, Term((tag(self.only.tool),))] if self.only.tool else terms
        keys: list[int] = []
        read = 0
        by_shard: dict[int, list[int]] = {}
        is_pair = any(len(term.tokens) == 2 and not term.prefix for term in terms)
        for age, (shard, passages) in enumerate(self._shards):
            roughly = bool(self.only.project) and age >= EXACT_SHARDS
            found = self._inferred(shard, terms, roughly=roughly)
            if found is None and roughly and is_pair:  # with a common word: the slowest look-up, and the least telling
                break
            if found is None:
                parts = (self.index.fulltext.keys(shard, terms, stretch) for stretch in self._stretches(shard))
                found = [*chain.from_iterable(map(self._keys, parts))]
            by_shard[shard] = found
            keys += found
            read += passages
            if len(keys) >= (PROJECT_POSTINGS if self.only.project else MOST_POSTINGS):
                break
        if len(terms) == len(terms[0].tokens) == 1 and not terms[0].prefix:
            self._words[terms[0].tokens[0]] = by_shard
        return Postings(keys, len(keys) * self.size / max(read, 1))

    def _inferred(self, shard: int, terms: Sequence[Term], *, roughly: bool) -> list[int] | None:
        """A shard's postings, if those of the single words that were looked up before tell them.

        Roughly, a phrase stands wherever all its words do. Scoring reads the passage, and knows better.
        """
        tokens = {token for term in terms for token in term.tokens[: len(term.tokens) - term.prefix]}
        words = [self._words[token] for token in tokens if token in self._words]
        if not (known := sorted((word[shard] for word in words if shard in word), key=len)):
            return None
        common = set(known[0]).intersection(*known[1:])
        return sorted(common) if not common or (roughly and len(known) == len(tokens)) else None

    def _stretches(self, shard: int) -> list[range]:
        """The rows of a shard that are worth a look-up."""
        if not self.coverage:
            return [EVERY_KEY]
        of_blocks, of_originals = self.coverage.reach.stretches
        return [of_blocks, of_originals] if shard in self.coverage.with_blocks else [of_originals]

    def _keys(self, rows: list[int]) -> list[int]:
        if self.only.role:
            voices = {voice for voice in Voice if voice.role == self.only.role}
            rows = [row for row in rows if row % (1 << VOICE_BITS) in voices]
        if not self.reach:
            return rows
        place_of, within = self.reach.places.get, (1 << PLACE_SHIFT) - 1
        return [place << PLACE_SHIFT | row & within for row in rows if (place := place_of(row >> PLACE_SHIFT))]

    def containing(self, fragment: str) -> list[str]:
        """From as many shards as can be read in a moment."""
        deadline, found = time.monotonic() + SCAN_SECONDS, list[str]()
        for shard, _ in self._shards:
            found += self.index.fulltext.containing(shard, fragment)
            if time.monotonic() > deadline:
                break
        return list(dict.fromkeys(found))

    def passage(self, key: int) -> Passage | None:
        source, _, ref = self._locate(key)
        if source not in self._passages:
            self._passages[source] = list(self.index.passages(source)) if self._may_show(key) else []
        passage = next(islice(self._passages[source], number_of(key), None), None)
        asks = passage and passage.voice is Voice.USER and self._is_own(key) and ref == self.only.question
        return None if asks else passage

    def _may_show(self, key: int) -> bool:
        source, _, _ = self._locate(key)
        if source > 0:  # one from a hidden round has no ref
            return bool(self.reach or self._entry(source, None, 0))
        if not self._is_own(key):
            return True
        block, refs = self.index.block(source), self.only.refs
        current = block == self.views.block(self.lineage, block.number)  # neither rewritten nor left by a rewind
        return current and block.first_ref < refs.stop and refs.start <= block.last_ref

    def in_view(self, key: int, passage: Passage, focus: range) -> bool:
        return (self._is_own(key) and self._locate(key)[2] in self.only.live) or self.only.visible.holds(passage, focus)

    def is_later(self, key: int, other: int) -> bool:
        """Imported conversations can share a sequence, and then their times decide."""
        one, two = self.address(key), self.address(other)
        return (
            one > two if one.conversation == two.conversation else (one.sequence, one.time) > (two.sequence, two.time)
        )

    def _is_own(self, key: int) -> bool:
        """A fork's parent goes on under refs that the fork uses for messages of its own."""
        source, branch, ref = self._locate(key)
        if branch is None or branch not in self._own:
            return False
        return (ref if source > 0 else self.index.block(source).newest_ref) <= self._own[branch]

    def address(self, key: int) -> Address:
        source, branch, ref = self._locate(key)
        elsewhere = branch is not None and not self._is_own(key)
        if source > 0:
            sequence, conversation, ref, stored = self._entry(source, branch, ref)
            return Address(sequence, ref, conversation, message_ref(ref), stored, elsewhere)
        block = self.index.block(source)
        [(sequence, conversation, stored)] = self.index.database.rows(_BLOCK, {"source": source, "end": block.end})
        return Address(sequence, block.last_ref, conversation, f"b{block.number}", stored, elsewhere)

    def _entry(self, source: int, branch: int | None, ref: int) -> Any:
        rows = self.index.database.rows(_ENTRY, {"source": source, "branch": branch, "ref": ref})
        return rows[0] if rows else None

    def _locate(self, key: int) -> tuple[int, int | None, int]:
        """Its source and, within a reach, its branch and ref."""
        place = key >> PLACE_SHIFT
        return (self.reach.sources[place], *divmod(place, 1 << REF_BITS)) if self.reach else (place, None, 0)
