"""`bili service`, with stand-ins for systemctl and launchctl that run the real proxy."""

import json
import shutil
import socket
import subprocess
import sys

import pytest

from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import shared_port
from bili_mitm.errors import BiliError
from bili_mitm.plugins import service
from tests.daemon.machine import eventually


@pytest.fixture
def manager(request, machine, monkeypatch):
    manager = request.param()
    monkeypatch.setattr(service, "manager", lambda: manager)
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

    bili("stop")
    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", proxy.port))
    proxy = shared_port.ensure(proxy.port, opened_hosts())
    assert not proxy.background

    bili("service", "remove")

    eventually(lambda: not proxy.process())
    assert not any(file.exists() for file in manager.files) and "not installed" in bili("service", "status")


def test_the_service_keeps_the_database_that_it_was_installed_with(tmp_path, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("BILI_DATABASE_URL", "postgresql://bili:s3cr3t@db/bili")

    assert "BILI_DATABASE_URL=postgresql://bili:s3cr3t@db/bili" in service.script(8787)


def test_a_manager_that_refuses_leaves_nothing_behind(machine, bili, monkeypatch):
    monkeypatch.setattr(service, "manager", service.Systemd)
    machine.install("systemctl", "echo 'Failed to connect to bus' >&2; exit 1")

    with pytest.raises(BiliError, match="Failed to connect to bus"):
        bili("service", "install")

    assert not service.Systemd().file.exists() and not service.script_file().exists()


def test_gemini_gets_no_plugin_where_no_service_can_hold_the_port(machine, bili):
    machine.install(service.manager().asking[0], "echo 'Failed to connect to bus' >&2; exit 1")

    with pytest.raises(BiliError, match=r"connect to bus.* plugin was not installed: `bili gemini`"):
        bili("plugin", "install", "gemini", "--yes")

    assert not (machine.root / ".gemini").exists()


def test_geminis_plugin_brings_the_service_which_then_stays_until_the_plugin_has_gone(machine, bili):
    bili("plugin", "install", "gemini", "--yes")

    assert service.manager().holds(shared_port.port())
    with pytest.raises(BiliError, match="`bili plugin remove gemini` first"):
        bili("service", "remove")
    service.remove(service.manager())
    assert "is sent Gemini CLI's key or login" in bili("plugin", "list")


ANALYZE = shutil.which("systemd-analyze")


@pytest.mark.skipif(not ANALYZE or sys.platform != "linux", reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(machine):
    manager = service.Systemd()
    units = [machine.root.parent / file.name for file in manager.files]
    for unit, text in zip(units, manager.definitions(service.script_file(), 20_000), strict=True):
        unit.write_text(text)

    done = subprocess.run([ANALYZE, "verify", *units], env=machine.env, capture_output=True, text=True)

    assert done.returncode == 0 and service.NAME not in done.stderr
