"""Reads a query. It has no syntax that could be wrong: any text comes to a list of weighted terms."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bili_mitm.ranking import english, words
from bili_mitm.ranking.passages import Voice

LONGEST = 2000  # characters; the rest of a query is ignored
MOST_WORDS, MOST_PHRASES, LONGEST_PHRASE = 24, 10, 16
QUOTED = re.compile(r'"([^"]+)"|`([^`]+)`|\u201c([^\u201d]+)\u201d|\u300c([^\u300d]+)\u300d|(?<!\w)\'([^\']+)\'(?!\w)')
# Weights, where an ordinary word's is 1.
FILLER, CHARACTER, FRAMING = 0.1, 0.3, 0.4
LOOSE_PAIR, PAIR, COMPOUND, QUOTATION = 0.1, 0.3, 0.6, 1.5  # a loose pair is a word and a filler
ASKED_FOR = 1.35  # a factor for the speaker whom a question is about


class Style(NamedTuple):
    """How passages are weighed for one kind of query."""

    voices: dict[Voice, float]  # a factor on the score, where that of a tool's output is 1
    saturation: float  # BM25's k1
    closeness: float  # what terms that stand together count for, beside BM25
    brevity: float  # how much a passage loses for being part of a long text
    spare: int  # how many more passages are read than are asked for


# Keywords are mostly remembered from the very line that is wanted. What the user says is seldom repeated.
KEYWORDS = Style(
    {Voice.USER: 1.2, Voice.ASSISTANT: 1.15, Voice.DIGEST: 1.15, Voice.THINKING: 0.9},
    saturation=0.8,
    closeness=1.0,
    brevity=0.0,
    spare=18,
)
# A question is mostly answered where someone drew a conclusion. Files and logs repeat its words without answering it.
QUESTION = Style(
    {Voice.USER: 1.2, Voice.ASSISTANT: 1.5, Voice.DIGEST: 1.3, Voice.THINKING: 0.65, Voice.CALL: 0.9},
    saturation=1.4,
    closeness=0.3,
    brevity=0.3,
    spare=28,
)
SYSTEM_VOICE = 0.8


class Term(NamedTuple):
    tokens: tuple[str, ...]  # in a row
    prefix: bool = False  # the last token may go on


@dataclass(frozen=True)
class Query:
    words: dict[Term, float]
    phrases: dict[Term, float]
    order: tuple[str, ...]  # its tokens as they were given
    literals: tuple[str, ...]  # what counts for more where it stands letter for letter
    style: Style
    priors: tuple[float, ...]  # by voice


def parse(text: str) -> Query:
    text = text[:LONGEST]
    quoted = ["".join(groups) for groups in QUOTED.findall(text)]
    pieces = [piece for word in words.split(text) for piece in words.humps(word)]
    singles = {Term((words.stem(piece),)): weight(piece) for piece in sorted(pieces, key=weight)}
    singles |= {Term((whole,)): COMPOUND for word in words.split(text) if (whole := words.forms(word)[1])}
    telling = sorted(singles, key=lambda term: (-singles[term], -len(term.tokens[0])))[:MOST_WORDS]
    phrases: dict[Term, float] = {}
    most = MOST_WORDS if words.IDEOGRAPH.search(text) else MOST_PHRASES  # in Chinese the pairs are the words
    for term, value in _phrases(text, quoted, pieces):
        if len(term.tokens) > 1 and len(phrases) < most:
            phrases.setdefault(term, value)
    literals = tuple(filter(None, (" ".join(literal.casefold().split()) for literal in quoted or [text])))
    order = tuple(map(words.stem, pieces[: 2 * MOST_WORDS]))
    style = QUESTION if english.QUESTION.search(text) else KEYWORDS
    return Query({term: singles[term] for term in telling}, phrases, order, literals, style, _priors(text, style))


def weight(word: str) -> float:
    if word.lower() in english.FILLER:
        return FILLER
    return CHARACTER if words.IDEOGRAPH.match(word) else FRAMING if word.lower() in english.FRAMING else 1


def _phrase(text: str) -> Term:
    return Term(tuple(piece for word in words.split(text) for piece in words.forms(word)[0])[:LONGEST_PHRASE])


def _phrases(text: str, quoted: list[str], pieces: list[str]) -> Iterator[tuple[Term, float]]:
    """The most telling first: quotations, the whole query, paths and identifiers, then neighbouring words."""
    yield from ((_phrase(quotation), QUOTATION) for quotation in quoted)
    yield _phrase(text), COMPOUND
    for chunk in words.IDEOGRAPH.sub(" ", text).split():
        if max(map(weight, words.split(chunk)), default=0) > FILLER:
            yield _phrase(chunk), COMPOUND
    for pair in pairwise(pieces):
        if min(weights := list(map(weight, pair))) > FILLER:  # most Chinese words are two characters
            yield Term(tuple(map(words.stem, pair))), 1 if max(weights) == CHARACTER else PAIR * min(weights)
    for pair in pairwise(pieces):
        if min(weights := list(map(weight, pair))) == FILLER and max(weights) == 1:
            yield Term(tuple(map(words.stem, pair))), LOOSE_PAIR


def _priors(text: str, style: Style) -> tuple[float, ...]:
    asked = None
    if english.ABOUT_ASSISTANT.search(text):
        asked = Voice.ASSISTANT
    elif english.ABOUT_USER.search(text):
        asked = Voice.USER
    factors = {Voice.SYSTEM: SYSTEM_VOICE} | style.voices
    return tuple(factors.get(voice, 1) * (ASKED_FOR if voice is asked else 1) for voice in Voice)
