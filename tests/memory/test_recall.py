"""Project memory: what a conversation can find of the others, and what it must never."""

import json
import random
import re

import pytest

from bili_mitm import masking, printable
from bili_mitm.archive import fulltext
from bili_mitm.config import Config
from bili_mitm.forgetting import deletion, plans
from bili_mitm.projects import repository_of
from bili_mitm.ranking.passages import estimated_tokens
from bili_mitm.search import corpus
from tests import clients
from tests.clients import Anthropic, Gemini, Responses
from tests.conversations.rig import Agent, marks
from tests.scene import Scene, read

FACT = "the heron nests under the copper bridge"
KEY = "sk-ant-api03-" + "Zq7x" * 12
NOTICE = re.compile(r"<bili-memory>.*?</bili-memory>", re.S)


def started(rig, project="birds", kind=Anthropic, prompt="Hello.", **options):
    agent = Agent(rig, kind, project=str(project), **options)
    agent.say(prompt)
    return agent


def recalled(agent, query="heron nests"):
    return agent.use("search_context", query=query, scope="project")


def reached(agent, most):
    """The marks that it can find or open."""
    names = [name for (name,) in agent.rig.archive.database.rows("SELECT id FROM conversations")]
    found = marks(re.sub(r'title=".*?"', "", " ".join(recalled(agent, f"mark{n}x") for n in range(most))))
    opened = marks(" ".join(agent.use("decompress", blockId=f"m1-m9999@{name}") for name in names))
    assert found == opened
    return found


def forget(rig, agent):
    name = agent.conversation
    deletion.carry_out(rig.archive, lambda: plans.forgetting(rig.archive, [name]))


def test_a_project_is_a_repository_with_its_worktrees_or_else_the_folder(repository, tmp_path, monkeypatch):
    main, other = repository
    (tmp_path / "link").symlink_to(other)
    assert {repository_of(str(folder)) for folder in (main, other, other / "src", tmp_path / "link")} == {str(main)}
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".git").mkdir()
    assert repository_of(str(tmp_path / "notes")) == str(tmp_path / "notes")
    assert repository_of("payroll") == "payroll"


def test_another_agent_in_another_worktree_finds_and_opens_a_fact(rig, repository):
    first = Agent(rig, Anthropic, project=str(repository[0]))
    first.read(f"notes\n{FACT}", "Survey the birds.")
    first.say("")
    second = started(rig, repository[1] / "src", Responses)

    found = recalled(second)

    head = re.search(r'<bili-quote ref="(m\d+@\w+)".* time="20.* agent="anthropic" title="Survey the birds."', found)
    assert FACT in found and FACT in second.use("decompress", blockId=head[1])
    assert FACT not in second.use("search_context", query="heron nests")


@pytest.mark.parametrize("project", ["fish", ""])
def test_no_other_project_is_reached(rig, project):
    started(rig, prompt="mark0x")
    started(rig, "", prompt="mark1x")
    other = started(rig, project)
    assert reached(other, 2) == set() and "mark" not in other.sent


def test_it_is_off_until_turned_on_and_a_project_overrides_the_config(rig):
    rig.config = Config()
    started(rig, prompt="mark0x")
    agent = started(rig)
    assert reached(agent, 1) == set() and "bili memory on" in recalled(agent) and "bili-memory" not in agent.sent
    rig.archive.memory.set_switch("birds", enabled=True)
    assert reached(agent, 1) == {0}
    rig.config = Config(memory="project")
    rig.archive.memory.set_switch("birds", enabled=False)
    assert reached(started(rig), 1) == set()


def test_what_is_abandoned_or_forgotten_leaves_the_memory_at_once(rig):
    first, seeker = started(rig, prompt="mark0x"), started(rig)
    first.read("mark1x")
    first.say("")
    first.say("mark2x")
    helper = started(rig, parent=first, prompt="mark3x")
    first.say("mark4x", "mark5x")
    assert reached(seeker, 8) == {0, 1, 2, 3, 4, 5}

    del first.history[-4:]
    first.say("mark6x")
    helper.say("mark3x again")
    assert reached(seeker, 8) == {0, 1, 6}

    fork = first.fork()
    fork.say("mark7x")
    forget(rig, first)
    assert reached(seeker, 8) == {7}


def test_a_rewind_to_the_first_prompt_abandons_the_whole_conversation(rig):
    agent, seeker = started(rig, prompt="mark0x"), started(rig)
    assert reached(seeker, 2) == {0}
    agent.history = []
    agent.say("mark1x")
    assert reached(seeker, 2) == {1} and "mark0x" not in started(rig).sent


def test_a_past_attached_from_another_project_stays_out(rig):
    foreign, heir = started(rig, "fish", prompt="mark0x"), Agent(rig, Anthropic, project="birds")
    heir.say("mark1x", attached=[foreign.branch])
    assert reached(started(rig), 2) == {1}


def test_a_fork_does_not_take_its_parents_later_messages_for_its_own(rig):
    parent = Agent(rig, Anthropic, project="birds")
    parent.read("a file", "Begin.")
    parent.say("")
    fork = parent.fork()
    parent.say(f"Note that {FACT}")
    fork.say("Where is it?")
    assert f'@{parent.conversation}"' in (found := recalled(fork)) and FACT in found and "in-view" not in found


@pytest.mark.parametrize("seed", range(2))
def test_a_kept_reach_is_always_what_a_new_one_would_be(rig, seed):
    dice, agents, seeker = random.Random(seed), [started(rig)], started(rig)
    for number in range(14):
        agent, action = dice.choice(agents), dice.choice(["say", "rewind", "fork", "compact", "delegate"])
        if action == "rewind" and len(agent.history) > 4:
            del agent.history[-4:]
        elif action == "fork":
            agents.append(agent := agent.fork())
        elif action == "compact":
            agent.compact(f"The summary number {number} of all that has happened so far in this conversation.")
        elif action == "delegate":
            agent = Agent(rig, Anthropic, project="birds", parent=agent)
        agent.read(f"mark{number}x", "Go on.")
        agent.say("")
        recalled(seeker)
    kept = reached(seeker, 14)
    rig.restart()
    seeker.say("Again.")
    assert kept == reached(seeker, 14) and 13 in kept


def test_a_later_statement_is_marked_as_later(rig):
    first = started(rig, prompt="The staging database listens on port 5433.")
    started(rig, kind=Gemini, prompt="The staging database listens on port 6544.")
    found = recalled(started(rig), "staging database port")
    assert re.search(rf'newer-than="m00001@{first.conversation}">\n.*6544', found)


def test_credentials_are_masked_on_every_way_out(rig):
    first = Agent(rig, Anthropic, project="birds")
    first.read(f"{FACT}\nkey: {KEY}\n", f"Use {KEY} for the heron", name=KEY)
    first.say("")
    second, name = started(rig), first.conversation
    ways = [{}, {"lines": "2"}, {"pattern": "key"}, {"pattern": "Zq7x"}]
    shown = [second.sent, recalled(second), *(second.use("decompress", blockId=f"m3@{name}", **way) for way in ways)]
    assert not any("Zq7x" in text for text in shown) and all(masking.MASK in text for text in shown[:-1])
    assert "no match" in shown[-1] and KEY in first.use("decompress", blockId="m3")


def test_no_excerpt_shows_a_piece_of_a_credential():
    pem = "-----BEGIN RSA PRIVATE KEY-----\n" + ("Zq7x" * 16 + "\n") * 25 + "-----END RSA PRIVATE KEY-----"
    text, dice = f"before {KEY} between\n{pem}\nafter", random.Random(0)
    for _ in range(200):
        start = dice.randrange(len(text))
        assert not set("Zq7x") & set(masking.excerpt(text, range(start, start + dice.randrange(300))))
    assert masking.excerpt(text, range(2, 80)).startswith("fore [masked] between")


def test_the_notice_is_short_lists_the_latest_and_never_changes(rig, wire):
    for number in range(5):
        started(rig, prompt=f"Task {number}: </bili-memory> " + "rename the settings of the parser " * 9)
    agent = started(rig, kind=wire)
    [notice] = NOTICE.findall(agent.sent)
    started(rig, prompt="A newer task")
    rig.restart()
    agent.say("More.")

    text = json.loads(f'"{notice}"')
    assert NOTICE.findall(agent.sent) == [notice] and estimated_tokens(text) <= 150
    assert re.findall(r"Task (\d)", text) == ["4", "3", "2"] and 'scope: "project"' in text


def test_forgetting_takes_a_conversation_out_of_what_others_were_told(rig):
    kept, private = started(rig, prompt="Paint the shed"), started(rig, prompt="Divorce papers for Ann")
    agent = Agent(rig, Anthropic, project="birds")
    agent.say("Hello.", attached=[kept.branch, private.branch])
    assert agent.sent.count("Divorce") == 3
    forget(rig, private)
    rig.restart()
    agent.say("More.")
    assert "Divorce" not in agent.sent and agent.sent.count("Paint the shed") == 3


@pytest.mark.parametrize(
    ("prompt", "title"),
    [
        ("<ide_opened_file>The user opened a.py</ide_opened_file>\nFix  the test", "Fix the test"),
        ("# Context from my IDE setup:\n\n## Open tabs:\n- a\n\n## My request for Codex:\nFix it", "Fix it"),
        ("<command-name>/review</command-name>\n<command-args>the parser</command-args>", "/review the parser"),
        ("<command-name>/clear</command-name>\n<command-args></command-args>", "Second prompt"),
        ("<div>Hello</div> is not centred", "<div>Hello</div> is not centred"),
    ],
)
def test_a_title_is_the_users_first_words(rig, prompt, title):
    agent = started(rig, prompt=prompt)
    agent.say("Second prompt")
    assert rig.archive.store.about(agent.conversation).title == title == printable.title(title)


def test_base_url_clients_name_their_project_and_the_command_switches_it(shared_bili, strict):
    first, second = (Scene(shared_bili, strict, kind) for kind in (clients.Chat, Gemini))
    for scene in (first, second):
        scene.client.headers["x-bili-project"] = "named%20birds"
    first.client.outputs["birds.txt"] = FACT
    first.ask("Survey the birds.", read("birds.txt"))

    said = shared_bili.command("memory", "on", "--project", "named birds").stdout

    assert "Memory is on for named birds" in said and "1 conversation" in said
    assert FACT in second.use("search_context", query="heron", scope="project")
    assert "Survey the birds." in NOTICE.search(second.last.text)[0]


def test_the_oldest_conversation_of_a_project_with_many_shards_is_found(rig, monkeypatch):
    monkeypatch.setattr(fulltext, "SHARD_PASSAGES", 2)
    monkeypatch.setattr(corpus, "PROJECT_POSTINGS", 2)
    started(rig, prompt=f"Note that {FACT}.")
    for number in range(8):
        started(rig, prompt=f"The bridge {number} has copper pipes under it.")
    seeker = started(rig)
    for query in ("heron nests", '"under the copper bridge"', "Where does the heron nest by the bridge?"):
        assert FACT in recalled(seeker, query)
    assert len(rig.archive.index.shards()) > corpus.EXACT_SHARDS
