"""`bili uninstall`. tests/certs has its part in the trust stores."""

import pytest

from tests.daemon.machine import eventually
from tests.plugins.conftest import service_manager


@pytest.fixture
def installed(user):
    (user.root / ".codex").mkdir()
    (user.root / ".codex/config.toml").write_text("# mine\n")
    with service_manager(user.root / "bin", user.env):
        for name, env in (("gemini", {}), ("codex", {}), ("claude", {"CLAUDE_CONFIG_DIR": str(user.root / "work")})):
            assert user.run("plugin", "install", name, "--yes", **env).returncode == 0
        yield user


def test_plugins_and_the_service_go_and_the_data_only_when_that_is_asked_for(installed):
    user = installed
    (user.data / "notes.txt").write_text("mine")
    assert "--yes" in user.run("uninstall").stderr
    [proxy] = user.proxies()

    done = user.run("uninstall", "--yes")

    assert done.returncode == 0, done.stderr
    assert (user.root / ".codex/config.toml").read_text() == "# mine\n"
    left = [path for path in user.root.rglob("*") if path.is_file() and not path.is_relative_to(user.data)]
    assert {path.name for path in left} == {"config.toml", "config.json", "systemctl", "launchctl"}
    assert not user.proxies() and (user.data / "archive.sqlite3").exists()

    eventually(lambda: not proxy.process())  # unlike a real service manager, the stand-in does not wait for that
    assert "notes.txt" in user.run("uninstall", "--yes", "--data").stdout
    assert [path.name for path in user.data.iterdir()] == ["notes.txt"]


def test_it_does_not_cut_off_a_running_agent(user):
    user.install("claude", "echo started; read -r _")
    run = user.start("claude")
    run.stdout.readline()
    user.proxies()

    assert "1 running agent" in user.run("uninstall", "--yes", "--data").stderr
    assert user.proxies()
