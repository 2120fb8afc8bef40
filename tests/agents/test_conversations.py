"""The real agents, through their launchers and over TLS, in conversations that are larger than the window."""

import json
import re
from contextlib import ExitStack
from dataclasses import replace

import pytest

from bili_mitm.simulator import Reply, Simulator
from tests.agents.dialects import Claude, Codex, CodexWithFunctions, Gemini
from tests.agents.harness import WINDOW, Agent
from tests.agents.session import FACT, FOLDED, LOGS, QUERY, QUESTION, SECOND_FACT, SUMMARY, TASK, Session

pytestmark = pytest.mark.agents

each_agent = pytest.mark.parametrize("dialect", [Claude, Codex, Gemini])


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(dialect, *, login=False):
            simulator = stack.enter_context(Simulator(lambda _: Reply(), window=WINDOW))
            agent = stack.enter_context(Agent(dialect.name, tmp_path, simulator, login=login))
            return Session(dialect(), agent, simulator)

        yield start


def newest_result(prompt):
    return prompt.results[-1].text


@pytest.mark.parametrize(
    ("dialect", "login", "endpoint"),
    [
        pytest.param(Claude, False, "api.anthropic.com/v1/messages", id="Claude", marks=pytest.mark.smoke),
        pytest.param(Claude, True, "api.anthropic.com/v1/messages", id="Claude-login"),
        pytest.param(Codex, False, "api.openai.com/v1/responses", id="Codex", marks=pytest.mark.smoke),
        pytest.param(Codex, True, "chatgpt.com/backend-api/codex/responses", id="Codex-login"),
        pytest.param(CodexWithFunctions, False, "api.openai.com/v1/responses", id="Codex-gpt-5.5"),
        pytest.param(
            Gemini, False, "generativelanguage.googleapis.com/v1beta/models", id="Gemini", marks=pytest.mark.smoke
        ),
        pytest.param(Gemini, True, "cloudcode-pa.googleapis.com/v1internal", id="Gemini-login"),
    ],
)
def test_a_loop_of_twice_the_window_is_folded_and_its_detail_comes_back(start, dialect, login, endpoint):
    session = start(dialect, login=login)
    ask, files = session.dialect, sorted(session.agent.project.iterdir())

    def decompress_the_hit(prompt):
        return ask.bili("decompress", blockId=re.search(r"m\d{5}", newest_result(prompt))[0])

    recall = [session.search(), decompress_the_hit, ask.read("otter.txt"), ask.bili("acp_status")]
    *surveyed, searched, decompressed, read_again, last = session.ask(TASK, [*session.survey(), *recall])

    assert sum(len(newest_result(prompt)) for prompt in surveyed) / 4 > 2 * WINDOW
    assert FOLDED in surveyed[-1].text
    assert FACT in surveyed[0].text and FACT not in surveyed[-1].text
    assert FACT in newest_result(searched)
    assert FACT in newest_result(decompressed)
    assert SECOND_FACT in surveyed[1].text and SECOND_FACT not in decompressed.text
    assert SECOND_FACT in newest_result(read_again)
    assert re.search(r"\bb\d+\b", newest_result(last))
    assert TASK in last.said
    assert last.url.startswith(f"https://{endpoint}")
    assert ("authorization" in last.headers) == (login or dialect.name == "codex")
    assert session.agent.changed_settings() == []
    assert sorted(session.agent.project.iterdir()) == files


@each_agent
def test_a_subagent_outgrows_the_window_and_reports_back(start, dialect):
    session = start(dialect)
    ask, report = session.dialect, "The survey found nothing unusual."
    survey = session.survey(LOGS[:14])  # Gemini CLI stops a subagent after 20 steps

    steps = [*ask.delegate("Read every log."), session.search()]
    *_, last, parent_searched = session.ask(TASK, steps, [*survey, session.search(), ask.report(report)])

    *_, surveyed, searched = session.subagent_turns
    assert "Read every log." in surveyed.text
    assert FOLDED in surveyed.text and FACT not in surveyed.text
    assert FACT in newest_result(searched)
    assert report in last.text
    assert FOLDED not in last.text
    # With an API key, nothing in Gemini CLI's requests ties a subagent to its parent.
    assert (FACT in newest_result(parent_searched)) == (dialect is not Gemini)


@each_agent
def test_a_resumed_conversation_keeps_its_folds_and_its_archive(start, dialect):
    """By now Gemini CLI has cut its old results short, and it resumes without the first prompt."""
    session = start(dialect)
    session.ask(TASK, session.survey())
    session.agent.bili("stop")

    [searched] = session.ask(QUESTION, [session.search()])

    resumed = session.turns[-2]
    assert FOLDED in resumed.text and FACT not in resumed.text
    assert TASK in resumed.text
    assert FACT in newest_result(searched)
    assert FACT in session.agent.bili("search", QUERY).stdout
    assert session.agent.changed_settings() == []


@each_agent
def test_the_archive_outlives_the_agents_own_compaction(start, dialect):
    session = start(dialect)
    session.ask(TASK, session.survey())

    session.dialect.compact(session.agent)
    [searched] = session.ask(QUESTION, [session.search()])

    assert FOLDED in session.compactions[0].text
    compacted = session.turns[-2]
    assert SUMMARY in compacted.text and FACT not in compacted.text
    assert FACT in newest_result(searched)


@pytest.mark.parametrize("dialect", [Claude, Codex])  # Gemini CLI compacts only between prompts
def test_a_loop_goes_on_after_the_agent_compacts_in_the_middle_of_it(start, dialect):
    """Claude Code keeps the last round, with thinking that is bound to the history it has just replaced."""
    session = start(dialect)
    alarming = replace(session.dialect.read("otter.txt"), input_tokens=dialect.usage_that_compacts)

    *_, compacted, searched = session.ask(TASK, [*session.survey(), alarming, session.search()])

    assert len(session.compactions) == 1
    assert SUMMARY in compacted.text and FACT not in compacted.text
    assert FACT in newest_result(searched)


@pytest.mark.parametrize("call_ids", [True, False])
def test_gemini_can_call_bili_and_its_own_tool_in_one_reply(start, call_ids):
    """The first call holds the reply's only thought signature, and Gemini CLI never sees that call."""
    session = start(Gemini)
    both = Reply(calls=[*session.search().calls, *session.dialect.read("otter.txt").calls])
    steps = [*session.survey(LOGS[:8]), both, session.dialect.read(LOGS[0])]

    *_, surveyed, answered, last = session.ask(TASK, [replace(step, call_ids=call_ids) for step in steps])

    assert FACT not in surveyed.text
    searched, read = answered.results[-2:]
    assert FACT in searched.text and SECOND_FACT in read.text
    assert searched in last.results


@each_agent
def test_a_nudge_leads_to_a_digest_that_is_accepted(start, dialect):
    session, digest = start(dialect), "The first logs say that the survey went on as planned."
    script, asked = session.simulator.model, []

    def obedient(prompt):
        nudge = re.search(r'<bili-nudge start="(\w+)" end="(\w+)"', prompt.text)
        if not nudge or asked or not prompt.tools:
            return script(prompt)
        asked.append(len(session.turns))
        return session.dialect.bili("compress", content=[{"startId": nudge[1], "endId": nudge[2], "summary": digest}])

    session.simulator.model = obedient
    session.agent.config_file.write_text(
        json.dumps({"port": 0, "compress": {"modelContextLimit": WINDOW, "mode": "model"}})
    )
    session.ask(TASK, session.survey(LOGS[:9]))

    folded = session.turns[asked[0]]
    assert "is folded into b1" in newest_result(folded)
    assert 'tier="1">' in folded.text and f">\n{digest}" in folded.text and FACT not in folded.text
