"""Small-cell suppression: nothing that is stored or shown describes fewer than 5 patients.

That covers a model file's ranges, bins and examples, the values that an error quotes, and an
evaluation's groups, bins and differences of totals. docs/privacy.md has the exceptions.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.stats.sample import Sample

FEWEST_PATIENTS = 5
PATIENTS_FOR_QUANTILES = 4 * FEWEST_PATIENTS  # with fewer, quartiles and bins reveal the values

_ROWS_LOOKED_AT = 1000  # enough to find 5 patients among repeat visits


def one_for_each_patient(values: Floats, patients: Ints) -> Floats:
    """Each patient's first known value, or none at all if too few patients have one."""
    known = np.flatnonzero(~np.isnan(values))
    _, first = np.unique(patients[known], return_index=True)
    return values[known[first]] if len(first) >= FEWEST_PATIENTS else values[:0]


def without_rare_features(X: Floats, patients: Ints) -> Floats:
    """Set a feature to missing in every row if too few patients have a value for it."""
    is_rare = [not len(one_for_each_patient(values, patients)) for values in X.T]
    return np.where(is_rare, np.nan, X) if any(is_rare) else X


def private_median(values: Floats) -> float:
    """A median that is no single patient's value: the mean of the 5 values in the middle."""
    start = max(len(values) - FEWEST_PATIENTS, 0) // 2
    return float(np.sort(values)[start : start + FEWEST_PATIENTS].mean())


def common_values(counts: Mapping[str, int]) -> list[str]:
    """The values that a message may quote, the commonest first."""
    return [value for value, rows in Counter(counts).most_common() if rows >= FEWEST_PATIENTS]


def merge_small_bins(edges: Floats, counts: Ints) -> tuple[Floats, Ints]:
    """Merge ordered bins so that none holds 1 to 4 patients. `edges` are their upper edges."""
    below, total = counts.cumsum(), int(counts.sum())
    kept, counted = [], 0
    for at, count in enumerate(below[:-1].tolist()):
        if not (_is_few(count - counted) or _is_few(total - count)):
            kept.append(at)
            counted = count
    kept.append(len(counts) - 1)
    return edges[kept], np.diff(below[kept], prepend=0)


def even_out_small_counts(counts: Ints) -> Ints:
    """Share the sum of the counts under 5 equally among them. The largest gets the remainder.

    Setting them to 0 would make a population with many rare levels look shifted from itself.
    """
    is_small, evened = counts < FEWEST_PATIENTS, counts.copy()
    if is_small.any():
        pool = int(counts[is_small].sum())
        evened[is_small] = 0 if _is_few(pool) else pool // is_small.sum()
        evened[evened.argmax()] += counts.sum() - evened.sum()
    return evened


def _is_few(patients: int) -> bool:
    return 0 < patients < FEWEST_PATIENTS


def can_be_divided(sample: Sample) -> bool:
    """With under 5 patients in a class, any group or bin would say where those few are."""
    return sample.events >= FEWEST_PATIENTS


class Cutoffs:
    """The risks at which tables and curves may divide a sample.

    Between any two allowed cutoffs there are either no patients or at least 5. So no two totals,
    from one table or from several, differ by 1 to 4 patients.
    The threshold in use is always allowed.
    """

    def __init__(self, sample: Sample, threshold: float) -> None:
        self._sample, self._threshold = sample, threshold
        self._risks = sample.sorted_risk
        # The positions among the sorted risks at which the sample is already divided.
        self._places = sorted({0, int(self._risks.searchsorted(threshold)), len(sample)})

    def allow(self, wanted: Iterable[float]) -> list[float]:
        """Add those of these cutoffs that are safe, earlier ones first, and return them sorted."""
        return sorted(set(filter(self._add, wanted)))

    def are_allowed(self, cutoffs: Floats) -> Bools:
        return np.isin(self._risks.searchsorted(cutoffs), self._places)

    def _add(self, cutoff: float) -> bool:
        if not can_be_divided(self._sample):
            return cutoff == self._threshold
        place = int(self._risks.searchsorted(cutoff))
        at = bisect_left(self._places, place)
        before, after = self._places[at - 1], self._places[at]
        if place == after:
            return True
        is_safe = self._holds_enough(before, place) and self._holds_enough(place, after)
        if is_safe:
            self._places.insert(at, place)
        return is_safe

    def _holds_enough(self, start: int, stop: int) -> bool:
        rows = self._sample.order[start:stop][:_ROWS_LOOKED_AT]
        return self._sample.count_patients(rows) >= FEWEST_PATIENTS


def pool_small_groups(sample: Sample, groups: dict[str, Ints]) -> dict[str, Ints]:
    """Pool the groups of under 5 patients. The groups must partition the sample.

    If the pool is still too small, the smallest other group joins them.
    """
    sizes = {name: sample.count_patients(rows) for name, rows in groups.items() if len(rows)}
    kept = {name: groups[name] for name, size in sizes.items() if size >= FEWEST_PATIENTS}
    small = [groups[name] for name in sizes if name not in kept]
    if not small:
        return kept
    pooled, name = np.concatenate(small), "(rarer values)"
    if sample.count_patients(pooled) < FEWEST_PATIENTS:
        if not kept:
            return {}
        smallest = min(kept, key=sizes.__getitem__)
        pooled, name = np.append(pooled, kept.pop(smallest)), f"{smallest} and rarer values"
    return kept | {name: np.sort(pooled)}


def differ_by_a_few(sample: Sample, rows: Ints, other_rows: Ints) -> bool:
    """Whether one group's totals minus the other's would describe 1 to 4 patients."""
    apart = np.setxor1d(rows, other_rows, assume_unique=True)
    return _is_few(sample.count_patients(apart))
