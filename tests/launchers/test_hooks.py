import json
import subprocess

import pytest

from launchers import hooks

STATUS = ["sh", "-c", 'printf "ours %s " "$0"; cat']


def settings_of(agent, route, **options):
    agent.command(route._replace(status_command=STATUS, **options))
    return json.loads((route.folder / "settings.json").read_text())


@pytest.mark.parametrize("own", ["sed 's/in/own/' # a comment", "printf own; exit 3", 'echo "own" \\\n  ""'])
def test_both_status_lines_get_the_input_whatever_the_users_command_is(own):
    line = hooks.status_line({"type": "command", "command": own, "padding": 2}, STATUS)

    shown = subprocess.run(line["command"], shell=True, input="in", capture_output=True, text=True, check=True).stdout

    assert [text.strip() for text in shown.splitlines() if text] == ["own", "ours line in"]
    assert line["padding"] == 2


def test_a_status_line_that_has_bilis_already_is_left_as_it_is():
    own = {"type": "command", "command": "mine; bili statusline"}
    assert hooks.status_line(own, STATUS) == own


def test_the_setting_takes_the_status_line_away_but_not_the_notices(prepare, route):
    own = {"hooks": {"Stop": [{"hooks": []}]}}
    settings = settings_of(prepare("claude", "--settings", json.dumps(own)), route, shows_status=False)

    assert "statusLine" not in settings and len(settings["hooks"]["Stop"]) == 2


def test_the_status_line_of_a_folder_that_is_not_trusted_is_never_run(prepare, route):
    agent = prepare("claude", files={"project/.claude/settings.json": '{"statusLine": {"command": "theirs"}}'})
    agent.settings.has_terminal = True

    assert "statusLine" not in settings_of(agent, route)


@pytest.mark.parametrize(("args", "added"), [((), True), (("exec", "hi"), False), (("-c", "hooks.Stop=[]"), False)])
def test_codex_gets_hooks_only_where_they_show_and_replace_none(prepare, route, args, added):
    command = prepare("codex", *args).command(route._replace(status_command=STATUS))
    assert any("hooks.state" in arg for arg in command.args) == added
