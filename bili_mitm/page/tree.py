"""The tree of a conversation's blocks, a level at a time, down to the originals."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from msgspec import Struct

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.store import NO_LIMIT, Lineage
from bili_mitm.export.document import blocks_in
from bili_mitm.folding.layout import Block
from bili_mitm.page.cards import BlockCard, MessageCard, block_card, message_card

MOST_MESSAGES, MOST_CHARACTERS = 40, 1_000_000  # in one answer, which still ends with a whole message
NEAR = 16  # refs, among which a message nearly always has its neighbour


class Span(Struct, tag="span"):
    """Refs that a block folded itself, and did not take over from another."""

    first: int
    last: int


def roots(archive: Archive, head: int) -> dict[str, list[BlockCard]]:
    """The blocks in the view, and those that left it with nothing in their place, as when the agent compacted."""
    in_view = archive.views.layout(head, NO_LIMIT)[0].blocks
    earlier = _outermost(blocks_in(archive, archive.store.lineage(head)), beside=in_view)
    return {"in_view": list(map(block_card, in_view)), "earlier": list(map(block_card, earlier))}


def children(archive: Archive, lineage: Lineage, block: Block) -> Iterator[BlockCard | Span]:
    refs, first = range(block.first_ref, block.last_ref + 1), block.first_ref
    older = (other for other in blocks_in(archive, lineage) if other.number < block.number)
    for source in _outermost([other for other in older if other.first_ref in refs and other.last_ref in refs]):
        yield from [Span(first, source.first_ref - 1)] if first < source.first_ref else ()
        yield block_card(source)
        first = source.last_ref + 1
    yield from [Span(first, block.last_ref)] if first <= block.last_ref else ()


def _outermost(blocks: Sequence[Block], beside: Sequence[Block] = ()) -> list[Block]:
    """In order, those that no newer one overlaps.

    It goes by refs, since a block's `sources` may name one that was merged again before it was ever stored.
    """
    chosen = list(beside)
    for block in sorted(blocks, key=lambda block: -block.number):
        if all(block.last_ref < other.first_ref or other.last_ref < block.first_ref for other in chosen):
            chosen.append(block)
    return sorted(chosen[len(beside) :], key=lambda block: block.first_ref)


def place_of(archive: Archive, head: int, ref: int) -> dict[str, Any]:
    """Whether a message was abandoned, and its neighbours in the history that has it."""
    store = archive.store
    others = (row.id for row in reversed(bundle.branches_of(archive, store.branch(head).conversation)))
    holder = next(branch for branch in chain([head], others) if store.between(store.lineage(branch), ref, ref))
    lineage = store.lineage(holder)
    before = store.between(lineage, ref - NEAR, ref - 1) or store.between(lineage, 0, ref - 1)
    after = store.between(lineage, ref + 1, ref + NEAR) or store.between(lineage, ref + 1, NO_LIMIT)
    earlier, later = before[-1].ref if before else None, after[0].ref if after else None
    return {"abandoned": holder != head, "earlier": earlier, "later": later}


def originals(archive: Archive, lineage: Lineage, first: int, last: int) -> dict[str, Any]:
    """The first few of a span, and how many are left."""
    entries = archive.store.between(lineage, first, last)
    cards: list[MessageCard] = []
    characters = 0
    for entry in entries[:MOST_MESSAGES]:
        cards.append(message_card(archive.store.item(entry.original), entry.ref, entry.time))
        characters += sum(len(part.text) for part in cards[-1].parts)
        if characters > MOST_CHARACTERS:
            break
    return {"messages": cards, "left": len(entries) - len(cards)}
