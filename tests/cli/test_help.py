"""Help, colour and progress."""

import re
import sys

import pytest
from typer.testing import CliRunner

from bili_mitm.cli.app import PANELS, app
from launchers import AGENTS
from tests.cli.tree import ROOT, leaves
from tests.daemon.machine import BILI

WORK = """
import threading
from bili_mitm.cli import progress
with progress.working("Counting [herons]", 4) as advance:
    advance(1)
    print("result")
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):  # which reveals the bar
            thread.join()
"""


def test_every_command_is_in_one_panel_and_the_agents_come_first():
    listed = re.findall(r"^  ([a-z]+)  ", CliRunner().invoke(app, ["--help"]).stdout, re.M)

    assert sorted(listed) == sorted(ROOT.commands)
    assert listed[: len(AGENTS)] == list(AGENTS) == PANELS["Agents"][:-1]


@pytest.mark.parametrize("name", sorted(leaves().keys() - AGENTS.keys()))
def test_help_names_no_python_type(name):
    shown = CliRunner().invoke(app, [*name.split(), "--help"], prog_name="bili").stdout

    assert shown.startswith(f"Usage: bili {name}") and not re.search(r"<\w|\{\w|<=|None\b|False", shown)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [("serch x", "'search'"), ("claud", "'claude'"), ("ls", "`bili sessions`"), ("ca instal", "'install'")],
)
def test_a_mistyped_command_gets_the_likely_one(typed, advice):
    done = CliRunner().invoke(app, typed.split())

    assert done.exit_code == 2 and f"Did you mean {advice}" in done.stderr


@pytest.mark.parametrize("name", ["--help", "doctor"])
def test_only_a_terminal_gets_colour_and_no_color_stops_it(user, name):
    assert "\x1b[" in user.at_terminal(BILI, name)[0]
    assert "\x1b" not in user.at_terminal(BILI, name, NO_COLOR="1")[0]
    assert "\x1b" not in user.run(name, GITHUB_ACTIONS="1", FORCE_COLOR="1").stdout


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_progress_goes_to_the_terminal_and_leaves_a_piped_result_alone(user, env):
    shown, piped = user.at_terminal(sys.executable, "-c", WORK, stream="stderr", **env)

    assert "Counting [herons]" in shown and "25%" in shown and piped == "result\n"
    assert bool(re.search(r"\x1b\[(3|9)\d[;\d]*m", shown)) != bool(env)


def test_a_pipe_gets_no_progress(user):
    assert user.at_terminal(sys.executable, "-c", WORK, FORCE_COLOR="1") == ("result\r\n", "")
