"""Which of an original or a block is searched, and in whose voice. The index depends on every detail of this."""

import re
from collections.abc import Iterator, Mapping

from bili_mitm.folding.layout import Block, Topic
from bili_mitm.items import Item, Kind, Part
from bili_mitm.ranking.passages import Passage, Voice, split
from bili_mitm.wording import names

VOICES = {
    Kind.PROMPT: Voice.USER,
    Kind.TEXT: Voice.ASSISTANT,
    Kind.THINKING: Voice.THINKING,
    Kind.CALL: Voice.CALL,
    Kind.RESULT: Voice.TOOL,
    Kind.INSTRUCTION: Voice.SYSTEM,
    Kind.REMINDER: Voice.SYSTEM,
    Kind.NOTICE: Voice.SYSTEM,
}
# Codex calls bili from a script, which may print the answer as JSON and among other output.
RETRIEVED = re.compile(
    r"<bili-(results|originals|status)\b[^<>]*>(?:\\?n|\s)*(?:<bili-|The view|Nothing).*?(</bili-\1>|\Z)", re.S
)


def passages(source: Item | Block, tools: Mapping[str, str]) -> Iterator[Passage]:
    """`tools` gives the name of each call that an item answers."""
    return _of_block(source) if isinstance(source, Block) else _of_item(source, tools)


def _of_item(item: Item, tools: Mapping[str, str]) -> Iterator[Passage]:
    """bili's own calls and their results repeat the question and the archive, so they are left out."""
    whole, start = item.text, 0
    made = item.of(Kind.CALL)
    only_looks_up = bool(made) and all(map(_asks_bili, made))
    for part, text in item.shown:
        bounds, start = range(start, start + len(text)), start + len(text) + 1
        tool = part.name or tools.get(part.call_id, "")
        if names.own(tool) or _asks_bili(part) or (only_looks_up and part.kind is Kind.THINKING):
            continue
        voice = VOICES.get(part.kind, Voice[item.speaker.upper()])
        for stretch in _unretrieved(whole, bounds) if part.kind is Kind.RESULT else [bounds]:
            yield from split(whole, stretch, voice, tool)


def _of_block(block: Block) -> Iterator[Passage]:
    """Only the model's digests. All else in a block is copied from originals."""
    text = "\n".join(note.text for note in block.notes if note.topic is Topic.DIGEST)
    return split(text, range(len(text)), Voice.DIGEST)


def _asks_bili(part: Part) -> bool:
    return part.kind is Kind.CALL and (part.name in names.NAMES or names.calls_bili(part))


def _unretrieved(whole: str, bounds: range) -> Iterator[range]:
    start = bounds.start
    for found in RETRIEVED.finditer(whole, bounds.start, bounds.stop):
        yield range(start, found.start())
        start = found.end()
    yield range(start, bounds.stop)
