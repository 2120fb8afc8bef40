"""Reads and writes what bili adds to a history: layouts, blocks, hidden rounds and relayed summaries."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import DecodeError, Struct, structs
from sqlalchemy import delete, insert, select

from bili_mitm.archive.database import Database, pack, unpack, zstd
from bili_mitm.archive.schema import blocks, branches, continuations, handoffs, orders, rounds
from bili_mitm.archive.sql import among
from bili_mitm.archive.store import NO_LIMIT, Lineage, Store
from bili_mitm.folding.layout import Block, Layout

RECENT_HANDOFFS, SEARCHED_HANDOFFS = 200, 1000
UNREADABLE = (zstd.ZstdError, DecodeError)  # what unpacking a damaged row raises
_LAYOUT_BEFORE = """
SELECT length, id, data FROM layouts WHERE id = (
    SELECT id FROM layouts WHERE branch = ? AND (length, id) < (?, ?) ORDER BY length DESC, id DESC LIMIT 1
)
"""
# Those under an id are found by it. Too many conversations have none, so theirs must be among the newest.
_HANDOFFS = f"""
SELECT branch, ending, ref, conversation, session_id FROM (
    SELECT * FROM (SELECT * FROM handoffs ORDER BY id DESC LIMIT :newest) AS newest UNION
    SELECT * FROM handoffs WHERE branch IN (
        SELECT id FROM branches WHERE conversation IN (SELECT id FROM conversations WHERE session_id = nullif(:id, ''))
    )
) AS found CROSS JOIN branches CROSS JOIN conversations WHERE branches.id = branch AND conversations.id = conversation
ORDER BY session_id != :id, found.id DESC LIMIT {RECENT_HANDOFFS}
"""
_ADD_CONTINUATION = """
INSERT INTO continuations (first, last, conversation, data) VALUES (?, ?, ?, ?)
ON CONFLICT (first) DO UPDATE SET last = excluded.last, conversation = excluded.conversation, data = excluded.data
"""


class StoredLayout(Struct):
    layout: Layout  # without its blocks
    blocks: list[int]


class RelayedSummary(NamedTuple):
    """The end of a summary that a client asked for. A history that opens with it continues the branch from `ref`."""

    branch: int
    ending: str
    ref: int
    conversation: str
    session_id: str


class Views:
    def __init__(self, database: Database, store: Store) -> None:
        self.database, self.store = database, store
        self.run, self._rows = database.run, database.rows

    def add_layout(self, branch: int, conversation: str, length: int, layout: Layout, ids: dict[int, int]) -> int:
        """Returns its row. `ids` maps the numbers of stored blocks to their rows, and gains the new ones."""
        for block in layout.blocks:
            if block.number not in ids:
                self.add_block(branch, conversation, block, ids)
        stored = StoredLayout(structs.replace(layout, blocks=()), [ids[block.number] for block in layout.blocks])
        return self.add_stored_layout(branch, length, stored)

    def add_stored_layout(self, branch: int, length: int, stored: StoredLayout) -> int:
        adding = "INSERT INTO layouts (branch, length, data) VALUES (?, ?, ?) RETURNING id"
        [(row,)] = self._rows(adding, (branch, length, pack(self.database.denylist.clean(stored))))
        return int(row)

    def add_block(self, branch: int, conversation: str, block: Block, ids: dict[int, int]) -> None:
        adding = "INSERT INTO blocks (branch, number, data) VALUES (?, ?, ?) RETURNING id"
        [(ids[block.number],)] = self._rows(adding, (branch, block.number, pack(self.database.denylist.clean(block))))
        taking = "UPDATE conversations SET last_block = greatest(last_block, ?) WHERE id = ?"
        self._rows(taking, (block.number, conversation))

    def layout(self, branch: int, length: int, last_ref: int = NO_LIMIT) -> tuple[Layout, dict[int, int]]:
        """The layout that the branch's history had at this length, and the rows of its blocks by number.

        One with a digest whose writer had seen a message after `last_ref` is passed over for an earlier one.
        """
        for layout, rows in map(self._with_blocks, self._layouts(branch, length)):
            if all(block.newest_ref <= last_ref for block in layout.blocks):
                return layout, rows
        return Layout(), {}

    def layout_in(self, branch: int, row: int) -> Layout | None:
        """The layout in this row, if it is still one of the branch's."""
        found = self._rows("SELECT data FROM layouts WHERE id = ? AND branch = ?", (row, branch))
        return self._with_blocks(found[0][0])[0] if found else None

    def _with_blocks(self, data: bytes) -> tuple[Layout, dict[int, int]]:
        stored = unpack(data, StoredLayout)
        rows = self._rows("SELECT id, data FROM blocks WHERE id IN ?", (stored.blocks,)) if stored.blocks else []
        found = {row: unpack(block, Block) for row, block in rows}
        layout = structs.replace(stored.layout, blocks=tuple(found[row] for row in stored.blocks))
        return layout, {block.number: row for row, block in found.items()}

    def _layouts(self, branch: int, length: int) -> Iterator[bytes]:
        """Newest first, on through the ancestors that the branch shares items with."""
        while length:
            before = (length, NO_LIMIT)
            while found := self._rows(_LAYOUT_BEFORE, (branch, *before)):
                before = found[0][:2]
                yield found[0][2]
            own = self.store.branch(branch)
            branch, length = own.parent, min(length, own.shared)

    def block(self, lineage: Lineage, number: int) -> Block | None:
        """Its newest wording that speaks of nothing beyond the lineage."""
        query = select(blocks).where(blocks.c.branch.in_(list(dict(lineage))), blocks.c.number == number)
        rows = self.run(query.order_by(blocks.c.id.desc())).all()
        for branch, reach in lineage:
            for block in (unpack(row.data, Block) for row in rows if row.branch == branch):
                if block.newest_ref <= reach:
                    return block
        return None

    def add_rounds(self, conversation: str, chain: int, echo: int, originals: list[int]) -> None:
        self.run(insert(rounds), {"conversation": conversation, "chain": chain, "echo": echo, "data": pack(originals)})

    def rounds_after(self, chain: int, branch: int) -> dict[int, int]:
        """The rows of the hidden rounds that have followed a history, by the hash of their echo.

        They may quote all that their conversation could reach, so only those of the branch's own lineage count.
        """
        if not (rows := self._rows("SELECT echo, id, conversation FROM rounds WHERE chain = ? ORDER BY id", (chain,))):
            return {}
        ancestors = among(branches.c.id, dict(self.store.lineage(branch)))
        related = set(self.run(select(branches.c.conversation).where(ancestors)).scalars())
        return {echo: row for echo, row, owner in rows if owner in related}

    def rounds(self, row: int) -> list[bytes]:
        return self._originals(self._rows("SELECT data FROM rounds WHERE id = ?", (row,))[0][0])

    def add_continuation(self, conversation: str, first: str, last: str, owed: list[int]) -> None:
        self._rows(_ADD_CONTINUATION, (first, last, conversation, pack(owed)))

    def continuation(self, first: str) -> tuple[str, list[bytes]] | None:
        row = self.run(select(continuations).where(continuations.c.first == first)).first()
        return (row.last, self._originals(row.data)) if row else None

    def _originals(self, data: bytes) -> list[bytes]:
        return self.store.originals(unpack(data, list[int]))

    def place_order(self, conversation: str, instructions: str) -> None:
        with self.database.writing():
            instructions = self.database.denylist.clean(instructions)
            self.drop_order(conversation)
            self.run(insert(orders), {"conversation": conversation, "instructions": instructions})

    def order(self, conversation: str) -> tuple[int, str] | None:
        """Its id and instructions."""
        rows = self._rows(
            "SELECT id, instructions FROM orders WHERE conversation = ? AND outcome = ''", (conversation,)
        )
        return rows[0] if rows else None

    def withdraw_order(self, order: int, outcome: str = "") -> None:
        """An outcome stays for the page to show, until it is dismissed or the next order replaces it."""
        with self.database.writing():
            for (conversation,) in self._rows("DELETE FROM orders WHERE id = ? RETURNING conversation", (order,)):
                if outcome:
                    self.run(insert(orders), {"conversation": conversation, "instructions": "", "outcome": outcome})

    def order_outcome(self, conversation: str) -> str:
        return self.run(select(orders.c.outcome).where(orders.c.conversation == conversation)).scalar() or ""

    def drop_order(self, conversation: str) -> None:
        """Whether it is waiting or over."""
        self.run(delete(orders).where(orders.c.conversation == conversation))

    def add_handoff(self, branch: int, ending: str, ref: int = NO_LIMIT) -> None:
        if ending := self.database.denylist.longest_clean(ending):
            self.run(insert(handoffs), {"branch": branch, "ending": ending, "ref": ref})

    def handoffs(self, session_id: str) -> list[RelayedSummary]:
        """Recent ones: first those under this id, and newest first."""
        asked = {"id": session_id, "newest": RECENT_HANDOFFS if session_id else SEARCHED_HANDOFFS}
        return list(map(RelayedSummary._make, self._rows(_HANDOFFS, asked)))
