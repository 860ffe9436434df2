"""What a model remembers of its training rows: ranges for warnings, histograms for drift, and a
filter that measures a cohort's overlap with them. None of it is any one patient's row.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from medpredict.ml.arrays import Floats, Ints
from medpredict.model.shifts import Histogram, Shift, find_shifts
from medpredict.stats.intervals import Interval, wilson
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_BITS_PER_ROW = 1 / math.log(1.5)  # The share of set bits, 1 - exp(-rows / bits), is then a third.
_CRITICAL_Z = 3.1  # A cohort of unseen rows exceeds it one time in a thousand.
_MIN_OVERLAP = 0.02
_MIN_DISTINCT_SHARE = 0.995

ROWS_TO_DESCRIBE_A_POPULATION = 100
# Values of a profile's `reference`.
TRAINING = "training"
BUILT = "the rows that it was built with"
RECALIBRATED = "the rows that it was recalibrated on"


@dataclass(frozen=True, eq=False)
class RowFilter:
    """Estimates the share of a cohort that a model has already seen, without telling which rows.

    It is a Bloom filter (Bloom, 1970) with one hash function, and so small that a third of its bits
    are set. An unseen row hits a set bit one time in three, so a single hit identifies nobody. But
    training rows always hit, so a cohort's hit rate gives its overlap. An overlap is detected from
    about 2% of 12,000 rows, 10% of 500, or 40% of 30. The filter knows rows, not patients, so it
    cannot detect a training patient's other visits.
    """

    use: str  # "trained" or "recalibrated"
    bits: NDArray[np.uint8]  # packed

    @classmethod
    def of(cls, X: Floats, use: str) -> "RowFilter":
        hashes = np.unique(row_hashes(X))
        size = 8 * math.ceil(len(hashes) * _BITS_PER_ROW / 8)
        table = np.zeros(size, np.bool_)
        table[hashes % np.uint64(size)] = True
        return cls(use, np.packbits(table))

    def overlap(self, X: Floats) -> Interval | None:
        """The share of the distinct rows that it has seen, or None if that is not significant."""
        table = np.unpackbits(self.bits)
        hashes = np.unique(row_hashes(X))
        hits = table[hashes % np.uint64(len(table))]
        hit_rate, chance = float(hits.mean()), float(table.mean())
        standard_error = math.sqrt(chance * (1 - chance) / len(hits))
        if hit_rate - chance <= _CRITICAL_Z * standard_error:
            return None
        rates = wilson(hit_rate, len(hits))
        share = Interval._make(max(rate - chance, 0) / (1 - chance) for rate in rates)
        return share if share.value >= _MIN_OVERLAP else None


@dataclass(frozen=True, eq=False)
class Profile:
    ranges: Floats  # [d, 2]: each feature's range, rounded outwards, or NaN if it had no value
    histograms: list[Histogram]  # one for each feature; a file of format 1 has none
    filters: list[RowFilter]  # one for each cohort that it was fitted or recalibrated on
    reference: str = TRAINING  # what a message calls the rows that the histograms describe

    @classmethod
    def of(cls, task: Task, X: Floats, population: Floats | None = None) -> "Profile":
        """`population` is the subset of the rows that is like future patients, if not all are."""
        ranges = np.array(list(map(_rounded_range, task.features, X.T)))
        histograms = _histograms(task, X if population is None else population)
        return cls(ranges, histograms, _filters(X, "trained"))

    @classmethod
    def of_imported(cls, task: Task, X: Floats, population: Floats) -> "Profile":
        """The profile of an imported model, from rows like those that it will be given."""
        seen = cls.of(task, X, population)
        ranges = np.where(np.isnan(seen.ranges), task.ranges, seen.ranges)
        return cls(ranges, seen.histograms, [], BUILT)

    def recalibrated_on(self, task: Task, X: Floats, population: Floats) -> "Profile":
        """A recalibrated model is meant for the new population, so drift is measured from that."""
        filters = self.filters + _filters(X, "recalibrated")
        inherited = replace(self._made_private(task), filters=filters)
        if len(population) < ROWS_TO_DESCRIBE_A_POPULATION:
            return inherited
        if len(self.ranges):
            is_unused = np.isnan(self.ranges[:, 0])
            population = np.where(is_unused, np.nan, population)
        return replace(inherited, histograms=_histograms(task, population), reference=RECALIBRATED)

    def _made_private(self, task: Task) -> "Profile":
        """An older file may hold exact extremes, small bins, and the range of a few patients."""
        pairs = zip(task.features, self.histograms, strict=False)
        histograms = [histogram.without_small_bins(feature) for feature, histogram in pairs]
        ends = zip(task.features, self.ranges, strict=False)
        ranges = np.array([_rounded_range(*pair, growth=2) for pair in ends]).reshape(-1, 2)
        for at, (old, new) in enumerate(zip(self.histograms, histograms, strict=True)):
            if old.counts[:-1].any() and not new.counts[:-1].any():
                ranges[at] = task.ranges[at]
        return replace(self, ranges=ranges, histograms=histograms)

    def count(self, X: Floats) -> Ints:
        """The rows in each bin of each feature, in one flat array, so that results can be added."""
        counts = [each.count(values) for each, values in zip(self.histograms, X.T, strict=False)]
        return np.concatenate(counts or [np.zeros(0, np.intp)])

    def shifts(self, task: Task, counts: Ints) -> list[Shift] | None:
        """The features that have shifted, or None if there is no distribution to compare with."""
        if not self.histograms:
            return None
        ends = np.cumsum([len(each.counts) for each in self.histograms])
        by_feature = np.split(counts, ends[:-1])
        return find_shifts(task.features, self.histograms, by_feature, self.reference)


NO_PROFILE = Profile(np.empty((0, 2)), histograms=[], filters=[])  # for a model that saw no rows


def _rounded_range(feature: Feature, values: Floats, growth: float = 1) -> tuple[float, float]:
    """The extremes are two patients' values, so each is rounded outwards, such as 81 to 85.

    `growth` is the factor by which an earlier rounding may already have widened the range.
    """
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if feature.levels or not low < high:
        return low, high
    width = (high - low) / growth

    def round_up(end: float) -> float:
        scale = min(abs(end) or math.inf, width)
        step = 10.0 ** math.floor(math.log10(scale)) / 2
        if feature.whole:
            step = max(step, 1)
        steps = math.ceil(round(end / step, 9))
        rounded = float(f"{steps * step:.12g}")  # without the noise of binary fractions
        return max(rounded, end)

    below = 0 - round_up(-low)  # A plain minus sign would turn 0.0 into -0.0.
    return max(below, feature.low), min(round_up(high), feature.high)


def _histograms(task: Task, X: Floats) -> list[Histogram]:
    return list(map(Histogram.of, task.features, X.T))


def _filters(X: Floats, use: str) -> list[RowFilter]:
    return [RowFilter.of(X, use)] if rows_are_distinctive(X) else []


def row_hashes(X: NDArray[np.floating]) -> NDArray[np.uint64]:
    """Rows that are equal in single precision hash alike. The hash is part of the file format."""
    canonical = X.astype(np.float32)
    canonical[X == 0] = 0  # and not -0.0
    canonical[np.isnan(canonical)] = np.inf
    hashes = np.zeros(len(X), np.uint64)
    for column in canonical.view(np.uint32).T:
        hashes ^= column
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # those of SplitMix64
            hashes *= np.uint64(multiplier)
            hashes ^= hashes >> np.uint64(31)
    return hashes


def rows_are_distinctive(X: Floats) -> bool:
    """Whether equal rows are probably one patient. With a few coarse features, they are not.

    Shuffling each column by itself makes rows of unrelated patients, which should rarely be equal.
    """
    shuffled, rng = X.astype(np.float32, order="F"), np.random.default_rng(0)
    for column in shuffled.T:  # one at a time, so that other threads get their turn
        column.sort()  # The order of the rows must not affect the result.
        rng.permuted(column, out=column)
    distinct = np.unique(row_hashes(shuffled))
    return len(distinct) >= _MIN_DISTINCT_SHARE * len(X)
