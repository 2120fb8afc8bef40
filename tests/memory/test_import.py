"""`bili import` of the agents' logs."""

import pytest

from bili_mitm.archive.selection import Selection
from bili_mitm.forgetting import deletion, plans
from bili_mitm.replay import logs
from bili_mitm.replay.importing import Importer, Outcome
from tests.clients import Anthropic
from tests.conversations.rig import Agent, marks
from tests.memory.test_recall import reached, started
from tests.replay.logs import WRITERS, Claude, Codex
from tests.scene import command


def imported(rig, *writers, excluded=()):
    importer, damage = Importer(rig.archive, excluded), {}
    for path in (writer.save(rig.folder.parent / "logs") for writer in writers):
        importer.add(path, logs.read(path, damage), damage)
    importer.link_subagents()
    assert not damage
    return list(importer.outcomes.elements())


def session(name, *prompts, project="birds", **about):
    writer = Claude(name)
    for prompt in prompts:
        writer.prompt(prompt, cwd=project, sessionId=name, **about)
        writer.reply(f"Seen {prompt}", **about)
    return writer


@pytest.mark.parametrize("kind", WRITERS)
def test_importing_again_adds_only_what_is_new(rig, kind):
    writer = kind()
    writer.turn("Survey the birds.", tokens=20)
    assert imported(rig, writer) == [Outcome.NEW]
    before = rig.stored()
    assert imported(rig, writer) == [Outcome.KNOWN] and rig.stored() == before

    writer.compacts()
    writer.turn("And the fish.", tokens=20)

    assert imported(rig, writer) == [Outcome.GROWN] and rig.count("branches") == 1
    [row] = rig.archive.ledger.conversations()
    assert (row.agent, row.title) == (kind.__name__.lower(), "Survey the birds.")
    assert "And the fish." in rig.stored() and abs(row.updated - writer.clock) < 100


def test_the_memory_has_the_last_state_with_its_subagents_and_no_abandoned_turn(rig):
    main, helpers = session("s", "mark0x"), []
    kept = main.head
    for number in (1, 3):
        main.head = kept
        main.prompt(f"mark{number}x")
        main.reply("", [f"toolu_{number}"])
        helpers.append(helper := Claude(f"agent-{number}"))
        helper.clock = main.clock
        helper.prompt(f"mark{number + 1}x", cwd="birds", sessionId="s", isSidechain=True, agentId=str(number))
        helper.reply("Found.", isSidechain=True, agentId=str(number))
        main.clock = helper.clock
        main.result(f"toolu_{number}", "Found.")
        main.reply("Done.")
    imported(rig, *helpers, main)
    assert reached(started(rig), 5) == {0, 3, 4}


def test_a_log_that_was_rewound_since_the_last_import_abandons_that_turn(rig):
    writer = session("s", "mark0x")
    kept = writer.head
    writer.prompt("mark1x")
    writer.reply("Done.")
    imported(rig, writer)
    writer.head = kept
    writer.prompt("mark2x")
    writer.reply("Done.")
    assert imported(rig, writer) == [Outcome.GROWN] and reached(started(rig), 3) == {0, 2}


def test_old_logs_take_their_place_by_date_and_keep_their_agents_titles(rig):
    live, older, newer = started(rig), session("a", "The port is 5433."), session("b")
    newer.clock = older.clock + 86400
    newer.prompt("The port is 6544.", cwd="birds", sessionId="b")
    newer.reply("Noted.")
    newer.write({"type": "ai-title", "aiTitle": "Change the port", "sessionId": "b"})
    imported(rig, newer, older)

    assert [row.title for row in rig.archive.ledger.conversations()] == [
        "Hello.",
        "Change the port",
        "The port is 5433.",
    ]
    assert 'title="Change the port" newer-than=' in live.use(
        "search_context", query="port", scope="project", role="user"
    )
    titles = [row.title for row in rig.archive.ledger.conversations(selection=Selection(until=older.clock + 1))]
    assert titles == ["The port is 5433."]


def test_nothing_excluded_forgotten_or_already_seen_comes_in(rig):
    seen, gone = started(rig, session="a"), started(rig, session="b")
    name = gone.conversation
    deletion.carry_out(rig.archive, lambda: plans.forgetting(rig.archive, [name]))
    writers = [session("a", "mark0x"), session("b", "mark1x"), session("c", "mark2x", project="/work/payroll")]
    assert imported(rig, *writers, excluded=["payroll"]) == [Outcome.KNOWN, Outcome.FORGOTTEN, Outcome.EXCLUDED]
    assert not marks(" ".join(rig.stored())) and rig.archive.ledger.conversations()[0].id == seen.conversation


@pytest.mark.parametrize(("session_id", "opening"), [("s", "mark0x"), ("", "mark0x"), ("s", "[with a preface] mark0x")])
def test_a_resumed_session_is_the_same_conversation(rig, session_id, opening):
    imported(rig, session("s", "mark0x", "mark1x"))
    agent = Agent(rig, Anthropic, session=session_id, project="birds")
    for prompt, answer in ((opening, "Seen mark0x"), ("mark1x", "Seen mark1x")):
        agent.history += [agent.client.user(prompt), *agent.words(answer)]
    agent.say("mark2x")
    agent.say("More.")
    assert rig.count("conversations") == 1 and reached(started(rig), 3) == {0, 1, 2}


def test_a_forked_log_is_marked_and_stores_nothing_twice(rig):
    first = session("a", "Begin.")
    first.reply("", ["toolu_01a2d6252bdc77b3"])
    first.result("toolu_01a2d6252bdc77b3", "a file")
    fork = session("b")
    fork.records, fork.head, fork.clock = list(first.records), first.head, first.clock
    fork.reply("Another way.", sessionId="b")
    imported(rig, first, fork)
    child, parent = rig.archive.ledger.conversations()
    assert child.fork_of == parent.id and rig.count("entries") == parent.items + 1


def test_the_command_asks_before_it_reads_the_users_logs_and_the_filters_find_them(tmp_path, repository):
    home, codex = tmp_path / "own", Codex("c")
    codex.turn("Survey the fish.", tokens=20)
    for writer in (session("a", "Survey the birds.", project=str(repository[1])), codex):
        path = writer.save(home)
    path.write_text(path.read_text() + "{cut sho")

    def bili(*arguments):
        return command(tmp_path, *arguments, HOME=str(home))

    assert "--yes" in bili("import").stderr and not (tmp_path / "data" / "archive.sqlite3").exists()
    done = bili("import", "--yes")
    assert "2 new conversations" in done.stdout and "1 damaged line" in done.stderr
    listed, found = bili("sessions", "--project", repository[0]), bili("search", "survey", "--agent", "codex")
    assert "birds" in listed.stdout and "fish" not in listed.stdout
    assert "fish" in found.stdout and "birds" not in found.stdout
