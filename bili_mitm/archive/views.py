"""Reads and writes what bili adds to a history: layouts, blocks, hidden rounds and relayed summaries."""

from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Row, delete, func, insert, select, update

from bili_mitm.archive.database import Database, pack, unpack
from bili_mitm.archive.schema import blocks, branches, continuations, conversations, handoffs, layouts, orders, rounds
from bili_mitm.archive.store import NO_LIMIT, Lineage, Store
from bili_mitm.folding.layout import Block, Layout

RECENT_HANDOFFS = 200


class StoredLayout(Struct):
    layout: Layout  # without its blocks
    blocks: list[int]


class Views:
    def __init__(self, database: Database, store: Store) -> None:
        self.run, self._rows, self.store = database.connection.execute, database.rows, store

    def add_layout(self, branch: int, conversation: str, length: int, layout: Layout, ids: dict[int, int]) -> None:
        """`ids` maps the numbers of blocks that are stored already to their rows, and gains the new ones."""
        for block in layout.blocks:
            if block.number not in ids:
                self.add_block(branch, conversation, block, ids)
        stored = StoredLayout(structs.replace(layout, blocks=()), [ids[block.number] for block in layout.blocks])
        self.run(insert(layouts), {"branch": branch, "length": length, "data": pack(stored)})

    def add_block(self, branch: int, conversation: str, block: Block, ids: dict[int, int]) -> None:
        row = {"branch": branch, "number": block.number, "data": pack(block)}
        ids[block.number] = self.run(insert(blocks).returning(blocks.c.id), row).scalar_one()
        taken = update(conversations).values(last_block=func.max(conversations.c.last_block, block.number))
        self.run(taken.where(conversations.c.id == conversation))

    def layout(self, branch: int, length: int) -> tuple[Layout, dict[int, int]]:
        """The layout that the branch's history had at this length, and the rows of its blocks by number."""
        while True:
            newest = select(layouts.c.data).where(layouts.c.branch == branch, layouts.c.length <= length)
            if data := self.run(newest.order_by(layouts.c.length.desc(), layouts.c.id.desc()).limit(1)).scalar():
                break
            row = self.store.branch(branch)
            if not row.shared:
                return Layout(), {}
            branch, length = row.parent, min(length, row.shared)
        stored = unpack(data, StoredLayout)
        rows = self.run(select(blocks.c.id, blocks.c.data).where(blocks.c.id.in_(stored.blocks)))
        found = {row.id: unpack(row.data, Block) for row in rows}
        layout = structs.replace(stored.layout, blocks=tuple(found[row] for row in stored.blocks))
        return layout, {block.number: row for row, block in found.items()}

    def layout_version(self, branch: int) -> int:
        """The row of the branch's newest layout, or 0. Layouts are stored by compare-and-swap on it."""
        [(row,)] = self._rows("SELECT max(id) FROM layouts WHERE branch = ?", (branch,))
        return int(row or 0)

    def block(self, lineage: Lineage, number: int) -> Block | None:
        query = select(blocks).where(blocks.c.branch.in_(list(dict(lineage))), blocks.c.number == number)
        newest = {row.branch: row.data for row in self.run(query.order_by(blocks.c.id))}
        for branch, reach in lineage:
            if branch in newest and (block := unpack(newest[branch], Block)).newest_ref <= reach:
                return block
        return None

    def add_rounds(self, conversation: str, chain: int, echo: int, originals: list[int]) -> None:
        self.run(insert(rounds), {"conversation": conversation, "chain": chain, "echo": echo, "data": pack(originals)})

    def rounds_after(self, chain: int, conversation: str | None) -> dict[int, int]:
        """The rows of the hidden rounds that have followed a history, by the hash of their echo."""
        rows = self._rows("SELECT echo, id, conversation FROM rounds WHERE chain = ? ORDER BY id", (chain,))
        return {echo: row for echo, row, owner in rows if conversation in (None, owner)}

    def rounds(self, row: int) -> list[bytes]:
        return self._originals(self.run(select(rounds.c.data).where(rounds.c.id == row)).scalar_one())

    def add_continuation(self, conversation: str, first: str, last: str, owed: list[int]) -> None:
        row = {"conversation": conversation, "first": first, "last": last, "data": pack(owed)}
        self.run(insert(continuations).prefix_with("OR REPLACE"), row)

    def continuation(self, first: str) -> tuple[str, list[bytes]] | None:
        row = self.run(select(continuations).where(continuations.c.first == first)).first()
        return (row.last, self._originals(row.data)) if row else None

    def _originals(self, data: bytes) -> list[bytes]:
        return [self.store.original(original)[1] for original in unpack(data, list[int])]

    def place_order(self, conversation: str, instructions: str) -> None:
        self.run(insert(orders).prefix_with("OR REPLACE"), {"conversation": conversation, "instructions": instructions})

    def order(self, conversation: str) -> tuple[int, str] | None:
        """Its id and instructions."""
        rows = self._rows("SELECT id, instructions FROM orders WHERE conversation = ?", (conversation,))
        return rows[0] if rows else None

    def withdraw_order(self, order: int) -> None:
        self.run(delete(orders).where(orders.c.id == order))

    def add_handoff(self, branch: int, ending: str, ref: int = NO_LIMIT) -> None:
        self.run(insert(handoffs), {"branch": branch, "ending": ending, "ref": ref})

    def handoffs(self) -> list[Row[Any]]:
        """The branch, ending and hint of recent summaries, newest first."""
        query = select(handoffs.c.branch, handoffs.c.ending, conversations.c.hint)
        query = query.select_from(handoffs.join(branches).join(conversations))
        return list(self.run(query.order_by(handoffs.c.id.desc()).limit(RECENT_HANDOFFS)))
