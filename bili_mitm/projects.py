"""Which project a folder belongs to: its git repository with all the worktrees, or else the folder itself."""

import os
from pathlib import Path

from launchers.files import git_folder, repository


def repository_of(project: str) -> str:
    """The name that all of a project's folders share: its main worktree. What is no whole path names itself.

    A repository at the home folder holds dotfiles, and would make one project of every folder that has none.
    """
    if not project.startswith(os.sep) or "\0" in project:
        return project
    folder = Path(os.path.realpath(project))
    top = repository(folder)
    if top and top != Path(os.path.realpath(os.path.expanduser("~"))):  # noqa: PTH111 - it never raises
        shared = git_folder(top)
        folder = shared.parent if shared.name == ".git" else shared
    return os.fsencode(folder).decode(errors="backslashreplace")
