"""Stores what a request adds to its conversation."""

from dataclasses import dataclass
from itertools import takewhile

from bili_mitm import printable
from bili_mitm.archive.store import About, Entry
from bili_mitm.conversations.branches import Branch, Branches, chains, place_of
from bili_mitm.conversations.identity import Match, replies
from bili_mitm.conversations.outlines import Outliner, hashed
from bili_mitm.folding.layout import Layout
from bili_mitm.items import Kind, Outline, opening_length
from bili_mitm.wires.base import Purpose, Request, Wire

GREETING = 2  # so many replies without a call may be the same in any two conversations


@dataclass(frozen=True)
class Intake:
    branches: Branches
    outliner: Outliner
    wire: Wire
    request: Request
    outlines: list[Outline]
    match: Match | None

    @property
    def shared(self) -> int:
        return self.match.shared if self.match else 0

    def inherited(self) -> tuple[Layout, dict[int, int]]:
        """The layout that the shared items had, and the rows of its blocks."""
        if not self.match or not self.shared:
            return Layout(), {}
        branch, shared = self.match.branch, self.shared
        if self.match.extends:
            return branch.layout, branch.block_rows
        # A client that only replaces or withdraws its last message keeps the fold that was made for that message.
        if self.request.moves_files and all(block.end <= shared for block in branch.layout.blocks):
            layout, rows = branch.layout, branch.block_rows
        else:
            layout, rows = self.branches.archive.views.layout(branch.id, min(shared + 1, len(self.outlines)))
        return layout.up_to(shared), rows

    def store(self, agent: str, project: str, clock: float) -> tuple[Branch, bool]:
        """The branch that now holds the history, and whether bili has seen every reply in it come about."""
        archive, match = self.branches.archive, self.match
        with self.branches.writing(match.branch if match else None):
            branch = self._extended() or self._branch_off(agent, project)
            new, witnessed = self._entries(branch)
            if new:
                archive.store.add_entries(branch.id, self.shared, new)
            archive.store.touch(branch.id, new[-1].chain if new else branch.tip, clock)
        branch.entries = branch.entries + new  # a new list, since earlier requests may still hold the old one
        branch.keys += [entry.key for entry in new]
        return self.branches.keep(branch), witnessed

    def _extended(self) -> Branch | None:
        """The branch that this request is the next step of. A fork under a new id or a side request is not."""
        match, request = self.match, self.request
        if match and match.extends and match.branch.hint == request.hint and request.purpose is Purpose.TURN:
            return match.branch
        return None

    def _branch_off(self, agent: str, project: str) -> Branch:
        archive, request = self.branches.archive, self.request
        parent = self.match.branch if self.match else None
        fork_ref = parent.entries[self.shared - 1].ref if parent else 0  # after a compaction, that is the last
        side = request.purpose is not Purpose.TURN
        continued = None if self.match and self.match.attached else parent
        if continued and (side or (continued.hint == request.hint and (request.hint or self._proves_kinship()))):
            conversation = continued.conversation
        else:
            about = About(self.wire.name, request.hint, request.parent_hint, agent, project, self._title())
            conversation = archive.store.add_conversation(about, parent.conversation if parent else None, fork_ref)
        row = archive.store.add_branch(conversation, parent.id if parent else None, fork_ref, self.shared, side=side)
        layout, rows = self.inherited()
        rows = dict(rows)
        archive.views.add_layout(row, conversation, len(self.outlines), layout, rows)
        branch = Branch(row, conversation, self.wire.name, request.hint, side, [], layout, rows, None)
        if parent and self.shared:
            branch.entries, branch.keys = parent.entries[: self.shared], parent.keys[: self.shared]
            branch.clock = parent.clock
        return branch

    def _proves_kinship(self) -> bool:
        """With no id to go by, a history that parts from another after a greeting is a conversation of its own."""
        shared = self.outlines[: self.shared]
        return not shared or replies(shared) > GREETING or any(outline.calls for outline in shared)

    def _title(self) -> str:
        for raw, outline in zip(self.request.items, self.outlines, strict=True):
            if outline.prompt:
                return printable.title(self.wire.item(raw).of(Kind.PROMPT)[-1].text)
        return ""

    def _entries(self, branch: Branch) -> tuple[list[Entry], bool]:
        store, outlines = self.branches.archive.store, self.outlines[self.shared :]
        if not outlines:
            return [], True
        refs, items = store.take_refs(branch.conversation, len(outlines)), self.request.items[self.shared :]
        originals = store.add_originals(
            branch.id, self.wire.name, [(o.digest, raw) for o, raw in zip(outlines, items, strict=True)]
        )
        new = [
            Entry(ref, o.key, chain, original, o.tokens, 0, o)
            for ref, o, chain, original in zip(refs, outlines, chains(outlines, branch.tip), originals, strict=True)
        ]
        relayed = 1 if self.shared and outlines[0].reply else 0  # the reply to the last request
        witnessed = replies(outlines) <= relayed
        return new, self._attach_rounds(branch, new) and witnessed

    def _attach_rounds(self, branch: Branch, new: list[Entry]) -> bool:
        """Tie hidden rounds to the client's echo of them. False if there were some, and this is not their echo."""
        echo = list(takewhile(lambda entry: entry.outline and entry.outline.reply, new))
        if not (echo and branch.entries and branch.layout.tools):
            return True
        views = self.branches.archive.views
        # An opening alone does not show that another conversation's rounds are this one's.
        within = self.match.branch.conversation if self.match and self.shared <= opening_length(self.outlines) else None
        candidates = views.rounds_after(place_of(self.wire.name, branch.entries), within)
        if not candidates:
            return True
        items = [self.wire.item(raw) for raw in self.request.items[self.shared : self.shared + len(echo)]]
        row = candidates.get(hashed(self.wire.echo_key(items, frozenset())))
        if row is None:
            return False
        for entry in echo:
            entry.rounds, entry.tokens = row, 0
        echo[0].tokens = sum(outline.tokens for outline in self.outliner.outlines(self.wire, views.rounds(row)))
        return True
