"""Answers the model's calls to bili's tools within a turn, and remembers those rounds for the next request."""

import hashlib
from dataclasses import dataclass

from bili_mitm import wording
from bili_mitm.conversations import identity
from bili_mitm.conversations.branches import Branch, place_of
from bili_mitm.conversations.outlines import hashed
from bili_mitm.engine import scopes
from bili_mitm.engine.turn import Turn
from bili_mitm.items import Answer, Kind, Part
from bili_mitm.tools import dispatch
from bili_mitm.tools.scope import ToolError
from bili_mitm.wires.base import Reply

MOST_ROUNDS = 12  # in which bili answers calls. Any later ones are refused.
FORBID_AFTER, GIVE_UP_AFTER = 2, 3  # rounds with a refusal: the model is told to stop, then made to, then given up on
CANNOT_RUN = "bili could not run this call. Go on without it."


@dataclass
class HiddenRounds:
    turn: Turn
    refusals: int = 0

    def conclude(self, reply: Reply) -> bool:
        """Take in a round's output, and answer its hidden calls. Returns whether another round follows."""
        turn, wire, output = self.turn, self.turn.history.wire, reply.items()
        items = [wire.item(raw) for raw in output]
        calls = [call for item in items for call in item.of(Kind.CALL) if call.call_id]
        ours = [call for call in calls if call.name in reply.hidden]
        turn.rounds += output
        results = wire.results(self._answers(ours, reply)) if ours else []
        turn.rounds += results
        again = bool(ours) and len(ours) == len(calls) and self.refusals < GIVE_UP_AFTER
        try:
            if reply.joining and turn.branch:
                with turn.branches.writing(turn.branch):
                    self._remember(turn.branch, reply, results, finished=not again)
            if turn.compacts and not again and (ending := identity.ending_of(items)):
                with turn.branches.writing(turn.branch):
                    turn.branches.archive.views.add_handoff(turn.compacts, ending)
        except Exception as error:  # the model is still owed its answers
            turn.failed("store a reply", error)
        return again

    def _remember(self, branch: Branch, reply: Reply, owed: list[bytes], *, finished: bool) -> None:
        turn, wire, archive = self.turn, self.turn.history.wire, self.turn.branches.archive
        place = place_of(wire.name, turn.history.entries)

        def stored(items: list[bytes]) -> list[int]:
            return archive.store.add_originals(
                branch.id, wire.name, [(hashlib.sha256(raw).digest(), raw) for raw in items]
            )

        if not finished:  # a mark, so that a reply cut short is not taken for an ordinary one
            archive.views.add_rounds(branch.conversation, place, 0, [])
            return
        echo = hashed(wire.echo_key([wire.item(raw) for raw in turn.rounds], reply.hidden))
        archive.views.add_rounds(branch.conversation, place, echo, stored(turn.rounds))
        if reply.ids:
            archive.views.add_continuation(branch.conversation, reply.ids[0], reply.ids[-1], stored(owed))

    def _answers(self, calls: list[Part], reply: Reply) -> list[tuple[Part, Answer]]:
        turn, answers, taken, refused = self.turn, [], 0, False
        for call in calls:
            answer = self._answer(call, reply) if reply.round <= MOST_ROUNDS else None
            if answer is None or turn.size + taken + self._tokens(answer) > turn.estimated_budget.ceiling:
                answer, refused = Answer(wording.text("enough")), True
            taken += self._tokens(answer)
            answers.append((call, answer))
        self.refusals += refused
        turn.may_call = self.refusals < FORBID_AFTER
        return answers

    def _tokens(self, answer: Answer) -> int:
        return self.turn.history.count(answer.text) + answer.image_tokens

    def _answer(self, call: Part, reply: Reply) -> Answer:
        try:
            if reply.truncated:
                raise ToolError("Your reply was cut off, so this call was not run. Make it shorter.")
            return dispatch.run(scopes.of_turn(self.turn), call.name, call.arguments)
        except ToolError as error:
            return Answer(str(error))
        except Exception as error:
            self.turn.failed(f"run {call.name}", error)
            return Answer(CANNOT_RUN)
