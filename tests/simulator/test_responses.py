import pytest

from bili_mitm.simulator import Call, Reply, Result
from tests.simulator.helpers import accepted, events, png, refusal, words

USER = {"role": "user", "content": "hi"}
READ = {"type": "function", "name": "read"}
CALL = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "print(1)"}
PROGRAM = {"type": "program", "call_id": "p1", "code": "read()"}
PROGRAM_OUTPUT = {"type": "program_output", "call_id": "p1", "result": "done"}
CALLED = {"caller": {"type": "program", "caller_id": "p1"}}
LITE = {"x-openai-internal-codex-responses-lite": "true"}


def lite_tools(*tools):
    namespace = {"type": "namespace", "name": "functions", "tools": list(tools)}
    return {"type": "additional_tools", "role": "developer", "tools": [namespace]}


@pytest.fixture
def send(client):
    def send(items, path="/v1/responses", headers=None, **fields):
        return client.post(path, headers=headers, json={"model": "gpt-6.3", "input": items, **fields})

    return send


@pytest.fixture
def exchange(send):
    """Reasoning, a message, a call and its output."""
    output = accepted(send([USER]))["output"]
    return [*output, OUTPUT | {"call_id": output[-1]["call_id"]}]


@pytest.mark.parametrize(
    ("items", "fields", "reason"),
    [
        ([], {}, "Missing required parameter"),
        ([USER, CALL], {}, "No tool output found"),
        ([USER, OUTPUT], {}, "No tool call found"),
        ([USER, CALL, OUTPUT, OUTPUT], {}, "No tool call found"),
        ([USER, CALL, OUTPUT | {"type": "custom_tool_call_output"}], {}, "No tool call found"),
        ([USER, CALL | CALLED, OUTPUT | CALLED], {}, "No program found"),
        ([USER, PROGRAM_OUTPUT], {}, "No program found"),
        ([USER, CALL | {"call_id": "c" * 65}], {}, "string too long"),
        ([USER | {"id": "msg_1"}] * 2, {}, "Duplicate item"),
        ([USER], {"tools": [READ, READ]}, "Duplicate tool"),
        ([USER], {"previous_response_id": "resp_1"}, "'resp_1' not found"),
        ([{"role": "assistant", "content": [{"type": "input_text", "text": "hi"}]}], {}, "Invalid value"),
        ([USER, {"type": "reasoning", "encrypted_content": "made up"}, CALL, OUTPUT], {}, "could not be verified"),
        ([{"type": "compaction_trigger"}, USER], {}, "must be last"),
        ([lite_tools(READ), USER], {"headers": LITE, "parallel_tool_calls": True}, "parallel_tool_calls"),
        ([lite_tools({"type": "web_search"}), USER], {"headers": LITE, "parallel_tool_calls": False}, "web_search"),
    ],
)
def test_an_invalid_request_is_rejected(simulator, send, items, fields, reason):
    assert reason in refusal(send(items, **fields))
    assert len(simulator.rejections) == 1 and not simulator.prompts


def test_overflow_has_the_code_that_clients_look_for(send):
    assert send(words(200_001)).json()["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("kept", "reason"),
    [((0,), "following item"), ((0, 2, 3), "following item"), ((1,), "'reasoning' item"), ((2, 3), "'reasoning' item")],
)
def test_the_items_of_a_reply_stay_or_go_together(send, exchange, kept, reason):
    assert reason in refusal(send([USER, *(exchange[index] for index in kept)]))


@pytest.mark.parametrize(
    ("model", "said", "kept"), [("gpt-6.1", "edited", 1), ("gpt-6.2", "edited", 0), ("gpt-6.2", "hi", 1)]
)
def test_the_newest_models_lose_their_reasoning_after_an_edit(simulator, send, exchange, model, said, kept):
    response = accepted(send([USER | {"content": said}, *exchange], model=model))
    assert simulator.prompts[-1].thinking == kept
    assert [change["reason"] for change in response["input_transformations"]] == ["prefix_mismatch"] * (1 - kept)


def test_pending_calls_programs_and_unknown_items_are_read(simulator, send):
    unknown = [{"type": "novelty", "words": "an item"}, USER | {"content": [{"type": "novelty", "words": "a part"}]}]
    pending = CALL | {"call_id": "c2", "async": True}
    accepted(send([USER, pending, PROGRAM, CALL | CALLED, OUTPUT | CALLED, PROGRAM_OUTPUT, *unknown]))
    assert "an item" in simulator.prompts[-1].text and "a part" in simulator.prompts[-1].text


@pytest.mark.parametrize(("items", "fields"), [([], {"tools": [READ]}), ([lite_tools(READ)], {})])
def test_the_model_is_shown_either_tool_shape(simulator, send, items, fields):
    accepted(send([*items, USER, CALL, OUTPUT], "/backend-api/codex/responses", **fields))
    [prompt] = simulator.prompts
    assert (prompt.api, prompt.tools, prompt.said) == ("responses", ["read"], ["hi"])
    assert prompt.results == [Result("read", "c1", "print(1)")]


def test_a_stream_builds_each_item_from_several_deltas(simulator, send):
    simulator.model = lambda _: Reply("Looking.", [Call("exec", "text(1)"), Call("read", {"a": 1}, "files")])
    stream = events(send([USER], stream=True))

    def deltas(name):
        return [event["delta"] for event in stream if event["type"] == f"response.{name}.delta"]

    assert deltas("output_text") == ["Loo", "kin", "g."]
    assert deltas("custom_tool_call_input") == ["tex", "t(1", ")"]
    assert "".join(deltas("function_call_arguments")) == '{"a": 1}'
    done = [event["item"] for event in stream if event["type"] == "response.output_item.done"]
    assert done == stream[-1]["response"]["output"]
    assert done[-1]["namespace"] == "files"


def test_a_compaction_item_carries_the_summary_to_later_requests(simulator, send):
    simulator.model = lambda _: Reply("The story so far.")
    [item] = accepted(send([USER, {"type": "compaction_trigger"}]))["output"]
    accepted(send([USER, item]))
    assert item["type"] == "compaction"
    assert "The story so far." in simulator.prompts[-1].text


def test_an_image_counts_by_its_patches(send):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{png(320, 320)}"}
    assert accepted(send([USER | {"content": [image]}]))["usage"]["input_tokens"] == 100


@pytest.mark.parametrize(
    ("model", "cached", "cost"),
    [
        ("gpt-5.5", [0, 3000, 2000], 3000 + (300 + 1000) + (200 + 1000)),
        ("gpt-5.6", [0, 3000, 0], 3750 + (300 + 1250) + 3750),
    ],
)
def test_newer_models_pay_for_writes_and_hit_only_where_a_request_ended(simulator, send, model, cached, cost):
    simulator.model = lambda _: Reply(thinking="")
    for letters in ("abc", "abcd", "abx"):
        send([USER | {"content": words(1000, letter)} for letter in letters], model=model)
    assert [prompt.cached_tokens for prompt in simulator.prompts] == cached
    assert simulator.bill.cost == pytest.approx(cost)
