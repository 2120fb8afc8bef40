"""`bili doctor`, on machines that are broken in one way or several."""

import json
import re
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bili_mitm.archive import Archive
from bili_mitm.archive.sqlite import reserve
from bili_mitm.cli.doctor import agents, storage
from launchers import AGENTS


class Report:
    def __init__(self, user, **env):
        self.done = user.run("doctor", "--json", **env)
        self.checks = json.loads(self.done.stdout)["checks"]
        self.troubles = {each["subject"]: each for each in self.checks if each["level"] in ("warning", "problem")}
        assert self.done.stderr == "" and all(each["fix"] for each in self.troubles.values())
        assert self.done.returncode == any(each["level"] == "problem" for each in self.checks)

    def says(self, subject):
        return " / ".join(f"{each['level']}: {each['detail']}" for each in self.checks if each["subject"] == subject)


@pytest.fixture
def user(user):
    user.install("claude", f"echo '{AGENTS['claude'].tested} (Claude Code)'")
    return user


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    with Archive(tmp_path) as made:
        (tmp_path / reserve.FILE).unlink(missing_ok=True)
        return made.database.path


def test_a_new_machine_is_healthy_and_gets_neither_an_archive_nor_a_ca(user):
    done = user.run("doctor")

    assert done.returncode == 0 and done.stdout.endswith("0 problems, 0 warnings.\n")
    assert [path for path in user.data.rglob("*") if path.is_file()] == []


def test_each_agent_is_held_against_the_tested_version(user):
    user.install("codex", "echo codex-cli 0.9.0")
    user.install("gemini", "echo 99.0.0")
    user.install("pi", "echo 'secret' >&2; exit 3")

    report = Report(user)

    assert report.says("claude").startswith("ok: ")
    assert re.match("warning: Codex 0.9.0 .* older", report.says("codex"))
    assert re.match("note: .* newer", report.says("gemini"))
    assert re.match("problem: .* exits with 3$", report.says("pi"))
    assert AGENTS["aider"].install in report.says("aider")


def test_an_agent_that_hangs_is_ended(user, monkeypatch):
    user.install("claude", "/bin/sleep 600 & wait")
    for name in ("PATH", "HOME"):
        monkeypatch.setenv(name, user.env[name])
    monkeypatch.setattr(agents, "PATIENCE_SECONDS", 0.1)

    assert "gave no answer" in next(agents.check(AGENTS["claude"])).detail


def test_the_tested_versions_are_those_that_the_tests_install():
    folder = Path(__file__).parents[1] / "agents"
    pins = "".join((folder / name).read_text() for name in ("npm/package.json", "more/package.json"))
    pins += (folder / "more/requirements.txt").read_text()

    assert {agent.tested for agent in AGENTS.values()} <= set(re.findall(r"\d+\.\d+\.\d+", pins))


def test_settings_that_bypass_bili_are_named(user):
    user.install("codex", f'[ "$1" = --version ] && echo {AGENTS["codex"].tested}')
    (user.root / ".codex").mkdir()
    (user.root / ".codex/.env").write_text("HTTPS_PROXY=socks5://me:hunter2@127.0.0.1:1\n")

    report = Report(user, NO_PROXY=".anthropic.com")

    assert re.search("warning: requests bypass bili.*problem: .*SOCKS", report.says("codex"))
    assert "NO_PROXY covers a provider (.anthropic.com)" in report.says("network")
    assert "hunter2" not in report.done.stdout


@pytest.mark.parametrize(("listens", "level"), [(True, "ok"), (False, "warning")])
def test_the_users_proxy_is_tried_and_its_password_kept(user, listens, level):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))
        if listens:
            proxy.listen()
        address = f"127.0.0.1:{proxy.getsockname()[1]}"
        report = Report(user, HTTPS_PROXY=f"http://me:hunter2@x@{address}")

    assert re.match(f"{level}: .*your proxy at {address}", report.says("network"))
    assert "hunter2" not in report.done.stdout


def test_a_broken_config_and_data_folder_do_not_stop_the_other_checks(user):
    user.config.write_text('{"port": ')
    user.data.touch()

    report = Report(user)

    user.data.unlink()
    assert report.troubles.keys() == {"config", "folder"}
    assert "line 1, column 10" in report.says("config") and "not checked" in report.says("archive")
    assert report.says("claude").startswith("ok: ")


def test_a_taken_port_a_misspelt_key_and_an_open_folder_are_only_warnings(user):
    user.data.mkdir()
    user.data.chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as other:
        user.config.write_text(json.dumps({"port": other.getsockname()[1], "compres": {}}))
        report = Report(user)

    assert report.troubles.keys() == {"port", "config", "folder"} and report.done.returncode == 0


def test_a_running_proxy_its_lost_ca_and_a_shell_that_outlives_it_are_seen(user):
    variables = json.loads(user.run("env", "--json").stdout)
    assert Report(user, **variables).troubles == {}

    next(user.data.glob("certs/ca-*/key.pem")).write_text("lost")
    assert Report(user).says("ca").startswith("problem: the CA of the proxy")

    user.run("stop")
    assert "problem: this shell's variables" in Report(user, **variables).says("network")


def test_a_plugin_that_has_lost_its_settings_is_a_problem(user):
    assert user.run("plugin", "install", "claude", "--yes").returncode == 0
    assert Report(user).says("plugins").startswith("ok: claude: installed")

    settings = json.loads((file := user.root / ".claude/settings.json").read_text())
    file.write_text(json.dumps({"env": settings["env"]}))
    assert "bili plugin install claude" in Report(user).troubles["plugins"]["fix"]


@pytest.mark.parametrize("whole_bytes", [0, 10**9], ids=["sampled", "whole"])
@pytest.mark.parametrize(
    ("harm", "level"),
    [
        (lambda data: data, "ok"),
        (lambda data: b"", "ok"),
        (lambda data: b"not a database" * 100, "problem"),
        (lambda data: data[: len(data) // 2], "problem"),
        (lambda data: data[:8192] + b"\xff" * 4096 + data[12288:], "problem"),  # the first table's root page
    ],
)
def test_an_archive_is_judged_and_left_as_it_is(archive, monkeypatch, harm, level, whole_bytes):
    monkeypatch.setattr(storage, "WHOLE_BYTES", whole_bytes)
    archive.write_bytes(content := harm(archive.read_bytes()))

    assert [finding.level for finding in storage.archive(deep=False)] == [level]
    assert {path: path.read_bytes() for path in archive.parent.iterdir()} == {archive: content}


def test_an_archive_is_read_with_what_a_running_proxy_has_just_written(archive):
    with closing(sqlite3.connect(archive)) as writer:
        writer.execute("PRAGMA user_version = 999")

        assert "newer bili" in next(storage.archive(deep=False)).detail
