"""A user's machine with bili, the real background proxy, and a fake in place of each agent."""

import json
import os
import random
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bili_mitm.daemon import control, records
from launchers import AGENTS

BILI = str(Path(sys.executable).with_name("bili"))
FAKE_AGENT = Path(__file__).with_name("fake_agent.py")


def eventually(condition):
    """Waits until the condition gives something true, and returns that. The limit only ends a test that has failed."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "still false after a minute"
        time.sleep(0.02)
    return result


def quiet_port():
    """A free port that neither the system nor a plugin hands out, so that it stays free while its proxy is down."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", random.randrange(10_000, 20_000))) as probe:
            return probe.getsockname()[1]


class Run(subprocess.Popen):
    """One `bili AGENT`."""

    def started(self):
        self.agent = self.event()
        self.proxy = urlsplit(self.agent["env"].get("HTTPS_PROXY", ""))
        return self

    def event(self):
        line = self.stdout.readline()
        assert line, self.stderr.read()
        return json.loads(line)

    def tell(self, line):
        self.stdin.write(f"{line}\n")
        self.stdin.flush()

    def finish(self):
        """What bili printed. It returns only once no process holds the pipes."""
        return self.communicate(timeout=60)[1]


class Machine:
    def __init__(self, root):
        self.root, self.data, self.config = root, root / "data", root / "config.json"
        self.config.write_text('{"port": 0}')
        (root / "bin").mkdir()
        for name in (*AGENTS, "other"):
            self.install(name, f'exec {shlex.join([sys.executable, "-I", "-S", str(FAKE_AGENT)])} "$@"')
        self.env = {
            "HOME": str(root),
            "PATH": str(root / "bin"),
            "BILI_DATA_DIR": str(self.data),
            "BILI_CONFIG_FILE": str(self.config),
            "BILI_OFFLINE": "1",
        }
        self._runs = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for run in self._runs:
            with run, suppress(ProcessLookupError):
                if run.poll() is None:
                    os.killpg(run.pid, signal.SIGKILL)
        for record in self.proxies():
            control.stop(record)

    def install(self, name, script):
        (self.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.root / "bin" / name).chmod(0o755)

    def use_quiet_port(self):
        self.config.write_text(json.dumps({"port": quiet_port()}))

    def skip_subscription_notices(self):
        self.data.mkdir(mode=0o700)
        for name in AGENTS:
            (self.data / f"subscription.{name}.noticed").touch(mode=0o600)

    def start(self, *args, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = self.env | (env or {})
        run = Run([BILI, *args], cwd=self.root, env=env, text=True, start_new_session=True, **pipes, **options)
        self._runs.append(run)
        return run

    def launch(self, *args, **options):
        return self.start(*args, **options).started()

    def proxies(self):
        """Once none is starting."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BILI_DATA_DIR", str(self.data))
            eventually(_none_is_starting)
            return records.running()


def _none_is_starting():
    with control.turn_to_start() as turn:
        return turn is not None


def launchers_of(record):
    return {launch["pid"] for launch in json.loads(record.call("GET", "/__bili/launches"))}
