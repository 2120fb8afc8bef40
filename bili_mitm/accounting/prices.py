"""Turns a provider's usage into money."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from bili_mitm.accounting.bills import Bill
from bili_mitm.config import Compress
from bili_mitm.folding.layout import HOUR_WRITE_PRICE, Budget
from bili_mitm.models.budgets import budget_for, dollars_for
from bili_mitm.models.catalog import NO_SURCHARGE, Surcharge
from bili_mitm.models.facts import model_named
from bili_mitm.wires.base import Usage


@dataclass(frozen=True)
class Tariff:
    terms: Budget  # for its window and its cache rules
    surcharges: tuple[Surcharge, ...]
    dollars: tuple[float, float] | None

    def bill(self, usage: Usage) -> Bill:
        uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
        weighed = uncached + usage.cache_read * self.terms.read_price + usage.cache_write * self.terms.write_price
        weighed += usage.hour_write * (HOUR_WRITE_PRICE - self.terms.write_price)
        counts = (1, usage.input, usage.cache_read, usage.cache_write)
        bill = Bill(*counts, peak_tokens=usage.input, unpriced_input=weighed * self._rates(usage.input).input)
        return bill.at(self.dollars) + self.output(usage.output, after=usage.input)

    def output(self, tokens: int, *, after: int) -> Bill:
        """For the reply to a request of `after` tokens."""
        return Bill(output_tokens=tokens, unpriced_output=tokens * self._rates(after).output).at(self.dollars)

    def _rates(self, size: int) -> Surcharge:
        return max((tier for tier in self.surcharges if size > tier.above), default=NO_SURCHARGE)


def tariff_for(name: str, settings: Compress, url: str = "", *, cache_for_an_hour: bool = False) -> Tariff:
    terms = budget_for(name, settings, cache_for_an_hour=cache_for_an_hour)
    return Tariff(terms, model_named(settings.base_model or name).surcharges, dollars_for(name, settings, url))


def provider_of(url: str) -> str:
    """As the ledger names it. A URL's user, path and query may hold a key."""
    address = urlsplit(url)
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
