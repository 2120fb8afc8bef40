"""Decides which notes a block keeps, in the order of their worth."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import log2
from typing import Self

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding.layout import REQUEST, Block, Budget, Note, Topic
from bili_mitm.folding.quoting import clipped
from bili_mitm.folding.trail import tasks
from bili_mitm.items import message_ref

TRAIL = (Topic.SAID, Topic.LINE)
WORDS = (Topic.USER, Topic.CLIENT)
PASTE = 1000  # characters: the user's words are cut down to this before any are dropped
# The least rank that earns a note its place, beside a digest and without one.
RANK_BESIDE_DIGEST, RANK_ALONE = 48, 26
RANK_BY_FIDELITY = 8  # less for each doubling
SPARE = 120  # tokens for the best of the calls below that rank, such as what was read
AGEING, AGE = 4, 200  # a note loses so much rank each time that its age doubles, counted in so many messages
BINDING = 2  # the rank of an instruction that never gives way
OPEN_WORK = re.compile(
    r"^[#* ]{0,8}Open(?: work)?(?= \([^\n]*\)\**:)|^[#* ]{0,8}Open(?: work)?\**(?::\**|$)", re.M | re.I
)


@dataclass(frozen=True)
class Allowance:
    """The tokens that new blocks may have for each kind of note."""

    trail: int
    words: int
    digests: int
    context: int
    rank: float = 0  # the least that earns a place in the trail
    vital: int | None = None  # for the request, the plan and the tasks; only if nothing could be sent otherwise
    written: tuple[Note, ...] = ()  # the model's new digests, each under the newest ref that it had seen
    replaces: int = 0  # they stand for the earlier digests up to this ref

    @classmethod
    def of(cls, budget: Budget, trail: int, share: float = 1, rank: float = RANK_ALONE) -> Self:
        shares = (int(tokens * share) for tokens in (budget.words, budget.digests, budget.context))
        return cls(trail, next(shares), next(shares), next(shares), rank - RANK_BY_FIDELITY * log2(budget.fidelity))

    @classmethod
    def beside_digest(cls, budget: Budget) -> Self:
        return cls.of(budget, budget.trails(alone=False) // 2, rank=RANK_BESIDE_DIGEST)


def digest_notes(text: str, seen_ref: int) -> tuple[Note, ...]:
    """A digest, and apart from it the open work that it ends with, which the next digest's will replace."""
    text = wording.inert(text.strip())
    found = [None, *OPEN_WORK.finditer(text)][-1]
    if not (found and found.start()):
        return (Note(Topic.DIGEST, seen_ref, text, seen_ref=seen_ref),)
    record, open_work = text[: found.start()].rstrip(), text[found.end() :].strip()
    return Note(Topic.DIGEST, seen_ref, record, seen_ref=seen_ref), Note(
        Topic.TODO, seen_ref, open_work, about=tasks.OPEN, seen_ref=seen_ref
    )


def fit(notes: Sequence[Note], allowance: Allowance, live_request: int, earlier: Sequence[Block]) -> list[Note]:
    """The notes that stay, in their order. A prompt after the newest live one is the request being worked on."""
    # A task that an earlier block holds as open would look open again without the note that closed it.
    closed = tasks.long_closed(notes) - {note.about for block in earlier for note in block.notes}
    numbered = current(notes)

    def of(*topics: Topic) -> dict[int, Note]:
        return {at: note for at, note in numbered.items() if note.topic in topics and note.about not in closed}

    words, vital = of(*WORDS), of(Topic.PLAN, Topic.TODO)
    if requests := [at for at, note in words.items() if note.rank == REQUEST and note.ref > live_request]:
        vital[requests[-1]] = words.pop(requests[-1])
    kept = fit_trail(of(*TRAIL), allowance.trail, allowance.rank) | fit_words(of(Topic.DIGEST), allowance.digests)
    kept |= fit_words(words, allowance.words) | fit_instructions(of(Topic.CONTEXT), allowance.context)
    kept |= vital if allowance.vital is None else fit_words(vital, allowance.vital)
    return [kept[at] for at in sorted(kept)]


def current(notes: Sequence[Note]) -> dict[int, Note]:
    """By their index, the notes that no later one replaces."""
    latest: dict[object, tuple[int, Note]] = {}
    for at, note in enumerate(notes):
        key = note.about or at
        latest[key] = (at, structs.replace(note, times=note.times + latest[key][1].times) if key in latest else note)
    return dict(latest.values())


def fit_trail(notes: dict[int, Note], room: int, least: float) -> dict[int, Note]:
    """The highest ranks, less a little for age."""
    newest = max((note.ref for note in notes.values()), default=0)
    kept: dict[int, Note] = {}
    spare = SPARE
    for at in sorted(notes, key=lambda at: (AGEING * log2(1 + (newest - notes[at].ref) / AGE) - notes[at].rank, -at)):
        note = notes[at]
        is_low = note.rank < least
        if note.tokens <= room and not (is_low and (note.topic is Topic.SAID or note.tokens > spare)):
            kept[at] = note
            room, spare = room - note.tokens, spare - note.tokens * is_low
    return kept


def fit_words(notes: dict[int, Note], room: int) -> dict[int, Note]:
    """Verbatim as far as there is room: the longest pastes are cut first, then notices go, then the oldest notes."""
    kept, excess = dict(notes), sum(note.tokens for note in notes.values()) - room
    for at in sorted(notes, key=lambda at: -len(notes[at].text)):
        if excess > 0 and len(notes[at].text) > PASTE * 1.5 and notes[at].topic is not Topic.DIGEST:
            kept[at] = structs.replace(notes[at], text=clipped(notes[at].text, PASTE, notes[at].ref))
            excess -= notes[at].tokens - kept[at].tokens
    for at in sorted(notes, key=lambda at: (notes[at].topic is not Topic.CLIENT, at)):
        if excess > 0:
            excess -= kept.pop(at).tokens
    return kept


def fit_instructions(notes: dict[int, Note], room: int) -> dict[int, Note]:
    """Whole or not at all. Those of the lowest rank give way, oldest first, and leave a line with their ref."""
    kept, excess = dict(notes), sum(note.tokens for note in notes.values()) - room
    yielding = sorted((at for at in notes if notes[at].rank < BINDING), key=lambda at: (notes[at].rank, at))
    for at in yielding:
        note = notes[at]
        pointer = structs.replace(note, text=wording.text("set_aside", ref=message_ref(note.ref)), quote="")
        if excess > 0 and pointer.tokens < note.tokens:
            kept[at], excess = pointer, excess - note.tokens + pointer.tokens
    for at in yielding:
        if excess > 0:
            excess -= kept.pop(at).tokens
    return kept
