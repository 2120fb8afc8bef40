"""What the providers' own SDKs say that a reply may hold."""

import pytest

from bili_mitm.simulator import Call, Reply
from bili_mitm.wires import WIRES
from tests.clients import Anthropic
from tests.simulator.helpers import events


def begun(wire):
    reply = WIRES[wire].reply(frozenset({"compress"}))
    reply.begin()
    return reply


@pytest.mark.parametrize("reason", ["max_tokens", "refusal", "server_timeout", "schema_enforcement_failed"])
def test_an_anthropic_reply_that_was_stopped_counts_as_truncated(reason):
    reply = begun("anthropic")

    reply.event({"type": "message_delta", "delta": {"stop_reason": reason}})

    assert reply.truncated


@pytest.mark.parametrize("reason", [None, "FINISH_REASON_UNSPECIFIED"])
def test_a_gemini_chunk_with_its_empty_fields_written_out_does_not_end_the_reply(reason):
    reply, content = begun("gemini"), {"parts": [{"text": "Hm.", "functionCall": None}]}

    reply.event({"candidates": [{"content": content, "finishReason": reason}], "promptFeedback": None})

    assert (reply.complete, reply.truncated, len(reply.items())) == (False, False, 1)


def test_reading_a_chat_reply_before_a_calls_arguments_have_come_does_not_change_them():
    reply = begun("chat")

    for fragment in (
        {"id": "a", "function": {"name": "Read", "arguments": ""}},
        {"function": {"arguments": '{"n":1}'}},
    ):
        reply.event({"choices": [{"index": 0, "delta": {"tool_calls": [{"index": 0} | fragment]}}]})
        [item] = map(WIRES["chat"].item, reply.items())

    assert item.parts[-1].arguments == {"n": 1}


@pytest.mark.parametrize(("status", "kind"), [(401, "authentication_error"), (409, "invalid_request_error")])
def test_a_later_rounds_error_has_the_type_that_anthropic_gives_its_status(status, kind):
    assert WIRES["anthropic"].error_event(status, "No.")["error"]["type"] == kind


def test_a_compaction_by_the_provider_is_billed_and_hides_the_prompts_size():
    reply, passes = begun("anthropic"), [{"type": "compaction", "input_tokens": 900}, {"type": "message"}]

    reply.whole({"content": [], "usage": {"input_tokens": 50, "iterations": passes}})

    assert (reply.usage.input, reply.usage.prompt) == (950, 0)


def test_after_a_search_by_the_provider_the_prompts_size_is_what_the_stream_began_with():
    reply, searched = begun("anthropic"), {"input_tokens": 700, "server_tool_use": {"web_search_requests": 1}}

    reply.event({"type": "message_start", "message": {"usage": {"input_tokens": 300}}})
    reply.event({"type": "message_delta", "delta": {}, "usage": searched})

    assert (reply.usage.input, reply.usage.prompt) == (700, 300)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("wire", [Anthropic])
def test_a_joined_reply_has_the_verdicts_of_the_clients_calls_and_no_others(scene):
    client, status = scene.client, Call("acp_status")
    client.extra, client.history = {"safeguards": [{"type": "dangerous_tool_use"}]}, [client.user("Begin.")]
    scene.script.add(Reply(calls=[status]), Reply(calls=[Call("Read"), status, Call("Read", dangerous=True)]))

    response = client.post()

    message = client.accumulate(events(response)) if client.stream else response.json()
    calls = [block["id"] for block in message["content"] if block["type"] == "tool_use"]
    verdicts = message["safeguard_results"][0]["status"]["tool_uses"]
    assert [(call, verdicts[call]["outcome"]) for call in verdicts] == [
        (calls[0], "not_flagged"),
        (calls[1], "flagged"),
    ]
