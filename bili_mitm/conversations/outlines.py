"""Outlines items, and remembers the outlines by the items' bytes, so that a request parses only what is new."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from bili_mitm.agents.injections import injections, is_pointer
from bili_mitm.agents.profile import Weight
from bili_mitm.caching import Cache
from bili_mitm.items import Item, Kind, Outline, Pin, Role
from bili_mitm.items import hashed as hashed
from bili_mitm.models import counting
from bili_mitm.wires.base import Wire
from bili_mitm.wires.parts import PROGRAM
from bili_mitm.wires.rawjson import Raw, mark

OUTLINE_BYTES, SIZE_BYTES = 550, 150  # of memory, with their keys
PART_TOKENS = 5  # for the markup that a provider puts around each
# A client drops thinking and rebuilds its standing context, so their text says nothing of which item this is.
NOT_IDENTIFYING = (Kind.THINKING, Kind.CONTEXT)


def identity(item: Item, *, loose: bool) -> int:
    item = item.keyed_as or item
    marks: list[str] = [item.role]
    for part in item.parts:
        if part.kind is Kind.MEDIA and (loose or not part.text):
            continue
        if part.kind in NOT_IDENTIFYING:
            marks += [part.fingerprint] if part.fingerprint else []
        elif loose and part.volatile:
            marks += [part.call_id] if part.call_id else []
        else:
            marks += [part.kind, part.name, part.call_id, part.fingerprint, part.text.strip()]
    return hashed(*marks)


def pins_of(item: Item) -> Iterator[tuple[int, Pin, tuple[str, ...]]]:
    """Each subject that holds an item in the view, how firmly, and the subjects that it ends."""
    # A block would put a system message's instructions in the user's role.
    all_instructions = item.role is Role.SYSTEM or {part.kind for part in item.parts} == {Kind.CONTEXT}
    for part in item.parts:
        if part.stays or part.kind is Kind.FIXTURE:
            pin = Pin.IN_PLACE if part.kind is Kind.OTHER and not part.subject else Pin.ALWAYS
            yield hashed(part.subject or part.text + part.fingerprint), pin, ()
        elif part.kind is Kind.CALL and part.name == PROGRAM:
            yield hashed(part.call_id), Pin.WHILE_RECENT, ()
        elif all_instructions:
            for found in filter(lambda found: found.lasts, injections(part)):
                pin = Pin.ALWAYS if found.weight is Weight.SETTING else Pin.WHILE_RECENT
                yield hashed(found.subject or found.text), pin, found.ends


def outline_of(item: Item, raw: Raw, count: Callable[[str], int], *, thinking_can_go: bool) -> Outline:
    sizes = [(part.kind, count(part.text) + part.tokens + PART_TOKENS) for part in item.parts]
    key, volatile, pins = identity(item, loose=False), any(part.volatile for part in item.parts), list(pins_of(item))
    return Outline(
        sha256=hashlib.sha256(raw).digest(),
        key=key,
        alias=identity(item, loose=True) if volatile else key,
        role=item.role,
        rewritten=item.rewritten,
        volatile=volatile,
        tokens=sum(size for _, size in sizes),
        thinking=sum(size for kind, size in sizes if kind is Kind.THINKING) if thinking_can_go else 0,
        calls=tuple(part.call_id for part in item.of(Kind.CALL) if part.call_id),
        answers=tuple(part.call_id for part in item.of(Kind.RESULT, Kind.OTHER, Kind.FIXTURE) if part.call_id),
        pending=tuple(part.call_id for part in item.parts if part.pending),
        callers=tuple(part.caller for part in item.parts if part.caller),
        prompt=bool(item.of(Kind.PROMPT)),
        pointer=any(map(is_pointer, item.of(Kind.RESULT))),
        pins=tuple((subject, pin) for subject, pin, _ in pins),
        ends=tuple(hashed(subject) for *_, ended in pins for subject in ended),
    )


class Outliner:
    """An outline depends on the item's bytes alone, so every process comes to the same."""

    def __init__(self, count: counting.Counter) -> None:
        self.count = count
        # By wire and mark.
        self.known: defaultdict[str, Cache[int, Outline]] = defaultdict(lambda: Cache(lambda _: OUTLINE_BYTES))
        self._sizes = Cache[int, int](lambda _: SIZE_BYTES)

    def outlines(self, wire: Wire, items: Sequence[Raw], marks: Sequence[int] = ()) -> list[Outline]:
        known, marks = self.known[wire.name], marks or list(map(mark, items))

        def outlined(at: int) -> Outline:
            if not (outline := known.get(marks[at])):
                outline = outline_of(wire.item(items[at]), items[at], self.count, thinking_can_go=wire.drops_thinking)
                known.put(marks[at], outline)
            return outline

        return [outline or outlined(at) for at, outline in enumerate(known.young(marks))]

    def size(self, raw: Raw) -> int:
        """The tokens of a system prompt or a list of tools, which seldom change."""
        if (size := self._sizes.get(key := mark(raw))) is None:
            self._sizes.put(key, size := self.count(str(raw, errors="replace")))
        return size
