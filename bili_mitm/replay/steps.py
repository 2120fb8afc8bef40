"""Turns a tree of messages into the requests that its replies answered."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from bili_mitm.conversations.outlines import Outliner
from bili_mitm.items import Answer, Kind, Outline
from bili_mitm.replay.logs import DAMAGE, Damage
from bili_mitm.replay.logs.tree import Compaction, Log, Message, Served
from bili_mitm.wires import WIRES, rawjson

UNANSWERED = Answer("aborted")
USUAL_PREAMBLE, LARGEST_PREAMBLE = 15_000, 100_000
PLAUSIBLE_SCALE = (0.5, 2.0)
TELLING_GROWTH = 2000
LARGE_GAP = 50_000  # tokens. A resumed session may lose less than this in tools and old thinking.


@dataclass(frozen=True)
class Sent:
    raw: bytes
    outline: Outline

    @cached_property
    def mark(self) -> int:
        """Spares the engine hashing the item again at every later step."""
        return rawjson.mark(self.raw)


@dataclass(frozen=True)
class Step:
    """A request: so many items of the one before, and then others."""

    keep: int
    added: list[Sent]
    tokens: int  # of all its items, estimated
    time: float
    served: Served
    reply: list[Sent]
    compaction: Compaction | None  # one that the log has just before it


@dataclass
class Conversation:
    agent: str
    wire: str
    steps: list[Step] = field(default_factory=list)

    def scale(self) -> float:
        """The provider's tokens for each that bili estimates, from how the two grew together."""
        growth = [
            (after.served.input - before.served.input, after.tokens - before.tokens)
            for before, after in pairwise(self.steps)
            if 0 < before.served.input < after.served.input and before.tokens < after.tokens and not after.compaction
        ]
        reported, estimated = (sum(pair[side] for pair in growth) for side in (0, 1))
        least, most = PLAUSIBLE_SCALE
        if estimated < TELLING_GROWTH:  # then the first request is all there is to go by, and it sets a bound
            first = self.steps[0]
            reported, estimated, most = first.served.input or 1, first.tokens if first.served.input else 1, 1
        return min(max(reported / max(1, estimated), least), most)

    def preamble(self) -> int:
        """The provider's tokens that the log does not show: the system prompt and the tools."""
        first = next((step for step in self.steps if step.served.input or step.compaction), None)
        if not first or first.compaction:
            return USUAL_PREAMBLE
        return min(max(0, first.served.input - int(first.tokens * self.scale())), LARGEST_PREAMBLE)

    def was_folded(self) -> bool:
        """Whether the usage is that of far less than the history, as in a log that was recorded through bili."""
        scale, unshown = self.scale(), None  # what the usage has beyond the items, as it was after the last compaction
        for step in self.steps:
            unshown = None if step.compaction else unshown
            if reported := step.served.input:
                beyond = reported - step.tokens * scale
                unshown = beyond if unshown is None else unshown
                if unshown - beyond > max(reported, LARGE_GAP):
                    return True
        return False


def conversations(log: Log, outliner: Outliner, damage: Damage) -> Iterator[Conversation]:
    """One for each root, since a log may hold its subagents too."""
    roots: dict[Message, Message] = {}
    walks: dict[Message, Walk] = {}
    billed: set[tuple[str, int]] = set()  # a resumed session may write its earlier replies again
    for message in log.messages:
        root = roots[message] = roots[message.parent] if message.parent else message
        if message.served and message.parent and (request := (message.served.id, message.served.input)) not in billed:
            billed.update([request] if all(request) else [])
            walks[root] = walks.get(root) or Walk(Conversation(log.agent, log.wire), outliner, damage)
            walks[root].request(message, message.served)
    return (walk.conversation for walk in walks.values() if walk.conversation.steps)


@dataclass
class Walk:
    conversation: Conversation
    outliner: Outliner
    damage: Damage
    ends: dict[Message, int] = field(default_factory=dict)  # the last request's messages, and the items up to each
    history: list[Sent] = field(default_factory=list)
    tokens: int = 0
    read: dict[Message, list[Sent]] = field(default_factory=dict)
    compactions: set[int] = field(default_factory=set)  # those passed, by identity: a copied message shares its own

    def request(self, reply: Message, served: Served) -> None:
        steps, new, known = self.conversation.steps, [], reply.parent
        while known and known not in self.ends:
            new.append(known)
            known = known.parent
        while self.ends and next(reversed(self.ends)) is not known:
            self.ends.popitem()
        keep = self.ends[known] if known else 0
        self.tokens -= sum(sent.outline.tokens for sent in self.history[keep:])
        del self.history[keep:]
        compaction = None
        for message in reversed(new):
            self._extend(self._items(message))
            self.ends[message] = len(self.history)
            if message.compaction and id(message.compaction) not in self.compactions:
                compaction = message.compaction
                self.compactions.add(id(compaction))
        self._answer_open_calls()
        if reply.parent:
            self.ends[reply.parent] = len(self.history)
        added = self.history[keep:]
        self.tokens += sum(sent.outline.tokens for sent in added)
        if self.history:
            served.model = served.model or (steps[-1].served.model if steps else "")
            began = (reply.parent.time if reply.parent and new else None) or reply.time or 0
            time = max(began, steps[-1].time if steps else 0)
            steps.append(Step(keep, added, self.tokens, time, served, self._items(reply), compaction))

    def _extend(self, items: list[Sent]) -> None:
        if items and items[0].outline.reply:
            self._answer_open_calls()
        self.history += items

    def _answer_open_calls(self) -> None:
        """An agent answers a call that was interrupted, as the provider would refuse the request otherwise."""
        wire, answered, open_calls, in_reply = WIRES[self.conversation.wire], set[str](), [], False
        for sent in reversed(self.history):
            if in_reply and not sent.outline.reply:
                break
            in_reply = sent.outline.reply
            answered.update(sent.outline.answers)
            if not answered.issuperset(sent.outline.calls):
                calls = wire.item(sent.raw).of(Kind.CALL)
                open_calls += [(call, UNANSWERED) for call in calls if call.call_id and call.call_id not in answered]
        self.history += self._outlined(wire.results(open_calls)) if open_calls else []

    def _items(self, message: Message) -> list[Sent]:
        if message not in self.read:
            try:
                self.read[message] = self._outlined([rawjson.dump(item) for item in message.items])
            except DAMAGE:
                self.read[message], self.damage[message.line] = [], "not a message that its provider would take"
        return self.read[message]

    def _outlined(self, items: list[bytes]) -> list[Sent]:
        return list(map(Sent, items, self.outliner.outlines(WIRES[self.conversation.wire], items)))
