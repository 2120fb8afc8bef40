"""On every wire, a conversation is known by its content."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from bili_mitm.export.document import document
from bili_mitm.simulator import Reply
from tests.clients import contents, fact
from tests.postgres import archive_at
from tests.scene import FOLDED, Scene, assert_views_only_grow, blocks_in, call, items_of, read


@pytest.mark.parametrize("session", [True, False])
def test_two_chats_that_open_alike_share_nothing(scene, session):
    one, other = scene.new_client(session=session), scene.new_client(session=session)
    scene.bury("Hello.", client=one)
    scene.ask("Hello.", read("mine.txt"), client=other)

    assert FOLDED not in scene.last.text
    assert "file0" not in scene.use("search_context", other, query="keeper of file0")
    assert "There is no" in scene.use("decompress", other, blockId="b1")
    assert fact("mine.txt") not in scene.use("search_context", one, query="keeper of mine")


def test_an_id_alone_inherits_nothing(scene):
    scene.bury()
    scene.client.history = []

    scene.ask("Another matter.")

    assert "file0" not in scene.use("search_context", query="keeper of file0")


def test_a_new_key_keeps_the_folds_and_is_not_stored(scene):
    scene.bury_and_rest()
    key = f"sk-{uuid.uuid4().hex}"
    scene.client.headers |= {"x-api-key": key, "authorization": f"Bearer {key}"}

    scene.ask("Go on.")

    assert blocks_in(scene.last) == blocks_in(scene.prompts[-2]) != []
    assert not any(key.encode() in file.read_bytes() for file in scene.bili.folder.rglob("*") if file.is_file())


def test_a_fork_inherits_the_folds_and_then_goes_its_own_way(scene):
    scene.bury_and_rest()
    fork, before = scene.client.fork(), scene.last

    scene.ask("Try it another way.", read("forked.txt"), client=fork)
    assert_views_only_grow([before, scene.last])
    assert blocks_in(scene.last) == blocks_in(before)
    scene.ask("Stay the course.", read("stayed.txt"))

    assert fact("file0.txt") in scene.use("search_context", fork, query="keeper of file0")
    assert fact("stayed.txt") not in scene.use("search_context", fork, query="keeper of stayed")
    assert fact("forked.txt") not in scene.use("search_context", query="keeper of forked")


def test_a_rewind_to_before_a_fold_leaves_the_abandoned_branch_behind(scene):
    scene.ask("Begin.", read("kept.txt"))
    length, before = len(scene.client.history), scene.last
    scene.bury("A wrong turn.")
    del scene.client.history[length:]

    scene.ask("A better idea.")

    assert FOLDED not in scene.last.text and "A wrong turn." not in scene.last.text
    assert_views_only_grow([before, scene.last])
    assert "file0" not in scene.use("search_context", query="keeper of file0")


def test_a_retry_and_a_replaced_prompt_get_the_same_view(scene):
    scene.bury(files=9)
    scene.client.history.append(scene.client.user("A slip of the finger."))
    scene.client.headers["x-bili-replay-time"] = "1e10"
    scene.client.send()
    scene.client.send()
    scene.client.history.pop()
    scene.ask("What I meant.")

    first, retried, replaced = scene.prompts[-3:]
    assert FOLDED in first.text
    assert retried.raw == first.raw
    assert items_of(replaced)[:-1] == items_of(first)[:-1]


@pytest.mark.slow_on_other_wires
def test_a_restart_keeps_the_view_and_the_archive(start_bili, strict, wire):
    scene, before = Scene(start_bili(), strict, wire), {}
    for name, session in {"named": True, "nameless": False}.items():
        scene.client, first = scene.new_client(session=session), len(scene.prompts)
        scene.bury(f"Read the {name} files.", name=name)
        scene.use("acp_status")
        before[name] = scene.client, scene.prompts[first:]
    scene.bili.restart()

    for name, (client, prompts) in before.items():
        first = len(scene.prompts)
        assert fact(f"{name}0.txt") in scene.use("search_context", client, query=f"keeper of {name}0")
        assert blocks_in(scene.last) == blocks_in(prompts[-1])
        assert_views_only_grow([*prompts, *scene.prompts[first:]])


def test_requests_under_one_id_do_not_wait_for_each_other(scene):
    scene.ask("Begin.")
    all_arrived = Barrier(3, timeout=20)
    scene.script.add(*[lambda _: Reply(f"Arrived as number {all_arrived.wait()}.")] * 3)
    siblings = [scene.client.fork(session=False) for _ in range(3)]

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda number: siblings[number].ask(f"Question {number}."), range(3)))

    assert len(set(answers)) == 3


def test_a_history_that_keeps_its_last_round_continues_the_archive(scene):
    scene.bury()
    history = scene.client.history
    answered = len(history) - len(scene.client.answers[-1].items)
    kept = history[answered - 1 - len(scene.client.answers[-2].items) : answered]
    scene.client.history = [scene.client.user("A summary that the client wrote elsewhere."), *kept]

    scene.client.go_on()

    assert "archived by bili" in scene.last.text
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert fact("file0.txt") in scene.use("decompress", blockId="b1")


def test_the_last_answer_is_found_once_before_and_after_it_is_sent_back(scene):
    word = f"answer{uuid.uuid4().hex}"
    scene.ask("Look it up.", call("acp_status"), Reply(f"It is {word}."))

    for _ in range(2):
        scene.bili.stats()  # which waits for the reply to be stored
        with archive_at(scene.bili.proxy.data) as archive:
            head = archive.ledger.head(scene.client.headers["x-acp-session"])
            assert str(document(archive, head, full=True)).count(f"It is {word}.") == 2  # as text, and as JSON
            assert word in str(document(archive, head, full=False))
        scene.ask("Thank you.")
    assert_views_only_grow(scene.prompts)


def test_blanked_results_keep_the_folds_and_the_model_finds_their_first_versions(scene):
    scene.bury_and_rest()
    before = blocks_in(scene.last)
    blanked = json.dumps(scene.client.history).replace(json.dumps(contents("file0.txt", 3000)), '"[cleared]"')
    assert fact("file0.txt") not in blanked
    scene.client.history = json.loads(blanked)

    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert blocks_in(scene.last) == before
