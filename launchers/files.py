"""Reads an agent's own files. One that is missing or broken counts as empty: the agent itself reports it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launchers import jsonc

type Table = dict[str, Any]


def parse_json(text: str, *, comments: bool = False) -> Table | None:
    """With `comments`, a comma may also follow the last member, as in JSONC."""
    try:
        return table(jsonc.loads(text) if comments else json.loads(text))
    except ValueError:
        return None


def read_json(file: Path, *, comments: bool = False) -> Table:
    try:
        return parse_json(file.read_text("utf-8-sig"), comments=comments) or {}
    except (OSError, ValueError):
        return {}


def read_toml(file: Path) -> Table:
    import tomllib  # each parser loads only for the agent that needs it, to keep start-up short

    try:
        return tomllib.loads(file.read_text("utf-8"))
    except (OSError, ValueError):
        return {}


def read_yaml(file: Path, *keys: str) -> Table:
    """Empty too if it names none of these keys, since the parser takes a sixth of a launch to load."""
    try:
        content = file.read_bytes()
    except OSError:
        return {}
    lines = [line for line in content.splitlines() if not line.lstrip().startswith(b"#")]
    if not any(key.encode() in line for line in lines for key in keys):
        return {}
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    reader = YAML(typ="base")
    reader.allow_duplicate_keys = True
    try:
        return table(reader.load(content))
    except YAMLError:
        return {}


def read_dotenv(file: Path, *, interpolate: bool) -> dict[str, str]:
    try:
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            import logging

            import dotenv

            logging.getLogger("dotenv").setLevel(logging.ERROR)
            values = dotenv.dotenv_values(stream=stream, interpolate=interpolate)
    except OSError:
        return {}
    return {name: value for name, value in values.items() if value is not None}


def table(value: object, *keys: str) -> Table:
    """The table under these keys, or an empty one where there is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def merged(weaker: Table, stronger: Table) -> Table:
    """Tables are merged at every depth. Any other value is replaced."""
    inner = {key: merged(table(weaker, key), value) for key, value in stronger.items() if isinstance(value, dict)}
    return weaker | stronger | inner


def nested(keys: Sequence[str], value: object) -> Table:
    """The least table that has the value under these keys."""
    first, *rest = keys
    return {first: nested(rest, value) if rest else value}


def repository(folder: Path) -> Path | None:
    """The top of the git repository that the folder is in."""
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), None)


def git_folder(top: Path) -> Path:
    """The `.git` folder that a repository's worktrees share, given the top of any of them."""
    try:
        own = top / (top / ".git").read_text().removeprefix("gitdir:").strip()
        return (own / (own / "commondir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return top / ".git"


def up_to_repository(folder: Path) -> list[Path]:
    """The folder and those above it, as far as the top of its git repository if it is in one."""
    top = repository(folder) or folder.anchor
    return [above for above in (folder, *folder.parents) if above.is_relative_to(top)]


def write_private(file: Path, text: str) -> str:
    file.touch(mode=0o600)
    file.write_text(text, "utf-8", "surrogateescape")
    return str(file)
