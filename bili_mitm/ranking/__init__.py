"""Finds the passages that answer a query. One ranking serves the tool, the command and the library.

`candidates` picks a few dozen passages from an index of tokens, `scoring` reads those, and `merging` chooses among
them, leaving no slot to what is `visible` already. Nothing here does any I/O: a `Corpus` supplies the index
and the texts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, permutations

from bili_mitm.ranking import candidates, merging, scoring
from bili_mitm.ranking.corpus import Corpus, Texts
from bili_mitm.ranking.merging import Match, Room
from bili_mitm.ranking.passages import PLACE_SHIFT
from bili_mitm.ranking.query import parse


@dataclass(frozen=True)
class Found:
    index: int  # of the text
    offset: int  # of the passage in it
    text: str
    copies: tuple[int, ...] = ()  # other texts that hold nearly the same passage
    newer_than: tuple[int, ...] = ()  # earlier texts among those found, which state the same with another value


def rank(corpus: Corpus, text: str, room: Room) -> list[Match]:
    """The best matches, best first."""
    query = parse(text)
    terms = candidates.weigh(query, corpus)
    count = query.style.spare + room.matches  # as many again may turn out to be in view
    scored: list[scoring.Scored] = []
    in_view: set[int] = set()
    contexts = candidates.candidates(query, terms, 2 * count)
    unread = iter(contexts)
    while keys := list(islice(unread, count - len(scored) + len(in_view))):
        for key, passage in corpus.read(keys).items():
            if one := scoring.score(key, passage, query, terms, contexts[key]):
                scored.append(one)
                if corpus.in_view(key, passage, one.focus):
                    in_view.add(key)
    chosen = merging.choose(scored, in_view, room)
    for newer, older in permutations(chosen, 2):
        if merging.differ(newer, older) and corpus.is_later(newer.key, older.key):
            newer.revises.append(older.key)
    return chosen


def search_texts(texts: Sequence[str] | Texts, query: str, *, limit: int = 5, roles: Sequence[str] = ()) -> list[Found]:
    """The passages that match best, best first. The texts are oldest first; `roles` gives the speaker of each."""
    corpus = texts if isinstance(texts, Texts) else Texts(texts, roles)
    return [
        Found(match.place, match.span.start, match.text, _places(match.copies), _places(match.revises))
        for match in rank(corpus, query, Room(max(limit, 0)))
    ]


def _places(keys: list[int]) -> tuple[int, ...]:
    return tuple(sorted({key >> PLACE_SHIFT for key in keys}))
