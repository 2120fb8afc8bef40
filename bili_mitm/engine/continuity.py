"""Begins and ends a tenant's turns, so that they go on whether or not the archive is there."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial

from bili_mitm.accounting.accounts import Account
from bili_mitm.accounting.bookkeeper import Holder
from bili_mitm.archive.ledger import Course
from bili_mitm.engine import unstored
from bili_mitm.engine.backlog import Backlog, Missed
from bili_mitm.engine.fail_open import LastView, LastViews
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.engine.runner import Runner
from bili_mitm.engine.turn import Turn
from bili_mitm.errors import across_restart, is_outage
from bili_mitm.wires.base import Purpose, Request, Wire

type Ended = Callable[[bool], None]  # to be called at a turn's end, with whether its reply was complete


@dataclass(frozen=True)
class Continuity:
    """All of it runs on the engine's thread. `on_outage` is told each time that a request cannot be stored."""

    last_views: LastViews
    backlog: Backlog
    on_outage: Callable[[Exception], None]

    def begin(self, engine: Engine, wire: Wire, request: Request, origin: Origin) -> tuple[Runner, Ended]:
        request, came = origin.named(request), time.time()
        try:
            runner = across_restart(self._stored, engine, wire, request, origin)
        except Exception as error:
            if not is_outage(error):
                raise
            self.on_outage(error)
            runner, key = self._unstored(engine, wire, request, origin)
        else:
            key = (runner.branch.conversation, runner.branch.id) if runner.branch else None
            if runner.account and (last := self.last_views.get(key)):
                runner.account.holder.course = last.holder.course
        if runner.account:
            runner.account.bookkeeper = self.backlog.bookkeeper
        return runner, partial(self._end, runner, key, origin, came, origin.clock)

    def _stored(self, engine: Engine, wire: Wire, request: Request, origin: Origin) -> Runner:
        self.backlog.catch_up_with(engine, wire, request)
        return engine.begin(wire, request, origin)

    def _unstored(self, engine: Engine, wire: Wire, request: Request, origin: Origin) -> tuple[Runner, Hashable]:
        snapshot, last = unstored.snapshot_for(engine, self.last_views, wire, request, origin)
        key: Hashable = object()
        if last and last.extends and request.purpose is Purpose.TURN:
            key, holder = last.view.key, last.view.holder
        elif last and last.is_own:
            holder = replace(last.view.holder)
        else:
            holder = Holder(course=None if any(outline.reply for outline in snapshot.outlines) else Course())
        account = Account(engine.archive, holder, origin.url, origin.config, request.cache_for_an_hour)
        counts = request.purpose is Purpose.COUNT
        return Runner(Turn(snapshot), engine.branches, engine.toolbox, None, None if counts else account), key

    def _end(self, runner: Runner, key: Hashable, origin: Origin, came: float, clock: float, complete: bool) -> None:
        if not runner.account:
            return
        attempt = runner.turn.attempt
        view = LastView.of(attempt, key, runner.account.holder, origin.project, clock)
        if runner.turn.sent and attempt.snapshot.request.purpose is Purpose.TURN:
            self.last_views.note(view)
        if runner.met_outage or not runner.branch:
            self.backlog.add(Missed.of(attempt, view, origin, came, complete=complete))
