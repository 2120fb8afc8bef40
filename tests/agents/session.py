"""A real agent, a project too large for its window, and a model that follows a script."""

from collections import deque

from bili_mitm.simulator import Reply
from tests.agents.harness import WINDOW

TASK = "Survey every log in this folder, change nothing, and keep port 48213 free while you work."
SUMMARY = "The logs have been surveyed and nothing was changed."
# Plain words, so that no trail would keep them as an exact value.
FACT = "the heron nests under the copper bridge"
QUESTION = "Where does that bird live?"
QUERY = "heron nests"
SECOND_FACT = "the otter sleeps behind the willow mill"
FOLDED = '<bili-block id="b'

LOG_BYTES = 20_000  # under what each agent passes on uncut
LOGS = [f"log{number}.txt" for number in range(2 * WINDOW * 4 // LOG_BYTES + 1)]


def _prose(name, size):
    line = "{} entry {:04} says that the survey of the river bank went on as planned\n"
    return "".join(line.format(name, number) for number in range(size // len(line.format(name, 0))))


def write_project(folder):
    for name in LOGS:
        (folder / name).write_text(_prose(name, LOG_BYTES))
    # In the middle, where neither the head nor the tail of a shortened result would show it.
    for name, fact in (("heron.txt", FACT), ("otter.txt", SECOND_FACT)):
        (folder / name).write_text(f"{_prose('morning', 3000)}{fact}\n{_prose('evening', 3000)}")


class Session:
    """The model answers from queues, because a folded history cannot tell it how far it has come."""

    def __init__(self, dialect, agent, simulator):
        self.dialect, self.agent, self.simulator = dialect, agent, simulator
        self.turns, self.subagent_turns, self.compactions = [], [], []
        self.steps, self._subagent_steps = deque(), deque()
        simulator.model = self._answer
        write_project(agent.project)

    def ask(self, words, steps=(), subagent_steps=()):
        """Run one prompt, resuming if there was one before. Returns what the model saw after each step.

        A step is a reply, or a function from the prompt to one.
        """
        self.steps += steps
        self._subagent_steps += subagent_steps
        before = len(self.turns)
        try:
            done = self.agent.ask(words, *self.dialect.options, resume=before > 0)
        finally:
            assert self.simulator.rejections == []  # agents recover from some in silence
        assert not self.steps and not self._subagent_steps, done.stderr
        assert done.stdout.strip() == "All done."
        return self.turns[before + 1 :]

    def survey(self, logs=LOGS):
        """Steps that read the two facts, and then other text: twice the window of it, by default."""
        return [self.dialect.read(name) for name in ("heron.txt", "otter.txt", *logs)]

    def search(self):
        return self.dialect.bili("search_context", query=QUERY)

    def _answer(self, prompt):
        if self.dialect.is_compaction(prompt):
            self.compactions.append(prompt)
            return Reply(f"<summary><state_snapshot>{SUMMARY}</state_snapshot></summary>")
        if not prompt.tools or "thread_title" in prompt.headers.get(
            "x-codex-turn-metadata", ""
        ):  # a title, or a check for loops
            return Reply("{}")
        if self.dialect.is_subagent(prompt):
            self.subagent_turns.append(prompt)
            step = self._subagent_steps.popleft()
        else:
            self.turns.append(prompt)
            step = self.steps.popleft() if self.steps else Reply("All done.")
        return step(prompt) if callable(step) else step
