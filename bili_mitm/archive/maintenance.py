"""What the processes that share a database note for each other about deleting, pruning and copying."""

import time
from collections.abc import Collection
from typing import NamedTuple

from bili_mitm.archive.database import Database

_NOTE = """
INSERT INTO maintenance (job, time, detail) VALUES (?, ?, ?)
ON CONFLICT (job) DO UPDATE SET time = excluded.time, detail = excluded.detail
"""
_HOLD = """
INSERT INTO holds (conversation, until)
SELECT DISTINCT conversation, ? FROM branches WHERE conversation IN ? OR id IN ? ORDER BY 1
ON CONFLICT (conversation) DO UPDATE SET until = excluded.until
"""


class Note(NamedTuple):
    time: float
    detail: str


class Job:
    """The last note about one kind of work on an archive."""

    def __init__(self, database: Database, name: str) -> None:
        self._rows, self._name = database.rows, name

    def last(self) -> Note | None:
        rows = self._rows("SELECT time, detail FROM maintenance WHERE job = ?", (self._name,))
        return Note(*rows[0]) if rows else None

    def note(self, detail: str = "") -> None:
        self._rows(_NOTE, (self._name, time.time(), detail))

    def claim(self, every_seconds: float) -> bool:
        """True for only one of the processes that ask within so many seconds."""
        claiming = f"{_NOTE} WHERE abs(excluded.time - maintenance.time) >= ? RETURNING 1"
        return bool(self._rows(claiming, (self._name, time.time(), "", every_seconds)))

    def clear(self) -> None:
        self._rows("DELETE FROM maintenance WHERE job = ?", (self._name,))


def hold(database: Database, conversations: Collection[str], branches: Collection[int], seconds: float) -> None:
    """Keep these conversations, and those of these branches, from every proxy's retention for so long."""
    database.rows(_HOLD, (time.time() + seconds, list(conversations), list(branches)))


def held(database: Database) -> set[str]:
    return {name for (name,) in database.rows("SELECT conversation FROM holds WHERE until > ?", (time.time(),))}
