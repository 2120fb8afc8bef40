"""Running totals of what was spent, so that a report never reads single requests."""

import time
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Literal, NamedTuple

from msgspec import structs
from sqlalchemy import ColumnElement, bindparam, func, literal, select, true

from bili_mitm.accounting.bills import Bill
from bili_mitm.archive.database import Database
from bili_mitm.archive.schema import spending
from bili_mitm.archive.sqlite import greatest, insert

PEAK = "peak_tokens"
FIGURES = [spending.c[name] for name in Bill.__struct_fields__]

# It rises even when the clock is set back, since it says which spending is the latest.
_AFTER_LAST = select(func.coalesce(func.max(spending.c.updated), 0) + 0.001).scalar_subquery()
_INSERT = insert(spending).values(updated=greatest(bindparam("now"), _AFTER_LAST))
_ADD = _INSERT.on_conflict_do_update(
    index_elements=spending.primary_key,
    set_={
        old: greatest(old, _INSERT.excluded[PEAK]) if old.name == PEAK else old + _INSERT.excluded[old.name]
        for old in FIGURES
    }
    | {spending.c.updated: _INSERT.excluded.updated},
)


class Kind(IntEnum):
    AGENT = 0  # rounds that answered the agent
    OWN = 1  # rounds in which the model only called bili's tools, and bili's summaries
    ALONE = 2  # the estimate for the agent alone


class Total(NamedTuple):
    key: str
    provider: str
    model: str
    kind: Kind
    bill: Bill


type By = Literal["day", "conversation"]


class Spending:
    def __init__(self, database: Database) -> None:
        self.run, self._writing = database.connection.execute, database.writing

    def add(self, conversation: str, provider: str, model: str, bills: Mapping[Kind, Bill]) -> None:
        """The day is the user's local one."""
        place = {"conversation": conversation, "provider": provider, "model": model, "day": time.strftime("%Y-%m-%d")}
        rows = [place | {"kind": kind, "now": time.time()} | structs.asdict(bill) for kind, bill in bills.items()]
        with self._writing():  # which refuses an archive that a newer bili has migrated
            self.run(_ADD, rows)

    def newest(self, by: By, limit: int) -> list[str]:
        """The days, or the conversations, with the latest spending."""
        found: dict[str, None] = {}
        with self.run(select(spending.c[by]).order_by(spending.c.updated.desc())) as keys:
            for key in keys.scalars():
                found[key] = None
                if len(found) == limit:
                    break
        return list(found)

    def totals(self, by: By | None = None, keys: Sequence[str] = ()) -> Iterator[Total]:
        """For each of these days or conversations, or else for all time."""
        key: ColumnElement[str] = spending.c[by] if by else literal("")
        groups = [key, spending.c.provider, spending.c.model, spending.c.kind]
        figures = [func.max(figure) if figure.name == PEAK else func.sum(figure) for figure in FIGURES]
        for row in self.run(select(*groups, *figures).where(key.in_(keys) if by else true()).group_by(*groups)):
            yield Total(row[0], row.provider, row.model, Kind(row.kind), Bill(*row[len(groups) :]))
