"""Enters each round of a turn in the ledger: what it cost, and what the agent alone would have paid."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from bili_mitm.accounting import baseline
from bili_mitm.accounting.bills import Bill
from bili_mitm.accounting.prices import Tariff, provider_of, tariff_for
from bili_mitm.archive.ledger import Sample
from bili_mitm.archive.spending import Kind as Spent
from bili_mitm.config import Config
from bili_mitm.engine.turn import Turn
from bili_mitm.wires.base import Purpose, Usage


@dataclass(frozen=True)
class Account:
    turn: Turn
    url: str
    config: Config

    def round(self, usage: Usage, size: int, number: int, output: Sequence[bytes], only_grew: bool) -> int:
        """Take in a round whose view bili estimated at `size`. Returns the agent's input tokens in its place, alone."""
        turn, ledger, store = self.turn, self.turn.branches.archive.ledger, self.turn.branches.archive.store
        if not turn.branch:
            return usage.input
        turn.measure(usage, size, only_grew=only_grew)
        conversation, model = turn.branch.conversation, turn.request.model
        tariff, course = self._tariff(model, turn.request.cache_for_an_hour), ledger.course(conversation)
        ours, usages = baseline.only_calls_bili(turn, output), list[Usage]()
        if number == 1:
            usages, course = baseline.requests(turn, usage, size, course, only_grew=only_grew)
        estimate = sum(map(tariff.bill, usages), Bill())
        if not ours:  # at the rate of the agent's own request, which may bear a surcharge that bili's does not
            estimate += tariff.output(usage.output, after=(usages or [usage])[-1].input)
        with turn.branches.archive.writing():
            if turn.request.purpose is Purpose.TURN and store.stands(turn.branch.id, turn.branch.tip):
                ledger.note(conversation, self._sample(usage, only_grew=only_grew), course)
            self._enter(model, {Spent.OWN if ours else Spent.AGENT: tariff.bill(usage), Spent.ALONE: estimate})
        return estimate.input_tokens

    def summary(self, model: str, usage: Usage) -> None:
        self._enter(model, {Spent.OWN: self._tariff(model, False).bill(usage)})

    def _sample(self, usage: Usage, *, only_grew: bool) -> Sample:
        """The layout may already hold a fold that this round's reply asked for. Only the next round shows that."""
        turn = self.turn
        block = 0 if only_grew else max((block.number for block in turn.layout.blocks), default=0)
        return Sample(int(time.time()), int(turn.history_size * turn.scale), usage.input, usage.cache_read, block)

    def _tariff(self, model: str, for_an_hour: bool) -> Tariff:
        return tariff_for(model, self.config.compress_for(self.url, model), cache_for_an_hour=for_an_hour)

    def _enter(self, model: str, bills: dict[Spent, Bill]) -> None:
        assert self.turn.branch
        self.turn.branches.archive.spending.add(self.turn.branch.conversation, provider_of(self.url), model, bills)
