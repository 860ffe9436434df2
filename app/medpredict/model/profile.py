"""What a model remembers of its training rows. None of it is any one patient's row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.model.overlap import RowFilter, rows_are_distinctive
from medpredict.model.shifts import Histogram, Shift, find_shifts
from medpredict.task.definition import Task

_ROWS_TO_DESCRIBE_A_POPULATION = 100


@dataclass(frozen=True, eq=False)
class Profile:
    ranges: Floats  # [d, 2]: each feature's least and greatest value, or NaN if it had none
    histograms: list[Histogram]  # one for each feature; a file of format 1 has none
    filters: list[RowFilter]  # one for each cohort that it was fitted or recalibrated on

    @classmethod
    def of(cls, task: Task, X: Floats) -> "Profile":
        ranges = np.array([np.fmin.reduce(X), np.fmax.reduce(X)]).T
        return cls(ranges, _histograms(task, X), _filters(X, "trained"))

    def recalibrated_on(self, task: Task, X: Floats) -> "Profile":
        """The model is now meant for this population, so drift is measured from here."""
        filters = [*self.filters, *_filters(X, "recalibrated")]
        if len(X) < _ROWS_TO_DESCRIBE_A_POPULATION:
            return replace(self, filters=filters)
        used = np.where(np.isnan(self.ranges[:, 0]), np.nan, X) if len(self.ranges) else X
        return replace(self, histograms=_histograms(task, used), filters=filters)

    def count(self, X: Floats) -> Ints:
        """How many rows fall in each bin of each feature, end to end. Such counts can be added."""
        counts = [each.count(values) for each, values in zip(self.histograms, X.T, strict=False)]
        return np.concatenate(counts or [np.zeros(0, np.intp)])

    def split(self, counts: Ints) -> Sequence[Ints]:
        """Such counts, by feature."""
        return np.split(counts, np.cumsum([len(each.counts) for each in self.histograms])[:-1])

    def shifts(self, task: Task, counts: Ints) -> list[Shift] | None:
        """The features that have shifted, or None if there is no distribution to compare with."""
        if not self.histograms:
            return None
        return find_shifts(task.features, self.histograms, self.split(counts))


NO_PROFILE = Profile(np.empty((0, 2)), histograms=[], filters=[])  # for a model that saw no rows


def _histograms(task: Task, X: Floats) -> list[Histogram]:
    return list(map(Histogram.of, task.features, X.T))


def _filters(X: Floats, use: str) -> list[RowFilter]:
    return [RowFilter.of(X, use)] if rows_are_distinctive(X) else []
