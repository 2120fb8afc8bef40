"""The notes that a plugin leaves among an agent's variables, by which the user's own values are found again."""

from collections.abc import Mapping
from io import StringIO
from pathlib import Path

from launchers import environment
from launchers.files import read_dotenv

NOTE = "BILI_PLUGIN"  # as `environment.UNDO`. A launcher empties it, and so tells the plugin to stand aside
NO_TOOLS = "BILI_NO_TOOLS"  # from a launcher that only observes, so that the plugin offers none
LINE_MARK = "# added by bili plugin"  # in a `.env` file


def note(variables: Mapping[str, str], own: Mapping[str, str]) -> str:
    return environment.applied({}, variables, own)[environment.UNDO]


def without_plugin(env: Mapping[str, str]) -> dict[str, str]:
    own = dict(env)
    return environment.restored(own | {environment.UNDO: own.pop(NOTE)}) if NOTE in own else own


def set_by_plugin(env: Mapping[str, str]) -> dict[str, str]:
    """The plugin's variables, where the user has not changed them since."""
    own = without_plugin(env)
    return {name: value for name, value in env.items() if own.get(name) != value}


def dotenv_without_plugin(file: Path, *, interpolate: bool = False) -> dict[str, str]:
    if not (values := read_dotenv(file, interpolate=False)):
        return values
    from dotenv import dotenv_values

    lines = [line for line in file.read_text("utf-8-sig", "replace").split("\n") if not line.endswith(LINE_MARK)]
    own = dotenv_values(stream=StringIO("\n".join(lines)), interpolate=interpolate)
    return {name: value for name, value in own.items() if value is not None}
