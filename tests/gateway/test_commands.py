"""Commands choose their archive by BILI_DATABASE_URL and BILI_TENANT."""

import pytest

from bili_mitm import access_tokens
from bili_mitm.archive import Archive, tenants
from bili_mitm.archive.selection import Selection
from bili_mitm.cli import export, forget, reports
from bili_mitm.cli.commands import completions
from bili_mitm.cli.doctor import storage
from bili_mitm.cli.doctor.findings import Level
from bili_mitm.errors import BiliError
from bili_mitm.location import Schema, locate
from tests import postgres
from tests.forgetting.test_retention import converse, listed
from tests.replay.logs import Claude
from tests.scene import command


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(tmp_path))


@pytest.fixture
def url(database_url, monkeypatch):
    monkeypatch.setenv("BILI_DATABASE_URL", database_url)
    return database_url


@pytest.mark.parametrize("on_postgres", [False, True])
def test_a_tenant_is_reached_by_name_and_a_mistyped_one_is_not_made(request, monkeypatch, capsys, on_postgres):
    if on_postgres:
        request.getfixturevalue("url")
    access_tokens.add("ann")
    with Archive(locate()) as own, Archive(locate("ann")) as anns:
        mine, hers = converse(own, 1), converse(anns, 1)
        monkeypatch.setenv("BILI_TENANT", "ann")

        reports.sessions(9, Selection(), as_json=False)
        assert hers in (shown := capsys.readouterr().out) and mine not in shown
        assert [name for name, _ in completions.conversations("")] == [hers]
        with pytest.raises(BiliError, match="a launch uses your own archive"):
            export.attached([hers])
        forget.prune("0h", agreed=True)
        assert (listed(own), listed(anns)) == ({mine}, set())

    monkeypatch.setenv("BILI_TENANT", "anne")
    with pytest.raises(BiliError, match="no archive has that name"):
        reports.sessions(9, Selection(), as_json=False)
    assert completions.conversations("") == [] and not tenants.has_archive(locate())


def test_the_doctor_makes_nothing_and_names_what_is_wrong_without_the_password(url, tmp_path, monkeypatch):
    def found():
        findings = list(storage.archive(deep=False))
        assert url.split(":")[2].partition("@")[0] not in repr(findings)
        return findings[-1]

    Archive(tmp_path).close()
    assert "bili db copy" in found().detail and tenants.in_database(url) == {}
    converse(Archive(locate()), 1)
    assert found().detail.endswith("conversations: 1")
    for wrong, said in ((f"{url}x", "does not exist"), (url.replace("postgresql", "mysql"), "must be like")):
        monkeypatch.setenv("BILI_DATABASE_URL", wrong)
        assert found().level is Level.PROBLEM and said in found().detail


def test_an_archive_that_a_superuser_has_made_is_named_as_that_roles(url):
    server = postgres.shared_server()
    as_admin = f"postgresql://admin@/{url.rpartition('/')[2]}?host={server.folder}&port={server.port}"
    Archive(Schema(as_admin, "ann")).close()
    said = "the schema bili_ann belongs to the role admin, and the role bili may not use it"

    with pytest.raises(BiliError, match=said):
        Archive(locate("ann"))
    assert [said in found.detail for found in storage.archive(deep=False) if found.level is Level.PROBLEM] == [True]


def test_writers_see_each_other_whatever_isolation_the_database_prefers(url):
    postgres.shared_server().ask(
        f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = serializable"
    )

    with Archive(locate()) as archive, archive.writing():
        assert archive.database.rows("SHOW transaction_isolation") == [("read committed",)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["canary", "replay"])  # the demo has the same scratch proxy as the canary
def test_a_scratch_run_never_touches_the_database(tmp_path, url, name):
    (tmp_path / ".claude/projects/a").mkdir(parents=True)
    Claude().turn().save(tmp_path / ".claude/projects/a")

    done = command(tmp_path, name, BILI_DATABASE_URL=url, BILI_TENANT="ann")

    assert done.returncode == 0, done.stderr
    assert tenants.in_database(url) == {}
