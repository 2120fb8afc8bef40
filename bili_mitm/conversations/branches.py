"""The branches in use, kept in memory over the archive."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from bili_mitm.archive import Archive
from bili_mitm.archive.store import NO_LIMIT, Entry
from bili_mitm.errors import ForgottenError
from bili_mitm.folding.layout import Budget, Layout
from bili_mitm.folding.planner import PlanContext
from bili_mitm.items import Outline, hashed
from bili_mitm.models.calibration import Calibration

IN_MEMORY = 64
FORGOTTEN = "the conversation has just been forgotten"


class Setting(NamedTuple):
    """How a branch's last request was planned, for a tool call that arrives over MCP before the next."""

    preamble: int
    budget: Budget  # in estimated tokens
    context: PlanContext


class Version(NamedTuple):
    """The state of a branch that a layout was planned for."""

    layout: int  # the row of its newest layout
    length: int  # of its history


@dataclass
class Branch:
    """One line of a conversation: its stored history and layout, and what this process has learned about it."""

    id: int
    conversation: str
    wire: str
    session_id: str
    side: bool
    entries: list[Entry]
    layout: Layout
    block_rows: dict[int, int]
    clock: float | None  # of its last request
    layout_row: int | None = None  # of its newest layout; `Branches.keep` fills it in
    calibration: Calibration = field(default_factory=Calibration)
    accepted: Layout | None = None  # the last layout that the provider took
    setting: Setting | None = None
    recalls_by_default: bool = False  # the config of its last request turns project memory on
    keys: list[int] = field(init=False)

    def __post_init__(self) -> None:
        self.keys = [entry.key for entry in self.entries]

    @property
    def tip(self) -> int:
        return self.entries[-1].chain if self.entries else 0

    @property
    def version(self) -> Version:
        return Version(self.layout_row or 0, len(self.entries))


def chains(outlines: Sequence[Outline], chain: int = 0) -> list[int]:
    return [chain := hashed(chain, outline.alias) for outline in outlines]


def place_of(wire: str, entries: Sequence[Entry]) -> int:
    """Names a history by its content, so that a fork finds the hidden rounds that followed it."""
    return hashed(wire, entries[0].key, entries[-1].key, entries[-1].chain)


class Branches:
    """A cache of branches. Other processes write to the same archive, so `refresh` comes before each use."""

    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.recent: OrderedDict[int, Branch] = OrderedDict()
        self.summarising: set[int] = set()  # the branches that have a summary request under way
        self._seen: object = None

    def refresh(self) -> None:
        """Take up what other processes have stored, changed or forgotten meanwhile."""
        version = self.archive.database.data_version()
        if version == self._seen:
            return
        stored = self.archive.ledger.versions(self.recent)
        for branch in list(self.recent.values()):
            tip, row = stored.get(branch.id, (None, 0))
            if tip != branch.tip:
                del self.recent[branch.id]
            elif row != branch.layout_row:
                branch.layout, branch.block_rows = self.archive.views.layout(branch.id, NO_LIMIT)
                branch.layout_row, branch.accepted = row, None
        self._seen = version

    @contextmanager
    def writing(self, branch: Branch | None) -> Iterator[None]:
        """A transaction that adds to a branch, and so must not bring back any of a forgotten one."""
        with self.archive.writing():
            if branch and not self.archive.store.exists(branch.id, branch.tip):
                raise ForgottenError(FORGOTTEN)
            yield

    def get(self, branch: int) -> Branch:
        if branch not in self.recent:
            row, entries = self.archive.store.branch(branch), self.archive.store.history(branch)
            newest = self.archive.views.layout_version(branch)  # read first, so that it is never ahead of the layout
            layout, rows = self.archive.views.layout(branch, NO_LIMIT)
            return self.keep(
                Branch(
                    branch,
                    row.conversation,
                    row.wire,
                    row.session_id,
                    row.side,
                    entries,
                    layout,
                    rows,
                    row.clock,
                    newest,
                )
            )
        return self.recent[branch]

    def keep(self, branch: Branch) -> Branch:
        if branch.layout_row is None:
            branch.layout_row = self.archive.views.layout_version(branch.id)
        self.recent[branch.id] = branch
        self.recent.move_to_end(branch.id)
        if len(self.recent) > IN_MEMORY:
            self.recent.popitem(last=False)
        return branch

    def swap_layout(self, branch_id: int, layout: Layout, expected: Version) -> tuple[Branch, bool]:
        """Store a layout unless the branch has changed since `expected`. Returns the branch, and whether it was stored.

        Raises ForgottenError.
        """
        branch = self.recent.get(branch_id)
        if branch and branch.version == expected and layout == branch.layout:
            return branch, True
        views = self.archive.views
        with self.archive.writing():
            self.refresh()
            if not self.archive.store.exists(branch_id):
                raise ForgottenError(FORGOTTEN)
            branch = self.get(branch_id)
            if branch.version != expected:
                return branch, False
            layout = self.archive.database.denylist.clean(layout)
            rows = {b.number: branch.block_rows[b.number] for b in branch.layout.blocks if b in layout.blocks}
            views.add_layout(branch.id, branch.conversation, expected.length, layout, rows)
            row = views.layout_version(branch.id)
        branch.layout, branch.block_rows, branch.layout_row = layout, rows, row
        return branch, True
