"""What the service counts, summed over its workers, and its text for Prometheus.

Every label comes from a fixed list, never from a request.

Each worker counts in memory and, if there are several, copies its counts to a file at intervals. A
full or emptied folder can therefore make a total wrong for a while, but cannot stop a prediction.

prometheus-client's multiprocess mode would not do. It counts in memory-mapped files, so an emptied
folder loses the counts for good, and a missing one raises an error inside a request. It is also
chosen for the whole process by an environment variable, which `create_app` must not set.
"""

import logging
import os
import threading
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Container, Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import orjson

from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.monitoring import Counts, Series
from medpredict.monitoring.drift import DriftCounter
from medpredict.monitoring.shadow import Shadow
from medpredict.stats.curves import tenth_of

log = logging.getLogger(__name__)

_LATENCY_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0)  # seconds
_BUCKETS = [*map(str, _LATENCY_BOUNDS), "+Inf"]
_BANDS = [f"{tenth / 10:.1f}-{(tenth + 1) / 10:.1f}" for tenth in range(10)]
_BLOCK_ROWS = 256  # NumPy counts this many rows in little more time than one

# Each metric has its help text, and then the names of its labels.
_VERSION = "model", "version"
_BIN = *_VERSION, "feature", "bin"
_PAIR = *_VERSION, "live_version"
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
    "shadow_rows": ("Rows of the live model, by the shadow's result for them", *_PAIR, "result"),
    "shadow_difference_ppb": ("The sum of shadow minus live risks", *_PAIR, "direction"),
    "shadow_predictions": ("Rows that a shadow answered by request", *_VERSION, "label"),
    "shadow_failures": ("Shadows that were not loaded", "model", "reason"),
}
_GAUGES = {
    "model_info": ("Workers that serve this version", *_VERSION),
    "training_share": ("The share of training rows in each bin", *_BIN),
    "chance_distance": ("How far chance can move 500 rows from training", *_VERSION, "feature"),
    "feature_shifted": ("1 if the feature has shifted, over all rows so far", *_VERSION, "feature"),
}


class Metrics:
    """The counts of one worker."""

    def __init__(self, shared_folder: Path | None = None) -> None:
        self.shared = SharedFolder(shared_folder) if shared_folder else None
        self._lock = threading.Lock()
        self._counters = Counts()
        self._gauges = Counts()
        self.drift: dict[str, DriftCounter] = {}  # by model
        self.shadows: dict[str, Shadow] = {}
        # These need no lock, so a single prediction does not wait while a file's rows are counted.
        self._requests: dict[tuple[str, int, int], int] = defaultdict(int)
        self._seconds: dict[tuple[str, int], float] = defaultdict(float)
        self._pending: deque[tuple[Predictor, Predictions]] = deque()
        self._pending_rows = 0

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Only the event loop calls this."""
        self._seconds[route, status] += seconds
        self._requests[route, status, bisect_left(_LATENCY_BOUNDS, seconds)] += 1

    def count_predictions(self, predictor: Predictor, predictions: Predictions) -> None:
        self._pending.append((predictor, predictions))
        self._pending_rows += max(len(predictions), 1)  # an empty batch takes memory too
        if self._pending_rows >= _BLOCK_ROWS:
            self._count_pending()

    def count_refused(self, model: str, by_feature: Mapping[str, int]) -> None:
        with self._lock:
            for feature, values in by_feature.items():
                self._counters["refused_values", model, feature] += values

    def count_failed_reload(self, model: str) -> None:
        with self._lock:
            self._counters["reload_failures", model] += 1

    def count_failed_shadow(self, model: str, reason: str) -> None:
        with self._lock:
            self._counters["shadow_failures", model, reason] += 1

    def set_in_service(
        self, predictors: Mapping[str, Predictor], shadows: Mapping[str, Predictor]
    ) -> None:
        """Count for these models from here on. A version that stays keeps its counts."""
        self._count_pending()  # Pending rows would keep a replaced model in memory.
        with self._lock:
            old_drift = {each.predictor.version: each for each in self.drift.values()}
            old_shadows = {each.predictor.version: each for each in self.shadows.values()}
            drift, pairs = {}, {}
            self._gauges = Counts(dict.fromkeys(self._gauges, 0))
            for name, live in predictors.items():
                drift[name] = old_drift.get(live.version) or DriftCounter(live)
                self._gauges["model_info", name, live.version] = 1
                self._counters["reload_failures", name] += 0  # so that an alert sees the first
            for name, shadow in shadows.items():
                old, live = old_shadows.get(shadow.version), predictors[name]
                pairs[name] = (
                    old if old and old.live.version == live.version else Shadow(shadow, live)
                )
            self.drift, self.shadows = drift, pairs
        if self.shared:
            # A dead worker cannot reset its own counts, and a rollback would revive them.
            versions = {each.version for each in (*predictors.values(), *shadows.values())}
            before = {*old_drift, *old_shadows}
            self.shared.prune_dead_workers(versions & before if before else versions)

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
        counters = Counts()
        for (route, status, bucket), count in self._requests.copy().items():
            counters["requests", route, str(status)] += count
            counters["latency", route, str(status), _BUCKETS[bucket]] = count
        for (route, status), seconds in self._seconds.copy().items():
            counters["microseconds", route, str(status)] = round(seconds * 1e6)
        with self._lock:
            counters.update(self._counters)
            for counter in self.drift.values():
                counters.update(counter.counters())
            for shadow in self.shadows.values():
                counters.update(shadow.counters())
            return counters, self._gauges.copy()

    def _count_pending(self) -> None:
        with self._lock:
            self._pending_rows = 0
            # Parts are counted together if they have the same model and the same list of warnings.
            alike = defaultdict(list)
            while self._pending:
                predictor, predictions = self._pending.popleft()
                alike[predictor, predictions.flagger].append(predictions)
            for (predictor, _), parts in alike.items():
                self._count_rows(predictor, parts)

    def _count_rows(self, predictor: Predictor, parts: list[Predictions]) -> None:
        task, model, version = predictor.task, predictor.name, predictor.version
        positive = np.concatenate([part.positive for part in parts])
        by_label = np.bincount(positive, minlength=2)
        if model in self.shadows and self.shadows[model].predictor.version == version:
            # What a shadow answers by request stays out of the live model's counts.
            for label, rows in zip(task.labels, by_label.tolist(), strict=True):
                self._counters["shadow_predictions", model, version, label] += rows
            return
        if model in self.drift and self.drift[model].predictor.version == version:
            self.drift[model].add(np.concatenate([part.X for part in parts]))

        probability = np.concatenate([part.probability for part in parts])
        flags = np.concatenate([part.flags for part in parts])  # missing values, then warnings
        by_band = np.bincount(tenth_of(probability), minlength=10)
        counts = np.concatenate([by_label, by_band, np.count_nonzero(flags, axis=0)])
        series: list[Series] = [("predictions", model, label) for label in task.labels]
        series += [("probabilities", model, band) for band in _BANDS]
        series += [("missing_values", model, name) for name in task.names]
        series += [("warnings", model, w.feature, w.code) for w in parts[0].flagger.warnings]
        for each, count in zip(series, counts.tolist(), strict=True):
            if count:
                self._counters[each] += count


def render(counts: Mapping[Series, float], *, with_process: bool) -> bytes:
    """The counts in Prometheus' text format.

    `with_process` adds this process's memory and time, for a service with one worker.
    """
    # This library is slow to import, so the first request for the metrics pays, and not the start.
    from prometheus_client import ProcessCollector, core, generate_latest

    families: dict[str, core.CounterMetricFamily | core.GaugeMetricFamily] = {}
    for name, (about, *labels) in _COUNTERS.items():
        families[name] = core.CounterMetricFamily(f"medpredict_{name}", about, labels=labels)
    for name, (about, *labels) in _GAUGES.items():
        families[name] = core.GaugeMetricFamily(f"medpredict_{name}", about, labels=labels)
    durations = core.HistogramMetricFamily(
        "medpredict_request_duration_seconds",
        "Time from a request's headers to the end of its reply",
        labels=("route", "status"),
    )
    for (name, *labels), value in sorted(counts.items()):
        if name in families:
            families[name].add_metric(labels, value)
        if name == "requests":
            in_each = [counts.get(("latency", *labels, bucket), 0) for bucket in _BUCKETS]
            cumulative = list(zip(_BUCKETS, accumulate(in_each), strict=True))
            durations.add_metric(labels, cumulative, counts["microseconds", *labels] / 1e6)

    collector: Any = SimpleNamespace(collect=lambda: [*families.values(), durations])
    text = generate_latest(collector)
    if with_process:
        text += generate_latest(ProcessCollector(registry=None))
    return text


class SharedFolder:
    """The folder in which each worker keeps a file of its counts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / f"{os.getpid()}-{os.urandom(4).hex()}.json"
        self._written = b""
        self._is_failing = False

    def write(self, counters: Counts, gauges: Counts) -> None:
        content = orjson.dumps([list(counters.items()), list(gauges.items())])
        try:
            if content != self._written or not self._path.exists():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                _write_atomically(self._path, content)
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot share metrics", extra={"error": error.strerror})
            self._is_failing = True
        else:
            self._written, self._is_failing = content, False

    def others(self) -> Counts:
        """The counters of every other worker, alive or not, and the gauges of those alive."""
        total = Counts()
        for path in self._other_files():
            with suppress(OSError, ValueError):
                counters, gauges = orjson.loads(path.read_bytes())
                if _owner_is_alive(path):
                    counters += gauges
                total.update({tuple(series): value for series, value in counters})
        return total

    def prune_dead_workers(self, versions: Container[str]) -> None:
        """Remove their drift and shadow counts, except those of these versions."""
        for path in self._other_files():
            with suppress(OSError, ValueError):
                if not _owner_is_alive(path):
                    counters, _ = orjson.loads(path.read_bytes())
                    kept = [each for each in counters if not _is_outdated(each[0], versions)]
                    _write_atomically(path, orjson.dumps([kept, []]))

    def _other_files(self) -> set[Path]:
        try:
            return set(self._folder.glob("*.json")) - {self._path}
        except OSError:
            return set()


def _is_outdated(series: Series, versions: Container[str]) -> bool:
    """Whether it is a drift or shadow count of a version that is not one of these."""
    if series[0] in ("shadow_rows", "shadow_difference_ppb"):
        return series[2] not in versions or series[3] not in versions
    return series[0] in ("drift_rows", "drift_values") and series[2] not in versions


def _write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, even if several workers write at once."""
    draft = path.with_suffix(f".{os.getpid()}.part")
    draft.write_bytes(content)
    draft.replace(path)


def _owner_is_alive(path: Path) -> bool:
    """Whether the worker that wrote this file is running."""
    pid = int(path.stem.partition("-")[0])
    try:
        if os.name == "posix":  # on Windows, this would end the process
            os.kill(pid, 0)
    except OSError:
        return False
    return True
