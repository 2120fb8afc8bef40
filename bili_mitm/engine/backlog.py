"""What an outage has kept out of the archive, held in memory until it can be stored.

A history holds all the earlier ones of its branch, so only the last request of each is kept, with its reply.
"""

import logging
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from bili_mitm.accounting.bookkeeper import Bookkeeper, Holder
from bili_mitm.conversations.branches import Branch
from bili_mitm.conversations.intake import Intake
from bili_mitm.conversations.matching import Incoming, Match, compare
from bili_mitm.conversations.replies import store_reply
from bili_mitm.conversations.state import Lesson
from bili_mitm.engine.attempt import Attempt
from bili_mitm.engine.fail_open import LastView
from bili_mitm.engine.fallbacks import is_same_view
from bili_mitm.engine.pipeline import MUCH_BYTES, Engine, Origin
from bili_mitm.engine.unstored import has_hidden_calls
from bili_mitm.errors import cause, is_outage
from bili_mitm.forgetting import tombstones
from bili_mitm.wires.base import Purpose, Request, Wire

log = logging.getLogger(__name__)
MOST_BYTES, MOST_ENTRIES = 256 * 2**20, 100_000  # of requests, and of the ledger, for all of a process's tenants


@dataclass(frozen=True)
class Missed:
    """A request that was answered without being stored, or without its reply being stored."""

    wire: Wire
    request: Request
    origin: Origin
    view: LastView
    reply: Sequence[bytes]
    complete: bool
    lacks_rounds: bool  # this turn or one before it had hidden rounds that the archive will not get
    came: float  # by the real clock

    @classmethod
    def of(cls, attempt: Attempt, view: LastView, origin: Origin, came: float, *, complete: bool) -> "Missed":
        wire, request = attempt.snapshot.wire, attempt.snapshot.request
        lacks_rounds = has_hidden_calls(wire, attempt.rounds, attempt.hidden)
        return cls(wire, request, replace(origin, headers={}), view, attempt.rounds, complete, lacks_rounds, came)

    @cached_property
    def memory(self) -> int:
        return sum(map(len, [*self.request.preamble, *self.request.items, *self.reply]))

    def store(self, engine: Engine) -> None:
        """It is checked and stored in one transaction, since other proxies catch up at the same moment."""
        holder, length = self.view.holder, len(self.request.items)
        if self.memory > MUCH_BYTES and not self._was_forgotten(engine, holder):
            engine.take_in_slowly(self.wire, self.request, self.origin)  # so that the lock is soon free again
        with engine.archive.writing():
            if self._was_forgotten(engine, holder):
                return
            intake = self._identified(engine, holder)
            match = intake.match if intake.match and not intake.match.attached else None
            own = match if match and match.branch.session_id == self.request.session_id else None
            if own and self._has_gone_on(engine, own):
                branch = own.branch
            else:
                branch = own.branch if own and self._is_stored(own) else self._store_request(intake)
                if self.reply and not engine.archive.replies.own(branch.id, length):
                    reply = self.request.purpose, self.reply, self.view.hidden
                    store_reply(engine.branches, self.wire, branch, length, *reply, complete=self.complete)
                self._settle_thinking(engine, branch)
        holder.conversation, holder.branch = branch.conversation, branch.id

    def _was_forgotten(self, engine: Engine, holder: Holder) -> bool:
        """Where its branch is not known and it has no id, any deletion since it came may have meant it."""
        archive, session_id = engine.archive, self.request.session_id
        if holder.branch:
            head = archive.heads.of(holder.branch)
            return not head or head.forgotten or head.conversation != holder.conversation
        return tombstones.last_added(archive) >= self.came and (not session_id or tombstones.holds(archive, session_id))

    def _identified(self, engine: Engine, holder: Holder) -> Intake:
        """With the branches that a request would have been known to belong to, had it been stored in its turn.

        A history with no ids is known by its exact next step, so after several only its holder tells its branch. And a
        first request would pass for a new start under its id, once another proxy has stored the second.
        """
        intake, store = engine.identify(self.wire, self.request, self.origin), engine.archive.store
        if intake.match:
            return intake
        incoming = Incoming(self.wire, self.request, intake.outlines, [outline.key for outline in intake.outlines])
        candidates = [holder.branch] if holder.branch else store.of_session(self.request.session_id)
        matches = (compare(store, engine.branches.get(branch), incoming) for branch in candidates)
        least = 1 if holder.branch else len(intake.outlines)
        return replace(intake, match=next((match for match in matches if match.shared >= least), None))

    def _has_gone_on(self, engine: Engine, match: Match) -> bool:
        """Whether the archive has a later request of the conversation, so that this one would fork it."""
        if self.request.purpose is not Purpose.TURN:  # it goes on a side branch, which no history continues
            return False
        newest = map(engine.archive.heads.of, engine.archive.store.beside([match.branch.id])[:1])
        is_within = match.shared == len(self.request.items) and not match.extends
        return is_within or any(head and head.clock > self.view.clock for head in newest)

    def _is_stored(self, match: Match) -> bool:
        return match.extends and match.shared == len(self.request.items) and self.request.purpose is Purpose.TURN

    def _store_request(self, intake: Intake) -> Branch:
        origin, view = self.origin, self.view
        lesson = Lesson({"recalls_by_default": origin.config.memory == "project"}, vars(view.calibration))
        return intake.store(origin.agent, origin.project, view.clock, lesson)[0]

    def _settle_thinking(self, engine: Engine, branch: Branch) -> None:
        """The next view keeps bound thinking only as far as the archive can repeat what the provider was sent."""
        if self.view.binds_thinking:
            layout = branch.layout.without_thinking(self.view.layout.thinking_from)
            live = range(layout.frontier, len(branch.entries))
            replayed = {branch.entries[at].rounds for at in self.view.rounds if at in live}
            left_rounds_out = {branch.entries[at].rounds for at in live} - {0, *replayed}  # of another proxy's turns
            if self.lacks_rounds or left_rounds_out or not is_same_view(layout, self.view.layout):
                layout = layout.without_thinking(len(self.request.items) + 1)
            engine.branches.swap_layout(branch.id, layout, branch.version)


class Room:
    """The backlogs of a process that hold anything. Each changes on its own thread, and the sums are read on any."""

    def __init__(self) -> None:
        self.backlogs: set[Backlog] = set()
        self.dropped = 0  # requests and entries that came when it was full

    @property
    def waiting(self) -> int:
        return sum(backlog.length for backlog in self.backlogs.copy())

    def fits_request(self, size: int) -> bool:
        return sum(backlog.bytes for backlog in self.backlogs.copy()) + size <= MOST_BYTES

    def fits_entry(self) -> bool:
        return sum(len(backlog.bookkeeper.waiting) for backlog in self.backlogs.copy()) < MOST_ENTRIES


class Backlog:
    """One tenant's, on its engine's thread. It calls `wake` whenever it gains something."""

    def __init__(self, room: Room, wake: Callable[[], None]) -> None:
        self.bookkeeper, self.bytes = Bookkeeper(lambda: self._admits(fits=room.fits_entry())), 0
        self._missed: dict[Hashable, Missed] = {}
        self._room, self._wake = room, wake

    @property
    def length(self) -> int:
        return len(self._missed) + len(self.bookkeeper.waiting)

    def add(self, missed: Missed) -> None:
        earlier = self._missed.get(missed.view.key)
        if self._admits(fits=self._room.fits_request(missed.memory - (earlier.memory if earlier else 0))):
            if earlier:
                self._remove(earlier)
                missed = replace(missed, lacks_rounds=missed.lacks_rounds or earlier.lacks_rounds)
            self._missed[missed.view.key] = missed
            self.bytes += missed.memory

    def _admits(self, *, fits: bool) -> bool:
        self._room.dropped += not fits
        self._room.backlogs.add(self)
        self._wake()
        return fits

    def _remove(self, missed: Missed) -> None:
        if self._missed.get(missed.view.key) is missed:  # a long job gives way, maybe to one that has done this
            del self._missed[missed.view.key]
            self.bytes -= missed.memory

    def catch_up_with(self, engine: Engine, wire: Wire, request: Request) -> None:
        """Store what a new request may go on from. Raises if the outage lasts."""
        for missed in list(self._missed.values()):
            if missed.request.session_id == request.session_id:
                [first] = engine.outliner.outlines(wire, request.items[:1], request.marks[:1])
                if request.session_id or missed.view.outlines[0].alias == first.alias:
                    self._store(engine, missed)

    def catch_up_some(self, engine: Engine) -> bool:
        """Whether there was anything to do. Requests come first, as they tell whose the entries are."""
        if self._missed:
            self._store(engine, next(iter(self._missed.values())))
        elif self.bookkeeper.waiting:
            self.bookkeeper.catch_up(engine.archive)
        else:
            self._room.backlogs.discard(self)
            return False
        return True

    def _store(self, engine: Engine, missed: Missed) -> None:
        try:
            missed.store(engine)
        except Exception as error:
            engine.branches.clear()  # they have what was rolled back
            if is_outage(error):
                raise
            log.error("cannot store a request after an outage (%s)", cause(error))
        self._remove(missed)
