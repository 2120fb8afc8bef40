"""The commands, run as a user runs them."""

import json
import os
import re
import sqlite3
import subprocess
import sys

import pytest

from bili_mitm import __version__
from tests.clients import Anthropic, fact
from tests.daemon.machine import BILI
from tests.scene import Scene, command, read


@pytest.fixture
def scene(start_bili, strict):
    return Scene(start_bili(), strict, Anthropic)


def test_the_version_is_printed(tmp_path):
    assert command(tmp_path, "--version").stdout == f"bili {__version__}\n"


@pytest.mark.parametrize("name", ["--version", "status"])
def test_the_quick_commands_load_none_of_the_heavy_libraries(tmp_path, name):
    code = "import sys, bili_mitm.cli; bili_mitm.cli.main(); print(*sys.modules)"
    env = {"HOME": str(tmp_path), "BILI_DATA_DIR": str(tmp_path)}

    loaded = subprocess.check_output([sys.executable, "-P", "-c", code, name], env=env, text=True).split()

    assert "bili_mitm.cli" in loaded
    assert not {"typer", "rich", "sqlalchemy", "mitmproxy"} & set(loaded)


@pytest.mark.parametrize("name", ["status", "config"])
def test_a_closed_pipe_ends_a_command_quietly(tmp_path, name):
    reading, writing = os.pipe()
    os.close(reading)
    argv, env = [sys.executable, "-Pm", "bili_mitm", name], {"HOME": str(tmp_path), "BILI_DATA_DIR": str(tmp_path)}

    done = subprocess.run(argv, env=env, stdout=writing, stderr=subprocess.PIPE, check=False)

    os.close(writing)
    assert (done.returncode, done.stderr) == (1, b"")


def test_a_command_needs_no_stdout(user):
    done = subprocess.run(["/bin/sh", "-c", '"$0" status --json >&-', BILI], env=user.env, capture_output=True)

    assert (done.returncode, done.stderr) == (0, b"")


def test_commands_say_so_when_there_is_nothing_yet(tmp_path):
    assert "not running" in command(tmp_path, "status").stdout
    assert "not running" in command(tmp_path, "stop").stdout
    assert "No conversations yet" in command(tmp_path, "sessions").stdout
    assert "nothing in the archive" in command(tmp_path, "search", "anything").stderr


def test_the_archive_can_be_listed_and_searched_after_the_proxy_has_stopped(scene):
    scene.bury("Count the herons.")
    scene.ask("Another chat.", read("file0.txt"), client=scene.new_client())
    assert re.search(r"by estimate: spent \S+ on \d+ requests.*, \d folds?", scene.bili.command("status").stdout)
    assert "Stopped" in scene.bili.command("stop").stdout

    newest, older = scene.bili.command("sessions").stdout.splitlines()[1:]
    found = scene.bili.command("search", "keeper", "of", "file0", "--session", older[:6]).stdout

    assert "Another chat." in newest and "Count the herons." in older
    assert found.startswith(f"{older[:8]} m00003 tool") and fact("file0.txt") in found
    assert "no conversation has the id 'zz'" in scene.bili.command("search", "x", "--session", "zz").stderr


def test_a_launch_ends_with_the_figures_that_stats_gives(scene):
    launch = scene.launch()
    scene.bury(files=24)

    tally, total = scene.bili.proxy.finish(launch), json.loads(scene.bili.command("stats", "--json").stdout)["total"]

    assert tally["view_tokens"] == total["with_bili"]["input_tokens"] == scene.simulator.bill.input_tokens
    assert tally["alone_tokens"] == total["estimate_without_bili"]["input_tokens"]


def test_archived_text_cannot_steer_the_terminal(scene):
    scene.ask("alarm \x1b]0;title\x07 [bold]red[/bold]")

    for output in (scene.bili.command("sessions").stdout, scene.bili.command("search", "alarm").stdout):
        assert r"\x1b]0;title\x07 [bold]red[/bold]" in output


@pytest.mark.sqlite
def test_the_archive_is_private_and_holds_each_original_once(scene):
    scene.bury()
    scene.ask("Go on.", client=scene.client.fork())
    files = list(scene.bili.proxy.data.glob("archive.sqlite3*"))

    assert {file.stat().st_mode & 0o077 for file in files} == {0}
    count, size = sqlite3.connect(min(files)).execute("SELECT count(*), sum(length(data)) FROM originals").fetchone()
    assert count == len(scene.client.history) + 2  # the fork's prompt and its reply
    assert size < 14 * 3000


@pytest.mark.sqlite
def test_an_archive_from_a_newer_bili_is_left_alone(tmp_path):
    command(tmp_path, "sessions")
    sqlite3.connect(tmp_path / "data/archive.sqlite3").execute("PRAGMA user_version = 999")

    assert "newer bili" in command(tmp_path, "sessions").stderr


def test_the_demo_folds_recovers_a_fact_and_costs_less(tmp_path):
    shown = command(tmp_path, "demo", ALL_PROXY="socks5://127.0.0.1:1").stdout

    assert "fold." in shown and "search_context" in shown
    assert re.search(r"It listens on port \d{5}", shown)
    without, with_bili = map(float, re.findall(r"\$(\d+\.\d\d)", shown))
    assert with_bili < without
    assert not (tmp_path / "data/archive.sqlite3").exists()


def test_a_search_covers_every_conversation_and_can_be_narrowed(scene):
    scene.ask("The keeper is away.", read("file0.txt"))
    scene.ask("Another keeper came.", client=scene.new_client())

    def headings(*options):
        return re.findall(r"^\w{8} (m\d+ [a-z]+)", scene.bili.command("search", "keeper", *options).stdout, re.M)

    assert headings("--role", "user") == ["m00001 user", "m00001 user"]
    assert headings("--tool", "Read") == ["m00003 tool"]


def test_output_that_the_locale_cannot_show_is_escaped(scene):
    scene.ask("数据库 heron")

    assert r"\u6570" in command(scene.bili.folder, "search", "heron", PYTHONIOENCODING="ascii").stdout
