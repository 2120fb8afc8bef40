"""When the database is slow or down, requests go on with the view that the provider has, and the archive catches up."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from bili_mitm.archive import Archive
from bili_mitm.engine.runner import UNREACHABLE
from bili_mitm.location import Schema
from bili_mitm.simulator import Reply
from tests import postgres
from tests.clients import Anthropic, Chat, Gemini, Responses, fact
from tests.gateway.link import Link
from tests.gateway.outages import OUTAGE, Gateway, archived
from tests.proxy.transport.running import eventually
from tests.scene import FOLDED, Scene, assert_views_only_grow, blocks_in, call, command, read

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def site(postgres_installed, tmp_path_factory):
    """A database, and a proxy that reaches it over a link."""
    server = postgres.shared_server()
    url, link = server.new_database(), Link(server.port)
    with Gateway(tmp_path_factory.mktemp("linked"), link.url_for(url)) as bili:
        yield SimpleNamespace(server=server, url=url, link=link, bili=bili)
    link.close()
    server.drop_database(url)
    assert "Traceback" not in bili.log and server.password not in bili.log


@pytest.fixture(scope="module")
def other(site, tmp_path_factory):
    """A second proxy, which no fault of the link's reaches."""
    with Gateway(tmp_path_factory.mktemp("direct"), site.url) as bili:
        yield bili


@pytest.fixture
def scene(site, strict, request):
    site.bili.await_recovery()
    return Scene(site.bili, strict, getattr(request, "param", Anthropic))


@contextmanager
def through(scene, bili):
    usual, scene.bili = scene.bili, bili
    scene.client.base = scene.new_client().base
    yield
    scene.bili = usual
    scene.client.base = scene.new_client().base


def billed(scene):
    return len(scene.prompts) + len(scene.simulator.summaries)


def down(site):
    return site.link.setting(is_down=True)


def silent(site):
    return site.link.setting(swallows=True)


def sluggish(site):
    return site.link.setting(delay=0.5)


@contextmanager
def locked(site):
    with Archive(Schema(site.url)) as stuck, stuck.writing():
        yield


@contextmanager
def altered(site, change, undoing):
    altering = f"ALTER DATABASE {site.url.rpartition('/')[2]}"
    site.server.ask(f"{altering} {change}")
    site.link.cut()
    yield
    site.server.ask(f"{altering} {undoing}")


def read_only(site):
    return altered(site, "SET default_transaction_read_only = on", "RESET ALL")


def full(site):
    return altered(site, "CONNECTION LIMIT 0", "CONNECTION LIMIT -1")


@pytest.mark.parametrize(
    ("trouble", "scene"),
    [
        (down, Anthropic),
        *(pytest.param(down, wire, marks=slow) for wire in (Chat, Gemini, Responses)),
        *(pytest.param(trouble, Anthropic, marks=slow) for trouble in (silent, sluggish, locked, read_only, full)),
    ],
    indirect=["scene"],
)
def test_the_view_only_grows_in_an_outage_and_the_archive_catches_up(site, scene, trouble):
    scene.bury_and_rest()
    scene.use("search_context", query="keeper of file0")
    start, outages = len(scene.prompts) - 1, site.bili.log.count(OUTAGE)

    with trouble(site):
        assert scene.ask("Go on.", read("a.txt"), read("b.txt"), Reply("Last words.")) == "Last words."
    site.bili.await_recovery()

    text, branches, requests = archived(site.url, scene.client)
    assert fact("a.txt") in text and text.endswith("Last words.")
    assert (branches, requests) == (1, billed(scene))
    assert site.bili.log.count(OUTAGE) == outages + 1
    assert [OUTAGE in problem for problem in site.bili.stats()["problems"]] == [True]
    scene.ask("And on.")
    assert len({tuple(blocks_in(prompt)) for prompt in scene.prompts[start:-1]}) == 1
    assert FOLDED in scene.last.text
    assert_views_only_grow(scene.prompts[start:])


def test_tools_fail_politely_in_an_outage_and_folding_goes_on_after_it(site, scene):
    scene.ask("Begin.", read("first.txt"))

    with down(site):
        assert scene.use("search_context", query="keeper") == UNREACHABLE
        scene.ask("Go on.", read("a.txt"))
        counting = scene.client.fork(session=False)
        counting.history.append(counting.user("How large is this?"))
        assert counting.post("/v1/messages/count_tokens").status_code == 200
        answer = site.bili.proxy.admin.post("/tool", json={"name": "acp_status", "meta": {"callId": "1"}}).json()
    site.bili.await_recovery()

    assert UNREACHABLE in str(answer) and answer["unknown"]
    assert_views_only_grow(scene.prompts)
    scene.bury(files=11)
    assert FOLDED in scene.last.text
    assert fact("a.txt") in scene.use("search_context", query="keeper of a")


def test_a_conversation_that_begins_and_ends_in_an_outage_is_archived(site, scene):
    with down(site):
        scene.ask("Begin.", read("a.txt"), Reply("Last words."))
    site.bili.await_recovery()

    text, *counts = archived(site.url, scene.client)
    assert text.startswith("Begin.") and text.endswith("Last words.")
    assert counts == [1, 2]


def test_a_compaction_in_an_outage_keeps_the_past_within_reach(site, scene):
    summary = "The work so far: two files were read, and nothing in either of them needed a change."
    scene.ask("Begin.", read("a.txt"))

    with down(site):
        scene.ask("Go on.", read("b.txt"))
        compacting = scene.client.fork(session=False)
        compacting.headers["x-claude-code-request-class"] = "compaction"
        scene.ask("Summarise.", Reply(f"<summary>\n{summary}\n</summary>"), client=compacting)
        scene.client.history = []
        scene.ask(f"This session is being continued.\n\nSummary:\n{summary}\n\nGo on.", read("c.txt"))

    site.bili.await_recovery()

    found = scene.use("search_context", query="keeper herons")
    assert fact("a.txt") in found and fact("b.txt") in found
    assert archived(site.url, scene.client)[2] == billed(scene)


def test_a_conversation_with_no_id_stays_one_conversation(site, scene):
    def conversations():
        with Archive(Schema(site.url)) as archive:
            return [found.items for found in archive.ledger.conversations() if found.title == "I have no id."]

    scene.client = scene.new_client(session=False, tools=())
    scene.ask("I have no id.")

    with down(site):
        for number in range(3):
            scene.ask(f"Question {number}.")
    site.bili.await_recovery()

    assert conversations() == [8]


def test_an_entry_whose_commit_goes_unanswered_is_entered_once(site, scene):
    scene.ask("Begin.", read("a.txt"))

    site.link.cuts_after = (b"receipts", b"COMMIT")
    site.link.cut()  # so that statements are sent in full, as they are not once a connection has prepared them
    scene.ask("Go on.")
    scene.ask("And on.")

    assert not site.link.cuts_after
    eventually(lambda: archived(site.url, scene.client)[2] >= billed(scene))
    assert archived(site.url, scene.client)[1:] == (1, billed(scene))


@pytest.mark.parametrize("is_known", [True, pytest.param(False, marks=slow)])
def test_what_was_forgotten_meanwhile_does_not_come_back(site, other, scene, is_known):
    with through(scene, site.bili if is_known else other):
        scene.ask("Begin.", read("a.txt"))

    with down(site):
        scene.ask("Go on.")
        session = scene.client.headers["x-acp-session"]
        forgot = command(site.bili.folder, "forget", session, "--yes", BILI_DATABASE_URL=site.url)
    site.bili.await_recovery()

    assert forgot.returncode == 0, forgot.stderr
    assert archived(site.url, scene.client) == ("", 0, 0)


def test_a_first_request_that_catches_up_after_the_second_is_no_conversation_of_its_own(site, other, scene):
    with down(site):
        scene.ask("Begin.")
        with through(scene, other):
            scene.ask("Go on.", Reply("Last words."))
    site.bili.await_recovery()

    text, *counts = archived(site.url, scene.client)
    assert text.endswith("Last words.") and counts == [1, 2]


def test_a_conversation_that_went_on_elsewhere_is_not_forked(site, other, scene):
    scene.ask("Begin.", read("a.txt"))

    with down(site):
        scene.ask("Go on.", read("b.txt"))
        with through(scene, other):
            scene.ask("And on.", Reply("Last words."))
    site.bili.await_recovery()

    text, *counts = archived(site.url, scene.client)
    assert fact("b.txt") in text and text.endswith("Last words.")
    assert counts == [1, billed(scene)]


def test_a_proxy_that_has_missed_a_fold_sends_nothing_that_is_refused(site, other, scene):
    scene.ask("Begin.", read("a.txt"))
    with through(scene, other):
        scene.bury(files=9)
        assert FOLDED in scene.last.text

    with down(site):
        assert scene.ask("Go on.", read("b.txt")) == "Done."
    site.bili.await_recovery()

    assert scene.ask("And on.") == "Done."
    assert FOLDED in scene.last.text


@slow
def test_thinking_that_came_of_a_view_without_another_proxys_hidden_round_is_left_out(site, other, scene):
    scene.ask("Begin.")
    with through(scene, other):
        scene.use("acp_status")

    with down(site):
        scene.ask("Go on.")
    site.bili.await_recovery()

    assert scene.ask("And on.") == "Done."


@slow
def test_requests_that_are_queued_for_a_slow_database_all_go_on(site, scene):
    """One at a time they would take five minutes, and their clients give up after one."""
    scene.settles = False
    clients = [scene.new_client() for _ in range(100)]

    with site.link.setting(delay=0.2), ThreadPoolExecutor(100) as threads:
        answers = list(threads.map(lambda client: client.ask(f"I am {client.headers}."), clients))
    site.bili.await_recovery()

    assert answers == ["Done."] * 100
    assert {archived(site.url, client)[1:] for client in clients} == {(1, 1)}


@slow
def test_a_proxy_starts_while_the_database_is_down(site, strict, tmp_path):
    with down(site):
        bili = Gateway(tmp_path, site.link.url_for(site.url))
        scene = Scene(bili, strict, Anthropic)
        answer = scene.ask("Begin.", read("a.txt"), Reply("Last words."))
    with bili:
        bili.await_recovery()

    assert answer == "Last words."
    assert archived(site.url, scene.client)[1:] == (1, 2)


@pytest.fixture
def lagging_url(postgres_server):
    """Of a database that loses, in a crash, each commit which was not waited for."""
    postgres_server.ask("ALTER SYSTEM SET wal_writer_delay = '10s'")
    postgres_server.ask("SELECT pg_reload_conf()")
    return postgres_server.new_database()


@slow
def test_a_crash_during_or_after_the_last_reply_loses_nothing(postgres_server, lagging_url, strict, tmp_path):
    def crashing(_):
        postgres_server.restart(crash=True)
        return Reply("Last words.")

    with Gateway(tmp_path, lagging_url, restart=30) as bili:
        scene = Scene(bili, strict, Anthropic)
        scene.ask("Begin.", read("a.txt"), crashing)
        eventually(lambda: archived(lagging_url, scene.client)[0].endswith("Last words."))
        eventually(lambda: archived(lagging_url, scene.client)[1:] == (1, 2))
        bili.await_recovery()
        assert fact("a.txt") in archived(lagging_url, scene.client)[0]

        scene.ask("One more thing.", Reply("The very last."))
        bili.proxy.process.kill()
        postgres_server.restart(crash=True)

    text, *counts = archived(lagging_url, scene.client)
    assert "One more thing." in text and text.endswith("The very last.") and counts == [1, 3]


@slow
def test_a_restart_during_a_compaction_stores_it_once(postgres_server, strict, tmp_path):
    def restarting(_):
        postgres_server.restart()
        return Reply("<summary>One file was read, and nothing in it needed a change.</summary>")

    with Gateway(tmp_path, url := postgres_server.new_database(), restart=30) as bili:
        scene = Scene(bili, strict, Anthropic)
        scene.ask("Begin.", read("a.txt"))
        compacting = scene.client.fork(session=False)
        compacting.headers["x-claude-code-request-class"] = "compaction"
        scene.ask("Summarise.", restarting, client=compacting)
        scene.ask("Go on.")  # which stores any backlog first

    with Archive(Schema(url)) as archive:
        assert archive.database.rows("SELECT count(*) FROM handoffs") == [(1,)]


@slow
def test_a_restart_or_a_crash_is_waited_out_and_loses_no_entry(postgres_server, lagging_url, strict, tmp_path):
    def restarting(*, crash):
        def reply(_):
            postgres_server.stop(crash=crash)
            restarts.append(threads.submit(postgres_server.start))
            return call("search_context", query="keeper of first")

        return reply

    url, restarts = lagging_url, []
    with Gateway(tmp_path, url, restart=30) as bili, ThreadPoolExecutor() as threads:
        scene = Scene(bili, strict, Anthropic)
        scene.ask("Begin.", read("first.txt"))
        scene.bury(files=11)
        scene.ask("Look it up.", restarting(crash=False))
        assert fact("first.txt") in scene.last.results[-1].text
        assert bili.stats()["problems"] == []
        restarts.pop().result()

        scene.ask("Go on.", read("a.txt"), read("b.txt"))
        postgres_server.restart(crash=True)
        scene.ask("And on.", Reply("Last words."))
        bili.await_recovery()

        assert FOLDED in scene.last.text
        text, *counts = archived(url, scene.client)
        assert fact("b.txt") in text and text.endswith("Last words.")
        assert counts == [1, billed(scene)]
