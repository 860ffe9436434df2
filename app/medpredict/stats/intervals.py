"""A value with its 95% confidence interval."""

import math
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Floats

Z = 1.959963984540054


class Figure(TypedDict):
    """A measured value with its 95% confidence interval. All are null if the rows cannot tell."""

    value: float | None
    low: float | None
    high: float | None


class Interval(NamedTuple):
    """The same while it is being computed: not rounded, and NaN if the rows cannot tell."""

    value: float
    low: float
    high: float

    def __format__(self, style: str) -> str:
        """As a sentence gives it, by default with two decimals."""
        value, low, high = (format(number, style or ".2f") for number in self)
        return f"{value}, 95% interval {low} to {high}"

    @property
    def standard_error(self) -> float:
        return (self.high - self.low) / (2 * Z)

    def as_figure(self) -> Figure:
        return {"value": rounded(self.value), "low": rounded(self.low), "high": rounded(self.high)}


UNKNOWN = Interval(math.nan, math.nan, math.nan)


def rounded(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None


def normal(
    value: float, variance: float, low: float = -math.inf, high: float = math.inf
) -> Interval:
    """A normal interval, cut off at `low` and `high`."""
    half = Z * math.sqrt(variance)
    return Interval(value, max(value - half, low), min(value + half, high))


def wilson(share: float, rows: float) -> Interval:
    """Wilson's interval for a share of so many independent rows."""
    shrink = 1 + Z**2 / rows
    centre = (share + Z**2 / (2 * rows)) / shrink
    half = Z * math.sqrt(share * (1 - share) / rows + Z**2 / (4 * rows**2)) / shrink
    return Interval(share, max(centre - half, 0.0), min(centre + half, 1.0))


def widening(influence: Floats) -> Floats:
    """The factor on each figure's standard error, from its influence values [k, patients].

    A variance that rests on a few patients, or on a few heavy ones, is itself uncertain. This is
    Bessel's correction and Student's t over Z, at Satterthwaite's degrees of freedom.
    """
    squares = np.square(influence)
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    patients = influence.shape[1]
    per_freedom = np.maximum(np.square(shares).sum(axis=1) - 1 / patients, 0) / 2
    bessel = math.sqrt(patients / max(patients - 1, 1))
    t_over_z: Floats = 1 + 1.21 * per_freedom + 1.44 * per_freedom**2  # the series of Student's t
    return bessel * t_over_z
