"""The list of conversations, and where each stood at each of its rounds."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from sqlalchemy import func, select

from bili_mitm.archive.database import Database
from bili_mitm.archive.schema import FORGOTTEN, branches, conversations, samples, usage
from bili_mitm.archive.selection import Selection
from bili_mitm.archive.sql import among
from bili_mitm.archive.store import Store
from bili_mitm.errors import BiliError

_LIVING = f"FROM branches WHERE id = ? AND updated != {FORGOTTEN}"
_NOTE = f"""
INSERT INTO usage (history, input, course, conversation) SELECT ?, ?, ?, conversation {_LIVING}
ON CONFLICT (conversation) DO UPDATE SET history = excluded.history, input = excluded.input, course = excluded.course
"""
_SAMPLE = f"""
INSERT INTO samples (time, history, view, cached, block, conversation) SELECT ?, ?, ?, ?, ?, conversation {_LIVING}
"""
_CHILD, _PARENT = branches.alias(), branches.alias()
_FORK_OF = (
    select(func.min(_PARENT.c.conversation))
    .where(_CHILD.c.conversation == conversations.c.id, _PARENT.c.id == _CHILD.c.parent)
    .where(_PARENT.c.conversation != conversations.c.id, _PARENT.c.updated != FORGOTTEN)
    .correlate(conversations)
    .label("fork_of")
)
_STAMP = """
SELECT count(*), sum(sequence * 1.0), sum(updated), (SELECT sum(id) FROM orders WHERE {0}),
(SELECT max(updated{1}) FROM spending WHERE {0}),
(SELECT max(id{1}) FROM layouts WHERE branch IN (SELECT id FROM branches WHERE {0})) FROM branches WHERE {0}
"""


class Sample(NamedTuple):
    """One round, in the provider's tokens."""

    time: int
    history: int
    view: int
    cached: int
    block: int


class Course(msgspec.Struct, frozen=True):
    """How the conversation would have gone without bili. Sizes are in bili's estimated tokens."""

    model: str = ""
    estimate: int = 0  # of the client's history
    dropped: int = 0  # what the agent alone would not hold: all that it had compacted, and calls to bili's tools
    dropped_at: int = 0  # the history's size when that last grew
    hits: bool = False  # the provider has reported a cache hit
    preamble: int = 0  # the system prompt and tools beside the messages, for the page; in the provider's tokens


@dataclass(frozen=True)
class Summary:
    id: str
    agent: str
    project: str
    title: str
    subagent: bool
    updated: float
    items: int
    blocks: int
    history_tokens: int  # of the last request
    view_tokens: int
    repository: str  # the same for all of a project's worktrees
    fork_of: str  # the conversation that it was forked from, or that was attached to it


class Ledger:
    def __init__(self, database: Database, store: Store) -> None:
        self.run, self._rows, self.store = database.run, database.rows, store

    def note(self, branch: int, sample: Sample, course: Course) -> None:
        """For the branch's conversation, unless that has been forgotten."""
        last = (sample.history, sample.view, msgspec.json.encode(course).decode())
        self.store.database.together((_NOTE, (*last, branch)), (_SAMPLE, (*sample, branch)))

    def samples(self, conversation: str) -> list[Sample]:
        query = select(*(samples.c[name] for name in Sample._fields)).where(samples.c.conversation == conversation)
        return list(map(Sample._make, self.run(query.order_by(samples.c.id)).all()))

    def course(self, conversation: str) -> Course:
        rows = self._rows("SELECT course FROM usage WHERE conversation = ?", (conversation,))
        return msgspec.json.decode(rows[0][0], type=Course) if rows else Course()

    def conversations(
        self, limit: int | None = None, *, only: str | None = None, selection: Selection | None = None
    ) -> list[Summary]:
        """Newest first."""
        updated = func.max(branches.c.updated).label("updated")
        query = select(conversations, updated, usage.c.history, usage.c.input, _FORK_OF)
        query = query.where(conversations.c.id.in_(selection.active_ids())) if selection else query
        query = query.select_from(conversations.join(branches).outerjoin(usage))
        query = query.group_by(conversations.c.id, usage.c.conversation)
        query = (query.where(conversations.c.id == only) if only else query).having(updated != FORGOTTEN)
        return [
            Summary(
                id=row.id,
                agent=row.agent or row.wire,
                project=row.project,
                title=row.title,
                subagent=bool(row.parent_session_id),
                updated=row.updated,
                items=row.last_ref,
                blocks=row.last_block,
                history_tokens=row.history or 0,
                view_tokens=row.input or 0,
                repository=row.repository or row.project,
                fork_of=row.fork_of or "",
            )
            for row in self.run(query.order_by(func.max(branches.c.sequence).desc(), updated.desc()).limit(limit)).all()
        ]

    def stamp(self, conversation: str | None = None) -> str:
        """Changes whenever this conversation does or, without one, whenever any does."""
        chosen = "conversation = :conversation" if conversation else "TRUE"
        unindexed = " + 0" if conversation else ""  # or PostgreSQL may go through all rows from the newest
        [row] = self._rows(_STAMP.format(chosen, unindexed), {"conversation": conversation})
        return " ".join(map(str, row))

    def titles(self, names: list[str]) -> dict[str, str]:
        query = select(conversations.c.id, conversations.c.title).where(among(conversations.c.id, names))
        return {row.id: row.title for row in self.run(query)}

    def head(self, prefix: str) -> int:
        """The newest branch of the conversation whose id begins so or, failing that, whose id in the agent this is."""
        prefix = prefix.encode(errors="replace").decode()  # an argument can hold bytes that are not UTF-8
        named = branches.c.conversation.startswith(prefix.lower(), autoescape=True)
        query = select(branches.c.id, branches.c.conversation).where(named, branches.c.updated != FORGOTTEN)
        rows = self.run(query.order_by(branches.c.side, branches.c.sequence.desc())).all()
        if not rows and (current := self.store.current_of_session(prefix)):
            return current
        if not rows:
            raise BiliError(f"no conversation has the id {prefix!r}. `bili sessions` lists them.")
        if len({row.conversation for row in rows}) > 1:
            raise BiliError(f"several conversations have an id that begins with {prefix!r}. Give more of it.")
        return int(rows[0].id)
