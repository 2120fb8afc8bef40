"""Each reply is stored as it ends, once."""

import json

import pytest

from bili_mitm.capsule.packing import MAX_BYTES
from bili_mitm.export.capsules import export_capsule, import_capsule
from bili_mitm.search.corpus import Filter
from bili_mitm.wires.base import Purpose
from tests.clients import Anthropic, Gemini, Vllm
from tests.conversations.rig import Agent, Rig


def hits(rig, word):
    return [
        address for hit in rig.engine.search.find(word, 5, None, Filter()) for address in (hit.address, *hit.copies)
    ]


def copies(rig, word):
    return sum(word in text for text in rig.stored())


@pytest.mark.parametrize("indexed", [True, False])
@pytest.mark.parametrize("brought_by", ["next turn", "fork", "side request", "compaction", "edited prompt"])
@pytest.mark.parametrize("wire", [Anthropic, Gemini])
def test_the_echo_takes_the_place_of_the_last_answer(rig, agent, brought_by, indexed):
    agent.read("Herons.", "Begin.")
    agent.say("", "Counted.")
    agent.say("How many?", " It is  lastanswer. \n")
    before = hits(rig, "lastanswer") if indexed else None
    assert "lastanswer" in agent.exported()
    agent.history[-1:] = agent.words("It is lastanswer.")
    rig.restart()

    if brought_by == "side request":
        agent.request(purpose=Purpose.ASIDE, history=[*agent.history, agent.client.user("By the way?")])
    elif brought_by == "compaction":
        agent.compact("The herons have been counted at the weir, and the otters are next.", keep=2)
    elif brought_by == "edited prompt":
        agent.history[-2] = agent.client.user("How many herons?")
    (agent := agent.fork() if brought_by == "fork" else agent).say("Go on.")

    assert copies(rig, "lastanswer") == len(hits(rig, "lastanswer")) == 1 and agent.finds("lastanswer")
    if before and brought_by in ("next turn", "fork", "side request"):
        assert hits(rig, "lastanswer") == before


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("again", ["", "I meant something else."])
def test_a_reply_that_the_client_drops_is_abandoned_with_its_subagents(rig, agent, complete, again):
    agent.history.append(agent.client.user("Begin."))
    agent.say("", "Begun.")
    agent.history.append(agent.client.user("Count."))
    agent.request(agent.words("The droppedword."), complete=complete)
    Agent(rig, agent.kind, parent=agent).say("Its subagentword.")
    assert ("droppedword" in agent.exported()) == complete == agent.finds("droppedword")

    agent.say(again, "The keptword.")

    for word in ("droppedword", "subagentword"):
        assert not agent.finds(word) and word not in agent.opened() + agent.exported()
        assert word in agent.exported(full=True)
    assert agent.finds("keptword")


def test_a_cut_reply_that_the_client_keeps_is_stored_once(rig, agent):
    agent.say("Count.", "The halfword", complete=False)
    agent.say("Go on.")

    assert copies(rig, "halfword") == rig.count("branches") == 1 and agent.finds("halfword")


@pytest.mark.parametrize("wire", [Vllm])
def test_an_echo_without_the_reasoning_is_found_once(rig, agent):
    agent.history.append(agent.client.user("Count."))
    agent.request([{"role": "assistant", "reasoning_content": "Let me count.", "content": "The lastanswer."}])
    assert agent.finds("lastanswer")
    agent.history += agent.words("The lastanswer.")

    agent.say("Go on.")

    assert len(hits(rig, "lastanswer")) == agent.use("search_context", query="lastanswer").count("The lastanswer") == 1


@pytest.mark.parametrize("wire", [Anthropic])
def test_a_later_capsule_replaces_the_last_answer_of_an_earlier(rig, agent, tmp_path_factory):
    far = Rig(tmp_path_factory.mktemp("far"))
    for answer in ("The firstanswer.", "The secondanswer."):
        agent.say("Count.", answer)
        import_capsule(far.archive, export_capsule(rig.archive, agent.conversation), MAX_BYTES)

    agent.rig = far
    agent.say("Go on.")

    assert copies(far, "firstanswer") == copies(far, "secondanswer") == far.count("branches") == 1


def blank(agent, keep, placeholder):
    results = [
        at for at, item in enumerate(agent.history) if agent.wire.item(json.dumps(item).encode()).speaker == "tool"
    ]
    for at in results[:-keep]:
        [call] = agent.wire.item(json.dumps(agent.history[at]).encode()).parts
        [agent.history[at]] = agent.client.results([(call.call_id, "Read", placeholder)])


@pytest.mark.parametrize(("keep", "session"), [(1, True), (4, False)])
def test_a_client_that_blanks_old_results_keeps_one_branch_and_the_first_versions(rig, agent, keep, session):
    agent.session = agent.session if session else ""
    for step in range(12):
        agent.read(f"The word is first{step}version. " * 60, "" if step else "Begin.")
        blank(agent, keep, "(gone)")
        if step == 8:
            rig.restart()
    agent.say("")

    assert rig.count("branches") == 1 and copies(rig, "(gone)") == 0
    assert agent.finds("first0version") and agent.finds("first7version")


def test_a_call_that_was_run_again_is_no_blanked_result(agent):
    agent.read("The firstrun, which was longer.", "Begin.")
    agent.say("", "Hm.")
    [call] = agent.wire.item(json.dumps(agent.history[-2]).encode()).parts
    agent.history[-2:] = agent.client.results([(call.call_id, "Read", "The secondrun.")])

    agent.say("", "Good.")

    assert agent.finds("secondrun") and not agent.finds("firstrun")
