"""The counts in Prometheus' text format."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from medpredict.monitoring.metrics import SECONDS
from medpredict.monitoring.sharing import Series

_COUNTERS = {
    "requests": ("Requests answered", "route", "status"),
    "predictions": ("Rows scored", "model", "label"),
    "probabilities": ("Rows scored, by probability", "model", "band"),
    "missing_values": ("Values not measured", "model", "feature"),
    "warnings": ("Warnings given", "model", "feature", "code"),
    "refused_values": ("Values outside the accepted range or absent", "model", "feature"),
    "reload_failures": ("Model files refused", "model"),
    "drift_rows": ("Rows counted for drift, in steps of at least 50", "model", "version"),
    "drift_values": ("Those rows, by the bin of each value", "model", "version", "feature", "bin"),
}
_GAUGES = {
    "model_info": ("Workers that serve this version", "model", "version"),
    "training_share": (
        "The share of training rows in each bin",
        "model",
        "version",
        "feature",
        "bin",
    ),
    "feature_shifted": (
        "1 if the feature has shifted, over all rows so far",
        "model",
        "version",
        "feature",
    ),
}


def render(counts: Mapping[Series, float], *, with_process: bool) -> bytes:
    """`with_process` adds this process's own memory and time, which suits a lone worker."""
    registry = CollectorRegistry()
    registry.register(_CountsCollector(counts))
    if with_process:
        ProcessCollector(registry=registry)
    return generate_latest(registry)


class _CountsCollector(Collector):
    def __init__(self, counts: Mapping[Series, float]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (about, *labels) in _COUNTERS.items():
            families[name] = CounterMetricFamily(f"medpredict_{name}", about, labels=labels)
        for name, (about, *labels) in _GAUGES.items():
            families[name] = GaugeMetricFamily(f"medpredict_{name}", about, labels=labels)
        durations = HistogramMetricFamily(
            "medpredict_request_duration_seconds",
            "Time from a request's headers to the end of its reply",
            labels=("route", "status"),
        )
        counts = self._counts
        for (name, *labels), value in sorted(counts.items()):
            if name in families:
                families[name].add_metric(labels, value)
            if name == "requests":
                buckets = [(str(float(s)), counts["within", *labels, str(s)]) for s in SECONDS]
                seconds = counts["microseconds", *labels] / 1e6
                durations.add_metric(labels, [*buckets, ("+Inf", value)], seconds)
        yield from families.values()
        yield durations
