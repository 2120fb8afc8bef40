"""`bili forget` and `bili prune` remove the text from every file, and keep what others continue."""

import math
import os
import pty
import subprocess
import sys

import pytest

from bili_mitm.archive import schema
from bili_mitm.forgetting import deletion, plans
from bili_mitm.search.finder import Search
from bili_mitm.simulator import Reply
from tests.clients import Anthropic, Gemini, Responses, fact
from tests.forgetting.remains import SECRET, remains, sql
from tests.postgres import IN_PLACE_OF_SQLITE, archive_at
from tests.proxy.transport.running import scratch_environment
from tests.scene import Bili, Scene, assert_views_only_grow, blocks_in, call, read

LASTING = {"alembic_version", "spending", "receipts", "tombstones", "maintenance"}  # they hold no text


@pytest.fixture(scope="module")
def own_bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("bili")) as bili:
        yield bili


@pytest.fixture
def wire():
    """Deleting lies outside the wires, so one stands for all."""
    return Anthropic


@pytest.fixture
def scene(own_bili, strict, wire):
    """Each test starts from an empty archive."""
    yield Scene(own_bili, strict, wire)
    own_bili.stats()  # waits for the last turn's bookkeeping
    index_everything(own_bili)
    with archive_at(own_bili.proxy.data) as archive:
        deletion.carry_out(archive, lambda: plans.pruning(archive, math.inf))


def index_everything(bili):
    """The index lists a withdrawn reply until it comes to it, and the proxy indexes only as time allows."""
    with archive_at(bili.proxy.data) as archive, archive.database.waiting():
        Search.of(archive).catch_up()


def forget(scene, client=None):
    index_everything(scene.bili)
    done = scene.bili.command("forget", (client or scene.client).headers["x-acp-session"], "--yes")
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_empty(scene):
    tables = {table.name for table in schema.metadata.sorted_tables} - LASTING
    if IN_PLACE_OF_SQLITE:  # there a shard is only a number, and the index drops a withdrawn reply when it comes to it
        tables -= {"index_shards", "index_sources"}
        tables |= {"index_tokens", "index_shards WHERE passages != 0", "index_sources WHERE shard IS NOT NULL"}
    else:
        assert not sql(scene, "SELECT name FROM sqlite_schema WHERE name GLOB 'tokens_*'")
    assert {table for table in tables if sql(scene, f"SELECT 1 FROM {table}")} == set()


def test_nothing_of_a_forgotten_conversation_is_left_in_any_table_or_file(scene):
    scene.bury(f"The password is {SECRET}.")
    frozen = [scene.use("search_context", query=SECRET), scene.use("decompress", blockId="m00001")]
    scene.use("compress", content=[{"startId": "b1", "endId": "b1", "summary": f"Learnt {SECRET}."}])
    side = scene.client.fork(session=False)
    side.headers["x-claude-code-request-class"] = "compaction"
    scene.ask("Summarise.", Reply(f"A summary of {SECRET}."), client=side)
    scene.bili.command("compact", "--instructions", f"Keep {SECRET}.")
    assert all(SECRET in text for text in (*frozen, remains(scene)))
    tables = ("rounds", "handoffs", "orders", "blocks", "usage", "samples")
    assert all(sql(scene, f"SELECT 1 FROM {table}") for table in tables)

    said = forget(scene)

    assert said.startswith("This deletes") and "The password is" in said
    assert SECRET not in remains(scene) and "herons" not in remains(scene)
    assert_empty(scene)
    assert scene.bili.command("stats").returncode == 0


def test_a_fork_keeps_what_it_shares_until_it_is_forgotten_too(scene):
    scene.bury("Shared work.")
    scene.use("search_context", query="keeper of file1")
    fork = scene.client.fork()
    scene.ask("Another way.", client=fork)
    before = scene.last
    scene.bury(f"The password is {SECRET}.", name="later")
    assert SECRET in scene.use("search_context", query="password")

    assert "which continues it" in forget(scene)

    assert SECRET not in remains(scene) and "later3" not in remains(scene)
    assert len(scene.bili.command("sessions").stdout.splitlines()) == 2
    for step in (lambda: None, scene.bili.restart):
        step()
        assert fact("file0.txt") in scene.use("decompress", fork, blockId="b1")
        assert blocks_in(scene.prompts[-2]) == blocks_in(before)
        assert_views_only_grow([before, scene.prompts[-2]])
    assert fact("file0.txt") in scene.bili.command("export", "--full").stdout
    forget(scene, fork)
    assert_empty(scene)


def test_forgetting_a_fork_leaves_its_parent_and_the_originals_they_share(scene):
    scene.ask("Begin.", read("shared.txt"))
    fork, twin = scene.client.fork(), scene.new_client()
    scene.ask(f"The password is {SECRET}.", client=fork)
    scene.ask(f"The password is {SECRET}.", client=twin)

    forget(scene, fork)
    assert SECRET in scene.use("decompress", twin, blockId="m00001")
    forget(scene, twin)

    assert SECRET not in remains(scene)
    assert fact("shared.txt") in scene.use("search_context", query="keeper of shared")


def test_an_original_that_is_stored_as_a_difference_outlives_its_base(scene):
    scene.client.outputs["quote"] = '<bili-quote ref="m00001" from="user">\nBegin with a long and winding request'
    scene.ask(f"Begin with a long and winding request about {SECRET}.", read("quote"))
    other = scene.new_client()
    other.history = [other.user("Unrelated."), *scene.client.history[1:3]]
    other.history[1]["content"] = other.history[1]["content"][1:]  # its thinking was signed for the first prompt
    other.go_on()
    assert sql(scene, "SELECT 1 FROM originals WHERE bases IS NOT NULL")

    forget(scene)

    assert SECRET not in remains(scene)
    assert "long and winding" in scene.use("decompress", other, blockId="m00003")


@pytest.mark.parametrize("wire", [Anthropic, Gemini, Responses])
def test_a_running_agent_goes_on_and_a_reply_under_way_brings_nothing_back(scene):
    scene.bury(f"The password is {SECRET}.")

    def forgets_meanwhile(_):
        forget(scene)
        return Reply(f"It was {SECRET}.")

    assert SECRET in scene.ask("What was it?", call("search_context", query="password"), forgets_meanwhile)
    scene.bili.stats()  # waits for the turn's bookkeeping
    assert SECRET not in remains(scene)
    assert_empty(scene)

    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert blocks_in(scene.last)


@pytest.mark.parametrize("wire", [Responses])
def test_prune_takes_old_conversations_but_not_the_subagents_of_living_ones(scene):
    old, subagent = scene.new_client(), scene.new_client()
    subagent.headers["x-codex-parent-thread-id"] = scene.client.headers["x-acp-session"]
    scene.ask("Begin.")
    scene.ask(f"The password is {SECRET}.", client=old)
    scene.ask("A task.", read("delegated.txt"), client=subagent)
    sql(scene, "UPDATE branches SET updated = updated - 3 * 86400")
    scene.ask("Go on.")

    assert "Nothing to delete" in scene.bili.command("prune", "--older-than", "1w", "--yes").stdout
    assert "Forgot 1 conversation" in scene.bili.command("prune", "--older-than", "2d", "--yes").stdout

    assert SECRET not in remains(scene)
    assert fact("delegated.txt") in scene.use("search_context", query="keeper of delegated")
    assert "Forgot 2 conversations" in forget(scene)
    assert_empty(scene)


@pytest.mark.parametrize("wire", [Responses])
def test_a_fork_keeps_of_an_inherited_subagent_only_what_came_before_the_fork(scene):
    subagent = scene.new_client()
    subagent.headers["x-codex-parent-thread-id"] = scene.client.headers["x-acp-session"]
    scene.ask("Begin.", read("first.txt"))
    scene.ask("A task.", read("delegated.txt"), client=subagent)
    scene.ask("Go on.", read("second.txt"))
    fork = scene.client.fork()
    scene.ask("Another way.", client=fork)
    scene.ask("And on.", read("third.txt"))
    scene.ask(f"The password is {SECRET}.", client=subagent)

    forget(scene)

    assert SECRET not in remains(scene)
    assert fact("delegated.txt") in scene.use("search_context", fork, query="keeper of delegated")
    forget(scene, fork)
    assert_empty(scene)


def test_nothing_is_deleted_without_a_yes(scene):
    scene.ask(f"The password is {SECRET}.")

    def answering(answer, *arguments):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, answer or b"y\n")
        env = scratch_environment(scene.bili.folder, BILI_DATA_DIR=str(scene.bili.proxy.data))
        with os.fdopen(keyboard), os.fdopen(terminal) as typed:
            program, stdin = [sys.executable, "-m", "bili_mitm", *arguments], typed if answer else subprocess.DEVNULL
            return subprocess.run(program, env=env, stdin=stdin, capture_output=True, text=True)

    for refused in (answering(answer, "prune", "--older-than", "0h") for answer in (b"", b"\n")):
        assert (refused.returncode, "nothing was deleted" in refused.stderr) == (1, True)
        assert "The password is" in refused.stdout
    assert "takes an age" in answering(b"y\n", "prune", "--older-than", "-3d").stderr
    assert "cannot be empty" in answering(b"y\n", "forget", "").stderr
    assert SECRET in remains(scene)
    assert answering(b"y\n", "prune", "--older-than", "0h").returncode == 0
    assert_empty(scene)
