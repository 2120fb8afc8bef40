"""What only Gemini CLI does: it rewrites its own history."""

import pytest

from bili_mitm.simulator import Reply
from tests.clients import CodeAssist, Gemini, Vertex, contents, fact
from tests.scene import FOLDED, assert_views_only_grow, blocks_in, read

TASK = "Survey the herons."
COLLAPSED = "line 0\n... [Tool output collapsed from previous turn: 9000 bytes omitted to conserve memory] ..."


@pytest.fixture(params=[Gemini, CodeAssist, Vertex])
def wire(request):
    return request.param


def begin(scene, task=TASK, files=14, name="file"):
    client = scene.new_client(session=False)
    client.history.append({"role": "user", "parts": [{"text": "<session_context>Monday"}, {"text": task}]})
    scene.script.add(*(read(f"{name}{number}.txt", 3000) for number in range(files)))
    client.go_on()
    return client


def collapse(client, text=COLLAPSED):
    for part in (part for content in client.history for part in content["parts"]):
        if "functionResponse" in part:
            part["functionResponse"]["response"] = {"output": text}


@pytest.mark.parametrize("text", [COLLAPSED, "<tool_output_masked>\nline 0\n</tool_output_masked>"])
def test_the_view_and_the_archive_keep_the_first_version_of_a_result(scene, text):
    client = begin(scene)
    collapse(client, text)

    scene.ask("Go on.", client=client)

    assert text not in scene.last.text and contents("file13.txt", 3000) in scene.last.text
    assert_views_only_grow(scene.prompts)
    assert fact("file0.txt") in scene.use("search_context", client, query="keeper of file0")


def test_a_resumed_history_gets_its_own_lost_first_prompt_back(scene):
    client = begin(scene)
    scene.ask("Is that all?", client=client)  # with the fold that the last digest has made due
    before = scene.last
    begin(scene, "A different task.", files=1, name="other")
    collapse(client)
    client.history[0]["parts"] = [{"text": "<session_context>Tuesday"}]

    scene.ask("Go on.", client=client)

    assert scene.last.said[:2] == ["<session_context>Tuesday", TASK]
    assert blocks_in(scene.last) == blocks_in(before)


def test_the_archive_carries_on_from_a_snapshot_of_the_older_part(scene):
    client = begin(scene, files=20)
    snapshot = "<state_snapshot>Twenty files on herons were read.</state_snapshot>"
    asking = client.fork(session=False)
    asking.stream, asking.tools = False, []
    del asking.history[29:]
    body = asking.body
    instruction = {
        "parts": [{"text": "You are a specialized system component responsible for distilling chat history"}]
    }

    def compaction_body():
        (request := body()).get("request", request)["systemInstruction"] = instruction
        return request

    asking.body = compaction_body
    scene.ask("Generate a new <state_snapshot>.", Reply(snapshot), client=asking)
    assert FOLDED in scene.last.text and not scene.last.tools

    client.history = [
        {"role": "user", "parts": [{"text": "<session_context>Monday"}, {"text": snapshot}]},
        {"role": "model", "parts": [{"text": "Got it."}]},
    ]
    scene.ask("Look it up.")  # another conversation, which ends in the words that this one goes on with

    assert fact("file0.txt") in scene.use("search_context", client, query="keeper of file0")
    assert fact("file19.txt") in scene.use("search_context", client, query="keeper of file19")
