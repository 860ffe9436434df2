"""Detect drift: features whose distribution differs from that of the reference rows.

A shift is reported only if it is both large and significant. Size alone would raise alarms on 30
rows, and significance alone on a million.

    Kind            Minimum effect                               Test
    higher, lower   0.25 standard deviations of the ranks        Wilcoxon rank-sum test
    levels          Cohen's h of 0.25                            G-test
    spread          Cohen's h of 0.4, over the bins              G-test
    missing         Cohen's h of 0.4, and 10 percentage points   G-test

With the Bonferroni correction, the chance of any false alarm is at most 3.5% over all features.
From 200 rows, a shift of half a standard deviation is found at least 95% of the time, if the
reference has about 500 rows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple, SupportsInt

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Floats, Ints
from medpredict.stats.privacy import (
    FEWEST_PATIENTS,
    PATIENTS_FOR_QUANTILES,
    even_out_small_counts,
    merge_small_bins,
)
from medpredict.task.feature import Feature

NO_DISTRIBUTION = "This model stores no distribution, so it cannot tell if its input has shifted."

_MIN_ROWS = 20
_MIN_SHIFT, _MIN_CHANGE_IN_SHAPE = 0.25, 0.4
_MIN_CHANGE_IN_MISSING = 0.1
# The false-alarm rates over all features: for a shift, and for each of `spread` and `missing`.
_SHIFT_ALPHA, _OTHER_ALPHA = 0.025, 0.005

Kind = Literal["higher", "lower", "spread", "levels", "missing"]


class Shift(TypedDict):
    feature: str
    kind: Kind
    effect: float
    message: str


@dataclass(frozen=True, eq=False)
class Histogram:
    """A feature's reference distribution, in about ten bins. A bin includes its upper edge."""

    edges: Floats  # The last is infinity.
    counts: Ints  # There is one for each edge, and then one for the missing values.

    @classmethod
    def of(cls, feature: Feature, values: Floats) -> "Histogram":
        known = values[~np.isnan(values)]
        if feature.levels:
            edges = np.arange(len(feature.levels) - 1.0)
        elif len(known) and np.ptp(known):
            # The deciles are rounded, so that an edge is not one patient's exact value.
            deciles = np.quantile(known, np.arange(1, 10) / 10, method="lower")
            spread = min(known.std(), np.ptp(deciles) or math.inf)  # One outlier cannot widen it.
            decimals = 1 - math.floor(math.log10(max(spread, 1e-12)))
            edges = np.unique(deciles.round(decimals))
        else:
            edges = known[:1]
        edges = np.append(edges, np.inf)
        return cls(edges, _count(values, edges)).without_small_bins(feature)

    def without_small_bins(self, feature: Feature) -> "Histogram":
        """A histogram with the same total, in which no count describes fewer than 5 patients."""
        edges, known, missing = self.edges, self.counts[:-1].copy(), self.counts[-1]
        if known.sum() < FEWEST_PATIENTS:
            known[:] = 0
        elif missing < FEWEST_PATIENTS:
            known[known.argmax()] += missing
        if feature.levels:
            known = even_out_small_counts(known)
        elif known.sum() < PATIENTS_FOR_QUANTILES:
            edges, known = edges[-1:], known.sum(keepdims=True)
        else:
            edges, known = merge_small_bins(edges, known)
        return Histogram(edges, np.append(known, self.counts.sum() - known.sum()))

    def count(self, values: Floats) -> Ints:
        return _count(values, self.edges)

    def quantile(self, counts: Ints, share: float, whole: bool) -> str:
        """A quantile in words, interpolated from `counts`, which are in these bins."""
        known = counts[:-1]
        if len(known) == 1:
            return "too few to show"
        rank = known.sum() * share
        at = known.cumsum().searchsorted(rank)
        if at == 0:
            return f"{self.edges[0]:g} or less"
        low, high = self.edges[at - 1], self.edges[at]
        if high == math.inf:
            return f"above {low:g}"
        width = high - low
        fraction = (rank - known[:at].sum()) / known[at]
        value = low + fraction * width
        if whole or width == 1:  # Edges that are 1 apart are probably the values themselves.
            return f"about {math.ceil(value)}"
        decimals = max(0, -math.floor(math.log10(width)))
        return f"about {value:.{decimals}f}"

    def quartiles(self, whole: bool) -> str:
        """The median and the interquartile range, in words."""
        low, median, high = (self.quantile(self.counts, q, whole) for q in (0.25, 0.5, 0.75))
        if len(self.edges) == 1:
            return median
        return f"{median} ({low.removeprefix('about ')} to {high.removeprefix('about ')})"


def _count(values: Floats, edges: Floats) -> Ints:
    """NaN is below no edge, so it falls in the last bin. Sorting would take far longer."""
    values = np.ascontiguousarray(values)
    up_to_edge = [np.count_nonzero(values <= edge) for edge in edges]
    cumulative: Ints = np.array([0, *up_to_edge, len(values)])
    return cumulative[1:] - cumulative[:-1]


def find_shifts(
    features: Sequence[Feature],
    histograms: Sequence[Histogram],
    counts: Sequence[Ints],
    reference: str,
) -> list[Shift]:
    """The features that have shifted, the largest shift first. `counts` are in the same bins."""
    shifts = []
    for feature, histogram, new in zip(features, histograms, counts, strict=True):
        if not histogram.counts[:-1].any():  # The model does not use the feature.
            continue
        change = _change_in_values(feature, histogram, new, len(features))
        if feature.optional and not change:
            change = _change_in_missing(histogram.counts, new, len(features))
        if change:
            kind, effect, how, detail = change
            message = f"{feature.name} {how} than in {reference}{detail}."
            effect = round(effect, 3)
            shifts.append(Shift(feature=feature.name, kind=kind, effect=effect, message=message))
    return sorted(shifts, key=lambda shift: -shift["effect"])


def chance_distance(histogram: Histogram, rows: int, tests: int) -> float:
    """The total variation distance that chance rarely exceeds, in any of `tests` features.

    Both the histogram and the new rows are samples. By the Cauchy-Schwarz inequality, the distance
    between samples of n and m rows is at most sqrt(chi-square * (1/n + 1/m)) / 2.
    """
    degrees, cube_root = _chi_square(np.count_nonzero(histogram.counts))
    alpha = _SHIFT_ALPHA / tests
    critical_value = degrees * cube_root.inv_cdf(1 - alpha) ** 3
    variance = 1 / histogram.counts.sum() + 1 / rows
    return math.sqrt(critical_value * variance) / 2


class _Difference(NamedTuple):
    kind: Kind
    effect: float
    how: str  # such as "is higher"
    detail: str = ""


def _change_in_values(
    feature: Feature, histogram: Histogram, counts: Ints, tests: int
) -> _Difference | None:
    old, new = histogram.counts[:-1], counts[:-1]
    if new.sum() < _MIN_ROWS:
        return None
    shift, p_of_shift = _compare_ranks(old, new)
    effect, p = _compare_shares(old, new)
    if feature.levels or np.count_nonzero(old) < 3:  # Ranks say little about only two values.
        if effect < _MIN_SHIFT or p > _SHIFT_ALPHA / tests:
            return None
        if not feature.levels:
            return _location_change(feature, histogram, counts, math.copysign(effect, shift))
        now, then = new / new.sum(), old / old.sum()
        parts_of_effect = np.abs(np.sqrt(now) - np.sqrt(then))
        level = parts_of_effect.argmax()
        return _share_change("levels", effect, feature.levels[level], now[level], then[level])
    if abs(shift) >= _MIN_SHIFT and p_of_shift <= _SHIFT_ALPHA / tests:
        return _location_change(feature, histogram, counts, shift)
    if effect >= _MIN_CHANGE_IN_SHAPE and p <= _OTHER_ALPHA / tests:
        return _Difference("spread", effect, "has a different spread")
    return None


def _change_in_missing(old_counts: Ints, new_counts: Ints, tests: int) -> _Difference | None:
    if new_counts.sum() < _MIN_ROWS:
        return None
    # Each becomes two counts: the known values and the missing ones.
    old, new = (np.array([each[:-1].sum(), each[-1]]) for each in (old_counts, new_counts))
    now, then = new[1] / new.sum(), old[1] / old.sum()
    effect, p = _compare_shares(old, new)
    is_large = abs(now - then) >= _MIN_CHANGE_IN_MISSING and effect >= _MIN_CHANGE_IN_SHAPE
    if is_large and p <= _OTHER_ALPHA / tests:
        return _share_change("missing", effect, "missing", now, then)
    return None


def _location_change(
    feature: Feature, histogram: Histogram, counts: Ints, shift: float
) -> _Difference:
    kind: Kind = "higher" if shift > 0 else "lower"
    now = histogram.quantile(counts, 0.5, feature.whole)
    then = histogram.quantile(histogram.counts, 0.5, feature.whole)
    medians = f": median {now}, against {then.removeprefix('about ')}" if now != then else ""
    return _Difference(kind, abs(shift), f"is {kind}", medians)


def _share_change(kind: Kind, effect: float, what: str, now: float, then: float) -> _Difference:
    how = f"is {what} {'more' if now > then else 'less'} often"
    return _Difference(kind, effect, how, f": {_percent(now)} of rows, against {_percent(then)}")


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}"


def _compare_ranks(old: Ints, new: Ints) -> tuple[float, float]:
    """The standardised difference in mean rank, and its p-value by the Wilcoxon rank-sum test."""
    both = old + new
    midranks = (both.cumsum() - both / 2) / both.sum() - 0.5  # scaled, and centred on 0
    variance = np.average(midranks**2, weights=both)
    difference = np.average(midranks, weights=new) - np.average(midranks, weights=old)
    shift = float(difference) / math.sqrt(max(variance, 1e-12))
    standard_error = math.sqrt(1 / old.sum() + 1 / new.sum())
    return shift, 2 * NormalDist(0, standard_error).cdf(-abs(shift))


def _compare_shares(old: Ints, new: Ints) -> tuple[float, float]:
    """Cohen's h, and the p-value of the G-test of homogeneity.

    For more than two bins, h is twice the arccosine of the Bhattacharyya coefficient.
    """
    products = old / old.sum() * new / new.sum()
    bhattacharyya = min(np.sqrt(products).sum(), 1)

    observed = np.array([old, new], np.float64)[:, old + new > 0]
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    log_ratios = np.log(np.maximum(observed, 1e-300) / expected)
    g = max(2 * np.vdot(observed, log_ratios), 0)
    degrees, cube_root = _chi_square(observed.shape[1])
    return 2 * math.acos(bhattacharyya), 1 - cube_root.cdf(math.cbrt(g / degrees))


def _chi_square(bins: SupportsInt) -> tuple[int, NormalDist]:
    """The degrees of freedom k, and the distribution of the cube root of chi-square / k.

    That is close to normal (Wilson and Hilferty, 1931).
    """
    degrees = max(int(bins) - 1, 1)
    variance = 2 / (9 * degrees)
    return degrees, NormalDist(1 - variance, math.sqrt(variance))
