"""Notice features whose values are distributed unlike the training rows'.

A shift is reported only if it is both large and certain. Size alone would raise alarms on 30 rows,
and certainty alone on a million. Bonferroni's correction allows for the number of features.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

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

_LEAST_ROWS = 20
# Effects are in standard deviations. Cohen's h, for shares, is on the same scale.
_LEAST_MOVE, _LEAST_RESHAPING = 0.25, 0.4
_LEAST_CHANGE_IN_MISSING = 0.1
# The chance of a false alarm, over all features: for a move, and for each of the other two tests.
_MOVE_ALPHA, _OTHER_ALPHA = 0.025, 0.005


Kind = Literal["higher", "lower", "spread", "levels", "missing"]


class Shift(TypedDict):
    feature: str
    kind: Kind
    effect: float
    message: str


@dataclass(frozen=True, eq=False)
class Histogram:
    """A feature in training: about ten bins, each up to and including its edge, then "missing"."""

    edges: Floats  # the last is infinity
    counts: Ints  # one more than the edges

    @classmethod
    def of(cls, feature: Feature, values: Floats) -> "Histogram":
        known = values[~np.isnan(values)]
        if feature.levels:
            edges = np.arange(len(feature.levels) - 1.0)
        elif len(known) and np.ptp(known):
            # Rounded, so that an edge is not one patient's exact value.
            deciles = np.quantile(known, np.arange(1, 10) / 10, method="lower")
            spread = min(known.std(), np.ptp(deciles) or math.inf)  # One outlier cannot widen it.
            decimals = 1 - math.floor(math.log10(max(spread, 1e-12)))
            edges = np.unique(deciles.round(decimals))
        else:
            edges = known[:1]
        empty = cls(np.append(edges, np.inf), np.zeros(0, np.int64))
        return cls(empty.edges, empty.count(values)).without_small_bins(feature)

    def without_small_bins(self, feature: Feature) -> "Histogram":
        """With the same total, but no count that tells of fewer than 5 patients."""
        edges, known = self.edges, self.counts[:-1].copy()
        if known.sum() < FEWEST_PATIENTS:
            known[:] = 0
        elif self.counts[-1] < FEWEST_PATIENTS:
            known[known.argmax()] += self.counts[-1]
        if feature.levels:
            known = even_out_small_counts(known)
        elif known.sum() < PATIENTS_FOR_QUANTILES:
            edges, known = edges[-1:], known.sum(keepdims=True)
        else:
            edges, known = merge_small_bins(edges, known)
        return Histogram(edges, np.append(known, self.counts.sum() - known.sum()))

    def count(self, values: Floats) -> Ints:
        """NaN is below no edge, so it falls in the last bin. Sorting would take far longer."""
        values = np.ascontiguousarray(values)
        below = [np.count_nonzero(values <= edge) for edge in self.edges]
        bounds: Ints = np.array([0, *below, len(values)])
        return bounds[1:] - bounds[:-1]

    def quantile(self, counts: Ints, share: float, whole: bool) -> str:
        """In words, from counts in these bins."""
        known = counts[:-1]
        if len(known) == 1:
            return "too few to show"
        at = int(known.cumsum().searchsorted(known.sum() * share))
        if at in (0, len(known) - 1):
            return f"{self.edges[0]:g} or less" if at == 0 else f"above {self.edges[-2]:g}"
        within = (known.sum() * share - known[:at].sum()) / known[at]
        low, high = self.edges[at - 1 : at + 1]
        value = low + within * (high - low)
        digits = 0 if whole else max(0, -math.floor(math.log10(high - low)))
        whole = whole or high - low == 1  # Such edges are most likely the values themselves.
        return f"about {math.ceil(value) if whole else value:.{digits}f}"

    def quartiles(self, whole: bool) -> str:
        median, *others = (self.quantile(self.counts, share, whole) for share in (0.5, 0.25, 0.75))
        low, high = (words.removeprefix("about ") for words in others)
        return median if len(self.edges) == 1 else f"{median} ({low} to {high})"


def find_shifts(
    features: Sequence[Feature],
    histograms: Sequence[Histogram],
    counts: Sequence[Ints],
    reference: str,
) -> list[Shift]:
    """The features that have shifted, the largest shift first. `counts` are in the same bins."""
    shifts: list[Shift] = []
    for feature, histogram, new in zip(features, histograms, counts, strict=True):
        if not histogram.counts[:-1].any():  # the model does not use the feature
            continue
        change = _change_in_values(feature, histogram, new, len(features))
        change = change or _change_in_missing(feature, histogram, new, len(features))
        if change:
            kind, effect, how, detail = change
            message = f"{feature.name} {how} than in {reference}{detail}."
            effect = round(float(effect), 3)
            shifts.append(Shift(feature=feature.name, kind=kind, effect=effect, message=message))
    return sorted(shifts, key=lambda shift: -shift["effect"])


def chance_distance(histogram: Histogram, rows: int, d: int) -> float:
    """The share of rows in other bins that chance rarely exceeds, for any of `d` features.

    Both the histogram and the new rows are samples. By Cauchy's inequality, their total variation
    distance is at most half the root of Pearson's chi-square times (1/n + 1/m).
    """
    freedom = max(int(np.count_nonzero(histogram.counts)) - 1, 1)
    variance = 2 / (9 * freedom)
    z = NormalDist().inv_cdf(1 - _MOVE_ALPHA / d)
    chi_square = freedom * (1 - variance + z * math.sqrt(variance)) ** 3  # Wilson and Hilferty
    return math.sqrt(chi_square * (1 / histogram.counts.sum() + 1 / rows)) / 2


class _Departure(NamedTuple):
    kind: Kind
    effect: float
    how: str
    detail: str = ""


def _change_in_values(
    feature: Feature, histogram: Histogram, counts: Ints, d: int
) -> _Departure | None:
    old, new = histogram.counts[:-1], counts[:-1]
    if new.sum() < _LEAST_ROWS:
        return None
    move, p_of_move = _compare_ranks(old, new)
    effect, p = _compare_shares(old, new)
    if feature.levels or np.count_nonzero(old) < 3:
        if effect < _LEAST_MOVE or p > _MOVE_ALPHA / d:
            return None
        if not feature.levels:
            return _moved(feature, histogram, counts, math.copysign(effect, move))
        now, then = new / new.sum(), old / old.sum()
        level = int(np.abs(np.sqrt(now) - np.sqrt(then)).argmax())  # its part of Cohen's h
        return _share_change("levels", effect, feature.levels[level], now[level], then[level])
    if abs(move) >= _LEAST_MOVE and p_of_move <= _MOVE_ALPHA / d:
        return _moved(feature, histogram, counts, move)
    if effect >= _LEAST_RESHAPING and p <= _OTHER_ALPHA / d:
        return _Departure("spread", effect, "has a different spread")
    return None


def _moved(feature: Feature, histogram: Histogram, counts: Ints, move: float) -> _Departure:
    kind: Kind = "higher" if move > 0 else "lower"
    now, then = (histogram.quantile(c, 0.5, feature.whole) for c in (counts, histogram.counts))
    medians = f": median {now}, against {then.removeprefix('about ')}" if now != then else ""
    return _Departure(kind, abs(move), f"is {kind}", medians)


def _change_in_missing(
    feature: Feature, histogram: Histogram, counts: Ints, d: int
) -> _Departure | None:
    old, new = (np.array([each[:-1].sum(), each[-1]]) for each in (histogram.counts, counts))
    if not feature.optional or new.sum() < _LEAST_ROWS:
        return None
    now, then = new[1] / new.sum(), old[1] / old.sum()
    effect, p = _compare_shares(old, new)
    is_large = abs(now - then) >= _LEAST_CHANGE_IN_MISSING and effect >= _LEAST_RESHAPING
    if is_large and p <= _OTHER_ALPHA / d:
        return _share_change("missing", effect, "missing", now, then)
    return None


def _share_change(kind: Kind, effect: float, what: str, now: float, then: float) -> _Departure:
    shares = (f"{share:.1%}" if 0 < share < 0.01 else f"{share:.0%}" for share in (now, then))
    how = f"is {what} {'more' if now > then else 'less'} often"
    return _Departure(kind, effect, how, ": {} of rows, against {}".format(*shares))


def _compare_ranks(old: Ints, new: Ints) -> tuple[float, float]:
    """How far the new values rank above the old, and the p-value of Wilcoxon's rank-sum test."""
    both = old + new
    rank = (both.cumsum() - both / 2) / both.sum() - 0.5
    spread = math.sqrt(max(both @ rank**2 / both.sum(), 1e-12))
    move = float(new @ rank / new.sum() - old @ rank / old.sum()) / spread
    z = move / math.sqrt(1 / old.sum() + 1 / new.sum())
    return move, math.erfc(abs(z) / math.sqrt(2))


def _compare_shares(old: Ints, new: Ints) -> tuple[float, float]:
    """Cohen's h, widened to any number of bins, and the p-value of the G-test."""
    affinity = np.sqrt(old / old.sum() * (new / new.sum())).sum()
    table = np.array([old, new], np.float64)[:, old + new > 0]
    expected = table.sum(axis=1, keepdims=True) * table.sum(axis=0) / table.sum()
    g = 2 * float((table * np.log(np.maximum(table, 1e-300) / expected)).sum())
    # The cube root of a chi-square is close to normal (Wilson and Hilferty, 1931).
    freedom = max(table.shape[1] - 1, 1)
    variance = 2 / (9 * freedom)
    z = ((max(g, 0) / freedom) ** (1 / 3) - 1 + variance) / math.sqrt(variance)
    return 2 * math.acos(min(affinity, 1)), math.erfc(z / math.sqrt(2)) / 2
