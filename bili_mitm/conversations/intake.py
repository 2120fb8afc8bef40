"""Stores what a request adds to its conversation."""

from dataclasses import dataclass
from functools import cached_property

from msgspec import structs

from bili_mitm import printable
from bili_mitm.archive.database import pack
from bili_mitm.archive.heads import Head
from bili_mitm.archive.store import NO_LIMIT, About, Entry, Moment
from bili_mitm.conversations.branches import FORGOTTEN, Branch, Branches, chains
from bili_mitm.conversations.matching import Match
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.conversations.replies import Echo, find_echo, reply_spans, rounds_of
from bili_mitm.conversations.state import Change, Changes, Lesson, State
from bili_mitm.errors import BiliError, ForgottenError
from bili_mitm.folding.layout import Layout
from bili_mitm.items import Outline
from bili_mitm.wires.base import Purpose, Request, Wire


class Overtaken(BiliError):
    """Another process has extended the matched branch since it was read."""

    def __init__(self) -> None:
        super().__init__("another request has continued the conversation")


@dataclass(frozen=True)
class Intake:
    """One request's history on its way into the archive: onto the branch that it matches, or onto a new one."""

    branches: Branches
    outliner: Outliner
    wire: Wire
    request: Request
    outlines: list[Outline]
    match: Match | None

    @property
    def shared(self) -> int:
        return self.match.shared if self.match else 0

    @cached_property
    def inherited(self) -> tuple[Layout, dict[int, int]]:
        """The layout that the shared items had, and the rows of its blocks."""
        if not self.match or not self.shared:
            return Layout(), {}
        branch, shared = self.match.branch, self.shared
        if self.match.extends:
            layout, rows = branch.layout, branch.block_rows
        elif self.request.moves_files and all(block.end <= shared for block in branch.layout.blocks):
            layout, rows = branch.layout.up_to(shared), branch.block_rows
        else:
            # A client that only replaces or withdraws its last message keeps the fold that was made for that message.
            length = min(shared + 1, len(self.outlines))
            layout, rows = self.branches.archive.views.layout(branch.id, length, branch.entries[shared - 1].ref)
            layout = layout.up_to(shared)
        if layout.patches and (resized := set(self._resized())):
            layout = structs.replace(layout, patches=tuple(p for p in layout.patches if p.at not in resized))
        return layout, rows

    def store(self, agent: str, project: str, clock: float, lesson: Lesson) -> tuple[Branch, bool]:
        """The branch that now holds the history, and whether its thinking is bound to views that bili can repeat.

        Raises Overtaken.
        """
        archive, parent = self.branches.archive, self.match.branch if self.match else None
        is_import = parent and self.shared and not parent.head.clock
        resumes_import = bool(parent and is_import and archive.store.is_fresh_import(parent.id))
        changes, echoed = self._changes(), list[Entry]()
        with archive.writing():
            # Gemini CLI logs an id that only a login sends.
            if parent and resumes_import and not self.request.session_id:
                archive.store.drop_session_id(parent.conversation)
                parent.head = parent.head._replace(session_id="")
            if parent and self._is_next_step():
                branch = parent
                head, moment = self._advance(branch, clock, lesson, changes)
                echo = self._settle_replies(branch)
            else:
                with self.branches.writing(parent):
                    archive.database.make_durable()  # or after a crash, another branch could get its id
                    moment = archive.store.now()
                    echoed, echo = self._return_echo(parent) if parent else [], None
                    branch = self._branch_off(echoed, agent, project, moment)
                    head, _ = self._advance(branch, clock, lesson, changes, moment)
            span = range(len(branch.entries), len(self.outlines))
            new, replayable = self._append(branch, span, echo, moment)
            if self._needs_title(branch, span):
                archive.store.set_title(branch.conversation, self._title())
            if self.request.parent_session_id:
                self._note_delegation(branch, new, agent)
        # Only now that it is committed does memory change.
        if parent and echoed:
            with self.branches.changing(parent):
                parent.extend(echoed)
        with self.branches.changing(branch):
            branch.head, branch.state = head, lesson.applied_to(branch.state)
            branch.extend(new)
            branch.change(changes)
        replies = reply_spans(self.outlines, self.shared)
        relayed = not replies or (len(replies) == 1 and replies[0].start == self.shared > 0)
        keeps_view = all(any(b.start <= at < b.end for b in branch.layout.blocks) for at in self._resized())
        return branch, keeps_view and replayable and relayed and not resumes_import

    def _advance(
        self, branch: Branch, clock: float, lesson: Lesson, changes: Changes, first: Moment | None = None
    ) -> tuple[Head, Moment]:
        """Move the branch's head to the history's end. `first` is the moment of a new branch's first request."""
        archive, old, state = self.branches.archive, branch.head, lesson.applied_to(branch.state)
        new = old._replace(
            tip=[branch.tip, *chains(self.outlines[len(branch.entries) :], branch.tip)][-1],
            length=len(self.outlines),
            last_key=self.outlines[-1].key,
            clock=clock,
            state=pack(state) if first or state != branch.state else old.state,
            changes=pack({**branch.changes, **changes}) if changes or (first and branch.changes) else old.changes,
        )
        if not (moment := archive.heads.advance(old, new, first)):
            raise Overtaken if archive.store.exists(branch.id) else ForgottenError(FORGOTTEN)
        return new, moment

    def _is_next_step(self) -> bool:
        """Of the matched branch. A fork under a new id or a side request is not."""
        match, request = self.match, self.request
        return bool(
            match
            and match.extends
            and match.branch.session_id == request.session_id
            and request.purpose is Purpose.TURN
        )

    def _settle_replies(self, branch: Branch) -> Echo | None:
        """Find the stored reply that the client has sent back. It has abandoned the branch's own, if that is not it."""
        replies, length = self.branches.archive.replies, self.shared
        stored = replies.after(branch.id, length)
        echo = find_echo(stored, self.wire, self.request.items, self.outlines, length)
        if stored and not (echo and echo.reply.branch == branch.id):
            side = replies.discard(branch.id, length) if stored[0].branch == branch.id else stored[-1].branch
            if not reply_spans(self.outlines, length):
                replies.move_subagents(branch.id, side, branch.entries[-1].ref)
        return echo

    def _return_echo(self, parent: Branch) -> list[Entry]:
        """Give the matched branch the echo of its last reply, where a history that parts from it brings that first."""
        archive, length = self.branches.archive, len(parent.entries)
        if self.request.purpose is Purpose.TRANSCRIPT or (self.match and self.match.attached):
            return []
        own = archive.replies.own(parent.id, length)
        if not (echo := find_echo(own, self.wire, self.request.items, self.outlines, self.shared)):
            return []
        echoed, _ = self._append(parent, echo.span, echo, echo.reply.moment)
        archive.store.set_tip(parent.id, echoed[-1].chain, length + len(echoed), echoed[-1].key)
        return echoed

    def _branch_off(self, echoed: list[Entry], agent: str, project: str, moment: Moment) -> Branch:
        archive, request, match = self.branches.archive, self.request, self.match
        parent, side = match.branch if match else None, request.purpose is not Purpose.TURN
        entries = parent.entries[: self.shared] if parent else []
        keys = parent.keys[: self.shared] if parent else []
        if match and match.extends and echoed and self.outlines[self.shared].reply:
            entries, keys = entries + echoed, keys + [entry.key for entry in echoed]
        fork_ref = entries[-1].ref if entries else match.last_ref if match else 0
        if echoed and not entries and fork_ref >= echoed[0].ref:
            fork_ref = echoed[-1].ref  # an echo can have more items than its reply had
        if parent and self._stays_in_conversation():
            conversation = parent.conversation
        else:
            about = About(self.wire.name, request.session_id, request.parent_session_id, agent, project, self._title())
            conversation = archive.store.add_conversation(about, parent.conversation if parent else None, fork_ref)
        place = (parent.id if parent else None, fork_ref, len(entries))
        row = archive.store.add_branch(conversation, *place, moment, side=side)
        layout, rows = self.inherited[0], dict(self.inherited[1])
        layout_row = archive.views.add_layout(row, conversation, len(self.outlines), layout, rows)
        head = archive.heads.of(row)
        assert head
        changes = {at: change for at, change in parent.changes.items() if at < self.shared} if parent else {}
        return Branch(head, entries, keys, layout, rows, State(accepted=layout_row if self.shared else 0), changes)

    def _stays_in_conversation(self) -> bool:
        """Whether the history is a rewind, a compaction or a side request of the matched branch, and not a fork."""
        match, request = self.match, self.request
        if not match or match.attached:
            return False
        if request.purpose is not Purpose.TURN or (not match.shared and match.branch.session_id == request.session_id):
            return True
        if request.session_id or match.branch.session_id:
            return match.branch.session_id == request.session_id
        # With no id to go by, what bili never saw being said may be examples that the client opens every chat with.
        return not self.branches.archive.store.in_first_request(match.branch.entries[match.shared - 1].chain)

    def _needs_title(self, branch: Branch, new: range) -> bool:
        """Whether it has had only wrappers so far, or a rewind has abandoned the user's first words."""
        if not any(self.outlines[at].prompt for at in new):
            return False
        is_rewind = self.match and self.shared and not self.match.extends and not branch.head.side
        if is_rewind and not self._title(self.shared):
            return True
        return not branch.head.titled

    def _title(self, length: int | None = None) -> str:
        """From the history, or from so many of its items."""
        clean = self.branches.archive.database.denylist.clean_json  # before a secret is cut in two
        prompts = (self.request.items[at] for at, outline in enumerate(self.outlines[:length]) if outline.prompt)
        return printable.title_among(self.wire.item(clean(raw)) for raw in prompts)

    def _append(self, branch: Branch, span: range, echo: Echo | None, moment: Moment) -> tuple[list[Entry], bool]:
        """Store some of the request's items after the branch's, and say whether its hidden rounds can be replayed."""
        if not span:
            return [], True
        archive, items, outlines = self.branches.archive, self.request.items, self.outlines[span.start : span.stop]
        refs: list[int] = []
        if echo:
            versions = [
                (self.outlines[at].sha256, items[at], item) for at, item in zip(echo.span, echo.items, strict=True)
            ]
            archive.replies.withdraw(echo.reply, branch.id, versions)
            refs = [entry.ref for entry in echo.reply.entries[: echo.span.stop - span.start]]
        reused = len(refs)
        refs += archive.store.take_refs(branch.conversation, len(span) - reused)
        hashes = [(self.outlines[at].sha256, items[at]) for at in span]
        originals = archive.store.add_originals(branch.id, self.wire.name, hashes)
        new = [
            Entry(ref, o.key, chain, original, o.tokens, 0, o)
            for ref, o, chain, original in zip(refs, outlines, chains(outlines, branch.tip), originals, strict=True)
        ]
        replayable = self._attach_rounds(branch, new, span)
        moments = [echo.reply.moment if echo and at < reused else moment for at in range(len(new))]
        archive.store.add_dated_entries(branch.id, len(branch.entries), zip(new, moments, strict=True))
        return new, replayable

    def _attach_rounds(self, branch: Branch, new: list[Entry], span: range) -> bool:
        """Tie hidden rounds to the client's echo of them. False if there were some, and this is not their echo."""
        if not (self.outlines[span.start].reply and branch.entries and branch.layout.tools):
            return True
        archive, views = self.branches.archive, self.branches.archive.views
        items = [self.wire.item(self.request.items[at]) for at in reply_spans(self.outlines, span.start, span.stop)[0]]
        if not (row := rounds_of(archive, self.wire, branch.id, branch.entries, items, frozenset())):
            return row is not None
        for entry in new[: len(items)]:
            entry.rounds, entry.tokens = row, 0
        new[0].tokens = sum(outline.tokens for outline in self.outliner.outlines(self.wire, views.rounds(row)))
        return True

    def _note_delegation(self, branch: Branch, new: list[Entry], agent: str) -> None:
        """Tie a subagent's new prompt to the point that its parent has come to.

        Any request can name a parent, so a launched agent takes only subagents that were launched too.
        """
        store = self.branches.archive.store
        is_first = not self.match or self.match.branch.conversation != branch.conversation
        is_prompted = self.shared and any(entry.outline and entry.outline.prompt for entry in new)
        if (
            branch.head.side
            or not (is_first or is_prompted)
            or not (parent := store.current_of_session(self.request.parent_session_id))
        ):
            return
        conversation = store.branch(parent).conversation
        if conversation != branch.conversation and (agent or not store.about(conversation).agent):
            prompt = next((entry.ref for entry in new if entry.outline and entry.outline.prompt), NO_LIMIT)
            store.add_delegation(branch.conversation, 0 if is_first else prompt, parent, store.last_ref(parent))

    def _resized(self) -> list[int]:
        """The changed items that go to the provider as the client now sends them. A wire restores volatile ones."""
        return [at for at in self.match.changed if not self.outlines[at].volatile] if self.match else []

    def _changes(self) -> Changes:
        """The versions of old items that the client sends for the first time."""
        changed = {at: self.outlines[at] for at in self.match.changed} if self.match else {}
        return {
            at: Change(outline.key, None if outline.volatile else outline.tokens) for at, outline in changed.items()
        }
