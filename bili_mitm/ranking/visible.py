"""Tells whether a passage stands in the text that the reader has before them, however it is quoted there."""

from collections.abc import Iterable
from functools import cached_property

from bili_mitm.ranking import words
from bili_mitm.ranking.passages import Passage

RUN = 4  # texts are compared by runs of so many words
NEARLY_ALL = 0.9


class Visible:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._texts = tuple(texts)

    @cached_property
    def _runs(self) -> set[int]:
        return {run for text in self._texts for run in _runs(words.plain(text))}

    def holds(self, passage: Passage, focus: range) -> bool:
        """A passage that differs from a visible one in a value near its match is not visible."""
        if not self._runs or not self._runs.issuperset(_runs(passage.words_around(focus))):
            return False
        runs = _runs(words.plain(passage.text))
        return bool(runs) and sum(run in self._runs for run in runs) >= NEARLY_ALL * len(runs)


def _runs(found: list[str]) -> list[int]:
    return list(map(hash, zip(*(found[at:] for at in range(RUN)), strict=False)))
