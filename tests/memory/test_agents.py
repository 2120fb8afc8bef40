"""Project memory, the handoff and the import, with the real agents."""

from contextlib import ExitStack

import pytest

from bili_mitm.simulator import Reply, Simulator
from tests.agents.dialects import Claude, Codex, Gemini
from tests.agents.harness import BILI, Agent
from tests.agents.session import FACT, QUERY, Session
from tests.postgres import archive_at

pytestmark = pytest.mark.agents

WINDOW = 200_000


@pytest.fixture
def start(tmp_path):
    """Starts sessions that share one archive and one proxy."""
    with ExitStack() as stack:
        simulator, agents = stack.enter_context(Simulator(lambda _: Reply(), window=WINDOW)), []

        def start(dialect, project=None, **options):
            agents.append(
                agent := Agent(dialect.name, tmp_path / str(len(agents)), simulator, window=WINDOW, **options)
            )
            agent.project, agent.data = project or agent.project, agents[0].data
            agent.env["BILI_DATA_DIR"] = str(agent.data)
            if len(agents) == 1:
                stack.enter_context(agent)
            return Session(dialect(), agent, simulator)

        yield start


def recall(session):
    [searched] = session.ask("Where is it?", [session.dialect.bili("search_context", query=QUERY, scope="project")])
    return searched


def test_a_fact_learned_in_claude_code_is_recalled_only_in_its_repository_and_with_memory_on(start, repository):
    main, worktree = repository
    claude = start(Claude, main)
    claude.ask("Survey the birds. Never cross the river.", [claude.dialect.read("heron.txt")])

    off = recall(start(Codex, worktree))
    assert FACT not in off.text and "<bili-memory>" not in off.text

    assert claude.agent.bili("memory", "on").returncode == 0
    for dialect in (Codex, Gemini):
        searched = recall(start(dialect, worktree))
        assert FACT in searched.results[-1].text and "Survey the birds." in searched.results[-1].text
        assert searched.text.count("<bili-memory>") == 1

    elsewhere = start(Codex)
    (elsewhere.agent.project / ".git").mkdir()
    elsewhere.agent.bili("memory", "on")
    assert "Nothing matches" in (searched := recall(elsewhere)).results[-1].text and "birds" not in searched.text


@pytest.mark.parametrize("dialect", [Claude, Codex, Gemini])
def test_an_imported_session_resumes_as_the_same_conversation(start, dialect):
    session = start(dialect, direct=True)
    session.ask("Survey the birds.", [session.dialect.read("heron.txt")])
    assert "1 new conversation" in session.agent.bili("import", "--yes").stdout
    session.agent.direct = False

    session.ask("More.")

    assert "Nothing was added" in session.agent.bili("import", "--yes").stdout
    [row] = session.agent.conversations()
    assert (row.repository, row.title) == (str(session.agent.project), "Survey the birds.")
    with archive_at(session.agent.data) as archive:
        assert archive.database.rows("SELECT count(*) FROM branches") == [(1,)]
    if dialect is Claude:
        codex = start(Codex, session.agent.project)
        codex.agent.command = lambda *arguments: [BILI, "--attach", "last", "codex", *arguments]
        codex.ask("Go on.")
        assert "More." in codex.turns[0].text and "All done.\n</bili-last-answer>" in codex.turns[0].text
