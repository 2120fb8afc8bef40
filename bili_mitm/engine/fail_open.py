"""The last view that the provider took for each conversation, for when the archive or the engine has failed."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from bili_mitm.accounting.bookkeeper import Holder
from bili_mitm.archive.store import Entry
from bili_mitm.caching import Cache
from bili_mitm.engine.attempt import Attempt
from bili_mitm.engine.view import patched
from bili_mitm.folding.layout import Layout
from bili_mitm.items import Outline
from bili_mitm.models.calibration import Calibration
from bili_mitm.wires.base import Request, Wire
from bili_mitm.wires.rawjson import Raw

VIEW_BYTES, ITEM_BYTES = 5000, 50  # of memory, beside what a view has in common with the cached branch


@dataclass(frozen=True)
class LastView:
    """All that a view was made from, but the client's own bytes."""

    key: Hashable  # the same for each later view of the branch
    holder: Holder
    wire: str
    session_id: str
    project: str
    clock: float
    outlines: Sequence[Outline]
    entries: list[Entry]  # as far as its history was stored
    rounds: Mapping[int, list[bytes]]  # the hidden ones that it replayed, by the position of their echo
    first_versions: Mapping[int, bytes]  # of the items that the client has shortened since
    layout: Layout
    calibration: Calibration
    binds_thinking: bool
    reply: Sequence[bytes]  # the rounds of its turn
    hidden: frozenset[str]

    @classmethod
    def of(cls, attempt: Attempt, key: Hashable, holder: Holder, project: str, clock: float) -> Self:
        snapshot, history = attempt.snapshot, attempt.snapshot.history
        return cls(
            key=key,
            holder=holder,
            wire=snapshot.wire.name,
            session_id=snapshot.request.session_id,
            project=project,
            clock=clock,
            outlines=snapshot.outlines,
            entries=history.entries,
            rounds=history.rounds_read,
            first_versions=history.first_versions_read,
            layout=attempt.layout,
            calibration=attempt.calibration,
            binds_thinking=attempt.budget.binds_thinking,
            reply=attempt.sent_rounds,
            hidden=attempt.hidden,
        )

    @property
    def memory(self) -> int:
        texts = [*self.reply, *self.first_versions.values(), *(raw for raws in self.rounds.values() for raw in raws)]
        return VIEW_BYTES + ITEM_BYTES * len(self.outlines) + sum(map(len, texts))

    def fits(self, items: Sequence[Raw]) -> bool:
        """Whether a history has the very prompts and replies that were folded. Clients may rewrite results."""
        folded = enumerate(self.outlines[: self.layout.frontier])
        return len(items) > self.layout.frontier > 0 and all(
            self._holds(items, at) for at, o in folded if o.reply or o.prompt
        )

    def pieces(self, wire: Wire, items: Sequence[Raw]) -> Iterator[Raw | str]:
        """Without the engine, and so without tools, nudges and hidden rounds, none of which bili could follow up."""
        kept, start = list(items), 0
        for at in {patch.at for patch in self.layout.patches}:
            if at < len(items) and self._holds(items, at):
                kept[at] = patched(wire, kept[at], [patch for patch in self.layout.patches if patch.at == at])
        for block in self.layout.blocks:
            yield from kept[start : block.start]
            yield from block.pieces
            start = block.end
        yield from kept[start:]

    def _holds(self, items: Sequence[Raw], at: int) -> bool:
        return hashlib.sha256(items[at]).digest() == self.outlines[at].sha256


class LastViews:
    def __init__(self) -> None:
        self._views = Cache[Hashable, LastView](lambda view: view.memory)

    def get(self, key: Hashable) -> LastView | None:
        return self._views.get(key)

    def note(self, view: LastView) -> None:
        self._views.put(view.key, view)

    def newest_first(self) -> Iterator[LastView]:
        return reversed(self._views.values())

    def body_for(self, wire: Wire, request: Request) -> bytes | None:
        """The blocks that this history was last sent with, and all that has come since."""
        accepted = next((known for known in self.newest_first() if known.fits(request.items)), None)
        if accepted is None:
            return None
        pieces = list(accepted.pieces(wire, request.items))
        return wire.write(request, without_thinking(wire, pieces) if accepted.binds_thinking else pieces, ())


def original_without_thinking(wire: Wire, request: Request) -> bytes | None:
    """None if the history has no thinking that could be bound to a view."""
    pieces = without_thinking(wire, request.items)
    return None if pieces == request.items else wire.write(request, pieces, ())


def without_thinking(wire: Wire, pieces: Sequence[Raw | str]) -> list[Raw | str]:
    thinned = (piece if isinstance(piece, str) else wire.without_thinking(piece) for piece in pieces)
    return [piece for piece in thinned if piece is not None]
