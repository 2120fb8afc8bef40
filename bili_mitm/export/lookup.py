"""Finds what a ref names, with the blocks above and below it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.store import Lineage
from bili_mitm.errors import BiliError
from bili_mitm.export.document import Fold, Message, blocks_in, fold, messages
from bili_mitm.folding.layout import Block

REF = re.compile(r"b(?P<block>\d{1,15})|m(?P<first>\d{1,15})(?:-m?(?P<last>\d{1,15}))?")


@dataclass(frozen=True)
class Shown:
    item: Message | Fold
    holders: list[Fold]  # the blocks that it was folded into, in turn
    sources: list[tuple[int, Fold]]  # the blocks that it replaced, down to the first, each with its depth
    stored: Row[Any] | Block  # a message's entry, or the block


def look_up(archive: Archive, head: int, ref: str) -> list[Shown]:
    """A ref that a rewind left behind is found too."""
    named = REF.fullmatch(ref.strip().lower())
    if not named:
        raise BiliError(f"{ref!r} is not a ref. Give a message (m00012), a range (m00012-m00020) or a block (b3).")
    with archive.database.reading():
        conversation = archive.store.branch(head).conversation
        for branch in dict.fromkeys([head, *(row.id for row in reversed(bundle.branches_of(archive, conversation)))]):
            if found := list(_within(archive, archive.store.lineage(branch), named)):
                return found
    raise BiliError(
        f"conversation {conversation} has no {named[0]}. `bili export {conversation} --full` lists what it has."
    )


def originals_at(archive: Archive, head: int, ref: str) -> list[int]:
    """Those of a message, or of a range of messages."""
    return [shown.stored.original for shown in look_up(archive, head, ref) if not isinstance(shown.stored, Block)]


def _within(archive: Archive, lineage: Lineage, named: re.Match[str]) -> Iterator[Shown]:
    blocks = {block.number: block for block in blocks_in(archive, lineage)}

    def holders(first: int, last: int, after: int = 0) -> list[Fold]:
        return [fold(b) for b in blocks.values() if b.number > after and b.first_ref <= first and last <= b.last_ref]

    if named["first"]:
        first, last = sorted((int(named["first"]), int(named["last"] or named["first"])))
        entries = archive.store.between(lineage, first, last)
        for entry, message in zip(entries, messages(archive, entries, whole=True), strict=True):
            yield Shown(message, holders(entry.ref, entry.ref), [], entry)
    elif block := blocks.get(int(named["block"])):
        above = holders(block.first_ref, block.last_ref, block.number)
        yield Shown(fold(block), above, list(_sources(block, blocks)), block)


def _sources(top: Block, blocks: dict[int, Block]) -> Iterator[tuple[int, Fold]]:
    unseen, waiting = dict(blocks), [(0, number) for number in reversed(top.sources)]
    while waiting:
        depth, number = waiting.pop()
        if block := unseen.pop(number, None):
            yield depth, fold(block)
            waiting += [(depth + 1, source) for source in reversed(block.sources)]
