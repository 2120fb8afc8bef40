"""What the user of each real terminal UI sees of a fold and of a failure."""

import json
import re
import sqlite3
from contextlib import ExitStack, closing, contextmanager

import pytest

from bili_mitm.archive.sqlite.database import FILE
from bili_mitm.simulator import Reply, Simulator
from tests.agents import dialects
from tests.agents.harness import WINDOW, Agent
from tests.agents.session import LOGS, Session, write_project
from tests.agents.terminal import Terminal, on_request, skip_first_run

pytestmark = pytest.mark.agents

WAYS = ["launcher", pytest.param("plugin", marks=on_request)]
SIZES = r"\d+K → \d+K · \d+ folds?"
LOCKED = "bili cannot use its archive"


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(dialect, **options):
            simulator = stack.enter_context(Simulator(lambda _: Reply(), window=4 * WINDOW))
            agent = stack.enter_context(Agent(dialect.name, tmp_path, simulator, **options))
            skip_first_run(agent)
            agent.data.mkdir()
            (agent.data / f"subscription.{agent.name}.noticed").touch()
            session = Session(dialect(), agent, simulator)
            session.steps += session.survey(LOGS[:8])
            return session, agent

        yield start


@contextmanager
def locked_archive(agent):
    with closing(sqlite3.connect(agent.data / FILE, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


def fold_and_fail(session, terminal, ready, fold):
    terminal.wait_for(ready)
    terminal.enter("Survey the logs.")
    terminal.wait_for(fold)
    terminal.wait_for("All done.")
    with locked_archive(session.agent):
        session.steps.append(Reply("Still here."))
        terminal.enter("Go on with it.")
        terminal.wait_for(LOCKED)
        terminal.wait_for("Still here.")
    session.steps.append(Reply("Nothing more."))
    terminal.enter("That is all.")
    terminal.wait_for("Nothing more.")
    assert not re.search(f"{SIZES}|{LOCKED}", session.turns[-1].text)


@pytest.mark.parametrize("way", WAYS)
def test_claude_code_shows_them_after_the_users_own_status_line(start, way):
    session, agent = start(dialects.Claude, direct=way == "plugin")
    settings = agent.home / ".claude/settings.json"
    own = {"type": "command", "command": "grep -q session_id && printf 'my own line'"}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"statusLine": own}))
    if agent.direct:
        assert agent.bili("plugin", "install", "claude", "--yes").returncode == 0

    with Terminal(agent, "--permission-mode", "default") as terminal:
        fold_and_fail(session, terminal, "bili: no ", rf"my own line.*\n *bili: {SIZES}")
        terminal.wait_for(f"(?s)says: {LOCKED}.*⚠ {LOCKED}")
        terminal.enter("/exit")
        terminal.wait_for(r"\[ended\]")
        if not agent.direct:
            named = session.turns[-1].headers["x-claude-code-session-id"]
            terminal.wait_for(rf"bili: (saved|lost) .*to resume: bili claude --resume {named}")


@pytest.mark.parametrize("way", WAYS)
def test_codex_shows_them_without_asking_to_review_a_hook(start, way):
    session, agent = start(dialects.Codex, login=True, direct=way == "plugin")
    if agent.direct:
        assert agent.bili("plugin", "install", "codex", "--yes").returncode == 0

    with Terminal(agent, "--no-daemon") as terminal:
        fold_and_fail(session, terminal, "\u203a", f"bili folded: {SIZES}")


@on_request
def test_gemini_cli_has_them_shown_by_tmux(start):
    session, agent = start(dialects.Gemini)

    with Terminal(agent, "--yolo", with_status_bar=True) as terminal:
        fold_and_fail(session, terminal, "Type your message", f"bili folded: {SIZES}")


@on_request
@pytest.mark.more_agents
def test_pi_shows_them_in_its_footer(start):
    session, agent = start(dialects.Pi)

    with Terminal(agent) as terminal:
        fold_and_fail(session, terminal, "extended-keys is off", f"bili: {SIZES}")


@on_request
@pytest.mark.more_agents
def test_opencode_shows_them_as_toasts(start):
    session, agent = start(dialects.OpenCode, direct=True)
    assert agent.bili("plugin", "install", "opencode", "--yes").returncode == 0

    with Terminal(agent) as terminal:
        fold_and_fail(session, terminal, "Ask anything", "bili folded: ")


@on_request
@pytest.mark.more_agents
def test_aider_has_them_among_its_lines(tmp_path):
    options = ("--no-git", "--edit-format=diff", "--max-chat-history-tokens=1000000")
    with (
        Simulator(lambda _: Reply("Noted.")) as simulator,
        Agent("aider", tmp_path, simulator, window=20_000) as agent,
        Terminal(agent, *options) as terminal,
    ):
        write_project(agent.project)
        terminal.wait_for("Repo-map")
        for name in LOGS[:5]:
            terminal.enter(f"/run cat {name}")
            terminal.wait_for(f"(?s){name} entry.*Added")
            terminal.enter(f"Note {name}")
            terminal.wait_for(f"(?s)Note {name}.*Noted")
        terminal.wait_for(f"bili folded: {SIZES}")
        with locked_archive(agent):
            terminal.enter("Go on with it.")
            terminal.wait_for(LOCKED)
