"""Running totals of what was spent, so that a report never reads single requests."""

import time
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Literal, NamedTuple

from msgspec import structs
from sqlalchemy import ColumnElement, func, literal, select, true

from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.archive.database import Database
from bili_mitm.archive.schema import FORGOTTEN, branches, spending
from bili_mitm.archive.selection import Selection

ALL = Selection()
PEAK = "peak_tokens"
FIGURES = [spending.c[name] for name in Bill.__struct_fields__]

_NAMES = Bill.__struct_fields__
_SUMS = [f"{name} = spending.{name} + excluded.{name}" for name in _NAMES if name != PEAK]
# `updated` rises even when the clock is set back, since it says which spending is the latest.
_ADD = f"""
INSERT INTO spending (conversation, day, provider, model, kind, updated, {", ".join(_NAMES)})
VALUES (?, ?, ?, ?, ?, greatest(?, (SELECT coalesce(max(updated), 0) + 0.001 FROM spending)){", ?" * len(_NAMES)})
ON CONFLICT (conversation, day, provider, model, kind) DO UPDATE SET updated = excluded.updated,
{PEAK} = greatest(spending.{PEAK}, excluded.{PEAK}), {", ".join(_SUMS)}
"""


class Total(NamedTuple):
    key: str
    provider: str
    model: str
    kind: Kind
    bill: Bill


type By = Literal["day", "conversation"]


class Spending:
    def __init__(self, database: Database) -> None:
        self.run, self._rows, self._writing = database.run, database.rows, database.writing
        self._together = database.together

    def add(self, conversation: str, provider: str, model: str, bills: Mapping[Kind, Bill], at: float = 0) -> None:
        """The day is the user's local one, `at` this time or else now."""
        now = at or time.time()
        place = (conversation, _day(now), provider, model)
        with self._writing():  # which refuses an archive that a newer bili has migrated
            self._together(*((_ADD, (*place, kind, now, *structs.astuple(bill))) for kind, bill in bills.items()))

    def swap_receipt(self, writer: str, expected: int, number: int) -> int:
        """Note the number of a writer's newest entry. Returns the one before, which is nearly always `expected`."""
        swapping = "UPDATE receipts SET number = ? WHERE writer = ? AND number = ? RETURNING 1"
        if self._rows(swapping, (number, writer, expected)):
            return expected
        stored = self._rows("DELETE FROM receipts WHERE writer = ? RETURNING number", (writer,))
        self._rows("INSERT INTO receipts (writer, number) VALUES (?, ?)", (writer, number))
        return int(stored[0][0]) if stored else 0

    def newest(self, by: By, limit: int, selection: Selection, *, only_living: bool = False) -> list[str]:
        """The days, or the conversations, with the latest spending. That of a forgotten one is kept too."""
        query, found = select(spending.c[by]).where(*_conditions(selection)), dict[str, None]()
        if by == "conversation":
            query = query.where(spending.c.kind.in_([Kind.AGENT, Kind.OWN]))
        if only_living:
            living = select(branches.c.conversation).where(branches.c.updated != FORGOTTEN)
            query = query.where(spending.c.conversation.in_(living))
        with self.run(query.order_by(spending.c.updated.desc())) as keys:
            for key in keys.scalars():
                found[key] = None
                if len(found) == limit:
                    break
        return list(found)

    def totals(self, by: By | None = None, keys: Sequence[str] = (), selection: Selection = ALL) -> Iterator[Total]:
        """For each of these days or conversations, or else for all time."""
        key: ColumnElement[str] = spending.c[by] if by else literal("")
        groups = [key, spending.c.provider, spending.c.model, spending.c.kind]
        figures = [func.max(figure) if figure.name == PEAK else func.sum(figure) for figure in FIGURES]
        query = select(*groups, *figures).where(key.in_(keys) if by else true(), *_conditions(selection))
        for row in self.run(query.group_by(*groups[not by :])):
            yield Total(row[0], row.provider, row.model, Kind(row.kind), Bill(*row[len(groups) :]))


def _conditions(selection: Selection) -> Iterator[ColumnElement[bool]]:
    """Spending is summed by the day, so a period counts every day that it touches."""
    if selection.project or selection.agent:
        yield spending.c.conversation.in_(selection.ids())
    if selection.since:
        yield spending.c.day >= _day(selection.since)
    if selection.until < inf:
        yield spending.c.day <= _day(selection.until - 1)


def _day(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))
