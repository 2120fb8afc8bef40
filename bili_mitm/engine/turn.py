"""One request of a client's, from its first view to its last fallback, as a state machine with no I/O.

Three rules hold:

1. All that decides what a turn does next is in this file, and only the turn changes its state. The modules that it
   calls take frozen values and return new ones.
2. A turn knows nothing of who drives it. The proxy, `bili replay` and the tests give it the same events.
3. A layout is stored before a view of it is sent, and only over the version that it was made from. If someone else
   has stored first, the turn makes its change again on theirs, so neither is lost.

Theory of operation
===================

A turn is built whole from a `Snapshot` of its branch. `handle` takes an event and returns the next command, and each
command is answered by exactly one event (see `events.py`). The state is one `Attempt`, the request to send next,
and the place that `_steps` has reached. As in mitmproxy's layers, that is a generator, so it reads in order:

    plan ─▶ Send ─┬─ Accepted ─▶ Relay ─ ReplyEnded ─┬─▶ Emit ─▶ Ask for a digest ─▶ Finish
             ▲    │                                  │    ▲
             ├────│──── answer the hidden calls ◀────┘    │
             │    └─ Refused ─┬─ nothing is left to try ──┘
             └── a fallback ◀─┘

Nothing is cut on a guess: a request is sent first, and `fallbacks` cuts only after its refusal. The last fallback is
the client's own bytes. What a refusal teaches is kept only if it leads to a request that is accepted.

A command for the archive may fail. The turn then tells the user, and carries on with the view that it has.
"""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

from msgspec import structs

from bili_mitm import wording
from bili_mitm.conversations.branches import Version
from bili_mitm.engine import compact, events, fallbacks, planning
from bili_mitm.engine.attempt import Attempt, Snapshot
from bili_mitm.engine.compaction_trigger import IGNORED, history_bytes
from bili_mitm.engine.events import Accepted, Command, Event, Refused, ReplyEnded
from bili_mitm.errors import BiliError, cause, is_outage
from bili_mitm.folding import summaries
from bili_mitm.folding.layout import History, Layout
from bili_mitm.folding.shape import Shape
from bili_mitm.items import Answer, Kind, Part
from bili_mitm.wires.refusals import Reason, Refusal, classify

log = logging.getLogger(__name__)
MOST_FALLBACKS = 12  # before the client's own bytes
MOST_CONFLICTS = 3  # with others who store the same branch's layout
MOST_SERVER_ERRORS = 2  # in a row on a new view. The next is taken for a refusal of it.
MOST_WAITS, MOST_WAIT_SECONDS = 4, 60  # for a rate limit between hidden rounds
MOST_ROUNDS = 12  # in which bili answers calls. Any later ones are declined.
FORBID_AFTER, GIVE_UP_AFTER = 2, 3  # rounds with a declined call: the model is made to stop, and then given up on
COMPACT_SECONDS = 280  # agents give up on a reply with no content after five minutes
DIGEST_SECONDS = 900  # no one waits for it
CANNOT_RUN = "bili could not run this call. Go on without it."
CUT_OFF = "Your reply was cut off, so this call was not run. Make it shorter."

type Steps[T] = Generator[Command, Any, T]
type Refusals = list[tuple[Attempt, Refusal, Refused]]  # of one round, oldest first


class Turn:
    """The state machine. Its public attributes are for reading."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.branch = snapshot, snapshot.branch
        self.attempt = Attempt.first(snapshot)
        self.sent: Attempt | None = None  # the newest that the provider accepted
        self.problems = list(snapshot.problems)  # in words for the user
        self.folds = 0
        self._version = snapshot.branch.version if snapshot.branch else Version(0, 0)
        self._accepted = snapshot.branch.accepted if snapshot.branch else None
        self._blocks = snapshot.layout.blocks  # those that are no new fold
        self._round = self._declined_rounds = 0
        self._running = self._steps()

    @property
    def layout(self) -> Layout:
        return self.attempt.layout

    @property
    def shape(self) -> Shape:
        return self.attempt.shape

    @property
    def history(self) -> History:
        return self.snapshot.history

    def handle(self, event: Event | None = None) -> Command:
        """The next command. The first needs no event."""
        return self._running.throw(event.error) if isinstance(event, events.Failed) else self._running.send(event)

    def _steps(self) -> Steps[None]:
        if self.branch:
            with self._carrying_on("store or fold a request"):
                if self.branch.order:
                    yield from self._compact(*self.branch.order)
                yield from self._change(planning.planned)

        while isinstance(outcome := (yield from self._send()), Accepted):
            outcome = yield events.Relay()
            yield from self._take_in(outcome)
            if not (yield from self._answer_calls(outcome)):
                break

        complete = isinstance(outcome, ReplyEnded) and outcome.complete
        with self._carrying_on("store a reply"):
            if self.branch and self.attempt.rounds:
                yield events.StoreReply(self.attempt.rounds, self.attempt.hidden, complete)
        emitted = yield events.Emit(outcome if isinstance(outcome, Refused) else None)
        with self._carrying_on("finish a request", tell=False):
            if emitted.overstated:
                yield from self._note_overstated()
            if isinstance(outcome, ReplyEnded) and complete and self.branch:
                yield from self._ask_for_digest(outcome)
        yield events.Finish()

    # Sending, and falling back

    def _send(self) -> Steps[Accepted | Refused]:
        """Send the attempt and then its fallbacks. If none is accepted, return the error that the client is to get."""
        first, tried = self.attempt, set[int]()
        refusals: Refusals = []
        while isinstance(event := (yield from self._send_patiently()), Refused):
            tried.add(hash(self.attempt.body))
            if not (refusal := self._classify(event)):
                break
            refusals.append((self.attempt, refusal, event))
            if not (yield from self._fall_back(refusals, tried)):
                event = error_for_client(refusals)
                break
        else:
            if refusals and self.attempt.remedy:
                status = refusals[0][2].status
                self.problems.append(f"the provider refused bili's view (HTTP {status}), so bili {self.attempt.remedy}")
            return Accepted()

        yield from self._switch_to(first)  # nothing has helped, so the next request starts from the same view
        if self.branch and event.status == 500:
            errors = (first.calibration.server_errors + 1) % (MOST_SERVER_ERRORS + 1)
            yield events.Learn({"server_errors": errors})
        return event

    def _send_patiently(self) -> Steps[Accepted | Refused]:
        """Between hidden rounds bili waits out a rate limit, since the client could only retry from the first round."""
        delay = waited = 0.0
        for waits in range(MOST_WAITS + 1):
            event: Accepted | Refused = yield events.Send(self.attempt.body, self.attempt.hidden, delay)
            if isinstance(event, Accepted) or event.status != 429 or not self._round:
                break
            delay = event.retry_after(default=2**waits)
            if (waited := waited + delay) > MOST_WAIT_SECONDS:
                break
        return event

    def _classify(self, event: Refused) -> Refusal | None:
        """None for an error that is not about what the request holds, and so is for the client to deal with."""
        refusal = classify(event.status, event.body.decode(errors="replace"))
        is_new_view = not (self._accepted and fallbacks.is_same_view(self._accepted, self.attempt.layout))
        persists = event.status == 500 and self.attempt.calibration.server_errors >= MOST_SERVER_ERRORS
        return refusal or (Refusal(Reason.OTHER) if persists and is_new_view else None)

    def _fall_back(self, refusals: Refusals, tried: set[int]) -> Steps[bool]:
        """Switch to the best attempt that has not been tried: for the newest refusal or, failing that, an earlier."""
        first = refusals[0][0]
        # An original that is too large is not folded from scratch: the view that it stood in for has better blocks.
        leads = [(a, r) for a, r, _ in reversed(refusals) if a is first or a.layout.alters or not is_size(r)]
        found = chain.from_iterable(fallbacks.alternatives(attempt, refusal) for attempt, refusal in leads)
        with self._carrying_on("make a refused request fit"):
            for attempt in found if len(refusals) <= MOST_FALLBACKS else ():
                if hash(attempt.body) not in tried and (yield from self._switch_to(attempt)):
                    return True
        return hash(None) not in tried and (yield from self._switch_to(fallbacks.clients_own(first)))

    def _switch_to(self, attempt: Attempt) -> Steps[bool]:
        """An attempt that folds and cuts nothing new is sent even if it cannot be stored."""
        before = self.attempt

        def switched(now: Attempt) -> Attempt:
            if not now.layout.only_adds_to(before.layout):
                raise BiliError("the conversation was folded meanwhile")
            arrived = tuple(digest for digest in now.layout.digests if digest not in before.layout.digests)
            layout = structs.replace(attempt.layout, digests=attempt.layout.digests + arrived)
            return replace(attempt, layout=layout, next_block=max(attempt.next_block, now.next_block))

        if self.branch and attempt is not before:
            with self._carrying_on("store a view"):
                yield from self._change(switched)
                return True
            self.branch = None
        known = (self.snapshot.layout, before.layout)
        if is_stored := all(any(block in layout.blocks for layout in known) for block in attempt.layout.blocks):
            self.attempt = attempt
        return is_stored

    # The reply

    def _take_in(self, ended: ReplyEnded) -> Steps[None]:
        """Learn from an accepted round, tell the user what it gave up, and enter it in the ledger."""
        sent, snapshot = self.attempt, self.snapshot
        only_grew = bool(self._accepted and sent.layout.only_adds_to(self._accepted))
        calibration = sent.calibration.measured(
            ended.usage, sent.size, sent.budget.window, should_hit=only_grew and not snapshot.cold
        )
        self.attempt = replace(sent, calibration=calibration, remedy="", cuts=())
        self.sent, self._accepted, self._round = sent, sent.layout, self._round + 1
        self.problems += sent.cuts
        self._count_fold(sent)
        with self._carrying_on("enter a round in the ledger", tell=False):
            if self.branch:
                yield events.Learn(calibration.changes_from(snapshot.calibration), self._version)
            yield events.Record(
                sent.as_round(ended.items, ended.usage, calibration.scale, self._round, only_grew=only_grew)
            )

    def _answer_calls(self, ended: ReplyEnded) -> Steps[bool]:
        """Answer a round's hidden calls, and store the rounds so far. Returns whether another round follows."""
        self.attempt = replace(self.attempt, rounds=(*self.attempt.rounds, *ended.items))
        if not ended.complete:
            return False
        wire, hidden, calls = self.snapshot.wire, self.attempt.hidden, self._calls_in(ended)
        ours = [call for call in calls if call.name in hidden]
        owed = wire.results((yield from self._answers(ours, ended))) if ours else []
        may_call = self._declined_rounds < FORBID_AFTER
        self.attempt = replace(self.attempt, rounds=(*self.attempt.rounds, *owed), may_call=may_call)
        again = bool(ours) and len(ours) == len(calls) and self._declined_rounds < GIVE_UP_AFTER
        with self._carrying_on("store a hidden round"):  # the model is still owed its answers
            if self.branch and (ours or self._round > 1 or len(ended.ids) > 1):
                yield events.StoreRounds(self.attempt.sent_rounds, hidden, ended.ids, owed, final=not again)
        return again

    def _answers(self, calls: list[Part], ended: ReplyEnded) -> Steps[list[tuple[Part, Answer]]]:
        answers, taken, declined = [], 0, False
        count = self.snapshot.history.count
        for call in calls:
            answer = Answer(CUT_OFF) if ended.truncated else None
            if not answer and self._round <= MOST_ROUNDS:
                answer = yield from self._call_tool(call)
            room = self.attempt.estimated_budget.ceiling - self.attempt.size - taken
            if answer is None or count(answer.text) + answer.image_tokens > room:
                answer, declined = Answer(wording.text("enough")), True
            taken += count(answer.text) + answer.image_tokens
            answers.append((call, answer))
        self._declined_rounds += declined
        return answers

    def _call_tool(self, call: Part) -> Steps[Answer]:
        with self._carrying_on(f"run {call.name}"):
            for _ in range(MOST_CONFLICTS):
                called = yield events.CallTool(call)
                if not called.layout or (yield from self._store(self.attempt.under(called.layout))):
                    self._count_fold(self.attempt)
                    answer: Answer = called.answer
                    return answer
        return Answer(CANNOT_RUN)

    def _calls_in(self, ended: ReplyEnded) -> list[Part]:
        return [call for raw in ended.items for call in self.snapshot.wire.item(raw).of(Kind.CALL) if call.call_id]

    # Summary requests

    def _compact(self, order: int, instructions: str) -> Steps[None]:
        """Carry out `bili compact`, for which the client waits."""
        outcome = "had nothing to summarise, as the newest messages always stay"
        if question := compact.question(self.attempt, instructions):
            arrived = yield from self._ask(events.Ask(*question, COMPACT_SECONDS), compact.model_for(self.attempt))
            outcome = "changed nothing, as others kept changing the conversation"
            for _ in range(MOST_CONFLICTS):
                folded, reason = compact.folded(self.attempt, arrived.text)
                if (yield from self._store(folded)):
                    outcome = reason and f"left a trail instead of a summary: {reason}"
                    break
        self.problems += [f"`bili compact` {outcome}"] * bool(outcome)
        yield events.WithdrawOrder(order, outcome)

    def _ask_for_digest(self, ended: ReplyEnded) -> Steps[None]:
        """Ask on the very view that was just sent, which the provider has cached. The answer waits for a fold."""
        sent = self.sent
        if not sent or sent.layout != self.attempt.layout:
            return
        context, ends_turn = planning.plan_context(self.attempt), not self._calls_in(ended)
        wanted = summaries.wanted(sent.shape, self.attempt.estimated_budget, context, ends_turn=ends_turn)
        if not (wanted and context.summarises and isinstance((yield events.ClaimSummary(self._version)), events.Done)):
            return
        ask = events.Ask(self.snapshot.url, sent.body_with(wanted.text) or b"", DIGEST_SECONDS)
        arrived = yield from self._ask(ask, self.snapshot.request.model)
        # Some providers drop a turn's reasoning at the next user message, and so find no cache entry for the request.
        if not ends_turn and arrived.usage.cache_read < min(arrived.usage.input, ended.usage.cache_read) / 2:
            yield events.Learn({"summarises_in_loop": False})
        yield from self._change(lambda now: now.under(summaries.answered(now.layout, wanted, arrived.text)), late=True)

    def _ask(self, ask: events.Ask, model: str) -> Steps[events.DigestArrived]:
        arrived: events.DigestArrived = yield ask
        with self._carrying_on("enter a summary request in the ledger", tell=False):
            if arrived.usage.input:
                yield events.RecordSummary(model, arrived.usage)
        return arrived

    def _note_overstated(self) -> Steps[None]:
        """The agent has been told to compact. That is stored, so that not even a new proxy tells it again at once."""
        size = history_bytes(self.snapshot)
        self.problems += [IGNORED.format(size / 1e6)] * bool(self.attempt.layout.overstated_at)
        log.info("%s: overstated usage, for the agent to compact %d bytes", self._conversation, size)
        yield from self._change(lambda now: now.under(structs.replace(now.layout, overstated_at=size)), late=True)

    # Storing

    def _change(self, change: Callable[[Attempt], Attempt], *, late: bool = False) -> Steps[None]:
        """Store a change of the layout, making it again if someone else has stored first."""
        for _ in range(MOST_CONFLICTS):
            if (yield from self._store(change(self.attempt), late=late)):
                return
        raise BiliError("others keep changing the conversation")

    def _store(self, attempt: Attempt, *, late: bool = False) -> Steps[bool]:
        """Adopt the attempt if its layout is stored, and otherwise the layout that was stored first.

        A `late` change does not alter the view, so it also applies to a history that has grown since.
        """
        event = yield events.Store(attempt.layout, self._version)
        if not late and event.version.length != self._version.length:
            raise BiliError("a later request has continued the conversation")
        self.attempt = (attempt if isinstance(event, events.Stored) else self.attempt).under(event.layout)
        self._version = event.version
        return isinstance(event, events.Stored)

    def _count_fold(self, attempt: Attempt) -> None:
        if any(block not in self._blocks for block in attempt.layout.blocks):
            self.folds += 1
            history = self.snapshot.history_size * attempt.calibration.scale
            log.info("%s: folded to %d tokens of %d", self._conversation, attempt.tokens, history)
        self._blocks = attempt.layout.blocks

    @property
    def _conversation(self) -> str:
        return self.snapshot.branch.conversation if self.snapshot.branch else ""

    @contextmanager
    def _carrying_on(self, task: str, *, tell: bool = True) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            problems = failure(task, error)
            self.problems += problems * tell


def error_for_client(refusals: Refusals) -> Refused:
    """The one that tells the cause. The original may also be too large, or hold thinking that is bound to a view."""
    _, first, event = refusals[0]
    telling = fallbacks.MEASURES if is_size(first) else (Reason.OTHER, Reason.TOOLS)
    return next((event for _, refusal, event in reversed(refusals) if refusal.reason in telling), event)


def is_size(refusal: Refusal) -> bool:
    return refusal.reason in fallbacks.MEASURES


def failure(task: str, error: Exception) -> list[str]:
    """Log an error, and put it in words for the user. An outage is told of once, and not by each request."""
    if is_outage(error):
        return []
    log.error("cannot %s (%s)", task, cause(error), exc_info=None if isinstance(error, BiliError) else error)
    return [f"bili could not {task} ({cause(error)}), and carried on with the view that it had"]
