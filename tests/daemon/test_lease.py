import json
import os
import socket

import msgspec
import pytest

from bili_mitm.config import Config
from bili_mitm.config.hosts import opened_hosts
from bili_mitm.daemon import control
from bili_mitm.daemon.launch import Launch, Network
from bili_mitm.daemon.lease import Lease, running_proxy
from bili_mitm.daemon.records import ProxyError, Record
from tests.daemon.machine import Machine, eventually, launchers_of, quiet_port

LAUNCH = Launch("gemini", "/", os.getpid(), Network())


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


@pytest.fixture
def lease(machine, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(machine.env))
    lease = Lease(LAUNCH, quiet_port(), opened_hosts())
    lease.ready()
    return lease


def rewrite(machine, record, **changes):
    file = machine.data / "proxies" / f"{record.pid}.json"
    file.write_bytes(msgspec.json.encode(msgspec.structs.replace(record, **changes)))


def test_ten_launches_at_once_share_one_proxy_that_outlives_the_first(machine):
    runs = [run.started() for run in [machine.start("gemini") for _ in range(10)]]
    [proxy] = machine.proxies()

    runs[0].finish()

    assert {run.proxy.port for run in runs} == {proxy.port}
    assert launchers_of(proxy) == {run.pid for run in runs[1:]}


def test_the_proxy_holds_nothing_of_the_launch_that_started_it(machine):
    reading, writing = os.pipe()
    run = machine.launch("gemini", env={"BILI_DATA_DIR": "data", "BILI_CONFIG_FILE": "config.json"}, pass_fds=[writing])
    os.close(writing)
    run.finish()

    [proxy] = machine.proxies()
    assert os.getsid(proxy.pid) == proxy.pid
    assert proxy.process().cwd() == "/"
    with os.fdopen(reading) as pipe:
        assert pipe.read() == ""


def test_a_taken_port_and_a_crashed_proxy_do_not_stop_a_launch(machine):
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        machine.config.write_text(json.dumps({"port": taken}))
        machine.launch("gemini").finish()
        [crashed] = machine.proxies()
        crashed.process().kill()

        run = machine.launch("gemini")

    [proxy] = machine.proxies()
    assert run.proxy.port == proxy.port != taken
    assert proxy.pid != crashed.pid


def test_a_proxy_that_has_closed_its_port_but_not_yet_exited_is_passed_over(machine):
    machine.launch("gemini").finish()
    [leaving] = machine.proxies()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        rewrite(machine, leaving, port=closed.getsockname()[1])

        run = machine.launch("gemini")

    assert launchers_of(machine.proxies()[0]) == {run.pid}


def test_after_an_upgrade_the_old_proxy_serves_its_launch_and_then_leaves(machine):
    earlier = machine.launch("gemini", env={"BILI_IDLE_SECONDS": "1"})
    [old] = machine.proxies()
    rewrite(machine, old, build="older")

    later = machine.launch("gemini")

    assert later.proxy.port != old.port
    assert launchers_of(old) == {earlier.pid}
    earlier.finish()
    eventually(lambda: [proxy.port for proxy in machine.proxies()] == [later.proxy.port])


def test_a_proxy_that_dies_under_two_agents_comes_back_once_on_the_same_port(machine):
    machine.use_quiet_port()
    runs = [machine.launch("gemini"), machine.launch("claude")]
    [dead] = machine.proxies()

    dead.process().kill()

    [proxy] = eventually(lambda: [record for record in machine.proxies() if record.pid != dead.pid])
    eventually(lambda: launchers_of(proxy) == {run.pid for run in runs})
    assert proxy.port == dead.port
    for run in runs:
        assert "was restarted" in run.finish()
    proxy.process().terminate()
    eventually(lambda: not proxy.process())


def test_the_user_hears_when_the_proxy_cannot_get_its_port_back(lease):
    control.stop(lease.ready())

    with socket.create_server(("127.0.0.1", lease.port)):
        lease.watch(give_up=pytest.fail)
        eventually(lambda: lease.problems)

    with pytest.raises(ProxyError, match=f"no figures .* another program has taken port {lease.port}"):
        lease.release()


def test_a_suspended_starter_does_not_keep_others_from_the_proxy(machine, lease):
    with control.turn_to_start() as our_turn:
        assert our_turn
        assert machine.launch("gemini").proxy.port == lease.port


@pytest.mark.parametrize(("background", "config"), [(True, Config()), (False, None)])
def test_without_a_config_file_only_a_foreground_proxys_settings_apply(machine, lease, monkeypatch, background, config):
    rewrite(machine, lease.ready(), background=background)
    sent, call = [], Record.call

    def noting(record, method, path, body=None, **options):
        sent.append(body)
        return call(record, method, path, body, **options)

    monkeypatch.setattr(Record, "call", noting)

    Lease(LAUNCH, 0, opened_hosts())

    assert msgspec.json.decode(sent[-1], type=Launch).config == config


def test_without_a_place_for_the_ca_the_agent_does_not_run(machine):
    machine.data.mkdir()
    (machine.data / "certs").touch()

    run = machine.start("gemini")
    output, errors = run.communicate()

    assert (run.returncode, output) == (1, "")
    assert errors.startswith("bili: the proxy could not start: cannot keep the CA in")
    assert errors.count("\n") == 1


def test_a_launch_with_other_domains_gets_a_proxy_that_opens_them(machine):
    plain = machine.launch("gemini")
    machine.proxies()
    machine.config.write_text(json.dumps({"port": 0, "mitm": {"domains": ["gateway.example.com"]}}))

    wider = machine.launch("gemini")

    [proxy] = [record for record in machine.proxies() if record.port == wider.proxy.port != plain.proxy.port]
    assert "gateway.example.com" in json.loads(proxy.call("GET", "/__bili/health"))["upstreams"]


def test_a_command_gets_the_running_proxy(machine, lease):
    assert running_proxy(0, opened_hosts()) == lease.ready()
