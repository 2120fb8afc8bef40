"""The plugin's script and the real proxy. A bare parent process stands in for the agent."""

import json
import os
import socket
import subprocess
import sys

import msgspec
import pytest

from bili_mitm.daemon import shared_port
from bili_mitm.daemon.launch import Launch, Network
from tests.daemon.machine import eventually

AGENT = [sys.executable, "-I", "-S", "-c", "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


@pytest.fixture
def script(machine, bili):
    machine.env["BILI_IDLE_SECONDS"] = "0"
    bili("plugin", "install", "codex", "--yes")
    from_dotenv = {"SSL_CERT_FILE": str(machine.root / ".codex/bili-plugin/ca.pem")}

    def script(role):
        # The script takes its parent for the agent, so that must have the scratch environment too.
        command = [*AGENT, "/bin/sh", machine.root / ".codex/bili-plugin/start.sh", role]
        return subprocess.Popen(command, env=from_dotenv | machine.env, cwd=machine.root, text=True, **PIPES)

    return script


def test_one_proxy_starts_for_all_comes_back_after_a_crash_and_leaves_with_the_plugin(machine, bili, script):
    with script("mcp") as server, script("start") as one, script("start") as other:
        assert one.wait() == other.wait() == 0
        print(json.dumps({"id": 1, "method": "tools/list"}), file=server.stdin, flush=True)
        assert len(json.loads(server.stdout.readline())["result"]["tools"]) == 4
        [crashed] = machine.proxies()

        crashed.process().kill()

        [proxy] = eventually(lambda: [record for record in machine.proxies() if record != crashed])
        assert proxy.port == crashed.port == shared_port.port()
    assert machine.proxies() == [proxy]
    bili("plugin", "remove", "codex", "--yes")
    eventually(lambda: not machine.proxies())


def test_after_an_upgrade_the_next_start_replaces_the_proxy(machine, script):
    script("start").communicate()
    [old] = machine.proxies()
    older = msgspec.structs.replace(old, build="older")
    (machine.data / "proxies" / f"{old.pid}.json").write_bytes(msgspec.json.encode(older))

    script("start").communicate()

    [new] = machine.proxies()
    assert new.port == old.port and new.pid != old.pid


def test_the_prompt_is_held_back_while_the_proxy_serves_an_agent_with_another_database(machine, script):
    script("start").communicate()
    [proxy] = machine.proxies()
    proxy.call("PUT", "/__bili/launches/0123", msgspec.json.encode(Launch("codex", "", os.getpid(), Network())))
    machine.env["BILI_DATABASE_URL"] = "postgresql://bili@127.0.0.1:9/team"

    with script("prompt") as hook:
        _, said = hook.communicate("{}")

    assert hook.returncode == 2 and "another BILI_DATABASE_URL" in said
    assert machine.proxies() == [proxy]


@pytest.mark.parametrize("stale", [{"HTTPS_PROXY": "http://127.0.0.1:9"}, {"SSL_CERT_FILE": ""}])
def test_codex_is_stopped_while_its_daemon_has_variables_that_cannot_reach_bili(machine, script, stale):
    machine.env |= stale

    answer, _ = script("mcp").communicate(json.dumps({"id": 1, "method": "tools/list"}))

    assert "codex app-server daemon restart" in json.loads(answer)["error"]["message"]


def test_the_prompt_is_held_back_while_another_program_has_the_port(script):
    with socket.create_server(("127.0.0.1", shared_port.port())), script("prompt") as hook:
        _, said = hook.communicate("{}")

    assert hook.returncode == 2 and "another program has port" in said


@pytest.mark.parametrize(("settings", "tools"), [("{,", 4), ('{"exclude": ["~"]}', 0), ('{"passthrough": true}', 0)])
def test_tools_are_offered_despite_a_broken_config_but_not_where_nothing_is_stored(machine, script, settings, tools):
    machine.config.write_text(settings)

    answer, _ = script("tools").communicate(json.dumps({"id": 1, "method": "tools/list"}))

    assert len(json.loads(answer)["result"]["tools"]) == tools
