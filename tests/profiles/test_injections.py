"""Telling what agents inject from the text around it."""

import json
import random

import pytest

from bili_mitm.agents.injections import injections, own_text
from bili_mitm.agents.profile import Weight
from bili_mitm.conversations.outlines import identity
from bili_mitm.folding import instructions
from bili_mitm.items import Kind, Part
from bili_mitm.wires import WIRES
from bili_mitm.wires.parts import call
from tests.injections import reminder

RULE = "Keep port 48213 free."
FRAGMENTS = [
    *("<system-reminder>", "</system-reminder>", "<hook_context>", "</hook_context>", '<skill name="a">', "</skill>"),
    *("Plan mode is active.", "## Exited Plan Mode", "Contents of /p/CLAUDE.md:", "<task-notification>"),
    *("The user hasn't heard from you.", "<permissions instructions>", "Today's date is now.", "3\tline", RULE),
    *("\n", "\n\n", "\n\n", " ", "\u00a0", "\x1c"),
]


def lasting(kind, text):
    return [found.text for found in injections(Part(kind, text)) if found.lasts]


@pytest.mark.parametrize("kind", [Kind.RESULT, Kind.PROMPT, Kind.REMINDER, Kind.INSTRUCTION])
def test_every_character_is_in_exactly_one_piece(kind):
    chance = random.Random(kind)
    for _ in range(2000):
        part = Part(kind, "".join(chance.choices(FRAGMENTS, k=chance.randrange(12))))
        own = own_text(part) if kind in (Kind.RESULT, Kind.PROMPT) else ""
        pieces = [own, *(found.text for found in injections(part))]

        assert all(piece in part.text for piece in pieces)
        assert sorted("".join("".join(pieces).split())) == sorted("".join(part.text.split()))


@pytest.mark.parametrize(
    "passing",
    [
        "The user hasn't heard from you in a while.",
        "The TodoWrite tool hasn't been used recently.\n\nHere are the existing contents of your todo list:\n\n[1. a]",
        "<new-diagnostics>Found:\n\na.py: unused</new-diagnostics>",
        "Note: a.py changed on disk since you last read it. Here are the relevant changes:\n\n1\ta\n2\t\n\n...\n9\tb",
        "[SYSTEM NOTIFICATION - NOT USER INPUT]\n\n<task-notification>\nDone.\n\nAll well.\n</task-notification>",
    ],
)
def test_a_passing_text_takes_nothing_else_of_a_system_message_with_it(passing):
    assert lasting(Kind.REMINDER, f"Speak French.\n\n{passing}\n\n{RULE}") == ["Speak French.", RULE]
    assert lasting(Kind.RESULT, f"out\n\n{reminder(passing)}") == []


def test_a_rule_after_plan_modes_terms_does_not_end_with_them():
    terms = "Plan mode is active. Edit nothing.\n\n## Workflow\n\nExplore.\n\nEnd with a plan,\nand stop."

    found = injections(Part(Kind.INSTRUCTION, f"{terms}\n\n{RULE}"))

    assert [(piece.text, piece.weight) for piece in found] == [(terms, Weight.SETTING), (RULE, Weight.UNKNOWN)]


@pytest.mark.parametrize(
    "quoted", ["See <system-reminder> tags.", "<system-reminder>", "</system-reminder>", reminder("Token usage: 1")]
)
def test_rules_that_quote_their_own_wrapper_stay_whole(quoted):
    rules = reminder(f"Instructions from: /p/AGENTS.md\nFirst.\n{quoted}\nLast.")
    result = Part(Kind.RESULT, f"1: text\n\n{rules}")

    assert (own_text(result), lasting(Kind.RESULT, result.text)) == ("1: text", [rules])


def test_output_cannot_hide_a_reminder_by_opening_a_passing_one():
    assert RULE in "".join(lasting(Kind.RESULT, f"<system-reminder>\n<total_tokens>\n\n{reminder(RULE)}"))


def test_a_reminder_in_the_middle_of_output_or_in_numbered_lines_is_output():
    for text in (f"{reminder(RULE)}\nmore", f"1\t<system-reminder>\n2\t{RULE}\n3\t</system-reminder>"):
        assert (own_text(Part(Kind.RESULT, text)), lasting(Kind.RESULT, text)) == (text, [])


def test_a_prompt_is_told_from_the_skill_and_the_reminder_around_it():
    skill = '<skill name="release" location="/s/SKILL.md">\nTag it.\n</skill>'
    prompt = Part(Kind.PROMPT, f"{skill}\n\nShip 1.2\n{reminder(RULE)}")

    assert (own_text(prompt), lasting(Kind.PROMPT, prompt.text)) == ("Ship 1.2", [skill, reminder(RULE)])


def test_a_subagents_report_in_the_users_place_is_news_on_every_wire():
    report = "<subagent_notification>\n<environment_context>Done.\n</subagent_notification>"
    prompt = Part(Kind.PROMPT, report)

    assert (own_text(prompt), instructions.news(prompt), list(instructions.notes(1, prompt))) == ("", [report], [])


@pytest.mark.parametrize(("output", "kept"), [("cat: a/SKILL.md: No such file", 0), (f"{RULE}\n" * 30, 1)])
def test_a_command_that_fails_after_printing_a_skill_has_loaded_it(output, kept):
    result, reading = Part(Kind.RESULT, output, error=True), call("bash", "1", {"command": "cat a/SKILL.md && rg x"})

    assert len(list(instructions.notes(1, result, reading))) == kept


def test_a_skill_printed_twice_by_different_commands_is_one_note():
    def notes(lines):
        output = f"Chunk ID: {lines}\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n{RULE}"
        reading = call("exec_command", "1", {"cmd": f"sed -n '1,{lines}p' a/SKILL.md"})
        return [(note.about, note.quote) for note in instructions.notes(1, Part(Kind.RESULT, output), reading)]

    assert notes(220) == notes(260) and notes(220)[0][1] == RULE


@pytest.mark.parametrize(
    ("name", "arguments", "loads"),
    [
        ("read", {"path": "/home/u/.pi/agent/skills/release.md"}, True),
        ("read_file", {"file_path": "C:\\skills\\release\\SKILL.md"}, True),
        ("exec_command", {"cmd": "sed -n '1,220p' .agents/skills/release/SKILL.md"}, True),
        ("shell", {"command": ["bash", "-lc", "cat sub/AGENTS.md"]}, True),
        ("exec", 'text(await tools.exec_command({cmd: "cat a/SKILL.md"}))', True),
        ("activate_skill", {"name": "release"}, True),
        ("Bash", {"command": "cat log.txt; git add a/SKILL.md"}, False),
        ("Bash", {"command": "cat > a/SKILL.md <<END"}, False),
        ("Edit", {"file_path": "a/SKILL.md"}, False),
        ("Read", {"file_path": "a/MYSKILL.md"}, False),
        ("mcp__wiki__skill", {}, False),
    ],
)
def test_the_calls_that_load_a_skill(name, arguments, loads):
    notes = instructions.notes(1, Part(Kind.RESULT, RULE), call(name, "1", arguments))

    assert [(note.text, note.quote) for note in notes] == [("", RULE)] * loads


@pytest.mark.parametrize(
    ("wire", "item", "key"),
    [
        ("responses", {"type": "program", "call_id": "c", "code": "f()", "fingerprint": "x"}, 8883235002521503410),
        ("responses", {"type": "program_output", "call_id": "c", "result": "1"}, 144808686107331630),
        ("responses", {"type": "local_shell_call_output", "id": "c", "output": "ok"}, -4567157557744573728),
        (
            "anthropic",
            {"role": "system", "content": "Be brief.", "clear_at": "next_user_message"},
            -3668636818224782160,
        ),
        ("chat", {"role": "system", "content": "", "tools": [{"type": "function"}]}, -4916270110143494436),
    ],
)
def test_an_item_that_is_now_read_more_exactly_keeps_its_key_of_archive_format_1(wire, item, key):
    assert identity(WIRES[wire].item(json.dumps(item).encode()), loose=False) == key
