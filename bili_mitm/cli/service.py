"""`bili service`."""

import shlex
import time

from bili_mitm import config
from bili_mitm.cli import progress
from bili_mitm.daemon import control, shared_port
from bili_mitm.daemon.records import Record
from bili_mitm.errors import BiliError
from bili_mitm.plugins import service

START_SECONDS = 30


def install() -> None:
    manager, port = service.manager(), shared_port.choose(config.load().port)
    if (before := shared_port.proxy_on(port)) and not before.background and not manager.file.exists():
        raise BiliError(f"`bili start` is running on port {port}. Stop it first.")
    print(f"Writing {manager.file}, and running:", *(f"  {shlex.join(each)}" for each in manager.starting), sep="\n")
    with progress.working("Starting the service"):
        service.install(manager, port)
        shared_port.claim(port, manager.file)
        record = _started(port, before)
    print(f"bili is running at {record.url}, and {manager.title} starts it whenever you log in.")


def remove() -> None:
    manager = service.manager()
    if not manager.file.exists():
        print("The service is not installed.")
        return
    service.remove(manager)
    print(f"Stopped the service, and deleted {manager.file}. Plugins start the proxy when they need it.")


def _started(port: int, before: Record | None) -> Record:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        if (record := shared_port.proxy_on(port)) and record != before and not record.background:
            return record
        time.sleep(control.POLL_SECONDS)
    raise BiliError(f"the service is installed, but is not up after {START_SECONDS} s. See `bili service status`.")
