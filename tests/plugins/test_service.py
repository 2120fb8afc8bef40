"""`bili service`, with stand-ins for systemctl and launchctl that run the real proxy."""

import json
import plistlib
import shlex
import shutil
import subprocess
import sys

import pytest

from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import shared_port
from bili_mitm.errors import BiliError
from bili_mitm.plugins import service
from tests.daemon.machine import eventually

STAND_IN = """\
case "$*" in
    *restart*|bootstrap*)
        /usr/bin/env -i HOME="$HOME" /bin/sh {script} </dev/null >/dev/null 2>&1 & echo $! > "$HOME/pid";;
    *disable*|bootout*) read pid < "$HOME/pid" && kill "$pid";;
    *is-active*|print*) read pid < "$HOME/pid" && kill -0 "$pid" && echo "state = running";;
esac"""


@pytest.fixture
def manager(request, machine, monkeypatch):
    manager = request.param()
    monkeypatch.setattr(service, "manager", lambda: manager)
    machine.install(manager.asking[0], STAND_IN.format(script=shlex.quote(str(service.script_file()))))
    return manager


@pytest.mark.parametrize("manager", [service.Systemd, service.Launchd], indirect=True)
def test_the_service_takes_over_from_the_proxy_that_a_plugin_started(machine, bili, manager):
    machine.env["HTTPS_PROXY"] = "http://me:s3cr3t@127.0.0.1:9"
    bili("plugin", "install", "codex", "--yes")
    on_demand = shared_port.ensure(shared_port.port(), opened_hosts())

    said = bili("service", "install")

    [proxy] = machine.proxies()
    assert proxy.port == on_demand.port and not proxy.background
    assert proxy.process().environ()["HTTPS_PROXY"] == machine.env["HTTPS_PROXY"]
    assert "s3cr3t" not in said + manager.file.read_text()
    status = json.loads(bili("service", "status", "--json"))
    assert (status["installed"], status["port"], status["problems"]) == (True, proxy.port, [])

    bili("service", "remove")

    eventually(lambda: not proxy.process())
    assert not manager.file.exists() and "not installed" in bili("service", "status")


def test_a_manager_that_refuses_leaves_nothing_behind(machine, bili, monkeypatch):
    monkeypatch.setattr(service, "manager", service.Systemd)
    machine.install("systemctl", "echo 'Failed to connect to bus' >&2; exit 1")

    with pytest.raises(BiliError, match="Failed to connect to bus"):
        bili("service", "install")

    assert not service.Systemd().file.exists() and not service.script_file().exists()


def test_launchd_gets_the_script_as_one_argument(machine):
    job = plistlib.loads(service.Launchd().definition(service.script_file()).encode())

    assert job["ProgramArguments"] == ["/bin/sh", str(machine.data / "service.sh")]


ANALYZE = shutil.which("systemd-analyze")


@pytest.mark.skipif(not ANALYZE or sys.platform != "linux", reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(machine):
    (unit := machine.root.parent / "bili-mitm.service").write_text(service.Systemd().definition(service.script_file()))

    done = subprocess.run([ANALYZE, "verify", unit], env=machine.env, capture_output=True, text=True)

    assert done.returncode == 0 and unit.name not in done.stderr
