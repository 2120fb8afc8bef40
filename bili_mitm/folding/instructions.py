"""Finds what the client has told the model to obey, which a block keeps whole for as long as it is in force."""

from collections.abc import Iterator

from bili_mitm.folding import calls
from bili_mitm.folding.layout import Note, Topic
from bili_mitm.items import Kind, Part


def notes(ref: int, part: Part, call: Part | None = None) -> Iterator[Note]:
    """The instructions in any part of a folded item. `call` is the one that a result answers.

    Words that came in the user's role are a note's `text`, and words that came in a tool's result are its `quote`, so
    each keeps the trust of its place. A later note with the same `about` replaces an earlier one.
    """
    if part.kind is Kind.CONTEXT:
        yield Note(Topic.CONTEXT, ref, part.text, about=part.text)
    elif call and not part.error and calls.SKILLS.fullmatch(call.name):
        yield Note(Topic.CONTEXT, ref, "", about=part.text, quote=part.text)
    elif call and "file" in call.name and (context := calls.found_context(part.text.strip())):
        yield Note(Topic.CONTEXT, ref, "", about=context, quote=context)
