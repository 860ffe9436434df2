"""The counts in Prometheus' text format."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from medpredict.monitoring.metrics import LATENCY_BOUNDS
from medpredict.monitoring.sharing import Series

_VERSION = "model", "version"
_BIN = *_VERSION, "feature", "bin"
_COUNTERS = {
    "requests": ("Requests answered", "route", "status"),
    "predictions": ("Rows scored", "model", "label"),
    "probabilities": ("Rows scored, by probability", "model", "band"),
    "missing_values": ("Values not measured", "model", "feature"),
    "warnings": ("Warnings given", "model", "feature", "code"),
    "refused_values": ("Values outside the accepted range or absent", "model", "feature"),
    "reload_failures": ("Model files refused", "model"),
    "drift_rows": ("Rows counted for drift, in steps of at least 50", *_VERSION),
    "drift_values": ("Rows counted for drift, by the bin of each value", *_BIN),
}
_GAUGES = {
    "model_info": ("Workers that serve this version", *_VERSION),
    "training_share": ("The share of training rows in each bin", *_BIN),
    "chance_distance": ("How far chance can move 500 rows from training", *_VERSION, "feature"),
    "feature_shifted": ("1 if the feature has shifted, over all rows so far", *_VERSION, "feature"),
}


def render(counts: Mapping[Series, float], *, with_process: bool) -> bytes:
    """`with_process` adds this process's memory and time, for a service with one worker."""
    text = generate_latest(_CountsCollector(counts))
    if with_process:
        text += generate_latest(ProcessCollector(registry=None))
    return text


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
        for (name, *labels), value in sorted(self._counts.items()):
            if name in families:
                families[name].add_metric(labels, value)
            if name == "requests":
                bounds = [str(bound) for bound in LATENCY_BOUNDS]
                within = accumulate(self._counts.get(("latency", *labels, b), 0) for b in bounds)
                buckets = [*zip(bounds, within, strict=True), ("+Inf", value)]
                durations.add_metric(labels, buckets, self._counts["microseconds", *labels] / 1e6)
        yield from families.values()
        yield durations
