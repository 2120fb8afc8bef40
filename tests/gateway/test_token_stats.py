"""`bili token stats`."""

import hashlib
import json

import pytest

from bili_mitm import access_tokens
from bili_mitm.access_tokens import table
from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.archive import Archive
from bili_mitm.archive.selection import Selection
from bili_mitm.cli import token_stats
from bili_mitm.errors import ArchiveError
from bili_mitm.location import USER, locate
from tests.scene import command
from tests.security.tokens import as_operator


def spend(tenant, **dollars):
    bills = {Kind[kind.upper()]: Bill(requests=1, input_tokens=1000, dollars=paid) for kind, paid in dollars.items()}
    with Archive(locate(tenant)) as archive:
        archive.spending.add("c1", "https://api.provider.test", "model", bills)


@pytest.fixture(params=["sqlite", "postgres"])
def env(request):
    return {"BILI_DATABASE_URL": request.getfixturevalue("database_url") if request.param == "postgres" else ""}


def test_each_token_has_its_own_line_dearest_first_revoked_or_not(tmp_path, env, monkeypatch, capsys):
    monkeypatch.setattr(table, "REVOKE_SECONDS", 0)
    with as_operator(tmp_path, **env):
        for name in ("ann", "bob", "cy"):
            access_tokens.add(name)
        spend("ann", agent=1, baseline=4)
        spend("bob", agent=2, own=0.5, side=0.25, baseline=5)
        spend(USER, agent=100)
        access_tokens.revoke("bob")

        token_stats.run(Selection.parse(until="2020-01-01"), as_json=True)
        assert json.loads(capsys.readouterr().out)["total"]["spent"]["requests"] == 0
        token_stats.run(Selection(), as_json=False)
        _, first, _, _, total = capsys.readouterr().out.partition("\n\n")[0].splitlines()
        assert first.split()[:2] == ["bob", "$2.75"] and first.endswith("revoked")
        assert total.split()[:3] == ["in", "all", "$3.75"]

    found = json.loads(command(tmp_path, "token", "stats", "--since", "2d", "--json", **env).stdout)
    rows = [(row["name"], row["revoked"], row["spent"]["dollars"]) for row in found["tokens"]]
    assert rows == [("bob", True, 2.75), ("ann", False, 1), ("cy", False, 0)]
    assert found["total"]["estimated_saved_dollars"] == 5.5


def test_a_damaged_archive_is_named_and_hides_no_other_and_an_unused_token_gets_none(tmp_path, capsys):
    with as_operator(tmp_path, BILI_DATABASE_URL=""):
        for name in ("ann", "bob"):
            access_tokens.add(name)
        spend("bob", agent=2)
        (locate("ann") / "archive.sqlite3").write_bytes(b"not a database" * 100)
        (unused := locate("old")).mkdir()  # as 0.1.0 left it
        (unused / "token.sha256").write_text(hashlib.sha256(b"its token").hexdigest())

        with pytest.raises(ArchiveError, match=r"incomplete: .*ann"):
            token_stats.run(Selection(), as_json=False)

        assert access_tokens.every()[-1].admits("its token")
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:2] == ["bob", "$2.00"] and lines[2].endswith("unreadable")
    assert [file.name for file in unused.iterdir()] == ["token.sha256"]
