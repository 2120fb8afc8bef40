"""Works out what installing or removing a plugin would change, and carries that out."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bili_mitm import config
from bili_mitm.config.hosts import configured_hosts
from bili_mitm.daemon import ca, shared_port
from bili_mitm.daemon.launch import Network
from bili_mitm.editing import edits, files, journal
from bili_mitm.editing.edits import Edit, Entry
from bili_mitm.editing.trees import EditError
from bili_mitm.errors import BiliError
from bili_mitm.plugins import folders
from launchers.plugins import PLUGINS, SCRIPT, Plugin, Site, Unfit
from launchers.plugins.plugin import STATUS_SCRIPT

type Texts = dict[Path, str | None]  # None: there is no such file


@dataclass
class Plan:
    plugin: Plugin
    made: list[Edit]  # by the installation that is there now
    before: Texts = field(default_factory=dict)
    after: Texts = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    port: int = 0
    own_files: dict[str, str] = field(default_factory=dict)

    @property
    def site(self) -> Site:
        return folders.site(self.plugin.kind.name, self.port, self.plugin.folder)

    @property
    def changed(self) -> list[Path]:
        return [file for file in self.after if self.after[file] != self.before[file]]

    @property
    def renews_own_files(self) -> bool:
        """As after bili has moved, or been upgraded."""
        return any(files.read(self.plugin.folder / name) != text for name, text in self.own_files.items())

    def text(self, file: Path) -> str | None:
        """What the file would hold if the plan ended here."""
        if file not in self.after:
            self.before[file] = self.after[file] = files.read(file)
        return self.after[file]


def plugin_for(name: str) -> Plugin:
    """It is asked about the home folder, since no project's settings may find their way into the user's."""
    return PLUGINS[name]([], os.environ, Path.home())


def installed_port(plugin: Plugin) -> int | None:
    script = files.read(plugin.folder / SCRIPT) if (plugin.folder / folders.JOURNAL).exists() else None
    return int(found[1]) if (found := re.search(r"-m bili_mitm\.plugins \w+ (\d+)", script or "")) else None


def removal(name: str) -> Plan:
    plugin = plugin_for(name)
    try:
        plan = Plan(plugin, journal.read(plugin.folder / folders.JOURNAL))
    except (ValueError, TypeError, KeyError, EditError) as error:
        raise _unrecorded(plugin, "damaged") from error
    if not plan.made and plugin.is_in_config():
        raise _unrecorded(plugin, "missing")
    for edit in plan.made:
        with _naming(edit.path):
            plan.after[edit.path] = edits.undo(plan.text(edit.path), edit)
    return plan


def _unrecorded(plugin: Plugin, state: str) -> BiliError:
    return BiliError(
        f"{plugin.folder / folders.JOURNAL} is {state}, so bili cannot tell what it changed. Take bili's entries out "
        f"of {plugin.config_file} and the other files that docs/plugins.md lists, and delete {plugin.folder}."
    )


def installation(name: str, port: int) -> Plan:
    """Starts from the files as they would be without the plugin."""
    plan = removal(name)
    plan.port = port
    if not plan.plugin.home.is_absolute():
        raise BiliError(f"the config folder {plan.plugin.home} is relative. Give its variable the whole path.")

    def read(file: Path) -> dict[str, object]:
        with _naming(file):
            return dict(edits.load(file, plan.text(file)))

    Network.from_environment(plan.plugin.agent.effective_env)
    try:
        changes = plan.plugin.changes(plan.site._replace(shows_status=config.read().config.status_line), read)
    except Unfit as error:
        raise BiliError(f"{error}. Nothing was changed. `bili {name}` needs no plugin.") from None
    plan.own_files = plan.plugin.own_files(plan.site) | {SCRIPT: folders.script(name, port, plan.plugin.folder)}
    plan.own_files[STATUS_SCRIPT] = folders.status_script()
    for file in dict.fromkeys(change.file for change in changes):
        wanted = [Entry(list(c.keys), c.value, c.member, c.mark, c.shown) for c in changes if c.file == file]
        with _naming(file):
            plan.after[file], edit = edits.apply(file, plan.text(file), wanted)
            earlier = next((made for made in plan.made if made.path == file), None)
            if earlier and _is_intact(earlier, edit, plan.before[file]):
                plan.after[file], edit = plan.before[file], earlier
        missing = [str(folder) for folder in file.parents if not folder.exists()]
        edit.new_folders = missing or (earlier.new_folders if earlier else [])
        plan.edits.append(edit)
    return plan


def _is_intact(earlier: Edit, edit: Edit, text: str | None) -> bool:
    """Whether the same is wanted as before, and is still there. The user may have moved it, or added to it."""
    wanted = [[(entry.keys, entry.value) for entry in each.entries] for each in (earlier, edit)]
    tree = edits.load(edit.path, text)
    return wanted[0] == wanted[1] and all(entry.is_in(tree) for entry in earlier.entries)


def port_for(name: str) -> int:
    """Not the default port, unless the user has named it: others use that too, and an agent cannot do without this."""
    own = installed_port(plugin_for(name))
    if own and not shared_port.port() and shared_port.is_usable(own):
        return own
    loaded = config.read()
    return shared_port.choose(loaded.config.port if "port" in loaded.sources else 0)


def install(plan: Plan) -> None:
    _check_writable(plan)
    plugin, record = plan.plugin, plan.plugin.folder / folders.JOURNAL
    for name, text in plan.own_files.items():
        files.write(plugin.folder / name, text)
    folders.write_remover(plugin.folder)
    if plugin.uses_tls:
        folders.trust(plan.site, _ca_file(plan.port), plugin)
    journal.write(record, [*plan.edits, *plan.made])  # whichever is in the files, should this be cut short
    _write(plan)
    journal.write(record, plan.edits)
    shared_port.claim(plan.port, record)


def remove(plan: Plan) -> None:
    _check_writable(plan)
    _write(plan)
    shutil.rmtree(plan.plugin.folder)
    journal.remove_folders(plan.made)


def remove_recorded(record: Path) -> None:
    """A plugin in a config folder that the agent would not use from this shell."""
    with _naming(record):
        journal.undo(record)
    shutil.rmtree(record.parent)


def _ca_file(port: int) -> Path:
    if running := shared_port.proxy_on(port):
        return Path(running.ca_file)
    return ca.authority(configured_hosts()).cert_file


def _check_writable(plan: Plan) -> None:
    for file in plan.changed:
        with _naming(file):
            files.check_writable(file)


def _write(plan: Plan) -> None:
    """All of the files, or none."""
    written: list[Path] = []
    try:
        for file in plan.changed:
            with _naming(file):
                files.write(file, plan.after[file])
            written.append(file)
    except BaseException:
        for file in written:
            files.write(file, plan.before[file])
        raise


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (EditError, OSError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BiliError(f"cannot edit {file}: {cause}. No config was changed.") from error
