"""Gathers all that another archive needs to carry a conversation on. Ids in a bundle mean nothing outside it."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from sqlalchemy import Row, Table, select

from bili_mitm.archive import Archive, schema
from bili_mitm.archive.database import unpack
from bili_mitm.archive.store import NO_LIMIT, About
from bili_mitm.archive.views import StoredLayout
from bili_mitm.folding.layout import Block
from bili_mitm.search.reach import subagents

Count = Annotated[int, Meta(ge=0, lt=10**12)]
Seconds = Annotated[float, Meta(ge=0, lt=10**11)]
Name = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}\Z")]


class Rounds(Struct):
    id: int
    chain: int
    echo: int
    originals: list[str]


class Conversation(Struct):
    id: Name
    about: About
    last_block: Count = 0
    rounds: list[Rounds] = []


class Branch(Struct):
    id: int
    conversation: Name
    parent: int | None = None
    fork_ref: Count = 0
    shared: Count = 0
    side: bool = False
    clock: float = 0
    updated: float = 0
    layouts: list[tuple[Count, StoredLayout]] = []  # each with the length of the history that it was made for
    handoffs: list[str] = []


class Original(Struct):
    branch: int
    ref: Count
    time: Seconds
    data: str
    tokens: Count | None = None  # None: to be estimated
    rounds: int = 0


class Folded(Struct):
    id: int
    branch: int
    block: Block


class Bundle(Struct):
    conversations: list[Conversation]  # first the one that was asked for
    branches: list[Branch]  # parents first
    originals: list[Original] = []
    blocks: list[Folded] = []


def as_text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def as_bytes(data: str) -> bytes:
    return data.encode(errors="surrogateescape")


def family(archive: Archive, conversation: str) -> list[str]:
    """The conversation, and the subagents that it can search."""
    lineage = [step for row in branches_of(archive, conversation) for step in archive.store.lineage(row.id)]
    return [conversation, *sorted(subagents(archive.database, lineage))]


def branches_of(archive: Archive, conversation: str) -> list[Row[Any]]:
    return _rows(archive, schema.branches, conversation=conversation)


def about(archive: Archive, conversation: str) -> About:
    [row] = _rows(archive, schema.conversations, id=conversation)
    return About(row.wire, row.hint, row.parent_hint, row.agent, row.project, row.title)


def blocks_of(archive: Archive, branch: int) -> list[Folded]:
    return [Folded(row.id, branch, unpack(row.data, Block)) for row in _rows(archive, schema.blocks, branch=branch)]


def layouts_of(archive: Archive, branch: int) -> list[tuple[int, StoredLayout]]:
    return [(row.length, unpack(row.data, StoredLayout)) for row in _rows(archive, schema.layouts, branch=branch)]


def handoffs_of(archive: Archive, branch: int) -> list[str]:
    return [row.ending for row in _rows(archive, schema.handoffs, branch=branch)]


def entries_of(archive: Archive, branch: int) -> list[Row[Any]]:
    return _rows(archive, schema.entries, branch=branch)


def gather(archive: Archive, conversation: str) -> Bundle:
    """The conversation with its subagents. Of one that it was forked from, only what came before the fork."""
    own = family(archive, conversation)
    reaches: dict[int, int] = {}
    for row in (row for member in own for row in branches_of(archive, member)):
        for branch, reach in archive.store.lineage(row.id):
            reaches[branch] = max(reach, reaches.get(branch, 0))
    bundle = Bundle([], [])
    for branch in sorted(reaches):
        _add_branch(archive, bundle, branch, reaches[branch])
    used = {block for branch in bundle.branches for _, layout in branch.layouts for block in layout.blocks}
    bundle.blocks = [f for f in bundle.blocks if f.id in used or f.block.last_ref <= reaches[f.branch]]
    for name in dict.fromkeys([*own, *(branch.conversation for branch in bundle.branches)]):
        its = {branch.id for branch in bundle.branches if branch.conversation == name}
        ids = {original.rounds for original in bundle.originals if original.rounds and original.branch in its}
        ids |= {row.id for row in _rows(archive, schema.rounds, conversation=name) if name in own}  # not echoed yet
        rounds = [_rounds(archive, row) for row in sorted(ids)]
        bundle.conversations.append(
            Conversation(name, about(archive, name), archive.store.next_block(name) - 1, rounds)
        )
    return bundle


def _add_branch(archive: Archive, bundle: Bundle, branch: int, reach: int) -> None:
    # A running proxy only appends, so layouts that are read first refer to nothing that is missed.
    row, layouts = archive.store.branch(branch), layouts_of(archive, branch)
    entries = [entry for entry in entries_of(archive, branch) if entry.ref <= reach]
    layouts = [(length, layout) for length, layout in layouts if length <= row.shared + len(entries)]
    handoffs = handoffs_of(archive, branch) if reach == NO_LIMIT else []
    place = (row.conversation, row.parent, row.fork_ref, row.shared, row.side, row.clock, row.updated)
    bundle.branches.append(Branch(branch, *place, layouts, handoffs))
    bundle.blocks += blocks_of(archive, branch)
    bundle.originals += [
        Original(branch, e.ref, e.time, as_text(archive.store.original(e.original)[1]), e.tokens, e.rounds)
        for e in entries
    ]


def _rounds(archive: Archive, rounds: int) -> Rounds:
    [row] = _rows(archive, schema.rounds, id=rounds)
    return Rounds(rounds, row.chain, row.echo, [as_text(raw) for raw in archive.views.rounds(rounds)])


def _rows(archive: Archive, table: Table, **where: object) -> list[Row[Any]]:
    return list(archive.store.run(select(table).filter_by(**where).order_by(*table.primary_key)))
