"""Count the values that each model in service is given, in the bins of its training rows."""

from collections.abc import Iterator

import numpy as np

from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import Shift
from medpredict.monitoring.sharing import Counts, Series

STEP = 50  # rows. Counts that moved for each row would show that patient's values to any poller.


class DriftCounter:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._labels = predictor.name, predictor.version
        self._bins = list(_bins(predictor))
        self._rows, self._counts = 0, np.zeros(len(self._bins), np.int64)
        self._held: list[Floats] = []

    def add(self, X: Floats) -> None:
        self._held.append(X)
        if sum(map(len, self._held)) >= STEP:
            X, self._held = np.concatenate(self._held), []
            self._rows += len(X)
            self._counts += self.predictor.profile.count(X)

    def counters(self) -> Counts:
        counters = Counts()
        counters["drift_rows", *self._labels] = self._rows
        for (feature, name), count in zip(self._bins, self._counts.tolist(), strict=True):
            counters["drift_values", *self._labels, feature, name] = count
        return counters

    def judge(self, totals: Counts) -> tuple[int, list[Shift] | None]:
        """From all workers' counts: the rows seen, and the features that have shifted."""
        counts = np.array([totals["drift_values", *self._labels, *each] for each in self._bins])
        shifts = self.predictor.profile.shifts(self.predictor.task, counts)
        return totals["drift_rows", *self._labels], shifts

    def gauges(self, totals: Counts) -> dict[Series, float]:
        """What an alert compares the counts with, and the verdict on all rows so far."""
        task, histograms = self.predictor.task, self.predictor.profile.histograms
        shares = [
            share for each in histograms for share in (each.counts / each.counts.sum()).tolist()
        ]
        used = {
            name for name, h in zip(task.names, histograms, strict=False) if h.counts[:-1].any()
        }
        gauges: dict[Series, float] = {}
        for (feature, name), share in zip(self._bins, shares, strict=True):
            if feature in used:
                gauges["training_share", *self._labels, feature, name] = share
        shifted = {shift["feature"] for shift in self.judge(totals)[1] or ()}
        for feature in used:
            gauges["feature_shifted", *self._labels, feature] = float(feature in shifted)
        return gauges


def _bins(predictor: Predictor) -> Iterator[tuple[str, str]]:
    """The feature and the name of each bin: its level, or its upper edge, or `(missing)`."""
    for feature, histogram in zip(
        predictor.task.features, predictor.profile.histograms, strict=False
    ):
        names = feature.levels or [f"{edge:.15g}" for edge in histogram.edges.tolist()]
        yield from ((feature.name, name) for name in [*names, "(missing)"])
