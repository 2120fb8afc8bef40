"""On every wire, bili fails open."""

import pytest

from bili_mitm.simulator import Failure
from tests.clients import Anthropic, Refused
from tests.scene import FOLDED, Scene, assert_views_only_grow, blocks_in, read


def refusing(script, dislikes):
    return lambda prompt: Failure(400, "not acceptable") if dislikes(prompt) else script(prompt)


def test_a_refused_fold_gives_way_to_the_last_accepted_view(scene):
    scene.simulator.model = refusing(scene.script, lambda prompt: FOLDED in prompt.text)

    assert scene.bury(files=11) == "Done."

    assert 1 <= sum(FOLDED in prompt.text for prompt in scene.prompts) <= 2  # with its quotes in either form
    assert_views_only_grow([prompt for prompt in scene.prompts if FOLDED not in prompt.text])
    assert "last accepted view" in scene.bili.stats()["last_problem"]  # a shared proxy's list of problems may be full


def test_refused_tools_give_way_to_the_original_once(scene):
    scene.simulator.model = refusing(scene.script, lambda prompt: "decompress" in prompt.tools)

    scene.ask("Begin.", read("a.txt"), read("b.txt"))

    assert ["decompress" in prompt.tools for prompt in scene.prompts] == [True, False, False, False]


def test_an_error_that_is_not_bilis_reaches_the_client_and_changes_nothing(scene):
    scene.bury_and_rest()
    before = scene.last
    scene.simulator.model = lambda _: Failure(400, body=b'{"error": "no such model"}')

    with pytest.raises(Refused, match="no such model"):
        scene.client.ask("Go on.")
    scene.simulator.rejections.clear()  # the client's own bytes were tried too, with thinking that is bound to a view

    scene.simulator.model = scene.script
    scene.client.go_on()
    assert blocks_in(scene.last) == blocks_in(before)
    assert_views_only_grow([before, scene.last])


def test_a_rate_limit_reaches_the_client_with_its_headers(scene):
    scene.script.add(Failure(429, body=b'{"slow": "down"}', headers={"retry-after": "7"}))
    scene.client.history.append(scene.client.user("Begin."))

    response = scene.client.post()

    assert (response.status_code, response.headers["retry-after"], response.text) == (429, "7", '{"slow": "down"}')
    assert len(scene.prompts) == 1


def test_a_body_that_bili_cannot_read_is_sent_unchanged(start_bili, strict):
    scene = Scene(start_bili(), strict, Anthropic)
    scene.client.history.append(scene.client.user("Begin."))

    response = scene.client.post(tools=7)

    assert response.status_code == 400 and strict.rejections.pop() in response.json()["error"]["message"]
    assert "sent it unchanged" in scene.bili.command("status").stdout


def test_going_back_to_a_view_does_not_count_as_a_fold(scene):
    scene.bury(files=11)
    folds = scene.bili.stats()["folds"]
    scene.simulator.model = lambda _: Failure(400, "Your credit balance is too low.")

    with pytest.raises(Refused, match="credit balance"):
        scene.client.ask("Go on.")
    scene.simulator.rejections.clear()  # the client's own bytes were tried too, with thinking that is bound to a view

    assert not blocks_in(scene.last) and scene.bili.stats()["folds"] == folds
