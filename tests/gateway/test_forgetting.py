"""What deleting leaves on PostgreSQL, and retention among several proxies."""

import asyncio
import json
import threading

import psutil
import pytest

from bili_mitm.archive import Archive, maintenance
from bili_mitm.archive.postgres import space
from bili_mitm.cli import db, forget
from bili_mitm.config import Retention
from bili_mitm.errors import ArchiveError
from bili_mitm.forgetting import deletion, plans, retention
from bili_mitm.forgetting.retention import InUse, prune_all
from bili_mitm.location import Schema
from bili_mitm.search.finder import Search
from tests import postgres
from tests.forgetting.remains import SECRET, readable
from tests.forgetting.test_retention import Retaining, converse, listed
from tests.proxy.transport.running import eventually


@pytest.fixture
def archive(database_url, tmp_path, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("BILI_DATABASE_URL", database_url)
    with Archive(Schema(database_url)) as archive:
        yield archive


def confide(archive):
    """A conversation with the secret in its title, its message and the index."""
    name = converse(archive, 1, text=f"The password is {SECRET}")
    archive.store.set_title(name, SECRET)
    Search.of(archive).catch_up()
    archive.database.rows("ANALYZE; SELECT gin_clean_pending_list('ix_index_tokens_lexemes')")
    return name


def test_forget_hides_it_from_every_query_and_only_a_rewrite_clears_the_data_files(archive, capsys):
    server = postgres.shared_server()
    [(number,)] = archive.database.rows("SELECT oid FROM pg_database WHERE datname = current_database()")

    def is_in(folder):
        server.ask("CHECKPOINT")
        return any(SECRET.encode() in file.read_bytes() for file in (server.data / folder).iterdir() if file.is_file())

    kept, name = converse(archive, 1), confide(archive)
    assert SECRET in readable(archive.database)

    forget.forget([name], None, None, agreed=True)

    assert "does not wipe" in capsys.readouterr().out
    assert SECRET not in readable(archive.database) and is_in(f"base/{number}")

    db.rewrite(agreed=True)

    assert not is_in(f"base/{number}") and is_in("pg_wal") and listed(archive) == {kept}


def test_a_rewrite_is_refused_while_it_would_carry_deleted_rows_over(archive, monkeypatch):
    monkeypatch.setattr(space, "READERS_SECONDS", 0)
    name = converse(archive, 1)
    with Archive(archive.location) as backup, backup.database.reading():
        assert listed(backup) == {name}
        deletion.carry_out(archive, lambda: plans.forgetting(archive, [name]))
        with pytest.raises(ArchiveError, match="an older transaction"):
            db.rewrite(agreed=True)


def test_one_process_deletes_at_a_time_and_the_next_knows_what_is_unfinished(archive):
    found = []

    def follow():
        with Archive(archive.location) as other, other.space.deleting() as deleting:
            found.append(deleting.unfinished)

    with archive.space.deleting() as deleting:
        (follower := threading.Thread(target=follow)).start()
        while not archive.database.rows("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"):
            assert follower.is_alive()
        converse(Archive(archive.location), 0)  # writers do not wait for it
        deleting.set_unfinished(True)
    follower.join()

    assert found == [True]


def test_one_proxy_prunes_every_tenant_and_spares_what_another_has_open(archive, tmp_path, monkeypatch):
    old, open_, attached = (converse(archive, 9) for _ in range(3))
    broken, anns = (Archive(Schema(archive.location.url, name)) for name in ("aa", "ann"))
    broken.database.rows("UPDATE alembic_version SET version_num = '999'")
    hers, limits = converse(anns, 9), Retention(max_age_days=7)
    monkeypatch.setattr(retention, "RENEW_SECONDS", 0.01)

    async def other_proxy():
        in_use = InUse([open_], [archive.ledger.head(attached)])
        task = asyncio.create_task(retention.enforce(Retention(), lambda: in_use))
        while not maintenance.held(archive.database):
            await asyncio.sleep(0.01)
        task.cancel()

    asyncio.run(asyncio.wait_for(other_proxy(), 60))
    lines = list(prune_all(tmp_path, limits, InUse()))

    assert [old in lines[0], "newer bili" in lines[1], f"ann: deleted conversation {hers}" in lines[2]] == [True] * 3
    assert listed(archive) == {open_, attached} and not listed(anns)
    later = converse(anns, 9)
    assert list(prune_all(tmp_path, limits, InUse())) == []
    assert later in json.dumps(list(prune_all(tmp_path, Retention(max_age_days=8), InUse())))


@pytest.mark.slow
def test_a_personal_proxy_leaves_the_teams_archives_alone(archive, tmp_path):
    anns = Archive(Schema(archive.location.url, "ann"))
    own, hers = converse(archive, 31), converse(anns, 31)

    with Retaining(tmp_path, {"BILI_DATABASE_URL": archive.location.url}) as bili:
        bili.await_deletion(own)
        eventually(lambda: not psutil.Process(bili.proxy.process.pid).children())

    assert listed(anns) == {hers}
