"""Reads from one call and its result what it showed of files, and which files it may have changed unseen."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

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
NUMBERED = re.compile(r" *(?P<number>\d{1,7})(?:→|\t|[:.|] |[:.|]$)")
MATCHED = re.compile(r"(?:(?P<path>[\w./@-]{1,200}?\.[A-Za-z]{1,5})[:-])?(?P<number>\d{1,7})[:-]")
NOT_THE_FILE = re.compile(
    r"Total output lines|Warning: truncated output|IMPORTANT: The file content has been truncated|Status: Showing"
    r"|Action: To read more|--- FILE CONTENT"
)
CUT = re.compile(
    r"\d (?:tokens|chars|characters|lines) truncated|\[(?:\.\.\. |Showing|\d+ more lines|Omitted long|Truncated)"
)
LINE_CHARS = 300  # a longer line may have been cut, and is not worth quoting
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
            yield from _plain(call, path, output, int(first[1]) if first else None, whole=steps == [f"cat {path}"])
    elif SEARCHER.fullmatch(call.name):
        yield from _matches(call, path if FILE.fullmatch(path) else "", output)
    elif path and READER.fullmatch(call.name) and not is_pointer(Part(call.kind, output)):
        heads = [int(found["number"]) for line in output.split("\n", 6)[:6] if (found := NUMBERED.match(line))]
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
    if len(line) > LINE_CHARS or NOT_THE_FILE.match(line):
        return False
    return not (("[" in line or "truncated" in line) and CUT.search(line))  # searching every line would be slow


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


def _numbered(call: Part, path: str, output: str, prefix: re.Pattern[str]) -> Iterator[Shown]:
    run: Shown | None = None
    locate, is_one_file = cache(partial(located, call)), "path" not in prefix.groupindex
    for line in output.split("\n"):
        found = prefix.match(line)
        if (
            not found
            or not _is_sound(text := line[found.end() :])
            or not (name := path if is_one_file else found["path"] or path)
        ):
            continue
        name, number = locate(name), int(found["number"])
        if not (run and run.path == name and run.first == number - len(run.lines)):
            yield from [run] if run else ()
            opens = prefix is NUMBERED and not run and number == 1
            run = Shown(name, [], number, whole=opens and len(call.arguments) == 1 and not shell.command(call))
        run.lines.append(text)
    yield from [run] if run else ()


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
