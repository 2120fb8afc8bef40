import json
import multiprocessing
import os

import pytest

from bili_mitm.config import Config
from bili_mitm.errors import BiliError
from bili_mitm.replay import batch, logs
from bili_mitm.simulator import Reply, Simulator
from tests.agents import dialects
from tests.agents.harness import Agent
from tests.agents.session import LOGS, Session
from tests.replay.logs import WRITERS, Claude, Codex, Gemini, Pi
from tests.scene import command


def replay(home, *arguments):
    return command(home, "replay", *map(str, arguments), HOME=str(home))


def test_it_finds_every_agents_logs_reports_damage_and_writes_nothing(tmp_path):
    paths = [writer(writer.__name__).turn(f"Ask {writer.__name__}\x1b[2J [red]x").save(tmp_path) for writer in WRITERS]
    with paths[0].open("a") as file:
        file.write('{"parentUuid": "cut sho')
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    done = replay(tmp_path)

    assert done.returncode == 0, done.stderr
    assert f"{paths[0]}:{len(before[paths[0]].splitlines())}: skipped a damaged line" in done.stderr
    assert all(f"Ask {writer.__name__}\\x1b[2J [red]x" in done.stdout for writer in WRITERS)
    assert "4 conversations, 0 folds: bili would have lost" in done.stdout
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_replies_that_a_fork_has_copied_are_billed_once_and_other_files_are_named(tmp_path):
    log = Claude().turn(files=2)
    os.utime(log.save(tmp_path), (1, 1))
    log.name = "fork"
    log.turn(files=0).save(tmp_path)
    (tmp_path / "notes.jsonl").write_text('{"note": 1}\n')
    (tmp_path / "broken.jsonl.zst").write_text("not zstd")

    done = replay(tmp_path, tmp_path, "--json")

    assert [found["without_bili"]["requests"] for found in json.loads(done.stdout)["conversations"]] == [3, 1]
    assert "passed over 1 file" in done.stderr and "notes.jsonl" in done.stderr
    assert "broken.jsonl.zst: cannot be read" in done.stderr


def test_sessions_through_a_relay_with_one_message_id_are_not_taken_for_copies(tmp_path):
    for name, files in (("a", 2), ("b", 3)):
        log = Claude(name).turn(files=files)
        for record in log.records:
            record["message"]["id"] = "msg_relay"
        log.save(tmp_path)

    assert json.loads(replay(tmp_path, "--json").stdout)["total"]["without_bili"]["requests"] == 3 + 4


def kill_the_workers(_):
    for worker in multiprocessing.active_children():
        worker.kill()


def interrupt(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(("meanwhile", "error"), [(kill_the_workers, BiliError), (interrupt, KeyboardInterrupt)])
def test_a_killed_worker_or_ctrl_c_ends_the_replay_and_leaves_no_process(tmp_path, monkeypatch, meanwhile, error):
    monkeypatch.setenv("PYTHONSAFEPATH", "")
    endless = [tmp_path / f"{number}.jsonl" for number in range(20)]
    for log in endless:
        os.mkfifo(log)

    with pytest.raises(error):
        list(batch.replay_all(dict.fromkeys(endless, 1), Config(), meanwhile))

    assert multiprocessing.active_children() == []


@pytest.mark.parametrize(("arguments", "said"), [((), "found no logs in"), (("absent",), "absent does not exist")])
def test_with_nothing_to_replay_it_says_where_it_looked(tmp_path, arguments, said):
    done = replay(tmp_path, *arguments)

    assert done.returncode == 1 and said in done.stderr


@pytest.mark.parametrize(
    ("writer", "variable", "place"),
    [
        (Claude, "CLAUDE_CONFIG_DIR", ".claude"),
        (Codex, "CODEX_HOME", ".codex"),
        (Gemini, "GEMINI_CLI_HOME", ""),
        (Pi, "PI_CODING_AGENT_DIR", ".pi/agent"),
        (Pi, "PI_CODING_AGENT_SESSION_DIR", ".pi/agent/sessions"),
    ],
)
def test_an_agents_own_variable_says_where_its_logs_are(tmp_path, monkeypatch, writer, variable, place):
    monkeypatch.setenv("HOME", str(tmp_path / "empty"))
    path = writer().turn(files=0).save(tmp_path)

    assert logs.find([], {variable: str(tmp_path / place)}) == [path]


@pytest.mark.agents
@pytest.mark.parametrize("dialect", [dialects.Claude, dialects.Codex, dialects.Gemini])
def test_a_real_agents_log_replays_to_what_the_provider_was_sent(tmp_path, monkeypatch, dialect):
    with Simulator(lambda _: Reply()) as simulator, Agent(dialect.name, tmp_path, simulator, direct=True) as agent:
        session = Session(dialect(), agent, simulator)
        forks = dialect is dialects.Codex  # its subagent begins with a copy of the history, which is cached
        steps = session.survey(LOGS[:3]) + (session.dialect.delegate("Read one more.") if forks else [])
        session.ask("Read the logs.", steps, [session.dialect.read(LOGS[3]), Reply("Read.")] * forks)

    monkeypatch.setenv("HOME", str(agent.home))
    outcomes = [batch.replay(path, Config(), tmp_path, lambda _: None) for path in sorted(logs.find([], {}))]

    assert not any(outcome.damage or outcome.problems for outcome in outcomes)
    for outcome, turns in zip(outcomes, filter(None, (session.turns, session.subagent_turns)), strict=True):
        alone = outcome.runs[0].compared.without_bili
        assert alone.requests == len(turns)
        assert alone.input_tokens == pytest.approx(sum(turn.tokens for turn in turns), rel=0.03)
        assert alone.cache_read_tokens == pytest.approx(sum(turn.cached_tokens for turn in turns), rel=0.03)
