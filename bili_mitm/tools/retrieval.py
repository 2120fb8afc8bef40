"""`decompress`: a block's sources or the originals themselves, a page at a time."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from bili_mitm import masking, wording
from bili_mitm.folding.layout import Block
from bili_mitm.items import Answer, Item, Kind, Part, message_ref
from bili_mitm.tools import pdf, refs
from bili_mitm.tools.excerpts import Picker
from bili_mitm.tools.refs import Target
from bili_mitm.tools.scope import Scope, ToolError

IMAGES_PER_PAGE = 3
FARTHEST_PAIR = 1000  # messages between a call and its result
PDF_SECONDS = 2  # for reading a PDF in one call, since other conversations wait meanwhile
CALL_SHARE = 16  # the calls that are shown above a result take at most so small a part of a page


class Opening(Struct, rename="camel"):
    block_id: str
    full: bool | None = None
    page: Annotated[int, Meta(ge=1)] | None = None
    lines: str | int | None = None
    pattern: str | None = None


class Piece(NamedTuple):
    length: int  # that it counts for on a page
    text: str
    media: Part | None = None


class Message(NamedTuple):
    ref: str
    item: Item
    masked: bool


def decompress(scope: Scope, asked: Opening) -> Answer:
    name, page, target = asked.block_id.strip().lower(), asked.page or 1, refs.resolve(scope, asked.block_id)
    pick, calls = Picker(asked.lines, asked.pattern), ""
    if target.block and not (asked.full or pick):
        pieces = one_level(scope, target, target.block)
    elif target.block or len(target.refs) > 1:
        pieces = originals(scope, target, pick)
    else:
        pieces = with_results(scope, target, pick)
        calls = "" if pick or page > 1 else calls_of(scope, target)  # outside the page, so that a hit's page holds
    shown, pages, more = paged(pieces, page, scope.page)
    if pages and not shown:
        raise ToolError(f"{name} has {pages} page(s).")
    if not shown:
        lacking = "match for that pattern" if asked.pattern else "such lines"
        raise ToolError(f"{name} has no {lacking}." if pick else f"This conversation has no {name}.")
    onward = wording.text("more", page=page + 1) if more else "That is all."
    lines = [
        f'<bili-originals of="{name}" page="{page}">',
        *filter(None, [calls]),
        *(piece.text for piece in shown),
        onward,
        "</bili-originals>",
    ]
    media = [piece.media for piece in shown if piece.media]
    return Answer(
        "\n".join(lines), tuple(part.image for part in media if part.image), sum(part.tokens for part in media)
    )


def messages(scope: Scope, target: Target, refs: range) -> Iterator[Message]:
    """In the order of the refs, which may run backwards."""
    entries = (
        scope.archive.store.between(target.lineage, min(refs[0], refs[-1]), max(refs[0], refs[-1])) if refs else []
    )
    for entry in entries[:: refs.step]:
        yield Message(message_ref(entry.ref) + target.suffix, scope.archive.store.item(entry.original), target.masked)


def originals(scope: Scope, target: Target, pick: Picker) -> Iterator[Piece]:
    for message in messages(scope, target, target.refs):
        yield from quotations(scope, message, pick)


def with_results(scope: Scope, target: Target, pick: Picker) -> Iterator[Piece]:
    """One message, then the results of its calls. Lines are the message's own, if it has them."""
    for message in messages(scope, target, target.refs):
        later = messages(scope, target, range(target.refs.stop, target.refs.stop + FARTHEST_PAIR))
        results = (result for result, _ in paired(message.item.of(Kind.CALL), later, Kind.RESULT))
        for one in chain([message], results):
            documents = [part for part in one.item.parts if part.pdf]
            own = [] if documents and pick.lines else quotations(scope, one, pick)
            piece = None
            for piece in chain(own, *(pdf_pages(scope, one, part, pick) for part in documents)):
                yield piece
            if piece and pick.lines and one is message:
                return


def calls_of(scope: Scope, target: Target) -> str:
    """The calls that one message answers, cut short."""
    shown, room = [], scope.page // CALL_SHARE
    for message in messages(scope, target, target.refs):
        earlier = messages(scope, target, range(target.refs.start - 1, max(0, target.refs.start - FARTHEST_PAIR), -1))
        for (ref, item, masked), calls in paired(message.item.of(Kind.RESULT), earlier, Kind.CALL):
            texts = [f"{call.name} {call.text}" for call in calls]
            most = room // len(message.item.of(Kind.RESULT))
            text = "\n".join(excerpt(text, range(most), masked=masked) + "…" * (len(text) > most) for text in texts)
            shown.append(wording.quotation(ref, item.speaker, text))
    return "\n".join(reversed(shown))


def paired(parts: list[Part], others: Iterator[Message], kind: Kind) -> Iterator[tuple[Message, list[Part]]]:
    """The nearest messages that hold the results of these calls, or the calls of these results, with those parts."""
    wanted = Counter(part.call_id for part in parts)  # a provider may give its calls no ids
    while wanted and (other := next(others, None)):
        if found := [part for part in other.item.of(kind) if part.call_id in wanted]:
            wanted -= Counter(part.call_id for part in found)
            yield other, found


def quotations(scope: Scope, message: Message, pick: Picker) -> Iterator[Piece]:
    """A message that is read whole comes with its images. Standing context goes last, so that a hit's line holds."""
    context = (part.text for part in message.item.of(Kind.CONTEXT))
    text = "\n".join(filter(None, [message.item.text, *context])) or "(no text)"
    text = masking.mask(text) if message.masked and pick.pattern else text  # or patterns could spell a credential out
    yield from cut(scope, message, text, pick.spans(text))
    yield from (image(scope, message.ref, part) for part in message.item.parts if part.image and not pick)


def pdf_pages(scope: Scope, message: Message, part: Part, pick: Picker) -> Iterator[Piece]:
    """Lines stand for the PDF's pages."""
    started, document = time.monotonic(), pdf.opened(part.pdf)
    wanted = pick.lines or range(1, len(document) + 1)
    if not pick:
        note = wording.text("pdf", pages=len(document)) if len(document) else "The PDF is damaged or locked."
        yield Piece(len(note), note)
    for number in range(wanted.start, min(wanted.stop, len(document) + 1)):
        if time.monotonic() > started + PDF_SECONDS and number > wanted.start:
            if not pick.pattern:  # which of the answer's pages this is on is not known
                raise ToolError(wording.text("pdf_unread", page=number))
            yield Piece(1, wording.text("pdf_unread", page=number))
            return
        text, scan = document.page(number)
        text = (masking.mask(text) if message.masked else text) or "(no text)"
        yield from cut(scope, message, text, pick.matches(text, range(len(text))), pdf_page=str(number))
        if scan and not pick.pattern:
            yield image(scope, message.ref, Part(Kind.MEDIA, image=scan, tokens=part.tokens // len(document)))


def cut(scope: Scope, message: Message, text: str, spans: Iterable[range], pdf_page: str = "") -> Iterator[Piece]:
    """Parts of a text as quotations of at most a page."""
    line, counted = 1, 0
    for span in spans:
        for start in span[:: scope.page]:
            part = range(start, min(start + scope.page, span.stop))
            line, counted = line + text.count("\n", counted, start), start
            where: dict[str, str | int] = (
                {"pdf_page": pdf_page} if pdf_page else {"page": start // scope.page + 1, "line": line}
            )
            piece = excerpt(text, part, masked=message.masked)
            quotation = wording.quotation(message.ref, message.item.speaker, piece, **where)
            yield Piece(min(len(part) + wording.QUOTATION_CHARS, scope.page), quotation)


def excerpt(text: str, span: range, *, masked: bool) -> str:
    return masking.excerpt(text, span) if masked else text[span.start : span.stop]


def image(scope: Scope, ref: str, part: Part) -> Piece:
    return Piece(scope.page // (IMAGES_PER_PAGE + 1) + 1, f'<bili-image ref="{ref}"/>', part)


def one_level(scope: Scope, target: Target, block: Block) -> Iterator[Piece]:
    """The blocks that this one replaced, and the originals between them."""
    ref, everything = block.first_ref, Picker(None, None)
    for number in block.sources:
        if source := scope.archive.views.block(target.lineage, number):
            yield from originals(scope, replace(target, refs=range(ref, source.first_ref)), everything)
            text = "\n".join(source.pieces)
            for start in range(0, len(text), scope.page):
                piece = excerpt(text, range(start, start + scope.page), masked=target.masked)
                yield Piece(len(piece), piece)
            ref = source.last_ref + 1
    yield from originals(scope, replace(target, refs=range(ref, block.last_ref + 1)), everything)


def paged(pieces: Iterator[Piece], wanted: int, size: int) -> tuple[list[Piece], int, bool]:
    """The pieces on one page, the number of the last page looked at, and whether more follow."""
    shown: list[Piece] = []
    page, room = 0, 0
    for piece in pieces:
        if piece.length > room:
            if page == wanted:
                return shown, page, True
            page, room = page + 1, size
        room -= piece.length
        if page == wanted:
            shown.append(piece)
    return shown, page, False
