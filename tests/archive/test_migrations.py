"""An archive of any released version opens. scripts/make_fixture.py saves one for each."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from bili_mitm.archive import Archive, migrations, schema
from bili_mitm.archive.database import expand
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.archive.store import NO_LIMIT
from bili_mitm.errors import ArchiveError
from bili_mitm.location import Schema
from tests.clients import WIRES, fact
from tests.scene import command

FIXTURES = Path(__file__).with_name("versions")
REVISION = """
from alembic import op
revision, down_revision = "{}", "{}"
def upgrade(): op.execute({!r})
"""
# The index makes its own tables as it grows.
SHAPES = """
WITH t AS (SELECT * FROM sqlite_schema WHERE tbl_name NOT GLOB 'tokens_[0-9]*')
SELECT t.name, c.name, c.type, c."notnull", c.pk FROM t, pragma_table_info(t.name) c UNION
SELECT t.tbl_name, t.name, c.name, c.seqno, 0 FROM t, pragma_index_info(t.name) c
"""


def restore(version, folder):
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / FILE).write_bytes(expand((FIXTURES / f"{version}.zst").read_bytes()))
    return folder


def ask(folder, statement):
    with closing(sqlite3.connect(folder / FILE)) as database:
        return database.execute(statement).fetchall()


@pytest.mark.sqlite
@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_each_version_becomes_the_current_one_and_keeps_its_conversations(tmp_path, version):
    Archive(tmp_path).close()

    with Archive(restore(version, tmp_path / "data")) as archive:
        assert ask(tmp_path / "data", SHAPES) == ask(tmp_path, SHAPES), "the schema has changed without a new version"
        heads = [archive.ledger.head(row.id) for row in archive.ledger.conversations()]
        assert len(heads) == len(WIRES)
        for head in heads:
            assert archive.views.layout(head, NO_LIMIT)[0].blocks
            texts = [archive.store.item(entry.original).text for entry in archive.store.history(head)]
            assert fact("file0.txt") in "".join(texts)
    assert fact("file0.txt") in command(tmp_path, "search", "keeper of file0").stdout


@pytest.fixture
def plan(location, tmp_path, monkeypatch):
    """Gives this bili later revisions, a statement each, and an archive that has none of them."""

    def later(*statements):
        with Archive(location) as archive:
            archive.database.rows("INSERT INTO tombstones VALUES ('stored')")
        scripts = shutil.copytree(migrations.SCRIPTS, tmp_path / "100% scripts")
        for start, statement in enumerate(statements, schema.VERSION):
            revision = REVISION.format(start + 1, start, statement)
            (scripts / "versions" / f"format{start + 1}.py").write_text(revision)
        monkeypatch.setattr(migrations, "SCRIPTS", scripts)
        monkeypatch.setattr(schema, "VERSION", schema.VERSION + len(statements))

    return later


def test_revisions_run_in_order_and_once_however_many_open_the_archive_together(location, plan):
    plan("CREATE TABLE notes (note TEXT)", "INSERT INTO notes VALUES ('migrated')")

    def notes(_):
        with Archive(location, wait=60) as archive:
            return archive.database.rows("SELECT * FROM notes, alembic_version")

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(notes, range(4))) == [[("migrated", str(schema.VERSION))]] * 4


def test_a_revision_that_fails_undoes_those_before_it(location, plan, monkeypatch):
    plan("DELETE FROM tombstones", "DROP TABLE missing")

    with pytest.raises(ArchiveError, match="missing"):
        Archive(location)

    monkeypatch.undo()
    with Archive(location) as archive:
        assert archive.database.rows("SELECT * FROM tombstones, alembic_version") == [("stored", str(schema.VERSION))]


def test_a_proxy_stores_nothing_more_once_a_newer_one_has_migrated_its_archive(location, plan, monkeypatch):
    with Archive(location) as older:
        plan("CREATE TABLE notes (note TEXT)")
        Archive(location).close()
        monkeypatch.undo()

        with pytest.raises(ArchiveError, match="Upgrade bili"), older.writing():
            pass


@pytest.mark.slow
def test_processes_that_start_together_make_one_archive(location, tmp_path):
    url = location.url if isinstance(location, Schema) else ""

    with ThreadPoolExecutor(4) as threads:
        runs = list(threads.map(lambda _: command(tmp_path, "memory", "on", BILI_DATABASE_URL=url), range(4)))

    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 4


@pytest.mark.sqlite
def test_a_newer_archive_is_refused_and_left_as_it_is(tmp_path):
    folder = restore(1, tmp_path / "data")
    ask(folder, f"PRAGMA user_version = {schema.VERSION + 1}")
    before = (folder / FILE).read_bytes()

    refused = command(tmp_path, "sessions")

    assert (refused.returncode, "Upgrade bili" in refused.stderr) == (1, True)
    assert (folder / FILE).read_bytes() == before


@pytest.mark.sqlite
@pytest.mark.parametrize("table", ["layouts", "blocks", "originals"])
def test_rows_that_cannot_be_read_do_not_keep_the_rest_from_opening(tmp_path, table):
    with closing(sqlite3.connect(restore("1-leaks", tmp_path) / FILE)) as database, database:
        database.execute(f"UPDATE {table} SET data = x'00'")
        [(count,)] = database.execute("SELECT count(*) FROM conversations")

    with Archive(tmp_path) as archive:
        assert len(archive.ledger.conversations()) == count
