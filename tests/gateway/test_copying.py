"""`bili db copy` moves SQLite archives into PostgreSQL whole, verified, and with their tokens."""

import sqlite3
from contextlib import closing

import pytest

from bili_mitm import access_tokens
from bili_mitm.access_tokens.table import TokenTable
from bili_mitm.archive import Archive, schema, tenants
from bili_mitm.archive.postgres import bulk
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.archive.store import NO_LIMIT
from bili_mitm.cli import db
from bili_mitm.copying.archives import TABLES
from bili_mitm.errors import BiliError
from bili_mitm.forgetting import deletion, garbage, plans, tombstones
from bili_mitm.location import Schema
from tests.archive.test_migrations import restore
from tests.clients import WIRES, Anthropic, fact
from tests.forgetting.test_retention import converse, listed
from tests.scene import Bili, Scene, assert_views_only_grow, blocks_in


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir(mode=0o700)
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def source(folder):
    with Archive(folder) as archive:
        yield archive


@pytest.fixture
def copy(folder, database_url, capsys):
    """Runs the command, and returns what it printed."""

    def run(named=None, tenant=""):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("BILI_DATABASE_URL", database_url)
            patch.setenv("BILI_TENANT", tenant)
            db.copy(named)
        return capsys.readouterr().out

    return run


@pytest.fixture
def target(database_url):
    with Archive(Schema(database_url)) as archive:
        yield archive


def contents(archive):
    return {table.name: sorted(map(tuple, archive.store.run(table.select()))) for table in TABLES}


@pytest.mark.slow
def test_a_running_conversation_resumes_with_the_same_view_under_the_same_token(tmp_path, strict, database_url):
    gateway = {"allowedHosts": ["127.0.0.1"]}
    with Bili(tmp_path, {"BILI_DATABASE_URL": ""}, gateway) as old:
        token = old.command("token", "add", "ann").stdout.strip()
        scene = Scene(old, strict, Anthropic)
        scene.client.headers["x-bili-token"] = token
        scene.bury("Count the herons. \x00 三")
        scene.use("decompress", blockId="m00001")
        scene.ask("Is that all?")
        before = scene.last
    (far := tmp_path / "far").mkdir()
    with Bili(far, {"BILI_DATABASE_URL": database_url}, gateway) as new:
        done = new.command("db", "copy", str(old.proxy.data))
        assert done.returncode == 0 and "Token ann: copied 1 conversation" in done.stdout, done.stderr
        scene.bili, scene.client.base = new, f"{new.proxy.url}/bili/{strict.url}"

        scene.ask("Go on.")

        assert blocks_in(scene.last) == blocks_in(before) != []
        assert_views_only_grow([before, scene.last])
        assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")


@pytest.mark.parametrize("version", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_an_older_format_is_copied_whole_and_its_file_is_not_changed(tmp_path, copy, target, version):
    old = restore(version, tmp_path / "old")
    before = (old / FILE).read_bytes()

    assert f"copied {len(WIRES)} conversations" in copy(old)

    assert (old / FILE).read_bytes() == before and not target.index.backlog()
    assert "copied earlier" in copy(old)
    with Archive(old) as migrated:
        assert contents(target) == contents(migrated)
    assert all(target.views.layout(target.ledger.head(name), NO_LIMIT)[0].blocks for name in listed(target))


def test_odd_text_tombstones_and_the_targets_own_settings_are_kept_and_no_id_is_used_again(source, copy, target):
    kept, gone = converse(source, 1), converse(source, 1)
    source.store.set_title(kept, "a\0b \uffff0 \\N\t\n")
    source.database.rows("UPDATE conversations SET session_id = id")
    last = source.ledger.head(gone)
    deletion.carry_out(source, lambda: plans.forgetting(source, [gone]))
    target.memory.set_switch("/project", enabled=True)

    copy()

    assert contents(target) == contents(source) | {"memory_switches": [("/project", True)]}
    assert tombstones.holds(target, gone) and not tombstones.holds(target, kept)
    assert target.ledger.head(converse(target, 0)) > last


def test_a_copy_that_is_cut_short_or_reads_back_wrong_leaves_nothing_and_can_be_run_again(source, copy, target, capsys):
    converse(source, 1)
    write, empty = bulk.write, contents(target)

    def interrupted(database, table, rows):
        write(database, table, rows)
        if table is schema.entries:
            raise KeyboardInterrupt

    def altering(database, table, rows):
        write(database, table, rows)
        database.rows("UPDATE entries SET tokens = tokens + 1")

    for faulty, error in ((interrupted, KeyboardInterrupt), (altering, BiliError)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
            patch.setattr(bulk, "write", faulty)
            copy()
        assert contents(target) == empty
    assert "entries did not read back" in capsys.readouterr().err
    copy()
    assert contents(target) == contents(source)


def test_what_a_proxy_writes_meanwhile_is_reported_and_the_next_run_brings_it(source, copy, target, capsys):
    first, write = converse(source, 1), bulk.write

    def writing_meanwhile(*arguments):
        converse(source, 0)
        write(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "write", writing_meanwhile)
        patch.setattr(bulk, "STATEMENT_BYTES", 0)
        assert "A proxy wrote to the source" in copy()
    assert listed(target) == {first} and len(contents(target)["entries"]) == 1

    assert "in place of the earlier copy" in copy()
    assert contents(target) == contents(source) and not target.index.backlog()

    deletion.carry_out(target, lambda: plans.forgetting(target, [first]))
    assert "copied earlier" in copy() and first not in listed(target)
    converse(source, 0)
    with pytest.raises(BiliError, match="1 of 1"):
        copy()
    assert "have been used since" in capsys.readouterr().err and first not in listed(target)


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_a_target_with_other_conversations_is_refused(tmp_path, source, copy, target, capsys, is_a_copy):
    converse(source, 1)
    with Archive(tmp_path) if is_a_copy else target as other:
        converse(other, 1)
    if is_a_copy:
        copy(tmp_path)
    before = contents(target)

    with pytest.raises(BiliError):
        copy()

    assert "already holds other conversations" in capsys.readouterr().err and contents(target) == before


def test_a_source_that_was_pruned_is_copied_again_and_a_backup_or_a_clone_is_not(tmp_path, source, copy, target):
    kept, gone = converse(source, 1), converse(source, 1)
    (tmp_path / "backup").mkdir()
    source.database.rows("VACUUM INTO ?", (str(tmp_path / "backup" / FILE),))
    newer = converse(source, 1)
    copy()
    deletion.carry_out(source, lambda: plans.forgetting(source, [gone]))

    assert "in place of the earlier copy" in copy()
    with pytest.raises(BiliError):
        copy(tmp_path / "backup")
    with Archive(tmp_path / "backup") as clone:
        converse(clone, 1), converse(clone, 1)
    with pytest.raises(BiliError):
        copy(tmp_path / "backup")

    assert listed(target) == {kept, newer}


def test_a_token_whose_archive_is_damaged_can_start_afresh(folder, copy, target, capsys):
    text, file = access_tokens.add("ann"), folder / "tokens/ann" / FILE
    file.write_text("This is no database. " * 100)
    with pytest.raises(BiliError):
        copy()
    assert f"move {file} away" in capsys.readouterr().err
    file.unlink()

    copy()

    assert [token.admits(text) for token in TokenTable(target.database).all()] == [True]


def test_tokens_come_as_they_are_and_never_open_anothers_archive(folder, copy, database_url, monkeypatch, capsys):
    texts = {name: access_tokens.add(name) for name in ("ann", "bob", "cy")}
    with Archive(folder / "tokens/bob") as bobs, Archive(folder / "tokens/ann") as anns:
        converse(bobs, 1)
        own = converse(anns, 1)

    def in_database(ask, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("BILI_DATABASE_URL", database_url)
            return ask(*arguments)

    texts["bob"] = in_database(access_tokens.add, "bob")
    with pytest.raises(BiliError, match="1 of 3"):
        copy()

    assert "Token bob was not copied: another token" in capsys.readouterr().err
    assert [token.admits(texts[token.name]) for token in in_database(access_tokens.every)] == [True] * 3
    held = {name: listed(Archive(location)) for name, location in tenants.in_database(database_url).items()}
    assert held == {"": set(), "ann": {own}, "bob": set(), "cy": set()}
    monkeypatch.setattr("bili_mitm.access_tokens.table.REVOKE_SECONDS", 0)
    access_tokens.revoke("ann")
    assert "stays revoked" in copy(tenant="ann") and in_database(access_tokens.names) == ["bob", "cy"]
    assert "Token cy: copied 1 conversation" in copy(folder / "tokens/bob", tenant="cy")


def test_a_deletion_that_was_cut_short_is_finished_in_the_copy(source, copy, target):
    name = converse(source, 1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(garbage, "collect", None)
        deletion.carry_out(source, lambda: plans.forgetting(source, [name]))

    copy()

    assert contents(source)["originals"] and not contents(target)["originals"]


def test_damage_in_the_source_is_named(tmp_path, folder, copy, capsys):
    with pytest.raises(BiliError, match="holds no archive"):
        copy()
    (folder / FILE).write_text("This is no database. " * 100)
    with pytest.raises(BiliError):
        copy()
    assert "file is not a database" in capsys.readouterr().err
    with Archive(tmp_path) as archive, closing(sqlite3.connect(tmp_path / FILE)) as other:
        converse(archive, 1), converse(archive, 1)
        other.executescript("UPDATE originals SET data = x'00' WHERE id = 1")

    assert "1 of 2 originals decompress. The others are damaged in the source too" in copy(tmp_path)
