"""A command that is given no id, inside an agent, means that agent's conversation and not the newest."""

import os

import pytest

from tests import clients
from tests.scene import Scene, command


@pytest.fixture
def talk(shared_bili, strict):
    def talk(prompt, launch=""):
        scene = Scene(shared_bili, strict, clients.WIRES[0])
        if launch:
            scene.client = scene.kind(f"{shared_bili.proxy.url}/bili/~{launch}/{strict.url}")
        scene.ask(prompt)
        return scene.client.headers["x-acp-session"]

    return talk


@pytest.mark.parametrize("variable", ["CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"])
def test_the_agent_names_its_session(shared_bili, talk, variable):
    session = talk("The one inside.")
    talk("A newer one.")

    assert "(The one inside.)" in command(shared_bili.folder, "compact", **{variable: session}).stdout
    unknown = command(shared_bili.folder, "compact", **{variable: "unseen"})
    assert unknown.returncode == 1 and "has not seen yet" in unknown.stderr


def test_the_proxy_knows_the_launch_above_the_command(shared_bili, talk):
    inner, outer = shared_bili.proxy.launch(os.getpid()), shared_bili.proxy.launch(os.getppid())
    try:
        talk("Of the nearest launch.", inner)
        talk("Of the launch around it.", outer)

        assert "Of the nearest launch." in command(shared_bili.folder, "export").stdout
    finally:
        for launch in (inner, outer):
            shared_bili.proxy.finish(launch)
