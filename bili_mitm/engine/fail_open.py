"""What can still be sent when the engine has failed. It uses neither the archive nor the engine's own view."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bili_mitm.engine.attempt import Attempt
from bili_mitm.engine.view import patched
from bili_mitm.folding.layout import Layout
from bili_mitm.items import Outline
from bili_mitm.wires.base import Request, Wire
from bili_mitm.wires.rawjson import Raw

IN_MEMORY = 64


@dataclass(frozen=True)
class LastView:
    """A folded view that the provider has taken."""

    outlines: Sequence[Outline]
    layout: Layout
    binds_thinking: bool

    def fits(self, items: Sequence[Raw]) -> bool:
        """Whether a history has the very prompts and replies that were folded. Clients may rewrite results."""
        folded = enumerate(self.outlines[: self.layout.frontier])
        return len(items) > self.layout.frontier and all(
            self._holds(items, at) for at, o in folded if o.reply or o.prompt
        )

    def pieces(self, wire: Wire, items: Sequence[Raw]) -> Iterator[Raw | str]:
        """Without tools, nudges and hidden rounds, none of which bili could follow up."""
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
    """The last folded view that the provider took for each recent branch."""

    def __init__(self) -> None:
        self._accepted: OrderedDict[tuple[str, int], LastView] = OrderedDict()

    def note(self, accepted: Attempt) -> None:
        if (branch := accepted.snapshot.branch) and accepted.layout.blocks:
            key = branch.conversation, branch.id
            self._accepted[key] = LastView(accepted.snapshot.outlines, accepted.layout, accepted.budget.binds_thinking)
            self._accepted.move_to_end(key)
            if len(self._accepted) > IN_MEMORY:
                self._accepted.popitem(last=False)

    def body_for(self, wire: Wire, request: Request) -> bytes | None:
        """The blocks that this history was last sent with, and all that has come since."""
        accepted = next((known for known in reversed(self._accepted.values()) if known.fits(request.items)), None)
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
