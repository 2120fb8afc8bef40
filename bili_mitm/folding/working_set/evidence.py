"""The recent steps of a history, with the names in each and what each showed of files or did to them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from threading import Lock

from cachetools import LRUCache, cached

from bili_mitm.folding import instructions
from bili_mitm.folding.layout import History
from bili_mitm.folding.tool_use import edits, readings, shell
from bili_mitm.folding.tool_use.edits import Edit
from bili_mitm.folding.tool_use.readings import Shown, Stale
from bili_mitm.items import Kind, Part

TOKEN = re.compile(r"(?<!\w)(?:(?<![./)\]])[/.])?\w[\w./-]{5,158}\w", re.A)
SHORTEST_NAME, SHORT_WORD = 7, 200
WORDS_APART = re.sub(rb"[^\w./)\]-]", b" ", bytes(range(256)))  # a table that blanks all but what TOKEN looks at
GREP_LINE = re.compile(r"-(?<=[a-z]-)\d+-(?=\s|$)", re.M)  # between a file's name and a line of context
# A letter beside a mark or a digit, or a capital within a word. A pattern that begins with one class is sought faster.
UNGUESSABLE = re.compile(r"[_/.\dA-Z](?:(?<=[A-Za-z][_/.\d])|(?<=[_/\d])[A-Za-z]|(?<=[a-z][A-Z]))")
AMENDED = re.compile(r"[Uu]ser modified (?:your proposed|the `)")  # an edit, before accepting it
CHANGES_FILES = re.compile(r"apply_(?:patch|diff)|(?:insert|append|delete|move|rename)_?(?:file|content)", re.I)
MOST_ITEMS, MOST_CHARS = 450, 1_200_000  # how far back to look
TEXT_CHARS = 60_000  # how much of one text is read
REMEMBERED_CHARS, REMEMBERED_WORDS = 2 * MOST_CHARS, 40_000
TELLING_LINE = 20  # characters: shorter lines recur in any file
READ = (Kind.CALL, Kind.RESULT, Kind.TEXT, Kind.PROMPT, Kind.REMINDER, Kind.INSTRUCTION)

type Event = Shown | Edit | Stale


def names_in(text: str) -> tuple[str, ...]:
    """Paths, identifiers and the like, which no one could guess, in order."""
    words = (GREP_LINE.sub(" ", text) if "-" in text else text).encode(errors="replace").translate(WORDS_APART).split()
    found = [
        name
        for word in words
        if len(word) >= SHORTEST_NAME
        for name in (_names_in_short_word if len(word) <= SHORT_WORD else _names_in_word)(word)
    ]
    return tuple(dict.fromkeys(found) if len(found) > 1 else found)


def _names_in_word(word: bytes) -> tuple[str, ...]:
    return tuple(filter(UNGUESSABLE.search, TOKEN.findall(word.decode())))


# TOKEN is slow, and a word is met in its text, in its lines, and in other files.
_names_in_short_word = lru_cache(REMEMBERED_WORDS)(_names_in_word)


@dataclass(frozen=True)
class Evidence:
    in_part: tuple[str, ...]
    in_result: tuple[str, ...]
    events: list[Event]
    chars: int


@dataclass(frozen=True, eq=False)
class Step:
    """One call with its result, or one text."""

    at: int
    age: int  # in replies
    part: Part
    result: Part | None = None

    @cached_property
    def evidence(self) -> Evidence:
        return evidence_in(self.part, self.result)


def _content(part: Part, result: Part | None) -> int:
    return hash((part.kind, part.name, part.text, result and (result.text, result.error)))


@cached(LRUCache[int, Evidence](REMEMBERED_CHARS, lambda evidence: evidence.chars), _content, Lock())
def evidence_in(part: Part, result: Part | None) -> Evidence:
    """Remembered, since finding it is most of a fold's work, and the next fold needs nearly all of it again."""
    own, output = part.text[:TEXT_CHARS], instructions.output(result) if result else ""
    if len(output) > TEXT_CHARS:
        output = output[:TEXT_CHARS].rpartition("\n")[0]
    found = list(events(part, result, output))
    return Evidence(names_in(own), names_in(output), found, len(part.text) + len(output) + 200)


def events(part: Part, result: Part | None, output: str) -> Iterator[Event]:
    if part.kind is not Kind.CALL:
        yield from () if part.kind is Kind.TEXT else readings.stale_by(part.text)
        return
    worked = bool(result and not shell.call_failed(part, result))
    is_as_asked = worked and len(part.text) <= TEXT_CHARS and not AMENDED.search(output[:1000])
    for edit in (made := edits.edits(part)):
        path = readings.located(part, edit.path)
        # An edit that failed shows that the file was not as the model thought.
        yield replace(edit, path=path) if is_as_asked else Stale(path)
    if not made and CHANGES_FILES.search(part.name):
        yield from map(Stale, readings.FILE.findall(part.text[:TEXT_CHARS]))
    yield from readings.stale_after(shell.command(part))
    if result:
        yield from readings.shown(part, output) if worked else ()
        yield from readings.stale_by(result.text[-TEXT_CHARS:])


def study(history: History, start: int) -> None:
    """Find the evidence in the newest items now, so that the next fold need not."""
    for step in recent_steps(history, start):
        evidence_in(step.part, step.result)


def recent_steps(history: History, start: int = 0) -> list[Step]:
    """Newest first."""
    steps: list[Step] = []
    results: dict[str, tuple[int, Part]] = {}
    age, chars = 1, 0
    for at in range(len(history) - 1, max(start - 1, len(history) - MOST_ITEMS), -1):
        for part in reversed(history.item(at).of(*READ)):
            chars += min(len(part.text), TEXT_CHARS)
            if part.kind is Kind.RESULT:
                results[part.call_id] = (at, part)
            else:
                position, result = results.pop(part.call_id, (at, None))
                steps.append(Step(position, age, part, result))
        if at > 0 and history.outline(at).reply and not history.outline(at - 1).reply:
            age += 1
        if chars > MOST_CHARS:
            break
    return steps
