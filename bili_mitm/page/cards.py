"""Messages and blocks, as the page is given them."""

from typing import Annotated

from msgspec import Meta, Struct

from bili_mitm.folding.layout import Block, Topic
from bili_mitm.items import Item
from bili_mitm.page import marks

GIST = 160
TELLING = (Topic.DIGEST, Topic.USER, Topic.SAID, Topic.LINE)  # what best says what a block is about comes first
LONGEST_HIT = 20_000


class Hit(Struct):
    """What a search found, by its place in the text that search reads."""

    query: Annotated[str, Meta(max_length=2000)]
    start: Annotated[int, Meta(ge=0)]
    length: Annotated[int, Meta(ge=0, le=LONGEST_HIT)]

    def within(self, text: str, offset: int) -> marks.Found | None:
        """For a text that begins at this offset of what search reads."""
        return marks.found(self.query, text, self.start - offset, self.start + self.length - offset)


class PartCard(Struct):
    kind: str
    name: str
    text: str
    error: bool = False
    offset: int | None = None  # where it begins in the text that search reads, if it is in that
    found: marks.Found | None = None


class MessageCard(Struct, tag="message"):
    ref: int | None  # None in a hidden round
    time: float | None
    speaker: str
    parts: list[PartCard]


class BlockCard(Struct, tag="block"):
    number: int
    tier: int
    has_digest: bool  # trails that were merged have a tier too
    first: int
    last: int
    tokens: int
    covers: int
    gist: str
    parts: list[PartCard]  # its dialogue, and its quotes with the digests apart, where they were asked for


def message_card(item: Item, ref: int | None = None, time: float | None = None, hit: Hit | None = None) -> MessageCard:
    offsets, end = {}, 0
    for part, text in item.shown:
        end += len(text)
        offsets[id(part)] = end - len(part.text)
        end += 1
    parts = [PartCard(part.kind, part.name, part.text, part.error, offsets.get(id(part))) for part in item.parts]
    for card in parts:
        card.found = hit.within(card.text, card.offset) if hit and card.offset is not None else None
    return MessageCard(ref, time, item.speaker, parts)


def block_card(block: Block, *, with_text: bool = False, hit: Hit | None = None) -> BlockCard:
    told = next((note.text for topic in TELLING for note in block.notes if note.topic is topic), "")
    gist = told.strip().partition("\n")[0][:GIST]
    sizes = (block.first_ref, block.last_ref, block.tokens, block.covers)
    log, opening, digests = block.quotes.partition(f"<bili-{Topic.DIGEST} ")
    pieces = {"dialogue": block.text, "quotes": log.rstrip("\n"), "digest": opening + digests} if with_text else {}
    parts = [PartCard(kind, "", text) for kind, text in pieces.items() if text]
    if hit and parts:  # a block of archive format 1 has its digests in its text
        parts[-1].found = _in_digests(block, parts[-1].text, hit)
    return BlockCard(block.number, block.tier, bool(block.weights[Topic.DIGEST]), *sizes, gist, parts)


def _in_digests(block: Block, text: str, hit: Hit) -> marks.Found | None:
    """Search reads a block's digests joined by line breaks, without the markup that stands between them here."""
    offset, places = 0, list[int]()
    for digest in (note.text for note in block.notes if note.topic is Topic.DIGEST):
        left, right = max(hit.start - offset, 0), min(hit.start + hit.length - offset, len(digest))
        if left < right and (at := text.find(digest, places[-1] if places else 0)) >= 0:
            places += [at + left, at + right]
        offset += len(digest) + 1
    return marks.found(hit.query, text, places[0], places[-1]) if places else None
