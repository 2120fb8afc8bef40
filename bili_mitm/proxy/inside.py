"""Words what is shown inside an agent: its status line, and notices of problems and folds."""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from bili_mitm.accounting import figures
from bili_mitm.daemon.launch import Tally
from bili_mitm.printable import count, plain, tokens
from bili_mitm.proxy.launches import Caller

PROBLEM_SECONDS = 300  # for which the status line spells out a problem, after it last occurred


def ancestors(pid: int) -> list[int]:
    """A process and those above it, nearest first."""
    with suppress(psutil.Error, ValueError, OverflowError):
        return [pid, *(parent.pid for parent in psutil.Process(pid).parents())]
    return []


def asking(callers: Sequence[Caller], session: str, pids: Sequence[int]) -> Caller | None:
    """The launch that has this session or, failing that, the nearest of these processes."""
    named = (caller for caller in reversed(callers) if session and caller.tally.session == session)
    above = (caller for pid in pids for caller in callers if caller.agent and caller.pid == pid)
    return next(named, None) or next(above, None)


def status_line(tally: Tally) -> str:
    if tally.requests and tally.observed == tally.requests:
        facts = ["passthrough", f"spent {figures.cost(tally.spent.compared.with_bili)}"]
    else:
        facts = _progress(tally) if tally.view else ["no reply yet" if tally.requests else "no request yet"]
    if tally.last_problem and time.time() - tally.last_problem_at < PROBLEM_SECONDS:
        facts.append(f"⚠ {tally.last_problem}")
    else:
        facts += figures.quota_used(tally.quota)
        facts += [f"{count(len(tally.problems), 'problem')} (`bili status`)"] if tally.problems else []
    return _one_line(f"bili: {' · '.join(facts)}")


def notices(caller: Caller, *, with_folds: bool) -> str:
    """What has happened since the agent last asked, a line for each."""
    tally, told = caller.tally, caller.told
    lines = [
        problem if problem.startswith("bili ") else f"bili: {problem}" for problem in tally.problems[told.problems :]
    ]
    told.problems = len(tally.problems)
    if with_folds and caller.config.status_line and tally.folds > told.folds:
        lines.insert(0, f"bili folded: {' · '.join(_progress(tally))}")
        told.folds = tally.folds
    return "\n".join(map(_one_line, lines))


def _progress(tally: Tally) -> list[str]:
    facts = [f"{tokens(tally.history)} → {tokens(tally.view)}", count(tally.folds, "fold")]
    return [*facts, figures.outcome(tally.spent.compared)] if tally.spent.compared.saved_share else facts


def _one_line(text: str) -> str:
    return plain(" ".join(text.split()))
