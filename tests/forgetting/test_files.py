"""Deleting clears the files of every byte, beside other connections and on a full disk."""

import math
import os
import random
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

from bili_mitm.archive import Archive
from bili_mitm.archive.sqlite import database, pragmas, wiping
from bili_mitm.cli.doctor import storage
from bili_mitm.forgetting import deletion, plans
from bili_mitm.search.finder import Search
from tests.archive.test_migrations import restore
from tests.forgetting.test_retention import converse, listed

pytestmark = pytest.mark.sqlite


def connect(archive):
    return closing(sqlite3.connect(archive.database.path, isolation_level=None, timeout=30))


def on_disk(folder):
    """Read by another process, as closing a file here would drop this one's locks on it."""
    return subprocess.run(["cat", *folder.glob(f"{database.FILE}*")], capture_output=True, check=True).stdout


def test_no_copy_of_a_deleted_row_is_left_and_no_other_row_is_harmed_while_another_connection_writes(tmp_path):
    chance, stop, written = random.Random(1), threading.Event(), []

    def row(owner):
        return owner, (b"<owner %d>" % owner).ljust(chance.choice([60, 200, 900, 2500, 9000]), b"\r")

    def write(archive):
        with connect(archive) as other:
            other.execute("PRAGMA secure_delete = ON")
            other.execute("PRAGMA wal_autocheckpoint = 5")
            while not stop.wait(0.002) and len(written) < 2000:  # far less than is deleted, however long that takes
                written.append(new := row(9))
                other.execute("INSERT INTO t VALUES (?, ?)", new)

    with Archive(tmp_path) as archive:
        sql, rows = archive.database.rows, [row(chance.randrange(5)) for _ in range(6000)]
        with archive.writing():
            sql("CREATE TABLE t (owner, data)")
            for values in rows:
                archive.database.rows("INSERT INTO t VALUES (?, ?)", values)
        for owner in range(4):
            sql("DELETE FROM t WHERE owner = ?", (owner,))
        sql("PRAGMA wal_checkpoint(TRUNCATE)")
        gone, size = [b"<owner %d>" % owner for owner in range(4)], archive.database.path.stat().st_size
        assert any(mark in on_disk(tmp_path) for mark in gone), "secure_delete alone leaves copies"

        (writer := threading.Thread(target=write, args=(archive,))).start()
        try:
            with archive.space.deleting():
                archive.space.clear()
        finally:
            stop.set()
            writer.join()

        assert not any(mark in on_disk(tmp_path) for mark in gone)
        assert archive.database.path.stat().st_size < size
        assert sql("PRAGMA integrity_check") == [("ok",)]
        assert sql("SELECT * FROM t ORDER BY rowid") == [row for row in rows if row[0] == 4] + written


def test_a_reader_that_never_ends_is_named_and_the_next_prune_finishes(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "RETRY_SECONDS", 0.1)
    with Archive(tmp_path) as archive, connect(archive) as reader:
        name = converse(archive, 0)
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM branches").fetchall()
        with pytest.raises(deletion.UnfinishedError, match="another program is reading"):
            deletion.carry_out(archive, lambda: plans.forgetting(archive, [name]))
        assert not listed(archive) and b"A private title" in on_disk(tmp_path)

        reader.execute("COMMIT")
        deletion.carry_out(archive, lambda: plans.pruning(archive, 0))

        assert b"A private title" not in on_disk(tmp_path)


def test_an_archive_of_format_1_learns_to_shrink_when_it_is_first_opened(tmp_path):
    with Archive(restore(1, tmp_path)) as archive:
        size = archive.database.path.stat().st_size
        assert pragmas.shrinks_in_steps(archive.database.rows)

        deletion.carry_out(archive, lambda: plans.pruning(archive, math.inf))

        assert archive.database.path.stat().st_size < size and b"herons" not in on_disk(tmp_path)


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE tokens_1_data SET block = x'00000000ffffffff' WHERE id = 10",
        "UPDATE tokens_1_data SET block = zeroblob(2) WHERE id > 10",
        "UPDATE tokens_1_config SET v = 99",
    ],
)
def test_the_doctor_tells_a_broken_index_from_a_broken_archive(tmp_path, monkeypatch, harm):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))
    with Archive(tmp_path) as archive:
        converse(archive, 1)
        Search.of(archive).index_some()
        assert "sound" in next(storage.archive(deep=True)).detail
        archive.database.rows(harm)

    assert "the search index" in next(storage.archive(deep=True)).detail


def test_a_prune_with_nothing_to_delete_takes_no_lock(tmp_path):
    with Archive(tmp_path) as archive, connect(archive) as other:
        converse(archive, 1)
        other.execute("BEGIN IMMEDIATE")
        assert deletion.carry_out(archive, lambda: plans.pruning(archive, 0)).losses == []


def test_a_conversation_that_is_used_or_forked_after_the_plan_was_made_keeps_what_it_needs(tmp_path):
    with Archive(tmp_path) as archive:
        resumed, forked, fork = converse(archive, 9), converse(archive, 9), converse(archive, 0)
        before = archive.store.branch(archive.ledger.head(fork)).updated - 1
        meanwhile = [
            lambda: archive.store.touch(archive.ledger.head(resumed), 1, 0, archive.store.now()),
            lambda: archive.store.add_branch(fork, archive.ledger.head(forked), 1, 1, archive.store.now(), side=False),
        ]

        def planned():
            plan = plans.pruning(archive, before)
            if meanwhile:
                meanwhile.pop(0)()
            return plan

        [loss] = deletion.carry_out(archive, planned).losses

        assert (loss.conversation, loss.heirs) == (forked, {fork}) and listed(archive) == {resumed, fork}
        [entry] = archive.store.history(archive.ledger.head(fork))
        assert archive.store.item(entry.original).text


FULL_DISK = """
set -e
mount -t tmpfs -o size=24m tmpfs "$BILI_DATA_DIR"
cp "$1"/* "$BILI_DATA_DIR"
cat /dev/zero > "$BILI_DATA_DIR/other" 2> /dev/null || true
"$2" prune --older-than 50d --yes > /dev/null
cat /dev/zero >> "$BILI_DATA_DIR/other" 2> /dev/null || true
"$2" prune --older-than 5d --yes > /dev/null
"$2" sessions --json > "$1/left.json"
cat /dev/zero > "$BILI_DATA_DIR/freed" 2> /dev/null || true
wc -c < "$BILI_DATA_DIR/freed"
"""


def test_prune_frees_a_disk_that_has_not_one_byte_left(tmp_path):
    (source := tmp_path / "source").mkdir()
    (disk := tmp_path / "disk").mkdir()
    with Archive(source) as archive:
        *_, kept = (converse(archive, days, size=10_000) for days in [9] * 600 + [1])
        Search.of(archive).index_some()
    command = ["unshare", "-rm", "sh", "-c", FULL_DISK, "sh", source, Path(sys.executable).with_name("bili")]
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs a mount namespace, for a small disk")

    done = subprocess.run(command, env=os.environ | {"BILI_DATA_DIR": str(disk)}, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 6 * 2**20 + 600 * 10_000  # the reserve, and the conversations
    assert kept in (source / "left.json").read_text()


def test_another_connection_can_tell_that_a_deletion_is_under_way(tmp_path):
    with Archive(tmp_path) as deleter, Archive(tmp_path) as other:
        assert not other.space.holds_up_indexing()
        with deleter.space.deleting():
            assert other.space.holds_up_indexing()
        assert not other.space.holds_up_indexing()


def test_pages_are_told_apart_where_sqlite_reserves_bytes_at_their_ends(tmp_path):
    """Apple's build reserves 12, which moves the pages of the pointer map."""
    path, size, reserved = tmp_path / "file", 512, 12
    with closing(sqlite3.connect(path)) as new:
        new.executescript(f"PRAGMA page_size = {size}; PRAGMA auto_vacuum = 2; PRAGMA user_version = 1")
    header = bytearray(path.read_bytes())
    header[20], header[105:107] = reserved, (size - reserved).to_bytes(2)
    path.write_bytes(header)
    chance = random.Random(1)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.executescript("PRAGMA secure_delete = ON; BEGIN; CREATE TABLE t (id PRIMARY KEY, data) WITHOUT ROWID")
        rows = [(chance.random(), b"x" * chance.choice([20, 20, 20, 900])) for _ in range(9000)]
        other.executemany("INSERT INTO t VALUES (?, ?)", rows)
        other.execute("COMMIT")
        b_tree = {page for (page,) in other.execute("SELECT pageno FROM dbstat WHERE pagetype != 'overflow'")}
    file, pages = wiping.PageFile(path, size), range(2, path.stat().st_size // size + 1)

    file.zero(tuple(pages))

    with closing(sqlite3.connect(path)) as other:
        assert other.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    assert set(filter(file._is_b_tree, pages)) == b_tree - {1}
