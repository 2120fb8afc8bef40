"""Adds to the archive whatever a bundle holds that the archive lacks. Nothing that is there already changes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec import structs
from sqlalchemy import func, insert, select, update
from sqlalchemy.dialects import sqlite

from bili_mitm.archive import Archive, bundle, schema
from bili_mitm.archive.bundle import Branch, Bundle, Conversation, Folded, Original, Rounds, as_bytes
from bili_mitm.archive.database import pack
from bili_mitm.items import Outline


@dataclass(frozen=True)
class Merged:
    conversation: str
    originals: int  # how many were new
    blocks: int


@dataclass
class Merge:
    """Raises ValueError or LookupError, and writes nothing, if the bundle contradicts itself."""

    archive: Archive
    carried: Bundle
    outlines: dict[tuple[int, int], Outline]  # by branch and ref
    chained: Callable[[Outline, int], int]  # an item's chain hash, given that of the item before
    # Each maps the bundle's ids to the archive's.
    conversations: dict[str, str] = field(default_factory=dict)
    branches: dict[int, int] = field(default_factory=dict)
    blocks: dict[int, int] = field(default_factory=dict)
    rounds: dict[int, int] = field(default_factory=lambda: {0: 0})

    def run(self) -> Merged:
        originals: dict[int, list[Original]] = defaultdict(list)
        blocks: dict[int, list[Folded]] = defaultdict(list)
        for original in self.carried.originals:
            originals[original.branch].append(original)
        for folded in self.carried.blocks:
            blocks[folded.branch].append(folded)
        new_originals = new_blocks = 0
        changed: list[Branch] = []
        with self.archive.writing():
            for conversation in self.carried.conversations:
                self._conversation(conversation)
            for branch in self.carried.branches:
                added = self._entries(branch, originals[branch.id])
                if added is not None:
                    changed.append(branch)
                    new_originals += added
                new_blocks += self._blocks(branch, blocks[branch.id])
                self._views(branch)
            for branch in sorted(changed, key=lambda branch: branch.updated):  # the newest stays the newest
                row = self.branches[branch.id]
                self.archive.store.touch(row, self.archive.store.history(row)[-1].chain, branch.clock)
        return Merged(self.conversations[self.carried.conversations[0].id], new_originals, new_blocks)

    def _conversation(self, carried: Conversation) -> None:
        """It keeps its id, unless another conversation has that here."""
        store, name = self.archive.store, carried.id
        while True:
            row = vars(carried.about) | {"id": name, "last_ref": 0, "last_block": 0}
            store.run(sqlite.insert(schema.conversations).on_conflict_do_nothing(), row)
            here = bundle.about(self.archive, name)
            if (here.wire, here.hint) == (carried.about.wire, carried.about.hint):
                break
            name = sha256(name.encode()).hexdigest()[:8]
        self.conversations[carried.id] = name
        self._count_up(name, "last_block", carried.last_block)
        for rounds in carried.rounds:
            self.rounds[rounds.id] = self._rounds(name, here.wire, rounds)

    def _rounds(self, conversation: str, wire: str, carried: Rounds) -> int:
        store, raws = self.archive.store, list(map(as_bytes, carried.originals))
        ids = store.add_originals(None, wire, [(sha256(raw).digest(), raw) for raw in raws])
        row = {"chain": carried.chain, "echo": carried.echo, "data": pack(ids)}
        known = store.run(select(schema.rounds.c.id).filter_by(**row)).scalar()
        return int(known or store.run(insert(schema.rounds), row | {"conversation": conversation}).lastrowid)

    def _entries(self, branch: Branch, originals: list[Original]) -> int | None:
        """How many were added; None if the archive has the branch, and as much of it."""
        store, conversation = self.archive.store, self.conversations[branch.conversation]
        parent = None if branch.parent is None else self.branches[branch.parent]
        row, held = self._same(branch, parent, originals)
        self.branches[branch.id] = row or store.add_branch(
            conversation, parent, branch.fork_ref, branch.shared, side=branch.side
        )
        if row and held >= len(originals):
            return None
        row, wire = self.branches[branch.id], bundle.about(self.archive, conversation).wire
        before = store.history(row)
        if len(before) != branch.shared + held:
            raise ValueError("a branch shares more with its parent than the parent has")
        chain, ref = (before[-1].chain, before[-1].ref) if before else (0, 0)
        for position, original in enumerate(originals[held:], len(before)):
            if original.ref <= ref:
                raise ValueError("its refs are out of order")
            outline = self.outlines[branch.id, original.ref]
            chain, ref = self.chained(outline, chain), original.ref
            entry = {"branch": row, "position": position, "ref": ref, "key": outline.key, "chain": chain}
            [entry["original"]] = store.add_originals(row, wire, [(outline.digest, as_bytes(original.data))])
            entry["tokens"] = outline.tokens if original.tokens is None else original.tokens
            store.run(
                insert(schema.entries),
                entry | {"rounds": self.rounds[original.rounds], "time": original.time, "sequence": 0, "echo": 0},
            )
        self._count_up(conversation, "last_ref", ref)
        return len(originals) - held

    def _same(self, branch: Branch, parent: int | None, originals: list[Original]) -> tuple[int | None, int]:
        """The branch here that is an earlier or a later state of this one, and its length. One that has gone on
        differently on each machine is not, and so becomes two."""
        marks = [(original.ref, self.outlines[branch.id, original.ref].digest) for original in originals]
        place, entries = (parent, branch.fork_ref, branch.shared, branch.side), schema.entries
        query = select(entries.c.ref, schema.originals.c.digest).join(schema.originals).order_by(entries.c.position)
        for row in bundle.branches_of(self.archive, self.conversations[branch.conversation]):
            if (row.parent, row.fork_ref, row.shared, row.side) == place and row.id not in self.branches.values():
                held = list(map(tuple, self.archive.store.run(query.where(entries.c.branch == row.id))))
                if held[: len(marks)] == marks[: len(held)]:
                    return row.id, len(held)
        return None, 0

    def _blocks(self, branch: Branch, carried: list[Folded]) -> int:
        row, conversation = self.branches[branch.id], self.conversations[branch.conversation]
        known = {folded.block: folded.id for folded in bundle.blocks_of(self.archive, row)}
        before = len(known)
        for folded in carried:
            block = folded.block
            if not (0 <= block.start < block.end and 0 < block.first_ref <= block.last_ref):
                raise ValueError(f"block b{block.number} covers nothing")
            if not all(0 <= source < block.number for source in (0, *block.sources)):
                raise ValueError(f"block b{block.number} is older than its sources")
            if block not in known:
                ids: dict[int, int] = {}
                self.archive.views.add_block(row, conversation, block, ids)
                known[block] = ids[block.number]
            self.blocks[folded.id] = known[block]
        return len(known) - before

    def _views(self, branch: Branch) -> None:
        row = self.branches[branch.id]
        known = bundle.layouts_of(self.archive, row)
        for length, carried in branch.layouts:
            layout = structs.replace(carried, blocks=[self.blocks[block] for block in carried.blocks])
            if (length, layout) not in known:
                self.archive.store.run(insert(schema.layouts), {"branch": row, "length": length, "data": pack(layout)})
        for ending in set(branch.handoffs) - set(bundle.handoffs_of(self.archive, row)):
            self.archive.views.add_handoff(row, ending)

    def _count_up(self, conversation: str, counter: str, number: int) -> None:
        table = schema.conversations
        raised = update(table).values({counter: func.max(table.c[counter], number)})
        self.archive.store.run(raised.where(table.c.id == conversation))
