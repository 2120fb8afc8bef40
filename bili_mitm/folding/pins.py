"""Decides which live items no block may cover, and which must stay or go together.

An item is pinned for what it is (`Outline.pins`), or because it makes a call that is not yet answered. A result that
comes many exchanges after its call ties the two together, and leaves all that lies between them free to fold.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from bili_mitm.folding.layout import History
from bili_mitm.items import Outline, Pin

# So many messages of instructions stay as messages, and as many finished programs. Older ones move into the blocks.
RECENT_PINS, RECENT_PIN_TOKENS = 24, 12_000


class Ties:
    """How calls bind the live items. A *unit* is an exchange, or an item outside any, named by its first position."""

    def __init__(self, history: History, live: Sequence[int], cuts: Sequence[int]) -> None:
        self.unit_of: dict[int, int] = {}
        self.unanswered: dict[str, int] = {}  # by call id, the unit that made it
        self._members: defaultdict[int, list[int]] = defaultdict(list)
        self._joined: dict[int, set[int]] = {}  # by unit, all the units that are tied to it
        self._made_in: dict[str, int] = {}
        self._async: set[str] = set()
        self._owed: list[str] = []  # the current exchange's calls that need their results in it
        starts, exchange = set(cuts), None
        for at in live:
            if at in starts or at - 1 not in self.unit_of:
                exchange, self._owed = at if at in starts else None, []
            outline = history.outline(at)
            stands_apart = self._async and self._is_late_result(outline, exchange)
            self.unit_of[at] = unit = at if exchange is None or stands_apart else exchange
            self._members[unit].append(at)
            self._follow_calls(outline, unit)

    def together(self, at: int) -> list[int]:
        """The positions that stay or go with this one."""
        unit = self.unit_of[at]
        return [member for other in self._joined.get(unit, [unit]) for member in self._members[other]]

    def groups(self) -> Iterator[list[int]]:
        """The positions of each set of units that are tied to each other."""
        return map(self.together, {id(units): unit for unit, units in self._joined.items()}.values())

    def _is_late_result(self, outline: Outline, exchange: int | None) -> bool:
        """The late result of an asynchronous call is an item of its own, and no part of the exchange that it is in."""
        late = [call in self._async and self._made_in[call] != exchange for call in outline.answers]
        return bool(late) and all(late) and not self._owed

    def _follow_calls(self, outline: Outline, unit: int) -> None:
        for call in outline.calls:
            self._made_in[call] = self.unanswered[call] = unit
            if call in outline.pending:
                self._async.add(call)
            else:
                self._owed.append(call)
        for named in outline.answers:
            # Where a client makes up ids, a result need not have its call's.
            call = self._owed[0] if self._owed and named not in self.unanswered else named
            if call in self._owed:
                self._owed.remove(call)
            if call not in outline.pending:
                self.unanswered.pop(call, None)
            self._tie(call, unit)
        for call in outline.callers:
            self._tie(call, unit)

    def _tie(self, call: str, unit: int) -> None:
        if (made_in := self._made_in.get(call, unit)) != unit:
            small, large = sorted((self._joined.setdefault(end, {end}) for end in (made_in, unit)), key=len)
            if small is not large:
                large |= small
                self._joined |= dict.fromkeys(small, large)


def pins(history: History, positions: Sequence[int], ties: Ties) -> Iterator[list[int]]:
    """Each pinned item among these, with those that it cannot stand without."""
    yield from map(ties.together, set(ties.unanswered.values()))
    superseded: set[int] = set()
    count: Counter[bool] = Counter()
    tokens: Counter[bool] = Counter()
    for at in reversed(positions):
        outline = history.outline(at)
        if not outline.pins:
            continue
        pin = max((pin for subject, pin in outline.pins if subject not in superseded), default=Pin.NONE)
        superseded.update(outline.ends, (subject for subject, _ in outline.pins))
        if pin is Pin.NONE:
            continue
        in_exchange = outline.in_exchange or (pin is Pin.IN_PLACE and history.outline(at - 1).reply)
        held = ties.together(at) if in_exchange else [at]
        if pin is Pin.WHILE_RECENT:
            if count[in_exchange] >= RECENT_PINS or tokens[in_exchange] > RECENT_PIN_TOKENS:
                continue
            count[in_exchange] += 1
            tokens[in_exchange] += sum(map(history.tokens, held))
        yield held
