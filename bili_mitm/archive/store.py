"""Reads and writes conversations: their branches, entries and originals."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from itertools import pairwise, starmap
from typing import Any, NamedTuple

from msgspec import Struct, structs
from sqlalchemy import Row, case, func, select

from bili_mitm.archive.database import Database
from bili_mitm.archive.originals import OriginalStore
from bili_mitm.archive.schema import FORGOTTEN, branches, conversations, entries, originals
from bili_mitm.archive.schema import NO_LIMIT as NO_LIMIT
from bili_mitm.items import Outline
from bili_mitm.projects import repository_of
from bili_mitm.wires.rawjson import Raw

CANDIDATES = 8
QUOTED = re.compile(rb'bili-quote ref=\\+"m(\d{1,15})')
MOST_BASES = 64
HASH_BYTES = 32  # of an original's SHA-256. A reply that may yet be replaced has more, so that nothing shares it.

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
    outline: Outline | None = None  # of the original; worked out when first needed
    blanked: bool = False  # the client now sends less than the original, and `tokens` is of what it sends


class Moment(NamedTuple):
    """When something was stored: by the clock, to be shown, and by the archive's count of requests, for order."""

    time: float
    sequence: int


class About(Struct, frozen=True, rename={"session_id": "hint", "parent_session_id": "parent_hint"}):
    """What is known of a conversation from its first request. The other names are those in a capsule."""

    wire: str
    session_id: str
    parent_session_id: str
    agent: str
    project: str
    title: str


_ADD_CONVERSATION = """
INSERT INTO conversations
(id, wire, session_id, parent_session_id, agent, project, title, last_ref, last_block, repository, log) VALUES
(:id, :wire, :session_id, :parent_session_id, :agent, :project, :title, :last_ref, :last_block, :repository, :log)
ON CONFLICT DO NOTHING RETURNING id
"""
_ADD_DELEGATION = """
INSERT INTO delegations (subagent, ref, parent, "after") VALUES (?, ?, ?, ?)
ON CONFLICT (subagent, ref) DO UPDATE SET parent = excluded.parent, "after" = excluded."after"
"""
_ADD_BRANCH = """
INSERT INTO branches (conversation, parent, fork_ref, shared, side, updated, started, sequence, tip, clock)
VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, 0) RETURNING id
"""
_ADD_ENTRIES = """
INSERT INTO entries (branch, position, ref, key, chain, original, tokens, rounds, time, sequence, echo) VALUES {}
"""
_ENTRIES = """
SELECT ref, key, chain, original, tokens, rounds FROM entries
WHERE branch = ? AND position >= ? AND position < ? AND (echo = 0 OR ?) ORDER BY position
"""
_BRANCHES = select(branches, conversations.c.session_id, conversations.c.wire).join_from(branches, conversations)
# Each compaction adds an ancestor, so a conversation of months has hundreds.
_LINEAGE = """
WITH RECURSIVE lineage(branch, reach) AS (
    VALUES (?, ?) UNION ALL
    SELECT parent, least(reach, fork_ref) FROM lineage JOIN branches ON id = branch WHERE parent IS NOT NULL
) SELECT branch, reach FROM lineage
"""


class Store(OriginalStore):
    def __init__(self, database: Database, *, has_local_projects: bool = False) -> None:
        """A token's holder works on another machine, so this one's folders say nothing of their projects."""
        super().__init__(database)
        self.run, self.has_local_projects = database.run, has_local_projects

    def add_conversation(self, about: About, parent: str | None = None, last_ref: int = 0, log: str = "") -> str:
        """A fork numbers its items and blocks on from where it left its parent."""
        last_block = self.next_block(parent) - 1 if parent else 0
        more = {"repository": repository_of(about.project) if self.has_local_projects else about.project, "log": log}
        known = self.database.denylist.clean(structs.asdict(about) | more)
        while True:
            row = known | {"id": secrets.token_hex(4), "last_ref": last_ref, "last_block": last_block}
            if self._rows(_ADD_CONVERSATION, row):
                return str(row["id"])

    def about(self, conversation: str) -> About:
        query = "SELECT wire, session_id, parent_session_id, agent, project, title FROM conversations WHERE id = ?"
        [row] = self._rows(query, (conversation,))
        return About(*row)

    def repository(self, conversation: str) -> str:
        rows = self._rows("SELECT repository FROM conversations WHERE id = ?", (conversation,))
        return str(rows[0][0]) if rows else ""

    def is_fresh_import(self, branch: int) -> bool:
        """Whether it came from an agent's log, and has made no request since."""
        query = """
        SELECT 1 FROM branches JOIN conversations ON conversations.id = conversation
        WHERE branches.id = ? AND clock = 0 AND log != ''
        """
        return bool(self._rows(query, (branch,)))

    def drop_session_id(self, conversation: str) -> None:
        self._rows("UPDATE conversations SET session_id = '' WHERE id = ?", (conversation,))

    def set_title(self, conversation: str, title: str) -> None:
        self._rows(
            "UPDATE conversations SET title = ? WHERE id = ?", (self.database.denylist.clean(title), conversation)
        )

    def owners(self, of: Iterable[int]) -> dict[int, str]:
        """The conversation of each of these branches."""
        return dict(self._rows("SELECT id, conversation FROM branches WHERE id IN ?", (list(of),)))

    def next_block(self, conversation: str) -> int:
        [(last,)] = self._rows("SELECT last_block FROM conversations WHERE id = ?", (conversation,))
        return int(last) + 1

    def next_sequence(self) -> int:
        [(last,)] = self._rows("SELECT max(sequence) FROM branches")
        return int(last or 0) + 1

    def now(self) -> Moment:
        return Moment(time.time(), self.next_sequence())

    def add_branch(
        self, conversation: str, parent: int | None, fork_ref: int, shared: int, moment: Moment, *, side: bool
    ) -> int:
        values = (conversation, parent, fork_ref, shared, side, moment.time, moment.sequence, moment.sequence)
        [(added,)] = self._rows(_ADD_BRANCH, values)
        return int(added)

    def touch(self, branch: int, tip: int, clock: float, moment: Moment) -> None:
        """Note a request that did not pass through this bili, as one from a log or a capsule."""
        touching = "UPDATE branches SET tip = ?, length = 0, clock = ?, updated = ?, sequence = ? WHERE id = ?"
        self._rows(touching, (tip, clock, *moment, branch))

    def set_tip(self, branch: int, tip: int, length: int = 0, last_key: int = 0) -> None:
        self._rows(
            "UPDATE branches SET tip = ?, length = ?, last_key = ? WHERE id = ?", (tip, length, last_key, branch)
        )

    def _quoted(self, branch: int, raw: Raw) -> list[int]:
        if not (refs := sorted(set(map(int, QUOTED.findall(raw))))[:MOST_BASES]):
            return []
        lineage = self.lineage(branch)
        quoted = originals.c.id.in_([row.original for ref in refs for row in self.between(lineage, ref, ref)])
        lasting = func.length(originals.c.digest) == HASH_BYTES
        return list(self.run(select(originals.c.id).where(quoted, lasting, originals.c.bases.is_(None))).scalars())

    def take_refs(self, conversation: str, count: int) -> range:
        """Refs are never used twice in a conversation, not even after a rewind."""
        taking = "UPDATE conversations SET last_ref = last_ref + ? WHERE id = ? RETURNING last_ref"
        [(last,)] = self._rows(taking, (count, conversation))
        return range(last - count + 1, last + 1)

    def add_entries(self, branch: int, start: int, new: Sequence[Entry], moment: Moment, echo: int = 0) -> None:
        self.add_dated_entries(branch, start, [(entry, moment) for entry in new], echo)

    def add_dated_entries(self, branch: int, start: int, new: Iterable[tuple[Entry, Moment]], echo: int = 0) -> None:
        rows = (
            (branch, at, e.ref, e.key, e.chain, e.original, e.tokens, e.rounds, *moment, echo)
            for at, (e, moment) in enumerate(new, start)
        )
        self.database.rows_for_all(_ADD_ENTRIES, rows)

    def add_delegation(self, subagent: str, ref: int, parent: int, after: int) -> None:
        self._rows(_ADD_DELEGATION, (subagent, ref, parent, after))

    def last_ref(self, branch: int) -> int:
        """Of the last item that the client has sent."""
        query = "SELECT ref FROM entries WHERE branch = ? AND echo = 0 ORDER BY position DESC LIMIT 1"
        rows = self._rows(query, (branch,))
        return int(rows[0][0] if rows else self.branch(branch).fork_ref)

    def newest_ref(self, branch: int) -> int:
        """The same or, if there is one, that of the reply to it."""
        rows = self._rows("SELECT ref FROM entries WHERE branch = ? ORDER BY position DESC LIMIT 1", (branch,))
        return int(rows[0][0] if rows else self.branch(branch).fork_ref)

    def compacted_since(self, conversation: str, branch: int) -> bool:
        """Whether the client has begun the conversation's history anew since this branch was made."""
        query = "SELECT 1 FROM branches WHERE conversation = ? AND id > ? AND shared = 0 AND NOT side"
        return bool(self._rows(query, (conversation, branch)))

    def in_first_request(self, chain: int) -> bool:
        """Whether a conversation already had this history when bili first saw it."""
        query = """
        SELECT 1 FROM entries JOIN branches ON id = branch
        WHERE chain = ? AND entries.sequence = started AND parent IS NULL LIMIT 1
        """
        return bool(self._rows(query, (chain,)))

    def branch(self, branch: int) -> Row[Any]:
        return self.run(_BRANCHES.where(branches.c.id == branch)).one()

    def conversation_of(self, branch: int) -> str:
        [(conversation,)] = self._rows("SELECT conversation FROM branches WHERE id = ?", (branch,))
        return str(conversation)

    def exists(self, branch: int, tip: int | None = None) -> bool:
        """Whether the branch has not been forgotten, or else what is left of it ends in this tip."""
        query = "SELECT 1 FROM branches WHERE id = ? AND (updated != ? OR tip = ?)"
        return bool(self._rows(query, (branch, FORGOTTEN, tip)))

    def lineage(self, branch: int) -> Lineage:
        return self._rows(_LINEAGE, (branch, NO_LIMIT))

    def history(self, branch: int, *, with_reply: bool = False) -> list[Entry]:
        """The entries that the client has sent, those shared with ancestors included, and maybe the reply to them."""
        found: list[Entry] = []
        end = NO_LIMIT
        while end:
            [(parent, shared)] = self._rows("SELECT parent, shared FROM branches WHERE id = ?", (branch,))
            found[:0] = starmap(Entry, self._rows(_ENTRIES, (branch, 0, end, with_reply)))
            branch, end = parent, min(end, shared)
        return found

    def entries_from(self, branch: int, position: int) -> list[Entry]:
        """Those of the branch's own that the client has sent."""
        return list(starmap(Entry, self._rows(_ENTRIES, (branch, position, NO_LIMIT, False))))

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

    def of_session(self, session_id: str) -> list[int]:
        """The branches last used under a client's id."""
        bearers = "conversation IN (SELECT id FROM conversations WHERE session_id = ?)"
        return self._newest(bearers, session_id) if session_id else []

    def current_of_session(self, session_id: str) -> int | None:
        """The branch that the user means by a client's id, which any request can bear.

        It is the newest of a launched agent or, failing that, of the first conversation that went by the id.
        """
        first = func.min(branches.c.id).over(partition_by=branches.c.conversation)
        order = (branches.c.side, case((conversations.c.agent == "", first), else_=0), branches.c.sequence.desc())
        bearers = select(branches.c.id).join(conversations).where(conversations.c.session_id == session_id)
        return (
            self.run(bearers.where(branches.c.updated != FORGOTTEN).order_by(*order)).scalar() if session_id else None
        )

    def ending_in(self, chains: Iterable[int]) -> list[int]:
        return self._newest("tip IN ?", list(chains))

    def holding(self, chain: int) -> list[int]:
        return self._newest("id IN (SELECT branch FROM entries WHERE chain = ?)", chain)

    def beside(self, others: Iterable[int]) -> list[int]:
        """The branches last used in the conversations of these."""
        return self._newest("conversation IN (SELECT conversation FROM branches WHERE id IN ?)", list(others))

    def _newest(self, condition: str, value: object) -> list[int]:
        """`+ 0` keeps the database from going through all branches in their order."""
        query = f"SELECT id FROM branches WHERE {condition} AND NOT side ORDER BY sequence + 0 DESC LIMIT {CANDIDATES}"
        return [branch for (branch,) in self._rows(query, (value,))]
