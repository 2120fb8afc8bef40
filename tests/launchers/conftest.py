from pathlib import Path

import pytest

from launchers import AGENTS, Route
from tests.daemon.machine import Machine


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("machine")) as machine:
        machine.skip_subscription_notices()
        yield machine


@pytest.fixture
def route(tmp_path):
    (tmp_path / "private").mkdir()
    return Route(
        proxy_url="http://bili:id@127.0.0.1:1",
        prefix="http://127.0.0.1:1/bili/~id/",
        trust=lambda own: "+".join(["ca.pem", *own]),
        mcp_command=["/path with space/python", "-m", "server"],
        folder=tmp_path / "private",
    )


@pytest.fixture
def prepare(tmp_path, monkeypatch):
    """An agent as its launcher sees it. Files are named relative to HOME, and the project is HOME/project."""
    monkeypatch.setattr("launchers.claude_settings.MANAGED", tmp_path / "managed")

    def prepare(name, *args, env=None, files=None):
        for path, text in (files or {}).items():
            Path(tmp_path, path).parent.mkdir(parents=True, exist_ok=True)
            Path(tmp_path, path).write_text(text)
        return AGENTS[name](args, {"HOME": str(tmp_path), **(env or {})}, tmp_path / "project")

    return prepare
