"""A bug at any stage costs the user a notice, and not the request."""

import pytest

from bili_mitm.simulator import Reply
from tests.clients import Anthropic, fact
from tests.faults.rig import Sabotaged
from tests.scene import FOLDED, WINDOW, Scene, blocks_in, call, read

SEARCH = call("search_context", query="keeper of file0")


@pytest.fixture(scope="module")
def bili(tmp_path_factory):
    with Sabotaged(tmp_path_factory.mktemp("bili")) as bili:
        yield bili


@pytest.fixture
def scene(bili, strict):
    scene = Scene(bili, strict, Anthropic)
    launch = scene.launch()
    scene.told = lambda: " ".join(bili.proxy.finish(launch)["problems"])
    yield scene
    # The provider may refuse thinking that is bound to another view, or that ends a reply. bili then leaves it out.
    strict.rejections[:] = [rejection for rejection in strict.rejections if "thinking" not in rejection]


@pytest.mark.parametrize("stage", ["outline", "identify", "store", "plan", "splice", "read a reply"])
def test_a_history_larger_than_the_window_goes_on_with_its_blocks(scene, stage):
    scene.bury(files=16)
    assert len(str(scene.client.history)) > WINDOW * 4
    before = blocks_in(scene.last)

    with scene.bili.bug_in(stage):
        assert scene.ask("Go on.", read("a.txt"), Reply("Still here.")) == "Still here."

    assert before and blocks_in(scene.last)
    assert blocks_in(scene.last) == before or stage == "read a reply"  # there folding goes on, and may merge blocks
    assert fact("a.txt") in scene.last.text
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert "RuntimeError" in scene.told()


@pytest.mark.parametrize("stage", ["read", "write"])
def test_without_its_wire_a_request_is_sent_unchanged(scene, stage):
    with scene.bili.bug_in(stage):
        assert scene.ask("Begin.", read("a.txt")) == "Done."

    assert scene.last.tools == ["Read"]
    assert scene.ask("Go on.") == "Done."
    assert "sent it unchanged" in scene.told()


@pytest.mark.parametrize("stage", ["fold", "store a fold"])
def test_a_fold_that_fails_is_left_for_later(scene, stage):
    scene.ask("Begin.")

    with scene.bili.bug_in(stage):
        assert scene.bury(files=11) == "Done."

    assert not any(FOLDED in prompt.text for prompt in scene.prompts)
    scene.ask("Go on.")
    assert FOLDED in scene.last.text
    assert "could not store or fold" in scene.told()


def test_the_original_goes_without_thinking_that_is_bound_to_a_view(scene):
    scene.ask("Begin.", read("a.txt"))

    with scene.bili.bug_in("identify"):
        assert scene.ask("Go on.", read("b.txt")) == "Done."

    assert (scene.last.tools, scene.last.thinking) == (["Read"], 0)
    assert scene.ask("And on.") == "Done."
    assert "without the model's earlier thinking" in scene.told()


def test_another_conversation_never_gets_the_last_view(scene):
    scene.bury(files=11)
    other = scene.new_client()
    scene.ask("Read on.", *(read(f"small{number}.txt") for number in range(14)), client=other)

    with scene.bili.bug_in("identify"):
        scene.ask("Go on.", client=other)

    assert FOLDED not in scene.last.text


@pytest.mark.parametrize(("stage", "answer"), [("tool", "Found."), ("store a round", "Found."), ("hidden round", "")])
def test_a_hidden_round_that_fails_leaves_a_whole_reply(scene, stage, answer):
    with scene.bili.bug_in(stage):
        assert scene.ask("Begin.", SEARCH, Reply("Found.")) == answer

    scene.script.replies.clear()
    assert scene.ask("Go on.") == "Done."
    assert "RuntimeError" in scene.told()


def test_a_failure_after_the_reply_is_only_logged(scene):
    with scene.bili.bug_in("account"):
        assert scene.ask("Begin.", read("a.txt")) == "Done."

    assert "cannot enter a round in the ledger" in (scene.bili.proxy.data / "bili.log").read_text()
