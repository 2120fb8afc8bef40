"""What one conversation may search: its lineage, and the subagents that it started."""

import json
from dataclasses import dataclass, field

import msgspec

from bili_mitm.archive.database import Database
from bili_mitm.archive.store import NO_LIMIT, Lineage
from bili_mitm.ranking.passages import PLACE_SHIFT

# A place is a branch and then a ref, so that neighbours differ by one, or a branch and then a block's row.
REF_BITS = 32
BLOCKS_FROM = 1 << REF_BITS - 1
EVERY_REF = range(BLOCKS_FROM)
PASSAGE_TOKENS = 240

# Any request can bear a conversation's id, so its subagents belong only to the first that went by it. A launched
# agent comes before any other client, and its subagents are launched too.
_SUBAGENTS = """
SELECT sub.id, branch.id FROM conversations AS parent
JOIN conversations AS sub ON sub.parent_hint = parent.hint JOIN branches AS branch ON branch.conversation = sub.id
WHERE parent.id = :parent AND parent.hint != '' AND NOT branch.side AND branch.id < :before
AND (sub.agent != '' OR parent.agent = '') AND parent.id = (
    SELECT conversation FROM conversations JOIN branches ON conversation = conversations.id
    WHERE hint = parent.hint AND NOT side ORDER BY agent = '', branches.id LIMIT 1
) ORDER BY branch.id DESC
"""
_CONVERSATIONS = """
SELECT conversation, min(id) FROM branches WHERE id IN (SELECT value FROM json_each(?))
GROUP BY conversation ORDER BY min(id) DESC
"""
_NEW_ENTRIES = f"""
SELECT max(position), total(tokens), json_group_array(original), json_group_array(branch << {REF_BITS} | ref)
FROM entries WHERE branch = ? AND position > ? AND ref BETWEEN ? AND ?
"""
_NEW_BLOCKS = "SELECT id, branch FROM blocks WHERE id > ? AND branch IN (SELECT value FROM json_each(?))"


def subagents(database: Database, lineage: Lineage) -> dict[str, Lineage]:
    """The branches of each subagent, at any depth. A fork has those that were started before it."""
    found: dict[str, list[tuple[int, int]]] = {}
    waiting, before = [], NO_LIMIT
    for conversation, first in database.sql(_CONVERSATIONS, (json.dumps([branch for branch, _ in lineage]),)).all():
        waiting.append((conversation, before))
        before = first
    seen = {conversation for conversation, _ in waiting}
    for parent, before in waiting:
        rows = database.sql(_SUBAGENTS, {"parent": parent, "before": before}).all()
        for conversation, branch in (row for row in rows if row[0] not in seen):
            found.setdefault(conversation, []).append((branch, NO_LIMIT))
        waiting += [(conversation, before) for conversation in found.keys() - seen]
        seen.update(found)
    return dict(found)


@dataclass
class Reach:
    """The sources in some branches, by place. It is kept between searches, and reads only what is new."""

    database: Database
    refs: range
    places: dict[int, int] = field(default_factory=dict)  # by source; of its last use, if there are several
    sources: dict[int, int] = field(default_factory=dict)
    size: float = 0
    _read: dict[int, int] = field(default_factory=dict)  # the last position read in each branch
    _originals: range = range(0)
    _blocks: range = range(0)

    def extend(self, branches: Lineage) -> None:
        for branch, reach in sorted(branches):
            if reach != NO_LIMIT and branch in self._read:  # an ancestor gains nothing that is within reach
                continue
            values = (branch, self._read.get(branch, -1), self.refs.start, min(reach, self.refs.stop - 1))
            last, tokens, *lists = self.database.sql(_NEW_ENTRIES, values).one()
            if last is not None:
                originals, places = (msgspec.json.decode(found, type=list[int]) for found in lists)
                self._read[branch], self.size = last, self.size + len(places) + tokens / PASSAGE_TOKENS
                self._originals = self._add(originals, places, self._originals)
        ids = json.dumps([branch for branch, _ in branches])
        if rows := self.database.sql(_NEW_BLOCKS, (-self._blocks.start, ids)).all():
            places = [row.branch << REF_BITS | BLOCKS_FROM | row.id for row in rows]
            self._blocks = self._add([-row.id for row in rows], places, self._blocks)

    def _add(self, sources: list[int], places: list[int], known: range) -> range:
        self.places.update(zip(sources, places, strict=True))
        self.sources.update(zip(places, sources, strict=True))
        ends = [min(sources), max(sources), *known[:1], *known[-1:]]
        return range(min(ends), max(ends) + 1)

    @property
    def stretches(self) -> list[range]:
        """The index's rows outside of which it has nothing."""
        return [range(ids.start << PLACE_SHIFT, ids.stop << PLACE_SHIFT) for ids in (self._blocks, self._originals)]
