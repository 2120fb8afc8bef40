"""Makes a turn from a request: finds its conversation, stores what is new, and takes a snapshot of the branch."""

import os
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from msgspec import structs
from sqlalchemy.exc import DBAPIError

from bili_mitm.accounting.accounts import Account
from bili_mitm.accounting.bookkeeper import Holder
from bili_mitm.archive import Archive
from bili_mitm.archive.store import Entry
from bili_mitm.config import Config
from bili_mitm.conversations import attachments, identity, transcripts
from bili_mitm.conversations.branches import Branch, Branches
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.intake import Intake, Overtaken
from bili_mitm.conversations.matching import Match
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.conversations.state import Lesson
from bili_mitm.engine.attempt import Attempt, BranchState, Snapshot
from bili_mitm.engine.compact import CHARS_PER_TOKEN_OF_WINDOW
from bili_mitm.engine.introduction import Introduction
from bili_mitm.engine.runner import Runner
from bili_mitm.engine.toolbox import Toolbox
from bili_mitm.engine.turn import MOST_CONFLICTS, Turn, failure
from bili_mitm.errors import BiliError, is_outage
from bili_mitm.folding.layout import Layout, Patch
from bili_mitm.folding.patches import with_patches
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.transcript import transcript
from bili_mitm.folding.working_set import evidence
from bili_mitm.items import Answer, Item
from bili_mitm.models import budgets, clouds, counting
from bili_mitm.models.calibration import Calibration
from bili_mitm.models.facts import agent_window
from bili_mitm.wires import WIRES
from bili_mitm.wires.base import Purpose, Request, Wire

MUCH_BYTES = 300_000  # of new items: more would keep other conversations waiting
STEP_BYTES = 40_000


@dataclass(frozen=True)
class Origin:
    """Where a request comes from and where it goes."""

    url: str
    headers: Mapping[str, str]
    config: Config
    agent: str = ""
    project: str = ""
    attached: Sequence[int] = ()  # the branches that the user has attached to the launch
    window: int = 0  # the agent's own, where its launcher knows it
    replayed_at: float | None = None  # the time in a log that is being replayed, which enters nothing in the ledger

    @property
    def clock(self) -> float:
        if self.replayed_at is not None:
            return self.replayed_at
        replayed = os.environ.get("BILI_REPLAY_CLOCK") == "1" and self.headers.get("x-bili-replay-time")
        return float(replayed) if replayed else time.time()

    def named(self, request: Request) -> Request:
        """The request under the id that a header gives its conversation, if one does."""
        session_id = self.headers.get("x-acp-session")
        return replace(request, session_id=session_id) if session_id else request


class Engine:
    """The conversations of one archive. It begins turns, and answers the tool calls that come between them.

    In a long job it calls `give_way` often, outside any transaction. That may run other work on this same engine.
    """

    def __init__(
        self,
        archive: Archive,
        count: counting.Counter,
        give_way: Callable[[], None] = lambda: None,
        outliner: Outliner | None = None,
    ) -> None:
        """An `outliner` holds nothing of an archive's, so it can be taken over from an earlier engine."""
        self.archive, self._give_way = archive, give_way
        self.branches, self.outliner = Branches(archive), outliner or Outliner(count)
        self.toolbox = Toolbox(self.branches, self.outliner, give_way)
        self.search = self.toolbox.search

    def begin(self, wire: Wire, request: Request, origin: Origin) -> Runner:
        """A turn at its first command. If the request cannot be stored, its new items are added to the last view.

        An outage is raised, for `continuity` to deal with.
        """
        request = origin.named(request)
        if not has_much_that_is_new(request, self.outliner.known[wire.name]):
            return self._start(*self._snapshot(wire, request, origin), origin)
        self.take_in_slowly(wire, request, origin)
        snapshot, branch = self._snapshot(wire, request, origin)
        history = InterruptibleHistory(snapshot.history.entries, wire, self.archive, self.outliner, request.items)
        history.give_way = self._give_way
        for step in evidence.recent_steps(history, snapshot.new_from):  # which the working set is chosen from
            evidence.evidence_in(step.part, step.result)
            self._give_way()
        runner = self._start(replace(snapshot, history=history), branch, origin)
        history.give_way = None
        return runner

    def take_in_slowly(self, wire: Wire, request: Request, origin: Origin) -> None:
        """Outline and store the items of a first sight step by step, so that no other conversation waits for it."""
        for step in steps_over(request, 0):
            self.outliner.outlines(wire, request.items[step], request.marks[step])
            self._give_way()
        intake = self.identify(wire, request, origin)
        with suppress(DBAPIError, BiliError):  # storing the rest meets it too, and reports it
            for step in steps_over(request, intake.shared) if request.purpose is not Purpose.COUNT else ():
                self._give_way()
                hashes = (outline.sha256 for outline in intake.outlines[step])
                with self.archive.writing():
                    self.archive.store.add_originals(
                        None, wire.name, list(zip(hashes, request.items[step], strict=True))
                    )

    def _start(self, snapshot: Snapshot, branch: Branch | None, origin: Origin) -> Runner:
        account, for_an_hour = None, snapshot.request.cache_for_an_hour
        if branch and origin.replayed_at is None:
            holder = Holder(branch.conversation, branch.id)
            account = Account(self.archive, holder, origin.url, origin.config, for_an_hour)
        return Runner(Turn(snapshot), self.branches, self.toolbox, branch, account)

    def _snapshot(
        self, wire: Wire, request: Request, origin: Origin, tries: int = MOST_CONFLICTS
    ) -> tuple[Snapshot, Branch | None]:
        intake = self.identify(wire, request, origin)
        snapshot = self.unstored(intake, origin)
        try:
            return (snapshot, None) if request.purpose is Purpose.COUNT else self._stored(snapshot, intake, origin)
        except Exception as error:
            if is_outage(error):
                raise
            if isinstance(error, Overtaken) and tries > 1:
                return self._snapshot(wire, request, origin, tries - 1)
            return replace(snapshot, problems=tuple(failure("store or fold a request", error))), None

    def identify(self, wire: Wire, request: Request, origin: Origin) -> Intake:
        outlines = self.outliner.outlines(wire, request.items, request.marks)
        match: Match | None
        if request.purpose is Purpose.TRANSCRIPT:
            match = transcripts.source(self.branches, wire, request)
        else:
            match = identity.find(self.branches, wire, request, outlines, origin.project)
        match = match or attachments.continued(self.branches, request, origin.attached)
        return Intake(self.branches, self.outliner, wire, request, outlines, match)

    def unstored(self, intake: Intake, origin: Origin) -> Snapshot:
        wire, request, match = intake.wire, intake.request, intake.match
        settings = origin.config.compress_for(origin.url, request.model)
        settings = clouds.assuming_claude(request.model, settings, origin.url)
        entries = match.branch.entries[: intake.shared] if match else []
        known = match.branch.state.calibration if match and not match.attached else Calibration()
        return Snapshot(
            wire=wire,
            request=request,
            url=origin.url,
            outlines=intake.outlines,
            history=StoredHistory(entries, wire, self.archive, self.outliner, request.items),
            preamble=sum(map(self.outliner.size, request.preamble)),
            settings=settings,
            budget=budgets.budget_for(request.model, settings, cache_for_an_hour=request.cache_for_an_hour),
            agent_window=origin.window or agent_window(wire.name, request.model, origin.headers, origin.url),
            layout=intake.inherited[0],
            calibration=known.for_request(request.model, len(request.items)),
            new_from=intake.shared,
            extends=bool(match and match.extends),
        )

    def _stored(self, snapshot: Snapshot, intake: Intake, origin: Origin) -> tuple[Snapshot, Branch]:
        request, match, now, archive = intake.request, intake.match, origin.clock, self.archive
        rewrites_start = not intake.shared and identity.start_was_rewritten(self.branches, snapshot.outlines, match)
        last_model = match.branch.state.calibration.model if match else ""
        lapsed = not (match and intake.shared) or now - match.branch.head.clock > snapshot.budget.cache_lifetime
        lesson = Lesson({"recalls_by_default": origin.config.memory == "project"}, vars(snapshot.calibration))
        branch, witnessed = intake.store(origin.agent, origin.project, now, lesson)
        head, accepted = branch.head, self.branches.accepted(branch)
        order = (head.order, head.instructions or "") if head.order and request.purpose is Purpose.TURN else None
        snapshot = replace(
            snapshot,
            history=StoredHistory(branch.entries, intake.wire, archive, self.outliner, request.items),
            branch=BranchState(branch.id, branch.conversation, branch.version, head.next_block, accepted, order),
            cold=lapsed or last_model not in ("", request.model),
            rewrites_start=rewrites_start,
            problems=tuple(attachments.problems(self.branches, request, branch.id, origin.attached)),
        )
        layout = self._first_layout(Attempt.first(snapshot), match, origin, witnessed=witnessed)
        return replace(snapshot, layout=layout), branch

    def _first_layout(self, attempt: Attempt, match: Match | None, origin: Origin, *, witnessed: bool) -> Layout:
        """The layout that planning starts from. `witnessed` is whether bili saw every reply come about."""
        snapshot, layout = attempt.snapshot, attempt.layout
        if isinstance(match, transcripts.Source):
            layout = self._with_view_for_transcript(attempt, match)
        elif not (match and match.shared) and not snapshot.rewrites_start:
            introduction = Introduction(self.archive, attempt, self._interruptible)
            asides = introduction.asides(match, origin.attached, recalls_by_default=origin.config.memory == "project")
            layout = structs.replace(layout, asides=asides)
        # The thinking so far was signed for a prompt that bili had no part in, or that has lost a secret since.
        if layout.redacted or (not witnessed and (layout.alters or snapshot.request.mcp_call)):
            return attempt.rebound(structs.replace(layout, redacted=False)).layout
        return layout

    def _interruptible(self, entries: list[Entry], wire: str) -> StoredHistory:
        history = InterruptibleHistory(entries, WIRES[wire], self.archive, self.outliner)
        history.give_way = self._give_way
        return history

    def _with_view_for_transcript(self, attempt: Attempt, source: transcripts.Source) -> Layout:
        """The layout with the branch's view in place of a transcript of it that is over the limit."""
        budget, history, branch = attempt.estimated_budget, attempt.snapshot.history, source.branch
        if attempt.size <= budget.limit:
            return attempt.layout
        viewed = StoredHistory(branch.entries[: source.length], WIRES[branch.wire], self.archive, self.outliner)
        layout, _ = self.archive.views.layout(branch.id, source.length)
        view = transcript(Shape(viewed, layout, 0), len(viewed), budget.window * CHARS_PER_TOKEN_OF_WINDOW)
        at, text = source.at, source.before + view + source.after
        part = len(history.item(at).editable) - 1
        return with_patches(attempt.layout, [Patch(at, part, text, history.count(text) - history.tokens(at))])

    def completed(self, wire: Wire, request: Request) -> bytes | None:
        """A request that continues a joined reply, as the provider that holds its rounds must get it."""
        continuation = self.archive.views.continuation(request.continues)
        return wire.continuing(request, *continuation) if continuation else None

    def call_tool(self, branch: int, name: str, arguments: Any) -> Answer:
        """Answer a call that came over MCP. Raises ToolError."""
        return self.toolbox.call(branch, name, arguments)


class InterruptibleHistory(StoredHistory):
    """A history that lets other work go ahead while it is being folded, which is safe since folding is pure."""

    give_way: Callable[[], None] | None = None

    def item(self, at: int) -> Item:
        if self.give_way:
            self.give_way()
        return super().item(at)


def has_much_that_is_new(request: Request, known: Container[int]) -> bool:
    """`known` holds the marks of the items that have been outlined."""
    unknown = takewhile(lambda at: request.marks[at] not in known, reversed(range(len(request.marks))))
    return sum(len(request.items[at]) for at in unknown) > MUCH_BYTES


def steps_over(request: Request, start: int) -> Iterator[slice]:
    """Its items from a position on, in runs of about `STEP_BYTES`."""
    size = 0
    for at in range(start, len(request.items)):
        size += len(request.items[at])
        if size >= STEP_BYTES or at == len(request.items) - 1:
            yield slice(start, at + 1)
            start, size = at + 1, 0
