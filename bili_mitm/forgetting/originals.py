"""Deletes and replaces originals without breaking the hidden rounds, or the other originals, that depend on them."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import delete, exists, func, select, update

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.database import shrink, unpack
from bili_mitm.archive.schema import entries, originals, rounds
from bili_mitm.archive.sql import among

_IN_NO_HISTORY = select(originals.c.id).where(~exists().where(entries.c.original == originals.c.id))


class Originals:
    """What depends on an original has no index. So it is read once without the lock, and under it only what is new."""

    def __init__(self, archive: Archive) -> None:
        self.archive, self.run = archive, archive.store.run
        self.in_rounds: defaultdict[int, set[str]] = defaultdict(set)  # the conversations whose rounds hold each
        self._differences: defaultdict[int, set[int]] = defaultdict(set)  # those stored as a difference from each
        self._last_original = self._last_round = 0
        self._version: int | None = None
        self._read_new()

    def unused(self) -> list[int]:
        """Newest first, so that a difference goes before its base."""
        return sorted(set(self.run(_IN_NO_HISTORY).scalars()) - self.in_rounds.keys(), reverse=True)

    def delete_unused(self, candidates: Collection[int]) -> None:
        """Those that are still unused. Call it in a transaction."""
        self._read_new()
        unused = self.run(_IN_NO_HISTORY.where(among(originals.c.id, candidates))).scalars()
        if going := {original for original in unused if original not in self.in_rounds}:
            self._detach(going)
            self.run(delete(originals).where(among(originals.c.id, going)))
            self.archive.index.remove(going)

    def replace(self, original: int, raw: bytes) -> None:
        """Call it in a transaction. The row keeps its hash, so the client's copy is taken for this one, not stored."""
        self._read_new()
        self._detach({original})
        self._store_whole(original, raw)
        self.archive.index.remove([original])

    def _detach(self, bases: set[int]) -> None:
        """Store whole the other originals that are stored as a difference from one of these."""
        differences = {difference for base in bases for difference in self._differences.pop(base, ())}
        for difference, _, raw in bundle.originals_of(self.archive, differences - bases):
            self._store_whole(difference, raw)

    def _store_whole(self, original: int, raw: bytes) -> None:
        self.run(update(originals).where(originals.c.id == original).values(data=shrink(raw), bases=None))

    def _read_new(self) -> None:
        if self._version == (version := self.archive.database.data_version()):
            return
        self._version, last = version, self.run(select(func.max(originals.c.id))).scalar() or 0
        new = originals.c.id.between(self._last_original + 1, last)
        for row in self.run(select(originals.c.id, originals.c.bases).where(new, originals.c.bases.is_not(None))).all():
            for base in row.bases:
                self._differences[base].add(row.id)
        self._last_original = max(last, self._last_original)
        for row in self.run(select(rounds).where(rounds.c.id > self._last_round).order_by(rounds.c.id)).all():
            for original in unpack(row.data, list[int]):
                self.in_rounds[original].add(row.conversation)
            self._last_round = row.id
