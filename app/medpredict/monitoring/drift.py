"""Count the values that each model in service is given, in the bins of its training rows."""

from collections.abc import Iterator

import numpy as np

from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import Histogram, Shift, chance_distance
from medpredict.monitoring import Counts, Series

# Rows are counted at least this many at a time, so that polling alone shows no patient's bins.
STEP = 50
_MOST_VALUES_HELD = 1 << 17  # Rows wait until the counts are read, since many at once cost less.
_ROWS_TO_ALERT = 500  # the fewest that the rule in deploy/prometheus/alerts.yml judges


class DriftCounter:
    """One worker's histograms of the inputs of one version of a model."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._labels = predictor.name, predictor.version
        self._histograms = list(_named_histograms(predictor))
        self._bins: list[tuple[str, str]] = []
        for feature, names, _ in self._histograms:
            self._bins += [(feature, name) for name in names]
        self._rows, self._counts = 0, np.zeros(len(self._bins), np.int64)
        self._held: list[Floats] = []

    def add(self, X: Floats) -> None:
        self._held.append(X)
        if sum(each.size for each in self._held) >= _MOST_VALUES_HELD:
            self._count_held()

    def counters(self) -> Counts:
        self._count_held()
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
        """What the drift alert compares the counts with.

        For each feature, they are the training rows' share in each bin, the total variation
        distance from those shares that chance can explain, and whether it has shifted.
        """
        _, shifts = self.judge(totals)
        shifted = {shift["feature"] for shift in shifts or ()}
        gauges: dict[Series, float] = {}
        for feature, names, histogram in self._histograms:
            counts = histogram.counts
            if not counts[:-1].any():  # the feature was never measured in training
                continue
            by_chance = chance_distance(histogram, _ROWS_TO_ALERT, len(self._histograms))
            gauges["chance_distance", *self._labels, feature] = by_chance
            gauges["feature_shifted", *self._labels, feature] = float(feature in shifted)
            for name, share in zip(names, counts / counts.sum(), strict=True):
                gauges["training_share", *self._labels, feature, name] = share
        return gauges

    def _count_held(self) -> None:
        if sum(map(len, self._held)) < STEP:
            return
        X, self._held = np.concatenate(self._held), []
        self._rows += len(X)
        self._counts += self.predictor.profile.count(X)


def _named_histograms(predictor: Predictor) -> Iterator[tuple[str, list[str], Histogram]]:
    """Each feature's name, its bins' names (levels or upper edges), and their training counts."""
    features, histograms = predictor.task.features, predictor.profile.histograms
    for feature, histogram in zip(features, histograms, strict=False):  # a model may have none
        names = feature.levels or [f"{edge:.15g}" for edge in histogram.edges.tolist()]
        yield feature.name, [*names, "(missing)"], histogram
