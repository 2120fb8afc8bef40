"""The status line, the notices and the quota, and that their figures are those of `bili stats`."""

import json
import re
import subprocess
import sys
import time

import pytest

from bili_mitm.accounting import quota
from bili_mitm.simulator import Failure, Reply
from tests.clients import Anthropic
from tests.scene import Bili, Scene, call, command

SOON = int(time.time()) + 3600
CLAUDE = {
    "anthropic-ratelimit-unified-5h-utilization": "0.42",
    "anthropic-ratelimit-unified-5h-reset": str(SOON),
    "anthropic-ratelimit-unified-7d-utilization": "0.3",
    "anthropic-ratelimit-unified-7d-reset": str(SOON + 86400),
}


@pytest.fixture(scope="module")
def bili(tmp_path_factory):
    with Bili(tmp_path_factory.mktemp("bili")) as bili:
        yield bili


@pytest.fixture
def scene(bili, strict):
    """Its client is a launch of this process, which is the parent of every command that a test runs."""
    scene = Scene(bili, strict, Anthropic)
    launch = scene.launch()
    yield scene
    bili.proxy.finish(launch)


def inside(bili, topic, given=""):
    bili.stats()  # waits for the last round to be entered
    program = [sys.executable, "-m", "bili_mitm.statusline", bili.proxy.data, topic]
    return subprocess.run(program, input=given, capture_output=True, text=True, check=True).stdout


def beside(scene, prompt, reply, *, stream):
    client = Anthropic(scene.client.base, stream=stream, tools=())
    client.headers["x-claude-code-request-class"] = "auxiliary"
    scene.script.add(reply)
    client.history.append(client.user(prompt))
    return client.send()


def test_every_place_gives_the_same_saving_and_says_what_it_counts(start_bili, strict):
    scene = Scene(start_bili(), strict, Anthropic)  # its own, as the totals must hold no other test's requests
    scene.launch()
    scene.bury(files=24)
    scene.ask("Look.", call("acp_status"))
    turns = len(scene.prompts) + len(scene.simulator.summaries)
    beside(scene, "Name this session.", Reply("Herons"), stream=True)
    for _ in range(2):
        beside(scene, "<transcript>\nBash ls\n</transcript>", Reply("<block>no</block>"), stream=False)
    with pytest.raises(Exception, match="529"):
        scene.ask("Go on.", Failure(529))

    line, status, stats = (
        inside(scene.bili, "line"),
        *(scene.bili.command(name).stdout for name in ("status", "stats")),
    )

    requests, bill, saving = re.search(r"all time +(\d+) .*? (\$\S+) +\$\S+ +(\w+ \S+ \(\S+\))", stats).groups()
    assert int(requests) == turns
    assert re.fullmatch(rf"bili: \d+K → \d+K · \d folds · {re.escape(saving)}\n", line)
    assert f"{saving}, by estimate: spent {bill} on {requests} requests (" in status
    assert re.search(r"not counted: 1 side request \(\S+\), 2 auto mode .*, 1 request with no usage recorded", status)
    assert "same without bili: 1 side request (" in stats and "same without bili: 2 auto mode classifier" in stats
    assert scene.bili.command("statusline").stdout == line


def test_each_fold_and_problem_is_told_once_and_only_to_its_own_agent(scene):
    scene.ask("Begin.")
    scene.bili.command("compact", scene.client.headers["x-acp-session"])
    scene.bury()
    other = scene.bili.proxy.launch()
    session = json.dumps({"session_id": scene.client.headers["x-acp-session"]})

    assert "⚠ `bili compact` had nothing to summarise" in inside(scene.bili, "line", session)
    fold, problem = json.loads(inside(scene.bili, "news", session))["systemMessage"].splitlines()

    assert fold.startswith("bili folded: ") and problem.startswith("bili: `bili compact` had nothing")
    assert inside(scene.bili, "news", session) == "{}\n"
    assert scene.bili.proxy.finish(other)["problems"] == []


def test_a_session_that_no_proxy_knows_is_given_no_figures(bili, tmp_path):
    assert inside(bili, "line", '{"session_id": "unseen"}') == "bili: no request yet\n"
    assert inside(bili, "problems", "not JSON") == "{}\n"
    assert bili.proxy.direct().post("/__bili/inside/line", json={"pid": 1}).status_code == 401
    done = subprocess.run([sys.executable, "-m", "bili_mitm.statusline", tmp_path, "line"], capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"bili: no proxy\n")


def test_the_status_line_imports_none_of_the_libraries(bili):
    loaded = command(bili.folder, "statusline", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "bili_mitm.statusline" in loaded and not re.search(r"msgspec|psutil|typer|launchers|http\.client", loaded)


def test_the_quota_is_shown_as_reported_even_by_a_refusal(scene):
    scene.ask("Begin.", Reply("Done.", headers=CLAUDE))
    assert inside(scene.bili, "line").endswith(" · 5-hour 42% · weekly 30%\n")

    with pytest.raises(Exception, match="429"):
        scene.ask("Go on.", Failure(429, headers=CLAUDE | {"anthropic-ratelimit-unified-5h-utilization": "1.0"}))

    assert [window["used_percent"] for window in scene.bili.stats()["spending"]["quota"]] == [100, 30]
    for name in ("status", "stats"):
        assert "Claude's 5-hour quota: 100% used at " in scene.bili.command(name).stdout


def test_a_chatgpt_window_is_named_by_its_length_and_goes_when_it_has_been_reset():
    weekly = {"used-percent": "12.5", "window-minutes": "10080", "reset-after-seconds": "60"}
    short = {"used-percent": "3", "window-minutes": "300", "reset-at": "1000"}
    headers = {
        f"x-codex-{slot}-{key}": each[key] for slot, each in (("primary", weekly), ("secondary", short)) for key in each
    }

    windows = quota.reported(headers)

    assert [(window.name, window.used_percent) for window in windows] == [("5-hour", 3), ("weekly", 12.5)]
    assert quota.current(windows) == windows[1:]


@pytest.mark.parametrize("value", ["", "nan", "inf", "-1", "1e300", "much"])
def test_a_quota_that_is_no_number_is_left_out(value):
    assert quota.reported(dict.fromkeys([*CLAUDE, "x-codex-primary-used-percent"], value)) == []
