"""What passes between the user and a launched agent. The agent is a fake; the proxy is real."""

import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.daemon.machine import eventually


def test_arguments_folder_and_environment_reach_the_agent_as_given(machine):
    args = ["-p", "two words", "", "--", "--help", "-x=é"]

    agent = machine.launch("gemini", *args, env={"MINE": "kept"}).agent

    assert agent["args"] == args
    assert Path(agent["cwd"]) == machine.root.resolve()
    assert agent["env"]["MINE"] == "kept"
    assert agent["blocked"] == []


def test_an_inherited_descriptor_reaches_the_agent(machine):
    reading, writing = os.pipe()
    os.write(writing, b"through\n")
    machine.install("codex", f"read line </dev/fd/{reading}; echo $line")

    output, _ = machine.start("codex", pass_fds=[reading]).communicate()

    os.close(reading)
    os.close(writing)
    assert output == "through\n"


@pytest.mark.parametrize("name", ["claude", "gemini"])
@pytest.mark.parametrize("args", [["--version"], ["--help"], ["mcp", "list"]])
def test_help_and_housekeeping_run_untouched_and_without_a_word(machine, name, args):
    run = machine.launch(name, *args)

    assert run.agent["args"] == args
    assert "HTTPS_PROXY" not in run.agent["env"]
    assert run.finish() == ""


@pytest.mark.parametrize(
    ("order", "status"),
    [("exit 0", 0), ("exit 7", 7), ("raise SIGINT", -2), ("raise SIGKILL", -9), ("raise SIGPIPE", -13)],
)
def test_bili_ends_as_the_agent_did_after_one_line(machine, order, status):
    run = machine.launch("gemini")

    run.tell(order)

    [line] = run.finish().splitlines()
    assert line.startswith("bili: no model request came through")
    assert run.returncode == status


def test_the_subscription_notice_comes_once_before_the_agent_starts_unless_nothing_is_changed(machine, tmp_path):
    (machine.data / "subscription.claude.noticed").unlink()
    (program := tmp_path / "claude").write_text("#!/bin/sh\necho started >&2\n")
    program.chmod(0o755)

    runs = (machine.start(*words, "claude", env={"PATH": str(tmp_path)}) for words in (["--passthrough"], [], []))
    observed, first, second = (run.finish() for run in runs)

    notice = first.partition("started")[0]
    assert "billing block" in notice and "terms is unknown" in notice and "`bili --passthrough claude`" in notice
    assert "subscription" not in observed + second


def test_a_closed_stderr_does_not_change_the_exit_status(machine):
    run = machine.launch("gemini")
    run.stderr.close()

    run.tell("exit 7")

    assert run.wait() == 7


def test_each_signal_sent_to_bili_reaches_the_agent_once(machine):
    run = machine.launch("gemini")

    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGWINCH"):
        run.send_signal(getattr(signal, name))
        assert run.event() == name
    run.tell("ping")

    assert run.event() == "pong"


def test_no_secret_is_on_a_command_line_and_the_private_files_go_with_the_run(machine):
    run = machine.launch("claude", "--settings", '{"env": {"ANTHROPIC_API_KEY": "hunter2"}}')
    settings = Path(run.agent["args"][0].removeprefix("--settings="))

    command_lines = " ".join([*run.agent["args"], *machine.proxies()[0].process().cmdline()])
    for secret in ("hunter2", run.proxy.password, machine.proxies()[0].secret):
        assert secret not in command_lines
    assert json.loads(settings.read_text())["env"]["ANTHROPIC_API_KEY"] == "hunter2"
    assert {file.stat().st_mode & 0o077 for file in (settings.parent, *settings.parent.iterdir())} == {0}
    run.finish()
    assert not settings.parent.exists()


def test_the_files_of_a_killed_launcher_go_with_the_next_launch(machine):
    run = machine.launch("claude")
    folder = Path(run.agent["env"]["CLAUDE_ENV_FILE"]).parent
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert folder.exists()

    machine.launch("claude").finish()

    eventually(lambda: not folder.exists())


def test_a_bili_inside_an_agent_starts_from_the_users_own_variables(machine):
    own = {"HTTPS_PROXY": "http://127.0.0.1:9", "GOOGLE_GEMINI_BASE_URL": "https://gateway.test"}
    outer = machine.launch("gemini", env=own)

    inner = machine.launch("gemini", env=outer.agent["env"])

    prefix = f"http://127.0.0.1:{inner.proxy.port}/bili/~{inner.proxy.password}/"
    assert inner.agent["env"]["GOOGLE_GEMINI_BASE_URL"] == f"{prefix}https://gateway.test"
    assert machine.launch("gemini", "--version", env=inner.agent["env"]).agent["env"].items() >= own.items()


def test_the_users_ca_is_trusted_beside_bilis_and_a_missing_one_is_left_out(machine):
    (machine.root / "own.pem").write_text("the user's CA\n")

    with_own = machine.launch("gemini", env={"NODE_EXTRA_CA_CERTS": "own.pem"}).agent["env"]["NODE_EXTRA_CA_CERTS"]
    missing = machine.launch("gemini", env={"NODE_EXTRA_CA_CERTS": "gone.pem"}).agent["env"]["NODE_EXTRA_CA_CERTS"]

    assert Path(with_own).read_text() == Path(missing).read_text() + "the user's CA\n"


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"PATH": "/nowhere"}, "npm install -g @google/gemini-cli"),
        ({"BILI_CONFIG_FILE": "gone.json"}, "cannot use the config file"),
        ({"BILI_DATA_DIR": "config.json/data"}, "config.json/data"),
    ],
)
def test_a_fault_that_the_user_can_mend_is_one_line(machine, env, message):
    run = machine.start("gemini", env=env)

    [line] = run.finish().splitlines()

    assert line.startswith("bili: ")
    assert message in line
    assert run.returncode == 1


@pytest.mark.parametrize("words", [["claude"], ["run", "--", "other"], ["opencode", "secret/src"]])
def test_in_an_excluded_project_the_agent_runs_untouched(machine, tmp_path, words):
    excluded = machine.root / "secret" if "opencode" in words else machine.root
    (file := tmp_path / "config.json").write_text(json.dumps({"exclude": [str(excluded)]}))

    run = machine.launch(*words, env={"BILI_CONFIG_FILE": str(file)})

    assert "HTTPS_PROXY" not in run.agent["env"]
    assert f"the config excludes {excluded}" in run.finish()


def test_a_launch_says_that_it_does_not_use_the_chosen_tenants_archive(machine):
    assert "goes into your own archive" in machine.launch("claude", env={"BILI_TENANT": "ann"}).finish()


@pytest.mark.parametrize("is_first", [True, False])
def test_on_a_full_disk_the_agent_runs_without_bili(machine, tmp_path, is_first):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    run = machine.launch("claude", "-p", env={"BILI_DATA_DIR": str(tmp_path)} if is_first else {}, preexec_fn=no_room)

    assert run.agent["args"] == ["-p"] and "HTTPS_PROXY" not in run.agent["env"]
    assert "the disk is full" in run.finish() and run.returncode == 0


def test_every_attach_is_looked_up(machine):
    assert "no conversation to attach" in machine.start("--attach", "last", "--attach=b", "claude").finish()


def test_a_launch_loads_none_of_the_heavy_libraries():
    code = "import sys, bili_mitm.cli.launch; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()

    assert not {"typer", "rich", "mitmproxy", "aiohttp", "sqlalchemy", "cryptography", "dotenv"} & set(loaded)
