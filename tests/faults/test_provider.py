"""A provider's failures reach the client as they would without bili."""

import json
import socket
import struct
from contextlib import closing
from http.client import HTTPConnection
from threading import Event
from urllib.parse import urlsplit

import httpx
import pytest

from bili_mitm.simulator import Failure, Reply
from tests.clients import HTTP
from tests.proxy.transport.servers import PATIENCE
from tests.scene import assert_views_only_grow, blocks_in

EVENTS = [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked")]
ODD_FRAMES = [
    b"data: {not json}\n\n",
    b'data: {"type": "content_block_delta", "index": 9, "choices": 5, "candidates": "x", "response": 1}\r\n\r\n',
    b"\xff\0\n\n",
    b"data: [1]\r\r",
    b'data: {"a": %b}\n\n' % (b"[" * 50_000),
    b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n',
]


@pytest.fixture
def asking(shared_bili, origin, wire):
    client = wire(f"{shared_bili.proxy.url}/bili/{origin.url}")
    client.history.append(client.user("Begin."))
    return lambda: HTTP.stream("POST", client.base + client.path(), json=client.body(), headers=client.headers)


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True
    handler.rfile.close()
    handler.connection.close()


def test_errors_keep_their_status_headers_and_body_and_change_no_view(scene):
    scene.bury(files=11)
    before, body, headers = scene.last, b'{ "error" : "\xff\0" }', {"retry-after": "7", "x-should-retry": "true"}
    scene.client.history.append(scene.client.user("Go on."))

    for status in (401, 408, 429, 500, 503, 529, 413):
        scene.prompts.clear()
        scene.simulator.model = lambda _, status=status: Failure(status, body=body, headers=headers)
        response = scene.client.post()

        assert (response.status_code, response.content) == (status, body)
        assert headers.items() <= response.headers.items()
        assert len(scene.prompts) == 1 or status == 413  # for that, smaller views are tried first

    scene.simulator.rejections.clear()  # after a 413, the client's own bytes were tried too
    scene.simulator.model = scene.script
    scene.client.go_on()
    assert blocks_in(scene.last) == blocks_in(before)
    assert_views_only_grow([before, scene.last])


@pytest.mark.parametrize("silence", ["delay", "pause"])
def test_a_stall_lasts_until_the_client_gives_up(scene, silence):
    asked = Event()
    scene.script.add(lambda _: asked.set() or Reply("Never.", **{silence: Event()}))
    client = scene.client
    client.history.append(client.user("Begin."))

    address, body = urlsplit(client.base + client.path()), json.dumps(client.body())
    connection = HTTPConnection(address.netloc, timeout=0.2)

    connection.request("POST", f"{address.path}?{address.query}", body, {"content-type": "application/json"})
    assert asked.wait(PATIENCE)
    with closing(connection), pytest.raises(TimeoutError):
        connection.getresponse().read()

    assert scene.simulator.hung_up.wait(PATIENCE)


@pytest.mark.parametrize("is_reset", [False, True])
def test_malformed_events_arrive_one_by_one_and_a_reset_cuts_the_stream(asking, origin, is_reset):
    heard = Event()

    def answer(handler):
        handler.start(headers=EVENTS)
        for frame in ODD_FRAMES:
            handler.chunk(frame)
            assert heard.wait(PATIENCE)
            heard.clear()
        handler.chunk(b"data: {")
        reset(handler) if is_reset else handler.chunk(b"")

    origin.answer, received = answer, b""
    with asking() as response:
        chunks = response.iter_bytes()
        for frame in ODD_FRAMES:
            while len(received) < len(frame):
                received += next(chunks)
            assert received == frame
            received = b""
            heard.set()
        if is_reset:
            with pytest.raises(httpx.RemoteProtocolError):
                list(chunks)
        else:
            assert b"".join(chunks) == b"data: {"


def test_a_reset_before_the_reply_is_a_502_which_every_agent_retries(asking, origin):
    origin.answer = reset

    with asking() as response:
        assert response.status_code == 502
        assert "cannot reach" in json.loads(response.read())["error"]["message"]


@pytest.mark.parametrize("body", [b"", b"<html>A gateway's page</html>", b"{}"])
def test_a_reply_that_is_empty_or_no_stream_passes(asking, origin, body):
    origin.answer = lambda handler: handler.reply(body)

    with asking() as response:
        assert (response.status_code, response.read()) == (200, body)
