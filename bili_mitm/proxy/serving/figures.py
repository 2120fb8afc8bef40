"""What a process has counted, in a form that adds up over workers."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Protocol

from mitmproxy import http

from bili_mitm.accounting import quota
from bili_mitm.daemon.launch import Tally
from bili_mitm.proxy.launches import MOST_PROBLEMS

OUTCOMES = ("ok", "rejected", "failed", "cut", "client_closed")
ADDED_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)  # the buckets' bounds
TOKEN_KINDS = ("input", "cache_read", "cache_write", "output")
HOLDERS = "*"  # as a tenant: all the tokens together

type Key = tuple[str, ...]  # a figure's name, and the values of its labels
type Amounts = defaultdict[Key, float]


def amounts() -> Amounts:
    return defaultdict(float)


@dataclass
class Figures:
    """No key holds anything that a client has chosen."""

    counts: Amounts = field(default_factory=amounts)  # which only rise, and outlast a worker
    levels: Amounts = field(default_factory=amounts)  # as they are now

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> "Figures":
        figures = cls()
        for tally in tallies:
            figures._add_tally(tally)
        return figures

    def add(self, other: "Figures") -> None:
        for own, more in ((self.counts, other.counts), (self.levels, other.levels)):
            for key, amount in more.items():
                own[key] += amount

    def _add_tally(self, tally: Tally) -> None:
        spent = tally.spent
        bills = (
            ("with_bili", spent.compared.with_bili),
            ("without_bili", spent.compared.without_bili),
            ("side", spent.side),
            ("side", spent.classifier),
        )
        self.counts["folds",] += tally.folds
        self.counts["fallbacks",] += tally.fallbacks
        for name, bill in bills:
            self.counts["dollars", name] += bill.dollars
            for kind in TOKEN_KINDS:
                self.counts["tokens", name, kind] += getattr(bill, f"{kind}_tokens")


class Sums(Protocol):
    """Over the whole proxy, with all of its workers."""

    async def figures(self) -> Figures: ...
    async def total(self, tenant: str) -> Tally: ...


class Meter:
    """An addon that counts requests. It comes last, when the others have said what each request is."""

    def __init__(self) -> None:
        self.counts = amounts()
        self.counts.update({("requests", outcome): 0 for outcome in OUTCOMES})
        self._in_flight: set[str] = set()  # the ids of the model requests

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if "refused" in flow.metadata:
            self.http_connect(flow)
        elif "model_request" in flow.metadata or "observed" in flow.metadata:
            self._in_flight.add(flow.id)

    def http_connect(self, flow: http.HTTPFlow) -> None:
        if status := flow.metadata.get("refused"):
            self.counts["refusals", str(status)] += 1

    def response(self, flow: http.HTTPFlow) -> None:
        status = flow.response.status_code if flow.response else 0
        self._end(flow, "ok" if status < 400 else "rejected" if status < 500 else "failed")

    def error(self, flow: http.HTTPFlow) -> None:
        self._end(flow, "client_closed" if not flow.client_conn.connected else "cut" if flow.response else "failed")

    def _end(self, flow: http.HTTPFlow, outcome: str) -> None:
        if flow.id not in self._in_flight:
            return
        self._in_flight.remove(flow.id)
        self.counts["requests", outcome] += 1
        if "sent_at" in flow.metadata and flow.request.timestamp_end:
            seconds = max(0, flow.metadata["sent_at"] - flow.request.timestamp_end)
            self.counts["added", str(bisect_left(ADDED_SECONDS, seconds))] += 1
            self.counts["added_seconds",] += seconds


def summed(tallies: Iterable[Tally]) -> Tally:
    """The total of several workers, or of several tenants."""
    total = Tally()
    for tally in sorted(tallies, key=lambda tally: tally.last_problem_at):
        for name in ("requests", "folds", "fallbacks", "alone_tokens", "view_tokens", "observed", "billed"):
            setattr(total, name, getattr(total, name) + getattr(tally, name))
        for name in total.spent.__struct_fields__:
            own, other = getattr(total.spent, name), getattr(tally.spent, name)
            setattr(total.spent, name, own | other if isinstance(own, set) else own + other)
        total.subscription |= tally.subscription
        total.tunnelled = list(dict.fromkeys(total.tunnelled + tally.tunnelled))[-MOST_PROBLEMS:]
        total.problems = list(dict.fromkeys(total.problems + tally.problems))[-MOST_PROBLEMS:]
        total.last_problem, total.last_problem_at = tally.last_problem, tally.last_problem_at
        total.quota = quota.updated(total.quota, tally.quota)
        if tally.history:
            total.session, total.history, total.view = tally.session, tally.history, tally.view
    return total
