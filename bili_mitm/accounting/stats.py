"""The user's own numbers, for `bili stats` and `/__bili/stats`. They hold nothing that a conversation said."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec import Struct, field

from bili_mitm.accounting.bills import Bill, Comparison
from bili_mitm.archive import Archive
from bili_mitm.archive.spending import By, Kind, Total
from bili_mitm.config import Config
from bili_mitm.models.budgets import dollars_for

DAYS, CONVERSATIONS = 30, 50


class Line(Struct):
    compared: Comparison = field(default_factory=Comparison)
    own: Bill = field(default_factory=Bill)  # bili's rounds and summaries, which are part of the bill with it
    models: set[str] = field(default_factory=set)
    unpriced: set[str] = field(default_factory=set)

    def public(self) -> dict[str, Any]:
        paid, alone = self.compared.with_bili, self.compared.without_bili
        return {
            "models": sorted(self.models),
            "unpriced_models": sorted(self.unpriced),
            "with_bili": paid.public(),
            "of_which_bilis_own": self.own.public(),
            "estimate_without_bili": alone.public(),
            **{f"estimated_{name}": value for name, value in self.compared.savings().items()},
        }


class Stats(Struct):
    total: Line
    days: dict[str, Line]  # newest first
    conversations: dict[str, Line]

    def public(self) -> dict[str, Any]:
        return {
            "total": self.total.public(),
            "days": [{"day": day} | line.public() for day, line in self.days.items()],
            "conversations": [{"id": name} | line.public() for name, line in self.conversations.items()],
        }


def read(archive: Archive, config: Config, days: int = DAYS, conversations: int = CONVERSATIONS) -> Stats:
    def newest(by: By, limit: int) -> dict[str, Line]:
        keys = archive.spending.newest(by, limit)
        found = lines(archive.spending.totals(by, keys), config)
        return {key: found[key] for key in keys}

    total = lines(archive.spending.totals(), config)[""]
    return Stats(total, newest("day", days), newest("conversation", conversations))


def lines(totals: Iterable[Total], config: Config) -> dict[str, Line]:
    """By the totals' keys. Any other key gives an empty line."""

    @cache
    def prices(provider: str, model: str) -> tuple[float, float] | None:
        """For what had no price when it was spent. The archive knows only the provider's host, not its path."""
        url = next((prefix for prefix in config.providers if prefix.startswith(f"{provider}/")), provider)
        return dollars_for(model, config.compress_for(url, model), url)

    found: dict[str, Line] = defaultdict(Line)
    for total in totals:
        line, bill = found[total.key], total.bill
        if bill.unpriced_input or bill.unpriced_output:  # only then is the catalog worth loading
            bill = bill.at(prices(total.provider, total.model))
        line.compared += Comparison(without_bili=bill) if total.kind is Kind.ALONE else Comparison(bill)
        line.own += bill if total.kind is Kind.OWN else Bill()
        line.models.add(total.model)
        line.unpriced |= {total.model} if bill.unpriced_input else set()
    return found
