"""An archive of any released version opens. scripts/make_fixture.py saves one for each."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bili_mitm.archive import Archive, migrations, schema
from bili_mitm.archive.database import expand
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.archive.store import NO_LIMIT
from bili_mitm.errors import ArchiveError
from tests.clients import WIRES, fact
from tests.scene import command

FIXTURES = Path(__file__).with_name("versions")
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
def plan(tmp_path, monkeypatch):
    """Gives this bili later versions, a statement each, and an archive that has none of them."""

    def later(*statements):
        Archive(restore(1, tmp_path)).close()
        current = schema.VERSION
        monkeypatch.setattr(schema, "VERSION", current + len(statements))
        for start, statement in enumerate(statements, current):
            monkeypatch.setitem(migrations.STEPS, start, lambda to, statement=statement: to.exec_driver_sql(statement))
        return current

    return later


def test_steps_run_in_order_and_once(tmp_path, plan):
    plan("CREATE TABLE notes (text)", "INSERT INTO notes VALUES ('migrated')")

    Archive(tmp_path).close()
    Archive(tmp_path).close()

    assert ask(tmp_path, "SELECT * FROM notes, pragma_user_version") == [("migrated", schema.VERSION)]


def test_a_step_that_fails_undoes_those_before_it(tmp_path, plan):
    version = plan("DELETE FROM entries", "DROP TABLE missing")

    with pytest.raises(ArchiveError, match="no such table"):
        Archive(tmp_path)

    assert ask(tmp_path, "SELECT count(*) > 0, user_version FROM entries, pragma_user_version") == [(1, version)]


def test_a_newer_archive_is_refused_and_left_as_it_is(tmp_path):
    folder = restore(1, tmp_path / "data")
    ask(folder, f"PRAGMA user_version = {schema.VERSION + 1}")
    before = (folder / FILE).read_bytes()

    refused = command(tmp_path, "sessions")

    assert (refused.returncode, "Upgrade bili" in refused.stderr) == (1, True)
    assert (folder / FILE).read_bytes() == before


@pytest.mark.parametrize("table", ["layouts", "blocks", "originals"])
def test_rows_that_cannot_be_read_do_not_keep_the_rest_from_opening(tmp_path, table):
    with closing(sqlite3.connect(restore("1-leaks", tmp_path) / FILE)) as database, database:
        database.execute(f"UPDATE {table} SET data = x'00'")
        [(count,)] = database.execute("SELECT count(*) FROM conversations")

    with Archive(tmp_path) as archive:
        assert len(archive.ledger.conversations()) == count
