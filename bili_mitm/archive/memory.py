"""The ways from one conversation to another that the user has opened: project memory, and attachments."""

from collections.abc import Iterable
from typing import NamedTuple

from bili_mitm.archive.schema import FORGOTTEN
from bili_mitm.archive.store import Lineage, Store

NOTICE = "<bili-memory>"  # begins what a new conversation is told of the others

# A rewind to the first prompt begins a new conversation under the agent's same id, and abandons the old one. Aider
# has no ids: what it goes by is shared by all the chats of one run.
IS_CURRENT = f"""
updated != {FORGOTTEN} AND NOT side AND (session_id = '' OR agent = 'aider' OR NOT EXISTS (
    SELECT 1 FROM conversations AS other CROSS JOIN branches AS later
    WHERE later.conversation = other.id AND other.session_id = conversations.session_id
    AND other.id != conversations.id AND other.wire = conversations.wire
    AND other.repository = conversations.repository AND NOT later.side AND later.sequence > branches.sequence
))
"""
# Where to look for a project's newest branches: among the archive's newest, which is quick, or else among its own.
_CANDIDATES = (
    "SELECT id FROM branches ORDER BY sequence DESC, updated DESC LIMIT 100",
    """SELECT own.id FROM conversations AS main CROSS JOIN branches AS own WHERE own.conversation = main.id
    AND main.repository = :repository AND main.parent_session_id = '' AND NOT own.side
    ORDER BY own.sequence DESC, own.updated DESC LIMIT 200""",
)
_RECENT = f"""
SELECT branches.id, conversation, CASE agent WHEN '' THEN wire ELSE agent END, title, updated
FROM branches CROSS JOIN conversations WHERE conversations.id = conversation AND branches.id IN ({{}})
AND repository = :repository AND parent_session_id = '' AND conversation != :but AND {IS_CURRENT}
AND (fork_ref > 0 OR EXISTS (SELECT 1 FROM entries WHERE branch = branches.id AND position > 0))
ORDER BY sequence DESC, updated DESC
"""
_DROP_ABANDONED = f"""
WITH going AS (SELECT * FROM conversations WHERE id IN ?)
UPDATE conversations SET repository = ''
WHERE (session_id, wire, repository) IN (SELECT session_id, wire, repository FROM going WHERE session_id != '')
AND NOT EXISTS (SELECT 1 FROM branches WHERE conversation = conversations.id AND {IS_CURRENT})
"""
_SET_SWITCH = """
INSERT INTO memory_switches VALUES (?, ?) ON CONFLICT (repository) DO UPDATE SET enabled = excluded.enabled
"""
_ATTACH = "INSERT INTO attachments VALUES (?, ?, ?) ON CONFLICT (branch, attached) DO UPDATE SET ref = excluded.ref"
_ATTACHED = """
SELECT attached, ref FROM attachments JOIN branches ON id = attached
WHERE branch IN ? AND updated != ? ORDER BY attached
"""


class Recent(NamedTuple):
    branch: int
    conversation: str
    agent: str
    title: str
    updated: float


class Memory:
    def __init__(self, store: Store) -> None:
        self.store, self._rows = store, store.database.rows

    def switch(self, repository: str) -> bool | None:
        """What `bili memory` has set for a project, if anything."""
        rows = self._rows("SELECT enabled FROM memory_switches WHERE repository = ?", (repository,))
        return bool(rows[0][0]) if rows else None

    def is_on_anywhere(self) -> bool:
        return bool(self._rows("SELECT 1 FROM memory_switches WHERE enabled LIMIT 1"))

    def set_switch(self, repository: str, *, enabled: bool) -> None:
        with self.store.database.writing():
            self._rows(_SET_SWITCH, (repository, enabled))

    def recalled_by(self, conversation: str, *, by_default: bool) -> str:
        """The conversation's project if its memory is on, and else nothing."""
        repository = self.store.repository(conversation)
        switch = self.switch(repository)
        return repository if (by_default if switch is None else switch) else ""

    def size(self, repository: str) -> int:
        """How many conversations a project has, without subagents."""
        query = "SELECT count(*) FROM conversations WHERE repository = ? AND parent_session_id = ''"
        return int(self._rows(query, (repository,))[0][0])

    def recent(self, repository: str, most: int, but: str = "") -> list[Recent]:
        """A project's newest conversations that got beyond their first message, without subagents."""
        found: dict[str, Recent] = {}
        for candidates in _CANDIDATES:
            if len(found) < most:
                rows = self._rows(_RECENT.format(candidates), {"repository": repository, "but": but})
                for one in map(Recent._make, rows):
                    found.setdefault(one.conversation, one)
        return list(found.values())[:most]

    def drop_abandoned_by(self, conversations: list[str]) -> None:
        """Take out of their projects those that these have replaced, which would seem current once these are gone."""
        self._rows(_DROP_ABANDONED, (conversations,))

    def attach(self, branch: int, others: Iterable[int]) -> None:
        """Let a branch reach these others, as they are now."""
        for other in others:
            with self.store.database.writing():
                self._rows(_ATTACH, (branch, other, self.store.newest_ref(other)))

    def attached(self, lineage: Lineage) -> list[Lineage]:
        """Those that were attached to any of its branches, and are not forgotten."""
        rows = self._rows(_ATTACHED, (list(dict(lineage)), FORGOTTEN))
        return [[(branch, min(reach, ref)) for branch, reach in self.store.lineage(head)] for head, ref in rows]
