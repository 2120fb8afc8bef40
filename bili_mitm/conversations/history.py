"""A stored history, as folding reads it."""

from collections.abc import Sequence
from hashlib import sha256

from msgspec import structs

from bili_mitm.archive import Archive
from bili_mitm.archive.store import Entry
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.items import Item, Outline
from bili_mitm.wires.base import Wire
from bili_mitm.wires.rawjson import Raw

READ_TOGETHER = 32  # originals


class StoredHistory:
    """Only stored items are in it, so nothing can be folded that is not stored."""

    def __init__(
        self, entries: list[Entry], wire: Wire, archive: Archive, outliner: Outliner, sent: Sequence[Raw] = ()
    ) -> None:
        self.entries, self.wire, self.archive, self.outliner = entries, wire, archive, outliner
        self.sent = sent  # the same items in the client's request, which spares reading them back
        # What a view has needed of the archive, by position. With it the next one can be made in an outage.
        self.rounds_read: dict[int, list[bytes]] = {}
        self.first_versions_read: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self.entries)

    def raw(self, at: int) -> bytes:
        return self.archive.store.original(self.entries[at].original)[1]

    def first_version(self, at: int) -> bytes:
        """Of an item that the client has shortened since."""
        if at not in self.first_versions_read:
            self.first_versions_read[at] = self.raw(at)
        return self.first_versions_read[at]

    def rounds(self, at: int) -> list[bytes] | None:
        """The hidden rounds that the reply at this position is the client's echo of, if it is."""
        if at not in self.rounds_read and at < len(self.entries) and (row := self.entries[at].rounds):
            self.rounds_read[at] = self.archive.views.rounds(row)
        return self.rounds_read.get(at)

    def item(self, at: int) -> Item:
        """As it was stored, which is without any secret that the user has had removed."""
        return self.wire.item(self.sent[at] if self._was_sent(at) else self.raw(at))

    def _was_sent(self, at: int) -> bool:
        if at >= len(self.sent) or self.entries[at].blanked or self.archive.database.denylist.active:
            return False
        outline = self.outline(at)
        return not outline.volatile or sha256(self.sent[at]).digest() == outline.sha256

    def outline(self, at: int) -> Outline:
        return self.entries[at].outline or self._read_outlines(at)

    def _read_outlines(self, at: int) -> Outline:
        """Those of the items around it too, which are likely to be asked for next."""
        start = at - at % READ_TOGETHER
        entries = [entry for entry in self.entries[start : start + READ_TOGETHER] if not entry.outline]
        found = self.archive.store.readable(entry.original for entry in entries)
        for entry in entries:
            if stored := found.get(entry.original):
                # It keeps the hash that it had in the process that stored it, though a secret may have been removed.
                [outline] = self.outliner.outlines(self.wire, [stored.raw])
                entry.outline = structs.replace(outline, sha256=stored.hash)
        # Damage is raised only for the item that was asked for.
        return self.entries[at].outline or self.outliner.outlines(self.wire, [self.raw(at)])[0]

    def ref(self, at: int) -> int:
        return self.entries[at].ref

    def tokens(self, at: int) -> int:
        return self.entries[at].tokens

    def count(self, text: str) -> int:
        return self.outliner.count(text)
