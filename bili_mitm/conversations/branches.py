"""The branches in use, kept in memory over the archive."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from bili_mitm.archive import Archive
from bili_mitm.archive.store import NO_LIMIT, Entry
from bili_mitm.conversations.outlines import hashed
from bili_mitm.errors import ForgottenError
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.items import Outline

IN_MEMORY = 64


class Setting(NamedTuple):
    """How a branch's last request was planned, for a tool call that arrives over MCP before the next."""

    preamble: int
    budget: Budget
    context: PlanContext


@dataclass
class Branch:
    id: int
    conversation: str
    wire: str
    hint: str
    side: bool
    entries: list[Entry]
    layout: Layout
    block_rows: dict[int, int]
    clock: float | None  # of its last request
    model: str = ""
    scale: float = 0  # the provider's tokens for each that bili estimates; 0 until its first request
    cache_misses: int = 0  # in a row, on requests that should have been read from the cache
    window: int | None = None  # one that fitted after an overflow, for as long as the model stays the same
    accepted: Layout | None = None  # the last layout that the provider took
    setting: Setting | None = None
    awaits_digest: bool = False  # a summary request is under way
    keys: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.keys = [entry.key for entry in self.entries]

    @property
    def tip(self) -> int:
        return self.entries[-1].chain if self.entries else 0

    def had_another_model(self, model: str) -> bool:
        """At its last request. After a restart that is not known."""
        return self.model not in ("", model)


def chains(outlines: Sequence[Outline], chain: int = 0) -> list[int]:
    return [chain := hashed(chain, outline.alias) for outline in outlines]


def place_of(wire: str, entries: Sequence[Entry]) -> int:
    """Names a history by its content, so that a fork finds the hidden rounds that followed it."""
    return hashed(wire, entries[0].key, entries[-1].key, entries[-1].chain)


class Branches:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.recent: OrderedDict[int, Branch] = OrderedDict()
        self._seen: object = None

    def refresh(self) -> None:
        """Drop what the user has had forgotten meanwhile. Only another process can have done that."""
        version = self.archive.database.rows("PRAGMA data_version")
        if version != self._seen:
            self.recent = OrderedDict((n, b) for n, b in self.recent.items() if self.archive.store.stands(n, b.tip))
            self.archive.search.reset()
            self._seen = version

    @contextmanager
    def writing(self, branch: Branch | None) -> Iterator[None]:
        """A transaction that adds to a branch, and so must not bring back any of a forgotten one."""
        with self.archive.writing():
            if branch and not self.archive.store.stands(branch.id, branch.tip):
                raise ForgottenError("the conversation has just been forgotten")
            yield

    def get(self, branch: int) -> Branch:
        if branch not in self.recent:
            row, entries = self.archive.store.branch(branch), self.archive.store.history(branch)
            layout, rows = self.archive.views.layout(branch, NO_LIMIT)
            return self.keep(
                Branch(branch, row.conversation, row.wire, row.hint, row.side, entries, layout, rows, row.clock)
            )
        return self.recent[branch]

    def keep(self, branch: Branch) -> Branch:
        self.recent[branch.id] = branch
        self.recent.move_to_end(branch.id)
        if len(self.recent) > IN_MEMORY:
            self.recent.popitem(last=False)
        return branch

    def set_layout(self, branch: Branch, layout: Layout, length: int) -> None:
        """Store a layout, which must happen before a view of it is sent."""
        if layout != branch.layout:
            rows = {b.number: branch.block_rows[b.number] for b in branch.layout.blocks if b in layout.blocks}
            with self.writing(branch):
                self.archive.views.add_layout(branch.id, branch.conversation, length, layout, rows)
            branch.layout, branch.block_rows = layout, rows
