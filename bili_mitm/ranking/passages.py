"""Cuts texts into the passages that are ranked, and into the excerpts that are shown."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from bili_mitm.ranking import words

PASSAGE = 900  # characters; a change needs the archive's index rebuilt
BREAKS = ("\n", ". ", "\u3002", " ", ",")
LONGEST_EXCERPT = 1600
AROUND = 100  # characters on each side of a match that belong to its statement
# Each match is about a token. It errs on the high side, also for hashes and Chinese, where a count by length is low.
TOKEN = re.compile(r"[A-Z]?[a-z]{1,7}|[A-Z]{1,2}|\d{1,3}|[!-/:-@\[-`{-~]{1,2}|\s{2,16}|[\t\n]| (?=\d)|\S")
# These take two tokens more: a rare symbol, and a run of consonants, as in encoded data.
RARE = re.compile(
    r"[^\x00-\u04ff\u2010-\u2027\u2192\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff00-\uff5e]"
    r"|[b-df-hj-np-tv-zB-DF-HJ-NP-TV-Z]{5}"
)

# A passage's key is the place of its text, then its number in that text, then its voice.
VOICE_BITS, PLACE_SHIFT = 3, 22


class Voice(IntEnum):
    USER = 0
    ASSISTANT = 1
    THINKING = 2
    CALL = 3
    TOOL = 4
    SYSTEM = 5
    DIGEST = 6

    @property
    def role(self) -> str:
        return "assistant" if self in (Voice.THINKING, Voice.CALL) else self.name.lower()


ROLES = tuple(dict.fromkeys(voice.role for voice in Voice))


@dataclass(frozen=True, slots=True)
class Passage:
    whole: str  # the text that it is cut from
    span: range
    bounds: range  # how far an excerpt may reach: the same speaker's words, or one tool's output
    voice: Voice
    tool: str = ""

    @property
    def text(self) -> str:
        return self.whole[self.span.start : self.span.stop]

    def around(self, focus: range) -> range:
        return range(max(self.bounds.start, focus.start - AROUND), min(self.bounds.stop, focus.stop + AROUND))

    def words_around(self, focus: range) -> list[str]:
        """Without the outermost, which may be cut in two."""
        near = self.around(focus)
        found = words.plain(self.whole[near.start : near.stop])
        return found[near.start > self.bounds.start : len(found) - (near.stop < self.bounds.stop)]

    def key(self, place: int, number: int) -> int:
        return place << PLACE_SHIFT | number << VOICE_BITS | self.voice


def number_of(key: int) -> int:
    return key % (1 << PLACE_SHIFT) >> VOICE_BITS


def split(whole: str, bounds: range, voice: Voice, tool: str = "") -> Iterator[Passage]:
    """Passages that end at a line, a sentence or a word where they can."""
    start = bounds.start
    while start < bounds.stop:
        end = min(start + PASSAGE, bounds.stop)
        if end < bounds.stop:
            end = next(filter(None, (whole.rfind(mark, start + PASSAGE // 2, end) + 1 for mark in BREAKS)), end)
        yield Passage(whole, range(start, end), bounds, voice, tool)
        start = end


def estimated_tokens(text: str) -> int:
    return len(TOKEN.findall(text)) + 2 * len(RARE.findall(text))


def excerpt(passage: Passage, focus: range, tokens: int) -> range:
    """About so many tokens around the focus, in whole lines or words where it can."""
    whole, bounds, middle = passage.whole, passage.bounds, (focus.start + focus.stop) // 2
    low = max(bounds.start, min(middle - LONGEST_EXCERPT // 2, bounds.stop - LONGEST_EXCERPT))
    high = min(bounds.stop, low + LONGEST_EXCERPT)
    marks = [low, *map(re.Match.end, TOKEN.finditer(whole, low, high)), high]
    marks = sorted(marks + 2 * [found.end() for found in RARE.finditer(whole, low, high)])
    first = max(0, min(bisect_right(marks, middle) - tokens // 2, len(marks) - 1 - tokens))
    start, end = marks[first], marks[min(first + tokens, len(marks) - 1)]
    if start > bounds.start:
        ahead = max(start, min(focus.start, start + PASSAGE // 6))
        start = next(filter(None, (whole.find(mark, start - 1, ahead) + 1 for mark in BREAKS)), start)
    if end < bounds.stop:
        behind = min(end, max(focus.stop, end - PASSAGE // 6))
        end = next(filter(None, (whole.rfind(mark, behind, end) + 1 for mark in BREAKS)), end)
    return range(start, end)
