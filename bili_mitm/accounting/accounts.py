"""Enters requests in the ledger: what each cost, and what the agent would have paid without bili."""

import time
from dataclasses import dataclass, field

from bili_mitm.accounting import baseline
from bili_mitm.accounting.baseline import Round
from bili_mitm.accounting.bills import Bill, Kind
from bili_mitm.accounting.bookkeeper import Bookkeeper, Entry, Holder
from bili_mitm.accounting.prices import Tariff, provider_of, tariff_for
from bili_mitm.archive import Archive
from bili_mitm.archive.ledger import Course, Sample
from bili_mitm.config import Config
from bili_mitm.errors import is_outage
from bili_mitm.wires.base import Purpose, Usage


@dataclass
class Account:
    """One conversation's spending with one provider."""

    archive: Archive
    holder: Holder
    url: str
    config: Config
    cache_for_an_hour: bool
    bookkeeper: Bookkeeper = field(default_factory=Bookkeeper)
    entered: list[tuple[Kind, str, Bill]] = field(default_factory=list)  # with the model, until a tally takes them

    def round(self, sent: Round) -> int:
        """Enter a round of a turn. Returns the baseline's input tokens in its place."""
        usage, model = sent.usage, sent.request.model
        if not (course := self._course()):  # so no saving can be claimed
            self.unchanged(model, usage)
            return usage.input
        tariff = self._tariff(model)
        ours, usages = sent.only_calls_bili(sent.output), list[Usage]()
        if sent.first:
            usages, course = baseline.requests(sent, course)
        estimate = sum(map(tariff.bill, usages), Bill())
        if not ours:  # at the rate of the agent's own request, which may bear a surcharge that bili's does not
            estimate += tariff.output(usage.output, after=(usages or [usage])[-1].input)
        block, view = 0 if sent.only_grew else sent.newest_block, usage.prompt or int(sent.view * sent.scale)
        sample = Sample(int(time.time()), int(sent.history * sent.scale), view, min(usage.cache_read, view), block)
        step = (sample, course) if sent.request.purpose is Purpose.TURN else None
        self._enter(model, {Kind.OWN if ours else Kind.AGENT: tariff.bill(usage), Kind.BASELINE: estimate}, step)
        self.holder.course = course if step else self.holder.course
        return estimate.input_tokens

    def _course(self) -> Course | None:
        """The ledger's, unless that is behind or out of reach."""
        if self.holder.conversation and not (self.holder.course and self.bookkeeper.waiting):
            try:
                return self.archive.ledger.course(self.holder.conversation)
            except Exception as error:
                if not is_outage(error):
                    raise
        return self.holder.course

    def summary(self, model: str, usage: Usage) -> None:
        """Enter a summary request of bili's own."""
        self._enter(model, {Kind.OWN: self._tariff(model).bill(usage)})

    def unchanged(self, model: str, usage: Usage) -> None:
        """Enter a request that was passed through, and so is its own baseline."""
        bill = self._tariff(model).bill(usage)
        self._enter(model, {Kind.AGENT: bill, Kind.BASELINE: bill})

    def beside(self, model: str, usage: Usage, *, is_classifier: bool) -> None:
        """Enter a request that the agent sent beside its conversation."""
        self._enter(model, {Kind.CLASSIFIER if is_classifier else Kind.SIDE: self._tariff(model).bill(usage)})

    def _tariff(self, model: str) -> Tariff:
        settings = self.config.compress_for(self.url, model)
        return tariff_for(model, settings, self.url, cache_for_an_hour=self.cache_for_an_hour)

    def _enter(self, model: str, bills: dict[Kind, Bill], step: tuple[Sample, Course] | None = None) -> None:
        self.bookkeeper.enter(self.archive, Entry(self.holder, provider_of(self.url), model, bills, step))
        self.entered.extend((kind, model, bill) for kind, bill in bills.items())
