"""On every wire, a client that waits for bili is kept alive, and one that leaves takes the request with it."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from bili_mitm.simulator import Reply, Simulator
from tests.clients import HTTP, WIRES
from tests.scene import WINDOW, Scene, Script, call


def stream_of(client):
    return HTTP.stream("POST", client.base + client.path(), json=client.body(), headers=client.headers)


def on_every_wire(bili, check):
    """All at once, since each waits for seconds."""

    def run(wire):
        with Simulator(Script(), window=WINDOW) as simulator:
            check(Scene(bili, simulator, wire))

    with ThreadPoolExecutor(len(WIRES)) as pool:
        list(pool.map(run, WIRES))


def read_once_kept_alive(scene, release):
    """The model stays silent until the client has had a sign of life, which is all that a lone short chunk can be."""
    scene.client.history.append(scene.client.user("Go on."))
    body = b""
    with stream_of(scene.client) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if chunk in (b"\n", b": keep-alive\n\n", b'event: ping\ndata: {"type": "ping"}\n\n'):
                release.set()
    assert release.is_set()
    return body


def test_a_client_is_kept_alive_between_hidden_rounds(shared_bili):
    def check(scene):
        scene.script.add(call("acp_status"), Reply("Late.", delay=(release := Event())))
        assert b"La" in read_once_kept_alive(scene, release)

    on_every_wire(shared_bili, check)


def test_a_client_is_kept_alive_while_a_summary_is_written(shared_bili):
    def check(scene):
        scene.bury(files=6)
        shared_bili.command("compact", scene.client.headers["x-acp-session"])
        release = Event()
        scene.simulator.summariser = lambda _: Reply("Goal: wait.", delay=release)
        read_once_kept_alive(scene, release)
        assert "Goal: wait." in scene.last.text

    on_every_wire(shared_bili, check)


@pytest.mark.parametrize("hidden_first", [True, False])
def test_a_client_that_hangs_up_cancels_the_providers_reply(scene, hidden_first):
    asked = Event()
    scene.script.add(*[call("acp_status")] * hidden_first, lambda _: asked.set() or Reply("Never ends.", pause=Event()))
    scene.client.history.append(scene.client.user("Begin."))

    with stream_of(scene.client):
        assert asked.wait(30)

    assert scene.simulator.hung_up.wait(30)
