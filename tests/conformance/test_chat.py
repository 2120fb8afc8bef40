"""What only Chat Completions has: its many servers' habits, and requests that can take no tools."""

import json

import pytest

from bili_mitm.simulator import Call, Failure, Reply
from bili_mitm.wires import wire_for
from tests.clients import AzureDeepSeek, Chat, GeminiChat, OpenRouter, Vllm, contents, fact
from tests.scene import FOLDED, WINDOW, assert_views_only_grow, blocks_in, call, items_of, read

SEARCH = Call("search_context", {"query": "keeper of file0"})
READ = '{"file_path": "a.txt"}'


@pytest.fixture
def wire():
    return Chat


def chunk(finish=None, **delta):
    return {"id": "one", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(name=None, arguments=None, finish=None, **fields):
    return chunk(finish, tool_calls=[fields | {"type": "function", "function": {"name": name, "arguments": arguments}}])


def streamed(*chunks, done=True):
    """A stream as some server writes it."""
    lines = [*map(json.dumps, [chunk(role="assistant", content=""), *chunks]), *["[DONE]"] * done]
    body = "".join(f"data: {line}\n\n" for line in lines).encode()
    return Failure(200, body=body, headers={"content-type": "text/event-stream"})


def events_for(scene, *replies):
    scene.script.add(*replies)
    scene.client.history.append(scene.client.user("Begin."))
    return [line.removeprefix("data: ") for line in scene.client.post().text.splitlines() if line.startswith("data:")]


@pytest.mark.parametrize(
    "fragments",
    [
        [fragment("acp_status", "{}", id="a"), fragment("Read", READ, id="b")],
        [fragment("acp_status", "{}", id="a", index=0), fragment("Read", READ, id="b", index=0)],
        [fragment("acp_status", "{}", id=""), fragment("Read", READ, id="")],
        [fragment("acp_status", "{}", id="a", index=0), fragment("Read", READ, id="a", index=1)],
        [fragment("acp_status", "", id="a", index=1), fragment("Read", READ, id="b", index=2)],
        [
            fragment(id="a", index=0),
            fragment("acp_", index=0),
            fragment("status", "{}", index=0),
            fragment("Read", READ, id="b", index=1),
        ],
        [
            fragment("acp_status", "{", id="a", index=0),
            fragment("Read", READ[:5], id="b", index=1),
            fragment("acp_status", "}", id="a", index=0),
            fragment(None, READ[5:], index=1),
        ],
        [fragment("acp_status", "{}", "tool_calls", id="a"), fragment("Read", READ, "tool_calls", id="b")],
    ],
    ids=["no-index", "all-0", "no-id", "one-id", "from-1", "name-in-pieces", "interleaved", "finish-on-a-call"],
)
def test_calls_are_told_apart_however_the_server_cuts_them(scene, fragments):
    scene.ask("Begin.", streamed(*fragments, chunk("tool_calls")))

    assert [name for _, name, _ in scene.client.answers[0].calls] == ["Read"]
    assert [result.name for result in scene.last.results] == ["acp_status", "Read"]
    assert scene.last.results[1].text == contents("a.txt", 50)


def test_a_clients_tool_whose_name_begins_like_one_of_bilis_is_called(scene):
    client = scene.new_client(tools=("search",))

    scene.ask("Begin.", call("search", file_path="a.txt"), client=client)

    assert client.answers[0].calls[0][1:] == ("search", {"file_path": "a.txt"})


def test_a_reply_with_no_hidden_call_passes_byte_for_byte(scene):
    stream = streamed(chunk(content="é", odd=[1.5]), fragment("Read", READ, id="", index=3), chunk("stop"))
    scene.script.add(stream)
    scene.client.history.append(scene.client.user("Begin."))

    assert scene.client.post().content == stream.body


def test_the_joined_stream_ends_with_one_reason_one_usage_and_one_done(scene):
    events = events_for(scene, Reply(calls=[SEARCH]), call("acp_status"), Reply("Found."))

    assert events.index("[DONE]") == len(events) - 1
    *earlier, finish, usage = map(json.loads, events[:-1])
    assert finish["choices"][0]["finish_reason"] == "stop"
    assert (usage["choices"], usage["usage"]["prompt_tokens"]) == ([], scene.last.tokens)
    assert not any(event.get("usage") or event["choices"][0]["finish_reason"] for event in earlier)


@pytest.mark.parametrize("ending", [{"done": False}, {}], ids=["no-done", "no-reason"])
def test_a_round_ends_with_either_a_reason_or_done(scene, ending):
    first = streamed(fragment("acp_status", "{}", id="a", index=0), *[chunk("tool_calls")] * bool(ending), **ending)

    assert scene.ask("Begin.", first, Reply("Found.")) == "Found."


def test_a_stream_that_just_stops_is_not_completed(scene):
    events = events_for(scene, streamed(fragment("acp_status", "{}", id="a", index=0), done=False))

    assert len(scene.prompts) == 1 and "[DONE]" not in events


def test_an_error_in_mid_stream_reaches_the_client_and_starts_no_round(scene):
    error = chunk("error") | {"error": {"code": 502, "message": "Provider disconnected"}}

    events = events_for(scene, streamed(fragment("acp_status", "{}", id="a", index=0), error))

    assert len(scene.prompts) == 1 and json.loads(events[-2]) == error


def test_an_overflow_that_comes_as_an_event_is_cured(scene):
    scene.bury(files=7)
    error = {"error": {"code": 400, "message": "This endpoint's maximum context length is 16000 tokens."}}
    body = f"data: {json.dumps(error)}\n\ndata: [DONE]\n\n".encode()

    assert scene.ask("Go on.", Failure(200, body=body, headers={"content-type": "text/event-stream"})) == "Done."
    assert scene.last.tokens < 16_000


def test_the_budget_holds_when_the_server_reports_no_usage(scene):
    scene.client.extra = {"stream_options": None}

    scene.bury(files=30)

    assert max(prompt.tokens for prompt in scene.prompts) < WINDOW * 0.9
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 2},
        {"functions": [{"name": "Read"}], "tools": None},
        {"prediction": {"type": "content", "content": "Done."}},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_request_that_can_take_no_tools_gets_none_and_is_still_folded(scene, fields):
    scene.bury()
    scene.client.history.append(scene.client.user("Go on."))

    response = scene.client.post(**fields)

    assert response.text.count('"finish_reason": "stop"') == fields.get("n", 1)
    assert scene.last.tools == ["Read"] and FOLDED in scene.last.text


def test_legacy_function_calls_fold_with_their_results(scene):
    client = scene.new_client(tools=())
    client.extra, client.history = {"functions": [{"name": "Read"}]}, [client.user("Begin.")]
    for name in range(20):
        asked = {"name": "Read", "arguments": json.dumps({"file_path": f"{name}.txt"})}
        result = {"role": "function", "name": "Read", "content": contents(f"{name}.txt", 3000)}
        client.history += [{"role": "assistant", "content": None, "function_call": asked}, result]

    client.go_on()

    roles = [message["role"] for message in items_of(scene.last)]
    assert FOLDED in scene.last.text and 0 < roles.count("function") == roles.count("assistant") < 20


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "Read"}}])
def test_a_forced_call_stays_forced(scene, choice):
    scene.simulator.model = lambda p: call("acp_status") if choice == "required" and p.tools[1:] else read("a.txt")
    scene.client.extra, scene.client.history = {"tool_choice": choice}, [scene.client.user("Begin.")]

    assert [name for _, name, _ in scene.client.send().calls] == ["Read"]
    assert all(prompt.body["tool_choice"] == choice for prompt in scene.prompts)


@pytest.mark.parametrize("wire", [Vllm])
def test_a_strict_template_takes_the_turn_after_an_empty_round(scene):
    scene.ask("Begin.", Reply("Looking.", [SEARCH]), Reply("", thinking=""))

    assert scene.ask("Go on.") == "Done."
    assert_views_only_grow(scene.prompts)


def test_the_clients_own_order_of_roles_is_left_alone():
    sent = {"model": "some-model", "messages": [{"role": "user", "content": text} for text in ("One.", "Two.")]}
    wire = wire_for("/chat/completions")
    request = wire.read("", {}, json.dumps(sent).encode())

    assert json.loads(wire.write(request, request.items, ())) == sent


@pytest.mark.parametrize("wire", [AzureDeepSeek])
@pytest.mark.parametrize("stream", [True, False])
def test_even_empty_reasoning_goes_back_to_deepseek(scene):
    scene.ask("Begin.", Reply(calls=[SEARCH], thinking=""), Reply("Found."))

    assert items_of(scene.last)[-2]["reasoning_content"] == ""


@pytest.mark.parametrize(
    ("wire", "reasoned"), [(AzureDeepSeek, {"Read", "decompress"}), (GeminiChat, {"Read"}), (OpenRouter, set())]
)
def test_a_fold_drops_only_reasoning_that_is_bound_to_the_prefix(scene, reasoned):
    """DeepSeek wants reasoning with every call, even with those that carry a block's quotes."""
    scene.bury()

    folded = next(prompt for prompt in scene.prompts if FOLDED in prompt.text)
    assert {result.name for result in folded.results} == {"Read", "decompress"}
    assert folded.thinking == sum(result.name in reasoned for result in folded.results)


@pytest.mark.parametrize("wire", [OpenRouter])
def test_the_newest_block_gets_a_spare_breakpoint_and_never_a_fifth(scene):
    scene.bury()
    [marked] = [m for m in scene.last.body["messages"][1:] if "cache_control" in json.dumps(m)]
    assert marked["content"][0]["text"].startswith(f'<bili-output of="{blocks_in(scene.last)[-1]}">')

    for message in scene.client.history[-2:]:
        message["cache_control"] = {"type": "ephemeral"}
    scene.ask("Go on.")

    assert scene.last.raw.count(b'"cache_control"') == 4


def test_a_cheaper_model_on_azure_is_another_deployment():
    url = "https://a.openai.azure.com/openai/deployments/big%20one/chat/completions?api-version=1"
    request = wire_for(url).read(url, {}, b'{"messages": [{"role": "user", "content": "Hi."}]}')

    assert request.model == "big one"
    assert wire_for(url).question(request, url, "small", "", [])[0] == url.replace("big%20one", "small")
