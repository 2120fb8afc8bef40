"""The archive as the ranking sees it, for the length of one search."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bili_mitm.archive.fulltext import Share
from bili_mitm.archive.selection import Selection
from bili_mitm.archive.store import Lineage
from bili_mitm.archive.views import Views
from bili_mitm.folding.layout import Block
from bili_mitm.items import message_ref
from bili_mitm.ranking.corpus import Postings
from bili_mitm.ranking.passages import PLACE_SHIFT, VOICE_BITS, Passage, Voice, number_of
from bili_mitm.ranking.query import Term
from bili_mitm.ranking.visible import Visible
from bili_mitm.search import cutting
from bili_mitm.search.index import Coverage, Index, tag
from bili_mitm.search.reach import EVERY_REF, REF_BITS

MOST_POSTINGS = 600  # of a term, after which older shards are not read; this bounds the time of a search
PROJECT_POSTINGS = 1500  # the same in project memory, where an old conversation is as likely to be meant as a new one
EXACT_SHARDS = 4  # the newest of a project, in which phrases are looked up as they stand
SCAN_SECONDS = 0.25
EVERY_KEY = range(-(2**62), 2**62)
_ENTRIES = """
SELECT original, sequence, conversation, ref, time FROM (
    SELECT original, entries.sequence, conversation, ref, time,
    row_number() OVER (PARTITION BY original ORDER BY side, entries.sequence DESC, ref DESC) AS choice
    FROM entries CROSS JOIN branches WHERE branches.id = branch AND original IN ? {}
) AS uses WHERE choice = 1
"""
_AT_PLACES = f"AND ((branch << {REF_BITS}) | ref) IN ?"
_BLOCKS = """
SELECT -blocks.id, started, conversation, branch, updated FROM blocks CROSS JOIN branches
WHERE branches.id = branch AND blocks.id IN ?
"""
_LAST_ENTRY = "SELECT sequence, time FROM entries WHERE branch = ? AND position < ? ORDER BY position DESC LIMIT 1"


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
    _passages: dict[int, list[Passage]] = field(default_factory=dict)  # by source, as the next three
    _blocks: dict[int, Block] = field(default_factory=dict)
    _uses: dict[int, Any] = field(default_factory=dict)  # a row of _ENTRIES or of _BLOCKS
    _addresses: dict[int, Address] = field(default_factory=dict)
    _words: dict[str, dict[int, list[int]]] = field(default_factory=dict)  # each one's postings in the shards read

    def __post_init__(self) -> None:
        self._fulltext, self._rows = self.index.fulltext, self.index.database.rows
        self.reach = self.coverage.reach if self.coverage else None
        if self.coverage:
            shares = self.coverage.shares()
        else:
            shares = [Share(shard, passages, None, [EVERY_KEY]) for shard, passages in self._fulltext.shards().items()]
        shares.sort(reverse=True)
        self.size, self._batches = sum(share.passages for share in shares), self._fulltext.batches(shares)
        self._rough = {share.shard for share in shares[EXACT_SHARDS:] if self.only.project}
        self._own = dict(self.lineage)

    def postings(self, terms: Sequence[Term]) -> Postings:
        terms = [*terms, Term((tag(self.only.tool),))] if self.only.tool else terms
        keys: list[int] = []
        read = 0
        by_shard: dict[int, list[int]] = {}
        for share, found in self._newest_first(terms):
            by_shard[share.shard] = found
            keys += found
            read += share.passages
            if len(keys) >= (PROJECT_POSTINGS if self.only.project else MOST_POSTINGS):
                break
        if len(terms) == len(terms[0].tokens) == 1 and not terms[0].prefix:
            self._words[terms[0].tokens[0]] = by_shard
        return Postings(keys, len(keys) * self.size / max(read, 1))

    def _newest_first(self, terms: Sequence[Term]) -> Iterator[tuple[Share, list[int]]]:
        """The postings in each shard. A pair with a common word is the slowest look-up and the least telling, so it
        ends at the first shard in which phrases are only taken roughly."""
        is_pair = any(len(term.tokens) == 2 and not term.prefix for term in terms)
        passed_over = self._rough if is_pair else ()
        for batch in self._batches:
            known = {share.shard: self._inferred(share.shard, terms) for share in batch}
            asked = [share for share in batch if known[share.shard] is None and share.shard not in passed_over]
            rows = self._fulltext.keys(asked, terms) if asked else {}
            for share in batch:
                found = self._keys(rows[share.shard]) if share.shard in rows else known[share.shard]
                if found is None:
                    return
                yield share, found

    def _inferred(self, shard: int, terms: Sequence[Term]) -> list[int] | None:
        """A shard's postings, if those of the single words that were looked up before tell them.

        Roughly, a phrase stands wherever all its words do. Scoring reads the passage, and knows better.
        """
        tokens = {token for term in terms for token in term.tokens[: len(term.tokens) - term.prefix]}
        words = [self._words[token] for token in tokens if token in self._words]
        if not (known := sorted((word[shard] for word in words if shard in word), key=len)):
            return None
        common = set(known[0]).intersection(*known[1:])
        return sorted(common) if not common or (shard in self._rough and len(known) == len(tokens)) else None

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
        for batch in self._batches:
            found += self._fulltext.containing(batch, fragment)
            if time.monotonic() > deadline:
                break
        return list(dict.fromkeys(found))

    def read(self, keys: Sequence[int]) -> dict[int, Passage]:
        sources = {key: self._locate(key)[0] for key in keys}
        self._cut({source: key for key, source in sources.items() if source not in self._passages})
        found = {}
        for key, source in sources.items():
            if number_of(key) < len(self._passages[source]):
                passage = self._passages[source][number_of(key)]
                asks = passage.voice is Voice.USER and self._is_own(key) and self._locate(key)[2] == self.only.question
                if not asks:
                    found[key] = passage
        return found

    def _cut(self, sources: dict[int, int]) -> None:
        """Read these sources, each given with one of its keys. An original from a hidden round has no entry and so no
        ref, and one may have been forgotten just now. Neither is shown."""
        self._passages |= {source: [] for source in sources}
        if originals := [source for source in sources if source > 0]:
            places = [sources[source] >> PLACE_SHIFT for source in originals]
            condition, values = (_AT_PLACES, (originals, places)) if self.reach else ("", (originals,))
            self._uses |= {row[0]: row[1:] for row in self._rows(_ENTRIES.format(condition), values)}
        if blocks := [-source for source in sources if source < 0]:
            self._uses |= {row[0]: row[1:] for row in self._rows(_BLOCKS, (blocks,))}
        texts = self.index.read(sources.keys() & self._uses.keys())
        tools = self._fulltext.tools(texts)
        for source, text in texts.items():
            if isinstance(text, Block):
                self._blocks[source] = text
                if self._is_own(sources[source]) and not self._is_current(text):
                    continue
            self._passages[source] = list(cutting.passages(text, tools.get(source, {})))

    def _is_current(self, block: Block) -> bool:
        """Whether it is among the refs that are searched, and neither rewritten nor left by a rewind."""
        refs = self.only.refs
        within = block.first_ref < refs.stop and refs.start <= block.last_ref
        return within and block == self.views.block(self.lineage, block.number)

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
        return (ref if source > 0 else self._blocks[source].newest_ref) <= self._own[branch]

    def address(self, key: int) -> Address:
        """Of a passage that has been read."""
        source, branch, _ = self._locate(key)
        elsewhere = branch is not None and not self._is_own(key)
        if source > 0:
            sequence, conversation, ref, stored = self._uses[source]
            return Address(sequence, ref, conversation, message_ref(ref), stored, elsewhere)
        if source not in self._addresses:
            block, (started, conversation, branch, updated) = self._blocks[source], self._uses[source]
            [(sequence, stored)] = self._rows(_LAST_ENTRY, (branch, block.end)) or [(started, updated)]
            self._addresses[source] = Address(
                sequence, block.last_ref, conversation, f"b{block.number}", stored, elsewhere
            )
        return self._addresses[source]

    def _locate(self, key: int) -> tuple[int, int | None, int]:
        """Its source and, within a reach, its branch and ref."""
        place = key >> PLACE_SHIFT
        return (self.reach.sources[place], *divmod(place, 1 << REF_BITS)) if self.reach else (place, None, 0)
