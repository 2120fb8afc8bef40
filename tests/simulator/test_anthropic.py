import pytest

from bili_mitm.simulator import Call, Reply, Result, Rules
from tests.simulator.helpers import accepted, events, png, refusal, words

MARK = {"cache_control": {"type": "ephemeral"}}
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
READ = {"name": "read", "input_schema": {"type": "object"}}
CALL = {"type": "tool_use", "id": "t1", "name": "read", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "t1", "content": "print(1)"}
RUNNING = RESULT | {"status": "running"}


def text(said="hi", **extra):
    return {"type": "text", "text": said, **extra}


def user(*content):
    return {"role": "user", "content": list(content or [text()])}


def assistant(*content):
    return {"role": "assistant", "content": list(content or [text()])}


def system(content="Be brief."):
    return {"role": "system", "content": content}


@pytest.fixture
def send(client):
    def send(messages, path="/v1/messages", headers=None, **fields):
        return client.post(path, headers=headers, json={"model": "claude-opus-5-6", "messages": messages, **fields})

    return send


@pytest.fixture
def grow(send):
    def grow(messages, rounds=1, **fields):
        for _ in range(rounds):
            content = accepted(send(messages, **fields))["content"]
            messages = [*messages, assistant(*content), user(RESULT | {"tool_use_id": content[-1]["id"]})]
        return messages

    return grow


def without_thinking(messages, *rounds):
    return [assistant(*m["content"][1:]) if i % 2 and i // 2 in rounds else m for i, m in enumerate(messages)]


@pytest.mark.parametrize(
    ("messages", "fields", "reason"),
    [
        ([], {}, "at least one message"),
        ([assistant(), user()], {}, "first message"),
        ([user(), assistant()], {}, "end with a user"),
        ([{"role": "user", "content": []}], {}, "non-empty content"),
        ([user(text(" \n"))], {}, "must be non-empty"),
        ([user(), assistant(CALL), user()], {}, "without a `tool_result`"),
        ([user(), assistant(), user(RESULT)], {}, "unexpected `tool_use_id`"),
        ([user(), assistant(CALL), user(text(), RESULT)], {}, "must come first"),
        ([user(), assistant(CALL), user(RESULT, RESULT)], {}, "single result"),
        ([user(), *[assistant(CALL), user(RESULT)] * 2], {}, "ids must be unique"),
        ([user(CALL)], {}, "tool_use in a user message"),
        ([system(), user()], {}, "must follow a user turn"),
        ([user(), assistant(), system()], {}, "must follow a user turn"),
        ([user(), system(), user()], {}, "precede an assistant turn"),
        ([user(*[text(**MARK)] * 5)], {}, "maximum of 4"),
        ([user(text(**MARK), text(**HOUR))], {}, "must not come after"),
        ([user(text(cache_control={"type": "ephemeral", "scope": "global"}))], {}, "'global'"),
        ([user(), assistant({"type": "thinking", **MARK}, text()), user()], {}, "on a thinking block"),
        ([user()], {"tools": [READ | {"defer_loading": True} | MARK]}, "deferred tool"),
        ([user()], {"tools": [READ, READ]}, "must be unique"),
        ([user({"type": "tool_reference", "tool_name": "read"})], {}, "not found in available tools"),
        ([user()], {"thread": {"type": "create"}}, "threads are not supported"),
        ([user(), assistant({"type": "thinking", "signature": "c2ln"}, text()), user()], {}, "`signature`"),
        ([user(), assistant({"type": "connector_text", "signature": "c2ln"}, text()), user()], {}, "`signature`"),
        ([user(), assistant(text(), {"type": "thinking"}), user()], {}, "final block"),
        ([user(), assistant(CALL), user(RUNNING), *[assistant(), user(RESULT)] * 2], {}, "unexpected"),
        ([user(text(words(200_001)))], {}, "prompt is too long: 200001 tokens > 200000 maximum"),
    ],
)
def test_an_invalid_request_is_rejected(simulator, send, messages, fields, reason):
    assert reason in refusal(send(messages, **fields))
    assert len(simulator.rejections) == 1 and not simulator.prompts


def test_the_model_is_shown_what_was_sent(simulator, send):
    accepted(send([user(), system(), assistant(CALL), user(RESULT, text("go on")), system([])], tools=[READ]))
    [prompt] = simulator.prompts
    assert (prompt.api, prompt.tools, prompt.said) == ("anthropic", ["read"], ["hi", "go on"])
    assert prompt.results == [Result("read", "t1", "print(1)")]
    assert "Be brief." in prompt.text


def test_a_stream_delivers_text_and_arguments_in_several_deltas(send):
    stream = events(send([user()], stream=True))
    deltas = [event["delta"] for event in stream if event["type"] == "content_block_delta"]
    assert [delta["text"] for delta in deltas if "text" in delta] == ["Looki", "ng at", " it."]
    assert "".join(delta.get("partial_json", "") for delta in deltas) == '{"path": "é.py"}'
    assert stream[-2]["delta"]["stop_reason"] == "tool_use"
    assert (stream[0]["type"], stream[-1]["type"]) == ("message_start", "message_stop")


def test_tool_choice_none_is_obeyed(send):
    assert accepted(send([user()], tool_choice={"type": "none"}))["content"][-1] == text("Looking at it.")


def test_count_tokens_ignores_the_window_and_sizes_images_by_area(simulator, send):
    image = {"type": "image", "source": {"type": "base64", "data": png(750, 100)}}
    counted = send([user(text(words(300_000)), image)], "/gateway/v1/messages/count_tokens")
    assert accepted(counted) == {"input_tokens": 300_100}
    assert simulator.bill.requests == 0


@pytest.mark.parametrize("fields", [{"system": "New."}, {"tools": [READ]}])
def test_thinking_is_bound_to_the_system_prompt_and_the_tools(send, grow, fields):
    assert "bound to a different conversation" in refusal(send(grow([user()]), **fields))


@pytest.mark.parametrize(("model", "status"), [("claude-opus-5-5", 400), ("unknown", 400), ("claude-sonnet-4-5", 200)])
def test_newer_models_bind_thinking_to_earlier_messages(send, grow, model, status):
    history = grow([user()], model=model)
    assert send([user(text("edited")), *history[1:]], model=model).status_code == status


def test_thinking_survives_the_allowed_edits(simulator, send, grow):
    history = grow([user(text(**MARK))], system=[text("x-anthropic-billing-header: cch=1")])
    edits = {"system": [text("x-anthropic-billing-header: cch=2")], "tools": [READ | {"defer_loading": True}]}
    accepted(send([{"role": "user", "content": "hi"}, *history[1:]], **edits))
    assert simulator.prompts[-1].thinking == 1


@pytest.mark.parametrize(("removed", "status"), [((0,), 200), ((2,), 200), ((0, 1, 2), 200), ((1,), 400)])
def test_thinking_may_be_removed_from_either_end_but_not_from_the_middle(send, grow, removed, status):
    assert send(without_thinking(grow([user()], rounds=3), *removed)).status_code == status


def test_removed_thinking_cannot_be_restored(send, grow):
    history = grow([user()])
    later = grow(without_thinking(history, 0))
    assert "bound to a different conversation" in refusal(send([*history, *later[3:]]))


def test_mismatched_thinking_is_dropped_on_request(simulator, send, grow):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    history = grow([user()])
    assert "needs the beta" in refusal(send(history, thinking=thinking))
    assert len(accepted(send(history, headers=beta, system="New.", thinking=thinking))["input_transformations"]) == 1
    assert simulator.prompts[-1].thinking == 0


@pytest.mark.parametrize(("mark", "write", "lifetime"), [(MARK, 1.25, 300), (HOUR, 2, 3600)])
def test_a_breakpoint_is_paid_for_once_and_renewed_by_each_hit(simulator, send, mark, write, lifetime):
    simulator.model = lambda _: Reply(thinking="")
    usages = []
    for now in (0, lifetime, 2 * lifetime, 3 * lifetime + 1):
        simulator.clock = lambda now=now: now
        usages.append(accepted(send([user(text(words(1000), **mark), text(words(10)))]))["usage"])
    assert [usage["cache_read_input_tokens"] for usage in usages] == [0, 1000, 1000, 0]
    assert [usage["cache_creation_input_tokens"] for usage in usages] == [1000, 0, 0, 1000]
    assert [usage["input_tokens"] for usage in usages] == [10] * 4
    assert simulator.bill.cost == pytest.approx(2 * 1000 * write + 2 * 1000 * 0.05 + 40)


@pytest.mark.parametrize(("tokens", "added", "cached"), [(1000, 19, 1000), (1000, 20, 0), (500, 1, 0)])
def test_a_hit_needs_a_large_enough_entry_within_twenty_blocks(simulator, send, tokens, added, cached):
    send([user(text(words(tokens), **MARK))])
    send([user(text(words(tokens)), *[text()] * (added - 1), text(**MARK))])
    assert simulator.prompts[-1].cached_tokens == cached


def test_a_running_call_takes_more_results_later(simulator, send):
    later = [assistant(), user(), assistant(), user(RUNNING), assistant(), user(RESULT)]
    accepted(send([user(), assistant(CALL), user(RUNNING), *later]))
    assert len(simulator.prompts[-1].results) == 3


def test_an_endpoint_may_require_the_thinking_of_each_call(simulator, send, grow):
    simulator.rules, messages = Rules(requires_thinking=True), grow([user()], 2)
    accepted(send(messages))
    assert "must be passed back" in refusal(send(without_thinking(messages, 0)))


def test_safeguards_get_a_verdict_for_each_call_as_the_reply_ends(simulator, send):
    simulator.model = lambda _: Reply(calls=[Call("read"), Call("erase", dangerous=True)])

    streamed = events(send([user()], stream=True, safeguards=[{"type": "dangerous_tool_use"}]))

    calls = [event["content_block"].get("id") for event in streamed if "content_block" in event][1:]
    [result] = streamed[-2]["delta"]["safeguard_results"]
    assert [result["status"]["tool_uses"][call]["outcome"] for call in calls] == ["not_flagged", "flagged"]
