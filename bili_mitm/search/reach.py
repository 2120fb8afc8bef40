"""The originals and blocks that one search may show: those of a lineage and of its subagents."""

import json
from dataclasses import dataclass, field

import msgspec

from bili_mitm.archive.database import Database, unpack
from bili_mitm.archive.store import NO_LIMIT, Lineage
from bili_mitm.folding.layout import Block
from bili_mitm.ranking.passages import PLACE_SHIFT

# A place is a branch and then a ref, so that neighbours differ by one, or a branch and then a block's row.
REF_BITS = 32
BLOCKS_FROM = 1 << REF_BITS - 1
EVERY_REF = range(BLOCKS_FROM)
OUT_OF_REACH = 0  # as a place

_NEW_ENTRIES = f"""
SELECT echo != 0, max(position), json_group_array(original), json_group_array(branch << {REF_BITS} | ref)
FROM entries WHERE branch = ? AND position > ? AND ref BETWEEN ? AND ? GROUP BY 1
"""
_NEW_BLOCKS = "SELECT id, branch FROM blocks WHERE id > ? AND branch IN (SELECT value FROM json_each(?))"


@dataclass
class Reach:
    """The sources in some branches, by place. It is kept between searches, and reads only what is new."""

    database: Database
    refs: range
    places: dict[int, int] = field(default_factory=dict)  # of each source that it has ever had; of its last use
    sources: dict[int, int] = field(default_factory=dict)
    _limits: dict[int, int] = field(default_factory=dict)  # the last ref of each branch, as last given
    _read: dict[int, int] = field(default_factory=dict)  # the last position read in each branch
    _replies: list[int] = field(default_factory=list)  # the sources that may since have been replaced or discarded
    _last_block: int = 0
    _originals: range = range(0)
    _blocks: range = range(0)

    def extend(self, branches: Lineage) -> None:
        limits = dict(branches)
        if not self._limits.items() <= limits.items():  # a subagent has been abandoned, or has rewound
            self.places, self.sources = dict.fromkeys(self.places, OUT_OF_REACH), {}
            self._read, self._last_block = {}, 0
        self.places.update(dict.fromkeys(self._replies, OUT_OF_REACH))
        self._replies = []
        for branch, limit in sorted(branches):
            self._add_entries(branch, limit)
        self._add_blocks(limits, self._last_block if limits == self._limits else 0)
        self._limits = limits

    def _add_entries(self, branch: int, limit: int) -> None:
        values = (branch, self._read.get(branch, -1), self.refs.start, min(limit, self.refs.stop - 1))
        for is_reply, last, *lists in self.database.rows(_NEW_ENTRIES, values):
            originals, places = (msgspec.json.decode(found, type=list[int]) for found in lists)
            self._originals = self._add(originals, places, self._originals)
            if is_reply:
                self._replies += originals
            else:
                self._read[branch] = last

    def _add_blocks(self, limits: dict[int, int], after: int) -> None:
        for row, branch in self.database.rows(_NEW_BLOCKS, (after, json.dumps(list(limits)))):
            self._last_block = max(self._last_block, row)
            if not self.places.get(-row) and (limits[branch] == NO_LIMIT or self._newest_ref(row) <= limits[branch]):
                self._blocks = self._add([-row], [branch << REF_BITS | BLOCKS_FROM | row], self._blocks)

    def _newest_ref(self, block: int) -> int:
        [(data,)] = self.database.rows("SELECT data FROM blocks WHERE id = ?", (block,))
        return unpack(data, Block).newest_ref

    def _add(self, sources: list[int], places: list[int], known: range) -> range:
        self.places.update(zip(sources, places, strict=True))
        self.sources.update(zip(places, sources, strict=True))
        ends = [min(sources), max(sources), *known[:1], *known[-1:]]
        return range(min(ends), max(ends) + 1)

    @property
    def stretches(self) -> list[range]:
        """The index's rows outside of which it has nothing."""
        return [range(ids.start << PLACE_SHIFT, ids.stop << PLACE_SHIFT) for ids in (self._blocks, self._originals)]
