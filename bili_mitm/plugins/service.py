"""The proxy as a user service, under systemd or launchd.

The service manager holds the port and hands it to each proxy that it starts, so no other program can take it.
"""

import os
import plistlib
import re
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from pathlib import Path

from bili_mitm import paths
from bili_mitm.daemon import shared_port
from bili_mitm.daemon.launch import CA_VARIABLES
from bili_mitm.daemon.records import HOST
from bili_mitm.editing import files
from bili_mitm.errors import BiliError
from bili_mitm.plugins import folders
from launchers.plugins import SHELL

NAME = "bili-mitm"
NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_DIR", *CA_VARIABLES)

SCRIPT = """\
#!/bin/sh
# Written by `bili service install`. If bili has been uninstalled it ends without failing, after a pause,
# since each connection to the port starts it again.
{exports}
{python} -c 'import bili_mitm' 2>/dev/null || {{ sleep 10; exit 0; }}
exec {python} -m bili_mitm.proxy --service --port {port}
"""
UNIT = """\
[Unit]
Description=bili, a context-compression proxy for coding agents
ConditionPathExists={condition}
Requires={name}.socket
After={name}.socket
# Or a proxy that fails to start a few times would make systemd give the port up.
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=on-failure
RestartSec=10

[Install]
WantedBy=default.target
"""
SOCKET = """\
[Unit]
Description=The port of bili's proxy

[Socket]
ListenStream={host}:{port}
NoDelay=true
TriggerLimitIntervalSec=0

[Install]
WantedBy=sockets.target
"""
# launchd passes the socket as the standard streams. This moves it to where systemd would put it: sd_listen_fds(3).
AS_SYSTEMD = f'exec 3<&0 </dev/null >/dev/null 2>&1; LISTEN_FDS=1 exec {SHELL} "$0"'


class Manager(ABC):
    title: str
    file: Path
    files: list[Path]  # that one, and any other that defines the service
    starting: list[list[str]]  # commands, which also restart a service that runs
    stopping: list[list[str]]
    asking: list[str]

    @abstractmethod
    def definitions(self, script: Path, port: int) -> list[str]:
        """The text of each of its files."""

    def is_active(self) -> bool:
        """Whether it holds the port, and so starts the proxy for the next connection if none is running."""
        return _run(self.asking).returncode == 0

    def port(self) -> int | None:
        """The one that its files tell it to hold. The service of version 0.1.0 held none."""
        found = re.search(rf"{re.escape(HOST)}\D+(\d+)", files.read(self.files[-1]) or "")
        return int(found[1]) if found else None

    def holds(self, port: int) -> bool:
        return self.port() == port and self.is_active()


class Systemd(Manager):
    title = "systemd"

    def __init__(self) -> None:
        unit, socket, systemctl = f"{NAME}.service", f"{NAME}.socket", ["systemctl", "--user"]
        self.file = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user" / unit
        self.files = [self.file, self.file.with_name(socket)]
        self.starting = [
            [*systemctl, "daemon-reload"],
            [*systemctl, "enable", socket, unit],
            [*systemctl, "restart", unit],
        ]
        self.stopping = [[*systemctl, "disable", "--now", each] for each in (socket, unit)]
        self.asking = [*systemctl, "is-active", socket]

    def definitions(self, script: Path, port: int) -> list[str]:
        """systemd.syntax(7) and systemd.service(5) give `%`, `$` and the backslash their meanings."""
        path = str(script).replace("%", "%%")
        quoted = path.replace("\\", "\\\\").replace('"', '\\"').replace("$", "$$")
        return [
            UNIT.format(name=NAME, condition=path, command=f'{SHELL} "{quoted}"'),
            SOCKET.format(host=HOST, port=port),
        ]


class Launchd(Manager):
    title = "launchd"

    def __init__(self) -> None:
        domain = f"gui/{os.getuid()}"
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{NAME}.plist"
        self.files = [self.file]
        self.starting = [["launchctl", "bootstrap", domain, str(self.file)]]
        self.stopping = [["launchctl", "bootout", f"{domain}/{NAME}"]]
        self.asking = ["launchctl", "print", f"{domain}/{NAME}"]

    def definitions(self, script: Path, port: int) -> list[str]:
        job = {
            "Label": NAME,
            "ProgramArguments": [SHELL, "-c", AS_SYSTEMD, str(script)],
            "Sockets": {"Listener": {"SockNodeName": HOST, "SockServiceName": str(port)}},
            "inetdCompatibility": {"Wait": True},
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "ProcessType": "Interactive",  # or launchd throttles it
        }
        return [plistlib.dumps(job).decode()]


def manager() -> Manager:
    return Launchd() if sys.platform == "darwin" else Systemd()


def script_file() -> Path:
    return paths.data_dir() / "service.sh"


def script(port: int) -> str:
    """A service has no shell's environment. The script is private, since a URL may hold a password."""
    network = {name: value for name, value in os.environ.items() if name.upper() in (*NETWORK, "BILI_DATABASE_URL")}
    exports = folders.exports(network | folders.own_variables())
    return SCRIPT.format(exports=exports, python=shlex.join(folders.PYTHON), port=port)


def install(service: Manager, port: int) -> None:
    """Raises BiliError, and then leaves nothing."""
    if service.file.exists():
        _stop(service)
    files.write(script_file(), script(port))
    for file, text in zip(service.files, service.definitions(script_file(), port), strict=True):
        files.write(file, text)
    with shared_port.vacated(port):
        for command in service.starting:
            if (done := _run(command)).returncode:
                remove(service)
                cause = done.stderr.strip().rstrip(".") or f"status {done.returncode}"
                raise BiliError(f"`{shlex.join(command)}` failed: {cause}. No service is installed.")
    shared_port.claim(port, service.file, held=True)


def remove(service: Manager) -> None:
    _stop(service)
    for file in (*service.files, script_file()):
        file.unlink(missing_ok=True)


def _stop(service: Manager) -> None:
    for command in service.stopping:
        _run(command)  # it fails if the service is not loaded, which is what is wanted


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        return subprocess.CompletedProcess(command, 127, "", f"there is no {command[0]} on PATH")
