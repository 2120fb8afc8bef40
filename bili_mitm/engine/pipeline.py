"""Makes a turn from a request: finds its conversation, stores what is new, and takes a snapshot of the branch."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs
from sqlalchemy.exc import IntegrityError

from bili_mitm.accounting.accounts import Account
from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.conversations import attachments, identity, transcripts
from bili_mitm.conversations.branches import Branch, Branches, Setting
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.intake import Intake
from bili_mitm.conversations.matching import Match
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine import planning
from bili_mitm.engine.attempt import Attempt, BranchState, Snapshot
from bili_mitm.engine.compact import CHARS_PER_TOKEN_OF_WINDOW
from bili_mitm.engine.runner import Runner, run_tool
from bili_mitm.engine.turn import MOST_CONFLICTS, Turn, failure
from bili_mitm.folding.layout import Aside, Layout, Patch
from bili_mitm.folding.patches import with_patches
from bili_mitm.folding.planner import PlanContext
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.transcript import transcript
from bili_mitm.items import Answer, estimate_tokens
from bili_mitm.models import budgets, counting
from bili_mitm.models.calibration import Calibration
from bili_mitm.models.facts import agent_window
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires import WIRES
from bili_mitm.wires.base import Purpose, Request, Wire

NOT_CARRIED = "bili has restarted since your last step. Call again."


@dataclass(frozen=True)
class Origin:
    """Where a request comes from and where it goes."""

    url: str
    headers: Mapping[str, str]
    config: Config
    agent: str = ""
    project: str = ""
    memory: int | None = None  # the branch that is attached to the launch
    window: int = 0  # the agent's own, where its launcher knows it
    replayed_at: float | None = None  # the time in a log that is being replayed, which enters nothing in the ledger

    @property
    def clock(self) -> float:
        if self.replayed_at is not None:
            return self.replayed_at
        replayed = os.environ.get("BILI_REPLAY_CLOCK") == "1" and self.headers.get("x-bili-replay-time")
        return float(replayed) if replayed else time.time()


class Engine:
    """The conversations of one archive. It begins turns, and answers the tool calls that come between them."""

    def __init__(self, archive: Archive, count: counting.Counter) -> None:
        self.archive = archive
        self.branches = Branches(archive)
        self.search = self.branches.search
        self.outliner = Outliner(count)

    def begin(self, wire: Wire, request: Request, origin: Origin, *, retrying: bool = False) -> Runner:
        """A turn at its first command. If the request cannot be stored, its new items are added to the last view."""
        intake = self._identify(wire, request, origin)
        snapshot, branch = self._unstored(intake, origin), None
        try:
            if request.purpose is not Purpose.COUNT:
                snapshot, branch = self._stored(snapshot, intake, origin)
        except Exception as error:
            if isinstance(error, IntegrityError) and intake.match and not retrying:
                self.branches.recent.pop(intake.match.branch.id, None)  # another proxy has extended it
                return self.begin(wire, request, origin, retrying=True)
            snapshot = replace(snapshot, problems=(failure("store or fold a request", error),))
        account = None
        if branch and origin.replayed_at is None:
            account = Account(self.archive, branch.conversation, origin.url, origin.config, request.cache_for_an_hour)
        return Runner(Turn(snapshot), self.branches, branch, account)

    def _identify(self, wire: Wire, request: Request, origin: Origin) -> Intake:
        request = replace(request, hint=origin.headers.get("x-acp-session") or request.hint)
        outlines = self.outliner.outlines(wire, request.items, request.marks)
        self.branches.refresh()
        match: Match | None
        if request.purpose is Purpose.TRANSCRIPT:
            match = transcripts.source(self.branches, wire, request)
        else:
            match = identity.find(self.branches, wire, request, outlines, origin.project)
        match = match or attachments.attached(self.branches, request, origin.memory)
        return Intake(self.branches, self.outliner, wire, request, outlines, match)

    def _unstored(self, intake: Intake, origin: Origin) -> Snapshot:
        wire, request, match = intake.wire, intake.request, intake.match
        settings = origin.config.compress_for(origin.url, request.model)
        entries = match.branch.entries[: intake.shared] if match else []
        known = match.branch.calibration if match and not match.attached else Calibration()
        return Snapshot(
            wire=wire,
            request=request,
            url=origin.url,
            outlines=intake.outlines,
            history=StoredHistory(entries, wire, self.archive, self.outliner, request.items),
            preamble=sum(map(self.outliner.size, request.preamble)),
            settings=settings,
            budget=budgets.budget_for(request.model, settings, cache_for_an_hour=request.cache_for_an_hour),
            agent_window=origin.window or agent_window(wire.name, request.model, origin.headers),
            layout=intake.inherited()[0],
            calibration=known.for_request(request.model, len(request.items)),
            new_from=intake.shared,
            extends=bool(match and match.extends),
        )

    def _stored(self, snapshot: Snapshot, intake: Intake, origin: Origin) -> tuple[Snapshot, Branch]:
        request, match, now, archive = intake.request, intake.match, origin.clock, self.archive
        rewrites_start = not intake.shared and identity.start_was_rewritten(self.branches, snapshot.outlines)
        branch, witnessed = intake.store(origin.agent, origin.project, now)
        last_model = match.branch.calibration.model if match else ""  # after a restart that is not known
        lapsed = branch.clock is None or now - branch.clock > snapshot.budget.cache_lifetime
        if match and intake.shared and branch is not match.branch:
            branch.accepted = snapshot.layout
        branch.clock, branch.calibration = now, snapshot.calibration
        order = archive.views.order(branch.conversation) if request.purpose is Purpose.TURN else None
        next_block = archive.store.next_block(branch.conversation)
        snapshot = replace(
            snapshot,
            history=StoredHistory(branch.entries, intake.wire, archive, self.outliner, request.items),
            branch=BranchState(branch.id, branch.conversation, branch.version, next_block, branch.accepted, order),
            cold=lapsed or last_model not in ("", request.model),
            rewrites_start=rewrites_start,
            problems=tuple(attachments.problems(self.branches, request, branch.id, origin.memory)),
        )
        layout = self._first_layout(Attempt.first(snapshot), match, witnessed=witnessed)
        return replace(snapshot, layout=layout), branch

    def _first_layout(self, attempt: Attempt, match: Match | None, *, witnessed: bool) -> Layout:
        """The layout that planning starts from. `witnessed` is whether bili saw every reply come about."""
        snapshot, layout = attempt.snapshot, attempt.layout
        if isinstance(match, transcripts.Source):
            layout = self._with_view_for_transcript(attempt, match)
        elif match and not match.shared and not snapshot.rewrites_start:  # it has a past that it does not show
            advice = planning.retrieval_help(snapshot.request, planning.retrieval_tools(attempt))
            text = attachments.notice(self.branches, match, advice)
            first_prompt = next((at for at, outline in enumerate(snapshot.outlines) if outline.prompt), 0)
            layout = structs.replace(layout, asides=(Aside(first_prompt - 1, text, estimate_tokens(text)),))
        # The thinking so far was signed for a prompt that bili had no part in, or that has lost a secret since.
        if layout.redacted or (not witnessed and (layout.alters or snapshot.request.mcp_call)):
            return attempt.rebound(structs.replace(layout, redacted=False)).layout
        return layout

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

    def carries(self, branch: int) -> bool:
        """Whether this engine planned the branch's last request, or the branch is forgotten, so no other has."""
        self.branches.refresh()
        return not self.archive.store.stands(branch) or self.branches.get(branch).setting is not None

    def call_tool(self, branch_id: int, name: str, arguments: Any) -> Answer:
        """Answer a call that came over MCP, on the branch as it stands. Raises ToolError."""
        for _ in range(MOST_CONFLICTS):
            self.branches.refresh()
            if not self.archive.store.stands(branch_id):
                raise ToolError("The user has deleted this conversation from bili's archive. Go on without it.")
            branch = self.branches.get(branch_id)
            if name == "compress" and not branch.setting:
                raise ToolError(NOT_CARRIED)
            setting, version = branch.setting or setting_after_restart(), branch.version
            history = StoredHistory(branch.entries, WIRES[branch.wire], self.archive, self.outliner)
            shape = Shape(history, branch.layout, setting.preamble)
            answer, layout = run_tool(self.branches, branch, shape, setting, name, arguments)
            if layout and setting.budget.binds_thinking:  # the reply that makes this call was thought before the fold
                layout = layout.without_thinking(len(history) + 1)
            if not layout or self.branches.swap_layout(branch_id, layout, version)[1]:
                return answer
        raise ToolError("The conversation has changed meanwhile. Call again.")


def setting_after_restart() -> Setting:
    """A restart loses a branch's setting until its next request. This one is good enough to read by, not to fold by."""
    return Setting(0, budgets.budget_for("", Config().compress, cache_for_an_hour=False), PlanContext(0, False, ""))
