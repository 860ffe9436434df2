"""How good probabilities `p` are for labels `y`. Both classes must be present.

Intervals are 95%: Wilson's for proportions, DeLong's for the AUC, and normal ones for mean losses.
"""

from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints

_Z = 1.959963984540054
_TENTHS = np.arange(1, 10) / 10


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def proportion(hits: Bools) -> Estimate:
    n, share = len(hits), float(hits.mean())
    centre = (share + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * (share * (1 - share) / n + _Z**2 / (4 * n**2)) ** 0.5 / (1 + _Z**2 / n)
    return Estimate(share, max(centre - half, 0.0), min(centre + half, 1.0))


def auc(y: Ints, p: Floats) -> Estimate:
    """The chance that a positive row outscores a negative one, ties counting half."""

    def share_below(scores: Floats, others: Floats) -> Floats:
        others = np.sort(others)
        twice = others.searchsorted(scores, "left") + others.searchsorted(scores, "right")
        return twice / (2 * len(others))

    positives, negatives = share_below(p[y == 1], p[y == 0]), share_below(p[y == 0], p[y == 1])
    variance = _variance_of_mean(positives) + _variance_of_mean(negatives)
    return _normal(float(positives.mean()), variance, ceiling=1.0)


def log_loss(y: Ints, p: Floats) -> Estimate:
    losses = -np.log(np.maximum(np.where(y == 1, p, 1 - p), 1e-15))
    return _normal(float(losses.mean()), _variance_of_mean(losses), ceiling=np.inf)


def brier(y: Ints, p: Floats) -> Estimate:
    losses = (p - y) ** 2
    return _normal(float(losses.mean()), _variance_of_mean(losses), ceiling=1.0)


def threshold_for_sensitivity(y: Ints, p: Floats, target: float) -> float:
    """The highest threshold of three decimals at which `target` of the positives are caught."""
    positives = np.sort(p[y == 1])
    may_miss = int(len(positives) * (1 - target) + 1e-9)
    return float(np.floor(positives[may_miss] * 1000) / 1000)


def roc_curve(y: Ints, p: Floats, points: int = 100) -> tuple[Floats, Floats]:
    """False and true positive rates from (0, 0) to (1, 1), evenly spaced along the curve."""
    thresholds = np.append(np.inf, np.unique(p)[::-1])
    false, true = (1 - np.sort(p[y == c]).searchsorted(thresholds) / (y == c).sum() for c in (0, 1))
    kept = np.unique((false + true).searchsorted(np.linspace(0, 2, points)))
    return false[kept], true[kept]


def tenth_of(p: Floats) -> Ints:
    return _TENTHS.searchsorted(p, "right")


def calibration(y: Ints, p: Floats) -> tuple[Floats, Floats, Ints]:
    """For each tenth of the scale that holds rows: mean probability, share positive, and rows."""
    band = tenth_of(p)
    rows = np.bincount(band)
    used = rows > 0
    return (
        np.bincount(band, p)[used] / rows[used],
        np.bincount(band, y)[used] / rows[used],
        rows[used],
    )


def _variance_of_mean(values: Floats) -> float:
    """One value says nothing of the spread, so it gets the widest that 0 to 1 allows."""
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.25


def _normal(value: float, variance: float, ceiling: float) -> Estimate:
    half = _Z * variance**0.5
    return Estimate(value, max(value - half, 0.0), min(value + half, ceiling))
