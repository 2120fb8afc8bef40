"""The figures in Prometheus's text format. Imported at the first scrape."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from bili_mitm import __version__
from bili_mitm.proxy.serving.figures import ADDED_SECONDS, Figures

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
BILLS = "with_bili is what was used, without_bili the estimate for the agents alone, and side the same either way"
COUNTERS = {
    "requests": ("Model requests that have ended. rejected is a 4xx, and failed a 5xx or no reply.", ["outcome"]),
    "refusals": ("Requests of any kind that bili turned away itself.", ["status"]),
    "tokens": (f"Tokens at the provider. input includes the cache's. {BILLS}.", ["bill", "kind"]),
    "dollars": (f"Dollars at the provider, for models with a known price. {BILLS}.", ["bill"]),
    "folds": ("Folds of a conversation.", []),
    "fallbacks": ("Fallbacks and failures. The log names each.", []),
    "archive_dropped": ("Writes that were lost in an outage, as the backlog had no room for them.", []),
    "worker_restarts": ("Workers that ended and were replaced.", []),
}
GAUGES = {
    "requests_in_flight": "Model requests under way.",
    "connections": "Open connections from clients.",
    "workers": "Processes that serve requests.",
    "archive_backlog": "Writes that wait to reach the archive.",
}


def exposition(figures: Figures, certificate_expires: float | None) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(figures, certificate_expires))
    return generate_latest(registry)


class _Collector(Collector):
    def __init__(self, figures: Figures, certificate_expires: float | None) -> None:
        self._counts, self._levels, self._expires = figures.counts, figures.levels, certificate_expires

    def collect(self) -> Iterator[Metric]:
        for name, (meaning, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"bili_{name}", meaning, labels=labels)
            for key in sorted(key for key in self._counts if key[0] == name) if labels else [(name,)]:
                counter.add_metric(key[1:], self._counts[key])
            yield counter
        for name, meaning in GAUGES.items():
            yield GaugeMetricFamily(f"bili_{name}", meaning, self._levels[name,])
        is_up = not self._levels["without_database",]
        yield GaugeMetricFamily("bili_database_up", "1 while every worker reaches the archive.", is_up)
        bounds = [*map(str, ADDED_SECONDS), "+Inf"]
        below = accumulate(self._counts["added", str(bucket)] for bucket in range(len(bounds)))
        yield HistogramMetricFamily(
            "bili_added_seconds",
            "Time from the last byte of a model request until bili first sends to the provider.",
            list(zip(bounds, below, strict=True)),
            self._counts["added_seconds",],
        )
        if self._expires:
            meaning = "When the port's certificate expires."
            yield GaugeMetricFamily("bili_certificate_expiry_timestamp_seconds", meaning, self._expires)
        build = GaugeMetricFamily("bili_build_info", "bili's version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
