"""A stored history, as folding reads it."""

from collections.abc import Sequence

from bili_mitm.archive import Archive
from bili_mitm.archive.store import Entry
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.items import Item, Outline
from bili_mitm.wires.base import Wire
from bili_mitm.wires.rawjson import Raw


class StoredHistory:
    """Only stored items are in it, so nothing can be folded that is not stored."""

    def __init__(
        self, entries: list[Entry], wire: Wire, archive: Archive, outliner: Outliner, sent: Sequence[Raw] = ()
    ) -> None:
        self.entries, self.wire, self.archive, self.outliner = entries, wire, archive, outliner
        self.sent = sent  # the same items in the client's request, which spares reading them back

    def __len__(self) -> int:
        return len(self.entries)

    def raw(self, at: int) -> bytes:
        return self.archive.store.original(self.entries[at].original)[1]

    def item(self, at: int) -> Item:
        """As it was stored, which is without any secret that the user has had removed."""
        may_differ = self.entries[at].blanked or self.outline(at).volatile or self.archive.database.denylist.active
        return self.wire.item(self.sent[at] if at < len(self.sent) and not may_differ else self.raw(at))

    def outline(self, at: int) -> Outline:
        entry = self.entries[at]
        if entry.outline is None:
            [entry.outline] = self.outliner.outlines(self.wire, [self.raw(at)])
        return entry.outline

    def ref(self, at: int) -> int:
        return self.entries[at].ref

    def tokens(self, at: int) -> int:
        return self.entries[at].tokens

    def count(self, text: str) -> int:
        return self.outliner.count(text)
