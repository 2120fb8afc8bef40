"""Which settings Claude Code would load for a run, and in what order."""

import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import or_
from pathlib import Path

from launchers import arguments, notes
from launchers.files import Table, git_folder, read_json, repository, table, up_to_repository

MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


class Settings:
    def __init__(self, args: Sequence[str], cwd: Path, home: Path, config_dir: str | None) -> None:
        self.has_terminal = os.isatty(1)
        self._args = args
        self._cwd = cwd
        self.state_file = Path(config_dir or home) / ".claude.json"
        self.user_file = Path(config_dir or home / ".claude") / "settings.json"

    def env(self, *, with_plugin: bool = False) -> dict[str, str]:
        user = self._user_env if with_plugin else notes.without_plugin(self._user_env)
        project = map(read_json, self._project_files if self._trusted else [])
        return _env(self._state) | user | _env(*project, self.given) | self.managed_env

    @cached_property
    def plugin_env(self) -> dict[str, str]:
        return notes.set_by_plugin(self._user_env)

    @cached_property
    def _user_env(self) -> dict[str, str]:
        return _env(*map(read_json, self._loaded("user", self.user_file)))

    def untrusted_env(self) -> dict[str, str]:
        """What `env` leaves out: until the user trusts a folder, it must not choose where the user's key is sent."""
        return {} if self._trusted else _env(*map(read_json, self._project_files))

    @cached_property
    def managed_env(self) -> dict[str, str]:
        """An administrator's, which nothing overrides."""
        return _env(*map(read_json, _managed_files()))

    def status_line(self) -> Table | None:
        """The user's own, or an empty one. None if a folder that is not trusted yet has one, which must not be run."""
        project = [table(read_json(file), "statusLine") for file in self._project_files]
        if any(project) and not self._trusted:
            return None
        user = [table(read_json(file), "statusLine") for file in self._loaded("user", self.user_file)]
        return reduce(or_, [*user, *project, table(self.given, "statusLine")])

    def forbid_compaction(self) -> bool:
        """Any layer counts, whichever wins: to wrongly assume that it compacts could block every prompt."""
        files = [self.user_file, *self._project_files, *_managed_files()]
        return any(
            table(layer).get("autoCompactEnabled") is False
            for layer in (self._state, self.given, *map(read_json, files))
        )

    def command(self, name: str) -> str:
        """The shell command in a setting. A folder that the user has not trusted has no say."""
        files = [*self._loaded("user", self.user_file), *(self._project_files if self._trusted else [])]
        layers = [self._state, *map(read_json, files), self.given, *map(read_json, _managed_files())]
        return next((found for layer in reversed(layers) if isinstance(found := table(layer).get(name), str)), "")

    def may_add_servers(self) -> bool:
        return not (MANAGED / "managed-mcp.json").exists()

    @cached_property
    def given(self) -> Table | None:
        """The user's own `--settings`, fit to be written to another file. None when it cannot be read."""
        value = arguments.last(self._args, "--settings") or "{}"
        file = None if value.lstrip().startswith("{") else self._cwd / value
        try:
            settings = json.loads((file.read_text("utf-8-sig").strip() or "{}") if file else value)
        except (OSError, ValueError):
            return None
        if file:
            _anchor(settings, file.parent.resolve())
        return settings if isinstance(settings, dict) else None

    def _loaded(self, source: str, *files: Path) -> list[Path]:
        sources = arguments.last(self._args, "--setting-sources")
        left_out = arguments.find(self._args, "--restricted") or (sources is not None and source not in sources)
        return [] if left_out else list(files)

    @cached_property
    def _project_files(self) -> list[Path]:
        local = [folder / ".claude/settings.local.json" for folder in (self._cwd, *_main_worktree(self._cwd))]
        files = self._loaded("project", self._cwd / ".claude/settings.json") + self._loaded("local", *local)
        return [file for file in files if file != self.user_file]

    @cached_property
    def _trusted(self) -> bool:
        if arguments.find(self._args, "-p", "--print") or not self.has_terminal:
            return True  # Claude Code asks nothing in these runs
        # Trust in a folder above a repository is not taken to cover the repository.
        folders = [*up_to_repository(self._cwd), *_main_worktree(self._cwd)]
        return any(table(self._state, "projects", str(folder)).get("hasTrustDialogAccepted") for folder in folders)

    @cached_property
    def _state(self) -> Table:
        return read_json(self.state_file)


def _managed_files() -> list[Path]:
    return [MANAGED / "managed-settings.json", *sorted(MANAGED.glob("managed-settings.d/*.json"))]


def _env(*layers: Table | None) -> dict[str, str]:
    pairs = (pair for layer in layers for pair in table(layer, "env").items())
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in pairs}


def _main_worktree(cwd: Path) -> list[Path]:
    """The one folder, if any, where Claude Code keeps the local settings of all of a repository's worktrees."""
    return [git_folder(top).parent] if (top := repository(cwd)) else []


def _anchor(settings: object, folder: Path) -> None:
    """A rule such as `Edit(/src/**)` and a sandbox path such as `./src` start at the folder of their file."""

    def rule(entry: str) -> str:
        return re.sub(r"^(Read|Edit|Write)\(/(?!/)", lambda match: f"{match[1]}(/{folder}/", entry)

    def path(entry: str) -> str:
        return entry if entry.startswith("~") else str(folder / entry)

    def edit(entry: object, change: Callable[[str], str]) -> object:
        if isinstance(entry, dict) and "path" in entry:
            return entry | {"path": edit(entry["path"], change)}
        return change(entry) if isinstance(entry, str) else entry

    rules = [(entries, rule) for entries in table(settings, "permissions").values()]
    paths = [*table(settings, "sandbox", "filesystem").values(), table(settings, "sandbox", "credentials").get("files")]
    for entries, change in rules + [(entries, path) for entries in paths]:
        if isinstance(entries, list):
            entries[:] = [edit(entry, change) for entry in entries]
