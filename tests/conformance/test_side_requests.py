"""What OpenCode, Pi and Aider ask beside their conversation, and what Aider writes into it."""

import uuid

import httpx
import pytest

from bili_mitm.simulator import Reply
from tests import clients
from tests.clients import contents, fact
from tests.conformance.test_restart import launch, outgrow, overstated
from tests.scene import WINDOW, blocks_in

FORMS = ["<conversation>\n{}\n</conversation>\n\nSum up.", "# Conversation\n{}\n\n# Instructions\nSum up."]
only_chat = pytest.mark.parametrize("wire", [clients.Chat])


def side_request(scene, system, text, *replies):
    scene.script.add(*replies)
    body = {"model": "gpt-4.1", "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]}
    body["messages"].append({"role": "system", "content": "On Claude, Pi's settings come last."})
    url = f"{scene.bili.proxy.url}/bili/{scene.simulator.url}/v1/chat/completions"
    httpx.post(url, json=body, headers=scene.client.headers, trust_env=False, timeout=60).raise_for_status()


@only_chat
def test_a_request_for_a_title_is_not_archived(scene):
    side_request(scene, "You are a title generator. You output ONLY a thread title.", "Name the quokka's chat.")
    assert "Name the quokka" in scene.last.text
    scene.ask("Feed the quokka.")

    found = scene.bili.command("search", "quokka").stdout
    assert "Feed the quokka" in found and "Name the quokka" not in found


def written_out(history):
    """As both agents do it, with calls so long that the whole is over the window."""
    labels, entries = {"user": "User", "assistant": "Assistant", "tool": "Tool result"}, []
    for message in history:
        if message["content"]:
            entries.append(f"[{labels[message['role']]}]: {message['content'][:2000]}")
        if message.get("tool_calls"):
            entries.append(f"[Assistant tool call]: write({'word ' * 5000})")
    return "\n\n".join(entries)


def work(scene, prompt, name):
    """Read enough to be folded, in files that have no line in common."""
    files = [f"{name}{number}.txt" for number in range(14)]
    scene.client.outputs |= {file: contents(file, 3000).replace("ordinary", file) for file in files}
    scene.bury(prompt, name=name)


def compact(scene, transcript, form=FORMS[0]):
    """Returns the request for the summary as the provider got it, and starts a history from that summary."""
    summary = f"The files were read, and nothing was changed in any of them: {uuid.uuid4()}"
    side_request(scene, "You are a context summarization agent. Go.", form.format(transcript), Reply(summary))
    asked, scene.client.history = scene.last, []
    scene.ask(f"What came before: {summary}")
    return asked


def can_recall(scene, file):
    return fact(file) in scene.use("search_context", query=f"keeper of {file.partition('.')[0]}")


@only_chat
@pytest.mark.parametrize("form", FORMS)
def test_a_transcript_over_the_window_gives_way_to_the_view_and_its_summary_continues_the_archive(scene, form):
    work(scene, "Keep port 5433 free.", "file")
    scene.ask("Is that all?", Reply("This last reply has never been sent back."))

    asked = compact(scene, written_out(scene.client.history), form)

    assert blocks_in(asked) and "Keep port 5433 free." in asked.text and "never been sent back" in asked.text
    assert asked.said[-1].endswith("Sum up.") and not asked.tools
    assert can_recall(scene, "file0.txt")


@only_chat
@pytest.mark.parametrize("shared", [0, 1, 3], ids=["nothing", "the prompt", "the prompt and one file"])
def test_the_transcript_of_another_conversation_under_the_same_id_inherits_nothing(scene, shared):
    work(scene, "Please survey all the files here.", "file")
    other = "".join(f"\n\n[Tool result]: entry {number} of quite another matter" for number in range(5000))

    asked = compact(scene, written_out(scene.client.history[:shared]) + other)

    assert not blocks_in(asked) and "file1.txt" not in asked.text and "entry 4999 " in asked.text
    assert not can_recall(scene, "file1.txt")


@only_chat
def test_a_transcript_of_no_more_than_the_opening_inherits_nothing(scene):
    work(scene, "\n".join(f"Rule {number}: survey all the files here." for number in range(9)), "file")

    compact(scene, written_out(scene.client.history[:1]))

    assert not can_recall(scene, "file1.txt")


@only_chat
def test_a_transcript_finds_its_own_branch_among_those_of_its_id(scene):
    work(scene, "Begin.", "early")
    parting = len(scene.client.history)
    work(scene, "The way that was kept.", "kept")
    kept, scene.client.history = scene.client.history, scene.client.history[:parting]
    work(scene, "The way that was given up.", "dropped")

    asked = compact(scene, written_out(kept))

    assert "The way that was kept." in asked.text and "given up" not in asked.text
    assert can_recall(scene, "kept0.txt") and not can_recall(scene, "dropped0.txt")


@only_chat
def test_the_view_goes_no_further_than_the_transcript_that_it_replaces(scene):
    work(scene, "Begin.", "early")
    older = written_out(scene.client.history)
    work(scene, "A later wish.", "late")

    asked = compact(scene, older)

    assert blocks_in(asked) and "early13.txt" in asked.text and "A later wish." not in asked.text


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(("agent", "window", "told"), [("opencode", "", 1_051_000), ("pi", "200000", 184_616)])
def test_opencode_and_pi_are_told_to_compact_on_every_wire(scene, agent, window, told):
    launch(scene, agent)
    scene.client.headers["x-bili-window"] = window
    outgrow(scene)

    assert overstated(scene) == [len(scene.client.answers) - 1]
    assert told - 1000 < scene.client.answers[-1].input_tokens <= told


@only_chat
def test_aider_keeps_its_folds_though_it_moves_its_files_at_each_prompt(scene):
    launch(scene, "aider")
    client, said, blocks = scene.client, [], []
    client.tools, client.headers = [], {}
    files = [client.user("I have *added these files to the chat*\nx = 1"), {"role": "assistant", "content": "Ok."}]
    for step in range(14):
        client.history = [*said, *files]
        scene.ask(f"I ran this command:\n\nmake\n\nAnd got this output:\n\n{step} " + "plain words " * 1200)
        said += client.history[-2:]
        blocks.append(tuple(blocks_in(scene.last)))

    assert blocks[-1] and len(set(blocks)) <= 4
    assert max(prompt.tokens for prompt in scene.prompts) < WINDOW * 0.8


def test_the_files_that_aider_edits_are_never_folded(scene):
    files = "I have *added these files to the chat* so you can go ahead and edit them.\n" + "x = 1\n" * 800
    scene.ask("Begin.")
    scene.ask(files)
    for _ in range(2):
        scene.bury()

    assert blocks_in(scene.last) and files in scene.last.said
