"""What a model remembers of its training rows. None of it is any one patient's row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from medpredict.ml.arrays import Floats, Ints
from medpredict.model.shifts import Histogram, Shift, find_shifts
from medpredict.stats.intervals import Interval, wilson
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_BITS_A_ROW = 1 / math.log(1.5)  # so that 1 - exp(-rows / bits) is a third
_CERTAINTY = 3.1  # standard errors, which strangers pass one time in a thousand
_LEAST_OVERLAP = 0.02

ROWS_TO_DESCRIBE_A_POPULATION = 100
# Values of a profile's `reference`.
BUILT = "the rows that it was built with"
RECALIBRATED = "the rows that it was recalibrated on"


@dataclass(frozen=True, eq=False)
class RowFilter:
    """Tells what share of a cohort a model has already seen, without being able to tell who.

    Each row sets one bit of a table so small that a third of its bits end up set. A stranger then
    hits a set bit one time in three, so one hit says next to nothing. But a cohort of strangers
    hits a third of the time, and a cohort of training rows every time, and what lies between gives
    the share.
    """

    use: str  # what the rows were used for
    bits: NDArray[np.uint8]  # packed

    @classmethod
    def of(cls, X: Floats, use: str) -> "RowFilter":
        hashes = np.unique(row_hashes(X))
        table = np.zeros(8 * math.ceil(len(hashes) * _BITS_A_ROW / 8), np.bool_)
        table[hashes % np.uint64(len(table))] = True
        return cls(use, np.packbits(table))

    def overlap(self, X: Floats) -> Interval | None:
        """The share of these distinct rows that it has seen, or None if there is no sign of any."""
        table = np.unpackbits(self.bits).astype(np.bool_)
        hits = table[np.unique(row_hashes(X)) % np.uint64(len(table))]
        chance = float(table.mean())
        hit_rate = wilson(float(hits.mean()), len(hits))
        share = Interval(*(max(x - chance, 0) / (1 - chance) for x in hit_rate))
        is_clear = hits.mean() - chance > _CERTAINTY * math.sqrt(chance * (1 - chance) / len(hits))
        return share if is_clear and share.value >= _LEAST_OVERLAP else None


@dataclass(frozen=True, eq=False)
class Profile:
    ranges: Floats  # [d, 2]: each feature's range, rounded outwards, or NaN if it had no value
    histograms: list[Histogram]  # one for each feature; a file of format 1 has none
    filters: list[RowFilter]  # one for each cohort that it was fitted or recalibrated on
    reference: str = "training"  # what a message calls the rows that the histograms describe

    @classmethod
    def of(cls, task: Task, X: Floats, population: Floats | None = None) -> "Profile":
        """`population` is the part of the rows that is like those to come, if not all are."""
        ranges = np.array(list(map(_rounded_range, task.features, X.T)))
        histograms = _histograms(task, X if population is None else population)
        return cls(ranges, histograms, _filters(X, "trained"))

    @classmethod
    def of_users(cls, task: Task, X: Floats, population: Floats) -> "Profile":
        """For a model that was fitted elsewhere, from rows like those that it will see."""
        own = cls.of(task, X, population)
        ranges = np.where(np.isnan(own.ranges), task.ranges, own.ranges)
        return cls(ranges, own.histograms, [], BUILT)

    def recalibrated_on(self, task: Task, X: Floats, population: Floats) -> "Profile":
        """The model is now meant for this population, so drift is measured from here."""
        inherited = replace(
            self._made_private(task), filters=[*self.filters, *_filters(X, "recalibrated")]
        )
        if len(population) < ROWS_TO_DESCRIBE_A_POPULATION:
            return inherited
        if len(self.ranges):
            population = np.where(np.isnan(self.ranges[:, 0]), np.nan, population)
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
        return find_shifts(task.features, self.histograms, self.split(counts), self.reference)


NO_PROFILE = Profile(np.empty((0, 2)), histograms=[], filters=[])  # for a model that saw no rows


def _rounded_range(feature: Feature, values: Floats, growth: float = 1) -> tuple[float, float]:
    """The ends are two patients' values, so each moves out to a round number, such as 85 for 81.

    `growth` is the factor by which an earlier rounding may have widened them already.
    """
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if feature.levels or not low < high:
        return low, high

    def step(end: float) -> float:
        size = 10.0 ** math.floor(math.log10(min(abs(end) or math.inf, (high - low) / growth))) / 2
        return max(size, 1) if feature.whole else size

    steps = round(low / step(low), 9), round(high / step(high), 9)
    ends = math.floor(steps[0]) * step(low), math.ceil(steps[1]) * step(high)
    below, above = (float(f"{end:.12g}") for end in ends)
    return max(min(below, low), feature.low), min(max(above, high), feature.high)


def _histograms(task: Task, X: Floats) -> list[Histogram]:
    return list(map(Histogram.of, task.features, X.T))


def _filters(X: Floats, use: str) -> list[RowFilter]:
    return [RowFilter.of(X, use)] if rows_are_distinctive(X) else []


def row_hashes(X: NDArray[np.floating]) -> NDArray[np.uint64]:
    """Equal for rows that are equal in single precision. This hash is part of the file format."""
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
    """Whether equal rows are likely one patient. With a few coarse features, they are not."""
    shuffled, rng = X.astype(np.float32, order="F"), np.random.default_rng(0)
    for column in shuffled.T:  # one at a time, so that other threads get their turn
        column.sort()
        rng.permuted(column, out=column)
    return len(np.unique(row_hashes(shuffled))) >= 0.995 * len(X)
