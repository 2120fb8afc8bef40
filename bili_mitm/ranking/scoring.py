"""The second pass: reads a passage, and scores it by how often, how closely and how exactly it holds the terms."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from bili_mitm.ranking import words
from bili_mitm.ranking.candidates import WeightedTerm
from bili_mitm.ranking.passages import PASSAGE, Passage
from bili_mitm.ranking.query import Query

MARGIN = 120  # characters read on each side, as a match may straddle two passages
WINDOW = 26  # words within which terms count as close together
LENGTH = 0.4  # BM25's b
LONG_TEXT = 8  # passages, beyond which a text's length no longer counts against it
GAP, SKIP = 12, 0.04  # how many tokens may stand between two that follow each other, and what each of them costs
ORDER, LITERAL = 1.0, 1.5


class Run(NamedTuple):
    worth: float
    first: int
    last: int


@dataclass(frozen=True)
class Scored:
    key: int
    passage: Passage
    score: float
    read: range  # the passage with its margins
    best: Run  # the words of that among which the terms stand closest

    @cached_property
    def focus(self) -> range:
        """Those words, in the whole text."""
        found = words.WORD.finditer(self.passage.whole, self.read.start, self.read.stop)
        inside = list(islice(found, self.best.first, self.best.last + 1))
        return range(inside[0].start(), inside[-1].end())


def score(key: int, passage: Passage, query: Query, terms: list[WeightedTerm], context: float) -> Scored | None:
    span, bounds, style = passage.span, passage.bounds, query.style
    read = range(max(bounds.start, span.start - MARGIN), min(bounds.stop, span.stop + MARGIN))
    text = passage.whole[read.start : read.stop]
    tokens = words.Tokens(text, {*query.order, *(one.term.tokens[-1] for one in terms)})
    damping = style.saturation * (1 - LENGTH + LENGTH * len(text) / PASSAGE)
    frequent, marks = 0.0, []
    for number, one in enumerate(terms):
        if starts := tokens.starts(*one.term):
            frequent += one.weight * len(starts) * (style.saturation + 1) / (len(starts) + damping)
            marks += [(tokens.words[at], number) for at in starts]
    if not marks:
        return None
    close = closest(sorted(marks), [one.weight for one in terms])
    run = in_order(query.order, tokens.wanted)
    ordered = sum(one.weight for one in terms) * (run.worth / max(len(query.order) - 1, 1)) ** 2
    best = close
    if ordered > close.worth / 2:
        best = Run(ordered, *sorted((tokens.words[run.first], tokens.words[run.last])))
    total = (frequent + style.closeness * close.worth + ORDER * ordered) / (1 + style.closeness) + context
    plain = " ".join(text.casefold().split())
    total *= LITERAL ** sum(literal in plain for literal in query.literals) * query.priors[passage.voice]
    total /= min(1 + len(bounds) / PASSAGE, LONG_TEXT) ** style.brevity
    return Scored(key, passage, total, read, best)


def closest(marks: list[tuple[int, int]], weights: list[float]) -> Run:
    """The window with the greatest weight of distinct terms; a tighter one counts for more."""
    best, counts, behind, weight = Run(0, 0, 0), [0] * len(weights), 0, 0.0
    for last, number in marks:
        weight += 0 if counts[number] else weights[number]
        counts[number] += 1
        first, oldest = marks[behind]
        while last - first > WINDOW or counts[oldest] > 1:
            counts[oldest] -= 1
            weight -= 0 if counts[oldest] else weights[oldest]
            first, oldest = marks[behind := behind + 1]
        if (worth := weight * (1 - (last - first) / WINDOW / 4)) > best.worth + 1e-9:
            best = Run(worth, first, last)
    return best


def in_order(asked: tuple[str, ...], tokens: list[tuple[int, str]]) -> Run:
    """The longest run of the query's tokens in their own order, among tokens given with their positions.

    It tells a line that is quoted from memory, with a value left out, from the many that hold the same words.
    """
    turns: dict[str, list[int]] = {}
    for turn, token in enumerate(asked):
        turns.setdefault(token, []).insert(0, turn)
    runs: dict[int, tuple[float, int, int]] = {}  # each as a plain Run, by the query's token with which it ends
    best = (0.0, 0, 0)
    for at, token in tokens:
        for turn in turns.get(token, ()):
            length, first = 0.0, at
            for before in (runs.get(turn - 1), runs.get(turn - 2)):
                if before and at - before[2] <= GAP:
                    longer = before[0] + 1 - SKIP * (at - before[2] - 1)
                    if longer > length:
                        length, first = longer, before[1]
            known = runs.get(turn)
            if not known or at - known[2] >= GAP or length >= known[0] - SKIP * (at - known[2]):
                runs[turn] = (length, first, at)
                best = runs[turn] if length > best[0] else best
    return Run(*best)
