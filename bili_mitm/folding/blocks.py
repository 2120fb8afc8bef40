"""Fits notes into an allowance, and makes blocks of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Self

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding import trail
from bili_mitm.folding.layout import REQUEST, Block, Budget, History, Layout, Note, Topic
from bili_mitm.folding.shape import Shape
from bili_mitm.items import message_ref

RANKED = (Topic.LINE, Topic.FILE)
WORDS = (Topic.USER, Topic.CLIENT)
PASTE = 1000  # characters: the user's words are cut down to this before any are dropped
MESSAGE_TOKENS = 10  # of the message that carries a block


@dataclass(frozen=True)
class Allowance:
    trail: int
    words: int
    digests: int
    context: int
    vital: int | None = None  # for the request, the plan and the todo list; only if nothing could be sent otherwise
    digest: Note | None = None  # the model's own account of it all, which replaces earlier digests

    @classmethod
    def of(cls, budget: Budget, trail: int, share: float = 1) -> Self:
        return cls(trail, int(budget.words * share), int(budget.digests * share), int(budget.context * share))


def weight(blocks: Sequence[Block], *topics: Topic) -> int:
    return sum(note.tokens for block in blocks for note in block.notes if note.topic in topics)


def fold(shape: Shape, start: int, end: int, allowance: Allowance, number: int) -> Layout:
    """The layout with all between two positions, blocks included, in new blocks: one between each two pins."""
    history, layout = shape.history, shape.layout
    inside = [block for block in layout.blocks if start <= block.start < end]
    fresh = shape.foldable(start, end)
    notes = [*(note for block in inside for note in block.notes), *trail.notes_of(history, fresh)]
    if allowance.digest:
        notes = [note for note in notes if note.topic is not Topic.DIGEST]
    notes = fit(
        sorted(notes, key=lambda note: note.ref),
        allowance,
        live_request=-1 if shape.request is None or shape.request in fresh else history.ref(shape.request),
    )
    notes = [allowance.digest, *notes] if allowance.digest else notes
    made: list[Block] = []
    for run in runs(start, end, shape.pinned):
        refs = range(history.ref(run.start), history.ref(run.stop - 1) + 1)
        kept = tuple(note for note in notes if note.ref in refs)
        sources = [block for block in inside if block.start in run]
        same = next((block for block in sources if range(block.start, block.end) == run), None)
        if same and same.notes == kept:  # it keeps its bytes, and so its place in the cache
            made.append(same)
        elif same and allowance.digest in kept and len(inside) == 1:  # the model has rewritten its digest
            made.append(make(history, run, kept, same.number, max(same.tier, 1), same.sources))
        else:
            tier = max((max(block.tier, 1) + 1 for block in sources), default=int(bool(allowance.digest)))
            made.append(make(history, run, kept, number, tier, tuple(block.number for block in sources)))
            number += 1
    blocks = sorted([*(block for block in layout.blocks if block not in inside), *made], key=lambda b: b.start)
    covered = set(fresh)
    return structs.replace(
        layout,
        blocks=tuple(blocks),
        patches=tuple(patch for patch in layout.patches if patch.at not in covered),
        asides=tuple(aside for aside in layout.asides if aside.at < start),  # what follows is rewritten anyway
    )


def runs(start: int, end: int, pinned: frozenset[int]) -> Iterator[range]:
    for pin in [*sorted(at for at in pinned if start <= at < end), end]:
        if start < pin:
            yield range(start, pin)
        start = pin + 1


def make(
    history: History, run: range, notes: tuple[Note, ...], number: int, tier: int, sources: tuple[int, ...]
) -> Block:
    first, last = history.ref(run.start), history.ref(run.stop - 1)
    head = f'<bili-block id="b{number}" refs="{message_ref(first)}-{message_ref(last)}"'
    if tier:
        head += f' tier="{tier}"'
    if sources:
        head += f' from="{" ".join(f"b{source}" for source in sources)}"'
    text = "\n".join([f"{head}>", *render(notes), "</bili-block>"])
    quoted = [f"{message_ref(note.ref)}\n{wording.quoted(note.quote)}" for note in notes if note.quote]
    quotes = "\n".join([f'<bili-output of="b{number}">', *quoted, "</bili-output>"]) if quoted else ""
    sizes = (history.count(text + quotes) + MESSAGE_TOKENS, sum(map(history.tokens, run)))
    return Block(number, tier, run.start, run.stop, first, last, sources, notes, text, *sizes, quotes)


def render(notes: Sequence[Note]) -> Iterator[str]:
    for note in notes:
        if note.topic is Topic.LINE:
            line, newline, quoted = note.text.partition("\n")
            yield f"{line} (last of {note.times}){newline}{quoted}" if note.times > 1 else note.text
        elif note.text and note.topic is not Topic.FILE:
            tag = f"bili-{note.topic}"
            yield f'<{tag} ref="{message_ref(note.ref)}">\n{wording.sealed(note.text)}\n</{tag}>'
    if files := [f"{note.text} ({message_ref(note.ref)})" for note in notes if note.topic is Topic.FILE]:
        yield "Files changed: " + ", ".join(files)


def fit(notes: list[Note], allowance: Allowance, live_request: int) -> list[Note]:
    """The notes that stay, in their order. A prompt after the newest live one is the request being worked on."""
    numbered = current(notes)

    def of(*topics: Topic) -> dict[int, Note]:
        return {at: note for at, note in numbered.items() if note.topic in topics}

    words, vital = of(*WORDS), of(Topic.PLAN, Topic.TODO)
    if requests := [at for at, note in words.items() if note.rank == REQUEST and note.ref > live_request]:
        vital[requests[-1]] = words.pop(requests[-1])
    kept = fit_ranked(of(*RANKED), allowance.trail) | fit_words(of(Topic.DIGEST), allowance.digests)
    kept |= fit_words(words, allowance.words) | fit_words(of(Topic.CONTEXT), allowance.context)
    kept |= vital if allowance.vital is None else fit_words(vital, allowance.vital)
    return [kept[at] for at in sorted(kept)]


def current(notes: list[Note]) -> dict[int, Note]:
    """By their index, the notes that no later one replaces."""
    latest: dict[object, tuple[int, Note]] = {}
    for at, note in enumerate(notes):
        key = note.about or at
        latest[key] = (at, structs.replace(note, times=note.times + latest[key][1].times) if key in latest else note)
    return dict(latest.values())


def fit_ranked(notes: dict[int, Note], room: int) -> dict[int, Note]:
    """The highest ranks and, among equals, the newest."""
    kept: dict[int, Note] = {}
    for at in sorted(notes, key=lambda at: (-notes[at].rank, -at)):
        if notes[at].tokens <= room:
            kept[at] = notes[at]
            room -= notes[at].tokens
    return kept


def fit_words(notes: dict[int, Note], room: int) -> dict[int, Note]:
    """Verbatim as far as there is room: the longest pastes are cut first, then notices go, then the oldest notes."""
    kept, excess = dict(notes), sum(note.tokens for note in notes.values()) - room
    for at in sorted(notes, key=lambda at: -len(notes[at].text)):
        if excess > 0 and len(notes[at].text) > PASTE * 1.5:
            kept[at] = structs.replace(notes[at], text=clipped(notes[at].text, PASTE, notes[at].ref))
            excess -= notes[at].tokens - kept[at].tokens
    for at in sorted(notes, key=lambda at: (notes[at].topic is not Topic.CLIENT, at)):
        if excess > 0:
            excess -= kept.pop(at).tokens
    return kept


def clipped(text: str, keep: int, ref: int) -> str:
    notice = wording.text("clipped", count=len(text) - keep, ref=message_ref(ref))
    return f"{text[: keep - keep // 4]}\n{notice}\n{text[len(text) - keep // 4 :]}"


def crowded_run(blocks: Sequence[Block]) -> Sequence[Block]:
    """The blocks to distil next: the older part of the heaviest run of one tier, so tiers rise with the log of age."""
    tiers = [list(run) for _, run in groupby(blocks, key=lambda block: block.tier)]
    run = max((run for run in tiers if len(run) > 1), key=lambda run: weight(run, *RANKED), default=blocks[:2])
    return run[: max(2, len(run) * 2 // 3)]
