"""Picks the parts of an original that the model has asked for: all of it, some lines, or those around a pattern."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import regex

from bili_mitm.tools.refs import TO
from bili_mitm.tools.scope import PAGE, ToolError

LINES = re.compile(rf"\s*(\d{{1,9}})(?:({TO})(\d{{1,9}})?)?\s*")
CONTEXT_LINES, CONTEXT_CHARS = 2, 400
LONGEST_PATTERN, MOST_REPEATS, PATTERN_SECONDS = 1000, 10_000, 2.0


class Picker:
    """The `lines` and `pattern` of one call. With neither, it picks everything."""

    def __init__(self, lines: str | int | None, pattern: str | None) -> None:
        self.lines = line_numbers(str(lines)) if lines else None
        self.pattern = compile_pattern(pattern) if pattern else None
        self._seconds_left = PATTERN_SECONDS

    def __bool__(self) -> bool:
        return bool(self.lines or self.pattern)

    def spans(self, text: str) -> Iterable[range]:
        if not self.lines:
            return self.matches(text, range(len(text)))
        return self.matches(text, range(start_of(self.lines.start, text), start_of(self.lines.stop, text) - 1))

    def matches(self, text: str, within: range) -> Iterator[range]:
        if not self.pattern:
            yield within
            return
        started = time.monotonic()
        yield from around(self.pattern, text, within, max(self._seconds_left, 0))
        self._seconds_left -= time.monotonic() - started


def line_numbers(lines: str) -> range:
    if not (found := LINES.fullmatch(lines)):
        raise ToolError('lines is a range such as "40-80".')
    first, last = sorted((max(int(found[1]), 1), int(found[3] or (2**31 if found[2] else found[1]))))
    return range(first, last + 1)


def start_of(line: int, text: str) -> int:
    breaks = (found.end() for found in re.finditer("\n", text))
    return next(islice(breaks, line - 2, None), len(text) + 1) if line > 1 else 0


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """It matches as it is written, and also as a regular expression if it is one."""
    if len(pattern) > LONGEST_PATTERN:
        raise ToolError(f"A pattern has at most {LONGEST_PATTERN} characters.")
    literal, flags = regex.escape(pattern), regex.I | regex.M
    # Counted repeats are unrolled when compiled, so nested ones could take all the memory.
    if math.prod(int(count) or 1 for count in re.findall(r"\{\s*(\d+)", pattern)) <= MOST_REPEATS:
        with suppress(regex.error, RecursionError, ValueError, KeyError):
            return regex.compile(f"{literal}|{pattern}", flags)
    return regex.compile(literal, flags)


def around(pattern: regex.Pattern[str], text: str, within: range, seconds: float) -> Iterator[range]:
    """Each match with the lines beside it. Those that touch are joined."""
    held = range(0)
    try:
        for found in pattern.finditer(text, within.start, within.stop, timeout=seconds) if within else ():
            before = text[max(within.start, found.start() - CONTEXT_CHARS) : found.start()]
            after = text[found.end() : min(within.stop, found.end() + CONTEXT_CHARS)]
            start = found.start() - len("\n".join(before.split("\n")[-CONTEXT_LINES - 1 :]))
            end = found.end() + len("\n".join(after.split("\n")[: CONTEXT_LINES + 1]))
            if held and (start > held.stop + 1 or len(held) > PAGE):
                yield held
                held, start = range(0), max(start, held.stop)
            held = range(held.start if held else start, end)
    except TimeoutError:
        raise ToolError("That pattern takes too long. Give a simpler one, or fewer messages.") from None
    yield held
