"""Makes blocks of the notes on a range of the view."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec import structs

from bili_mitm import wording
from bili_mitm.folding import instructions
from bili_mitm.folding.allowance import Allowance, fit
from bili_mitm.folding.layout import Block, History, Layout, Note, Topic
from bili_mitm.folding.shape import Shape
from bili_mitm.folding.trail import dialogue, prose
from bili_mitm.items import message_ref

MESSAGE_TOKENS = 10  # of the message that carries a block's text
CALL_TOKENS = 40  # of the call and the result that carry its quotes
IN_THE_USERS_ROLE = (Topic.USER, Topic.CLIENT, Topic.CONTEXT, Topic.PLAN)
OLD_RANK = 9  # what one step of rank in archive format 1 comes to


def fold(shape: Shape, start: int, end: int, allowance: Allowance, number: int) -> Layout:
    """The layout with all between two positions, blocks included, in new blocks: one between each two pins."""
    history, layout = shape.history, shape.layout
    inside = [block for block in layout.blocks if start <= block.start < end]
    fresh, stretches = shape.foldable(start, end), list(runs(start, end, shape.kept(start, end)))
    if not stretches:
        return layout
    notes = [note for block in inside for note in upgraded(block)]
    notes = [note for note in notes if note.topic is not Topic.DIGEST or note.ref > allowance.replaces]
    earlier = [block for block in layout.blocks if block.start < start]
    notes += without_repeats(list(dialogue.notes_of(history, fresh)), earlier)
    last = history.ref(stretches[-1].stop - 1)
    notes += [structs.replace(note, ref=last) for note in allowance.written]
    request = -1 if shape.request is None or shape.request in fresh else history.ref(shape.request)
    notes = fit(sorted(notes, key=lambda note: note.ref), allowance, request, earlier)
    made: list[Block] = []
    for run in stretches:
        refs = range(history.ref(run.start), history.ref(run.stop - 1) + 1)
        kept = tuple(note for note in notes if note.ref in refs)
        sources = [block for block in inside if block.start in run]
        same = next((block for block in sources if range(block.start, block.end) == run), None)
        if same and same.notes == kept and same.seen_ref:  # it keeps its bytes, and so its place in the cache
            made.append(same)
        elif same and allowance.written and len(inside) == 1:  # the model has rewritten its digest
            made.append(make(history, run, kept, same.number, max(same.tier, 1), same.sources))
        else:
            made.append(
                make(history, run, kept, number, tier(sources, kept, allowance), tuple(b.number for b in sources))
            )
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


def tier(sources: Sequence[Block], notes: Sequence[Note], allowance: Allowance) -> int:
    """It rises where the model distils blocks, and where the engine joins two of the highest tier."""
    tiers = [block.tier for block in sources]
    if not tiers:
        return int(any(note.topic is Topic.DIGEST for note in notes))
    return max(2, max(tiers) + (tiers.count(max(tiers)) > 1 or allowance.replaces > 0))


def upgraded(block: Block) -> Iterator[Note]:
    """Its notes. In archive format 1 they were ranked from 1 to 6, and held tools' output in their text."""
    for note in block.notes:
        if block.seen_ref:
            yield note
        elif note.topic in (Topic.LINE, Topic.FILE):
            text, _, quote = note.text.replace("\n| ", "\n").partition("\n")
            text = f"{message_ref(note.ref)} edited {text}" if note.topic is Topic.FILE else text
            yield structs.replace(note, topic=Topic.LINE, text=text, rank=note.rank * OLD_RANK, quote=quote)
        elif note.topic is Topic.CLIENT or (note.topic is Topic.CONTEXT and note.text.startswith("| ")):
            yield structs.replace(note, text="", quote=f"\n{note.text}".replace("\n| ", "\n")[1:])
        else:
            yield note


def without_repeats(notes: list[Note], earlier: Sequence[Block]) -> list[Note]:
    """Without the skills and rules that earlier blocks hold already, word for word."""
    held = instructions_in([note for block in earlier for note in block.notes])
    repeated = {about for about, words in instructions_in(notes).items() if held.get(about) == words}
    return [note for note in notes if not (note.about in repeated and instructions.holds_anywhere(note))]


def instructions_in(notes: Sequence[Note]) -> dict[str, tuple[str, str]]:
    return {n.about: (n.text, n.quote) for n in notes if n.topic in (Topic.CONTEXT, Topic.PLAN) and n.about}


def first_outdated(blocks: Sequence[Block]) -> Block | None:
    """The oldest that holds an instruction or a plan which a later block has replaced or ended."""
    later: dict[str, tuple[str, str]] = {}
    found = None
    for block in reversed(blocks):
        held = instructions_in(block.notes)
        found = (
            block if any(any(words) and later.get(about, words) != words for about, words in held.items()) else found
        )
        later = held | later
    return found


def make(
    history: History, run: range, notes: tuple[Note, ...], number: int, tier: int, sources: tuple[int, ...]
) -> Block:
    first, last = history.ref(run.start), history.ref(run.stop - 1)
    head = f'<bili-block id="b{number}" refs="{message_ref(first)}-{message_ref(last)}"'
    if tier:
        head += f' tier="{tier}"'
    if sources:
        head += f' from="{" ".join(f"b{source}" for source in sources)}"'
    text = "\n".join([f"{head}>", *spoken(notes), "</bili-block>"])
    calls = sum(len(history.outline(at).calls) for at in run)
    output = [*log(notes, calls), *quoted(notes)]
    quotes = "\n".join([f'<bili-output of="b{number}">', *output, "</bili-output>"]) if output else ""
    tokens = history.count(text) + MESSAGE_TOKENS + (history.count(quotes) + CALL_TOKENS if quotes else 0)
    covers, seen = sum(map(history.tokens, run)), max([last, *(note.seen_ref for note in notes)])
    return Block(number, tier, run.start, run.stop, first, last, sources, notes, text, tokens, covers, quotes, seen)


def tagged(note: Note, body: str) -> str:
    where = f'as-of="{message_ref(note.seen_ref)}"' if note.seen_ref else f'ref="{message_ref(note.ref)}"'
    return f"<bili-{note.topic} {where}>\n{body}\n</bili-{note.topic}>"


def spoken(notes: Sequence[Note]) -> Iterator[str]:
    """What was said in the user's role, and what the assistant said to it."""
    words = (note for note in notes if note.topic is Topic.SAID or (note.topic in IN_THE_USERS_ROLE and note.text))
    for (ref, is_assistants), group in groupby(words, lambda note: (note.ref, note.topic is Topic.SAID)):
        said = list(group)
        if is_assistants:
            text = prose.joined(((note.span[0], note.text) for note in said), said[0].span[1])
            yield f"{message_ref(ref)} assistant: {wording.inert(text)}"
        else:
            yield from (tagged(note, wording.sealed(note.text)) for note in said)


def log(notes: Sequence[Note], calls: int) -> Iterator[str]:
    lines = [note for note in notes if note.topic is Topic.LINE]
    for note in lines:
        yield f"{note.text} (last of {note.times})" if note.times > 1 and note.about else note.text
        if note.quote:
            yield wording.quoted(note.quote)
    if lines and (left_out := calls - sum(note.times for note in lines)) > 0:
        yield wording.text("left_out", count=left_out)


def quoted(notes: Sequence[Note]) -> Iterator[str]:
    """Instructions that came in tools' output, and the digests, which may repeat such output."""
    for note in notes:
        if note.topic is Topic.DIGEST:
            yield tagged(note, note.text)
        elif note.topic in IN_THE_USERS_ROLE and note.quote:
            yield tagged(note, wording.inert(note.quote))
