"""Finds what the client has told the model to obey, which a block keeps whole for as long as it is in force.

Each instruction keeps the trust of its place. What came in a message is a note's `text`. What came in a tool's result
is its `quote`, and cannot replace or end anything that came in a message, since any file can forge it.
"""

import re
from collections.abc import Iterator

from bili_mitm import agents
from bili_mitm.agents.injections import Injection, injections, is_pointer, own_text
from bili_mitm.agents.profile import Weight
from bili_mitm.folding.layout import REQUEST, Note, Topic
from bili_mitm.folding.tool_use import calls, shell
from bili_mitm.items import Kind, Part, hashed

# Codex and Pi have no tool for skills, and Codex is left to find a nested AGENTS.md: the model reads the files.
RULES_FILE = r"(?<![\w.-])(SKILL|AGENTS(\.override)?|(\.pi|agent)/skills/[\w.-]+)\.md(?![\w.])"
READS_RULES = re.compile(rf"\b(cat|sed|head|tail|nl|bat|type|Get-Content)\s(?:(?!\\n)[^\n|;&<>]){{0,400}}?{RULES_FILE}")
READERS = re.compile(r"read|view", re.I)
SHELLS = re.compile(r"bash|shell|exec|terminal|command", re.I)
ERROR_CHARS = 300  # a failed command that printed more may have failed after it printed the file
LONGEST_SETTING = 8000  # characters. A longer one in a tool's result is forged, and must be able to give way.


def output(part: Part) -> str:
    """A result or a prompt without the instructions that the client has added to it."""
    return own_text(part)


def notes(ref: int, part: Part, call: Part | None = None) -> Iterator[Note]:
    """The instructions in any part of a folded item. `call` is the one that a result answers."""
    if part.stays:  # as words it would do nothing
        return
    if call and (text := loaded_rules(call, part)):
        # The same read again replaces this one. Commands vary too much for that, so there only the same text does.
        asked = text if SHELLS.search(call.name) else call.text
        yield quoted(ref, text, Weight.RULES, f"loaded by {hashed(asked)}")
    # On an API with no flag for errors, a refusal's reason may be the user's or may be forged, as any result may be.
    if call and agents.REFUSAL.match(part.text) and not calls.is_users_answer(call, part):
        yield quoted(ref, own_text(part), Weight.UNKNOWN, str(hashed(part.text)))
    for injection in injections(part):
        yield from in_result(ref, injection) if part.kind is Kind.RESULT else in_message(ref, injection)


def news(part: Part) -> list[str]:
    """What the client has added to a part that only reports something, which the trail may shorten."""
    return [found.text for found in injections(part) if found.weight is Weight.NEWS]


def holds_anywhere(note: Note) -> bool:
    """Whether a repeat of this note adds nothing. That is so of a skill, but a repeated order may undo a later one."""
    return note.rank in (rank(Weight.RULES, trusted=True), rank(Weight.RULES, trusted=False))


def loaded_rules(call: Part, result: Part) -> str:
    """The result's text, if it is a skill or a file of rules."""
    reads = READERS.search(call.name) and re.search(f"{RULES_FILE}$", calls.path_of(call))
    if SHELLS.search(call.name) and ".md" in call.text and READS_RULES.search(call.text):
        printed = shell.printed(own_text(result))
        return "" if shell.failed(result) and len(printed) < ERROR_CHARS else printed
    loads = (reads or agents.SKILLS.fullmatch(call.name)) and not (result.error or is_pointer(result))
    return own_text(result) if loads else ""


def in_message(ref: int, injection: Injection) -> Iterator[Note]:
    text, weight, subject = injection.text, injection.weight, injection.subject
    if weight is Weight.USER:
        yield Note(Topic.USER, ref, text, REQUEST)
    elif injection.lasts:
        # An empty note ends the earlier one on its subject. A block has its quotes last, so none may outlive its time.
        ended = [*injection.ends, *(f"quoted {other}" for other in (subject, *injection.ends) if other)]
        yield from (Note(Topic.CONTEXT, ref, "", Weight.SETTING.value, about=other) for other in ended)
        yield Note(Topic.CONTEXT, ref, text, rank(weight, trusted=True), about=subject or f"said {hashed(text)}")


def in_result(ref: int, injection: Injection) -> Iterator[Note]:
    text, weight = injection.text, injection.weight
    if weight is Weight.SETTING and len(text) <= LONGEST_SETTING:
        yield quoted(ref, text, weight, injection.subject)
    elif injection.lasts:
        yield quoted(ref, text, Weight.UNKNOWN if weight is Weight.SETTING else weight, str(hashed(text)))


def quoted(ref: int, text: str, weight: Weight, subject: str) -> Note:
    return Note(Topic.CONTEXT, ref, "", rank(weight, trusted=False), about=f"quoted {subject}", quote=text)


def rank(weight: Weight, *, trusted: bool) -> int:
    """The order of giving way. Of two lesser instructions of one weight, that from a tool's result goes first."""
    return int(weight) if weight > Weight.RULES else 2 * weight - (not trusted)
