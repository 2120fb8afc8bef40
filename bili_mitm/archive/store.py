"""Reads and writes conversations: their branches, entries and originals."""

import json
import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, case, func, select

from bili_mitm.archive.database import Database, expand, shrink
from bili_mitm.archive.schema import FORGOTTEN, branches, conversations, entries, originals
from bili_mitm.archive.schema import NO_LIMIT as NO_LIMIT
from bili_mitm.archive.sqlite import insert
from bili_mitm.items import Item, Outline
from bili_mitm.wires import WIRES
from bili_mitm.wires.rawjson import Raw

CANDIDATES = 8
QUOTED = re.compile(rb'bili-quote ref=\\+"m(\d{1,15})')
MOST_BASES = 64

type Lineage = Sequence[tuple[int, int]]
"""A branch and its ancestors, nearest first, each with the last of its refs that the branch can reach."""


class Entry(Struct, gc=False):
    """An item's place in a history."""

    ref: int
    key: int
    chain: int
    original: int
    tokens: int
    rounds: int
    outline: Outline | None = None  # worked out when first needed


@dataclass(frozen=True)
class About:
    wire: str
    hint: str
    parent_hint: str
    agent: str
    project: str
    title: str


_ADD_ORIGINAL = "INSERT INTO originals (wire, digest, data, bases) VALUES (?, ?, ?, ?) RETURNING id"
_ADD_ENTRY = """
INSERT INTO entries (branch, position, time, ref, key, chain, original, tokens, rounds, sequence, echo)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, (SELECT max(sequence) + 1 FROM branches), 0)
"""
_BRANCHES = select(branches, conversations.c.hint, conversations.c.wire).join_from(branches, conversations)
# Each compaction adds an ancestor, so a conversation of months has hundreds.
_LINEAGE = """
WITH RECURSIVE lineage(branch, reach) AS (
    VALUES (?, ?) UNION ALL
    SELECT parent, min(reach, fork_ref) FROM lineage JOIN branches ON id = branch WHERE parent IS NOT NULL
) SELECT branch, reach FROM lineage
"""


class Store:
    def __init__(self, database: Database) -> None:
        self.run, self._rows = database.connection.execute, database.rows

    def add_conversation(self, about: About, parent: str | None = None, last_ref: int = 0) -> str:
        """A fork numbers its items and blocks on from where it left its parent."""
        last_block = self.next_block(parent) - 1 if parent else 0
        while True:
            row = vars(about) | {"id": secrets.token_hex(4), "last_ref": last_ref, "last_block": last_block}
            if self.run(insert(conversations).on_conflict_do_nothing(), row).rowcount:
                return str(row["id"])

    def next_block(self, conversation: str) -> int:
        [(last,)] = self._rows("SELECT last_block FROM conversations WHERE id = ?", (conversation,))
        return int(last) + 1

    def add_branch(self, conversation: str, parent: int | None, fork_ref: int, shared: int, *, side: bool) -> int:
        row = {"conversation": conversation, "parent": parent, "fork_ref": fork_ref, "shared": shared, "side": side}
        order = dict.fromkeys(("started", "sequence"), self.next_sequence())
        added = insert(branches).returning(branches.c.id)
        return int(self.run(added, row | {"tip": 0, "clock": 0, "updated": time.time()} | order).scalar_one())

    def touch(self, branch: int, tip: int, clock: float) -> None:
        touching = "UPDATE branches SET tip = ?, clock = ?, updated = ?, sequence = ? WHERE id = ?"
        self._rows(touching, (tip, clock, time.time(), self.next_sequence(), branch))

    def next_sequence(self) -> int:
        [(last,)] = self._rows("SELECT max(sequence) FROM branches")
        return int(last or 0) + 1

    def add_originals(self, branch: int | None, wire: str, items: Sequence[tuple[bytes, Raw]]) -> list[int]:
        """Store items, each given with its digest, unless they are stored already. Returns their ids.

        What the model has retrieved is stored as references to the originals that it quotes, not a second time.
        """
        return [self._add_original(branch, wire, digest, raw) for digest, raw in items]

    def _add_original(self, branch: int | None, wire: str, digest: bytes, raw: Raw) -> int:
        if not (found := self._rows("SELECT id FROM originals WHERE digest = ?", (digest,))):
            bases = self._quoted(branch, raw) if branch else []
            row = (wire, digest, shrink(raw, self._joined(bases)), json.dumps(bases) if bases else None)
            found = self._rows(_ADD_ORIGINAL, row)
        return int(found[0][0])

    def _quoted(self, branch: int, raw: Raw) -> list[int]:
        if not (refs := sorted(set(map(int, QUOTED.findall(raw))))[:MOST_BASES]):
            return []
        lineage = self.lineage(branch)
        quoted = [row.original for ref in refs for row in self.between(lineage, ref, ref)]
        return list(
            self.run(select(originals.c.id).where(originals.c.id.in_(quoted), originals.c.bases.is_(None))).scalars()
        )

    def _joined(self, bases: list[int]) -> bytes:
        return b"".join(self.original(base)[1] for base in bases)

    def take_refs(self, conversation: str, count: int) -> range:
        """Refs are never used twice in a conversation, not even after a rewind."""
        taking = "UPDATE conversations SET last_ref = last_ref + ? WHERE id = ? RETURNING last_ref"
        [(last,)] = self._rows(taking, (count, conversation))
        return range(last - count + 1, last + 1)

    def add_entries(self, branch: int, start: int, new: Sequence[Entry]) -> None:
        """Raises IntegrityError if another process has extended the branch meanwhile."""
        now = time.time()
        for at, e in enumerate(new, start):
            self._rows(_ADD_ENTRY, (branch, at, now, e.ref, e.key, e.chain, e.original, e.tokens, e.rounds))

    def original(self, original: int) -> tuple[str, bytes]:
        """The name of its wire, and its bytes."""
        [(wire, data, bases)] = self._rows("SELECT wire, data, bases FROM originals WHERE id = ?", (original,))
        return wire, expand(data, self._joined(json.loads(bases or "[]")))

    def item(self, original: int) -> Item:
        wire, raw = self.original(original)
        return WIRES[wire].item(raw)

    def branch(self, branch: int) -> Row[Any]:
        return self.run(_BRANCHES.where(branches.c.id == branch)).one()

    def stands(self, branch: int, tip: int | None = None) -> bool:
        """Whether the branch has not been forgotten, or else what is left of it ends in this tip."""
        query = "SELECT 1 FROM branches WHERE id = ? AND (updated != ? OR tip = ?)"
        return bool(self._rows(query, (branch, FORGOTTEN, tip)))

    def lineage(self, branch: int) -> Lineage:
        return self._rows(_LINEAGE, (branch, NO_LIMIT))

    def history(self, branch: int, *, with_reply: bool = False) -> list[Entry]:
        """The entries of the branch's history, those it shares with its ancestors included."""
        found: list[Entry] = []
        end = NO_LIMIT
        columns = [entries.c[name] for name in Entry.__struct_fields__[:-1]]
        while end:
            row = self.branch(branch)
            own = select(*columns).where(entries.c.branch == branch, entries.c.position < end)
            found[:0] = [Entry(*values) for values in self.run(own.order_by(entries.c.position))]
            branch, end = row.parent, min(end, row.shared)
        return found

    def between(self, lineage: Lineage, first_ref: int, last_ref: int) -> list[Row[Any]]:
        """The ref, original and time of each entry in a range."""
        # A branch's own refs come after those that it reaches in its parent, so most branches need not be read.
        holders = [
            (branch, reach)
            for (branch, reach), (_, inherited) in pairwise([*lineage, (0, 0)])
            if first_ref <= reach and (last_ref > inherited or inherited >= reach)
        ]
        return [
            row
            for branch, reach in reversed(holders)
            for row in self.run(
                select(entries.c.ref, entries.c.original, entries.c.time)
                .where(entries.c.branch == branch, entries.c.ref.between(first_ref, min(last_ref, reach)))
                .order_by(entries.c.position)
            )
        ]

    def hinted(self, hint: str) -> list[int]:
        return self._newest(conversations.c.hint == hint) if hint else []

    def claimant(self, hint: str) -> int | None:
        """The branch that the user means by a client's id, which any request can bear.

        It is the newest of a launched agent or, failing that, of the first conversation that went by the id.
        """
        first = func.min(branches.c.id).over(partition_by=branches.c.conversation)
        order = (branches.c.side, case((conversations.c.agent == "", first), else_=0), branches.c.sequence.desc())
        bearers = select(branches.c.id).join(conversations).where(conversations.c.hint == hint)
        return self.run(bearers.where(branches.c.updated != FORGOTTEN).order_by(*order)).scalar() if hint else None

    def ending_in(self, chains: Iterable[int]) -> list[int]:
        return self._newest(branches.c.tip.in_(list(chains)))

    def holding(self, chain: int) -> list[int]:
        return self._newest(branches.c.id.in_(select(entries.c.branch).where(entries.c.chain == chain)))

    def _newest(self, condition: ColumnElement[bool]) -> list[int]:
        query = select(branches.c.id).join(conversations).where(condition, ~branches.c.side)
        return list(self.run(query.order_by(branches.c.sequence.desc()).limit(CANDIDATES)).scalars())
