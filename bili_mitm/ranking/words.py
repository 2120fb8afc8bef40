"""Turns text into tokens. The archive's index holds these, so a change here needs it rebuilt."""

import re
import unicodedata
from collections.abc import Set
from functools import lru_cache

import Stemmer

from bili_mitm.ranking.english import IRREGULAR

IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
WORD = re.compile(f"[^\\W_{IDEOGRAPHS}]+|(?=\\w)[{IDEOGRAPHS}]")  # Chinese has no spaces, so each character is a word
ASCII_WORD = re.compile(r"[A-Za-z0-9]+")  # the same for most texts, and several times faster
HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
LINE_NUMBER = re.compile(r"^(?:\| )?[ \t]*\d+(?:[\t\u2192:|-]| {2})", re.M)
LONGEST = 64  # a longer word is encoded data


def split(text: str) -> list[str]:
    return (ASCII_WORD if text.isascii() else WORD).findall(text)


def plain(text: str) -> list[str]:
    """The words by which two texts are compared. Line numbers are left out, as they shift when a file is edited."""
    return split(LINE_NUMBER.sub("", text).lower())


def folded(word: str) -> str:
    """Without case, accents or full-width forms."""
    if word.isascii() or IDEOGRAPH.match(word):
        return word.lower()[:LONGEST]
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", word).casefold()))[:LONGEST] or word


def stem(word: str) -> str:
    word = folded(word)
    if len(word) < 3 or not word.isalpha():
        return word
    # Porter's algorithm is frozen, unlike its successors. A stemmer may not be shared by threads.
    return str(Stemmer.Stemmer("porter", 0).stemWord(IRREGULAR.get(word, word)))


def humps(word: str) -> list[str]:
    return HUMP.split(word) if len(word) <= LONGEST else [word]


@lru_cache(1 << 15)
def forms(word: str) -> tuple[tuple[str, ...], str]:
    """The tokens of a word's pieces and, if it has several, the token of the whole."""
    pieces = tuple(map(stem, humps(word)))
    return pieces, stem(word) if len(pieces) > 1 else ""


def tokens(text: str) -> list[str]:
    return _joined(list(map(forms, split(text))))


def _joined(words: list[tuple[tuple[str, ...], str]]) -> list[str]:
    """In order, so that `maxRetries` and `max_retries` read alike; then camelCase words again, whole."""
    return [piece for pieces, _ in words for piece in pieces] + [whole for _, whole in words if whole]


class Tokens:
    """A text's tokens, among which only a few are looked for."""

    def __init__(self, text: str, wanted: Set[str]) -> None:
        found = list(map(forms, split(text)))
        self.all = _joined(found)
        self.words = [at for at, (pieces, _) in enumerate(found) for _ in pieces]  # for each token, its word's number
        self.words += [at for at, (_, whole) in enumerate(found) if whole]
        self.wanted = [(at, token) for at, token in enumerate(self.all) if token in wanted]
        self._places: dict[str, list[int]] = {}
        for at, token in self.wanted:
            self._places.setdefault(token, []).append(at)

    def starts(self, phrase: tuple[str, ...], prefix: bool) -> list[int]:
        """Where these tokens stand in a row. With `prefix`, the last may go on."""
        *leading, last = phrase
        if prefix:
            ends = [at for at, token in enumerate(self.all) if token.startswith(last)]
        else:
            ends = self._places.get(last, [])
        length = len(leading)
        return [at - length for at in ends if self.all[max(at - length, 0) : at] == leading] if leading else ends
