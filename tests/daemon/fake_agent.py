"""Stands in for an agent: reports how it was started and each signal that it gets, and obeys lines on stdin."""

import json
import os
import select
import signal
import sys
from pathlib import Path


def report(event):
    os.write(1, json.dumps(event).encode() + b"\n")


def read_line():
    """Python runs no handler for a signal that comes just before a blocking call, until that call returns."""
    line = b""
    while not line.endswith(b"\n"):
        if select.select([0], [], [], 0.2)[0]:
            if not (byte := os.read(0, 1)):
                break
            line += byte
    return line.decode()


for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGWINCH"):
    signal.signal(getattr(signal, name), lambda *_, name=name: report(name))
blocked = list(signal.pthread_sigmask(signal.SIG_BLOCK, []))
report({"args": sys.argv[1:], "env": dict(os.environ), "pid": os.getpid(), "cwd": str(Path.cwd()), "blocked": blocked})

while line := read_line():
    match line.split():
        case ["ping"]:
            report("pong")
        case ["exit", code]:
            sys.exit(int(code))
        case ["suspend"]:  # what the real agents do on Ctrl-Z, which is only a key to a raw terminal
            os.killpg(0, signal.SIGTSTP)
        case ["raise", name]:
            if name != "SIGKILL":
                signal.signal(getattr(signal, name), signal.SIG_DFL)
            signal.raise_signal(getattr(signal, name))
