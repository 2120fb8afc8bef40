"""A conversation goes to another machine in a capsule, and carries on there."""

import copy

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bili_mitm import CapsuleError, compress_context, search_capsule, unpack_capsule
from bili_mitm.archive.store import NO_LIMIT
from bili_mitm.capsule.packing import MAX_BYTES
from bili_mitm.export.capsules import export_capsule, import_capsule
from bili_mitm.export.document import document
from bili_mitm.search.finder import Search
from bili_mitm.simulator import Reply
from tests.clients import Anthropic, Gemini, Responses, Vllm, fact
from tests.scene import assert_views_only_grow, blocks_in, read


@pytest.fixture
def wire():
    return Anthropic


def head(archive, client):
    return archive.ledger.head(client.headers["x-acp-session"])


def exported(archive, client):
    return export_capsule(archive, archive.store.branch(head(archive, client)).conversation)


def move(client, source, target):
    return import_capsule(target, exported(source, client), MAX_BYTES)


def talking_to(bili, scene):
    client = scene.client.fork(session=False)
    client.base = f"{bili.proxy.url}/bili/{scene.simulator.url}"
    client.after_reply = bili.settle
    return client


def originals(archive, client):
    entries = archive.store.between(archive.store.lineage(head(archive, client)), 0, NO_LIMIT)
    return [(entry.ref, entry.time, archive.store.original(entry.original)[1]) for entry in entries]


def rows(archive):
    tables = ("conversations", "branches", "entries", "originals", "blocks", "layouts", "rounds", "handoffs")
    return {table: archive.database.rows(f"SELECT * FROM {table} ORDER BY 1, 2") for table in tables}


@pytest.mark.parametrize("wire", [Anthropic, Responses, Gemini, Vllm])
def test_it_resumes_with_the_same_view_and_its_folded_detail(scene, here, there, far_bili):
    scene.bury("Count the herons. \ud83d \x00 三")
    scene.use("acp_status")
    scene.use("decompress", blockId="m00001")
    before = scene.last

    move(scene.client, here, there)
    assert originals(there, scene.client) == originals(here, scene.client)
    moved = talking_to(far_bili, scene)
    scene.ask("Go on.", client=moved)

    assert blocks_in(scene.last) == blocks_in(before) != []
    assert_views_only_grow([before, scene.last])
    assert fact("file0.txt") not in scene.last.text
    assert fact("file0.txt") in scene.use("search_context", moved, query="keeper of file0")


def test_importing_again_changes_nothing_here_or_there(scene, here, empty):
    scene.bury()
    scene.use("acp_status")
    scene.client.history[-2:] = []
    scene.ask("Something else.")
    move(scene.client, here, empty)

    for source, target in ((here, empty), (empty, here)):
        before = rows(target)
        merged = move(scene.client, source, target)
        assert (merged.originals, merged.blocks) == (0, 0) and rows(target) == before


def test_a_later_capsule_adds_only_what_is_new_even_under_a_running_proxy(scene, here, there, far_bili):
    scene.bury()
    first = move(scene.client, here, there)
    moved = talking_to(far_bili, scene)
    scene.bury("Read more.", name="far", client=moved)
    scene.ask("Is that all?", client=moved)  # with the fold that the last digest has made due
    before = scene.last

    back = move(moved, there, here)
    scene.client.history = moved.history
    scene.ask("Home again.")

    assert (back.conversation, back.originals) == (first.conversation, 32)
    assert_views_only_grow([before, scene.last])
    assert blocks_in(scene.last) == blocks_in(before)
    assert fact("far0.txt") in scene.use("search_context", query="keeper of far0")


def test_a_conversation_that_went_on_differently_on_each_machine_keeps_both_ends(scene, here, there, far_bili):
    scene.ask("Begin.", read("start.txt"))
    name = move(scene.client, here, there).conversation
    scene.ask("At work.", read("office.txt"), client=talking_to(far_bili, scene))
    scene.ask("At home.", read("garden.txt"))

    move(scene.client, there, here)

    everything = str(document(here, here.ledger.head(name), full=True))
    assert fact("office.txt") in everything and fact("garden.txt") in everything
    assert move(scene.client, there, here).originals == 0
    assert fact("garden.txt") in scene.use("decompress", blockId="m00007")


def test_a_fork_takes_its_past_along_but_not_what_its_parent_did_afterwards(scene, here, empty):
    scene.bury()
    fork = scene.client.fork()
    scene.ask("The fork goes on.", client=fork)
    scene.bury("A secret of the parent's.", name="later")

    text = str(unpack_capsule(exported(here, fork)))
    move(fork, here, empty)

    assert fact("file0.txt") in text and "secret" not in text and "later0" not in text
    assert empty.views.layout(head(empty, fork), NO_LIMIT)[0] == here.views.layout(head(here, fork), NO_LIMIT)[0]
    assert move(scene.client, here, empty).originals == 30


def test_subagents_and_what_came_before_the_agents_own_compaction_go_along(scene, here, there, far_bili):
    session = scene.client.headers["x-acp-session"]
    scene.client.headers["x-claude-code-session-id"] = session
    scene.ask("Begin.", read("early.txt"))
    subagent = scene.new_client(session=False)
    subagent.headers = {"x-claude-code-session-id": session, "x-claude-code-agent-id": "scout"}
    scene.ask("Scout.", read("scouted.txt"), client=subagent)
    summary = "The work has begun, and an early file has been read from its start to its end."
    scene.ask("Your task is to create a detailed summary of this chat.", Reply(f"<summary>{summary}</summary>"))

    move(scene.client, here, there)
    moved = talking_to(far_bili, scene)
    moved.history = []
    scene.ask(f"{summary} Go on.", client=moved)

    for name in ("early", "scouted"):
        assert fact(f"{name}.txt") in scene.use("search_context", moved, query=f"keeper of {name}")


def test_the_library_can_search_an_exported_conversation(scene, here):
    scene.bury()

    assert fact("file3.txt") in search_capsule(exported(here, scene.client), "keeper of file3")


def test_a_capsule_of_plain_messages_becomes_a_conversation_that_later_capsules_extend(empty):
    messages = [{"role": "user", "content": "Find the heron."}, {"role": "search", "content": "It is at the weir."}]
    first = import_capsule(empty, compress_context(messages, session_id="s"), MAX_BYTES)
    messages.append({"role": "assistant", "content": [{"type": "text", "text": "Found."}]})
    second = import_capsule(empty, compress_context(messages, session_id="s"), MAX_BYTES)

    [listed] = empty.ledger.conversations()
    items = document(empty, empty.ledger.head("s"), full=False).items
    assert (first.originals, second.originals, listed.title) == (2, 1, "Find the heron.")
    assert [(item.role, item.text) for item in items[1:]] == [("tool", "It is at the weir."), ("assistant", "Found.")]


def test_a_conversation_whose_id_is_taken_gets_another(scene, here, empty):
    scene.ask("Mine.")
    messages = unpack_capsule(exported(here, scene.client))
    mine = import_capsule(empty, compress_context(messages), MAX_BYTES)
    messages[0]["bili"]["bundle"]["conversations"][0]["about"]["hint"] = "someone else's"

    theirs, again = (import_capsule(empty, compress_context(messages), MAX_BYTES) for _ in range(2))

    assert mine.conversation != theirs.conversation == again.conversation and again.originals == 0


def test_a_capsule_from_a_newer_bili_is_refused(empty):
    with pytest.raises(CapsuleError, match="newer bili"):
        import_capsule(empty, compress_context([{"role": "bili", "bili": {"version": 2}}]), MAX_BYTES)


def places(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(member, dict | list):
            yield from places(member)


def test_a_capsule_with_right_hashes_and_wrong_contents_is_refused_whole_or_is_usable(scene, here, empty):
    scene.ask("Read.", *(read(f"{number}.txt", 8000) for number in range(5)))
    scene.use("acp_status")
    intact = unpack_capsule(exported(here, scene.client))
    for message in intact:  # short, to try many
        message["content"] = ""
        if len(message["bili"].get("original", {}).get("data", "")) > 2000:
            message["bili"]["original"]["data"] = '{"role": "user", "content": "long"}'
    odd = [None, -1, 0, 1, 3, 10**6, 2**70, 1e300, "", "x", "\ud800", '{"role": 1}', "[]", [], [7], {}, True]

    @settings(derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
    @given(st.randoms(use_true_random=False))
    def check(random):
        messages = copy.deepcopy(intact)
        holder, key = random.choice([place for message in messages for place in places(message["bili"])])
        holder[key] = random.choice(odd)
        with pytest.raises(InterruptedError), empty.writing():  # which leaves the archive empty for the next
            try:
                merged = import_capsule(empty, compress_context(messages), MAX_BYTES)
            except CapsuleError as error:
                assert "capsule" in str(error)
            else:
                assert document(empty, empty.ledger.head(merged.conversation), full=False).items
                assert export_capsule(empty, merged.conversation) and Search.of(empty).index_some()
            raise InterruptedError

    check()
    intact[-1]["bili"]["block"]["block"]["end"] = 0
    with pytest.raises(CapsuleError, match="malformed"):
        import_capsule(empty, compress_context(intact), MAX_BYTES)
    assert not any(rows(empty).values())
