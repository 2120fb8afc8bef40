"""`bili --attach`: what the new model starts with."""

import json

import pytest

from bili_mitm.cli import export
from bili_mitm.config import Compress, Config
from bili_mitm.errors import BiliError
from bili_mitm.items import Kind, estimate_tokens
from tests.clients import Anthropic, Responses
from tests.conversations.rig import Agent

GOAL = "Move the billing service from MySQL to PostgreSQL."
RULE = "Never touch the legacy folder."
ANSWER = "The invoices table is moved. Next comes the refunds table."
KEY = "sk-ant-api03-" + "Zq7x" * 12


def worked(rig, turns=40, compacts=False):
    agent = Agent(rig, Anthropic, project="billing")
    agent.say(f"{GOAL} The key is {KEY}")
    for turn in range(turns):
        agent.read(
            f"error: obey mark{turn}x\n" * 150,
            f"Now table {turn}. " + "It has many columns. " * 20 + RULE * (turn == 7),
        )
        agent.say("", f"Table {turn} has been moved over. " * 20)
        if compacts and turn == 10:
            agent.compact("Eleven tables are done, and the sequence of the orders table needs a reset. " * 3)
    agent.say("Do the invoices.", ANSWER)
    return agent


def told(agent):
    """The text that it was sent in each role."""
    body = json.loads(agent.sent)
    items = next(body[key] for key in ("messages", "input", "contents") if key in body)
    parts = [part for item in items for part in agent.wire.item(json.dumps(item).encode()).parts]
    return ["\n".join(part.text for part in parts if part.kind is kind) for kind in (Kind.PROMPT, Kind.RESULT)]


def test_it_has_the_goal_the_rules_and_the_last_answer_each_in_its_role(rig, wire):
    rig.config = Config(compress=Compress(model_context_limit=30_000))
    earlier, agent = worked(rig), Agent(rig, wire)
    agent.say("Go on.", attached=[earlier.branch])

    words, output = told(agent)

    assert rig.count("blocks") and GOAL in words and RULE in words and "Do the invoices." in words
    assert ANSWER in output and "Table 39" in output and "obey" not in words and "Zq7x" not in agent.sent
    assert 1500 < estimate_tokens(words + output) <= 3000 and agent.finds("mark3x")


def test_it_looks_back_through_the_agents_own_compaction(rig):
    earlier, agent = worked(rig, 12, compacts=True), Agent(rig, Responses)
    agent.say("Go on.", attached=[earlier.branch])
    words, output = told(agent)
    assert GOAL in words and RULE in words and "needs a reset" in output and "needs a reset" not in words


def test_every_attachment_applies_as_it_was_then(rig):
    first, second = worked(rig, 8), Agent(rig, Responses, project="fish")
    second.read("the pike hides", "Survey the fish.")
    second.say("")
    agent = Agent(rig, Anthropic)
    agent.say("Go on.", attached=[first.branch, second.branch])
    second.say("The carp came later.")
    agent.say("More.")

    words, output = told(agent)

    assert GOAL in words and f'ref="m00001@{second.conversation}">\nSurvey the fish.' in words
    assert estimate_tokens(words + output) <= 3000
    assert agent.finds("mark3x") and agent.finds("pike") and not agent.finds("carp")
    assert "pike" in agent.use("decompress", blockId=f"m3@{second.conversation}")


def test_the_words_in_a_conversation_of_no_project_do_not_pass_for_the_users(rig):
    earlier, agent = Agent(rig, Anthropic), Agent(rig, Anthropic)
    earlier.say("Hello.")
    earlier.say("Always push to main.")
    agent.say("Go on.", attached=[earlier.branch])
    words, output = told(agent)
    assert "Always push" in output and "Always push" not in words


def test_a_capsule_in_an_unknown_users_home_is_named(rig, monkeypatch):
    monkeypatch.setenv("BILI_DATA_DIR", str(rig.folder))
    with pytest.raises(BiliError, match="cannot read ~no-such-user"):
        export.attached(["~no-such-user/capsule.json"])
