"""On every wire, bili answers its own tools in hidden rounds, and the client sees one reply."""

import json
from dataclasses import replace

import httpx
import pytest

from bili_mitm.simulator import Call, Failure, Reply
from tests.clients import DIALECTS, WIRES, Chat, Gemini, Refused, contents, fact
from tests.scene import FOLDED, assert_views_only_grow, call, read

SEARCH = Call("search_context", {"query": "keeper of file0"})
with_and_without_ids = pytest.mark.parametrize(
    ("wire", "call_ids"),
    [(wire, True) for wire in WIRES + DIALECTS]
    + [(wire, False) for wire in WIRES + DIALECTS if issubclass(wire, Gemini | Chat)],  # the others always give ids
)
streamed_only = pytest.mark.parametrize("stream", [True])  # for a test of what bili sends, not of how it replies


@pytest.fixture(params=WIRES + DIALECTS)
def wire(request):
    return request.param


@pytest.fixture(params=[True, False])
def stream(request):
    return request.param


def test_the_client_sees_only_the_models_words(scene):
    scene.bury()

    answer = scene.ask("How many herons?", Reply("Let me look. ", [SEARCH]), Reply("Very many: 鷺 x 4."))

    assert answer == "Let me look. Very many: 鷺 x 4."
    assert fact("file0.txt") in scene.last.results[-1].text
    assert scene.client.answers[-1].input_tokens == scene.last.tokens


@with_and_without_ids
def test_hidden_rounds_are_sent_again_as_they_were(scene, call_ids):
    replies = [Reply(calls=[SEARCH]), call("acp_status"), read("a.txt"), Reply(calls=[SEARCH]), Reply("Found.")]
    scene.ask("Begin.", read("file0.txt"), *(replace(reply, call_ids=call_ids) for reply in replies))
    scene.ask("Go on.", read("b.txt"))

    names = ["Read", "search_context", "acp_status", "Read", "search_context", "Read"]
    assert [result.name for result in scene.last.results] == names
    assert_views_only_grow(scene.prompts)
    assert scene.last.thinking == scene.prompts[-2].thinking + 1


@pytest.mark.parametrize("ours_first", [True, False])
@with_and_without_ids
def test_a_call_of_bilis_beside_one_of_the_clients_is_answered_too(scene, ours_first, call_ids):
    calls = [SEARCH, Call("Read", {"file_path": "a.txt"})][:: 1 if ours_first else -1]

    scene.ask("Begin.", read("file0.txt"), Reply("Both.", calls, call_ids=call_ids), read("b.txt"))

    results = {result.name: result.text for result in scene.prompts[2].results[1:]}
    assert fact("file0.txt") in results["search_context"]
    assert results["Read"] == contents("a.txt", 50)
    assert_views_only_grow(scene.prompts)


@streamed_only
def test_hidden_rounds_fold_like_any_other(scene):
    scene.ask("Begin.", read("file0.txt"), Reply(calls=[SEARCH]), read("a.txt"))
    scene.bury(name="more")

    assert "search_context" not in [result.name for result in scene.last.results]


def test_a_model_that_never_stops_calling_is_made_to_answer(scene):
    scene.simulator.model = lambda _: call("acp_status")

    assert scene.client.ask("Begin.") == "I cannot call a tool now."
    assert len(scene.prompts) < 20


def test_a_second_round_that_fails_is_reported_and_the_retry_works(scene):
    scene.client.history.append(scene.client.user("Begin."))
    scene.script.add(Reply(calls=[SEARCH]), Failure(529, "Overloaded"))

    with pytest.raises(httpx.RemoteProtocolError if scene.stream else Refused):
        scene.client.send()

    assert scene.client.go_on() == "Done."
    assert scene.ask("Go on.") == "Done."


def test_a_second_round_that_is_empty_ends_the_turn(scene):
    assert scene.ask("Begin.", Reply("Looking.", [SEARCH]), Reply("")) == "Looking."


@pytest.mark.parametrize("hidden_first", [True, False])
def test_a_cut_reply_stays_cut(scene, hidden_first):
    scene.script.add(*[Reply(calls=[SEARCH])] * hidden_first, Reply("This will never be finished.", cut=True))

    with pytest.raises((httpx.RemoteProtocolError, Refused)):
        scene.client.ask("Begin.")


@streamed_only
def test_a_clients_own_tool_of_the_same_name_stays_the_clients(scene):
    client = scene.new_client(tools=("Read", "search_context"))

    scene.ask("Begin.", Reply(calls=[SEARCH]), client=client)

    assert [name for _, name, _ in client.answers[0].calls] == ["search_context"]


def test_an_error_that_a_second_round_streams_reaches_the_client(scene):
    error = {"type": "error", "error": {"code": 503, "message": "Overloaded just now"}}
    kind, body = scene.client.error_frame(error) if scene.stream else ("application/json", json.dumps(error).encode())
    scene.script.add(Reply(calls=[SEARCH]), Failure(200, body=body, headers={"content-type": kind}))
    scene.client.history.append(scene.client.user("Begin."))

    assert "Overloaded just now" in scene.client.post().text


@pytest.mark.parametrize("wire", WIRES)
@streamed_only
def test_a_reply_that_must_be_json_has_no_hidden_rounds_and_is_still_folded(scene):
    shape = {"type": "json_schema", "schema": {"type": "object"}}
    asks_for_json = {
        "Anthropic": {"output_config": {"format": shape}},
        "Responses": {"text": {"format": shape | {"name": "answer"}}},
        "Gemini": {"generationConfig": {"responseMimeType": "application/json"}},
        "Vllm": {"response_format": {"type": "json_object"}},
    }
    scene.bury()
    scene.client.extra = asks_for_json[scene.kind.__name__]
    scene.ask("As JSON, please.", Reply("{}"))
    assert scene.last.tools == ["Read"] and FOLDED in scene.last.text

    scene.client.extra = {}
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
