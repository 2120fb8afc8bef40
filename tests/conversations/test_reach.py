"""Among many interleaved conversations, each model can reach exactly what docs/search.md says.

Every message carries a mark of its own, numbered in the order of writing. A model of the rules says which marks a
conversation should reach: those of its history, of what it had compacted, and of the subagents that those started.
"""

import itertools
import random
import time
from dataclasses import dataclass, field

import pytest

from bili_mitm.forgetting import deletion, plans
from bili_mitm.wires.base import Purpose
from tests.clients import WIRES
from tests.conversations.rig import Agent, marks


@dataclass
class Turn:
    length: int  # of the history before it
    marks: set[int]
    subagents: list["Session"] = field(default_factory=list)

    def reach(self):
        return self.marks.union(*(subagent.reach() for subagent in self.subagents))


@dataclass
class Session:
    agent: Agent
    turns: list[Turn] = field(default_factory=list)
    compacted: list[Turn] = field(default_factory=list)
    is_running: bool = False

    def reach(self):
        return set().union(*(turn.reach() for turn in self.compacted + self.turns))


class World:
    def __init__(self, rig, seed):
        self.rig, self.random, self.numbers = rig, random.Random(seed), itertools.count(1)
        self.kind, self.sessions = WIRES[seed % len(WIRES)], []

    def mark(self, turn=None):
        number = next(self.numbers)
        if turn:
            turn.marks.add(number)
        return f"mark{number}x"

    def work(self, session, *, delegates=False):
        session.turns.append(turn := Turn(len(session.agent.history), set()))
        session.agent.read(prompt=f"Look into {self.mark(turn)}.", output=f"It holds {self.mark(turn)}.")
        if delegates and session.agent.session:
            turn.subagents.append(subagent := Session(Agent(self.rig, self.kind, parent=session.agent)))
            self.work(subagent, delegates=self.random.random() < 0.3)
        if session.agent.parent and self.random.random() < 0.6:
            session.agent.read("Nothing.")  # its loop goes on in the background
            session.is_running = True
        else:
            session.agent.say("", f"It is {self.mark(turn)}.")

    def greet(self, _):
        """It gets on with its work only later, so other sessions open alike meanwhile."""
        self.sessions.append(session := Session(Agent(self.rig, self.kind, session=self.random.random() < 0.7)))
        session.agent.say("hi", "Hello! How can I help you today?")

    def delegate(self, session):
        self.work(session, delegates=True)

    def run_in_background(self, session):
        for subagent in [subagent for turn in session.turns for subagent in turn.subagents if subagent.is_running]:
            subagent.agent.read(f"Later, {self.mark(subagent.turns[-1])}.")
            subagent.agent.read("Nothing.")

    def rewind(self, session):
        """To a point after the first turn, since going back to the first prompt begins a new conversation."""
        if len(session.turns) > 1:
            kept = self.random.randrange(1, len(session.turns))
            del session.agent.history[session.turns[kept].length :], session.turns[kept:]
            self.random.choice([self.work, self.compact])(session)

    def fork(self, session):
        if not (session.turns and session.agent.session):
            return
        kept = self.random.randint(1, len(session.turns))
        later = session.turns[kept:]
        point = min(later[0].marks) if later else next(self.numbers)

        def frozen(turns):
            return [Turn(turn.length, {mark for mark in turn.reach() if mark < point}) for turn in turns]

        agent = session.agent.fork(later[0].length if later else None)
        self.sessions.append(fork := Session(agent, frozen(session.turns[:kept]), frozen(session.compacted)))
        self.work(fork)

    def compact(self, session):
        if session.turns:
            agent = session.agent
            keeps_last_turn = len(session.turns) > 1 and self.random.random() < 0.5
            keep = len(agent.history) - session.turns[-1].length if keeps_last_turn else 0
            agent.compact(f"The work so far is number {next(self.numbers)}, and has gone much as it was planned.", keep)
            session.compacted, session.turns = session.compacted + session.turns, []
            self.work(session)

    def retry(self, session):
        """The first reply is cut or thrown away."""
        if session.turns:
            session.turns.append(turn := Turn(len(session.agent.history), set()))
            session.agent.history.append(session.agent.client.user(f"Once more, {self.mark(turn)}."))
            session.agent.request(session.agent.words(f"Not {self.mark()}."), complete=self.random.random() < 0.5)
            session.agent.say("", f"But {self.mark(turn)}.")

    def ask_aside(self, session):
        if session.turns:
            agent = session.agent
            history = [*agent.history, agent.client.user(f"By the way, {self.mark()}?")]
            agent.request(agent.words(f"Yes, {self.mark()}."), purpose=Purpose.ASIDE, history=history)

    def restart(self, _):
        self.rig.restart()

    def forget(self, session):
        if not session.turns or len(self.sessions) < 3:
            return
        archive, name = self.rig.archive, session.agent.conversation
        self.sessions.remove(session)
        deletion.carry_out(archive, lambda: plans.forgetting(archive, [name]))
        self.rig.restart()
        needed = set().union(*(marks(other.agent.exported(full=True)) for other in self.sessions if other.turns))
        assert marks(" ".join(self.rig.stored())) <= needed

    def check(self, session):
        agent, expected = session.agent, session.reach()
        if not session.turns:  # until it goes on, nothing tells it from the others that were greeted
            return
        assert marks(agent.opened()) == marks(agent.exported()) == expected
        question = min(session.turns[-1].marks)  # the request being worked on is left out
        written = range(1, next(self.numbers))
        for number in {*self.random.sample(written, min(2, len(written))), *sorted(expected)[::8]} - {question}:
            assert agent.finds(f"mark{number}x") == (number in expected), number


@pytest.mark.parametrize("seed", range(8))
def test_each_model_reaches_exactly_its_own_past(rig, seed, monkeypatch):
    world = World(rig, seed)
    clock = random.Random(seed)
    monkeypatch.setattr(time, "time", lambda: clock.uniform(1e9, 2e9))  # order may not depend on it
    actions = [world.work, world.delegate, world.rewind] * 2 + [world.greet, world.run_in_background] * 2
    actions += [world.fork, world.compact, world.retry, world.ask_aside, world.restart]
    for _ in range(3):
        world.greet(None)

    for step in range(1, 61):
        action = world.forget if step % 25 == 0 else world.random.choice(actions)
        action(session := world.random.choice(world.sessions))
        if step % 4 == 0 and session in world.sessions:
            world.check(session)

    for session in world.sessions:
        world.check(session)
