"""The way of a request, from the client's bytes to the view."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

from sqlalchemy.exc import IntegrityError

from bili_mitm.accounting.accounts import Account
from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.conversations import attachments, identity, transcripts
from bili_mitm.conversations.branches import Branches
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.intake import Intake
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine import arrival, scopes
from bili_mitm.engine.fallback import Fallback
from bili_mitm.engine.summary import Summary
from bili_mitm.engine.turn import Turn
from bili_mitm.items import Answer
from bili_mitm.models import budgets, counting
from bili_mitm.models.calibration import Calibration
from bili_mitm.tools import dispatch
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires.base import Purpose, Request, Wire


@dataclass(frozen=True)
class Origin:
    """Where a request comes from and where it goes."""

    url: str
    headers: Mapping[str, str]
    config: Config
    agent: str = ""
    project: str = ""
    memory: int | None = None  # the branch that is attached to the launch

    @property
    def clock(self) -> float:
        replayed = os.environ.get("BILI_REPLAY_CLOCK") == "1" and self.headers.get("x-bili-replay-time")
        return float(replayed) if replayed else time.time()


@dataclass(frozen=True)
class Begun:
    turn: Turn
    fallback: Fallback
    summary: Summary | None  # to be fetched before the view is sent
    account: Account


class Engine:
    def __init__(self, archive: Archive, count: counting.Counter) -> None:
        self.archive = archive
        self.branches = Branches(archive)
        self.outliner = Outliner(count)
        self.calibration: defaultdict[str, Calibration] = defaultdict(Calibration)  # by provider and model

    def begin(self, wire: Wire, request: Request, origin: Origin, *, retrying: bool = False) -> Begun:
        """Find the conversation, store what is new, and fold if that is due."""
        intake = self._identify(wire, request, origin)
        turn, summary = self._last_view(intake, origin), None
        try:
            if request.purpose is not Purpose.COUNT:
                self._store(turn, intake, origin)
                summary = Summary.ordered(turn, origin.config, origin.url)
                if not summary:  # which plans once it has come
                    turn.plan()
        except Exception as error:
            if isinstance(error, IntegrityError) and intake.match and not retrying:
                self.branches.recent.pop(intake.match.branch.id, None)  # another proxy has extended it
                return self.begin(wire, request, origin, retrying=True)
            turn.failed("store or fold a request", error)
        return Begun(turn, Fallback(turn), summary, Account(turn, origin.url, origin.config))

    def _identify(self, wire: Wire, request: Request, origin: Origin) -> Intake:
        request = replace(request, hint=origin.headers.get("x-acp-session") or request.hint)
        outlines = self.outliner.outlines(wire, request.items, request.marks)
        self.branches.refresh()
        match: identity.Match | None
        if request.purpose is Purpose.TRANSCRIPT:
            match = transcripts.source(self.branches, wire, request)
        else:
            match = identity.find(self.branches, wire, request, outlines)
        match = match or attachments.attached(self.branches, request, origin.memory)
        return Intake(self.branches, self.outliner, wire, request, outlines, match)

    def _last_view(self, intake: Intake, origin: Origin) -> Turn:
        """A turn that adds the new items to the last view, which is what is sent if all that follows fails."""
        request = intake.request
        calibration = self.calibration[f"{urlsplit(origin.url).netloc} {request.model}"]
        settings = origin.config.compress_for(origin.url, request.model)
        budget = budgets.budget_for(request.model, settings, cache_for_an_hour=request.cache_for_an_hour)
        entries = intake.match.branch.entries[: intake.shared] if intake.match else []
        return Turn(
            self.branches,
            request,
            intake.outlines,
            StoredHistory(entries, intake.wire, self.archive, self.outliner, request.items),
            intake.inherited()[0],
            budgets.within(budget, calibration.window),
            calibration,
            preamble=sum(map(self.outliner.size, request.preamble)),
        )

    def _store(self, turn: Turn, intake: Intake, origin: Origin) -> None:
        now = origin.clock
        turn.restless = not intake.shared and identity.start_was_rewritten(self.branches, turn.outlines)
        branch, witnessed = intake.store(origin.agent, origin.project, now)
        arrival.enter(turn, branch, intake.match, now)
        turn.problems += attachments.problems(self.branches, turn.request, branch.id, origin.memory)
        turn.layout = arrival.first_layout(turn, intake.match, witnessed=witnessed)

    def completed(self, wire: Wire, request: Request) -> bytes | None:
        """A request that continues a joined reply, as the provider that holds its rounds must get it."""
        continuation = self.archive.views.continuation(request.continues)
        return wire.continuing(request, *continuation) if continuation else None

    def call_tool(self, branch_id: int, name: str, arguments: Any) -> Answer:
        """Answer a call that came over MCP. Raises ToolError."""
        self.branches.refresh()
        if not self.archive.store.stands(branch_id):
            raise ToolError("The user has deleted this conversation from bili's archive. Go on without it.")
        branch = self.branches.get(branch_id)
        if name == "compress" and not branch.setting:
            raise ToolError("bili has restarted since your last step. Call again.")
        return dispatch.run(scopes.of_branch(self.branches, self.outliner, branch), name, arguments)
