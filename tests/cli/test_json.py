"""`--json` prints one document and nothing else, with the keys that the manual gives."""

import json
import re
from pathlib import Path

import pytest

from launchers import AGENTS
from tests.cli.tree import leaves, options
from tests.clients import Anthropic
from tests.replay.logs import Claude
from tests.scene import Scene, command

MANUAL = (Path(__file__).parents[2] / "docs/commands.md").read_text()
ODD = "héron \x9b2J \u202e"
# A command that is not named here reports something, and so must take --json.
ACTING = {
    *(*AGENTS, "run", "start", "stop", "import", "compact", "forget", "prune", "token add", "token revoke"),
    *("ca install", "ca uninstall", "ca rotate", "plugin install", "plugin remove", "service install"),
    *("db copy", "db rewrite"),
    *("service remove", "uninstall", "ca path", "completion", "statusline", "export"),  # the last has --format json
}
REPORTING = sorted(leaves().keys() - ACTING)
ARGUMENTS = {"search": ["héron"], "show": ["m1"]}


def documented_keys(name):
    (row,) = re.findall(rf"^\| `{name}` \|(.*)$", MANUAL.partition("## JSON")[2], re.M)
    return set(re.findall(r"`(\w+)`", row))


def test_every_reporting_command_takes_json():
    assert [name for name in REPORTING if "--json" not in options(leaves()[name])] == []


@pytest.mark.slow
def test_each_report_is_one_document_with_the_documented_keys(start_bili, strict, tmp_path, subtests):
    bili = start_bili()
    Scene(bili, strict, Anthropic).bury(ODD)
    bili.command("token", "add", "laptop")
    (tmp_path / ".claude/projects/a").mkdir(parents=True)
    Claude().turn().save(tmp_path / ".claude/projects/a")
    env = bili.env | {"PATH": str(tmp_path), "BILI_PORT": "0", "PYTHONIOENCODING": "ascii", "FORCE_COLOR": "1"}
    reports = {}
    for name in REPORTING:
        with subtests.test(name):
            done = command(tmp_path, *name.split(), *ARGUMENTS.get(name, ()), "--json", **env)
            assert done.returncode == 0, done.stdout + done.stderr
            reports[name] = report = json.loads(done.stdout)
            rows = [row for value in report.values() if isinstance(value, list) for row in value[:1]]
            keys = {key for each in (report, *rows) if isinstance(each, dict) for key in each}
            assert name == "env" or keys <= documented_keys(name)
            assert not re.search("[\x1b\x9b\u202e]", done.stdout)

    assert reports["status"]["proxies"][0]["total"]["requests"] == 15
    assert reports["search"]["hits"][0]["conversation"] == reports["sessions"]["conversations"][0]["id"]
    assert reports["show"]["items"][0]["text"] == ODD
    assert reports["token list"]["tokens"][0]["name"] == "laptop"
    assert reports["canary"]["passed"] and reports["demo"]["searched"]


@pytest.mark.parametrize(("arguments", "printed"), [(["search", "x"], '{"hits": []}'), (["show", "m1"], "")])
def test_a_failure_is_told_on_stderr(user, arguments, printed):
    done = user.run(*arguments, "--json")

    assert (done.returncode, done.stdout.replace("\n  ", "").replace("\n", "")) == (1, printed)
    assert done.stderr.startswith("bili: ")
