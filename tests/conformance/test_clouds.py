"""What the clouds put in their own envelopes: overflows, token counts, keep-alives and errors in a binary stream."""

from threading import Event

import pytest

from bili_mitm.simulator import Failure, Reply, eventstream
from bili_mitm.wires.eventstream import KEEPALIVE
from tests.clients import CLOUDS, HTTP, Anthropic, Bedrock, Converse, Refused, VertexClaude
from tests.scene import FOLDED, WINDOW, blocks_in, call

binary = pytest.mark.parametrize("wire", [Bedrock, Converse])


def in_stream(exception, message):
    body = eventstream.message(exception, {"message": message}, "exception")
    return Failure(200, body=body, headers={"content-type": eventstream.CONTENT_TYPE})


@pytest.mark.parametrize("wire", CLOUDS)
def test_a_window_that_turns_out_smaller_is_met_by_folding(scene):
    scene.simulator.window = WINDOW // 2

    assert scene.bury() == "Done."

    assert FOLDED in scene.last.text and 0 < len(scene.simulator.rejections) < 4
    scene.simulator.rejections.clear()


@binary
def test_an_overflow_in_the_stream_is_met_by_folding_and_throttling_is_the_clients(scene):
    scene.bury(files=7)
    before = scene.last.tokens
    with pytest.raises(Refused, match="throttlingException"):
        scene.ask("Go on.", in_stream("throttlingException", "Too many tokens, please wait before trying again."))
    assert scene.last.tokens >= before

    scene.script.add(in_stream("validationException", "Input is too long for requested model."))

    assert scene.client.go_on() == "Done." and scene.last.tokens < before


@pytest.mark.parametrize("wire", [Bedrock])
def test_a_conversation_keeps_its_folds_from_cloud_to_cloud(scene):
    scene.bury()
    folded = blocks_in(scene.last)
    for kind in (VertexClaude, Anthropic):
        scene.client.__class__ = kind
        scene.ask("Go on.")
        assert blocks_in(scene.last)[: len(folded)] == folded


@pytest.mark.parametrize("wire", [Converse])
def test_a_client_is_kept_alive_in_the_binary_stream(scene):
    client, release, body = scene.client, Event(), b""
    scene.script.add(call("acp_status"), Reply("Late.", delay=release))
    client.history.append(client.user("Go on."))

    with HTTP.stream("POST", client.base + client.path(), json=client.body()) as response:
        for chunk in response.iter_bytes():
            body += chunk
            if KEEPALIVE in body:
                release.set()

    assert [headers[":event-type"] for headers, _ in eventstream.messages(body)][-2:] == ["messageStop", "metadata"]
