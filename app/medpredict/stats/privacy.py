"""No group, bin or difference of totals may describe fewer than 5 patients."""

from bisect import bisect_left, insort
from collections.abc import Iterable

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.stats.sample import Sample

FEWEST_PATIENTS = 5

_ROWS_LOOKED_AT = 1000  # enough to find 5 patients among repeat visits


def can_be_divided(sample: Sample) -> bool:
    """With under 5 patients in a class, any group or bin would say where those few are."""
    return min(sample.patients_by_class) >= FEWEST_PATIENTS


class Cutoffs:
    """The risks at which tables and curves may divide a sample.

    Between any two that are allowed lie no patients or at least 5. So no two totals, from one
    table or from several, differ by fewer. The threshold in use is always allowed.
    """

    def __init__(self, sample: Sample, threshold: float) -> None:
        order = np.argsort(sample.risk)
        self._sample, self._order, self._risks = sample, order, sample.risk[order]
        self._places = sorted({0, int(self._risks.searchsorted(threshold)), len(sample)})

    def allow(self, wanted: Iterable[float]) -> list[float]:
        """Those of these cutoffs that can be added, in order. Earlier ones have priority."""
        return sorted({cutoff for cutoff in wanted if self._add(cutoff)})

    def are_allowed(self, cutoffs: Floats) -> Bools:
        return np.isin(self._risks.searchsorted(cutoffs), self._places)

    def _add(self, cutoff: float) -> bool:
        place = int(self._risks.searchsorted(cutoff))
        at = bisect_left(self._places, place)
        if self._places[at] == place:
            return True
        before, after = self._places[at - 1 : at + 1]
        is_safe = (
            can_be_divided(self._sample)
            and self._holds_enough(before, place)
            and self._holds_enough(place, after)
        )
        if is_safe:
            insort(self._places, place)
        return is_safe

    def _holds_enough(self, start: int, stop: int) -> bool:
        rows = self._order[start:stop][:_ROWS_LOOKED_AT]
        return self._sample.count_patients(rows) >= FEWEST_PATIENTS


def pool_small_groups(sample: Sample, groups: dict[str, Ints]) -> dict[str, Ints]:
    """Groups of rows that divide the sample, with those of under 5 patients put together.

    If they are still too few, the smallest other group joins them.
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
    if not sample.has_repeats and abs(len(rows) - len(other_rows)) >= FEWEST_PATIENTS:
        return False
    apart = np.setxor1d(rows, other_rows, assume_unique=True)
    return 0 < sample.count_patients(apart) < FEWEST_PATIENTS
