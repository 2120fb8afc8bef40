"""Stands in for systemctl and launchctl: holds the service's port, and starts the real service as they would."""

import os
import plistlib
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HOME, DATA = map(Path, sys.argv[1:3])
PID = HOME / "manager.pid"


def hold(listener, command, env):
    """Starts the service now, and again for each connection that finds none."""
    while True:
        streams = {"stdin": listener, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(command, env={"HOME": str(HOME), **env}, **streams)
        select.select([listener], [], [])


def start(port, command, env):
    listener = socket.create_server(("127.0.0.1", port))
    if pid := os.fork():
        PID.write_text(str(pid))
        return
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    hold(listener, command, env)


def main(words):
    if "restart" in words:
        unit = (HOME / ".config/systemd/user/bili-mitm.socket").read_text()
        command = ["/bin/sh", "-c", 'exec /bin/sh "$0" 3<&0 </dev/null', DATA / "service.sh"]
        start(int(re.search(r"ListenStream=127.0.0.1:(\d+)", unit)[1]), command, {"LISTEN_FDS": "1"})
    elif "bootstrap" in words:
        job = plistlib.loads(Path(words[-1]).read_bytes())
        start(int(job["Sockets"]["Listener"]["SockServiceName"]), job["ProgramArguments"], {})
    elif {"disable", "bootout"} & set(words) and PID.exists():
        with suppress(ProcessLookupError):
            os.killpg(int(PID.read_text()), signal.SIGTERM)
        PID.unlink()
    elif {"is-active", "print"} & set(words):
        sys.exit(not PID.exists())


if __name__ == "__main__":
    main(sys.argv[3:])
