"""What the history shows of each file as it now is: every read, with every later edit applied.

A line is known only while nothing casts doubt on it. Where an edit cannot be placed, or a command may have changed a
file unseen, the lines go.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from bili_mitm.folding.tool_use.edits import DECLARATION, Edit
from bili_mitm.folding.tool_use.readings import LINE_CHARS, Shown
from bili_mitm.folding.working_set.evidence import TELLING_LINE, Event, Step

MOST_EXCERPTS = 60  # of one file. Short ones that were only read go first.
FEW_LINES, LONGEST_EDIT = 12, 500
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
            for name in [name_of(event.path)] if event.path else list(filter(known.get, known)):
                known[name] = updated(known[name], event, step)
    return [excerpt for excerpts in known.values() for excerpt in excerpts]


def updated(excerpts: list[Excerpt], event: Event, step: Step) -> list[Excerpt]:
    """Those of the files of one name, after an event that may concern some of them."""
    apart = {path for path in {e.path for e in excerpts} if event.path and not may_be_one(path, event.path)}
    others, same = [e for e in excerpts if e.path in apart], [e for e in excerpts if e.path not in apart]
    excerpts = [*others, *after(same, event, step)]
    if len(excerpts) > MOST_EXCERPTS:
        return sorted(excerpts, key=lambda e: (e.origins[-1].written, len(e.lines)))[-MOST_EXCERPTS:]
    return excerpts


def after(excerpts: list[Excerpt], event: Event, step: Step) -> Iterable[Excerpt]:
    if isinstance(event, Shown):
        return read(excerpts, event, step)
    if isinstance(event, Edit):
        return edited(excerpts, event, step)
    if event.within:
        return [excerpt for excerpt in excerpts if not is_within(excerpt.path, event.within)]
    return unwritten(excerpts) if event.only_written else ()


def is_within(path: str, glob: str) -> bool:
    return fnmatchcase(f"/{path}/", f"*/{glob.lstrip('./')}/*")


def unwritten(excerpts: list[Excerpt]) -> Iterator[Excerpt]:
    for excerpt in excerpts:
        yield from excerpt.runs([not origin.written for origin in excerpt.origins].__getitem__)


def read(excerpts: list[Excerpt], shown: Shown, step: Step) -> Iterator[Excerpt]:
    place = Place(shown.lines, shown.first)
    for excerpt in () if shown.whole else excerpts:
        if (start := place.held_by(excerpt)) is not None:  # a search must not break up what is known
            for at in range(start, start + len(shown.lines)):
                excerpt.origins[at] = excerpt.origins[at]._replace(step=step)
            yield from excerpts
            return
    for excerpt in () if shown.whole else excerpts:
        yield from place.removed_from(excerpt)
    yield Excerpt(shown.path, shown.lines, [Origin(step, False)] * len(shown.lines), shown.first)


@dataclass(frozen=True)
class Place:
    """Some lines of a file. Their place in an excerpt is found by their text and by their numbers."""

    lines: list[str]
    first: int | None = None

    @cached_property
    def telling(self) -> dict[str, int]:
        """Each with its index."""
        return {line: at for at, line in enumerate(self.lines) if len(line.strip()) >= TELLING_LINE}

    def starts_in(self, excerpt: Excerpt) -> set[int]:
        if self.telling.keys().isdisjoint(excerpt.lines):
            return set()
        return {at - self.telling[line] for at, line in enumerate(excerpt.lines) if line in self.telling}

    def held_by(self, excerpt: Excerpt) -> int | None:
        """Where a longer excerpt has just these few lines."""
        count = len(self.lines)
        starts = self.starts_in(excerpt) if count <= FEW_LINES < len(excerpt.lines) else ()
        return next((at for at in starts if at >= 0 and excerpt.lines[at : at + count] == self.lines), None)

    def removed_from(self, excerpt: Excerpt) -> Iterable[Excerpt]:
        starts, count, length = self.starts_in(excerpt), len(self.lines), len(excerpt.lines)
        if self.first and excerpt.first and -count < self.first - excerpt.first < length:
            starts.add(self.first - excerpt.first)
        if not starts:
            return [excerpt]
        spans = [range(start, start + count) for start in starts]
        if len(spans) > FEW_LINES:
            spans = [range(min(starts), max(starts) + count)]
        return excerpt.runs(set(range(length)).difference(*spans).__contains__)


def edited(excerpts: list[Excerpt], edit: Edit, step: Step) -> Iterator[Excerpt]:
    if edit.new is None:
        return
    new = edit.new.split("\n")
    origin = Origin(step, True)
    old, placed = Place((edit.old or "").split("\n")), False
    for excerpt in excerpts if edit.old is not None else ():
        count = "\n".join(excerpt.lines).count(edit.old or "\0")
        # With several matches, or a path that may be another file's, it is not known which lines have changed.
        if count == 1 and not placed and edit.old and not _in_doubt(excerpts, excerpt, edit):
            placed = True
            yield from _sound(applied(excerpt, edit.old, edit.new, origin))
        elif edit.old:  # else the edit only adds lines, somewhere
            yield from untouched(excerpt, old)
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


def untouched(excerpt: Excerpt, old: Place) -> Iterator[Excerpt]:
    """The lines that the old text of an edit cannot have covered, where it lies only partly in the excerpt."""
    text, parts, length = "\n".join(excerpt.lines), old.lines, len(excerpt.lines)
    if text in (whole := "\n".join(parts)) or len(parts) > LONGEST_EDIT:
        return
    gone: set[int] = set()
    line = 0
    for before in text.split(whole)[:-1]:
        line += before.count("\n")
        gone.update(range(line, line + len(parts)))
        line += len(parts) - 1
    for count in range(1, min(len(parts), length + 1)):
        if text.startswith("\n".join(parts[-count:])):
            gone.update(range(count))
        if text.endswith("\n".join(parts[:count])):
            gone.update(range(length - count, length))
    for run in excerpt.runs(lambda at: at not in gone) if gone else [excerpt]:
        yield from old.removed_from(run)


def _sound(excerpt: Excerpt) -> Iterator[Excerpt]:
    return excerpt.runs(lambda at: len(excerpt.lines[at]) <= LINE_CHARS)
