"""Reads the changes to files out of a call, whichever agent's tool made them, and says in a few words what they did."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bili_mitm.folding.tool_use import calls
from bili_mitm.items import Part

EDITING_TOOL = re.compile(r"edit|write|replace|patch|create", re.I)
PATCH_FILE = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.*)\n?((?:(?!\*\*\* (?:Add|Update|Delete|End P)).*\n)*)", re.M
)
MOVE = re.compile(r"\*\*\* Move to: (.*)")
OLD_KEYS = ("old_string", "oldString", "oldText", "old_str", "old_text")
NEW_KEYS = ("new_string", "newString", "newText", "new_str", "new_text")
WHOLE_KEYS = ("content", "file_text", "contents")
DECLARATION = re.compile(
    r"\s*+(?:(?:export|default|pub(?:\(\w+\))?|public|private|protected|static|async|abstract|final)\s+)*"
    r"(?:(?:def|func|function|fn|fun|class|interface|struct|enum|trait|type|module)\s+(?:\([^()]*\)\s*)?"
    r"|(?<![ \t])(?:const|var|let)\s+|(?<=export )(?:const|let)\s+)(\w+)"
)
MOST_NAMES = 6
LINE_CHARS = 110


@dataclass(frozen=True)
class Edit:
    path: str
    old: str | None  # None: the whole file
    new: str | None  # None: the file is gone, or the change is of a form that bili cannot read


def edits(call: Part) -> list[Edit]:
    path = calls.path_of(call)
    if "*** Begin Patch" in call.text and not path:
        return list(_patched(call.text if "Patch\n" in call.text else calls.unescaped(call.text)))
    if not (path and EDITING_TOOL.search(call.name)) or calls.argument(call, ("command",)) == "view":
        return []
    listed = call.arguments.get("edits")
    return [_edit(path, each) for each in (listed if isinstance(listed, list) and listed else [call.arguments])]


def _edit(path: str, arguments: Any) -> Edit:
    def text(keys: tuple[str, ...]) -> str | None:
        values = (arguments.get(key) for key in keys) if isinstance(arguments, dict) else ()
        return next((value.encode(errors="replace").decode() for value in values if isinstance(value, str)), None)

    old = text(OLD_KEYS)
    return Edit(path, old or None, text(WHOLE_KEYS if old is None else NEW_KEYS))


def _patched(patch: str) -> Iterator[Edit]:
    for action, path, body in PATCH_FILE.findall(patch):
        if moved := MOVE.match(body):
            yield Edit(path, None, None)
            path = moved[1]
        if action == "Delete":
            yield Edit(path, None, None)
            continue
        for hunk in re.split(r"^@@.*\n", body, flags=re.M):
            lines = [line or " " for line in hunk.split("\n")[:-1]]
            old, new = ("\n".join(line[1:] for line in lines if line[0] in signs) for signs in ("- ", "+ "))
            if old or new:
                yield Edit(path, None if action == "Add" else old, new)


def described(changes: Sequence[Edit]) -> str:
    """Of the edits to one file, in order: the lines that came and went, and the names, or else the line, that did."""
    if changes[-1].new is None:
        return "removed or replaced"
    balance: Counter[str] = Counter()  # of each line: how many more the file now has
    for edit in changes:
        if edit.old is None:
            balance.clear()
        balance.update(filter(str.strip, (edit.new or "").split("\n")))
        balance.subtract(filter(str.strip, (edit.old or "").split("\n")))
    added, removed = list((+balance).elements()), list((-balance).elements())
    names_in, names_out = (
        dict.fromkeys(found[1] for found in map(DECLARATION.match, lines) if found) for lines in (added, removed)
    )
    groups = {
        "adds": [name for name in names_in if name not in names_out],
        "changes": [name for name in names_in if name in names_out],
        "removes": [name for name in names_out if name not in names_in],
    }
    told = [
        f"{verb} {', '.join(names[:MOST_NAMES])}{', …' * (len(names) > MOST_NAMES)}"
        for verb, names in groups.items()
        if names
    ]
    if not told and (
        line := next((line for line in map(str.strip, added or removed) if 12 < len(line) <= LINE_CHARS), "")
    ):
        told = [f"{'writes' if added else 'takes out'} `{line}`"]
    size = f"{len(added)} lines" if any(edit.old is None for edit in changes) else f"+{len(added)} -{len(removed)}"
    return "; ".join([size, *told])
