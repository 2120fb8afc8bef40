"""Runs the proxy with a trap at each stage of a request. A test sets one by writing to `trap` in the scratch HOME."""

import itertools
import os
import pkgutil
import runpy
import signal
import sys
from functools import wraps
from pathlib import Path

STAGES = {
    "read": "wires.anthropic:Anthropic.read",
    "outline": "conversations.outlines:Outliner.outlines",
    "identify": "conversations.identity:find",
    "store": "conversations.intake:Intake.store",
    "plan": "folding.planner:plan",
    "fold": "folding.planner:fold_to",
    "store a fold": "archive.views:Views.add_layout",
    "splice": "engine.attempt:Attempt.body_with",
    "write": "wires.anthropic:Anthropic.write",
    "pass a reply": "wires.streams:ReplyStream.feed",
    "read a reply": "wires.anthropic.reply:AnthropicReply.event",
    "hidden round": "engine.turn:Turn._calls_in",
    "tool": "tools.dispatch:run",
    "store a round": "engine.runner:Runner._store_rounds",
    "account": "accounting.accounts:Account.round",
    "index": "search.index:Index.add_some",
}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def trapped(stage, function):
    """The trap `stage:bug` raises. `stage:N` is `kill -9` at the Nth call or return within, or else at the end."""

    @wraps(function)
    def run(*arguments, **options):
        name, _, action = (Path.home() / "trap").read_text().partition(":")
        if name != stage:
            return function(*arguments, **options)
        if action == "bug":
            raise RuntimeError("a bug")
        steps = itertools.count(int(action), -1)
        sys.setprofile(lambda *_: next(steps) or die())
        function(*arguments, **options)
        return die()

    return run


if __name__ == "__main__":
    for stage, place in STAGES.items():
        module, _, name = place.partition(":")
        holder, _, attribute = name.rpartition(".")
        owner = pkgutil.resolve_name(f"bili_mitm.{module}:{holder}")
        setattr(owner, attribute, trapped(stage, getattr(owner, attribute)))
    runpy.run_path(str(Path(__file__).parents[1] / "settling.py"), run_name="__main__")
