"""The migration from format 1, which bili 0.1.0 wrote, to format 2.

Besides adding tables, it closes the ways in which format 1 let a model reach too much, as far as the stored data tells.
A damaged row is left as it is, so that all the others still open.
"""

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import reduce
from hashlib import sha256
from itertools import groupby, takewhile
from operator import getitem
from typing import Any

from msgspec import Struct, structs

from bili_mitm import printable
from bili_mitm.archive.database import expand, pack, shrink, unpack
from bili_mitm.archive.sqlite import fulltext
from bili_mitm.archive.views import UNREADABLE
from bili_mitm.folding.layout import Block, Topic
from bili_mitm.items import Item, Kind, Role
from bili_mitm.projects import repository_of
from bili_mitm.wires import WIRES, rawjson

type Rows = Callable[[str, Sequence[object]], list[Any]]
"""Runs a statement with its parameters."""

revision, down_revision = "2", "1"

SMALL_TALK_REPLIES, SMALL_TALK_ITEMS = 2, 32  # so many, with no call among them, may open any two conversations
TABLES = """
ALTER TABLE conversations RENAME hint TO session_id;
ALTER TABLE conversations RENAME parent_hint TO parent_session_id;
DROP INDEX ix_conversations_hint;
CREATE INDEX ix_conversations_session_id ON conversations (session_id);
ALTER TABLE branches ADD started INTEGER NOT NULL DEFAULT 0;
ALTER TABLE branches ADD sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE entries ADD sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE entries ADD echo INTEGER NOT NULL DEFAULT 0;
ALTER TABLE handoffs ADD ref INTEGER NOT NULL DEFAULT 4611686018427387904;
ALTER TABLE orders ADD outcome TEXT NOT NULL DEFAULT '';
ALTER TABLE conversations ADD repository TEXT NOT NULL DEFAULT '';
ALTER TABLE conversations ADD log TEXT NOT NULL DEFAULT '';
CREATE INDEX ix_conversations_repository ON conversations (repository);
CREATE INDEX ix_conversations_log ON conversations (log);
CREATE TABLE attachments (
    branch INTEGER NOT NULL REFERENCES branches (id), attached INTEGER NOT NULL REFERENCES branches (id),
    ref INTEGER NOT NULL, PRIMARY KEY (branch, attached)
);
CREATE TABLE memory_switches (repository TEXT NOT NULL PRIMARY KEY, enabled BOOLEAN NOT NULL);
CREATE INDEX ix_branches_parent ON branches (parent);
CREATE INDEX ix_branches_sequence ON branches (sequence);
CREATE TABLE delegations (
    subagent TEXT NOT NULL REFERENCES conversations (id), ref INTEGER NOT NULL,
    parent INTEGER NOT NULL REFERENCES branches (id), "after" INTEGER NOT NULL, PRIMARY KEY (subagent, ref)
);
CREATE INDEX ix_delegations_parent ON delegations (parent);
CREATE TABLE denylist (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, data BLOB NOT NULL);
CREATE TABLE index_shards (id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, passages INTEGER NOT NULL);
CREATE TABLE index_sources (
    source INTEGER NOT NULL PRIMARY KEY, shard INTEGER, passages INTEGER NOT NULL DEFAULT 0,
    complete BOOLEAN NOT NULL DEFAULT 0, revision INTEGER NOT NULL DEFAULT 0, tools TEXT NOT NULL DEFAULT '{}'
);
CREATE INDEX ix_index_sources_shard ON index_sources (shard);
CREATE INDEX ix_index_sources_complete ON index_sources (complete);
DROP TABLE indexed;
DROP TABLE answered
"""
# Format 1 knows order only by the clock, so microseconds become the first sequences. Within a branch they never fall.
SEQUENCES = """
UPDATE entries SET sequence = timed.sequence FROM (
    SELECT branch, position, CAST(max(time) OVER (PARTITION BY branch ORDER BY position) * 1e6 AS INTEGER) AS sequence
    FROM entries
) AS timed WHERE entries.branch = timed.branch AND entries.position = timed.position;
UPDATE branches SET (started, sequence) = (
    SELECT coalesce(min(sequence), CAST(updated * 1e6 AS INTEGER)),
    max(coalesce(max(sequence), 0), CAST(updated * 1e6 AS INTEGER)) FROM entries WHERE branch = branches.id
)
"""

# A subagent belonged to the first conversation that went by its parent's id, a launched agent's before any other.
SUBAGENTS = """
WITH chosen AS (SELECT * FROM conversations WHERE id IN ?)
SELECT sub.id, parent.id, (SELECT min(started) FROM branches WHERE conversation = sub.id)
FROM chosen AS sub JOIN chosen AS parent ON parent.id = (
    SELECT conversation FROM chosen JOIN branches ON conversation = chosen.id
    WHERE session_id = sub.parent_session_id AND NOT side ORDER BY agent = '', branches.id LIMIT 1
) WHERE sub.parent_session_id != '' AND sub.id != parent.id AND (sub.agent != '' OR parent.agent = '')
"""
LATEST_ENTRY = """
SELECT branch, ref FROM entries JOIN branches ON id = branch WHERE conversation = ? AND NOT side
ORDER BY CASE WHEN entries.sequence <= ? THEN entries.sequence ELSE -entries.sequence END DESC, ref DESC LIMIT 1
"""
FIRST_ORIGINALS = """
SELECT original FROM branches JOIN entries ON branch = id WHERE conversation = ? ORDER BY id, position LIMIT 32
"""
SHORT_FORKS = """
SELECT child.id, child.shared FROM branches AS child JOIN branches AS parent ON parent.id = child.parent
WHERE child.conversation != parent.conversation AND child.shared BETWEEN 1 AND ? ORDER BY child.id
"""
SHARED_ENTRIES = """
WITH RECURSIVE lineage(branch, length) AS (
    SELECT parent, shared FROM branches WHERE id = ? UNION ALL
    SELECT parent, min(length, shared) FROM lineage JOIN branches ON id = branch WHERE shared > 0
) SELECT entries.branch, position, original FROM lineage JOIN entries USING (branch) WHERE position < length
ORDER BY position
"""
COPY_ENTRY = """
INSERT INTO entries (branch, original, position, ref, key, chain, tokens, rounds, time, sequence, echo)
SELECT ?, ?, position, ref, key, chain, tokens, 0, time, sequence, 0 FROM entries WHERE branch = ? AND position = ?
"""
# A summary of only part of a branch was noted as one of the whole. Its request is the last side branch to have parted
# from that branch before the history began anew.
PARTIAL_SUMMARIES = """
SELECT DISTINCT handoffs.branch, child.id, side.shared FROM handoffs
LEFT JOIN branches AS child ON child.parent = handoffs.branch AND child.shared = 0 AND NOT child.side
JOIN branches AS side ON side.id = (
    SELECT max(id) FROM branches WHERE parent = handoffs.branch AND side AND (child.id IS NULL OR id < child.id)
) WHERE side.shared > 0
"""


def upgrade() -> None:
    """Format 1 was only ever a SQLite file."""
    from alembic import context  # here, since a capsule's import needs `link_subagents` alone

    rows = context.config.attributes["rows"]
    for statement in f"{TABLES};{SEQUENCES}".split(";"):
        rows(statement, ())
    for table in ("passages", "digests"):  # the index fills anew, by itself
        fulltext.drop_table(rows, table)
    link_subagents(rows, [conversation for (conversation,) in rows("SELECT id FROM conversations", ())])
    _date_digests(rows)
    _end_compacted_branches(rows)
    _part_chance_forks(rows)
    for (project,) in rows("SELECT DISTINCT project FROM conversations", ()):
        rows("UPDATE conversations SET repository = ? WHERE project = ?", (repository_of(project), project))
    _retitle(rows)


def link_subagents(rows: Rows, conversations: Collection[str]) -> None:
    """Tie each subagent among these to the point that its parent had come to when it began."""
    for subagent, parent, started in rows(SUBAGENTS, (list(conversations),)):
        for branch, ref in rows(LATEST_ENTRY, (parent, started)):
            rows("INSERT INTO delegations VALUES (?, 0, ?, ?) ON CONFLICT DO NOTHING", (subagent, branch, ref))


def _retitle(rows: Rows) -> None:
    """A title was the start of the first prompt, even where that was an agent's wrapper."""
    for conversation, old in rows("SELECT id, title FROM conversations", ()):
        with suppress(*UNREADABLE):
            if printable.title(old) != old or old.startswith(("<", "# ")):
                items = (_original(rows, original) for (original,) in rows(FIRST_ORIGINALS, (conversation,)))
                title = printable.title_among(WIRES[wire].item(raw) for wire, raw in items)
                rows("UPDATE conversations SET title = ? WHERE id = ?", (title or old, conversation))


def _date_digests(rows: Rows) -> None:
    """The writer of a digest had seen the history that its block was first sent with."""
    dated: set[int] = set()
    for layout, branch, length in rows("SELECT id, branch, length FROM layouts ORDER BY id", ()):
        with suppress(*UNREADABLE):
            for row in set(_layout_blocks(rows, layout)) - dated:
                dated.add(row)
                for (seen,) in rows("SELECT ref FROM entries WHERE branch = ? AND position = ?", (branch, length - 1)):
                    _date_block(rows, row, seen)


def _date_block(rows: Rows, row: int, seen_ref: int) -> None:
    [(data,)] = rows("SELECT data FROM blocks WHERE id = ?", (row,))
    block = unpack(data, Block)
    if any(note.topic is Topic.DIGEST for note in block.notes):
        notes = (structs.replace(n, seen_ref=seen_ref) if n.topic is Topic.DIGEST else n for n in block.notes)
        rows("UPDATE blocks SET data = ? WHERE id = ?", (pack(structs.replace(block, notes=tuple(notes))), row))


class _LayoutBlocks(Struct):
    blocks: list[int]


def _layout_blocks(rows: Rows, layout: int) -> list[int]:
    return unpack(rows("SELECT data FROM layouts WHERE id = ?", (layout,))[0][0], _LayoutBlocks).blocks


def _end_compacted_branches(rows: Rows) -> None:
    """A history that began anew goes on from what was summarised and what it kept, not from what was abandoned."""
    for branch, child, summarised in rows(PARTIAL_SUMMARIES, ()):
        query = "SELECT ref, key FROM entries WHERE branch = ? AND position >= ? ORDER BY position"
        if not (later := rows(query, (branch, summarised))):
            continue
        keys = {key for (key,) in rows("SELECT key FROM entries WHERE branch = ?", (child,))}
        kept = len(list(takewhile(keys.__contains__, (key for _, key in later))))
        rows("UPDATE handoffs SET ref = min(ref, ?) WHERE branch = ?", (later[0][0] - 1, branch))
        if kept < len(later):
            rows("UPDATE branches SET fork_ref = ? WHERE id = ?", (later[kept][0] - 1, child))


def _part_chance_forks(rows: Rows) -> None:
    """A conversation that shares only small talk with its parent gets its own copy of that, and no parent."""
    for branch, length in rows(SHORT_FORKS, (SMALL_TALK_ITEMS,)):
        with suppress(*UNREADABLE):
            _part_if_by_chance(rows, branch, length)


def _part_if_by_chance(rows: Rows, branch: int, length: int) -> None:
    shared = [(holder, at, *_original(rows, original)) for holder, at, original in rows(SHARED_ENTRIES, (branch,))]
    items = [WIRES[wire].item(raw) for _, _, wire, raw in shared]
    replies = sum(role is Role.ASSISTANT for role, _ in groupby(item.role for item in items))
    [(first_layout,)] = rows("SELECT min(id) FROM layouts WHERE branch = ?", (branch,))
    if replies > SMALL_TALK_REPLIES or any(item.of(Kind.CALL) for item in items) or len(shared) < length:
        return
    if _follows_summary(rows, items) or (first_layout and _layout_blocks(rows, first_layout)):
        return
    for (holder, position, wire, raw), item in zip(shared, items, strict=True):
        rows(COPY_ENTRY, (branch, _stored(rows, wire, _without_context(wire, raw, item)), holder, position))
    rows("UPDATE branches SET parent = NULL, fork_ref = 0, shared = 0 WHERE id = ?", (branch,))


def _follows_summary(rows: Rows, items: list[Item]) -> bool:
    """A fork of a history that was just compacted shares the summary, which is no small talk."""
    text = "".join("".join(part.text.split()) for item in items for part in item.parts)
    return bool(rows("SELECT 1 FROM handoffs WHERE length(ending) >= 40 AND instr(?, ending)", (text,)))


def _without_context(wire: str, raw: bytes, item: Item) -> bytes:
    """The standing context in a shared item was the other conversation's, so it is emptied where that is safe."""
    if not (context := [part for part in item.of(Kind.CONTEXT) if part.path]):
        return raw
    document = rawjson.load(raw)
    for part in context:
        reduce(getitem, part.path[:-1], document)[part.path[-1]] = ""
    emptied = rawjson.dump(document)
    return emptied if _said(WIRES[wire].item(emptied)) == _said(item) else raw


def _said(item: Item) -> list[str]:
    return [part.text for part in item.parts if part.kind is not Kind.CONTEXT and part.text]


def _original(rows: Rows, original: int) -> tuple[str, bytes]:
    [(wire, data, bases)] = rows("SELECT wire, data, bases FROM originals WHERE id = ?", (original,))
    return wire, expand(data, b"".join(_original(rows, base)[1] for base in json.loads(bases or "[]")))


def _stored(rows: Rows, wire: str, raw: bytes) -> int:
    item_hash = sha256(raw).digest()
    rows("INSERT OR IGNORE INTO originals (wire, digest, data) VALUES (?, ?, ?)", (wire, item_hash, shrink(raw)))
    return int(rows("SELECT id FROM originals WHERE digest = ?", (item_hash,))[0][0])
