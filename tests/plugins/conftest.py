import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from bili_mitm.cli.app import app
from bili_mitm.errors import BiliError
from tests.daemon.machine import Machine


@contextmanager
def service_manager(folder, env):
    """Puts stand-ins for systemctl and launchctl in a folder, and at the end stops what they have started."""
    command = [
        sys.executable,
        "-I",
        "-S",
        str(Path(__file__).with_name("manager.py")),
        env["HOME"],
        env["BILI_DATA_DIR"],
    ]
    for name in ("systemctl", "launchctl"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / name).chmod(0o755)
    try:
        yield
    finally:
        subprocess.run([*command, "disable"], check=True)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Its home folder's name needs quoting everywhere, and its environment is this process's."""
    (root := tmp_path / "a b$c%").mkdir()
    with Machine(root) as machine, service_manager(root / "bin", machine.env):
        monkeypatch.setattr(os, "environ", machine.env)
        yield machine


@pytest.fixture
def bili(machine):
    """Runs a command in this process. Returns what it printed, or raises BiliError."""

    def bili(*arguments):
        result = CliRunner().invoke(app, arguments)
        if isinstance(result.exception, BiliError) or result.exit_code:
            raise result.exception
        return result.output

    return bili
