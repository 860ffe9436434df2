"""How good probabilities `p` are for labels `y`.

Intervals are 95%: Wilson's for proportions, DeLong's for the AUC, and normal ones, by the delta
method, for means and ratios. A figure that the rows cannot give is NaN.
"""

import math
from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints

Z = 1.959963984540054
_TENTHS = np.arange(1, 10) / 10


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def normal(
    value: float, variance: float, low: float = -math.inf, high: float = math.inf
) -> Estimate:
    """An estimate with a normal interval, which stays within `low` and `high`."""
    value, half = float(value), Z * float(variance) ** 0.5
    return Estimate(value, max(value - half, low), min(value + half, high))


def mean(values: Floats, low: float = -math.inf, high: float = math.inf) -> Estimate:
    return (
        normal(float(values.mean()), _variance_of_mean(values), low, high)
        if len(values)
        else UNKNOWN
    )


def proportion(hits: Bools) -> Estimate:
    if not len(hits):
        return UNKNOWN
    n, share = len(hits), float(hits.mean())
    centre = (share + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * (share * (1 - share) / n + Z**2 / (4 * n**2)) ** 0.5 / (1 + Z**2 / n)
    return Estimate(share, max(centre - half, 0.0), min(centre + half, 1.0))


def has_both_classes(y: Ints) -> bool:
    return bool(0 < y.sum() < len(y))


def auc(y: Ints, p: Floats) -> Estimate:
    """The chance that a positive row outscores a negative one, ties counting half."""
    return _delong(*_placements(y, p), 0, 1) if has_both_classes(y) else UNKNOWN


def auc_difference(y: Ints, p: Floats, other: Floats) -> Estimate:
    """The AUC of `p` less that of `other`, paired by row."""
    if not has_both_classes(y):
        return UNKNOWN
    (positives, negatives), theirs = _placements(y, p), _placements(y, other)
    return _delong(positives - theirs[0], negatives - theirs[1], -1, 1)


def _placements(y: Ints, p: Floats) -> tuple[Floats, Floats]:
    """For each row of each class, the share of the other class that it outscores."""
    _, rank = np.unique(p, return_inverse=True)
    shares = []
    for label in (1, 0):
        others = np.bincount(rank, y != label)
        shares.append(((others.cumsum() - others / 2) / others.sum())[rank[y == label]])
    return shares[0], shares[1]


def _delong(positives: Floats, negatives: Floats, low: float, high: float) -> Estimate:
    variance = _variance_of_mean(positives) + _variance_of_mean(negatives)
    return normal(float(positives.mean()), variance, low, high)


def log_losses(y: Ints, p: Floats) -> Floats:
    return -np.log(np.maximum(np.where(y == 1, p, 1 - p), 1e-15))


def log_loss(y: Ints, p: Floats) -> Estimate:
    return mean(log_losses(y, p), low=0)


def brier(y: Ints, p: Floats) -> Estimate:
    return mean((p - y) ** 2, 0, 1)


def scaled_brier(y: Ints, p: Floats) -> Estimate:
    """The share of the Brier score of always predicting the prevalence that `p` removes."""
    if not has_both_classes(y):
        return UNKNOWN
    losses, null_losses = (p - y) ** 2, (y - y.mean()) ** 2
    ratio = losses.mean() / null_losses.mean()
    variance = _variance_of_mean((losses - ratio * null_losses) / null_losses.mean())
    return normal(1 - float(ratio), variance, high=1)


def observed_expected(y: Ints, p: Floats) -> Estimate:
    """The cases found, over the cases predicted. Its interval is normal on the log scale."""
    if not (y.any() and p.any()):
        return UNKNOWN
    ratio = float(y.sum() / p.sum())
    variance = _variance_of_mean((y - ratio * p) / y.mean())
    return Estimate(*np.exp(normal(math.log(ratio), variance)).tolist())


def benefits(y: Ints, positive: Bools, threshold: float) -> Floats:
    """Each row's net benefit: 1 for a true positive, less the threshold's odds for a false one."""
    harm = threshold / (1 - threshold) if threshold < 1 else math.nan
    return np.where(y == 1, 1.0, -harm) * positive


def threshold_for_sensitivity(y: Ints, p: Floats, target: float) -> float:
    """The highest threshold of three digits at which `target` of the positives are caught."""
    positives = np.sort(p[y == 1])
    lowest = float(positives[min(int(len(positives) * (1 - target) + 1e-9), len(positives) - 1)])
    scale = 10 ** max(3, 2 - math.floor(math.log10(max(lowest, 1e-12))))
    return float(math.floor(lowest * scale) / scale)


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
