"""Nothing of an excluded project is stored or rewritten, however the proxy learns which project it is."""

import json
import os
from pathlib import Path

import pytest

from tests import clients
from tests.scene import Bili, Scene

SECRET = "/projects/secret"


@pytest.fixture(scope="module")
def bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("excluding")) as bili:
        yield bili


def exclude(bili, *entries):
    """While the proxy runs."""
    bili.config.write_text(json.dumps({"exclude": entries}))


def is_left_alone(scene, prompt="Read it."):
    before = scene.bili.stats()["requests"]
    assert scene.ask(prompt) == "Done."
    is_counted, has_tools = scene.bili.stats()["requests"] > before, "search_context" in scene.last.tools
    assert is_counted == has_tools
    return not is_counted


@pytest.mark.parametrize("named", [f"{SECRET}/src", "%2Fprojects%2Fsecret", "payroll"])
def test_a_project_that_the_request_names(bili, strict, wire, named):
    exclude(bili, SECRET, "payroll")
    scene = Scene(bili, strict, wire)
    scene.client.headers["x-bili-project"] = named

    assert is_left_alone(scene, "The password is swordfish.")
    assert "x-bili-project" not in scene.last.headers
    assert not any(b"swordfish" in file.read_bytes() for file in bili.proxy.data.rglob("*") if file.is_file())
    scene = Scene(bili, strict, wire)
    scene.client.headers["x-bili-project"] = f"{SECRET}-not"
    assert not is_left_alone(scene)


def test_the_project_of_a_launch_which_is_told_of_it(bili, strict):
    exclude(bili, "/project")
    scene, launch = Scene(bili, strict, clients.WIRES[0]), bili.proxy.launch(os.getpid())
    scene.client = scene.kind(f"{bili.proxy.url}/bili/~{launch}/{strict.url}")

    assert is_left_alone(scene)
    assert "excludes" in bili.proxy.finish(launch)["problems"][0]


def test_the_folder_that_a_program_runs_in_even_once_the_config_is_broken(bili, strict):
    exclude(bili, str(Path.cwd()))
    assert is_left_alone(Scene(bili, strict, clients.WIRES[0]))

    bili.config.write_text("{,")
    assert is_left_alone(Scene(bili, strict, clients.WIRES[0]))

    exclude(bili)
    assert not is_left_alone(Scene(bili, strict, clients.WIRES[0]))
