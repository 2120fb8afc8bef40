"""A conversation laid out to be read."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from sqlalchemy import Row

from bili_mitm.archive import Archive, bundle
from bili_mitm.archive.store import NO_LIMIT, Lineage
from bili_mitm.folding.layout import Block
from bili_mitm.folding.shape import live_positions
from bili_mitm.items import Kind, message_ref
from bili_mitm.masking import mask
from bili_mitm.printable import timestamp, title
from bili_mitm.wires import WIRES


class Message(Struct, tag="message", omit_defaults=True):
    ref: str
    role: str
    time: str
    text: str
    original: str | None = None  # the item's JSON, exactly as the agent sent it


class Fold(Struct, tag="block", rename="camel"):
    ref: str
    tier: int
    first_ref: str
    last_ref: str
    sources: list[str]
    text: str


class Offshoot(Struct):
    """Messages that the conversation's newest history does not go through."""

    conversation: str
    kind: str
    items: list[Message | Fold]


class Document(Struct, rename="camel"):
    id: str
    agent: str
    project: str
    title: str
    updated: str
    full: bool
    items: list[Message | Fold]  # the view or, in full, every original that led to it
    other_blocks: list[Fold]  # all that are not among the items
    offshoots: list[Offshoot]


def document(archive: Archive, head: int, *, full: bool) -> Document:
    branch, lineage = archive.store.branch(head), archive.store.lineage(head)
    rows, blocks = archive.store.between(lineage, 0, NO_LIMIT), blocks_in(archive, lineage)
    items: list[Message | Fold] = []
    if full:
        items += messages(archive, rows, whole=True)
    else:
        layout, history = archive.views.layout(head, NO_LIMIT)[0], archive.store.history(head, with_reply=True)
        by_ref = {row.ref: row for row in rows}
        view: dict[int, Message | Fold] = {block.start: fold(block) for block in layout.blocks}
        live = {at: by_ref[history[at].ref] for at in live_positions(layout, len(history))}
        view |= zip(live, messages(archive, list(live.values())), strict=True)
        items += [view[at] for at in sorted(view)]
        blocks = [block for block in blocks if block not in layout.blocks]
    about = bundle.about(archive, branch.conversation)
    offshoots = list(_offshoots(archive, branch.conversation, dict(lineage))) if full else []
    return Document(
        id=branch.conversation,
        agent=about.agent or about.wire,
        project=about.project,
        title=about.title if full else _title(archive, rows),
        updated=timestamp(branch.updated),
        full=full,
        items=items,
        other_blocks=[fold(block) for block in blocks],
        offshoots=offshoots,
    )


def _title(archive: Archive, entries: Iterable[Row[Any]]) -> str:
    """The stored title may be of a prompt that a rewind abandoned, or be cut in the middle of a credential."""
    prompts = (archive.store.item(entry.original).of(Kind.PROMPT) for entry in entries)
    return next((title(mask(parts[-1].text)) for parts in prompts if parts), "")


def blocks_in(archive: Archive, lineage: Lineage) -> list[Block]:
    """Oldest first, each in its newest wording."""
    reached = (
        folded.block
        for branch, reach in reversed(lineage)
        for folded in bundle.blocks_of(archive, branch)
        if folded.block.newest_ref <= reach
    )
    return list({block.number: block for block in reached}.values())


def messages(archive: Archive, entries: list[Row[Any]], *, whole: bool = False) -> Iterator[Message]:
    """`whole` adds the agent's standing context, which is long and never changes, and the item's bytes."""
    for entry, wire, raw in bundle.with_originals(archive, entries):
        item = WIRES[wire].item(raw)
        context = [part.text for part in item.of(Kind.CONTEXT)] if whole else []
        text = "\n".join(filter(None, [*context, item.text]))
        original = bundle.as_text(raw) if whole else None
        yield Message(message_ref(entry.ref), item.speaker, timestamp(entry.time), text, original)


def fold(block: Block) -> Fold:
    refs = (message_ref(block.first_ref), message_ref(block.last_ref))
    return Fold(
        f"b{block.number}", block.tier, *refs, [f"b{source}" for source in block.sources], "\n".join(block.pieces)
    )


def _offshoots(archive: Archive, conversation: str, shown: dict[int, int]) -> Iterable[Offshoot]:
    subagents = bundle.family(archive, conversation)[1:]
    for branch, reach in sorted(bundle.reaches(archive, conversation, full=True).items()):
        after, row = shown.get(branch, 0), archive.store.branch(branch)
        if entries := [entry for entry in bundle.entries_of(archive, branch) if after < entry.ref <= reach]:
            blocks = [block for block in blocks_in(archive, [(branch, reach)]) if block.newest_ref > after]
            aside = "discarded reply" if entries[0].echo else "side request"
            kind = "subagent" if row.conversation in subagents else aside if row.side else "left by a rewind"
            items: list[Message | Fold] = [*messages(archive, entries, whole=True), *map(fold, blocks)]
            yield Offshoot(row.conversation, kind, items)
