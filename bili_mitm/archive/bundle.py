"""Gathers all that another archive needs to carry a conversation on. Ids in a bundle mean nothing outside it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Annotated, Any

from msgspec import Meta, Struct, structs
from sqlalchemy import Row, Table, select

from bili_mitm.archive import Archive, schema
from bili_mitm.archive.database import expand, unpack
from bili_mitm.archive.memory import NOTICE
from bili_mitm.archive.store import NO_LIMIT, About, Lineage
from bili_mitm.archive.subagents import started_by, subagents
from bili_mitm.archive.views import StoredLayout
from bili_mitm.folding.layout import Block

ORIGINALS_A_QUERY, ROWS_A_QUERY = 20, 200

Count = Annotated[int, Meta(ge=0, lt=10**12)]
Seconds = Annotated[float, Meta(ge=0, lt=10**11)]
Sequence = Annotated[int, Meta(ge=0, le=NO_LIMIT)]  # 0 in a capsule of format 1, which has only times
Hash = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Name = Annotated[str, Meta(pattern=r"\A[0-9a-f]{8}\Z")]


class Rounds(Struct):
    id: int
    chain: Hash
    echo: Hash
    originals: list[str]


class Conversation(Struct):
    id: Name
    about: About
    last_block: Count = 0
    rounds: list[Rounds] = []
    delegations: list[tuple[Count, int, Count]] | None = None  # each ref, parent and after. None in format 1.


class Branch(Struct):
    id: int
    conversation: Name
    parent: int | None = None
    fork_ref: Count = 0
    shared: Count = 0
    side: bool = False
    clock: float = 0
    updated: Seconds = 0
    layouts: list[tuple[Count, StoredLayout]] = []  # each with the length of the history that it was made for
    handoffs: list[str] = []
    handoff_refs: list[Sequence] = []
    started: Sequence = 0
    sequence: Sequence = 0


class Original(Struct):
    branch: int
    ref: Count
    time: Seconds
    data: str
    tokens: Count | None = None  # None: to be estimated
    rounds: int = 0
    sequence: Sequence = 0
    echo: Hash = 0
    hashes: tuple[Hash, Hash] | None = None  # its key and chain, which the data no longer gives once it is redacted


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
    """The conversation, and every subagent that it has started or inherited."""
    inherited = {name for lineage in _lineages(archive, conversation) for name in subagents(archive.database, lineage)}
    return [conversation, *sorted(inherited.union(started_by(archive.database, conversation)) - {conversation})]


def reaches(archive: Archive, conversation: str, *, full: bool = True) -> dict[int, int]:
    """The last ref that a conversation needs of each branch: its own, its ancestors' and its subagents'.

    Without `full`, that is only what its newest branch can reach, so nothing that was abandoned.
    """
    store = archive.store
    if full:
        own = [conversation, *started_by(archive.database, conversation)]
        lineages = [lineage for member in own for lineage in _lineages(archive, member)]
    else:
        head = max(branches_of(archive, conversation), key=lambda row: (not row.side, row.sequence))
        lineages = [store.lineage(branch) for branch in (head.id, *_summaries_of(archive, head.id))]
    for lineage in list(lineages):
        for reached in subagents(archive.database, lineage).values():
            head_branch, last_ref = reached[0]
            lineages.append([(branch, min(reach, last_ref)) for branch, reach in store.lineage(head_branch)])
    found: dict[int, int] = {}
    for branch, reach in (step for lineage in lineages for step in lineage):
        found[branch] = max(reach, found.get(branch, 0))
    return found


def _lineages(archive: Archive, conversation: str) -> list[Lineage]:
    return [archive.store.lineage(row.id) for row in branches_of(archive, conversation)]


def _summaries_of(archive: Archive, branch: int) -> list[int]:
    """The side branches in which the client has had this one summarised, and may be about to go on from."""
    return [row.id for row in _rows(archive, schema.branches, parent=branch, side=True) if handoffs_of(archive, row.id)]


def branches_of(archive: Archive, conversation: str, **where: object) -> list[Row[Any]]:
    return _rows(archive, schema.branches, conversation=conversation, **where)


def about(archive: Archive, conversation: str) -> About:
    return archive.store.about(conversation)


def blocks_of(archive: Archive, branch: int) -> list[Folded]:
    return [Folded(row.id, branch, unpack(row.data, Block)) for row in _rows(archive, schema.blocks, branch=branch)]


def layouts_of(archive: Archive, branch: int) -> list[tuple[int, StoredLayout]]:
    """As a bundle carries them."""
    rows = _rows(archive, schema.layouts, branch=branch)
    return [(row.length, _without_notice(unpack(row.data, StoredLayout))) for row in rows]


def _without_notice(stored: StoredLayout) -> StoredLayout:
    """The notice of project memory has the titles of other conversations."""
    asides = tuple(aside for aside in stored.layout.asides if not aside.text.startswith(NOTICE))
    if asides != stored.layout.asides:
        stored.layout = structs.replace(stored.layout, asides=asides, redacted=True)
    return stored


def handoffs_of(archive: Archive, branch: int) -> list[tuple[str, int]]:
    return [(row.ending, row.ref) for row in _rows(archive, schema.handoffs, branch=branch)]


def entries_of(archive: Archive, branch: int) -> list[Row[Any]]:
    return _rows(archive, schema.entries, branch=branch)


def originals_of(archive: Archive, ids: Iterable[int]) -> Iterator[tuple[int, str, bytes]]:
    """The id, wire and bytes of those that exist, in the order given. Each query reads many."""
    for batch in batched(ids, ORIGINALS_A_QUERY):
        rows = archive.database.rows("SELECT id, wire, data, bases FROM originals WHERE id IN ?", (list(batch),))
        found = {row[0]: row for row in rows}
        for original, wire, data, bases in (found[each] for each in batch if each in found):
            yield original, wire, archive.store.original(original)[1] if bases else expand(data)


def with_originals(archive: Archive, entries: list[Row[Any]]) -> Iterator[tuple[Row[Any], str, bytes]]:
    """Each entry, with the wire and the bytes of its original. Call it within `reading`."""
    read = originals_of(archive, (entry.original for entry in entries))
    return ((entry, wire, raw) for entry, (_, wire, raw) in zip(entries, read, strict=True))


def all_rows(archive: Archive, table: Table) -> Iterator[Row[Any]]:
    """A few at a time, which bounds the memory. A long read would also keep SQLite's log from being reused."""
    query, last = select(table).order_by(table.c.id).limit(ROWS_A_QUERY), 0
    while rows := archive.store.run(query.where(table.c.id > last)).all():
        yield from rows
        last = rows[-1].id


def gather(archive: Archive, conversation: str, *, full: bool = False) -> Bundle:
    """All that the conversation reaches. With `full`, also what it has abandoned, and its side requests."""
    limits, bundle = reaches(archive, conversation, full=full), Bundle([], [])
    for branch in sorted(limits):
        _add_branch(archive, bundle, branch, limits[branch])
    used = {block for branch in bundle.branches for _, layout in branch.layouts for block in layout.blocks}
    bundle.blocks = [f for f in bundle.blocks if f.id in used or f.block.newest_ref <= limits[f.branch]]
    replayed: defaultdict[int, set[int]] = defaultdict(set)
    for original in bundle.originals:
        replayed[original.branch].add(original.rounds)
    own = {conversation, *started_by(archive.database, conversation)}
    for name in dict.fromkeys([conversation, *(branch.conversation for branch in bundle.branches)]):
        ids = {row for branch in bundle.branches if branch.conversation == name for row in replayed[branch.id] if row}
        if name in own:  # one with no echo holds no text: it marks rounds that were cut short
            ids |= {row.id for row in _rows(archive, schema.rounds, conversation=name) if full or not row.echo}
        delegations = [
            (row.ref, row.parent, row.after)
            for row in _rows(archive, schema.delegations, subagent=name)
            if row.parent in limits
        ]
        rounds = [_rounds(archive, row) for row in sorted(ids)]
        last_block = archive.store.next_block(name) - 1
        bundle.conversations.append(Conversation(name, about(archive, name), last_block, rounds, delegations))
    return bundle


def _add_branch(archive: Archive, bundle: Bundle, branch: int, reach: int) -> None:
    # A running proxy only appends, so layouts that are read first refer to nothing that is missed.
    row, layouts = archive.store.branch(branch), layouts_of(archive, branch)
    blocks, entries = blocks_of(archive, branch), [e for e in entries_of(archive, branch) if e.ref <= reach]
    if reach != NO_LIMIT:
        length = bisect_right([entry.ref for entry in archive.store.history(branch)], reach)
        later = {folded.id for folded in blocks if folded.block.newest_ref > reach}
        layouts = [(at, layout) for at, layout in layouts if at <= length and later.isdisjoint(layout.blocks)]
    handoffs = [(ending, ref) for ending, ref in handoffs_of(archive, branch) if ref <= reach]
    place = (row.conversation, row.parent, row.fork_ref, row.shared, row.side, row.clock, row.updated)
    endings, refs = [ending for ending, _ in handoffs], [ref for _, ref in handoffs]
    bundle.branches.append(Branch(branch, *place, layouts, endings, refs, row.started, row.sequence))
    bundle.blocks += blocks
    for e, _, raw in with_originals(archive, entries):
        bundle.originals.append(
            Original(branch, e.ref, e.time, as_text(raw), e.tokens, e.rounds, e.sequence, e.echo, (e.key, e.chain))
        )


def _rounds(archive: Archive, rounds: int) -> Rounds:
    [row] = _rows(archive, schema.rounds, id=rounds)
    return Rounds(rounds, row.chain, row.echo, [as_text(raw) for raw in archive.views.rounds(rounds)])


def _rows(archive: Archive, table: Table, **where: object) -> list[Row[Any]]:
    return list(archive.store.run(select(table).filter_by(**where).order_by(*table.primary_key)))
