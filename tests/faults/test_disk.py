"""Whatever happens to the archive, requests go on, and nothing is folded that is not stored."""

import os
import resource
import sqlite3
from contextlib import closing, contextmanager

import pytest
from sqlalchemy.exc import OperationalError

from bili_mitm.archive import Archive, schema
from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.simulator import Reply
from tests.clients import Anthropic, fact
from tests.proxy.transport.running import eventually
from tests.scene import Bili, Scene, blocks_in, call, read


@pytest.fixture
def scene(start_bili, strict):
    yield Scene(start_bili(), strict, Anthropic)
    strict.rejections[:] = [rejection for rejection in strict.rejections if "signature" not in rejection]


def connect(folder):
    return closing(sqlite3.connect(folder / FILE, isolation_level=None))


@contextmanager
def locked(proxy):
    with connect(proxy.data) as other:
        other.execute("BEGIN IMMEDIATE")
        yield "database is locked"


@contextmanager
def unwritable(proxy):
    """The kernel refuses every write to a file, the log's too, as it does on a full or read-only disk."""
    if not hasattr(resource, "prlimit"):
        pytest.skip("only Linux can limit another process")
    before = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (0, before[1]))
    yield "disk I/O error"
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, before)


@contextmanager
def upgraded(proxy):
    with connect(proxy.data) as newer:
        newer.execute(f"PRAGMA user_version = {schema.VERSION + 1}")
        before = newer.execute("PRAGMA data_version").fetchone()
        yield "newer bili"
        assert newer.execute("PRAGMA data_version").fetchone() == before
        newer.execute(f"PRAGMA user_version = {schema.VERSION}")


@pytest.mark.parametrize("trouble", [locked, unwritable, upgraded])
def test_an_archive_that_cannot_be_written_keeps_the_last_view_and_catches_up_later(scene, trouble):
    scene.bury(files=16)
    before = blocks_in(scene.last)

    with trouble(scene.bili.proxy) as reason:
        scene.bury(files=3, name="more")
        assert scene.ask("Go on.", call("acp_status"), Reply("Still here.")) == "Still here."

    assert blocks_in(scene.last) == before != []
    assert all(fact(f"more{number}.txt") in scene.last.text for number in range(3))
    assert reason in scene.bili.stats()["problems"][0]
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert "Still here." in scene.use("search_context", query="Still here")


@pytest.mark.sqlite
def test_a_conversation_that_ends_while_the_archive_is_locked_is_archived_afterwards(scene):
    scene.ask("Begin.", read("a.txt"))

    with locked(scene.bili.proxy):
        scene.ask("Go on.", read("long.txt", 20_000), Reply("Last words."))

    with Archive(scene.bili.proxy.data) as archive:
        [conversation] = archive.ledger.conversations()
        eventually(lambda: len(archive.ledger.samples(conversation.id)) == len(scene.prompts))
        *_, last = archive.store.history(archive.ledger.head(conversation.id), with_reply=True)
        assert archive.store.item(last.original).text.endswith("Last words.")


def test_a_lock_is_waited_for_once_and_again_only_after_it_has_lifted(tmp_path):
    def patience():
        return archive.database.rows("PRAGMA busy_timeout")[0][0]

    with Archive(tmp_path, wait=0.01) as archive, connect(tmp_path) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(OperationalError, match="locked"), archive.writing():
            pass
        assert patience() == 0

        other.execute("COMMIT")
        with archive.writing():
            assert patience() > 0


def test_a_file_that_is_no_database_is_set_aside_and_a_new_archive_begun(tmp_path, start_bili, strict):
    (tmp_path / "data").mkdir(mode=0o700)
    (tmp_path / "data" / FILE).write_text("This is not a database, and it must not be overwritten.")
    scene = Scene(start_bili(), strict, Anthropic)

    assert scene.bury() == "Done."

    [kept] = (tmp_path / "data").glob(f"damaged-*/{FILE}")
    assert kept.read_text() == "This is not a database, and it must not be overwritten."
    assert str(kept.parent) in scene.bili.stats()["problems"][0]


def test_damage_under_a_running_proxy_is_set_aside_and_the_history_is_stored_anew(scene):
    scene.bury(files=16)
    scene.use("search_context", query="keeper")  # a search finishes the indexing
    scene.bili.stats()
    file = scene.bili.proxy.data / FILE
    with connect(file.parent) as other:
        [(page,)] = other.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'entries'")
        [(size,)] = other.execute("PRAGMA page_size")
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    with file.open("r+b") as opened:
        os.pwrite(opened.fileno(), b"\xee" * size, (page - 1) * size)
    damaged = file.read_bytes()
    with connect(file.parent) as other:  # only now, or indexing might read the page again while it is still sound
        other.execute("CREATE TABLE unused (x)")  # after a write, the proxy reads its pages again

    assert scene.ask("Go on.", read("a.txt"), Reply("Still here.")) == "Still here."

    [kept] = file.parent.glob(f"damaged-*/{FILE}")
    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    assert str(kept.parent) in scene.bili.stats()["problems"][0]
    scene.bili.proxy.stop()
    assert kept.read_bytes() == damaged


def test_an_archive_that_is_taken_away_is_begun_anew(scene):
    scene.bury(files=16)
    # The database goes last, or indexing might begin a new one in between, whose log would then be taken.
    for file in sorted(scene.bili.proxy.data.glob(f"{FILE}*"), reverse=True):
        file.unlink()

    assert fact("file0.txt") in scene.use("search_context", query="keeper of file0")
    with Archive(scene.bili.proxy.data) as archive:
        assert len(archive.ledger.conversations()) == 1


def test_two_proxies_take_turns_with_one_conversation_and_lose_nothing(scene):
    second = Bili(scene.bili.folder)
    bases = [scene.client.base, Scene(second, scene.simulator, Anthropic).client.base]
    scene.client.history.append(scene.client.user("Read on."))
    try:
        for number in range(30):
            scene.client.base = bases[number // 2 % 2]
            scene.script.add(read(f"file{number}.txt", 3000))
            scene.client.step()

        for number in (0, 7, 16, 25):
            assert fact(f"file{number}.txt") in scene.use("search_context", query=f"keeper of file{number}")
        assert scene.simulator.rejections == scene.bili.stats()["problems"] == second.stats()["problems"] == []
    finally:
        second.proxy.stop()
    with connect(second.proxy.data) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("SELECT count(*) FROM conversations").fetchall() == [(1,)]
