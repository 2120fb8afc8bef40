"""An import is written in short transactions, each of which leaves the archive valid."""

import pytest

from bili_mitm import compress_context, unpack_capsule
from bili_mitm.archive import merge
from bili_mitm.capsule.packing import MAX_BYTES
from bili_mitm.errors import ArchiveError
from bili_mitm.export.capsules import export_capsule, import_capsule
from bili_mitm.forgetting import deletion, plans
from tests.clients import Anthropic
from tests.conversations.rig import Agent, Rig


@pytest.fixture
def agent(tmp_path, monkeypatch):
    """It has a subagent, and has compacted. An import takes a transaction for each step."""
    monkeypatch.setattr(merge, "TRANSACTION_SECONDS", -1)
    agent = Agent(Rig(tmp_path), Anthropic)
    agent.read("The earlyword.", "Begin.")
    Agent(agent.rig, Anthropic, parent=agent).say("The subagentword.")
    agent.say("")
    agent.compact("A file has been read from its start to its end, and that is all.")
    agent.say("Go on.", "The lastword.")
    return agent


@pytest.fixture
def far(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("far"))


def capsule_of(agent):
    return export_capsule(agent.rig.archive, agent.conversation)


def test_an_import_that_is_interrupted_again_and_again_comes_to_the_same(agent, far, monkeypatch):
    capsule, interruptions = capsule_of(agent), 0

    def interrupt_on_progress():
        if far.count("entries") > held:
            raise KeyboardInterrupt

    monkeypatch.setattr(far.archive.database, "give_way", interrupt_on_progress)
    while (held := far.count("entries")) < agent.rig.count("entries"):
        with pytest.raises(KeyboardInterrupt):
            import_capsule(far.archive, capsule, MAX_BYTES)
        interruptions += 1
    import_capsule(far.archive, capsule, MAX_BYTES)

    assert interruptions > 5 and sorted(far.stored()) == sorted(agent.rig.stored())
    assert far.count("branches") == agent.rig.count("branches")
    agent.rig = far
    agent.say("Again.")
    assert all(map(agent.finds, ("earlyword", "subagentword", "lastword")))


def test_an_import_stops_when_its_conversation_is_forgotten_meanwhile(agent, far, monkeypatch):
    def forget():
        monkeypatch.undo()
        deletion.carry_out(far.archive, lambda: plans.forgetting(far.archive, [agent.conversation]))

    monkeypatch.setattr(far.archive.database, "give_way", forget)

    with pytest.raises(ArchiveError, match="Import it again"):
        import_capsule(far.archive, capsule_of(agent), MAX_BYTES)
    assert far.stored() == []


def test_a_capsule_of_format_1_keeps_its_order_and_its_subagents(agent, far):
    newer = ("delegations", "handoff_refs", "started", "sequence", "echo", "hashes")

    def without_newer(value):
        if isinstance(value, dict):
            return {name: without_newer(member) for name, member in value.items() if name not in newer}
        return list(map(without_newer, value)) if isinstance(value, list) else value

    import_capsule(far.archive, compress_context(without_newer(unpack_capsule(capsule_of(agent)))), MAX_BYTES)

    agent.rig = far
    agent.say("Again.")
    assert agent.finds("earlyword") and agent.finds("subagentword") and far.count("conversations") == 2
