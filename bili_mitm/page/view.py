"""A conversation's current view, spliced by the code that splices it for the provider."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from msgspec import Struct

from bili_mitm.archive import Archive
from bili_mitm.archive.store import NO_LIMIT
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine.view import View
from bili_mitm.folding.layout import Block
from bili_mitm.items import Item, Kind, Part, Quoted
from bili_mitm.models import counting
from bili_mitm.page.cards import BlockCard, MessageCard, block_card, message_card
from bili_mitm.wires import WIRES

NEWEST = 60  # items that are shown at first
OPENING = 4  # items that are shown before a gap
LEAST_GAP = 10


class Words(Struct, tag="words"):
    """bili's own: a nudge, a notice or the working set."""

    text: str
    quoted: bool


def _words(text: str) -> Words:
    return Words(str(text), isinstance(text, Quoted))


class Gap(Struct, tag="gap"):
    """Items that the model gets, and the page has not asked for yet."""

    start: int
    stop: int


type Piece = MessageCard | BlockCard | Words | Gap


@dataclass
class _ReadOnDemand[T](Sequence[T]):
    read: Callable[[int], T]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        return self.read(at)


class CurrentView:
    def __init__(self, archive: Archive, head: int, start: int | None) -> None:
        """Long runs of items before the position `start` become gaps. The history may since have restarted."""
        layout = archive.views.layout(head, NO_LIMIT)[0]  # first, as a running proxy may add to both meanwhile
        entries, wire = archive.store.history(head, with_reply=True), WIRES[archive.store.branch(head).wire]
        history = self._history = StoredHistory(entries, wire, archive, Outliner(counting.Counter()))
        items, outlines = _ReadOnDemand(history.raw, len(history)), _ReadOnDemand(history.outline, len(history))
        self._view = View(items, outlines, history, layout)
        self._lineage = archive.store.lineage(head)
        self.start = max(0, len(history) - NEWEST) if start is None or start >= len(history) else start

    def pieces(self) -> Iterator[Piece]:
        for section in self._view.sections():
            if isinstance(section, range):
                yield from self._shortened(section)
            else:
                yield block_card(section, with_text=True) if isinstance(section, Block) else _words(section)

    def _shortened(self, section: range) -> Iterator[Piece]:
        gap = range(section.start + OPENING, min(self.start, section.stop - 1))
        if len(gap) < LEAST_GAP:
            yield from self._live(section)
            return
        start, stop = (self._exchange_at(at, section.start) for at in (gap.start, gap.stop))
        yield from self._live(range(section.start, start))
        yield from [Gap(start, stop)] if start < stop else ()
        yield from self._live(range(stop, section.stop))

    def _exchange_at(self, at: int, least: int) -> int:
        """Where it begins. Hidden rounds are put back only if a reply and its answers are read together."""
        outline = self._history.outline
        while at > least and not (outline(at).reply and not outline(at - 1).reply):
            at -= 1
        return at

    def _live(self, section: range) -> Iterator[Piece]:
        if not section:
            return
        history = self._history
        rows = history.archive.store.between(self._lineage, history.ref(section[0]), history.ref(section[-1]))
        times = {row.ref: row.time for row in rows}
        pieces = list(self._view.live(section))
        for index, (at, piece) in enumerate(pieces):
            if isinstance(piece, str):
                yield _words(piece)
                continue
            item = history.wire.item(piece)
            if at is None:
                stop = next(place for place, _ in islice(pieces, index, None) if place is not None)
                at = next((echo for echo in self._reply_before(stop) if _repeats(history.item(echo), item)), None)
            yield message_card(item) if at is None else message_card(item, history.ref(at), times.get(history.ref(at)))

    def _reply_before(self, stop: int) -> range:
        """The positions of the reply as the client has it, which the view replaces with the rounds behind it."""
        start = stop
        while start and self._history.outline(start - 1).reply:
            start -= 1
        return range(start, stop)


def _repeats(echo: Item, item: Item) -> bool:
    """Whether the client's copy of a joined reply holds what an item of one of its rounds said or called."""

    def holds(part: Part) -> bool:
        if part.kind is Kind.CALL:
            return any(call.name == part.name and call.call_id in (part.call_id, "") for call in echo.of(Kind.CALL))
        return bool(part.text.strip()) and part.text.strip() in "".join(said.text for said in echo.of(Kind.TEXT))

    return echo.parts == item.parts or any(map(holds, item.of(Kind.TEXT, Kind.CALL)))
