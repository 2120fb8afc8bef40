"""Which projects the config's `exclude` covers. An entry is a folder, or a bare name."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from launchers.files import git_folder


def match(entries: Sequence[str], projects: Sequence[str]) -> str | None:
    """The first entry that covers any of these, each a folder or the name that a client gives its project.

    A folder covers all below it, and the same place in each worktree of its repository. A name covers every folder
    that has it.
    """
    places = [place for project in projects if project for place in _places(project)] if entries else []
    for entry in entries:
        for covered in _places(entry):
            is_name = not covered.is_absolute()
            if any(covered.name in place.parts if is_name else place.is_relative_to(covered) for place in places):
                return entry
    return None


def _places(named: str) -> list[Path]:
    """The folder, and for each repository around it a path that is the same from all of that one's worktrees."""
    places = [Path(os.path.expanduser(named.replace("\0", "")))]  # noqa: PTH111 - it never raises
    if places[0].is_absolute():
        real = places[0].resolve()
        tops = [top for top in (real, *real.parents) if os.path.lexists(top / ".git")]
        places += [real, *(git_folder(top) / real.relative_to(top) for top in tops)]
    return [Path(str(place).casefold()) for place in places] if sys.platform == "darwin" else places
