"""Plays a conversation twice: as the agent alone sends it, and through the engine."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from urllib.parse import quote

from bili_mitm import agents
from bili_mitm.accounting import baseline
from bili_mitm.accounting.bills import Bill, Comparison
from bili_mitm.accounting.prices import Tariff, tariff_for
from bili_mitm.config import Config
from bili_mitm.conversations.outlines import Outliner
from bili_mitm.engine.events import Accepted, Ask, DigestArrived, Emitted, ReplyEnded, Send
from bili_mitm.engine.pipeline import Engine, Origin
from bili_mitm.models.facts import agent_window
from bili_mitm.replay.forms import FORMS, user
from bili_mitm.replay.provider import Provider, resized, warmed
from bili_mitm.replay.steps import Conversation, Sent, Step
from bili_mitm.wires import WIRES, rawjson
from bili_mitm.wires.base import Purpose, Request, Usage

FILLER = "word "
SUMMARISE = "Summarise the conversation so far."
WAS_FOLDED = (
    "its usage is far below its history, as when it was recorded through bili, so requests are sized by their messages"
)
DIGEST_WORDS = re.compile(rb'<bili-summarize words=\\"(\d+)')
TOKENS_PER_WORD = 1.5  # in a digest, which is full of paths and names
NEAR = 0.8  # one size is near another from this share of it


@dataclass
class Stage:
    """What both runs of a conversation share."""

    conversation: Conversation
    config: Config
    outliner: Outliner
    models: dict[str, tuple[str, Request, Tariff]] = field(default_factory=dict)

    @cached_property
    def scale(self) -> float:
        return self.conversation.scale()

    @cached_property
    def preamble(self) -> int:
        return self.conversation.preamble()

    @cached_property
    def hourly(self) -> bool:
        return any(step.served.cached_for_an_hour for step in self.conversation.steps)

    @cached_property
    def was_folded(self) -> bool:
        return self.conversation.was_folded()

    def logged_size(self, step: Step) -> int:
        """Of the request that the agent alone sent; 0 where the log does not show that."""
        return 0 if self.was_folded else step.served.input

    def window(self, name: str) -> int:
        """The one by which the agent compacts."""
        return min(self.model(name)[2].terms.window, agent_window(self.conversation.wire, name, {}))

    def model(self, name: str) -> tuple[str, Request, Tariff]:
        """Its URL, a request to it that only lacks a history, and its prices."""
        if name not in self.models:
            wire, form = WIRES[self.conversation.wire], FORMS[self.conversation.wire]
            marker = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if self.hourly else {})}
            url, body = form.url.format(model=quote(name)), form.frame(name, self.filler(self.preamble), marker)
            tariff = tariff_for(name, self.config.compress_for(url, name), cache_for_an_hour=self.hourly)
            self.models[name] = url, replace(wire.read(url, {}, rawjson.dump(body)), model=name), tariff
        return self.models[name]

    def filler(self, tokens: int) -> str:
        """Text that stands for so many of the provider's tokens."""
        return FILLER * max(1, int(tokens / self.scale * 1000 / self.outliner.count(FILLER * 1000)))

    def words(self, text: str) -> Sent:
        raw = rawjson.dump(user(self.conversation.wire, text))
        return Sent(raw, self.outliner.outlines(WIRES[self.conversation.wire], [raw])[0])

    def tokens(self, items: list[Sent]) -> int:
        return int(sum(sent.outline.tokens for sent in items) * self.scale)


@dataclass
class Agent:
    """An agent alone. It compacts where the log says that it did, and wherever else it nears its window."""

    stage: Stage
    history: list[Sent] = field(default_factory=list)  # as if it had never been compacted
    cut: int = 0  # so many of its items have been replaced by `opening`
    opening: list[Sent] = field(default_factory=list)
    logged: int = 0  # the size of the last request, by the log

    def __post_init__(self) -> None:
        self.wire = WIRES[self.stage.conversation.wire]
        self.provider = Provider(self.wire, self.stage.outliner, self.stage.scale)

    def step(self, step: Step) -> list[Usage]:
        """Of its request for a summary, if it compacts first, and of the request that the reply answered."""
        self.history[step.keep :] = step.added
        if len(self.history) <= self.cut:  # rewound to before the compaction
            self.cut, self.opening = 0, []
        window = self.stage.window(step.served.model)
        due = self.compacts(step, agents.compacts_at(self.wire.name, window))
        compacting = self._compact(step, window) if due else []
        self.logged = step.served.input
        output = max(step.served.output, self.stage.tokens(step.reply))
        return [*compacting, self.send(step, self.opening + self.history[self.cut :], Purpose.TURN, output)]

    def compacts(self, step: Step, limit: int) -> bool:
        """A log that gives the request's size is believed, whatever window bili supposes."""
        if step.compaction or self.stage.logged_size(step):
            return bool(step.compaction)
        return self.stage.preamble + self.stage.tokens(self.opening + self.history[self.cut :]) > limit

    def send(self, step: Step, items: list[Sent], purpose: Purpose, output: int) -> Usage:
        _, frame, tariff = self.stage.model(step.served.model)
        request = replace(frame, items=[sent.raw for sent in items], purpose=purpose)
        usage = self.provider.serve(request, [sent.outline for sent in items], tariff.terms, step.time)
        return replace(usage, output=output)

    def _compact(self, step: Step, window: int) -> list[Usage]:
        """A summary takes the place of all before the newest exchange. It is as large as the log shows."""
        stage, history, cut = self.stage, self.history, len(self.history) - 1
        while cut > self.cut and (not history[cut].outline.reply or history[cut - 1].outline.reply):
            cut -= 1
        if cut <= self.cut:
            return []
        written = step.compaction.summary if step.compaction else ""
        summary = int(stage.outliner.count(written) * stage.scale) or baseline.summary_tokens(window)
        older = self.opening + history[self.cut : cut]
        usage = self.send(step, [*older, stage.words(SUMMARISE)], Purpose.COMPACTION, summary)
        standing = [older[at] for at in baseline.kept_by_compaction(sent.outline for sent in older)]
        unexplained = step.served.input - stage.preamble - stage.tokens(standing + history[cut:])
        size = max(summary, unexplained) if step.compaction else summary
        self.cut, self.opening = cut, [*standing, stage.words(f"Summary {cut}: {stage.filler(size)}")]
        return [usage]


class AgentWithBili(Agent):
    """It is told the size of bili's view, so it never nears its window.

    It compacts when the user asks, and when bili makes it because its history has grown huge.
    """

    def __init__(self, stage: Stage, engine: Engine, session_id: str) -> None:
        super().__init__(stage)
        self.engine, self.session_id = engine, session_id
        self.folds = 0
        self.problems: list[str] = []
        self.summaries: list[Usage] = []  # of this step's summary request. Filler of the asked length is its digest.

    def step(self, step: Step) -> list[Usage]:
        self.summaries = []
        usages = super().step(step)
        return [*self.summaries, *usages]

    def compacts(self, step: Step, limit: int) -> bool:
        most = self.stage.config.max_history_bytes
        new_prompt = any(sent.outline.prompt for sent in step.added)
        if most and new_prompt and sum(len(sent.raw) for sent in self.history[self.cut :]) > most:
            return True
        if not step.compaction:
            return False
        return 0 < self.logged < limit * NEAR if step.compaction.asked is None else step.compaction.asked

    def send(self, step: Step, items: list[Sent], purpose: Purpose, output: int) -> Usage:
        url, frame, tariff = self.stage.model(step.served.model)
        marks = [sent.mark for sent in items]
        request = replace(
            frame, items=[sent.raw for sent in items], marks=marks, purpose=purpose, session_id=self.session_id
        )
        runner = self.engine.begin(self.wire, request, Origin(url, {}, self.stage.config, replayed_at=step.time))

        def served(body: bytes | None, output: int) -> Usage:
            view = self.wire.read(url, {}, body) if body else request
            outlines = self.stage.outliner.outlines(self.wire, view.items, view.marks)
            return replace(self.provider.serve(view, outlines, tariff.terms, step.time), output=output)

        assert isinstance(runner.command, Send)
        usage = served(runner.command.body, output)
        said = [sent.raw for sent in step.reply] if purpose is Purpose.TURN else []
        if any(part.name in runner.command.hidden for raw in said for part in self.wire.item(raw).parts):
            said = []  # the log's agent had a tool of that name, and has answered the call
        if isinstance(ask := runner.handle(Accepted(), ReplyEnded(said, usage, complete=True), Emitted()), Ask):
            tokens = int(int(DIGEST_WORDS.findall(ask.body)[-1]) * TOKENS_PER_WORD)
            self.summaries.append(served(ask.body, tokens))
            runner.handle(DigestArrived(self.stage.filler(tokens), self.summaries[-1]))
        self.folds += runner.turn.folds
        self.problems += runner.turn.problems
        return usage


@dataclass(frozen=True)
class Played:
    id: str
    model: str
    compared: Comparison
    folds: int


def play(
    conversation: Conversation, engine: Engine, config: Config, session_id: str, problems: set[str]
) -> Iterator[Played]:
    stage = Stage(conversation, config, engine.outliner)
    direct, folded = Agent(stage), AgentWithBili(stage, engine, session_id)
    for step in conversation.steps:
        folded.folds = 0
        usages, tariff = (folded.step(step), direct.step(step)), stage.model(step.served.model)[2]
        # A fork begins with its parent's history, which is in the cache already.
        if step is conversation.steps[0] and step.served.input and any(sent.outline.reply for sent in step.added):
            for requests in usages:
                requests[-1] = warmed(requests[-1], step.served.cached / step.served.input)
        # The messages only estimate a request. Both runs are corrected alike, so that the error is never a saving.
        factor = stage.logged_size(step) / max(1, usages[1][-1].input) or 1
        bills = (sum(map(tariff.bill, [*earlier, resized(last, factor)]), Bill()) for *earlier, last in usages)
        yield Played(step.served.id, step.served.model, Comparison(*bills), folded.folds)
    problems.update(folded.problems, [WAS_FOLDED] if stage.was_folded else [])
