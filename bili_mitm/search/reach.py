"""The originals and blocks that one search may show: those of some branches, each up to a ref."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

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
FROM entries WHERE branch = ? AND position > ? AND ref BETWEEN ? AND ? AND time >= ? AND time < ? GROUP BY 1
"""
_NEW_BLOCKS = "SELECT id, branch FROM blocks WHERE id > ?"
_BLOCKS_OF = "SELECT id, branch FROM blocks WHERE branch IN (SELECT value FROM json_each(?))"


@dataclass
class Reach:
    """The sources in some branches, by place. It is kept between searches, and reads only what is new."""

    database: Database
    refs: range
    period: tuple[float, float] = (-inf, inf)  # of its messages
    places: dict[int, int] = field(default_factory=dict)  # of each source that it has ever had; of its last use
    sources: dict[int, int] = field(default_factory=dict)
    new: list[int] = field(default_factory=list)  # the sources that it has gained, for the index to take
    limits: dict[int, int] = field(default_factory=dict)  # the last ref of each branch
    _read: dict[int, int] = field(default_factory=dict)  # the last position read in each branch
    _replies: dict[int, list[int]] = field(default_factory=dict)  # of each branch; they may be replaced or discarded
    _last_block: int | None = None
    _originals: range = range(0)
    _blocks: range = range(0)

    def extend(self, branches: Lineage) -> None:
        """Reach just these branches, as they now are."""
        self.read_blocks()
        self.limit_to(branches)
        self.read(self.limits)

    def limit_to(self, branches: Iterable[tuple[int, int]]) -> set[int]:
        """Reach just these branches. Returns those that must be read for that."""
        limits, before = dict(sorted(branches)), self.limits  # of two limits for one branch, the higher holds
        if any(limits.get(branch, -1) < limit for branch, limit in before.items() - limits.items()):  # as by a rewind
            self.places, self.sources = dict.fromkeys(self.places, OUT_OF_REACH), {}
            self._read, self._replies, before = {}, {}, {}
        self.limits, changed = limits, {branch for branch, _ in limits.items() - before.items()}
        self._add_blocks(self.database.rows(_BLOCKS_OF, (json.dumps(list(changed)),)) if changed else [])
        return changed

    def read(self, branches: Iterable[int]) -> None:
        """Take in the new entries of these branches."""
        for branch in sorted(self.limits.keys() & branches):
            self.places.update(dict.fromkeys(self._replies.pop(branch, ()), OUT_OF_REACH))
            refs = (self.refs.start, min(self.limits[branch], self.refs.stop - 1))
            values = (branch, self._read.get(branch, -1), *refs, *self.period)
            for is_reply, last, *lists in self.database.rows(_NEW_ENTRIES, values):
                originals, places = (msgspec.json.decode(found, type=list[int]) for found in lists)
                self._originals = self._add(originals, places, self._originals)
                if is_reply:
                    self._replies[branch] = originals
                else:
                    self._read[branch] = last

    def read_blocks(self) -> None:
        """Take in the blocks that any of its branches has gained. It comes before `limit_to`."""
        [(newest,)] = self.database.rows("SELECT coalesce(max(id), 0) FROM blocks")
        if self._last_block not in (None, newest):
            self._add_blocks(self.database.rows(_NEW_BLOCKS, (self._last_block,)))
        self._last_block = newest

    def _add_blocks(self, rows: list[tuple[int, int]]) -> None:
        for row, branch in rows:
            limit = self.limits.get(branch)
            if limit and not self.places.get(-row) and (limit == NO_LIMIT or self._newest_ref(row) <= limit):
                self._blocks = self._add([-row], [branch << REF_BITS | BLOCKS_FROM | row], self._blocks)

    def _newest_ref(self, block: int) -> int:
        [(data,)] = self.database.rows("SELECT data FROM blocks WHERE id = ?", (block,))
        return unpack(data, Block).newest_ref

    def _add(self, sources: list[int], places: list[int], known: range) -> range:
        self.new += sorted({source for source in sources if source not in self.places})
        self.places.update(zip(sources, places, strict=True))
        self.sources.update(zip(places, sources, strict=True))
        ends = [min(sources), max(sources), *known[:1], *known[-1:]]
        return range(min(ends), max(ends) + 1)

    @property
    def stretches(self) -> list[range]:
        """The index's rows outside of which it has nothing."""
        return [range(ids.start << PLACE_SHIFT, ids.stop << PLACE_SHIFT) for ids in (self._blocks, self._originals)]
