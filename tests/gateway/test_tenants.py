"""Tenants share a process's threads, connections and backlog, and none of them can hold up the others."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from bili_mitm import access_tokens
from bili_mitm.archive import Archive, schema
from bili_mitm.archive.postgres.pool import pool_for
from bili_mitm.archive.postgres.session import Server
from bili_mitm.errors import ArchiveUnavailable, ConfigError
from bili_mitm.location import Schema
from tests import postgres
from tests.clients import Anthropic, fact
from tests.gateway.link import Link
from tests.gateway.outages import Gateway, archived
from tests.proxy.transport.running import eventually
from tests.proxy.transport.servers import PATIENCE
from tests.scene import FOLDED, Scene, command, read


def holder_of_new_token(scene, name, url):
    client = scene.new_client()
    client.headers["x-bili-token"] = command(
        scene.bili.folder, "token", "add", name, BILI_DATABASE_URL=url
    ).stdout.strip()
    return client


@pytest.mark.slow
def test_one_tenants_stuck_lock_is_no_outage_for_another(database_url, strict, tmp_path):
    with Gateway(tmp_path, database_url) as bili:
        scene = Scene(bili, strict, Anthropic)
        ann = holder_of_new_token(scene, "ann", database_url)

        with Archive(Schema(database_url, "ann")) as stuck, stuck.writing():
            assert scene.ask("Begin.", client=ann) == "Done."
            scene.bury(files=11)
        bili.await_recovery()

        assert FOLDED in scene.last.text
        assert bili.stats()["problems"] == []
        assert archived(database_url, ann, "ann")[1:] == (1, 1)
        assert not (bili.proxy.data / "tokens").exists()


@pytest.mark.slow
def test_an_idle_tenant_is_closed_and_comes_back_as_it_was(strict, tmp_path):
    changes = "from bili_mitm.proxy.turns import services; services.IDLE_SECONDS = 0.3"
    with Gateway(tmp_path, "", changes=changes) as bili:
        scene, process = Scene(bili, strict, Anthropic), psutil.Process(bili.proxy.process.pid)
        ann = holder_of_new_token(scene, "ann", "")
        scene.ask("Begin.", read("a.txt"), client=ann)

        eventually(lambda: not any("/ann/" in file.path for file in process.open_files()))

        assert fact("a.txt") in scene.use("search_context", client=ann, query="keeper of a")
        assert bili.proxy.direct(headers=ann.headers).get("/__bili/stats").json()["requests"] == 3


@pytest.mark.slow
def test_a_full_backlog_drops_what_comes_and_says_so(database_url, strict, tmp_path):
    link = Link(postgres.shared_server().port)
    changes = "from bili_mitm.engine import backlog; backlog.MOST_BYTES, backlog.MOST_ENTRIES = 10_000, 1"
    with Gateway(tmp_path, link.url_for(database_url), changes=changes) as bili:
        scene = Scene(bili, strict, Anthropic)
        late = scene.new_client()

        with link.setting(is_down=True):
            scene.ask("Begin.")
            assert scene.ask("Too long. " * 1000, client=late) == "Done."
        bili.await_recovery()
    link.close()

    assert archived(database_url, scene.client)[1:] == (1, 1)
    assert archived(database_url, late) == ("", 0, 0)
    assert "but for 2 requests and ledger entries" in bili.log


@pytest.mark.slow
def test_more_tenants_than_threads_all_go_on_while_the_database_is_slow(database_url, strict, tmp_path, monkeypatch):
    """Each would hold a thread for a quarter of a minute, and their clients give up after one."""
    monkeypatch.setenv("BILI_DATABASE_URL", database_url)
    link, tokens = Link(postgres.shared_server().port), [access_tokens.add(f"t{number}") for number in range(40)]
    with Gateway(tmp_path, link.url_for(database_url)) as bili:
        scene = Scene(bili, strict, Anthropic)
        scene.ask("Begin.")
        scene.settles, clients = False, [scene.new_client() for _ in tokens]
        for client, token in zip(clients, tokens, strict=True):
            client.headers["x-bili-token"] = token

        with link.setting(delay=0.5), ThreadPoolExecutor(len(clients)) as threads:
            assert set(threads.map(lambda client: client.ask("Begin."), clients)) == {"Done."}
        bili.await_recovery()
    link.close()

    assert {archived(database_url, client, f"t{at}")[1:] for at, client in enumerate(clients)} == {(1, 1)}


def test_tenants_take_turns_with_the_one_connection_that_a_full_server_leaves(database_url):
    def write(tenant):
        with Archive(Schema(database_url, tenant), PATIENCE, urgent=True) as archive, archive.writing():
            return archive.database.rows("SELECT current_schema, pg_sleep(0.01)")[0][0], archive.database.moved()

    postgres.shared_server().ask(f"ALTER DATABASE {database_url.rpartition('/')[2]} CONNECTION LIMIT 1")
    write("")

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(write, ["a", "b", "c"])) == [(f"bili_{name}", False) for name in "abc"]


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [("bili:", "bili:x", "password authentication failed"), ("/bili", "/none", "does not exist")],
)
def test_a_command_is_told_of_a_wrong_url_and_a_proxy_outlasts_it(database_url, monkeypatch, right, wrong, said):
    monkeypatch.setattr("bili_mitm.archive.postgres.pool.RESTART_SECONDS", 0)
    monkeypatch.setattr("bili_mitm.archive.postgres.pool.LATER_PROBE_SECONDS", 3600)
    location = Schema(wrong.join(database_url.rsplit(right, 1)))

    with pytest.raises(ConfigError, match=said) as refusal:
        Archive(location)
    with pytest.raises(ArchiveUnavailable, match=said):
        Archive(location, urgent=True).database.rows("SELECT 1")

    assert postgres.shared_server().password not in str(refusal.value)


@pytest.mark.parametrize("password", ["se@cret", "se/cret", "s@e/cret", "s@e:cret"])
def test_a_password_that_would_pass_for_an_address_is_refused_unquoted(password):
    with pytest.raises(ConfigError, match="%40") as refusal:
        Archive(Schema(f"postgresql://bili:{password}@127.0.0.1/bili"))

    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("rest", "said"), [("db..invalid/bili", "no valid name"), ("127.0.0.1/bili?schema=public", "own parameters")]
)
def test_a_slip_in_the_url_is_named(rest, said):
    with pytest.raises(ConfigError, match=said):
        Archive(Schema(f"postgresql://bili:secret@{rest}"))


def test_the_database_is_found_again_after_a_try_that_had_no_descriptor(database_url, monkeypatch):
    def connect(server):
        if failures:
            raise failures.pop()
        return usual(server)

    failures, usual, pool = [OSError("Too many open files")], Server.connect, pool_for(database_url)
    monkeypatch.setattr(Server, "connect", connect)

    pool.lose(failures[0], pool.generation, asked=0)

    eventually(lambda: not (failures or pool.failure))


def test_no_request_waits_for_an_archive_to_be_migrated(database_url, monkeypatch):
    def upgrade(_connection, rows, _version):
        may_end.wait()
        rows(f"UPDATE alembic_version SET version_num = '{schema.VERSION}'")

    def is_open():
        with suppress(ArchiveUnavailable):
            return urgent.rows("SELECT 1")

    Archive(Schema(database_url)).database.rows(f"UPDATE alembic_version SET version_num = '{schema.VERSION - 1}'")
    monkeypatch.setattr("bili_mitm.archive.migrations.upgrade", upgrade)
    may_end, urgent = threading.Event(), Archive(Schema(database_url), urgent=True).database

    assert not is_open()
    may_end.set()
    eventually(is_open)
