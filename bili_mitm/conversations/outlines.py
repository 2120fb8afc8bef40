"""Outlines items, and remembers the outlines by the items' bytes, so that a request parses only what is new."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from bili_mitm.folding import calls
from bili_mitm.items import Item, Kind, Outline, Part, Pin, Role
from bili_mitm.models import counting
from bili_mitm.wires.base import Wire
from bili_mitm.wires.rawjson import Raw, mark

REMEMBERED = 100_000
COUNTED_EXACTLY = 200  # the newest items; older ones that are new to bili are about to be folded
PART_TOKENS = 5  # for the markup that a provider puts around each
# A client drops thinking and rebuilds its standing context, so their text says nothing of which item this is.
NOT_IDENTIFYING = (Kind.THINKING, Kind.CONTEXT)
STANDING = (Kind.CONTEXT, Kind.INSTRUCTION, Kind.FIXTURE)


def hashed(*texts: object) -> int:
    """64 bits, as SQLite stores them."""
    digest = hashlib.sha256("\0".join(map(str, texts)).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], signed=True)


def identity(role: Role, parts: Iterable[Part], *, loose: bool) -> int:
    marks: list[str] = [role]
    for part in parts:
        if part.kind is Kind.MEDIA and (loose or not part.text):
            continue
        if part.kind in NOT_IDENTIFYING:
            marks += [part.fingerprint] if part.fingerprint else []
        elif loose and part.volatile:
            marks += [part.call_id] if part.call_id else []
        else:
            marks += [part.kind, part.name, part.call_id, part.fingerprint, part.text.strip()]
    return hashed(*marks)


def pin_of(item: Item) -> Pin:
    kinds = {part.kind for part in item.parts}
    if Kind.FIXTURE in kinds:
        return Pin.ALWAYS
    standing = (
        Kind.INSTRUCTION in kinds or kinds == {Kind.CONTEXT} or (item.role is Role.SYSTEM and Kind.CONTEXT in kinds)
    )
    return Pin.WHILE_RECENT if standing else Pin.NONE


def outline_of(item: Item, raw: Raw, count: Callable[[str], int], *, thinking_can_go: bool) -> Outline:
    sizes = [(part.kind, count(part.text) + part.tokens + PART_TOKENS) for part in item.parts]
    key, volatile, pin = identity(item.role, item.parts, loose=False), any(p.volatile for p in item.parts), pin_of(item)
    return Outline(
        digest=hashlib.sha256(raw).digest(),
        key=key,
        alias=identity(item.role, item.parts, loose=True) if volatile else key,
        role=item.role,
        rewritten=item.rewritten,
        volatile=volatile,
        tokens=sum(size for _, size in sizes),
        thinking=sum(size for kind, size in sizes if kind is Kind.THINKING) if thinking_can_go else 0,
        calls=tuple(part.call_id for part in item.of(Kind.CALL) if part.call_id),
        answers=tuple(part.call_id for part in item.of(Kind.RESULT, Kind.OTHER, Kind.FIXTURE) if part.call_id),
        prompt=bool(item.of(Kind.PROMPT)),
        pointer=any(map(calls.is_pointer, item.of(Kind.RESULT))),
        pin=pin,
        gist=hashed(*(part.text + part.fingerprint for part in item.of(*STANDING))) if pin else 0,
    )


class Outliner:
    def __init__(self, count: counting.Counter) -> None:
        self.count = count
        self.known: defaultdict[str, dict[int, Outline]] = defaultdict(dict)  # by wire and mark
        self.sizes: dict[int, int] = {}

    def outlines(self, wire: Wire, items: Sequence[Raw], marks: Sequence[int] = ()) -> list[Outline]:
        known, marks = self.known[wire.name], marks or list(map(mark, items))
        if len(known) > REMEMBERED + len(items):
            known.clear()

        def outlined(at: int) -> Outline:
            count = self.count if at >= len(items) - COUNTED_EXACTLY else counting.rough
            known[marks[at]] = outline_of(wire.item(items[at]), items[at], count, thinking_can_go=wire.drops_thinking)
            return known[marks[at]]

        return [outline or outlined(at) for at, outline in enumerate(map(known.get, marks))]

    def size(self, raw: Raw) -> int:
        """The tokens of a system prompt or a list of tools, which seldom change."""
        if len(self.sizes) > REMEMBERED:
            self.sizes.clear()
        if (key := mark(raw)) not in self.sizes:
            self.sizes[key] = self.count(str(raw, errors="replace"))
        return self.sizes[key]
