"""A conversation goes by the title that its agent has asked a model for."""

import json

import pytest

from bili_mitm.conversations import titles
from bili_mitm.simulator import Reply
from bili_mitm.wires import WIRES
from tests.clients import HTTP, Anthropic
from tests.memory.test_recall import started
from tests.postgres import archive_at
from tests.scene import Scene

SCHEMA = {"type": "json_schema", "schema": {"type": "object", "properties": {"title": {"type": "string"}}}}


def test_claude_codes_title_request_passes_unchanged_and_names_its_session(shared_bili, strict):
    scene, session = Scene(shared_bili, strict, Anthropic), {"x-claude-code-session-id": "titled"}
    scene.client.headers = {k: v for k, v in scene.client.headers.items() if k != "x-acp-session"} | session
    scene.ask("can you look at why the thing fails")
    messages = [{"role": "user", "content": "can you look at why the thing fails"}]
    body = {"model": "claude-haiku-4-5", "max_tokens": 99, "messages": messages, "output_config": {"format": SCHEMA}}
    headers = scene.client.headers | {"x-claude-code-request-class": "auxiliary"}
    scene.script.add(Reply('{"title": "Fix the login test"}'))

    answer = HTTP.post(f"{scene.client.base}/v1/messages", json=body, headers=headers)
    assert "Fix the login test" in answer.text and scene.last.body == body
    scene.ask("Go on.")

    with archive_at(shared_bili.proxy.data) as archive:
        assert (
            archive.store.about(archive.store.conversation_of(archive.ledger.head("titled"))).title
            == "Fix the login test"
        )


@pytest.mark.parametrize(("quoted", "title"), [("Mend the\nfence", "Fence repair"), ("Another task", "Mend the fence")])
def test_codex_names_only_the_conversation_that_its_request_quotes(rig, quoted, title):
    wire, name = WIRES["responses"], started(rig, prompt="Mend the fence").conversation
    body = {
        "model": "gpt-5.6",
        "input": [{"role": "user", "content": f"Title this: {quoted}"}],
        "text": {"format": SCHEMA},
    }
    headers = {"thread-id": "its own", "x-codex-turn-metadata": '{"thread_source": "thread_title"}'}
    request = wire.read("https://provider.test/v1/responses", headers, json.dumps(body).encode())
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": '{"title": "Fence repair"}'}],
    }

    assert titles.is_asked_for(request)
    titles.note(
        rig.archive, wire, request, name, json.dumps({"id": "r", "status": "completed", "output": [said]}).encode()
    )

    assert rig.archive.store.about(name).title == title
