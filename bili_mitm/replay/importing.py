"""Adds the conversations in agents' logs to the archive, as if they had gone through bili.

Each is stored as it last stood, under its own dates, in transactions so short that a running proxy never waits. An
import that was cut short leaves a valid beginning, which the next one completes.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from bili_mitm import printable
from bili_mitm.archive import Archive
from bili_mitm.archive.database import shrink
from bili_mitm.archive.store import About, Entry, Moment
from bili_mitm.config import exclusions
from bili_mitm.conversations import identity
from bili_mitm.conversations.branches import Branch, Branches, chains
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.conversations.replies import ending_of
from bili_mitm.folding.layout import Layout
from bili_mitm.forgetting import tombstones
from bili_mitm.items import Item, Kind, Outline, Part, Role, hashed
from bili_mitm.models import counting
from bili_mitm.replay.logs import DAMAGE, Damage
from bili_mitm.replay.logs.tree import Log, Message, Thread
from bili_mitm.wires import WIRES, rawjson
from bili_mitm.wires.base import Purpose, Request

_KNOWN = """
SELECT branches.id FROM conversations CROSS JOIN branches
WHERE conversation = conversations.id AND (log = :session OR session_id = :session) AND NOT side AND updated != 0
ORDER BY clock = 0, sequence DESC, 1 DESC LIMIT 1
"""
_UNLINKED = """
SELECT conversations.id, parent_session_id, min(time)
FROM conversations CROSS JOIN branches CROSS JOIN entries
WHERE conversation = conversations.id AND branch = branches.id AND position = 0
AND log != '' AND parent_session_id != '' AND conversations.id NOT IN (SELECT subagent FROM delegations) GROUP BY 1
"""
_LAST_BEFORE = "SELECT ref, original FROM entries WHERE branch = ? AND time <= ? ORDER BY position DESC LIMIT 1"


class Outcome(StrEnum):
    NEW = auto()
    GROWN = auto()
    KNOWN = auto()
    EXCLUDED = auto()
    FORGOTTEN = auto()


class Logged(NamedTuple):
    """An item of a history."""

    raw: bytes
    outline: Outline
    time: float


@dataclass(frozen=True)
class Session:
    """A conversation as its log has it."""

    about: About
    items: list[Logged]
    summary: str  # of the agent's last compaction, with which it opens its history when it is resumed
    is_titled: bool  # by its agent


class Importer:
    def __init__(self, archive: Archive, excluded: Sequence[str]) -> None:
        self.archive, self.store, self._rows = archive, archive.store, archive.database.rows
        self.outcomes, self.messages = Counter[Outcome](), 0
        self._excluded, self._forgotten = excluded, tombstones.read(archive)

    def add(self, path: Path, log: Log, damage: Damage) -> None:
        for thread in log.threads():
            if session := _session(log, thread, path.stat().st_mtime, damage):
                self.outcomes[self._add(session)] += 1

    def _add(self, session: Session) -> Outcome:
        about, branches = session.about, Branches(self.archive)
        if exclusions.match(self._excluded, [about.project]):
            return Outcome.EXCLUDED
        if not self._forgotten.isdisjoint(map(tombstones.hash_of, (about.session_id, about.parent_session_id))):
            return Outcome.FORGOTTEN
        for (known,) in self._rows(_KNOWN, {"session": about.session_id}):
            return self._update(branches.get(known), session)
        parent, shared = self._fork_point(branches, session)
        if parent and (
            shared == len(session.items) or not parent.session_id
        ):  # a copy, or it ran through bili with no id
            return Outcome.KNOWN
        self._append(None, parent, shared, session)
        return Outcome.NEW

    def _update(self, branch: Branch, session: Session) -> Outcome:
        """One that has gone through bili stays as bili saw it. Its next request brings whatever it lacks."""
        about, outcome = session.about, Outcome.KNOWN
        if self.store.is_fresh_import(branch.id) and branch.wire == about.wire:
            pairs = zip(branch.keys, session.items, strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1].outline.key, pairs))
            if shared < len(session.items) and session.items[-1].time >= self.store.branch(branch.id).updated:
                self._append(branch.conversation, branch if shared else None, shared, session)
                outcome = Outcome.GROWN
        if session.is_titled and about.title != self.store.about(branch.conversation).title:
            with self.archive.writing():
                self.store.set_title(branch.conversation, about.title)
        return outcome

    def _fork_point(self, branches: Branches, session: Session) -> tuple[Branch | None, int]:
        """A subagent may open with a copy of its parent's history, and neither is a fork of the other."""
        about = session.about
        request = Request({}, [item.raw for item in session.items], "", Purpose.TURN, stream=False)
        outlines = [item.outline for item in session.items]
        match = (
            None
            if about.parent_session_id
            else identity.find(branches, WIRES[about.wire], request, outlines, about.project)
        )
        if not (match and match.shared) or self.store.about(match.branch.conversation).parent_session_id:
            return None, 0
        return match.branch, match.shared

    def _append(self, conversation: str | None, parent: Branch | None, shared: int, session: Session) -> None:
        """Store what follows the shared items. It takes the place in the archive's order that its date gives it."""
        store, about, new = self.store, session.about, session.items[shared:]
        [(sequence,)] = self._rows(
            "SELECT coalesce(max(sequence), 0) FROM branches WHERE updated <= ?", (new[-1].time,)
        )
        fork_ref, tip = (parent.entries[shared - 1].ref, parent.entries[shared - 1].chain) if parent else (0, 0)
        if conversation:
            [(last,)] = self._rows("SELECT max(sequence) FROM branches WHERE conversation = ?", (conversation,))
            sequence = max(sequence, last + 1)
        branch = parent.id if conversation and parent and shared == len(parent.entries) else 0

        def write(step: tuple[int, Logged, int, bytes]) -> None:
            """The branch comes with its first item, so that none is ever empty."""
            nonlocal branch, conversation
            position, (raw, outline, time), chain, shrunk = step
            moment = Moment(time, sequence)
            if not conversation:
                conversation = store.add_conversation(
                    about, parent.conversation if parent else None, fork_ref, about.session_id
                )
            if not branch:
                branch = store.add_branch(
                    conversation, parent.id if parent else None, fork_ref, shared, moment, side=False
                )
                self.archive.views.add_layout(branch, conversation, position + 1, Layout(), {})
            [ref] = store.take_refs(conversation, 1)
            original = store.add_original(None, about.wire, outline.sha256, raw, shrunk)
            store.add_entries(branch, position, [Entry(ref, outline.key, chain, original, outline.tokens, 0)], moment)
            store.touch(branch, chain, 0, moment)

        positions, links = range(shared, len(session.items)), chains([item.outline for item in new], tip)
        self.archive.database.in_steps(
            zip(positions, new, links, (shrink(item.raw) for item in new), strict=True), write
        )
        self.messages += len(new)
        if session.summary:
            with self.archive.writing():
                self.archive.views.add_handoff(
                    branch, ending_of([Item(Role.ASSISTANT, (Part(Kind.TEXT, session.summary),))])
                )

    def link_subagents(self) -> None:
        """Tie each to the call that its parent had last made when it began. Without one, its turn was abandoned."""
        self.archive.database.in_steps(self._rows(_UNLINKED), lambda row: self._link(*row))

    def _link(self, subagent: str, parent_session: str, began: float) -> None:
        for (head,) in self._rows(_KNOWN, {"session": parent_session}):
            for branch, reach in self.store.lineage(head):
                for ref, original in self._rows(_LAST_BEFORE, (branch, began)):
                    if ref <= reach and self.store.item(original).of(Kind.CALL, Kind.RESULT):
                        self.store.add_delegation(subagent, 0, branch, ref - 1)
                    return


def _session(log: Log, thread: Thread, last_edit: float, damage: Damage) -> Session | None:
    """None for one that never got a reply."""
    messages = [thread.tip]
    while parent := messages[-1].parent:
        messages.append(parent)
    messages.reverse()
    items = list(_items(log, messages, next((m.time for m in messages if m.time), last_edit), damage))
    if not any(item.outline.reply for item in items):
        return None
    prompts = (WIRES[log.wire].item(item.raw) for item in items if item.outline.prompt)
    own_title = "" if thread.parent else printable.title(log.title)
    # The oldest logs have no id, and are known by how and when they began.
    name = thread.session or f"log-{hashed(items[0].outline.key, messages[0].time) % 2**64:x}"
    about = About(log.wire, name, thread.parent, log.command, log.project, own_title or printable.title_among(prompts))
    summary = next((m.compaction.summary for m in reversed(messages) if m.compaction), "")
    return Session(about, items, summary, bool(own_title))


def _items(log: Log, messages: list[Message], time: float, damage: Damage) -> Iterator[Logged]:
    wire, outliner = WIRES[log.wire], Outliner(counting.Counter())
    for message, item in log.as_sent(messages):
        time = max(time, message.time or 0, 1)
        try:
            raw = rawjson.dump(item)
            [outline] = outliner.outlines(wire, [raw])
        except DAMAGE:
            damage[message.line] = "not a message that its provider would take"
        else:
            yield Logged(raw, outline, time)
