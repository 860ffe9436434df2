"""What the service counts. Every label comes from a fixed list, never from a request."""

import threading
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring.drift import DriftCounter
from medpredict.monitoring.sharing import Counts, SharedFolder
from medpredict.validation.curves import tenth_of

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10)

_BANDS = [f"{tenth / 10:.1f}-{(tenth + 1) / 10:.1f}" for tenth in range(10)]
_BLOCK = 256  # rows or requests that are counted together, which costs little more than one


class _Scored(NamedTuple):
    X: Floats
    probability: Floats
    positive: Bools
    flags: Bools


class Metrics:
    def __init__(self, shared_folder: Path | None = None) -> None:
        self.shared = SharedFolder(shared_folder) if shared_folder else None
        self._lock = threading.Lock()
        self._counters = Counts()
        self._gauges = Counts()
        self.drift: dict[str, DriftCounter] = {}  # by model
        self._requests: deque[tuple[str, int, float]] = deque()
        self._scored: deque[tuple[Predictor, _Scored]] = deque()

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.append((route, status, seconds))
        if len(self._requests) >= _BLOCK:
            self._count_pending()

    def count_predictions(self, predictor: Predictor, made: Predictions) -> None:
        self._scored.append(
            (predictor, _Scored(made.X, made.probability, made.positive, made.flags))
        )
        if len(made) >= _BLOCK or len(self._scored) >= _BLOCK:
            self._count_pending()

    def count_refused(self, model: str, by_feature: Mapping[str, int]) -> None:
        with self._lock:
            for feature, values in by_feature.items():
                self._counters["refused_values", model, feature] += values

    def count_failed_reload(self, model: str) -> None:
        with self._lock:
            self._counters["reload_failures", model] += 1

    def set_in_service(self, predictors: Mapping[str, Predictor]) -> None:
        self._count_pending()  # rows that wait to be counted would keep a replaced model in memory
        with self._lock:
            self._gauges = Counts(dict.fromkeys(self._gauges, 0))
            old = {counter.predictor.version: counter for counter in self.drift.values()}
            self.drift = {
                name: old.get(p.version) or DriftCounter(p) for name, p in predictors.items()
            }
            for name, predictor in predictors.items():
                self._gauges["model_info", name, predictor.version] = 1
                self._counters["reload_failures", name] += 0  # an alert needs to see it rise

    def share(self) -> None:
        """Let the other workers see this one's counts."""
        if self.shared:
            self.shared.write(*self._snapshot())

    def totals(self) -> Counts:
        totals = self.shared.others() if self.shared else Counts()
        for counts in self._snapshot():
            totals.update(counts)
        return totals

    def _snapshot(self) -> tuple[Counts, Counts]:
        self._count_pending()
        with self._lock:
            counters = self._counters.copy()
            for counter in self.drift.values():
                counters.update(counter.counters())
            return counters, self._gauges.copy()

    def _count_pending(self) -> None:
        with self._lock:
            durations = defaultdict(list)
            for _ in range(len(self._requests)):
                route, status, seconds = self._requests.popleft()
                durations[route, status].append(seconds)
            for (route, status), all_seconds in durations.items():
                self._count_requests(route, str(status), sorted(all_seconds))

            blocks = defaultdict(list)
            for _ in range(len(self._scored)):
                predictor, scored = self._scored.popleft()
                blocks[predictor].append(scored)
            for predictor, parts in blocks.items():
                self._count_rows(predictor, _Scored(*map(np.concatenate, zip(*parts, strict=True))))

    def _count_requests(self, route: str, status: str, seconds: list[float]) -> None:
        self._counters["requests", route, status] += len(seconds)
        self._counters["microseconds", route, status] += round(sum(seconds) * 1e6)
        for bound in SECONDS:
            self._counters["within", route, status, str(bound)] += bisect_left(seconds, bound)

    def _count_rows(self, predictor: Predictor, scored: _Scored) -> None:
        task, model = predictor.task, predictor.name
        if model in self.drift and self.drift[model].predictor.version == predictor.version:
            self.drift[model].add(scored.X)
        series = [("predictions", model, label) for label in task.labels]
        series += [("probabilities", model, band) for band in _BANDS]
        series += [("missing_values", model, name) for name in task.names]
        warnings = [("warnings", model, w.feature, w.code) for w in predictor.flagger.warnings]
        counts = (
            np.bincount(scored.positive, minlength=2),
            np.bincount(tenth_of(scored.probability), minlength=10),
            np.count_nonzero(scored.flags, axis=0),
        )
        for each, count in zip([*series, *warnings], np.concatenate(counts).tolist(), strict=True):
            if count:
                self._counters[each] += count
