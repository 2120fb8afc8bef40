"""Replies that the client has not sent back, such as a conversation's last answer.

A reply is stored as entries after its branch's history, so search, export and the page need know nothing of it. When
the client sends it back, in its own normalised form, that echo takes its place and its refs. When the client goes on
without it, it moves to a side branch of its own, where no lineage reaches it.
"""

import secrets
import time
from collections.abc import Sequence
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

import xxhash

from bili_mitm.archive.database import shrink
from bili_mitm.archive.schema import FORGOTTEN
from bili_mitm.archive.store import Entry, Moment, Store
from bili_mitm.items import Item, Role
from bili_mitm.wires.base import Wire
from bili_mitm.wires.rawjson import Raw

SALT_BYTES = 8
_AFTER = """
SELECT branch, echo, time, sequence, ref, key, chain, original, tokens, rounds FROM entries
WHERE branch IN (SELECT :branch UNION ALL SELECT id FROM branches WHERE parent = :branch AND shared = :length AND side)
AND position >= :length AND echo != 0 AND (
    SELECT echo FROM entries AS first WHERE first.branch = entries.branch AND first.position = :length
) != 0 ORDER BY branch, position
"""
# A reply is no new request, so it takes the sequence of the latest.
_ACCEPT = f"""
UPDATE branches SET updated = :now WHERE id = :branch AND tip = :tip AND updated != {FORGOTTEN} RETURNING
(SELECT max(sequence) FROM branches), EXISTS (SELECT 1 FROM entries WHERE branch = :branch AND position = :length)
"""
_DELETE_REPLY = "DELETE FROM entries WHERE branch = ? AND position >= ? AND echo != 0"
_DELETE_UNREAD = """
DELETE FROM originals WHERE id IN ?
AND NOT EXISTS (SELECT 1 FROM index_sources WHERE source = originals.id AND shard IS NOT NULL) RETURNING id
"""
_OVERWRITE = """
UPDATE originals SET digest = :digest, data = :data
WHERE id = :original AND NOT EXISTS (SELECT 1 FROM originals WHERE digest = :digest)
"""


class Accepted(NamedTuple):
    moment: Moment
    has_reply: bool  # the same request was under way twice


class StoredReply(NamedTuple):
    branch: int  # the one that holds it: that of the history, unless the reply was cut or discarded
    position: int  # of its first item
    echo: int
    moment: Moment
    entries: list[Entry]  # with `kinds_hash` as their key, and no chain


def echo_hash(wire: Wire, items: Sequence[Item], hidden: frozenset[str] = frozenset()) -> int:
    """What a reply has in common with its echo: the first run of the model's items, as the client normalises them."""
    runs = (list(run) for role, run in groupby(items, lambda item: item.role) if role is Role.ASSISTANT)
    return _hash(wire.echo_key(next(runs, []), hidden))


def kinds_hash(item: Item) -> int:
    """Equal for two versions of an item that the search index cuts into the same passages, give or take a word."""
    return _hash(" ".join(part.kind for part, _ in item.shown))


def _hash(text: str) -> int:
    """Never 0, and small enough for SQLite."""
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace")) >> 1 | 1


class Replies:
    def __init__(self, store: Store) -> None:
        self.database, self.store, self._rows = store.database, store, store.database.rows

    def after(self, branch: int, length: int) -> list[StoredReply]:
        """Those to the branch's whole history, which has this length. The branch's own comes first."""
        rows = self._rows(_AFTER, {"branch": branch, "length": length})
        return [
            StoredReply(holder, length, echo, Moment(*moment), [Entry(*row[4:]) for row in own])
            for (holder, echo, *moment), own in groupby(rows, lambda row: row[:4])
        ]

    def own(self, branch: int, length: int) -> list[StoredReply]:
        """The one that was neither cut nor discarded, if there is one."""
        return [reply for reply in self.after(branch, length) if reply.branch == branch]

    def accept(self, branch: int, tip: int, length: int) -> Accepted | None:
        """Mark the branch as changed by a reply. None if it is forgotten, or no longer ends in this tip."""
        now = time.time()
        rows = self._rows(_ACCEPT, {"now": now, "branch": branch, "tip": tip, "length": length})
        return Accepted(Moment(now, rows[0][0]), bool(rows[0][1])) if rows else None

    def add_originals(self, wire: str, items: Sequence[Raw]) -> list[int]:
        """Store the items of a reply. Each gets a salted hash, so that nothing else comes to depend on it."""
        salted = {sha256(raw).digest() + secrets.token_bytes(SALT_BYTES): raw for raw in items}
        ids = self.store.add_new_originals(None, wire, salted)
        return [ids[item_hash] for item_hash in salted]

    def add_original(self, wire: str, raw: Raw) -> int:
        return self.add_originals(wire, [raw])[0]

    def discard(self, branch: int, length: int) -> int:
        """Move the reply to the branch's history onto a side branch, which is returned."""
        side = self.side_branch(branch, length)
        self._rows(
            "UPDATE entries SET branch = ? WHERE branch = ? AND position >= ? AND echo != 0", (side, branch, length)
        )
        return side

    def side_branch(self, branch: int, length: int) -> int:
        store = self.store
        conversation = store.conversation_of(branch)
        return store.add_branch(conversation, branch, store.last_ref(branch), length, store.now(), side=True)

    def move_subagents(self, source: int, target: int, after: int) -> None:
        """Give another branch the subagents that were prompted by the reply to a ref."""
        self._rows('UPDATE delegations SET parent = ? WHERE parent = ? AND "after" = ?', (target, source, after))

    def withdraw(self, reply: StoredReply, branch: int, echo: Sequence[tuple[bytes, Raw, Item]]) -> None:
        """Make room for the echo of a reply to the branch, whose items are each given with their hash.

        The index can give up an original only at great cost. So one that it has read is overwritten with its echo
        where the index stays true, and is otherwise left, out of any reach, for the next `bili forget` or `prune`.
        """
        entries = (_DELETE_REPLY, (reply.branch, reply.position))
        originals = (_DELETE_UNREAD, ([entry.original for entry in reply.entries],))
        deleted = {row for (row,) in self.database.together(entries, originals)}
        if reply.branch != branch:
            self._rows("UPDATE delegations SET parent = ? WHERE parent = ?", (branch, reply.branch))
            self._rows("DELETE FROM layouts WHERE branch = ?", (reply.branch,))
            self._rows("DELETE FROM branches WHERE id = ?", (reply.branch,))
        for entry, (item_hash, raw, item) in zip(reply.entries, echo, strict=False):
            if len(echo) == len(reply.entries) and entry.original not in deleted and kinds_hash(item) == entry.key:
                data = shrink(self.database.denylist.clean_json(raw))
                self._rows(_OVERWRITE, {"digest": item_hash, "data": data, "original": entry.original})
