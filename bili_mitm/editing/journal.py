"""The record of all that one plugin has changed."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from . import files
from .edits import Edit, Entry
from .edits import undo as undo_edit


def read(journal: Path) -> list[Edit]:
    """If the agent's folder has been moved or copied with the journal in it, the edits are those of its new place."""
    if (text := files.read(journal)) is None:
        return []
    record = json.loads(text)
    edits = [Edit(**edit | {"entries": [Entry(**entry) for entry in edit["entries"]]}) for edit in record["edits"]]
    old, new = Path(record["home"]), _home(journal)
    if old.resolve() == new.resolve():
        return edits
    if old.exists():  # a file beside the original, such as ~/.claude.json, is still the original's
        edits = [edit for edit in edits if edit.path.is_relative_to(old)]
    return [replace(edit, file=_moved(edit.path, old, new), new_folders=[]) for edit in edits]


def write(journal: Path, edits: Sequence[Edit]) -> None:
    files.write(journal, json.dumps({"home": str(_home(journal)), "edits": list(map(asdict, edits))}, indent=1))


def undo(journal: Path) -> None:
    """Takes back every change in it, and deletes it."""
    made = read(journal)
    for edit in made:
        files.write(edit.path, undo_edit(files.read(edit.path), edit))
    remove_folders(made)
    journal.unlink(missing_ok=True)


def remove_folders(edits: Sequence[Edit]) -> None:
    """Those that were made for the files, unless something else has moved in."""
    for folder in sorted({folder for edit in edits for folder in edit.new_folders}, reverse=True):
        with suppress(OSError):
            Path(folder).rmdir()


def _home(journal: Path) -> Path:
    """The agent's config folder, which holds the plugin's."""
    return journal.parent.parent


def _moved(file: Path, old: Path, new: Path) -> str:
    return os.path.normpath(new / file.relative_to(old, walk_up=True))
