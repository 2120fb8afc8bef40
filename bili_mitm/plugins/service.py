"""The proxy as a user service, under systemd or launchd."""

import os
import plistlib
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from bili_mitm import paths
from bili_mitm.daemon.launch import CA_VARIABLES
from bili_mitm.editing import files
from bili_mitm.errors import BiliError
from bili_mitm.plugins import folders
from launchers.plugins import SHELL

NAME = "bili-mitm"
NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_DIR", *CA_VARIABLES)

SCRIPT = """\
#!/bin/sh
# Written by `bili service install`. If bili has been uninstalled it ends without failing, and is not started again.
{exports}
{python} -c 'import bili_mitm' 2>/dev/null || exit 0
exec {python} -m bili_mitm.proxy --service --port {port}
"""
UNIT = """\
[Unit]
Description=bili, a context-compression proxy for coding agents
ConditionPathExists={condition}

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=10

[Install]
WantedBy=default.target
"""


class Manager(ABC):
    title: str
    file: Path
    starting: list[list[str]]  # commands, which also restart a service that runs
    stopping: list[list[str]]
    asking: list[str]

    @abstractmethod
    def definition(self, script: Path) -> str: ...

    @abstractmethod
    def is_running(self) -> bool: ...


class Systemd(Manager):
    title = "systemd"

    def __init__(self) -> None:
        unit, systemctl = f"{NAME}.service", ["systemctl", "--user"]
        self.file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user" / unit
        self.starting = [[*systemctl, "daemon-reload"], [*systemctl, "enable", unit], [*systemctl, "restart", unit]]
        self.stopping = [[*systemctl, "disable", "--now", unit]]
        self.asking = [*systemctl, "is-active", unit]

    def definition(self, script: Path) -> str:
        """systemd.syntax(7) and systemd.service(5) give `%`, `$` and the backslash their meanings."""
        path = str(script).replace("%", "%%")
        quoted = path.replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$")
        return UNIT.format(condition=path, command=f'{SHELL} "{quoted}"')

    def is_running(self) -> bool:
        return _run(self.asking).returncode == 0


class Launchd(Manager):
    title = "launchd"

    def __init__(self) -> None:
        domain = f"gui/{os.getuid()}"
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{NAME}.plist"
        self.starting = [["launchctl", "bootstrap", domain, str(self.file)]]
        self.stopping = [["launchctl", "bootout", f"{domain}/{NAME}"]]
        self.asking = ["launchctl", "print", f"{domain}/{NAME}"]

    def definition(self, script: Path) -> str:
        job = {
            "Label": NAME,
            "ProgramArguments": [SHELL, str(script)],
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # or launchd throttles it
        }
        return plistlib.dumps(job).decode()

    def is_running(self) -> bool:
        return "state = running" in _run(self.asking).stdout


def manager() -> Manager:
    return Launchd() if sys.platform == "darwin" else Systemd()


def script_file() -> Path:
    return paths.data_dir() / "service.sh"


def script(port: int) -> str:
    """A service has no shell's environment. The script is private, since a proxy's URL may hold a password."""
    network = {name: value for name, value in os.environ.items() if name.upper() in NETWORK}
    exports = folders.exports(network | folders.own_variables())
    return SCRIPT.format(exports=exports, python=shlex.join(folders.PYTHON), port=port)


def install(service: Manager, port: int) -> None:
    """Raises BiliError, and then leaves nothing."""
    if service.file.exists():
        _stop(service)
    files.write(script_file(), script(port))
    files.write(service.file, service.definition(script_file()))
    for command in service.starting:
        if (done := _run(command)).returncode:
            remove(service)
            cause = done.stderr.strip().rstrip(".") or f"status {done.returncode}"
            raise BiliError(f"`{shlex.join(command)}` failed: {cause}. No service is installed; plugins need none.")


def remove(service: Manager) -> None:
    _stop(service)
    service.file.unlink(missing_ok=True)
    script_file().unlink(missing_ok=True)


def _stop(service: Manager) -> None:
    for command in service.stopping:
        _run(command)  # it fails if the service is not loaded, which is what is wanted


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"there is no {command[0]} on PATH")
