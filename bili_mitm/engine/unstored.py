"""The snapshot for a request that cannot be stored: the last view with the new items, made from memory alone.

If this process relayed the conversation's last reply, that view is the very one that the provider has cached. If not,
another proxy may have folded since, so thinking that is bound to a view is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from msgspec import structs

from bili_mitm.accounting.bookkeeper import Holder
from bili_mitm.conversations.history import StoredHistory
from bili_mitm.conversations.intake import Intake
from bili_mitm.conversations.replies import reply_spans
from bili_mitm.engine.attempt import Attempt, Snapshot
from bili_mitm.engine.fail_open import LastView, LastViews
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.errors import is_outage
from bili_mitm.items import Kind, Outline
from bili_mitm.wires.base import Request, Wire


class RememberedHistory(StoredHistory):
    """Where it has nothing in memory, the client's version of an item stands for the stored one."""

    outlines: Sequence[Outline]

    def raw(self, at: int) -> bytes:
        return bytes(self.sent[at])

    def outline(self, at: int) -> Outline:
        return self.entries[at].outline or self.outlines[at]

    def rounds(self, at: int) -> list[bytes] | None:
        return self.rounds_read.get(at)


@dataclass(frozen=True)
class Resumption:
    """A view that a history can go on from, and how far the two agree."""

    view: LastView
    shared: int
    changed: frozenset[int]  # the shared results of which the provider now gets another version
    is_own: bool  # it is a view of the same conversation, and not of one that this was forked from
    was_relayed: bool  # the history is that view's, with at most the reply that this process has passed on

    @classmethod
    def of(cls, view: LastView, request: Request, outlines: Sequence[Outline], project: str) -> Self | None:
        shared, changed = 0, set[int]()
        for known, outline in zip(view.outlines, outlines, strict=False):
            if known.alias != outline.alias:
                if not known.answers or known.answers != outline.answers or outline.tokens > known.tokens:
                    break
                changed.add(shared)
            shared += 1
        layout, is_own = view.layout, (view.session_id, view.project) == (request.session_id, project)
        is_whole = shared == len(view.outlines)
        if shared <= layout.frontier or not (layout.blocks or (is_own and (is_whole or request.session_id))):
            return None
        if shared < len(view.entries) and any(b.newest_ref > view.entries[shared - 1].ref for b in layout.blocks):
            return None  # a digest speaks of what this history has abandoned
        is_next = all(span.start == shared for span in reply_spans(outlines, shared))
        return cls(view, shared, frozenset(changed), is_own, is_own and is_whole and is_next)

    @property
    def extends(self) -> bool:
        return self.is_own and self.shared == len(self.view.outlines)


def snapshot_for(
    engine: Engine, last_views: LastViews, wire: Wire, request: Request, origin: Origin
) -> tuple[Snapshot, Resumption | None]:
    outlines = engine.outliner.outlines(wire, request.items, request.marks)
    snapshot = engine.unstored(Intake(engine.branches, engine.outliner, wire, request, outlines, None), origin)
    alike = (view for view in last_views.newest_first() if view.wire == wire.name)
    found = filter(None, (Resumption.of(view, request, outlines, origin.project) for view in alike))
    last = max(found, key=lambda resumption: (resumption.was_relayed, resumption.shared), default=None)
    basis = last if last and last.was_relayed else _read(engine, wire, request, origin) or last
    is_known = not any(outline.reply for outline in outlines)
    if basis:
        snapshot, is_known = _resumed(snapshot, basis, origin)
    if not is_known:
        snapshot = replace(snapshot, layout=Attempt.first(snapshot).rebound(snapshot.layout).layout)
    return snapshot, last if last and last.extends else basis


def _read(engine: Engine, wire: Wire, request: Request, origin: Origin) -> Resumption | None:
    """An archive that is only locked, full or read-only still has the newest view, whichever proxy made it."""
    try:
        intake = engine.identify(wire, request, origin)
        if not (intake.match and intake.shared):
            return None
        attempt, branch = Attempt.first(engine.unstored(intake, origin)), intake.match.branch
        _ = attempt.body, attempt.size  # which read all that the turn will need
    except Exception as error:
        if not is_outage(error):
            raise
        return None
    view = LastView.of(attempt, object(), Holder(branch.conversation, branch.id), origin.project, branch.head.clock)
    return Resumption(view, intake.shared, frozenset(), branch.session_id == request.session_id, was_relayed=False)


def _resumed(snapshot: Snapshot, last: Resumption, origin: Origin) -> tuple[Snapshot, bool]:
    """The snapshot under the last view's layout, and whether the history's thinking is known to be valid there."""
    view, shared, request, outlines = last.view, last.shared, snapshot.request, snapshot.outlines
    wire, archive, outliner = snapshot.wire, snapshot.history.archive, snapshot.history.outliner
    history = RememberedHistory(view.entries[:shared], wire, archive, outliner, request.items)
    history.outlines = outlines
    history.rounds_read = {at: rounds for at, rounds in view.rounds.items() if at < shared}
    history.first_versions_read = {at: raw for at, raw in view.first_versions.items() if at < shared}
    is_known = last.was_relayed and not any(at >= view.layout.frontier for at in last.changed)
    if last.was_relayed and has_hidden_calls(wire, view.reply, view.hidden):
        for span in reply_spans(outlines, shared):
            echo = wire.echo_key([wire.item(request.items[at]) for at in span], frozenset())
            if is_echo := echo == wire.echo_key(list(map(wire.item, view.reply)), view.hidden):
                history.rounds_read[shared] = list(view.reply)
            is_known &= is_echo
    layout = view.layout.up_to(shared)
    resumed = replace(
        snapshot,
        history=history,
        layout=structs.replace(
            layout, patches=tuple(patch for patch in layout.patches if patch.at not in last.changed)
        ),
        calibration=view.calibration.for_request(request.model, len(outlines)),
        new_from=shared,
        extends=last.extends,
        cold=origin.clock - view.clock > snapshot.budget.cache_lifetime,
    )
    return resumed, is_known


def has_hidden_calls(wire: Wire, rounds: Sequence[bytes], hidden: frozenset[str]) -> bool:
    return any(call.name in hidden for raw in rounds for call in wire.item(raw).of(Kind.CALL))
