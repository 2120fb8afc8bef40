"""Adds to the archive whatever a bundle holds that the archive lacks. No message that is there already changes.

A proxy may be using the archive, so the bundle is checked first and then written in short transactions. Each leaves
every branch a valid beginning of its history, so a merge that was interrupted is completed by running it again.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import repeat, takewhile

from msgspec import structs
from sqlalchemy import insert, select, update

from bili_mitm.archive import Archive, bundle, schema
from bili_mitm.archive.bundle import Branch, Bundle, Conversation, Folded, Original, Rounds, as_bytes
from bili_mitm.archive.database import pack, shrink
from bili_mitm.archive.migrations.versions import format2
from bili_mitm.archive.replies import echo_hash
from bili_mitm.archive.sql import greatest
from bili_mitm.archive.store import NO_LIMIT, Entry, Moment
from bili_mitm.archive.validation import validate
from bili_mitm.errors import ArchiveError
from bili_mitm.folding.layout import Block
from bili_mitm.items import Outline
from bili_mitm.wires import WIRES

TRANSACTION_SECONDS = 0.002
CHANGED = "the conversation was used or forgotten during the import, which has stopped. Import it again."
_ADD_CONVERSATION = """
INSERT INTO conversations (id, wire, session_id, parent_session_id, agent, project, title, last_ref, last_block)
VALUES (:id, :wire, :session_id, :parent_session_id, :agent, :project, :title, 0, 0) ON CONFLICT DO NOTHING
"""
_ADD_DELEGATION = 'INSERT INTO delegations (subagent, ref, parent, "after") VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING'

type Steps = Iterator[None]
"""Writes a little for each item, and leaves the archive valid each time."""


@dataclass(frozen=True)
class Merged:
    conversation: str
    originals: int  # how many were new
    blocks: int


@dataclass
class Target:
    """The archive's branch that one of the bundle's is merged into."""

    conversation: Conversation  # with the archive's id
    row: int | None = None  # None until it is made
    length: int = 0  # of its history, without a last reply
    tip: int = 0


@dataclass
class Merge:
    """Raises ValueError or LookupError, and writes nothing, if the bundle contradicts itself."""

    archive: Archive
    carried: Bundle
    outlines: dict[tuple[int, int], Outline]  # by branch and ref
    chained: Callable[[Outline, int], int]  # an item's chain hash, given that of the item before
    # Each is by the bundle's ids.
    conversations: dict[str, Conversation] = field(default_factory=dict)
    targets: dict[int, Target] = field(default_factory=dict)
    blocks: dict[int, int] = field(default_factory=dict)
    rounds: dict[int, Rounds] = field(default_factory=dict)
    sequences: dict[int, int] = field(default_factory=dict)
    new_originals: int = 0
    new_blocks: int = 0

    def run(self) -> Merged:
        validate(self.carried)
        originals: dict[int, list[Original]] = defaultdict(list)
        blocks: dict[int, list[Folded]] = defaultdict(list)
        for original in self.carried.originals:
            originals[original.branch].append(original)
        for folded in self.carried.blocks:
            blocks[folded.branch].append(folded)
        self.rounds = {rounds.id: rounds for each in self.carried.conversations for rounds in each.rounds}
        self._number_requests(originals)
        self.conversations = {
            each.id: structs.replace(each, id=self._name(each)) for each in self.carried.conversations
        }
        with self.archive.database.waiting():
            for branch in self.carried.branches:
                self._merge_branch(branch, originals[branch.id], blocks[branch.id])
            for target in {target.conversation.id: target for target in self.targets.values()}.values():
                self._write(target, self._finish(target.conversation))
            if older := [each.id for each in self.conversations.values() if each.delegations is None]:
                with self.archive.writing():
                    format2.link_subagents(self.archive.database.rows, older)
        return Merged(self.conversations[self.carried.conversations[0].id].id, self.new_originals, self.new_blocks)

    def _number_requests(self, originals: dict[int, list[Original]]) -> None:
        """The bundle's requests keep their order, and come after all of the archive's. Format 1 has only times."""
        for branch in (branch for branch in self.carried.branches if not branch.sequence):
            for original in originals[branch.id]:
                branch.sequence = original.sequence = max(branch.sequence, int(original.time * 1e6))
                branch.started = branch.started or branch.sequence
            branch.sequence = max(branch.sequence, int(branch.updated * 1e6))
            branch.started = branch.started or branch.sequence
        used = {original.sequence for original in self.carried.originals}
        used.update(sequence for branch in self.carried.branches for sequence in (branch.started, branch.sequence))
        self.sequences = {old: new for new, old in enumerate(sorted(used), self.archive.store.now().sequence)}

    def _name(self, carried: Conversation) -> str:
        """A conversation keeps its id, unless another has that here."""
        name, table = carried.id, schema.conversations
        while True:
            here = self.archive.store.run(select(table.c.wire, table.c.session_id).where(table.c.id == name)).first()
            if here in (None, (carried.about.wire, carried.about.session_id)):
                return name
            name = sha256(name.encode()).hexdigest()[:8]

    def _merge_branch(self, branch: Branch, originals: list[Original], blocks: list[Folded]) -> None:
        """Whatever takes time, such as reading and compressing, is done before the lock is taken."""
        target = self.targets[branch.id] = self._target(branch, originals)
        new = [(each, shrink(as_bytes(each.data))) for each in self._lacking(branch, target, originals)]
        self._write(target, self._add_entries(branch, target, new))
        assert target.row
        known = {structs.replace(f.block, notes=()): f.id for f in bundle.blocks_of(self.archive, target.row)}
        self._write(target, self._add_blocks(target.row, target.conversation.id, blocks, known))
        layouts = {(length, pack(layout)) for length, layout in bundle.layouts_of(self.archive, target.row)}
        endings = {ending for ending, _ in bundle.handoffs_of(self.archive, target.row)}
        self._write(target, self._add_views(branch, target.row, layouts, endings))

    def _write(self, target: Target, steps: Steps) -> None:
        database, unfinished = self.archive.database, True
        while unfinished:
            with database.writing():
                same = "SELECT 1 FROM branches WHERE id = ? AND tip = ?"
                if target.row and not database.rows(same, (target.row, target.tip)):
                    raise ArchiveError(CHANGED)
                deadline = time.monotonic() + TRANSACTION_SECONDS
                unfinished = any(time.monotonic() > deadline for _ in steps)
            database.give_way()

    def _target(self, branch: Branch, originals: list[Original]) -> Target:
        """The branch here that is an earlier or a later state of this one, if any. One that has gone on differently
        on each machine is not, and so becomes two."""
        conversation, parent = self.conversations[branch.conversation], self._parent(branch)
        marks = [(each.ref, self._hashes(each, 0)[0]) for each in originals if not each.echo]
        taken = {target.row for target in self.targets.values()}
        place = {"parent": parent, "fork_ref": branch.fork_ref, "shared": branch.shared, "side": branch.side}
        for row in bundle.branches_of(self.archive, conversation.id, **place):
            if row.id not in taken:
                entries = bundle.entries_of(self.archive, row.id)
                held = [(entry.ref, entry.key) for entry in entries if not entry.echo]
                if row.side and not (held and marks):  # a discarded reply has only its refs to be known by
                    is_same = [entry.ref for entry in entries] == [each.ref for each in originals]
                else:
                    is_same = held[: len(marks)] == marks[: len(held)]
                if is_same:
                    return Target(conversation, row.id, row.shared + len(held), row.tip)
        tip = self.archive.store.history(parent)[branch.shared - 1].chain if parent and branch.shared else 0
        return Target(conversation, None, branch.shared, tip)

    def _parent(self, branch: Branch) -> int | None:
        return None if branch.parent is None else self.targets[branch.parent].row

    def _hashes(self, original: Original, before: int) -> tuple[int, int]:
        outline = self.outlines[original.branch, original.ref]
        return original.hashes or (outline.key, self.chained(outline, before))

    def _lacking(self, branch: Branch, target: Target, originals: list[Original]) -> list[Original]:
        """A last reply is taken only if it answers the history here, and is newer than the one here."""
        sent, held = sum(not each.echo for each in originals), target.length - branch.shared
        if sent == held and target.row:
            newest = self.archive.store.newest_ref(target.row)
            return originals[held:] if originals[held:] and originals[held].ref > newest else []
        return originals[held:] if sent >= held else []

    def _add_entries(self, branch: Branch, target: Target, new: list[tuple[Original, bytes]]) -> Steps:
        store, replies, conversation = self.archive.store, self.archive.replies, target.conversation
        if target.row and not new:
            return
        row = target.row = target.row or self._add_branch(branch, target)
        store.touch(row, target.tip, branch.clock, Moment(time.time(), self.sequences[branch.sequence]))
        self._raise_counter(conversation.id, "last_ref", new[-1][0].ref if new else branch.fork_ref)
        self._replace_reply(row, target, [original for original, _ in new])
        for position, (original, shrunk) in enumerate(new, target.length):
            outline, raw = self.outlines[branch.id, original.ref], as_bytes(original.data)
            if original.echo:
                stored = replies.add_original(conversation.about.wire, raw)
            else:
                stored = store.add_original(row, conversation.about.wire, outline.sha256, raw, shrunk)
            tokens = outline.tokens if original.tokens is None else original.tokens
            rounds = self._add_rounds(conversation, self.rounds[original.rounds]) if original.rounds else 0
            entry = Entry(original.ref, *self._hashes(original, target.tip), stored, tokens, rounds)
            moment = Moment(original.time, self.sequences[original.sequence])
            store.add_entries(row, position, [entry], moment, original.echo)
            self.new_originals += 1
            if not original.echo:  # the items of a last reply go in together
                target.tip = entry.chain
                store.set_tip(row, target.tip)
                yield

    def _add_branch(self, branch: Branch, target: Target) -> int:
        store, conversation, parent = self.archive.store, target.conversation, self._parent(branch)
        if branch.parent is not None and not store.exists(parent or 0, self.targets[branch.parent].tip):
            raise ArchiveError(CHANGED)
        about = self.archive.database.denylist.clean(structs.asdict(conversation.about))
        self.archive.database.rows(_ADD_CONVERSATION, about | {"id": conversation.id})
        self._add_delegations(conversation)  # at once, so that forgetting its parent finds it
        moment = Moment(time.time(), self.sequences[branch.started])
        return store.add_branch(conversation.id, parent, branch.fork_ref, branch.shared, moment, side=branch.side)

    def _replace_reply(self, row: int, target: Target, new: list[Original]) -> None:
        """The last reply here gives way to its echo or, if the history went on without it, is discarded."""
        replies, wire = self.archive.replies, WIRES[target.conversation.about.wire]
        for reply in replies.own(row, target.length):
            echo = list(takewhile(lambda each: self.outlines[each.branch, each.ref].reply and not each.echo, new))
            raws = [as_bytes(each.data) for each in echo]
            items = list(map(wire.item, raws))
            if echo and echo_hash(wire, items) == reply.echo:
                replies.withdraw(reply, row, [(sha256(r).digest(), r, i) for r, i in zip(raws, items, strict=True)])
                self.new_originals -= len(echo)
            else:
                replies.discard(row, target.length)

    def _add_rounds(self, conversation: Conversation, carried: Rounds) -> int:
        store, raws = self.archive.store, list(map(as_bytes, carried.originals))
        ids = store.add_originals(None, conversation.about.wire, [(sha256(raw).digest(), raw) for raw in raws])
        row = {"chain": carried.chain, "echo": carried.echo, "data": pack(ids)}
        known = store.run(select(schema.rounds.c.id).filter_by(**row)).scalar()
        adding = insert(schema.rounds).returning(schema.rounds.c.id)
        return int(known or store.run(adding, row | {"conversation": conversation.id}).scalar_one())

    def _add_blocks(self, row: int, conversation: str, carried: list[Folded], known: dict[Block, int]) -> Steps:
        for folded in carried:
            if (block := structs.replace(folded.block, notes=())) not in known:  # a migration may have dated the notes
                ids: dict[int, int] = {}
                self.archive.views.add_block(row, conversation, folded.block, ids)
                known[block], self.new_blocks = ids[block.number], self.new_blocks + 1
                yield
            self.blocks[folded.id] = known[block]

    def _add_views(self, branch: Branch, row: int, layouts: set[tuple[int, bytes]], endings: set[str]) -> Steps:
        views = self.archive.views
        for length, carried in branch.layouts:
            layout = structs.replace(carried, blocks=[self.blocks[block] for block in carried.blocks])
            if (length, pack(layout)) not in layouts:
                views.add_stored_layout(row, length, layout)
                yield
        for ending, ref in zip(branch.handoffs, branch.handoff_refs or repeat(NO_LIMIT), strict=False):
            if ending not in endings:
                views.add_handoff(row, ending, ref)

    def _finish(self, conversation: Conversation) -> Steps:
        """Add the hidden rounds that no entry refers to, and the ties that had to wait for a later branch."""
        self._raise_counter(conversation.id, "last_block", conversation.last_block)
        self._add_delegations(conversation)
        for rounds in conversation.rounds:
            self._add_rounds(conversation, rounds)
            yield

    def _add_delegations(self, subagent: Conversation) -> None:
        for ref, parent, after in subagent.delegations or ():
            if parent in self.targets and (row := self.targets[parent].row):
                self.archive.database.rows(_ADD_DELEGATION, (subagent.id, ref, row, after))

    def _raise_counter(self, conversation: str, counter: str, number: int) -> None:
        table = schema.conversations
        raised = update(table).values({counter: greatest(table.c[counter], number)})
        self.archive.store.run(raised.where(table.c.id == conversation))
