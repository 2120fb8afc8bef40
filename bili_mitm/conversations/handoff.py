"""What a new model is told of a conversation that it takes over: the goal, the rules, the state and the last answer.

It is made of the notes that folding takes, so it costs no request. Only the user's words and the plan that they
approved go in the user's role. All that the old model wrote, or a tool printed, goes as a tool's result.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import structs

from bili_mitm import masking, printable, wording
from bili_mitm.folding import allowance, blocks
from bili_mitm.folding.layout import Block, History, Layout, Note, Topic
from bili_mitm.folding.quoting import GAP, both_ends, shortened
from bili_mitm.folding.shape import live_positions
from bili_mitm.folding.trail import dialogue, prose, tasks
from bili_mitm.items import Kind, message_ref

# The characters of each section, before all are scaled alike to fill the room.
WORDS, PLAN, TASKS, DIGESTS, TRAIL, ANSWER = 4000, 800, 1300, 2200, 1500, 1700
LARGEST_SCALE, SHRINK = 2.5, 0.92
LONGEST_NOTE = 20_000  # characters that are read of one
OPENING, CLOSING = 700, 1000  # characters of the first prompts and of the last, which count before any rule
PASTE, PASTE_ENDS = 2000, 400  # a prompt of more characters is mostly pasted, so its ends count for more
MOST_DIGESTS = 4
RECENT_NOTES, LAST_NOTES = 150, 6  # of the trail: those to choose from, and those that show where it stopped
STANDING = re.compile(
    r"\b(always|never|from now on|going forward|in (the )?future|every time|whenever|remember)\b", re.I
)
RULE = re.compile(
    r"\b(do ?n[o'\u2019]?t|must|should(n['\u2019]?t| not)|avoid|prefer|instead|make sure|ensure|only|keep|stop|without"
    r"|rather than|no need|I want)\b",
    re.I,
)


class Handoff(NamedTuple):
    words: str  # in the user's role
    quotes: str  # in the tool role


class Sentence(NamedTuple):
    worth: float
    prompt: int  # its index among the user's notes
    start: int
    text: str


def notes_in(history: History, layout: Layout, summaries: Sequence[str]) -> list[Note]:
    """On all of a history, folded or not.

    `summaries` are the ends of those that the agent has compacted it with, which it sends as if the user had.
    """
    notes = [note for block in layout.blocks for note in blocks.upgraded(block)]
    notes += dialogue.notes_of(history, live_positions(layout, len(history)))
    notes += [note for held in layout.digests if held.text for note in _held(history, held.text, held.seen)]
    for at, note in enumerate(notes):
        if note.topic is Topic.USER and any(ending in "".join(note.text.split()) for ending in summaries):
            notes[at] = Note(Topic.DIGEST, note.ref, wording.inert(note.text), seen_ref=note.ref)
    return sorted(notes, key=lambda note: note.ref)


def _held(history: History, digest: str, seen: int) -> tuple[Note, ...]:
    return allowance.digest_notes(digest, history.ref(min(seen, len(history)) - 1))


def last_answer(history: History) -> Note | None:
    for at in reversed(range(len(history))):
        if history.outline(at).reply and (text := "\n\n".join(p.text for p in history.item(at).of(Kind.TEXT)).strip()):
            return Note(Topic.SAID, history.ref(at), text)
    return None


def handoff(notes: Sequence[Note], answer: Note | None, size: Callable[[Handoff], int], room: int) -> Handoff:
    """As much as fits the room, with credentials masked."""
    material, scale = Material.of(notes, answer), LARGEST_SCALE
    while scale > 0.05:
        if size(made := Handoff(material.words(scale), material.quotes(scale))) <= room:
            return made
        scale *= min(SHRINK, max(0.5, room / size(made)))
    return Handoff("", "")


@dataclass(frozen=True)
class Material:
    """The notes that may go into a handoff."""

    prompts: list[Note]
    sentences: list[Sentence]  # of the prompts, the best first
    plans: list[Note]
    state: list[str]
    digests: list[Note]
    trail: list[Note]
    answer: Note | None

    @classmethod
    def of(cls, every: Sequence[Note], answer: Note | None) -> "Material":
        notes = [note for _, note in sorted(allowance.current(every).items())]

        def on(*topics: Topic) -> list[Note]:
            return [note for note in notes if note.topic in topics]

        said = [note for note in map(_unwrapped, on(Topic.USER)) if note.text]
        first = {note.text: note for note in reversed(said)}  # an agent repeats them after a compaction
        prompts = [_masked(note) for note in said if note is first[note.text] or note is said[-1]]
        steps = [n for n in on(*allowance.TRAIL) if not (answer and n.topic is Topic.SAID and n.ref == answer.ref)]
        state = tasks.state([Block(0, 0, 0, 0, 0, 0, (), tuple(on(Topic.TODO)), "", 0, 0)])
        return cls(
            prompts=prompts,
            sentences=sorted(_sentences(prompts), reverse=True),
            plans=[_masked(note) for note in on(Topic.PLAN)[-1:] if note.text],
            state=list(map(masking.mask, state)),
            digests=list(map(_masked, on(Topic.DIGEST)[-MOST_DIGESTS:])),
            trail=list(map(_masked, steps[-RECENT_NOTES:])),
            answer=answer and _masked(answer),
        )

    def words(self, scale: float) -> str:
        kept: dict[int, list[tuple[int, str]]] = {}
        room = WORDS * scale
        for _, prompt, start, text in self.sentences:
            if (cost := len(text) + wording.QUOTATION_CHARS * (prompt not in kept)) <= room:
                kept.setdefault(prompt, []).append((start, text))
                room -= cost
        said = [(self.prompts[at], prose.joined(sorted(kept[at]), len(self.prompts[at].text))) for at in sorted(kept)]
        said += [(note, prose.abridged(note.text, int(PLAN * scale))) for note in self.plans]
        return "\n".join(blocks.tagged(n, wording.sealed(text)) for n, text in sorted(said, key=lambda s: s[0].ref))

    def quotes(self, scale: float) -> str:
        lines = self._digests(int(DIGESTS * scale))
        for table in self.state:
            head, *rows, foot = table.split("\n")
            rows.sort(key=lambda row: row.startswith(tuple(f"[{status}]" for status in tasks.CLOSED)))
            lines += [head, shortened("\n".join(rows), int(TASKS * scale / len(self.state))), foot]
        lines += self._trail(int(TRAIL * scale))
        if self.answer:
            text = wording.inert(both_ends(prose.plain(self.answer.text), int(ANSWER * scale)))
            lines += [f'<bili-last-answer ref="{message_ref(self.answer.ref)}">', text, "</bili-last-answer>"]
        return "\n".join(lines)

    def _digests(self, room: int) -> list[str]:
        """The newest, abridged if need be, and as many whole ones before it as fit."""
        lines: list[str] = []
        for note in reversed(self.digests):
            if len(note.text) > room:
                return lines or [blocks.tagged(note, prose.abridged(note.text, room))]
            lines.insert(0, blocks.tagged(note, note.text))
            room -= len(note.text)
        return lines

    def _trail(self, room: int) -> Iterator[str]:
        """What no digest covers counts for more, and the very last steps for most."""
        digested, count = max((note.seen_ref for note in self.digests), default=0), len(self.trail)
        ranked = {
            at: structs.replace(
                n, rank=n.rank + 60 * at // count + 40 * (n.ref > digested) + 90 * (at >= count - LAST_NOTES)
            )
            for at, n in enumerate(self.trail)
        }
        kept = [note for _, note in sorted(allowance.fit_trail(ranked, room // 4, 0).items())]
        for ref in dict.fromkeys(note.ref for note in kept):
            yield from blocks.spoken(own := [note for note in kept if note.ref == ref])
            yield from blocks.log(own, 0)


def _unwrapped(note: Note) -> Note:
    """Without what the agent has put before the user's words. A slash command is the user's."""
    start = 0
    while (wrapper := printable.WRAPPER.match(note.text, start)) and not wrapper[0].lstrip().startswith("<command-"):
        start = wrapper.end()
    return structs.replace(note, text=note.text[start:].strip())


def _masked(note: Note) -> Note:
    text, half = note.text, LONGEST_NOTE // 2
    ends = [range(half), range(len(text) - half, len(text))] if len(text) > LONGEST_NOTE else [range(len(text))]
    masked = f"\n{GAP}\n".join(masking.excerpt(text, end) for end in ends)
    return structs.replace(note, text=masked, quote=masking.mask(note.quote))


def _sentences(prompts: Sequence[Note]) -> Iterator[Sentence]:
    """The first and the last words state the goal. Of those between, rules count most, and then the newest."""
    before, after = 0, sum(len(note.text) for note in prompts)
    for at, note in enumerate(prompts):
        after -= len(note.text)
        for start, text, _ in prose.sentences(note.text):
            from_edge = min(start, len(note.text) - start - len(text))
            worth = 40 * at / len(prompts) - min(from_edge, PASTE) / 50 - 20 * (len(note.text) < prose.FRAGMENT)
            if not text.rstrip().endswith("?"):
                worth += 100 if STANDING.search(text) else 50 * bool(RULE.search(text))
            if len(note.text) > PASTE and from_edge > PASTE_ENDS:
                worth -= 80
            worth += 200 * (before + start < OPENING) + 200 * (after + 2 * from_edge < CLOSING)
            if worth > 0 or from_edge <= PASTE_ENDS:
                yield Sentence(worth, at, start, text)
        before += len(note.text)
