"""Sessions that go on after their launcher has ended. The agent is a fake; the proxy and the supervisor are real."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from bili_mitm.daemon import control
from tests.daemon.machine import Machine, eventually, launchers_of

QUICKLY_IDLE = {"BILI_IDLE_SECONDS": "0.3"}


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        machine.use_quiet_port()
        yield machine


def folder_of(run):
    return Path(run.agent["env"].get("CLAUDE_ENV_FILE") or run.agent["env"]["BASH_ENV"]).parent


def descendant(env):
    """Runs until its input is closed."""
    return subprocess.Popen([sys.executable, "-I", "-S", "-c", "open(0).read()"], env=env, stdin=subprocess.PIPE)


def test_a_descendant_keeps_its_files_and_its_proxy_through_a_crash_until_it_ends(machine):
    run = machine.launch("gemini", env=QUICKLY_IDLE)

    with descendant(run.agent["env"]):
        run.finish()
        [crashed] = machine.proxies()
        [supervisor] = launchers_of(crashed)
        eventually(lambda: psutil.Process(supervisor).num_threads() > 1)  # it has begun to watch the proxy
        crashed.process().kill()

        [proxy] = eventually(lambda: [record for record in machine.proxies() if record != crashed])
        assert (proxy.port, launchers_of(proxy)) == (run.proxy.port, {supervisor})
        assert (folder_of(run) / "shell.sh").exists()

    eventually(lambda: not (folder_of(run).exists() or machine.proxies()))


def test_a_command_that_got_the_users_variables_back_keeps_nothing(machine):
    run = machine.launch("gemini")

    with descendant({"BILI_UNDO": run.agent["env"]["BILI_UNDO"]}):
        run.finish()

        assert not folder_of(run).exists()


def test_an_agent_whose_launcher_is_killed_keeps_its_launch(machine):
    run = machine.launch("gemini", env=QUICKLY_IDLE)
    [proxy] = machine.proxies()

    run.kill()
    run.wait()

    assert launchers_of(proxy) - {run.pid}
    run.tell("exit 0")
    eventually(lambda: not (folder_of(run).exists() or machine.proxies()))


def test_a_saved_session_starts_its_proxy_again_and_its_files_stay_until_it_is_deleted(machine):
    run = machine.launch("claude")
    (job := machine.root / ".claude/jobs/1/state.json").parent.mkdir(parents=True)
    job.write_text(json.dumps({"respawnFlags": ["--settings", str(settings := folder_of(run) / "settings.json")]}))
    run.finish()
    hook = json.loads(settings.read_text())["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]

    def reboot():
        [proxy] = machine.proxies()
        supervisors = [psutil.Process(pid) for pid in launchers_of(proxy)]
        for supervisor in supervisors:  # whichever of the two died first, the other could bring it back
            supervisor.suspend()
        control.stop(proxy)
        for supervisor in supervisors:
            supervisor.kill()

    def prompt():
        return subprocess.run(["/bin/sh", "-c", hook], env=run.agent["env"], capture_output=True, text=True)

    reboot()
    with socket.create_server(("127.0.0.1", run.proxy.port)):
        held_back = prompt()
    assert held_back.returncode == 2 and "another program has taken port" in held_back.stderr
    assert prompt().returncode == 0
    assert [proxy.port for proxy in machine.proxies()] == [run.proxy.port]

    reboot()
    machine.launch("claude").finish()
    assert settings.exists()
    job.unlink()
    machine.launch("claude").finish()
    assert not settings.exists()
