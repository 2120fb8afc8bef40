"""What project memory can reach: each conversation of one project as it now stands, with its subagents.

It never leaves the project's own branches. So it has neither the attached past of one of them that lies in another
project, nor what is left of a forgotten conversation for the sake of its forks.
"""

from bili_mitm.archive.memory import IS_CURRENT
from bili_mitm.archive.schema import FORGOTTEN, NO_LIMIT
from bili_mitm.archive.store import Lineage, Store
from bili_mitm.archive.subagents import subagents
from bili_mitm.search.index import Coverage
from bili_mitm.search.reach import EVERY_REF, Reach

AT_ONCE = 8  # conversations or branches in one step
_STATES = f"""
SELECT branches.id, sequence, updated, tip FROM conversations CROSS JOIN branches
WHERE conversation = conversations.id AND repository = ? AND updated != {FORGOTTEN} AND NOT side
"""
# Of a conversation's branches, the head comes last. Most have neither ancestors nor subagents to be looked up.
_HEADS = f"""
SELECT conversation, branches.id, parent IS NULL AND NOT EXISTS (SELECT 1 FROM delegations WHERE parent = branches.id)
FROM conversations CROSS JOIN branches
WHERE conversation = conversations.id AND conversations.id IN ? AND parent_session_id = '' AND {IS_CURRENT}
ORDER BY sequence, branches.id
"""
# Those whose reach may change with a conversation's: any that go by its id or, for a subagent, by an ancestor's.
_AFFECTED = """
WITH RECURSIVE affected(id, session_id, parent_session_id) AS (
    SELECT id, session_id, parent_session_id FROM conversations WHERE id IN ? UNION
    SELECT other.id, other.session_id, other.parent_session_id FROM affected CROSS JOIN conversations AS other
    WHERE other.session_id IN (nullif(affected.session_id, ''), nullif(affected.parent_session_id, ''))
) SELECT id FROM affected
"""


class ProjectReach:
    """It is kept between searches, and reads again only the conversations that have changed."""

    def __init__(self, store: Store, repository: str, removals: dict[int, int]) -> None:
        self.store, self.repository, self._rows = store, repository, store.database.rows
        self.coverage = Coverage(Reach(store.database, EVERY_REF), removals)
        self._states: set[tuple[int, int, float, int]] = set()
        self._owners: dict[int, str] = {}  # the conversation of each of the project's branches
        self._families: dict[str, Lineage] = {}  # each conversation's branches, and those of its subagents
        self._changed: set[str] = set()
        self._stale: set[str] = set()
        self._unread: set[int] = set()

    def refresh(self) -> bool:
        """Note what has changed since the last time. False if something was forgotten, which needs a new reach."""
        states = set(self._rows(_STATES, (self.repository,)))
        changed = {branch for branch, *_ in states - self._states}
        if not changed.issuperset(branch for branch, *_ in self._states - states):
            return False
        self._states = states
        self._owners |= self.store.owners(changed - self._owners.keys())
        self._changed.update(filter(None, map(self._owners.get, changed)))
        self.coverage.reach.read_blocks()
        return True

    def advance(self) -> bool:
        """Take in a little of what has changed. Returns whether there was anything to do."""
        if self._changed:
            self._stale.update(other for (other,) in self._rows(_AFFECTED, (_some(self._changed),)))
        elif self._stale:
            conversations = _some(self._stale)
            heads = {conversation: (head, alone) for conversation, head, alone in self._rows(_HEADS, (conversations,))}
            for conversation in conversations:
                head, alone = heads.get(conversation, (0, False))
                self._families[conversation] = self._family(head, alone=alone) if head in self._owners else []
                self._unread.update(dict(self._families[conversation]))
            if not self._stale:
                self._unread |= self.coverage.reach.limit_to(b for family in self._families.values() for b in family)
        elif self._unread:
            self.coverage.reach.read(_some(self._unread))
        else:
            return False
        return True

    def _family(self, head: int, *, alone: bool) -> Lineage:
        if alone:
            return [(head, NO_LIMIT)]
        lineage = self.store.lineage(head)
        family = [lineage, *subagents(self.store.database, lineage).values()]
        return [(branch, limit) for own in family for branch, limit in own if branch in self._owners]

    def lineage_of(self, conversation: str) -> Lineage:
        """Those of a conversation's branches that are within reach."""
        limits = self.coverage.reach.limits.items()
        return sorted(((b, limit) for b, limit in limits if self._owners[b] == conversation), reverse=True)


def _some[T](waiting: set[T]) -> list[T]:
    return [waiting.pop() for _ in range(min(AT_ONCE, len(waiting)))]
