"""Both databases keep the promises that the archive is built on, and give the same answers to the same statement."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from bili_mitm.archive import Archive, schema, views
from bili_mitm.archive.sql import among, greatest, least
from bili_mitm.archive.store import About
from bili_mitm.errors import BiliError, ConfigError
from bili_mitm.location import Schema, locate

ODD = ["\0", "\uffff", "0", "1", "'", '"', "\\", "%", "?", ":name", "$1", "{", ",", "NULL", " ", "é", "🦉", "\n"]


def add(archive, title=""):
    with archive.writing():
        return archive.store.add_conversation(About("anthropic", title, "", "", "", title))


def count(archive):
    return archive.database.rows("SELECT count(*) FROM conversations")[0][0]


def test_any_text_comes_back_whole_and_is_found_by_itself(location):
    dice, table = random.Random(7), schema.conversations
    texts = sorted({"".join(dice.choices(ODD, k=dice.randrange(5))) for _ in range(60)})
    with Archive(location) as archive:
        names = {text: add(archive, text) for text in texts}
        rows, run = archive.database.rows, archive.database.run

        for text, name in names.items():
            assert archive.store.about(name).title == text
            assert rows("SELECT id FROM conversations WHERE session_id = ?", (text,)) == [(name,)]
            assert run(select(table.c.id, table.c.title).where(table.c.title == text)).all() == [(name, text)]


def test_a_list_may_be_empty_or_longer_than_the_limit_on_parameters(location):
    with Archive(location) as archive:
        rows, run, shards = archive.database.rows, archive.database.run, schema.index_shards
        for size in (1, 2**40, -(2**62)):
            rows("INSERT INTO index_shards (passages) VALUES (?)", (size,))
        sizes = select(shards.c.passages).order_by(shards.c.passages)

        for values, inside in [([], []), ([1, 2**40], [1, 2**40]), ([*range(70_000), -(2**62)], [-(2**62), 1])]:
            text = "SELECT passages FROM index_shards WHERE passages {} :values AND '?:x' != '' ORDER BY passages"
            assert [size for (size,) in rows(text.format("IN"), {"values": values})] == inside
            assert run(sizes.where(among(shards.c.passages, values))).scalars().all() == inside
            assert len(rows(text.format("NOT IN"), {"values": values})) == 3 - len(inside)
            assert len(run(sizes.where(~among(shards.c.passages, values))).all()) == 3 - len(inside)

        [(total, most, fewest)] = rows("SELECT sum(passages), greatest(?, 2), least(?, 2) FROM index_shards", (1, 1))
        assert (type(total), total, most, fewest) == (int, 1 + 2**40 - 2**62, 2, 1)
        assert run(select(greatest(1, 2), least(1, 2))).all() == [(2, 1)]


def test_a_transaction_is_undone_by_an_error_and_a_reader_keeps_its_snapshot(location):
    with Archive(location) as archive, Archive(location) as other:
        with pytest.raises(IntegrityError), archive.writing():
            add(archive)
            for _ in range(2):
                archive.database.rows("INSERT INTO index_sources (source) VALUES (?)", (1,))

        with archive.database.reading():
            assert count(archive) == 0
            add(other)
            assert count(archive) == 0
        assert count(archive) == 1


def test_the_data_version_changes_with_the_commits_of_others_alone(location):
    with Archive(location) as archive, Archive(location) as other:
        version = archive.database.data_version
        before = version()
        add(archive)
        assert version() == before

        with other.writing():
            add(other)
            meanwhile = version()
        assert (after := version()) not in (before, meanwhile)
        with archive.writing():
            assert version() == after


def test_writers_take_turns(location):
    def take_refs(_):
        with Archive(location) as own, own.database.waiting():
            for _ in range(20):
                with own.writing():
                    [(last,)] = own.database.rows("SELECT last_ref FROM conversations")
                    own.database.rows("UPDATE conversations SET last_ref = ?", (last + 1,))

    with Archive(location) as archive, ThreadPoolExecutor(4) as threads:
        add(archive)
        list(threads.map(take_refs, range(4)))

        assert archive.database.rows("SELECT last_ref FROM conversations") == [(80,)]


def test_tenants_that_share_connections_see_only_their_own_rows(database_url):
    names = ["", "ann", "public", "pg-catalog"]
    ready = threading.Barrier(len(names))

    def work(tenant):
        with Archive(Schema(database_url, tenant)) as archive:
            ready.wait()
            for _ in range(30):
                add(archive, tenant)
                with pytest.raises(ZeroDivisionError), archive.writing():  # a rollback also undoes a SET
                    raise ZeroDivisionError
                assert archive.database.rows("SELECT DISTINCT title FROM conversations") == [(tenant,)]
            return count(archive)

    with ThreadPoolExecutor(len(names)) as threads:
        assert list(threads.map(work, names)) == [30] * len(names)


def test_threads_that_start_together_share_one_pool(database_url):
    ready = threading.Barrier(8)

    def opened(_):
        ready.wait()
        return Archive(Schema(database_url), urgent=True).database.pool

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(opened, range(8)))) == 1


def test_tenants_that_take_turns_keep_their_plans(database_url):
    tenants = [Archive(Schema(database_url, f"token-{number}"), urgent=True) for number in range(12)]
    for _ in range(10):
        for archive in tenants:
            archive.heads.of(1)

    kept = "SELECT generic_plans + custom_plans FROM pg_prepared_statements WHERE strpos(statement, ?) > 0"
    for archive in tenants:
        [(uses,)] = archive.database.rows(kept, (f" {archive.location.name} */ \nSELECT branches.id",))
        assert uses == 8  # a statement is prepared at its third use


def test_each_restart_is_noticed_whichever_connection_a_tenant_gets(postgres_server):
    url = postgres_server.new_database()
    tenants = [Archive(Schema(url, name), urgent=True) for name in ("ann", "bob", "cy")]
    for archive in tenants:
        count(archive)

    for archive in tenants:
        before = archive.database.pool.generation
        postgres_server.restart()
        count(archive)
        assert archive.database.pool.generation > before


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_the_usual_spellings_of_the_url_are_read(monkeypatch, scheme):
    monkeypatch.setenv("BILI_DATABASE_URL", f" {scheme}://bili:hunter2@db/bili\r\n")

    assert locate("ann") == Schema("postgresql://bili:hunter2@db/bili", "ann")
    assert "hunter2" not in repr(locate("ann"))


@pytest.mark.parametrize(
    "url",
    ["mysql://a:hunter2@db/x", "a:hunter2@db", "postgresql://a:hunter2%zz@127.0.0.1:1", "postgresql://a:hunter2@[x"],
)
def test_a_wrong_url_is_named_without_its_password(monkeypatch, url):
    monkeypatch.setenv("BILI_DATABASE_URL", url)

    with pytest.raises(ConfigError, match="BILI_DATABASE_URL") as raised:
        Archive(locate())

    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", ["../ann", 'a"; DROP', "Ann", "a" * 33])
def test_only_a_tokens_name_names_a_tenant(name):
    with pytest.raises(BiliError, match="no token has the name"):
        locate(name)


def test_the_summaries_under_an_id_come_first_however_old(location, monkeypatch):
    monkeypatch.setattr(views, "RECENT_HANDOFFS", 1)
    monkeypatch.setattr(views, "SEARCHED_HANDOFFS", 3)
    with Archive(location) as archive, archive.writing():
        for number, session in enumerate(["old", "", "old", "", "other", "new"]):
            branch = archive.store.add_branch(add(archive, session), None, 0, 0, archive.store.now(), side=False)
            archive.views.add_handoff(branch, f"summary {number}")

        def found(session):
            return [int(handoff.ending[-1]) for handoff in archive.views.handoffs(session)]

        assert (found("old"), found("new"), found("unknown"), found("")) == ([2, 0, 5], [5], [5], [3, 5, 4])
