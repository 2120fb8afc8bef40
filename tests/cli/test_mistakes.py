"""Odd input gets a sentence that says what to do, never a traceback."""

import json
import sqlite3
from contextlib import closing

import pytest

from bili_mitm import paths
from bili_mitm.errors import BiliError
from tests.scene import command


@pytest.mark.parametrize("arguments", [["sessions"], ["status"], ["token", "list"], ["start", "--port", "0"]])
@pytest.mark.sqlite
def test_a_data_folder_that_cannot_be_made_is_named(tmp_path, arguments):
    (tmp_path / "data").touch()

    assert command(tmp_path, *arguments).stderr.startswith(f"bili: cannot make the data folder {tmp_path}/data:")


@pytest.mark.sqlite
def test_damage_that_shows_only_in_a_query_is_named(tmp_path):
    command(tmp_path, "sessions")
    file = tmp_path / "data/archive.sqlite3"
    with closing(sqlite3.connect(file)) as archive:
        [(page,)] = archive.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'index_shards'")
    with file.open("r+b") as stream:
        stream.seek((page - 1) * 4096)
        stream.write(b"\xff" * 4096)

    assert command(tmp_path, "search", "heron").stderr.startswith(f"bili: cannot use the archive {file}")


def test_a_path_in_the_home_of_an_unknown_user_is_explained(monkeypatch):
    monkeypatch.setenv("BILI_CONFIG_FILE", "~no-such-user/config.json")

    with pytest.raises(BiliError, match="BILI_CONFIG_FILE begins with"):
        paths.config_file()


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["forget", b"\xff"], "no conversation has the id"),
        (["config", "--url", "api.example"], "--url takes a provider's whole URL"),
    ],
)
def test_a_bad_argument_is_explained(tmp_path, arguments, reason):
    assert command(tmp_path, *arguments).stderr.startswith(f"bili: {reason}")


def test_a_limit_too_large_for_the_archive_is_refused(tmp_path):
    assert command(tmp_path, "sessions", "--limit", "9" * 20).returncode == 2


def test_a_base_url_through_bili_gets_its_providers_settings(tmp_path):
    (file := tmp_path / "mine.json").write_text(
        json.dumps({"providers": {"http://a.test": {"compress": {"mode": "engine"}}}})
    )

    printed = command(
        tmp_path, "config", "--config", file, "--url", "http://localhost:8787/bili/http://a.test/v1"
    ).stdout

    assert 'compress.mode "engine" file:' in " ".join(printed.split())
