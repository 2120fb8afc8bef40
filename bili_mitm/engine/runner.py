"""Runs a turn on the archive: it carries out the commands that store and look up, and hands the rest to the driver."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from bili_mitm.accounting.accounts import Account
from bili_mitm.accounting.baseline import Round
from bili_mitm.archive.mcp_calls import Call
from bili_mitm.conversations.branches import Branch, Branches, place_of
from bili_mitm.conversations.replies import store_reply
from bili_mitm.conversations.state import Lesson, Setting
from bili_mitm.engine import events, planning
from bili_mitm.engine.events import ArchiveCommand, Done, DriverCommand, Event, Stale, Stored
from bili_mitm.engine.toolbox import Toolbox
from bili_mitm.engine.turn import Turn, failure
from bili_mitm.errors import across_restart, is_outage
from bili_mitm.folding.working_set import evidence
from bili_mitm.items import Answer, hashed
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires.base import Purpose

UNREACHABLE = "bili's archive cannot be reached just now. Go on without it."
STORING = (events.Store, events.StoreRounds, events.StoreReply)


@dataclass
class Runner:
    """A turn with its branch. Its methods use the archive, so they all run on the archive's thread."""

    turn: Turn
    branches: Branches
    toolbox: Toolbox
    branch: Branch | None  # None if the request is not stored
    account: Account | None  # None if nothing is to be entered in the ledger
    tokens: Counter[str] = field(default_factory=Counter)  # `sent` to the provider, and by the `baseline`
    command: DriverCommand = field(init=False)  # the one that awaits its event
    sizes: tuple[int, int] | None = None  # of the history and the view in the last round that was answered
    met_outage: bool = False  # so that the archive may lack a layout, a hidden round or the reply
    _lesson: Lesson = field(default_factory=Lesson)  # stored with the reply where there is one, to spare a transaction
    _has_learned: bool = False  # there is more in it than the setting, which only a call over MCP needs at once
    _claimed: bool = False

    def __post_init__(self) -> None:
        self.handle(None)

    def handle(self, *told: Event | None) -> DriverCommand:
        """Give the turn these events in order. Returns the command that follows the last."""
        for event in told:
            command = self.turn.handle(event)
            while not isinstance(command, DriverCommand):
                command = self.turn.handle(self._result_of(command))
            self.command = command
        if isinstance(self.command, events.Send):
            self._lesson.state["setting"] = self._setting()
        if isinstance(self.command, events.Finish) and self._claimed:
            self._lesson.state["summarising_since"], self._has_learned = None, True
        if self.branch and self._has_learned:
            try:
                self._store_lesson(self.branch)
            except Exception as error:
                failure("store what a request has shown", error)
        return self.command

    def _result_of(self, command: ArchiveCommand) -> Event:
        try:
            return across_restart(self._carry_out, command)
        except Exception as error:
            self.met_outage |= is_outage(error) and isinstance(command, STORING)
            return events.Failed(error)

    def _store_lesson(self, branch: Branch) -> None:
        self._has_learned = False
        self.branches.learn(branch, self._lesson)
        self._lesson = Lesson()

    def expect_calls(self, calls: Sequence[Call], pid: int) -> None:
        """Store what any proxy needs to answer these calls of the reply, which the client will make over MCP."""
        if self.branch:
            with self.branches.archive.writing():
                self.branches.archive.mcp_calls.add(self.branch.id, pid, calls)
                self._store_lesson(self.branch)

    def _setting(self) -> Setting:
        attempt = self.turn.attempt
        return Setting(attempt.shape.preamble, attempt.estimated_budget, planning.plan_context(attempt))

    def study(self) -> None:
        """Prepare for the next fold, once the client has its reply."""
        if self.branch and self.turn.snapshot.request.purpose is Purpose.TURN:
            evidence.study(self.turn.snapshot.history, self.turn.snapshot.new_from)

    def _carry_out(self, command: ArchiveCommand) -> Event:
        match command:
            case events.CallTool(call):
                return self._call_tool(call.name, call.arguments)
            case events.Record(sent):
                self._record(sent)
            case events.RecordSummary(model, usage):
                self.tokens["sent"] += usage.input
                if self.account:
                    self.account.summary(model, usage)
            case _:
                assert self.branch
                return self._change_branch(self.branch, command)
        return Done()

    def _change_branch(self, branch: Branch, command: ArchiveCommand) -> Event:
        match command:
            case events.Store(layout, version):
                self.branch, stored = self.branches.swap_layout(branch.id, layout, version)
                return (Stored if stored else Stale)(self.branch.layout, self.branch.version)
            case events.StoreRounds():
                with self.branches.writing(branch):
                    self._store_rounds(branch, command)
                    self.branches.archive.database.make_durable()
            case events.StoreReply():
                self._store_reply(branch, command)
            case events.Learn(changes, accepted):
                self._lesson.calibration |= changes
                self._lesson.state |= {"accepted": accepted.layout} if accepted else {}
                self._has_learned = True
            case events.ClaimSummary(version):
                self.branch, self._claimed = self.branches.claim_summary(branch.id, version)
                if not self._claimed:
                    return Stale(self.branch.layout, self.branch.version)
            case events.WithdrawOrder(order, outcome):
                self.branches.archive.views.withdraw_order(order, outcome)
        return Done()

    def _store_reply(self, branch: Branch, command: events.StoreReply) -> None:
        snapshot, archive = self.turn.snapshot, self.branches.archive
        length, reply = len(snapshot.request.items), (snapshot.request.purpose, command.items, command.hidden)
        with archive.writing():
            store_reply(self.branches, snapshot.wire, branch, length, *reply, complete=command.complete)
            self._store_lesson(branch)
            if archive.database.shared and archive.database.moved() and (head := archive.heads.of(branch.id)):
                self.met_outage |= head.length < length  # a crash of the server has lost the request

    def _store_rounds(self, branch: Branch, command: events.StoreRounds) -> None:
        wire, archive = self.turn.snapshot.wire, self.branches.archive
        place = place_of(wire.name, self.turn.snapshot.history.entries)

        def stored(items: Sequence[bytes]) -> list[int]:
            hashes = (hashlib.sha256(raw).digest() for raw in items)
            return archive.store.add_originals(branch.id, wire.name, list(zip(hashes, items, strict=True)))

        if not command.final:  # a mark, so that a reply cut short is not taken for an ordinary one
            archive.views.add_rounds(branch.conversation, place, 0, [])
            return
        echo = hashed(wire.echo_key([wire.item(raw) for raw in command.rounds], command.hidden))
        if any(archive.database.denylist.clean_json(raw) is not raw for raw in command.rounds):
            echo = hashed(echo)  # they are stored without a forgotten secret, so no echo may have them replayed
        archive.views.add_rounds(branch.conversation, place, echo, stored(command.rounds))
        if command.ids:
            archive.views.add_continuation(branch.conversation, command.ids[0], command.ids[-1], stored(command.owed))

    def _record(self, sent: Round) -> None:
        """With no usage to go by, the baseline is as much of the history as fits the window."""
        self.sizes = int(sent.history * sent.scale), sent.usage.prompt or int(sent.view * sent.scale)
        self.tokens["sent"] += sent.usage.input or int(sent.view * sent.scale)
        if not sent.usage.input:
            self.tokens["baseline"] += min(int(sent.history * sent.scale), sent.window) * sent.first
        elif self.account:
            self.tokens["baseline"] += self.account.round(sent)
        else:
            self.tokens["baseline"] += sent.usage.input

    def _call_tool(self, name: str, arguments: Any) -> events.ToolCalled:
        if not (self.branch and self.turn.branch):
            return events.ToolCalled(Answer(UNREACHABLE))
        try:
            return events.ToolCalled(*self.toolbox.run(self.branch, self.turn.shape, self._setting(), name, arguments))
        except ToolError as error:
            return events.ToolCalled(Answer(str(error)))
