"""Replays many logs side by side, each against an archive of its own that is thrown away."""

import logging
import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from bili_mitm import printable
from bili_mitm.accounting.bills import Comparison
from bili_mitm.archive import Archive
from bili_mitm.config import Config
from bili_mitm.engine.pipeline import Engine
from bili_mitm.errors import BiliError, cause
from bili_mitm.items import Kind
from bili_mitm.models import counting
from bili_mitm.replay import logs, steps
from bili_mitm.replay.player import Played, play
from bili_mitm.wires import WIRES

SPAWNING = multiprocessing.get_context("spawn")
MOST_PROCESSES = 8
POLL_SECONDS = 0.1

_done: "Synchronized[float] | None" = None  # in a worker: the bytes of logs that all workers have got through


@dataclass
class Run:
    """One conversation of a log."""

    path: Path
    agent: str
    title: str
    began: float
    played: list[Played]

    @property
    def compared(self) -> Comparison:
        return sum((step.compared for step in self.played), Comparison())


@dataclass
class Outcome:
    path: Path
    runs: list[Run] = field(default_factory=list)
    damage: logs.Damage = field(default_factory=dict)
    problems: set[str] = field(default_factory=set)
    is_log: bool = True


def replay(path: Path, config: Config, scratch: Path, advance: Callable[[float], object]) -> Outcome:
    """`advance` is told each share of the file that is done."""
    outcome = Outcome(path)
    try:
        log = logs.read(path, outcome.damage)
    except logs.UNREADABLE as error:
        return Outcome(path, problems={f"cannot be read: {getattr(error, 'strerror', None) or error}"})
    if not log:
        return Outcome(path, is_log=False)
    with tempfile.TemporaryDirectory(dir=scratch) as folder, Archive(Path(folder)) as archive:
        engine = Engine(archive, counting.Counter())
        found = list(steps.conversations(log, engine.outliner, outcome.damage))
        share = 1 / max(1, sum(len(conversation.steps) for conversation in found))
        del log  # the steps hold all that is still needed of it
        for number, conversation in enumerate(found):
            run = Run(path, conversation.agent, title(conversation), conversation.steps[0].time, [])
            for played in play(conversation, engine, config, str(number), outcome.problems):
                run.played.append(played)
                advance(share)
            outcome.runs.append(run)
    return outcome


def title(conversation: steps.Conversation) -> str:
    asked = (sent.raw for step in conversation.steps for sent in step.added if sent.outline.prompt)
    texts = (WIRES[conversation.wire].item(raw).of(Kind.PROMPT)[-1].text for raw in asked)
    text = next((text for text in texts if not text.startswith("<")), "")  # agents wrap their commands in tags
    return printable.title(text)


def replay_all(sizes: dict[Path, int], config: Config, progress: Callable[[float], object]) -> Iterator[Outcome]:
    """`progress` is told how many of the files' bytes are done. A reply that several logs hold counts in the first."""
    done, seen = SPAWNING.Value("d"), set[str]()
    with tempfile.TemporaryDirectory(prefix="bili-replay-") as scratch, _workers(len(sizes), done) as workers:
        for pending in [workers.submit(_work, path, size, config, Path(scratch)) for path, size in sizes.items()]:
            while wait([pending], POLL_SECONDS).not_done:
                progress(done.value)
            outcome = pending.result()
            for run in outcome.runs:
                run.played = [step for step in run.played if step.id not in seen]
                seen.update(step.id for step in run.played if step.id)
            outcome.runs = [run for run in outcome.runs if run.played]
            yield outcome


@contextmanager
def _workers(wanted: int, done: "Synchronized[float]") -> Iterator[Executor]:
    os.environ["PYTHONSAFEPATH"] = "1"  # a worker must not import from the user's project
    others = set(multiprocessing.active_children())
    count = min(os.cpu_count() or 1, MOST_PROCESSES, wanted)
    with ProcessPoolExecutor(count, SPAWNING, _start_worker, (done,)) as workers:
        try:
            yield workers
        except BrokenExecutor:
            raise BiliError("a replay was killed, probably for lack of memory. Name fewer logs at a time.") from None
        except BaseException:  # Ctrl-C does not wait for the logs that are being replayed
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()
            raise


def _start_worker(done: "Synchronized[float]") -> None:
    global _done
    _done = done
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers
    logging.disable()


def _work(path: Path, size: int, config: Config, scratch: Path) -> Outcome:
    left = float(size)

    def advance(amount: float) -> None:
        nonlocal left
        assert _done is not None
        left -= amount
        with _done.get_lock():
            _done.value += amount

    try:
        return replay(path, config, scratch, lambda share: advance(share * size))
    except Exception as error:  # one log must not cost the user the report on all the others
        return Outcome(path, problems={f"could not be replayed ({cause(error)})"})
    finally:
        advance(left)
