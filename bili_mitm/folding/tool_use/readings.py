"""Reads from one call and its result what it showed of files, and which files it may have changed unseen."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, groupby
from operator import sub

from bili_mitm.agents.injections import is_pointer
from bili_mitm.folding.tool_use import calls, shell
from bili_mitm.folding.tool_use.edits import DECLARATION
from bili_mitm.items import Part

READER = re.compile(r"read(_?file)?|view", re.I)
SEARCHER = re.compile(r"grep", re.I)
# These print a file's lines unchanged, but for a number before each.
PRINTS = re.compile(r"cat(?: -n)? [^-]|sed -n (['\"]?)\d+,[\d$]+p\1(?:\s|$)|(?:head|tail)(?:\s|$)|nl -ba ")
GREPS = re.compile(r"(?:rg|grep)(?!.* (?:-\w*[or]\w*(?<!-r)(?<!-rn)|--(?:only-matching|replace|trim))\b) ")
FILE = re.compile(r"(?<![\w./@-])[\w./@-]{1,200}\.[A-Za-z]{1,5}\b")
NOT_THE_FILE = re.compile(
    r"Total output lines|Warning: truncated output|IMPORTANT: The file content has been truncated|Status: Showing"
    r"|Action: To read more|--- FILE CONTENT"
)
# As one pattern, these would be slow to search for.
CUT_COUNT = re.compile(r"\d (?:tokens|chars|characters|lines) truncated")
CUT_MARK = re.compile(r"\[(?:\.\.\. |Showing|\d+ more lines|Omitted long|Truncated)")
LINE_CHARS = 300  # a longer line may have been cut, and is not worth quoting
NUMBER = re.compile(r" *(\d{1,7})(?:→|\t|[:.|] |[:.|]$)")
# Each finds the lines of an output that may be quoted: the path, which is mostly empty, the number and the text.
SOUND_TEXT = rf"(?!{NOT_THE_FILE.pattern})(.{{0,{LINE_CHARS}}}+)$"
NUMBERED = re.compile(rf"^(){NUMBER.pattern}{SOUND_TEXT}", re.M)
MATCHED = re.compile(rf"^(?>(?:([\w./@-]{{1,200}}?\.[A-Za-z]{{1,5}})[:-])?(\d{{1,7}})[:-]){SOUND_TEXT}", re.M)
SWITCHES = re.compile(
    r"git(?: -[Cc] \S+| --no-pager)* (?:(?:checkout|switch)(?! -[bBcC] \S+\s*(?:2>&1\s*)?$)|restore(?! --staged)"
    r"|reset .*--hard|stash(?! list| show)"
    r"|pull|merge(?!-)|rebase|cherry-pick|revert|apply|am )|gh pr checkout|patch "
)
FORMATS = re.compile(
    r"(?!git |gh ).*?(?:\b(?:(?:go|rust)?fmt|gofumpt|goimports|format|black|prettier)\b(?!.*(?:--check| -[ld] ))"
    r"|--fix\b)"
)
MOVES = re.compile(r"(?:git )?(?:rm|mv) |tee ")
RECORDS = re.compile(r"git |gh ")
CHANGED_OUTSIDE = re.compile(r"(\S{1,300}) (?:was modified,|(?:has )?changed on disk)")
USERS_COMMAND = re.compile(r"<(?:bash-input|command)>\s*([^<]{1,1000})")


@dataclass(frozen=True)
class Shown:
    """Consecutive lines of a file."""

    path: str
    lines: list[str]
    first: int | None  # the number of the first, where that is known
    whole: bool = False


@dataclass(frozen=True)
class Stale:
    """What is known of a file no longer holds. With no path, that is so for every file."""

    path: str | None
    only_written: bool = False  # a formatter has run, which leaves alone what it has seen before
    within: str = ""  # with no path: only for the files that this glob or folder holds


def located(call: Part, path: str) -> str:
    return posixpath.normpath(posixpath.join(shell.folder(call), path))


def shown(call: Part, output: str) -> Iterator[Shown]:
    path, steps = calls.path_of(call), shell.steps(shell.command(call))
    if steps and all(PRINTS.match(step) or GREPS.match(step) for step in steps):
        files = FILE.findall(
            " ".join(re.sub(r"'[^']*[^\w'./-][^']*'|\"[^\"]*[^\w\"./-][^\"]*\"", "", step) for step in steps)
        )
        path, output = files[0] if len(files) == 1 else "", shell.printed(output)
        if any(map(GREPS.match, steps)):
            yield from _matches(call, path, output) if GREPS.match(steps[0]) else ()
        elif path and re.match(r"nl |cat -n", steps[0]):
            yield from _numbered(call, path, output, NUMBERED)
        elif path:
            first = re.match(r"sed -n \W?(\d+)", steps[0])
            yield from _plain(call, path, output, int(first[1]) if first else None, whole=steps == (f"cat {path}",))
    elif SEARCHER.fullmatch(call.name):
        yield from _matches(call, path if FILE.fullmatch(path) else "", output)
    elif path and READER.fullmatch(call.name) and not is_pointer(Part(call.kind, output)):
        heads = [int(found[1]) for line in output.split("\n", 6)[:6] if (found := NUMBER.match(line))]
        if heads and heads == list(range(heads[0], heads[0] + len(heads))) and len(heads) >= min(output.count("\n"), 3):
            yield from _numbered(call, path, output, NUMBERED)
        else:
            offset = calls.argument(call, ("offset", "start_line"))
            yield from _plain(
                call,
                path,
                output,
                int(offset) if offset.isdecimal() and len(offset) < 9 else None,
                whole=len(call.arguments) == 1,
            )


def _is_sound(line: str) -> bool:
    return not (len(line) > LINE_CHARS or NOT_THE_FILE.match(line) or _is_cut(line))


def _is_cut(text: str) -> bool:
    return bool(CUT_MARK.search(text) or (" truncated" in text and CUT_COUNT.search(text)))


def _plain(call: Part, path: str, output: str, first: int | None, *, whole: bool) -> Iterator[Shown]:
    lines, start = output.removesuffix("\n").split("\n"), 0
    for end in [*(at for at, line in enumerate(lines) if not _is_sound(line)), len(lines)]:
        if start < end:
            yield Shown(located(call, path), lines[start:end], first if start == 0 else None, whole)
            whole = False
        start = end + 1


def _matches(call: Part, path: str, output: str) -> Iterator[Shown]:
    """A line that a search found by itself is worth quoting only if it declares something."""
    runs = _numbered(call, path, output, MATCHED)
    return (run for run in runs if len(run.lines) > 1 or DECLARATION.match(run.lines[0]))


def _numbered(call: Part, path: str, output: str, pattern: re.Pattern[str]) -> Iterator[Shown]:
    rows = pattern.findall(output)
    if not path or _is_cut(output):
        rows = [(name, number, text) for name, number, text in rows if (name or path) and not _is_cut(text)]
    if not rows:
        return
    names, numbers, texts = zip(*rows, strict=True)
    paths = {name: located(call, name or path) for name in set(names)}
    offsets, start = map(sub, map(int, numbers), count()), 0  # consecutive lines have the same
    for (name, offset), run in groupby(zip(map(paths.__getitem__, names), offsets, strict=True)):
        end, opens = start + len(list(run)), pattern is NUMBERED and (start, offset) == (0, 1)
        whole = opens and len(call.arguments) == 1 and not shell.command(call)
        yield Shown(name, list(texts[start:end]), start + offset, whole)
        start = end


def stale_after(command: str) -> Iterator[Stale]:
    """A command that is not known to leave files alone may have changed any that it names."""
    for step in shell.steps(command):
        words = [word.strip("'\"") for word in step.split()]
        targets = words[1:] if shell.rewrites(step) or MOVES.match(step) else shell.redirects(step)
        yield from (Stale(None, within=posixpath.normpath(word)) for word in targets if word and word[0] != "-")
        is_untold = shell.rewrites(step) and ("xargs" in command or "{}" in words or "$" in words[-1])
        if SWITCHES.match(step) or is_untold:
            yield Stale(None)
        elif FORMATS.match(step):
            yield from [Stale(path) for path in FILE.findall(step)] or [Stale(None, only_written=True)]
        elif not (
            shell.only_looks(step) or shell.checks(step) or (RECORDS.match(step) and not re.match("git (mv|rm)", step))
        ):
            yield from map(Stale, FILE.findall(command[: 10 * shell.MOST_CHARS] if "<<" in command else step))


def stale_by(words: str) -> Iterator[Stale]:
    """What the client says was changed behind the model's back, and what the user ran in its shell."""
    if "was modified," in words or "changed on disk" in words:
        yield from map(Stale, CHANGED_OUTSIDE.findall(words))
    for command in USERS_COMMAND.findall(words[:2000]):
        yield from stale_after(command)
