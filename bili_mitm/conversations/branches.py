"""The branches in use, cached over the archive. Other processes write to it too, so each use checks a branch's head."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from bili_mitm.archive import Archive
from bili_mitm.archive.database import pack
from bili_mitm.archive.heads import Head
from bili_mitm.archive.store import NO_LIMIT, Entry
from bili_mitm.caching import Cache
from bili_mitm.conversations.state import Change, Changes, Lesson, State, unpacked
from bili_mitm.errors import ForgottenError
from bili_mitm.folding.layout import Layout
from bili_mitm.items import Outline, hashed

FORGOTTEN = "the conversation has just been forgotten"
BRANCH_BYTES, ENTRY_BYTES, BLOCK_BYTES_A_TOKEN = 5000, 300, 30  # of memory


class Version(NamedTuple):
    """The state of a branch that a layout was planned for."""

    layout: int  # the row of its newest layout
    length: int  # of its history


@dataclass
class Branch:
    """One line of a conversation: its stored history and layout, and what its requests have taught bili."""

    head: Head  # as it was last read or written
    entries: list[Entry] = field(default_factory=list)  # never changed in place, since earlier requests may hold it
    keys: list[int] = field(default_factory=list)  # of the items as the client last sent them
    layout: Layout = field(default_factory=Layout)
    block_rows: dict[int, int] = field(default_factory=dict)
    state: State = field(default_factory=State)
    changes: Changes = field(default_factory=dict)

    @property
    def id(self) -> int:
        return self.head.id

    @property
    def conversation(self) -> str:
        return self.head.conversation

    @property
    def wire(self) -> str:
        return self.head.wire

    @property
    def session_id(self) -> str:
        return self.head.session_id

    @property
    def tip(self) -> int:
        return self.entries[-1].chain if self.entries else 0

    @property
    def version(self) -> Version:
        return Version(self.head.layout, len(self.entries))

    @property
    def memory(self) -> int:
        blocks = sum(block.tokens for block in self.layout.blocks) + self.layout.working_tokens
        return BRANCH_BYTES + ENTRY_BYTES * len(self.entries) + BLOCK_BYTES_A_TOKEN * blocks

    def extend(self, new: list[Entry]) -> None:
        self.entries = self.entries + new
        self.keys += [entry.key for entry in new]

    def change(self, changes: Changes) -> None:
        if changes:
            self.entries, self.changes = self.entries.copy(), {**self.changes, **changes}
        for at, (key, tokens) in changes.items():
            entry, self.keys[at] = self.entries[at], key
            if tokens is not None:
                self.entries[at] = structs.replace(entry, tokens=tokens, blanked=key != entry.key)


def chains(outlines: Sequence[Outline], chain: int = 0) -> list[int]:
    return [chain := hashed(chain, outline.alias) for outline in outlines]


def place_of(wire: str, entries: Sequence[Entry]) -> int:
    """Names a history by its content, so that a fork finds the hidden rounds that followed it."""
    return hashed(wire, entries[0].key, entries[-1].key, entries[-1].chain)


class Branches:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self._cache = Cache[int, Branch](lambda branch: branch.memory)

    def get(self, branch: int) -> Branch:
        """As the archive has it now. Raises ForgottenError."""
        if not (head := self.archive.heads.of(branch)):
            self._cache.discard(branch)
            raise ForgottenError(FORGOTTEN)
        return self.at(head)

    def at(self, head: Head) -> Branch:
        """The branch with this head. Only what the cached one lacks is read."""
        database = self.archive.database
        # Reading the head may be what has shown that the server crashed. It gives the ids of lost rows out again.
        cached = None if database.shared and database.moved() else self._cache.get(head.id)
        if cached and cached.head == head:
            return cached
        new = self._entries_after(cached, head) if cached else None
        if not cached or new is None:
            cached = Branch(head._replace(layout=-1, state=None, changes=None))
            new = self.archive.store.history(head.id)
        is_new_layout = head.layout != cached.head.layout
        layout = self.archive.views.layout(head.id, NO_LIMIT) if is_new_layout else (cached.layout, cached.block_rows)
        with self.changing(cached) as branch:
            branch.layout, branch.block_rows = layout
            branch.extend(new)
            if head.changes != branch.head.changes:
                changes = unpacked(head.changes, dict[int, Change])
                branch.change({at: change for at, change in changes.items() if at < len(branch.entries)})
            if head.state != branch.head.state:
                branch.state = unpacked(head.state, State)
            branch.head = head._replace(tip=branch.tip)  # its entries were read later, and may have come further
        return branch

    def _entries_after(self, cached: Branch, head: Head) -> list[Entry] | None:
        """Those that another process has added; None if it has cut the history."""
        if head.tip == cached.tip:
            return []
        since = self.archive.store.entries_from(head.id, len(cached.entries) - 1)
        return since[1:] if since and cached.entries and since[0].ref == cached.entries[-1].ref else None

    def clear(self) -> None:
        for branch in self._cache.values():
            self._cache.discard(branch.id)

    @contextmanager
    def changing(self, branch: Branch) -> Iterator[Branch]:
        """Within this, a branch is brought up to what the archive has committed. It is then cached at its new size."""
        self._cache.discard(branch.id)
        yield branch
        self._cache.put(branch.id, branch)

    @contextmanager
    def writing(self, branch: Branch | None) -> Iterator[None]:
        """A transaction that adds to a branch, and so must not bring back any of a forgotten one."""
        with self.archive.writing():
            if branch and not self.archive.store.exists(branch.id, branch.tip):
                raise ForgottenError(FORGOTTEN)
            yield

    def accepted(self, branch: Branch) -> Layout | None:
        """The last layout that the provider took, unless a secret has been removed from it since."""
        layout: Layout | None = branch.layout
        if (row := branch.state.accepted) != branch.head.layout:
            layout = self.archive.views.layout_in(branch.id, row) if row else None
        return layout if layout and not layout.redacted else None

    def learn(self, branch: Branch, lesson: Lesson) -> None:
        """Store a change of the branch's state, on top of any that someone else has stored."""
        heads, stored = self.archive.heads, branch.head.state
        state = branch.state = lesson.applied_to(branch.state)
        with self.archive.writing():
            while not heads.swap_state(branch.id, stored, packed := pack(state)):
                if not (head := heads.of(branch.id)):
                    return
                stored, state = head.state, lesson.applied_to(unpacked(head.state, State))
        branch.state, branch.head = state, branch.head._replace(state=packed)

    def claim_summary(self, branch_id: int, expected: Version) -> tuple[Branch, bool]:
        """Become the branch's one summary request under way, unless the branch has changed since `expected`."""
        with self.archive.writing():
            branch = self.get(branch_id)
            if is_free := branch.version == expected and not branch.state.is_summarising(branch.head.clock):
                self.learn(branch, Lesson({"summarising_since": branch.head.clock}))
        return branch, is_free

    def swap_layout(self, branch_id: int, layout: Layout, expected: Version) -> tuple[Branch, bool]:
        """Store a layout unless the branch has changed since `expected`. Returns the branch, and whether it was stored.

        Raises ForgottenError.
        """
        branch = self._cache.get(branch_id)
        if branch and branch.version == expected and layout == branch.layout:
            return branch, True
        with self.archive.writing():
            branch = self.get(branch_id)
            if branch.head.forgotten:
                raise ForgottenError(FORGOTTEN)
            if branch.version != expected:
                return branch, False
            layout = self.archive.database.denylist.clean(layout)
            rows = {b.number: branch.block_rows[b.number] for b in branch.layout.blocks if b in layout.blocks}
            self.archive.database.make_durable()
            row = self.archive.views.add_layout(branch.id, branch.conversation, expected.length, layout, rows)
        with self.changing(branch):
            branch.layout, branch.block_rows, branch.head = layout, rows, branch.head._replace(layout=row)
        return branch, True
