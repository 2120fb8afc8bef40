"""`bili uninstall`: takes out all that bili has put on this machine, and the data if the user agrees to that too."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import typer

from bili_mitm import paths
from bili_mitm.cli import ca_changes, proxies, terminal
from bili_mitm.cli.consent import ask, show
from bili_mitm.daemon import ca, records, shared_port, state
from bili_mitm.errors import BiliError
from bili_mitm.location import database_url
from bili_mitm.plugins import folders, plans, service
from launchers.plugins import PLUGINS

# BILI_DATA_DIR may name a folder that holds the user's own files too, so only these are deleted from it.
DATA = (
    *("archive.sqlite3*", "damaged-*", "reserve", "tokens", "certs", "launches", "proxies", "vocabulary"),
    *("bili.log*", "start.log", "start.lock", "*.noticed", "*-noticed", shared_port.FILE, "service.sh"),
    *("quota.json*", "database-has-tokens"),
)


class Step(NamedTuple):
    what: str
    run: Callable[[], None]


def run(*, agreed: bool, data: bool | None, dry_run: bool) -> None:
    """With `data` None the user is asked, unless they have agreed in advance: that never covers the data."""
    if not dry_run and (agents := _running_agents()):
        raise BiliError(
            f"this would cut off {terminal.count(agents, 'running agent')}, which `bili status` lists. End them first."
        )
    steps, shared = list(_steps()), bool(database_url())
    show(*(f"- {step.what}" for step in steps), *([f"- Delete the data in {paths.data_dir()}"] if data else []))
    if dry_run:
        return
    if steps or data:
        ask("Uninstall?", agreed=agreed, otherwise="nothing was changed")
    _carry_out(steps)
    if data is None and not agreed and sys.stdin.isatty():
        what = "bili's data" if shared else "every conversation, and bili's other data"
        data = typer.confirm(f"Also delete {what} in {paths.data_dir()}?")
    if data:
        _delete_data()
    elif shared:
        show(f"bili's data stays in {paths.data_dir()}. `bili uninstall --data` deletes it.")
    else:
        show(f"Your conversations stay in {paths.data_dir()}. `bili uninstall --data` deletes them.")
    if shared:
        show("The conversations in BILI_DATABASE_URL stay, for other proxies. To delete them, drop that database.")
    if paths.config_file().exists():
        show(f"Your config file stays: {paths.config_file()}")
    show(
        "bili is out of your agents, services and trust stores. Take any `bili env` out of your shell's start-up "
        "files, and remove the program with the tool that installed it, as in `pipx uninstall bili-mitm`."
    )


def _running_agents() -> int:
    count = 0
    for record in records.running():
        with suppress(records.ProxyError):  # a proxy that hangs serves none
            count += sum(bool(launch.agent) for launch in state.launches(record))
    return count


def _steps() -> Iterator[Step]:
    plugins = {name: plans.plugin_for(name) for name in PLUGINS}
    here = {name: plugin for name, plugin in plugins.items() if plugin.folder.exists() or plugin.is_in_config()}
    for name, plugin in here.items():
        yield Step(f"Remove the plugin in {plugin.home}", partial(_remove_plugin, name))
    known = {plugin.folder.resolve() for plugin in here.values()}
    for journal in shared_port.holders():  # as under another CLAUDE_CONFIG_DIR or CODEX_HOME
        if journal.name == folders.JOURNAL and journal.parent.resolve() not in known:
            yield Step(f"Remove the plugin in {journal.parents[1]}", partial(plans.remove_recorded, journal))
    if (manager := service.manager()).file.exists():
        yield Step(f"Remove the service from {manager.title}", partial(service.remove, manager))
    if records.running():
        yield Step("Stop the proxy", proxies.stop)
    if any(ca.folder().glob("ca-*")):
        yield Step("Take bili's CA out of any trust store that holds it, with sudo where that is needed", _untrust)


def _remove_plugin(name: str) -> None:
    plans.remove(plans.removal(name))


def _untrust() -> None:
    ca_changes.uninstall((), strangers=False, agreed=True, dry_run=False)


def _carry_out(steps: list[Step]) -> None:
    """It stops at a failure, since a plugin that is left needs the service, and a CA is known by its files."""
    for step in steps:
        try:
            step.run()
        except (BiliError, OSError) as error:
            raise BiliError(f"{str(error).rstrip('.')}. Then run `bili uninstall` again, for the rest.") from error


def _delete_data() -> None:
    folder = paths.data_dir()
    is_own = not os.environ.get("BILI_DATA_DIR")
    for path in [path for pattern in (["*"] if is_own else DATA) for path in folder.glob(pattern)]:
        _delete(path)
    with suppress(OSError):
        folder.rmdir()
    left = ", ".join(sorted(path.name for path in folder.glob("*")))
    show(f"Deleted bili's data in {folder}." + (f" Left what bili does not know as its own: {left}" if left else ""))


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
