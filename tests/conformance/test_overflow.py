"""On every wire, a request that is too large succeeds all the same."""

import json

import pytest

from bili_mitm.simulator import Failure, Simulator
from tests.clients import Responses, contents, fact
from tests.scene import FOLDED, WINDOW, Script, assert_views_only_grow, read


def test_a_first_request_of_twice_the_window_is_folded(scene):
    with Simulator(Script(), window=10 * WINDOW) as elsewhere:
        before = scene.kind(elsewhere.url)
        elsewhere.model.add(*(read(f"file{number}.txt", 3000) for number in range(28)))
        before.ask("Read all of it.")
    scene.client.history = before.history

    assert scene.ask("And now?") == "Done."

    assert FOLDED in scene.last.text and "Read all of it." in scene.last.said
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")


def test_a_result_larger_than_the_window_is_cut_and_can_be_paged_in(scene):
    scene.ask("Read the dump.", read("dump.txt", 2 * WINDOW))
    assert "bili left out" in scene.last.results[-1].text and fact("dump.txt") not in scene.last.text
    ref = scene.last.results[-1].text.partition("archived as ")[2][:6]

    pages = [scene.use("decompress", blockId=ref, page=1)]
    while "For more" in pages[-1]:
        pages.append(scene.use("decompress", blockId=ref, page=len(pages) + 1))

    texts = [page.rpartition("<bili-quote")[2].partition(">\n")[2].partition("\n</bili-quote>")[0] for page in pages]
    assert "".join(texts) == contents("dump.txt", 2 * WINDOW)


def test_a_prompt_larger_than_the_window_keeps_both_its_ends(scene):
    scene.ask(f"Here is the log.\n{contents('log', 2 * WINDOW)}\nWhat failed?", read("a.txt"))

    assert "Here is the log." in scene.last.text and "What failed?" in scene.last.text
    assert_views_only_grow(scene.prompts)


def test_a_window_smaller_than_the_table_says_is_learned_from_the_error(scene):
    scene.simulator.window = 14_000

    assert scene.bury(files=20) == "Done."

    assert 1 <= len(scene.simulator.rejections) <= 2
    scene.simulator.rejections.clear()


def test_the_window_of_one_model_does_not_hold_for_the_next(scene):
    scene.simulator.window = 14_000
    scene.bury(files=6)
    assert scene.simulator.rejections
    scene.simulator.rejections.clear()
    scene.simulator.window, scene.client.model = WINDOW, f"{scene.client.model}-large"

    scene.ask("Read the dump.", read("dump.txt", 16_000))

    assert scene.last.results[-1].text.count("ordinary file") == contents("dump.txt", 16_000).count("ordinary file")


@pytest.mark.parametrize("wire", [Responses])
def test_an_overflow_that_comes_as_an_event_is_retried_within_the_reply(scene):
    scene.bury(files=7)
    failed = {"id": "resp_1", "error": {"code": "context_length_exceeded", "message": "Too long."}}
    events = [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.failed", "response": failed},
    ]
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()

    assert scene.ask("Go on.", Failure(200, body=body, headers={"content-type": "text/event-stream"})) == "Done."

    assert FOLDED in scene.last.text
