"""Chooses what to show: merges passages that say the same, and marks one that says it anew."""

import re
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

from bili_mitm.ranking import passages, words
from bili_mitm.ranking.english import FILLER
from bili_mitm.ranking.passages import PLACE_SHIFT
from bili_mitm.ranking.scoring import Scored

# The sizes of excerpts, in tokens. Within a budget only the first few are full, which leaves room for more.
FULL, SHORT, POINTER = 320, 200, 50
FULL_MATCHES = 2
LABEL = 36  # what the ref, speaker and time of an excerpt take
POINTED_AT = 5  # a match that is in view is pointed at if it is among so many of the best
WEAK = 0.3  # a match with a lower share of the best score is worth less than a pointer
SAME_TEXT = 0.85  # a factor for each passage already chosen from the same text
MOST_COPIES = 2
COPY, VERSION = 0.7, 0.5  # the share of words that near-duplicates have in common, and two versions of a statement
STATEMENT_END = re.compile(r"\n|[.!?] |[\u3002\uff01\uff1f]")


class Room(NamedTuple):
    """How much an answer may hold."""

    matches: int
    tokens: float = inf


@dataclass
class Match:
    scored: Scored
    in_view: bool
    size: int  # the most tokens of its excerpt
    copies: list[int] = field(default_factory=list)  # the keys of a few near-duplicates in other texts
    revises: list[int] = field(default_factory=list)  # the keys of older matches that state the same differently

    @property
    def key(self) -> int:
        return self.scored.key

    @property
    def place(self) -> int:
        return self.key >> PLACE_SHIFT

    @cached_property
    def span(self) -> range:
        return passages.excerpt(self.scored.passage, self.scored.focus, self.size)

    @property
    def text(self) -> str:
        return self.scored.passage.whole[self.span.start : self.span.stop]

    @cached_property
    def cost(self) -> int:
        return passages.estimated_tokens(self.text) + LABEL

    @cached_property
    def seen(self) -> range:
        """What the reader sees of it, once it is chosen."""
        return passages.excerpt(self.scored.passage, self.scored.focus, FULL) if self.in_view else self.span

    @cached_property
    def wording(self) -> str:
        return f" {' '.join(words.plain(self.scored.passage.whole[self.seen.start : self.seen.stop]))} "

    @cached_property
    def statement(self) -> set[str]:
        """The words of the line or sentence that matched."""
        whole, focus, span = self.scored.passage.whole, self.scored.focus, self.span
        start = max((end.end() for end in STATEMENT_END.finditer(whole, span.start, focus.start)), default=span.start)
        end = STATEMENT_END.search(whole, focus.stop, span.stop)
        return set(words.plain(whole[start : end.start() if end else span.stop])) - FILLER

    @cached_property
    def near(self) -> range:
        return self.scored.passage.around(self.scored.focus)

    @cached_property
    def near_wording(self) -> str:
        return f" {' '.join(self.scored.passage.words_around(self.scored.focus))} "

    @cached_property
    def vocabulary(self) -> set[str]:
        return set(words.plain(self.scored.passage.text))

    def covers(self, other: "Match") -> bool:
        """Whether showing the other too would add next to nothing, and nothing at all where it matched."""
        if other.place == self.place and other.near[0] in self.span and other.near[-1] in self.span:
            return True
        if other.near_wording not in self.wording:
            return False
        return len(other.vocabulary & self.vocabulary.union(self.wording.split())) >= COPY * len(other.vocabulary)


def choose(scored: list[Scored], in_view: Container[int], room: Room) -> list[Match]:
    """The best first. What is in view takes no other match's place: a few words point at it, if there is room."""
    chosen: list[Match] = []
    waiting = {one.key: one for one in scored}
    scores = {one.key: one.score for one in scored}
    left, unseen = room.tokens, 0
    while waiting:
        best = waiting.pop(max(waiting, key=lambda key: (scores[key], key >> PLACE_SHIFT, -key)))
        size = POINTER if best.key in in_view else FULL if unseen < FULL_MATCHES or left == inf else SHORT
        match = Match(best, best.key in in_view, int(min(size, max(left - LABEL, SHORT // 2))))
        if holder := next((other for other in chosen if other.covers(match)), None):
            if match.place != holder.place and len(holder.copies) < MOST_COPIES:
                holder.copies.append(match.key)
        elif unseen == room.matches or left < LABEL + POINTER:
            break
        elif match.cost <= left and (len(chosen) < POINTED_AT or not match.in_view):
            chosen.append(match)
            left, unseen = left - match.cost, unseen + (not match.in_view)
            scores |= {key: scores[key] * SAME_TEXT for key in waiting if key >> PLACE_SHIFT == match.place}
    weak = WEAK * max(scores.values(), default=0)
    by_worth = sorted(chosen, key=lambda match: (scores[match.key] < weak, match.in_view))
    kept = {match.key for match in by_worth[: room.matches]}
    return [match for match in chosen if match.key in kept]


def differ(one: Match, other: Match) -> bool:
    """Whether two matches make one statement with different values."""
    ours, theirs = one.statement, other.statement
    shared = len(ours & theirs)
    if ours <= theirs or theirs <= ours or shared < 1:
        return False
    figures = all(any(map(str.isdigit, "".join(own))) for own in (ours - theirs, theirs - ours))
    return shared >= VERSION * (min if figures else max)(len(ours), len(theirs)) + (not figures)
