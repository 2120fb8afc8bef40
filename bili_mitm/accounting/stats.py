"""The user's own numbers, for `bili stats` and `/__bili/stats`. They hold nothing that a conversation said."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from bili_mitm.accounting import quota
from bili_mitm.accounting.bills import Line
from bili_mitm.accounting.quota import Window
from bili_mitm.archive import Archive
from bili_mitm.archive.selection import Selection
from bili_mitm.archive.spending import ALL, By, Total
from bili_mitm.config import Config
from bili_mitm.location import folder_of
from bili_mitm.models.budgets import dollars_for

DAYS, CONVERSATIONS = 30, 50


class Stats(Struct):
    total: Line
    days: dict[str, Line]  # newest first
    conversations: dict[str, Line]
    quota: list[Window]

    def public(self) -> dict[str, Any]:
        return {
            "total": self.total.public(),
            "days": [{"day": day} | line.public() for day, line in self.days.items()],
            "conversations": [{"id": name} | line.public() for name, line in self.conversations.items()],
            "quota": [window.public() for window in self.quota],
        }


def read(
    archive: Archive,
    config: Config,
    days: int = DAYS,
    conversations: int = CONVERSATIONS,
    selection: Selection = ALL,
    *,
    only_living: bool = False,
) -> Stats:
    """With `only_living`, forgotten conversations are not listed. They are in the sums all the same."""

    def newest(by: By, limit: int) -> dict[str, Line]:
        keys = archive.spending.newest(by, limit, selection, only_living=only_living and by == "conversation")
        found = lines(archive.spending.totals(by, keys, selection), config)
        return {key: found[key] for key in keys}

    total = lines(archive.spending.totals(selection=selection), config)[""]
    folder = archive.location if isinstance(archive.location, Path) else folder_of(archive.location.tenant)
    return Stats(total, newest("day", days), newest("conversation", conversations), quota.load(folder))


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
        line.add(total.kind, total.model, bill)
    return found
