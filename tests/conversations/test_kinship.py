"""What two histories must have in common to be one conversation, or one a fork of the other."""

import pytest

from bili_mitm.conversations.identity import has_random_id
from bili_mitm.items import Outline
from bili_mitm.wires.base import Purpose
from tests.clients import Anthropic, Gemini
from tests.conversations.rig import Agent

GREETING = "Hello! How can I help you today?"


@pytest.mark.parametrize("session", [True, False])
def test_a_greeting_opens_nothing_of_another_session_not_even_what_was_attached_to_it(rig, wire, session):
    earlier = Agent(rig, wire)
    earlier.say("The password is hunter2swordfish.")
    first, second = (Agent(rig, wire, session=session, project=project) for project in ("/one", "/two"))
    first.say("hi", GREETING, attached=[earlier.branch])
    second.say("hi", GREETING)
    first.say("thanks", "You are welcome.")
    rig.restart()

    second.say("thanks", "You are welcome.")

    assert first.finds("hunter2swordfish") and not second.finds("hunter2swordfish")
    assert "hunter2" not in second.exported(full=True)
    assert rig.count("conversations") == 3


def test_sessions_without_ids_that_get_the_same_counted_calls_keep_their_own_results(rig, wire):
    one, other = (Agent(rig, wire, session=False) for _ in range(2))
    for step in range(3):
        for agent, name in ((one, "alpha"), (other, "omega")):
            agent.read(f"KEY={name}{step}key", "" if step else "Read the settings.", call_id=f"call_{step}")
    for agent in (other, one):
        agent.say("")

    assert "omega" not in one.opened() + one.exported(full=True) and "alpha0key" in one.opened()
    assert "alpha" not in other.opened() + other.exported(full=True) and "omega0key" in other.opened()


@pytest.mark.parametrize("wire", [Gemini])
def test_the_standing_context_tells_apart_two_folders_that_send_no_id(rig, wire):
    agents = [Agent(rig, wire, session=False) for _ in range(2)]
    for agent, folder in zip(agents, ("/srv/payroll", "/srv/garden"), strict=True):
        agent.history = [{"role": "user", "parts": [{"text": f"<session_context>{folder}"}, {"text": "hi"}]}]
        agent.say("", GREETING)

    agents[0].say("Go on.")

    assert "payroll" in agents[0].exported(full=True) and "garden" not in agents[0].exported(full=True)


def test_chats_that_open_with_the_same_examples_are_conversations_of_their_own(rig, wire):
    agents = [Agent(rig, wire, session=False) for _ in range(3)]
    for number, agent in enumerate(agents):
        for example in range(4):
            agent.history += [agent.client.user(f"Example {example}. " * 90), *agent.words(f"Answer {example}.")]
        agent.say(f"Ticket {number}ticket.")

    assert len({agent.conversation for agent in agents}) == 3
    assert "0ticket" not in agents[1].exported(full=True)


def test_a_long_chat_without_calls_is_known_under_a_new_id(rig, wire):
    agent = Agent(rig, wire)
    agent.say("The password is hunter2swordfish.")
    agent.compact("Short.")
    for number in range(4):
        agent.say(f"Question {number}. " * 90)

    (fork := agent.fork()).say("Go on.")

    assert fork.finds("hunter2swordfish")


def test_two_sessions_with_the_same_summary_each_go_on_from_their_own(rig, wire):
    one, other = (Agent(rig, wire, session=False) for _ in range(2))
    for agent, secret in ((one, "alphasecret"), (other, "omegasecret")):
        agent.read(secret, "Begin.")
        agent.say("")
        agent.read("More.", "Go on.")
        agent.say("")
    for agent in (one, other):
        agent.compact("Some files have been read, and nothing has been changed so far.", keep=4)

    for agent in (one, other):
        agent.say("Next.")

    assert one.finds("alphasecret") and not one.finds("omegasecret")
    assert other.finds("omegasecret") and not other.finds("alphasecret")


@pytest.mark.parametrize(
    ("call", "is_random"),
    [
        *((call, True) for call in ("toolu_01A09q90qw90lq917835lq9", "D681PevKs", "read_file_1767349203871_0")),
        *(
            (call, False)
            for call in ("call_0", "call_00000001", "functions.base64decode:3", "sha256sumfile#1", "lookup")
        ),
    ],
)
def test_only_a_random_call_id_is_evidence(call, is_random):
    outline = Outline(**dict.fromkeys(Outline.__struct_fields__, 0) | {"calls": (call,)})

    assert has_random_id([outline]) == is_random


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_subagent_prompted_again_in_an_abandoned_turn_is_reached_only_up_to_there(rig, agent):
    subagent = Agent(rig, agent.kind, parent=agent)
    agent.read("Started.", "Begin.")
    subagent.say("Find the keptword.")
    agent.say("")
    length = len(agent.history)
    agent.read("Resumed.", "A wrong turn.")
    subagent.say("Try the abandonedword.")
    agent.say("")
    assert agent.finds("abandonedword")

    del agent.history[length:]
    agent.say("A better idea.")

    assert agent.finds("keptword") and not agent.finds("abandonedword")
    assert "abandonedword" not in agent.exported() and "abandonedword" in agent.exported(full=True)


@pytest.mark.parametrize("then", ["rewind", "fork"])
@pytest.mark.parametrize("wire", [Anthropic])
def test_a_digest_written_after_the_parting_does_not_come_along(rig, agent, then):
    for number in range(14):
        agent.read(f"File {number}. " * 300, "" if number else "Begin.")
    agent.say("")
    length = len(agent.history)
    agent.say("Use the key abandonedword.")
    span = {"startId": "m00002", "endId": "m00007", "summary": "Files were read. The key is abandonedword."}
    assert "b1" in agent.use("compress", content=[span])

    other = agent.fork(length)
    other.session = agent.session if then == "rewind" else other.session
    other.say("Another way.")

    seen = [other.sent, other.use("decompress", blockId="b1"), other.exported()]
    assert "abandonedword" not in "".join(seen) and not other.finds("abandonedword")


def transcript(agent, *lines):
    written = "<conversation>\n" + "\n\n".join(lines) + "\n</conversation>"
    summary = "The herons have been counted at the weir, and the otters are next."
    agent.request(agent.words(summary), purpose=Purpose.TRANSCRIPT, history=[agent.client.user(written)])
    agent.history = [agent.client.user(f"Earlier: {summary}")]
    agent.say("Go on.")


def test_a_transcript_goes_on_from_what_it_quotes(agent):
    lines = []
    for number in range(3):
        prompt, answer = (
            f"How many herons are there at weir number {number}?",
            f"There are {number} of them at this weir.",
        )
        agent.say(prompt, answer)
        lines += [f"[User]: {prompt}", f"[Assistant]: {answer}"]
    agent.say("pin 4711", "ok")
    agent.read("A line of a file that is later read once more.", "Use the key abandonedword.")
    agent.say("")

    again = "[Tool result]: A line of a file that is later read once more."
    transcript(agent, *lines, "[User]: pin 4711", "[Assistant]: ok", again)

    assert "pin 4711" in agent.opened() and "abandonedword" not in agent.opened() + agent.exported()
    assert "abandonedword" in agent.exported(full=True)
