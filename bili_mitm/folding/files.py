"""What the history shows of each file as it now is: every read, with every later edit applied.

A line is known only while nothing casts doubt on it. Where an edit cannot be placed, or a command may have changed a
file unseen, the lines go.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from bili_mitm.folding.edits import DECLARATION, Edit
from bili_mitm.folding.evidence import TELLING_LINE, Step
from bili_mitm.folding.readings import LINE_CHARS, Shown, Stale

LINE_ENDS = ("{", "}", ")", ",", ";", ":", ".")


class Origin(NamedTuple):
    """The step that last showed or wrote a line."""

    step: Step
    written: bool


@dataclass(eq=False)
class Excerpt:
    """Consecutive lines of a file."""

    path: str
    lines: list[str]
    origins: list[Origin]
    first: int | None  # about where it begins in the file

    def runs(self, keep: Callable[[int], bool]) -> Iterator["Excerpt"]:
        for kept, run in groupby(range(len(self.lines)), keep):
            if kept:
                start, end = (places := list(run))[0], places[-1] + 1
                yield Excerpt(
                    self.path, self.lines[start:end], self.origins[start:end], self.first and self.first + start
                )


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def may_be_one(path: str, other: str) -> bool:
    """A relative path may be the end of an absolute one."""
    shorter, longer = sorted((path.lstrip("./"), other.lstrip("./")), key=len)
    return f"/{longer}".endswith(f"/{shorter}")


def current(steps: Iterable[Step]) -> list[Excerpt]:
    """Given the steps from the oldest on."""
    known: defaultdict[str, list[Excerpt]] = defaultdict(list)  # by the file's name
    for step in steps:
        for event in step.evidence.events:
            for name in [name_of(event.path)] if event.path else list(known):
                same = [e for e in known[name] if not event.path or may_be_one(e.path, event.path)]
                others = [e for e in known[name] if e not in same]
                if isinstance(event, Stale):
                    known[name] = [*others, *unwritten(same)] if event.only_written else others
                else:
                    known[name] = [
                        *others,
                        *(read(same, event, step) if isinstance(event, Shown) else edited(same, event, step)),
                    ]
    return [excerpt for excerpts in known.values() for excerpt in excerpts]


def unwritten(excerpts: list[Excerpt]) -> Iterator[Excerpt]:
    for excerpt in excerpts:
        yield from excerpt.runs([not origin.written for origin in excerpt.origins].__getitem__)


def read(excerpts: list[Excerpt], shown: Shown, step: Step) -> Iterator[Excerpt]:
    origins = [Origin(step, False)] * len(shown.lines)
    for excerpt in () if shown.whole else excerpts:
        yield from without(excerpt, shown.lines, shown.first)
    yield Excerpt(shown.path, shown.lines, origins, shown.first)


def without(excerpt: Excerpt, lines: list[str], first: int | None = None) -> Iterator[Excerpt]:
    """What is left of an excerpt outside the place of these lines, which is found by their text and their numbers."""
    places = {line: at for at, line in enumerate(lines) if len(line.strip()) >= TELLING_LINE}
    starts = {at - places[line] for at, line in enumerate(excerpt.lines) if line in places} if places else set()
    if first and excerpt.first and first - excerpt.first not in starts:
        starts.add(first - excerpt.first)
    gone = {at for start in starts for at in range(max(start, 0), min(start + len(lines), len(excerpt.lines)))}
    yield from excerpt.runs(lambda at: at not in gone) if gone else [excerpt]


def edited(excerpts: list[Excerpt], edit: Edit, step: Step) -> Iterator[Excerpt]:
    if edit.new is None:
        return
    new = edit.new.split("\n")
    origin = Origin(step, True)
    placed = False
    for excerpt in excerpts if edit.old is not None else ():
        count = "\n".join(excerpt.lines).count(edit.old or "\0")
        # With several matches, or a path that may be another file's, it is not known which lines have changed.
        if count == 1 and not placed and edit.old and not _in_doubt(excerpts, excerpt, edit):
            placed = True
            yield from _sound(applied(excerpt, edit.old, edit.new, origin))
        elif edit.old:  # else the edit only adds lines, somewhere
            yield from untouched(excerpt, edit.old)
    if not placed:
        lines = new if edit.old is None or "*** Begin Patch" in step.part.text else whole_lines(edit.old, new)
        yield from _sound(Excerpt(edit.path, lines, [origin] * len(lines), 1 if edit.old is None else None))


def whole_lines(old: str, new: list[str]) -> list[str]:
    """An edit may begin or end within a line. Its first and last count where both texts look as whole lines do."""
    opens = all(text[:1].isspace() or DECLARATION.match(text) for text in (old, new[0]))
    closes = all(text.endswith(LINE_ENDS) for text in (old, new[-1]))
    return new[not opens : len(new) - (not closes)]


def _in_doubt(excerpts: list[Excerpt], excerpt: Excerpt, edit: Edit) -> bool:
    return excerpt.path != edit.path and any(not may_be_one(excerpt.path, other.path) for other in excerpts)


def applied(excerpt: Excerpt, old: str, new: str, origin: Origin) -> Excerpt:
    before, _, after = "\n".join(excerpt.lines).partition(old)
    lines = (before + new + after).split("\n")
    head, tail = before.count("\n"), after.count("\n")
    origins = (
        excerpt.origins[:head] + [origin] * (len(lines) - head - tail) + excerpt.origins[len(excerpt.origins) - tail :]
    )
    return Excerpt(excerpt.path, lines, origins, excerpt.first)


def untouched(excerpt: Excerpt, old: str) -> Iterator[Excerpt]:
    """The lines that the old text of an edit cannot have covered, where it lies only partly in the excerpt."""
    text, parts = "\n".join(excerpt.lines), old.split("\n")
    if text in old:
        return
    gone: set[int] = set()
    for found in _occurrences(text, old):
        start = text.count("\n", 0, found)
        gone.update(range(start, start + len(parts)))
    for count in range(1, min(len(parts), len(excerpt.lines) + 1)):
        if text.startswith("\n".join(parts[-count:])):
            gone.update(range(count))
        if text.endswith("\n".join(parts[:count])):
            gone.update(range(len(excerpt.lines) - count, len(excerpt.lines)))
    for run in excerpt.runs(lambda at: at not in gone):
        yield from without(run, parts)


def _occurrences(text: str, part: str) -> Iterator[int]:
    found = text.find(part)
    while found >= 0:
        yield found
        found = text.find(part, found + len(part))


def _sound(excerpt: Excerpt) -> Iterator[Excerpt]:
    return excerpt.runs(lambda at: len(excerpt.lines[at]) <= LINE_CHARS)
