"""A history that a test tells step by step, and folds with no proxy, archive or provider."""

import json
from dataclasses import replace

from bili_mitm.config import Compress
from bili_mitm.conversations.outlines import outline_of
from bili_mitm.folding import planner
from bili_mitm.folding.layout import Layout
from bili_mitm.folding.shape import Shape
from bili_mitm.items import estimate_tokens
from bili_mitm.models.budgets import budget_for
from bili_mitm.wires import WIRES

PREAMBLE = 10_000
WARM = planner.PlanContext(new_from=0, cold=False, guide="guide", summarises=True)


class Story:
    def __init__(self, prompt="Begin.", **settings):
        self.items, self.outlines, self.layout = [], [], Layout()
        self.budget = budget_for("claude-sonnet-4-5", Compress(**settings), cache_for_an_hour=False)
        self.user(prompt)

    def __len__(self):
        return len(self.items)

    def item(self, at):
        return self.items[at]

    def outline(self, at):
        return self.outlines[at]

    def ref(self, at):
        return at + 1

    def tokens(self, at):
        return self.outlines[at].tokens

    def count(self, text):
        return estimate_tokens(text)

    def add(self, role, *blocks):
        raw = json.dumps({"role": role, "content": blocks}).encode()
        self.items.append(WIRES["anthropic"].item(raw))
        self.outlines.append(outline_of(self.items[-1], raw, estimate_tokens, thinking_can_go=True))

    def user(self, text):
        self.add("user", {"type": "text", "text": text})

    def answer(
        self, text, then="Now take a look at the logs of the nightly job, and tell me what you make of them." * 2
    ):
        self.add("assistant", {"type": "text", "text": text})
        self.user(then)

    def call(self, name, output="ok", /, *, error=False, saying="", **arguments):
        id, said = f"call{len(self)}", [{"type": "text", "text": saying}] * bool(saying)
        self.add("assistant", *said, {"type": "tool_use", "id": id, "name": name, "input": arguments})
        self.add("user", {"type": "tool_result", "tool_use_id": id, "content": output, "is_error": error})

    def run(self, command, output="", **more):
        self.call("Bash", output, command=command, **more)

    def work(self, steps=1, tokens=2000):
        for _ in range(steps):
            self.run(f"cat /dev/noise{len(self)} | sort", "plain words here\n" * (tokens * 15 // 68))

    @property
    def shape(self):
        return Shape(self, self.layout, PREAMBLE)

    def context(self, **changes):
        return replace(WARM, new_from=len(self) - 2, **changes)

    def plan(self, **changes):
        """Whether this request folds."""
        before, self.layout = self.layout, planner.plan(self.shape, self.budget, self.context(**changes))
        return before.blocks != self.layout.blocks

    def fold(self):
        """All that has been told so far. Returns what stands in its place."""
        self.work(12)
        self.layout = planner.fold_to(self.shape, self.shape.cuts[-1], self.budget, self.context()).layout
        return self.folded

    @property
    def folded(self):
        return "\n".join([*(piece for block in self.layout.blocks for piece in block.pieces), self.layout.working_set])

    @property
    def in_the_users_role(self):
        return "\n".join(block.text for block in self.layout.blocks)
