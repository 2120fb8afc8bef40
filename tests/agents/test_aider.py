"""The real Aider. It has no tools, and writes the files to be edited into its history anew at each prompt."""

import re
import subprocess

import pytest

from bili_mitm.simulator import Call, Reply, Simulator
from tests.agents.harness import WINDOW, Agent
from tests.agents.session import FACT, FOLDED, LOGS, QUERY, QUESTION, TASK, write_project

pytestmark = pytest.mark.more_agents

RULES = "Indent with three spaces, and name every variable after a river.\n" * 100
SOURCE = "".join(f"STATION_{number} = 'on the bank of the river'\n" for number in range(60))
EDIT = "app.py\n```\n<<<<<<< SEARCH\n=======\nPORT = 1\n>>>>>>> REPLACE\n```\n"


@pytest.fixture
def simulator():
    with Simulator(lambda _: Reply("Noted."), window=WINDOW) as simulator:
        yield simulator
    assert simulator.rejections == []


@pytest.fixture
def aider(tmp_path, simulator):
    with Agent("aider", tmp_path, simulator) as aider:
        write_project(aider.project)
        (aider.project / "app.py").write_text(SOURCE)
        (aider.project / "RULES.md").write_text(RULES)
        yield aider


def chat(aider, lines, *options):
    """Several prompts to one process."""
    command = aider.command("--no-fancy-input", "--edit-format=diff", *options, "app.py")
    done = subprocess.run(
        command, input="\n".join(lines) + "\n", cwd=aider.project, env=aider.env, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("model", ["openai/gpt-4.1", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro"])
def test_a_chat_of_twice_the_window_is_folded_and_resumed_with_its_files_whole(aider, simulator, model):
    options = (f"--model={model}", "--no-git", "--read=RULES.md", "--max-chat-history-tokens=1000000")
    readings = [line for name in ("heron.txt", *LOGS) for line in (f"/run cat {name}", "Note that.")]
    search = Reply(calls=[Call("search_context", {"query": QUERY})])

    def answer(prompt):  # a block's quotes are results too
        has_searched = any(result.name == "search_context" for result in prompt.results)
        return search if QUESTION in "".join(prompt.said) and prompt.tools and not has_searched else Reply("Noted.")

    simulator.model = answer

    done = chat(aider, [TASK, *readings, QUESTION], *options)
    *_, surveyed, searched = simulator.prompts
    aider.ask("Go on.", *options, "--edit-format=diff", "app.py", resume=True)

    assert FOLDED in surveyed.text and FACT not in surveyed.text and TASK in surveyed.text
    assert int(re.search(r"(\d+) folds", done.stderr)[1]) < len(LOGS) / 2, done.stderr
    assert FACT in searched.results[-1].text
    assert all(RULES in prompt.text and SOURCE in prompt.text for prompt in simulator.prompts)
    assert TASK in simulator.prompts[-1].text
    assert FACT in aider.bili("search", QUERY).stdout
    assert [conversation.title[: len(TASK)] for conversation in aider.conversations()] == [TASK] * 2
    assert aider.changed_settings() == []


def test_commit_messages_and_its_own_summaries_are_no_conversations(aider, simulator):
    simulator.model = lambda prompt: Reply(EDIT if "Add a port" in prompt.said[-1][:20] else "Noted.")
    aider.env |= {
        f"GIT_{who}_{what}": "someone@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    readings = [line for name in LOGS[:3] for line in (f"/run cat {name}", "Note that.")]

    chat(aider, [TASK, *readings, "Add a port.", "/run sleep 1", "Thanks."])

    asked = "\n".join(prompt.text[:300] for prompt in simulator.prompts)
    assert "commit messages" in asked and "summarize this partial conversation" in asked
    assert [conversation.title for conversation in aider.conversations()] == [TASK]
    assert FACT not in asked and "log0.txt entry" in aider.bili("search", "log0.txt entry 0042").stdout
