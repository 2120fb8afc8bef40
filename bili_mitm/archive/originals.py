"""Reads and writes originals: each item's bytes, compressed, once for all the conversations that hold it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import DecodeError

from bili_mitm.archive.database import Database, expand, shrink, zstd
from bili_mitm.items import Item
from bili_mitm.wires import WIRES
from bili_mitm.wires.rawjson import Raw

_ADD_ORIGINALS = "INSERT INTO originals (wire, digest, data, bases) VALUES {} RETURNING digest, id"


class Original(NamedTuple):
    wire: str
    hash: bytes  # of the item as the client sent it, with any secret that has been removed from `raw`
    raw: bytes


class OriginalStore(ABC):
    """The part of the store that knows nothing of conversations."""

    def __init__(self, database: Database) -> None:
        self.database, self._rows = database, database.rows

    @abstractmethod
    def _quoted(self, branch: int, raw: Raw) -> list[int]:
        """The originals that an item of this branch quotes."""

    def add_originals(self, branch: int | None, wire: str, items: Sequence[tuple[bytes, Raw]]) -> list[int]:
        """Store items, each given with its hash, unless they are stored already. Returns their ids."""
        ids = self._ids_of([item_hash for item_hash, _ in items])
        ids |= self.add_new_originals(branch, wire, {h: raw for h, raw in items if h not in ids})
        return [ids[item_hash] for item_hash, _ in items]

    def add_new_originals(self, branch: int | None, wire: str, items: Mapping[bytes, Raw]) -> dict[bytes, int]:
        """For items, by hash, of which none is stored. Returns their ids by hash."""
        rows = ((wire, item_hash, *self._packed(branch, raw)) for item_hash, raw in items.items())
        return dict(self.database.rows_for_all(_ADD_ORIGINALS, rows))

    def add_original(self, branch: int | None, wire: str, item_hash: bytes, raw: Raw, shrunk: bytes = b"") -> int:
        """A caller that must hold the lock briefly can compress the item beforehand, and give that as `shrunk`."""
        if known := self.original_with(item_hash):
            return known
        [(_, added)] = self.database.rows_for_all(
            _ADD_ORIGINALS, [(wire, item_hash, *self._packed(branch, raw, shrunk))]
        )
        return int(added)

    def _packed(self, branch: int | None, raw: Raw, shrunk: bytes = b"") -> tuple[bytes, str | None]:
        """What the model has retrieved is stored as references to the originals that it quotes, not a second time."""
        clean = self.database.denylist.clean_json(raw)
        bases = self._quoted(branch, clean) if branch else []
        data = shrunk if shrunk and clean is raw and not bases else shrink(clean, self._joined(bases))
        return data, json.dumps(bases) if bases else None

    def original_with(self, item_hash: bytes) -> int | None:
        return self._ids_of([item_hash]).get(item_hash)

    def _ids_of(self, hashes: Iterable[bytes]) -> dict[bytes, int]:
        return dict(self.database.rows_for_all("SELECT digest, id FROM originals WHERE digest IN ({})", zip(hashes)))

    def original(self, original: int) -> tuple[str, bytes]:
        """The name of its wire, and its bytes."""
        [(wire, data, bases)] = self._rows("SELECT wire, data, bases FROM originals WHERE id = ?", (original,))
        return wire, self._expanded(data, bases)

    def readable(self, of: Iterable[int]) -> dict[int, Original]:
        """Those of these originals that exist and are not damaged."""
        query, wanted, found = "SELECT id, wire, digest, data, bases FROM originals WHERE id IN ?", list(of), {}
        for original, wire, item_hash, data, bases in self._rows(query, (wanted,)) if wanted else ():
            with suppress(zstd.ZstdError, ValueError):  # the last for a base that is missing
                found[original] = Original(wire, item_hash, self._expanded(data, bases))
        return found

    def originals(self, ids: Sequence[int]) -> list[bytes]:
        """One that is missing or damaged raises as it would alone."""
        found = self.readable(ids)
        return [found[original].raw if original in found else self.original(original)[1] for original in ids]

    def item(self, original: int) -> Item:
        wire, raw = self.original(original)
        return WIRES[wire].item(raw)

    def items(self, of: Iterable[int]) -> dict[int, Item]:
        """Those that are readable."""
        found = {}
        for original, (wire, _, raw) in self.readable(of).items():
            with suppress(DecodeError, ValueError):
                found[original] = WIRES[wire].item(raw)
        return found

    def _expanded(self, data: bytes, bases: str | None) -> bytes:
        return expand(data, self._joined(json.loads(bases)) if bases else b"")

    def _joined(self, bases: list[int]) -> bytes:
        return b"".join(self.originals(bases))
