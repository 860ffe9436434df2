"""Prometheus metrics. Every label comes from a fixed list, never from a request."""

import os
from collections import Counter as Tally
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
    multiprocess,
)

from app.ml.metrics import tenth_of
from app.service import Scores

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)
_BANDS = [f"{tenth / 10:.1f}-{(tenth + 1) / 10:.1f}" for tenth in range(10)]


class Metrics:
    def __init__(self, versions: dict[str, str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Callable[..., Counter]:
            # Finding a series by its labels costs more than counting, so it is done once.
            return cache(Counter(f"medpredict_{name}", about, labels, registry=registry).labels)

        self._requests = counter("requests", "Requests answered", "route", "status")
        self._predictions = counter("predictions", "Rows scored", "model", "label")
        self._bands = counter("probabilities", "Rows scored, by probability", "model", "band")
        self._missing = counter("missing_values", "Values not measured", "model", "feature")
        self._warnings = counter("warnings", "Warnings given", "model", "feature", "code")
        self._refused = counter(
            "refused_values", "Values outside the accepted range or absent", "model", "feature"
        )
        self._failed_reloads = counter("reload_failures", "Model files refused", "model")
        self._latency = cache(
            Histogram(
                "medpredict_request_duration_seconds",
                "Time from a request's headers to the end of its reply",
                ("route", "status"),
                buckets=_SECONDS,
                registry=registry,
            ).labels
        )
        self._in_service = Gauge(
            "medpredict_model_info",
            "Workers that serve this version",
            ("model", "version"),
            registry=registry,
            multiprocess_mode="livesum",
        )
        self._versions: dict[str, str] = {}
        for model, version in versions.items():
            self.set_version(model, version)
            self._failed_reloads(model)  # an alert needs the series to exist before it rises

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests(route, status).inc()
        self._latency(route, status).observe(seconds)

    def count_scores(self, scores: Scores) -> None:
        model = scores.task.name
        for index, rows in enumerate(np.bincount(scores.positive).tolist()):
            if rows:
                self._predictions(model, scores.task.labels[index]).inc(rows)
        for index, rows in enumerate(np.bincount(tenth_of(scores.probability)).tolist()):
            if rows:
                self._bands(model, _BANDS[index]).inc(rows)
        for remarks, rows in Tally(scores.remarks).items():
            for feature in remarks.missing:
                self._missing(model, feature).inc(rows)
            for warning in remarks.warnings:
                self._warnings(model, warning.feature, warning.code).inc(rows)

    def count_refused(self, model: str, by_feature: dict[str, int]) -> None:
        for feature, values in by_feature.items():
            self._refused(model, feature).inc(values)

    def count_failed_reload(self, model: str) -> None:
        self._failed_reloads(model).inc()

    def set_version(self, model: str, version: str) -> None:
        if model in self._versions:
            self._in_service.labels(model, self._versions[model]).set(0)
        self._in_service.labels(model, version).set(1)
        self._versions[model] = version

    def render(self) -> bytes:
        """With several workers, each counts into a file, and any of them adds the files up."""
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not folder:
            return generate_latest(self._registry)
        for file in Path(folder).glob("gauge_livesum_*.db"):
            if not _is_alive(pid := int(file.stem.rpartition("_")[2])):
                with suppress(FileNotFoundError):  # another worker was quicker
                    multiprocess.mark_process_dead(pid)  # type: ignore[no-untyped-call]
        return generate_latest(multiprocess.MultiProcessCollector(None))  # type: ignore[no-untyped-call]


def _is_alive(pid: int) -> bool:
    try:
        if os.name == "posix":  # on Windows, this would end the process
            os.kill(pid, 0)
    except OSError:
        return False
    return True
