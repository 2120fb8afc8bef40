"""Messages and blocks, as the page is given them."""

from msgspec import Struct

from bili_mitm.folding.layout import Block, Topic
from bili_mitm.items import Item

GIST = 160
TELLING = (Topic.DIGEST, Topic.USER, Topic.SAID, Topic.LINE)  # what best says what a block is about comes first


class PartCard(Struct):
    kind: str
    name: str
    text: str
    error: bool
    offset: int | None  # where it begins in the text that search reads, if it is in that


class MessageCard(Struct, tag="message"):
    ref: int | None  # None in a hidden round
    time: float | None
    speaker: str
    parts: list[PartCard]


class BlockCard(Struct, tag="block"):
    number: int
    tier: int
    first: int
    last: int
    tokens: int
    covers: int
    gist: str
    text: str


def message_card(item: Item, ref: int | None = None, time: float | None = None) -> MessageCard:
    offsets, end = {}, 0
    for part, text in item.shown:
        end += len(text)
        offsets[id(part)] = end - len(part.text)
        end += 1
    parts = [PartCard(part.kind, part.name, part.text, part.error, offsets.get(id(part))) for part in item.parts]
    return MessageCard(ref, time, item.speaker, parts)


def block_card(block: Block, *, with_text: bool = False) -> BlockCard:
    told = next((note.text for topic in TELLING for note in block.notes if note.topic is topic), "")
    gist = told.strip().partition("\n")[0][:GIST]
    sizes = (block.first_ref, block.last_ref, block.tokens, block.covers)
    return BlockCard(block.number, block.tier, *sizes, gist, "\n".join(block.pieces) if with_text else "")
