"""The official SDKs work through `/bili/<url>`, and see only the model's reply."""

import re

import pytest

from bili_mitm.simulator import Call, Failure, Reply
from bili_mitm.wires import wire_for
from tests.clients import HTTP, contents, fact
from tests.scene import WINDOW, assert_views_only_grow, blocks_in, call, read
from tests.sdks.agents import Anthropic, AzureChat, AzureResponses, Chat, Gemini, Responses

SDKS = [Anthropic, Chat, Responses, Gemini]
SEARCH = Call("search_context", {"query": "keeper of file0"})


def distil(prompt):
    """Fold all blocks in the view into one."""
    first, *_, last = blocks_in(prompt) * 2
    return call("compress", content=[{"startId": first, "endId": last, "summary": "Files about herons were read."}])


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("wire", [*SDKS, AzureChat, AzureResponses])
@pytest.mark.slow_on_other_wires
def test_a_conversation_folds_distils_searches_and_decompresses(scene):
    for round in range(3):
        scene.bury(files=11, name=f"more{round}-" if round else "file")
        assert scene.ask("Tidy up.", distil, Reply("Tidied.")) == "Tidied."
    [top] = re.findall(r'id="(b\d+)"[^>]* tier="[3-9]"', scene.last.text)  # the engine's own joins raise it too
    assert fact("file0.txt") not in scene.last.text

    distilled = len(scene.prompts) - 1
    mixed = Reply("Looking. ", [SEARCH, *read("a.txt").calls])
    opening = Reply("Opening: 鷺. ", call("decompress", blockId=top, full=True).calls)
    assert scene.ask("How many herons?", mixed, opening, Reply("Many.")) == "Looking. Opening: 鷺. Many."

    results = {result.name: result.text for result in scene.last.results}
    assert fact("file0.txt") in results["search_context"]
    assert results["Read"] == contents("a.txt", 50)
    assert contents("file0.txt", 3000) in results["decompress"]
    assert scene.ask("Thanks.") == "Done."
    assert set(scene.client.called) == {"Read"}
    assert max(prompt.tokens for prompt in scene.prompts) < WINDOW
    assert_views_only_grow(scene.prompts[distilled:])


@pytest.mark.parametrize("wire", SDKS)
def test_a_keepalive_is_taken_before_and_inside_a_stream(strict, wire):
    def with_keepalives(prompt):
        request = wire_for(prompt.url).read(prompt.url, prompt.headers, prompt.raw)
        stream = HTTP.post(prompt.url, content=prompt.raw).content
        frames = re.findall(rb".+?\r?\n\r?\n", stream, re.S)
        body = b"".join(request.keepalive * 2 + frame for frame in frames)
        return Failure(200, body=body, headers={"content-type": "text/event-stream"})

    strict.model.add(with_keepalives, Reply("Reading. ", read("a.txt").calls))

    assert wire(strict.url).ask("Begin.") == "Reading. Done."
