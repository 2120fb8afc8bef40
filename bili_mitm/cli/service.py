"""`bili service`."""

import shlex
import time

from bili_mitm import config
from bili_mitm.cli import progress, subscription
from bili_mitm.daemon import control, shared_port
from bili_mitm.daemon.records import Record
from bili_mitm.errors import BiliError
from bili_mitm.plugins import plans, service
from launchers.plugins import PLUGINS

START_SECONDS = 30


def install() -> None:
    print(*steps(service.manager()), sep="\n")
    start(shared_port.choose(config.load().port))
    subscription.say_once()


def start(port: int) -> None:
    manager = service.manager()
    if (before := shared_port.proxy_on(port)) and not before.background and not manager.file.exists():
        raise BiliError(f"`bili start` is running on port {port}. Stop it first.")
    with progress.working("Starting the service"):
        service.install(manager, port)
        record = _started(port, before)
    print(f"bili is running at {record.url}, and {manager.title} starts it whenever you log in.")


def steps(manager: service.Manager) -> list[str]:
    written = " and ".join(map(str, manager.files))
    return [f"The service is {written}, started by:", *(f"  {shlex.join(each)}" for each in manager.starting)]


def remove() -> None:
    manager = service.manager()
    if not manager.file.exists():
        print("The service is not installed.")
        return
    for name, kind in PLUGINS.items():
        if not kind.uses_tls and manager.port() and plans.installed_port(plans.plugin_for(name)):
            raise BiliError(
                f"without the service, any program could take bili's port and be sent {kind.kind.title}'s key. "
                f"Run `bili plugin remove {name}` first."
            )
    service.remove(manager)
    print(f"Stopped the service, and deleted {manager.file}. Plugins start the proxy when they need it.")


def _started(port: int, before: Record | None) -> Record:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        if (record := shared_port.proxy_on(port)) and record != before and not record.background:
            return record
        time.sleep(control.POLL_SECONDS)
    raise BiliError(f"the service is installed, but is not up after {START_SECONDS} s. See `bili service status`.")
