"""What the ranking needs of the texts that it searches, and a list of texts that provides it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from bili_mitm.ranking import passages, words
from bili_mitm.ranking.passages import Passage, Voice
from bili_mitm.ranking.query import Term


class Postings(NamedTuple):
    keys: Sequence[int]
    total: float  # an estimate, above the number of keys, if they are only the newest of many

    @property
    def partial(self) -> bool:
        return self.total > len(self.keys)


class Corpus(Protocol):
    """Texts by place. Those of neighbouring messages differ by one."""

    @property
    def size(self) -> float:
        """About how many passages there are."""

    def postings(self, terms: Sequence[Term]) -> Postings:
        """The passages that hold all these terms."""

    def containing(self, fragment: str) -> list[str]:
        """Some tokens with this inside them."""

    def read(self, keys: Sequence[int]) -> dict[int, Passage]:
        """These passages in the same order, without those that are not to be shown."""

    def in_view(self, key: int, passage: Passage, focus: range) -> bool:
        """Whether the reader has the passage before them already, and above all the part of it that matched."""

    def is_later(self, key: int, other: int) -> bool:
        """Whether the one passage was written after the other."""


class Texts:
    """A corpus in memory. A text's place is its index."""

    def __init__(self, texts: Sequence[str], roles: Sequence[str]) -> None:
        voices = [Voice.__members__.get(role.upper(), Voice.TOOL) for role in roles] or [Voice.TOOL] * len(texts)
        self.passages = {
            passage.key(place, number): passage
            for place, (text, voice) in enumerate(zip(texts, voices, strict=True))
            for number, passage in enumerate(passages.split(text, range(len(text)), voice))
        }
        self.size = len(self.passages)
        self.holders: defaultdict[str, set[int]] = defaultdict(set)
        for key, passage in self.passages.items():
            for token in words.tokens(passage.text):
                self.holders[token].add(key)

    def postings(self, terms: Sequence[Term]) -> Postings:
        keys = set(self.passages)
        for term in terms:
            *leading, last = term.tokens
            endings = [token for token in self.holders if token.startswith(last)] if term.prefix else [last]
            keys &= {key for token in endings for key in self.holders.get(token, ())}
            keys.intersection_update(*(self.holders.get(token, ()) for token in leading))
            if leading:
                keys = {key for key in keys if words.Tokens(self.passages[key].text, {last}).starts(*term)}
        return Postings(list(keys), len(keys))

    def containing(self, fragment: str) -> list[str]:
        return sorted(token for token in self.holders if fragment in token)

    def read(self, keys: Sequence[int]) -> dict[int, Passage]:
        return {key: self.passages[key] for key in keys}

    def in_view(self, key: int, passage: Passage, focus: range) -> bool:
        return False

    def is_later(self, key: int, other: int) -> bool:
        return key >> passages.PLACE_SHIFT > other >> passages.PLACE_SHIFT
