"""The originals and blocks that one search may show: those of some branches, each up to a ref."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import batched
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
BRANCHES_AT_ONCE = 100

_NEW_ENTRIES = f"""
WITH wanted(id, last_read, last_ref) AS (VALUES {{}})
SELECT branch, echo != 0, max(position), CAST(json_group_array((branch << {REF_BITS}) | ref) AS text),
CAST(json_group_array(original) AS text) FROM wanted CROSS JOIN entries
WHERE branch = id AND position > last_read AND ref BETWEEN ? AND last_ref AND time >= ? AND time < ?
GROUP BY 1, 2 ORDER BY 1, 2
"""
_NEW_BLOCKS = "SELECT id, branch FROM blocks WHERE id > ?"
_BLOCKS_OF = "SELECT id, branch FROM blocks WHERE branch IN ?"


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
        self._add_blocks(self.database.rows(_BLOCKS_OF, (list(changed),)) if changed else [])
        return changed

    def read(self, branches: Iterable[int]) -> None:
        """Take in the new entries of these branches."""
        for batch in batched(sorted(self.limits.keys() & branches), BRANCHES_AT_ONCE):
            wanted: list[int] = []
            for branch in batch:
                self.places.update(dict.fromkeys(self._replies.pop(branch, ()), OUT_OF_REACH))
                wanted += branch, self._read.get(branch, -1), min(self.limits[branch], self.refs.stop - 1)
            query = _NEW_ENTRIES.format(", ".join(["(?, ?, ?)"] * len(batch)))
            for branch, is_reply, last, *lists in self.database.rows(query, (*wanted, self.refs.start, *self.period)):
                places, originals = (msgspec.json.decode(found, type=list[int]) for found in lists)
                self._originals = self._add(dict(sorted(zip(places, originals, strict=True))), self._originals)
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
        """A branch that is reached only up to a ref gives the blocks that speak of nothing after that."""
        new = {row: branch for row, branch in rows if self.limits.get(branch) and not self.places.get(-row)}
        if doubtful := [row for row, branch in new.items() if self.limits[branch] != NO_LIMIT]:
            for row, data in self.database.rows("SELECT id, data FROM blocks WHERE id IN ?", (doubtful,)):
                if unpack(data, Block).newest_ref > self.limits[new[row]]:
                    del new[row]
        if new:
            places = {branch << REF_BITS | BLOCKS_FROM | row: -row for row, branch in new.items()}
            self._blocks = self._add(places, self._blocks)

    def _add(self, by_place: dict[int, int], known: range) -> range:
        sources = by_place.values()
        self.new += sorted({source for source in sources if source not in self.places})
        self.places.update(zip(sources, by_place, strict=True))
        self.sources.update(by_place)
        ends = [min(sources), max(sources), *known[:1], *known[-1:]]
        return range(min(ends), max(ends) + 1)

    @property
    def stretches(self) -> list[range]:
        """The index's rows outside of which it has nothing."""
        return [range(ids.start << PLACE_SHIFT, ids.stop << PLACE_SHIFT) for ids in (self._blocks, self._originals)]
