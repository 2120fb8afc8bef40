"""Finds the words of a query in a passage, by the stems that search goes by, for the page to mark them."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from bili_mitm.ranking import query, words

SHORTEST_FRAGMENT = 3


class Found(Struct):
    """A passage of a text. Places are in UTF-16 units, as JavaScript counts."""

    start: int
    stop: int
    marks: list[tuple[int, int]]
    best: int  # the index of the first mark on the line with the most different words marked


def found(asked: str, text: str, start: int, stop: int) -> Found | None:
    """For the part of the text between two places, if it has any."""
    start, stop = max(start, 0), min(stop, len(text))
    if start >= stop:
        return None
    passage, base = text[start:stop], _units(text[:start])
    spans = _joined(_matches(asked, passage))
    lines = [passage.count("\n", 0, left) for left, _ in spans]
    marked: dict[int, set[str]] = {}
    for line, (left, right) in zip(lines, spans, strict=True):
        marked.setdefault(line, set()).update(words.tokens(passage[left:right]))
    best = max(range(len(spans)), key=lambda at: len(marked[lines[at]]), default=0)
    marks = [(base + _units(passage[:left]), base + _units(passage[:right])) for left, right in spans]
    return Found(base, base + _units(passage), marks, best)


def _matches(asked: str, passage: str) -> Iterator[tuple[int, int]]:
    wanted = words.split(asked)
    wanted = [word for word in wanted if query.weight(word) > query.FILLER] or wanted
    stems = set(words.tokens(" ".join(word for word in wanted if not words.IDEOGRAPH.match(word))))
    present = set(words.tokens(passage))
    fragments = [stem for stem in stems - present if len(stem) >= SHORTEST_FRAGMENT]
    # Chinese has no spaces, and its words are mostly pairs. A character counts by itself only if no pair is there.
    pairs = {a + b for a, b in pairwise(asked) if words.IDEOGRAPH.match(a) and words.IDEOGRAPH.match(b)}
    pairs = {pair for pair in pairs if pair in passage}
    for word in words.WORD.finditer(passage):
        if words.IDEOGRAPH.match(word[0]):
            around = (passage[max(word.start() - 1, 0) : word.end()], passage[word.start() : word.end() + 1])
            is_match = not pairs.isdisjoint(around) if pairs else word[0] in wanted
        else:
            is_match = not stems.isdisjoint(words.tokens(word[0])) or any(f in words.folded(word[0]) for f in fragments)
        if is_match:
            yield word.span()


def _joined(spans: Iterator[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for left, right in spans:
        joined.append((joined.pop()[0] if joined and joined[-1][1] == left else left, right))
    return joined


def _units(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
