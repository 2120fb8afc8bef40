"""The odds that the work will soon use a name again, or quote a run of lines.

Each is a logistic model. The weights were fitted to the public transcripts that docs/benchmarks.md describes,
on whether a call in the next 30 steps used the name or the lines, and rounded.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import exp, log, log1p, sqrt, sumprod
from typing import NamedTuple

from bili_mitm.folding.tool_use.edits import Edit
from bili_mitm.folding.working_set.evidence import Step
from bili_mitm.folding.working_set.files import Excerpt, name_of
from bili_mitm.items import Kind
from bili_mitm.wording import names

NAME_MEMORY, FILE_MEMORY = 100, 60  # replies, over which a use fades to a third
NUMBERED = re.compile(r"\d{3}")


class NameSignals(NamedTuple):
    constant: float
    was_called: float  # a call has used it
    in_calls: float
    in_words: float
    in_results: float
    prominence: float  # in results with few other names
    company: float  # how much of some text around it is still in view
    age: float
    is_numbered: float


class RunSignals(NamedTuple):
    constant: float
    written: float  # the share of its lines that the agent wrote
    age: float
    edits: float  # to its file
    shared: float  # the share of its names that the tail uses
    names: float
    opens_file: float


NAME_WEIGHTS = NameSignals(-3.9, 1.0, 0.7, 0.4, -0.9, 0.4, 1.5, -0.55, -1.1)
RUN_WEIGHTS = RunSignals(-5.6, 1.7, -0.7, 0.6, 1.2, 0.5, 0.6)


def chance(weights: Sequence[float], signals: Sequence[float]) -> float:
    return 1 / (1 + exp(-sumprod(weights, signals)))


@dataclass
class Sightings:
    step: Step  # the newest folded one that holds the name
    in_calls: float = 0
    in_results: float = 0
    in_words: float = 0
    prominence: float = 0
    company: float = 0


def name_signals(folded: Sequence[Step], shown: set[str]) -> Iterator[tuple[str, Step, NameSignals]]:
    """For each name that only folded steps hold. They come newest first."""
    seen: dict[str, Sightings] = {}
    for step in (step for step in folded if not names.own(step.part.name)):
        weight = exp(-step.age / NAME_MEMORY)
        arguments = step.part.arguments if isinstance(step.part.arguments, dict) else {}
        for kind, found, keys in (
            (step.part.kind, step.evidence.in_part, arguments),
            (Kind.RESULT, step.evidence.in_result, {}),
        ):
            unseen = [name for name in found if name not in shown and name not in keys]
            company, prominence = (len(found) - len(unseen)) / (len(found) + 3), weight / sqrt(len(found) or 1)
            for name in unseen:
                sightings = seen.get(name) or seen.setdefault(name, Sightings(step))
                sightings.company = max(sightings.company, company)
                if kind is Kind.CALL:
                    sightings.in_calls += weight
                elif kind is Kind.RESULT:
                    sightings.in_results += weight
                    sightings.prominence += prominence
                else:
                    sightings.in_words += weight
    for name, s in seen.items():
        uses = (bool(s.in_calls), log1p(s.in_calls), log1p(s.in_words), log1p(s.in_results), log1p(3 * s.prominence))
        yield name, s.step, NameSignals(1, *uses, s.company, log(s.step.age), bool(NUMBERED.search(name)))


class Focus:
    """What the work is about just now."""

    def __init__(self, steps: Sequence[Step], in_view: Sequence[Step]) -> None:
        self.names = {name for step in in_view for name in step.evidence.in_part}
        self.edits: defaultdict[str, float] = defaultdict(float)
        for step in steps:
            for name in {name_of(event.path) for event in step.evidence.events if isinstance(event, Edit)}:
                self.edits[name] += exp(-step.age / FILE_MEMORY)

    def run_signals(self, excerpt: Excerpt, run: range, found: set[str]) -> RunSignals:
        """`found` holds the names in the run."""
        steps, written = zip(*excerpt.origins[run.start : run.stop], strict=True)
        return RunSignals(
            constant=1,
            written=sqrt(sum(written) / len(run)),
            age=log(min([step.age for step in steps])),
            edits=log1p(self.edits[name_of(excerpt.path)]),
            shared=len(found & self.names) / (len(found) + 2),
            names=log1p(len(found)),
            opens_file=bool(excerpt.first and excerpt.first + run.start < 2 * len(run)),
        )
