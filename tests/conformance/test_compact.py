"""On every wire, `bili compact` folds all but the tail under a summary."""

import re

import pytest

from bili_mitm.simulator import Failure, Reply
from tests.clients import DIALECTS, WIRES, contents, fact
from tests.scene import Bili, Scene, assert_views_only_grow, blocks_in, read

HANDOFF = "Goal: feed the herons. Progress: twenty files read. Decisions: none. Next steps: rest."
SUMMARY = Reply(HANDOFF)


def answer_with(scene, answer):
    """Digests are asked for with the agent's tools, and `bili compact`'s summary without."""
    digest = scene.simulator.summariser
    scene.simulator.summariser = lambda prompt: digest(prompt) if prompt.tools else answer


def handoff_requests(scene):
    return [prompt for prompt in scene.simulator.summaries if not prompt.tools]


def order(scene, *arguments, answer=SUMMARY):
    answer_with(scene, answer)
    placed = scene.bili.command("compact", scene.client.headers["x-acp-session"], *arguments)
    assert "will be compacted" in placed.stdout, placed.stderr


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.slow_on_other_wires
def test_the_next_request_is_folded_under_a_summary(scene):
    scene.ask("Begin.")
    scene.bury("Keep port 48113.", files=20)
    order(scene, "--instructions", "Dwell on the herons.")

    assert scene.ask("Go on.", read("a.txt")) == "Done."

    [asked], (folded, later) = handoff_requests(scene), scene.prompts[-2:]
    assert asked.said[-1].startswith("<bili-summarize") and "Dwell on the herons." in asked.said[-1]
    assert "file0.txt" in asked.said[-2] and not asked.tools
    assert HANDOFF in folded.text and "Keep port 48113." in folded.text and contents("file19.txt", 3000) in folded.text
    assert len(blocks_in(folded)) == 1
    assert_views_only_grow([folded, later])
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")


@pytest.mark.parametrize("answer", [Failure(500), Reply(HANDOFF, cut=True), Reply(HANDOFF, truncated=True), Reply("")])
@pytest.mark.slow_on_other_wires
def test_a_summary_that_fails_or_is_cut_leaves_a_trail(scene, answer):
    launch = scene.launch()  # a shared proxy's own list of problems may be full
    scene.bury(files=7)
    order(scene, answer=answer)

    assert scene.ask("Go on.") == "Done."

    assert blocks_in(scene.last) and "Goal: feed" not in scene.last.text and "Read file0.txt" in scene.last.text
    assert any("left a trail" in problem for problem in scene.bili.proxy.finish(launch)["problems"])


@pytest.fixture(scope="module")
def thrifty_bili(tmp_path_factory):
    """It has a summary model for each model."""
    models = {kind.model: {"compress": {"summaryModel": f"{kind.model}-mini"}} for kind in WIRES + DIALECTS}
    providers = {"http://127.0.0.1": {"models": models}}
    with Bili(tmp_path_factory.mktemp("thrifty"), providers=providers, summaryPrompt="Be brief.") as bili:
        yield bili


@pytest.mark.slow_on_other_wires
def test_the_prompt_can_be_replaced_and_a_cheaper_model_named(thrifty_bili, strict, dialect):
    cheaper, scene = f"{dialect.model}-mini", Scene(thrifty_bili, strict, dialect)
    scene.bury(files=7)
    assert "will be compacted" in scene.bili.command("compact").stdout

    answer_with(scene, Reply(HANDOFF))

    scene.ask("Go on.")

    [asked] = handoff_requests(scene)
    assert (asked.model, scene.last.model) == (cheaper, dialect.model)
    assert re.fullmatch(r'<bili-summarize words="\d+">\nBe brief.\n</bili-summarize>', asked.said[-1])


def test_with_nothing_to_fold_no_summary_is_asked_for(scene):
    scene.ask("Begin.")
    order(scene)

    scene.ask("Go on.")

    assert len(scene.prompts) == 2 and not scene.simulator.summaries
