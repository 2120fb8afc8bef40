"""What one conversation was told of another goes with that other, and is in no export."""

import pytest

from bili_mitm.export.capsules import export_capsule, import_capsule
from bili_mitm.export.lookup import originals_at
from bili_mitm.forgetting import secrets
from bili_mitm.forgetting.redaction import Redaction
from tests.clients import Anthropic
from tests.conversations.rig import Agent
from tests.memory.test_recall import forget, reached, recalled, started

PHRASE = "zebra quartz mellow harbour violet tundra pepper lantern orchid"


def redact(rig, agent, by):
    archive = rig.archive
    if by == "ref":
        secret = secrets.of_messages(archive, agent.conversation, originals_at(archive, agent.branch, "m1"))
    else:
        secret = secrets.of_text(PHRASE)
    Redaction(archive, secret).carry_out()
    rig.restart()


def test_a_capsule_names_no_other_conversation(rig):
    started(rig, prompt="Divorce papers for Ann")
    agent = started(rig)
    assert "Divorce" in agent.sent
    assert "Divorce" not in agent.exported() and "Divorce" not in agent.exported(full=True)


@pytest.mark.parametrize("by", ["ref", "text"])
def test_a_secret_goes_from_the_notices_that_show_its_start(rig, by):
    started(rig, prompt="Paint the shed")
    private, agent = started(rig, prompt=f"My wallet: {PHRASE}"), started(rig)
    assert "zebra" in agent.sent
    redact(rig, private, by)
    agent.say("More.")
    assert "zebra" not in agent.sent and "Paint the shed" in agent.sent


def test_a_message_goes_from_the_handoffs_that_quote_it(rig):
    kept, private = started(rig, prompt="Paint the shed"), started(rig, "fish", prompt=f"My wallet: {PHRASE}")
    agent = Agent(rig, Anthropic)
    agent.say("Hello.", attached=[kept.branch, private.branch])
    assert "zebra" in agent.sent
    redact(rig, private, "ref")
    agent.say("More.")
    assert "zebra" not in agent.sent and "Paint the shed" in agent.sent


def test_a_message_goes_from_what_other_conversations_retrieved(rig):
    private, agent = started(rig, prompt=f"My wallet: {PHRASE}"), started(rig)
    agent.read(recalled(agent, "wallet"), "Look it up.")
    agent.say("")
    assert sum("zebra" in text for text in rig.stored()) == 2
    redact(rig, private, "ref")
    assert not any("zebra" in text for text in rig.stored())


def test_a_conversation_goes_from_a_notice_that_has_an_earlier_title_of_it(rig):
    private, agent = started(rig, prompt="Divorce papers for Ann"), started(rig)
    rig.archive.store.set_title(private.conversation, "Legal forms")
    forget(rig, private)
    rig.restart()
    agent.say("More.")
    assert "Divorce" not in agent.sent


def test_a_handoff_goes_from_a_fork_of_the_conversation_that_was_given_it(rig):
    kept, private = started(rig, prompt="Paint the shed"), started(rig, "fish", prompt="Divorce papers for Ann")
    agent = Agent(rig, Anthropic, project="birds")
    agent.say("Hello.", attached=[kept.branch, private.branch])
    agent.read("text", "Read it.")
    agent.say("")
    fork = agent.fork()
    fork.say("Go on.")
    assert "Divorce" in fork.sent
    forget(rig, private)
    rig.restart()
    fork.say("More.")
    assert "Divorce" not in fork.sent


def test_an_abandoned_first_prompt_does_not_come_back_when_its_successor_is_forgotten(rig):
    agent = started(rig, prompt="mark0x")
    agent.history = []
    agent.say("mark1x")
    forget(rig, agent)
    seeker = started(rig)
    assert reached(seeker, 2) == set() and "mark" not in seeker.sent


def test_an_abandoned_prompt_does_not_stay_the_title(rig):
    agent = started(rig, prompt="<command-name>/init</command-name>")
    agent.say("mark0x")
    del agent.history[-2:]
    agent.say("mark1x")
    assert "mark0x" not in started(rig).sent + agent.exported()
    assert rig.archive.store.about(agent.conversation).title == "mark1x"


def test_importing_a_capsule_where_it_came_from_leaves_the_notice(rig):
    started(rig, prompt="Paint the shed")
    agent = started(rig)
    import_capsule(rig.archive, export_capsule(rig.archive, agent.conversation), 10**7)
    rig.restart()
    agent.say("More.")
    assert "Paint the shed" in agent.sent
