"""Learns of a run that no launcher has announced, from the agent's own process."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from launchers import environment
from launchers.notes import NO_TOOLS, NOTE
from launchers.plugins import LABEL, PLUGINS, Plugin

SHELLS = {"sh", "bash", "dash", "zsh"}


class Run(NamedTuple):
    process: psutil.Process
    plugin: Plugin
    is_launched: bool  # by a launcher, which has a proxy of its own for it
    is_observed: bool  # that proxy only observes


def among(name: str, processes: Iterable[psutil.Process]) -> Run | None:
    """The first of a process and its ancestors that is the agent.

    The system shows the environment that a process began with. The agent's is still the user's own, while all that the
    agent has started began with the plugin's variables.
    """
    for process in processes:
        with suppress(psutil.Error, OSError):
            env = process.environ()
            if process.name() not in SHELLS and not any(_is_plugins(value, name) for value in env.values()):
                args, cwd = process.cmdline()[1:], Path(process.cwd())
                plugin = PLUGINS[name](args, environment.restored(env), cwd, terminal=bool(process.terminal()))
                return Run(process, plugin, env.get(NOTE) == "", bool(env.get(NO_TOOLS)))
    return None


def _is_plugins(value: str, name: str) -> bool:
    return value.startswith(("http://", "https://")) and any(f"{LABEL}{name}{end}" in value for end in "@/")
