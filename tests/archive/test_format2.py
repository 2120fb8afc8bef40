"""What bili 0.1.0 stored goes on in either database, and what it let a model reach wrongly is closed.

0.1.0 wrote versions/1-leaks.zst from these sessions, each named by its client's id:

- `first` and `second` both open with "hi", in two folders. A subagent of the first reads a password, and the proxy
  restarts before the second goes on.
- `compacted` is given a key, rewinds and compacts.
- `digested` is given a key, which the model puts in a digest.
"""

import json

import pytest

from bili_mitm.copying.folders import Source, copy_tenant
from bili_mitm.forgetting import deletion, plans
from bili_mitm.location import USER
from tests import postgres
from tests.archive.test_migrations import restore
from tests.clients import WIRES, Anthropic, fact
from tests.conversations.rig import Agent, Rig


def upgraded(version, folder):
    restore(version, folder)
    if postgres.IN_PLACE_OF_SQLITE:
        copy_tenant(Source(USER, folder), postgres.location_of(folder).url)
    return Rig(folder)


def resumed(rig, branch, kind=Anthropic):
    """An agent that has the branch's history."""
    store = rig.archive.store
    agent = Agent(rig, kind, session=store.branch(branch).session_id)
    agent.history = [json.loads(store.original(entry.original)[1]) for entry in store.history(branch)]
    agent.history, agent.branch = [item for item in agent.history if item.get("role") != "system"], branch
    return agent


@pytest.fixture
def rig(tmp_path):
    yield (rig := upgraded("1-leaks", tmp_path))
    rig.archive.close()


def named(rig, session_id):
    return resumed(rig, rig.archive.store.of_session(session_id)[0])


def test_each_wires_conversation_resumes_with_its_folds(tmp_path):
    rig = upgraded(1, tmp_path)
    heads = sorted(rig.archive.ledger.head(row.id) for row in rig.archive.ledger.conversations())

    for kind, head in zip(WIRES, heads, strict=True):
        agent = resumed(rig, head, kind)
        agent.history += agent.words("Done.")
        agent.say("Go on.")

        assert agent.branch == head and "<bili-block " in agent.sent
        assert fact("file0.txt") in agent.use("search_context", query="keeper of file0")
    rig.archive.close()


def test_sessions_that_opened_alike_are_parted(rig):
    first, second = named(rig, "first"), named(rig, "second")
    branch, name = second.branch, first.conversation
    second.request()

    assert second.branch == branch and first.finds("envsecret") and not second.finds("envsecret")
    assert not any(word in second.exported(full=True) for word in ("envsecret", "payrollfolder"))
    deletion.carry_out(rig.archive, lambda: plans.forgetting(rig.archive, [name]))
    assert not any("envsecret" in text for text in rig.stored()) and "Water the roses." in second.opened()


def test_what_was_rewound_before_a_compaction_is_out_of_reach(rig):
    agent = named(rig, "compacted")

    assert agent.finds("earlyword") and not agent.finds("rewoundsecret")
    assert "rewoundsecret" not in agent.exported() and "rewoundsecret" in agent.exported(full=True)


def test_a_digest_of_an_abandoned_turn_is_out_of_reach(rig):
    agent = named(rig, "digested")
    assert agent.finds("digestsecret")
    agent.history.pop()
    agent.say("Another way.")

    assert not agent.finds("digestsecret") and "digestsecret" not in agent.sent + agent.exported()
