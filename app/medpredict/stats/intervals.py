"""A value with its 95% confidence interval."""

import math
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Floats

Z = 1.959963984540054  # the 97.5th percentile of the standard normal distribution


class Figure(TypedDict):
    """A measured value with its 95% confidence interval. All are null if it is undefined."""

    value: float | None
    low: float | None
    high: float | None


class Interval(NamedTuple):
    """A `Figure` during computation: not rounded, and NaN if it is undefined."""

    value: float
    low: float
    high: float

    def __format__(self, style: str) -> str:
        """Write it for use in a sentence, by default with two decimals."""
        value, low, high = (format(number, style or ".2f") for number in self)
        return f"{value}, 95% interval {low} to {high}"

    @property
    def standard_error(self) -> float:
        """The standard error that a normal interval of this width would have."""
        return (self.high - self.low) / (2 * Z)

    def as_figure(self) -> Figure:
        return {"value": rounded(self.value), "low": rounded(self.low), "high": rounded(self.high)}


UNKNOWN = Interval(math.nan, math.nan, math.nan)


def rounded(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None


def normal(
    value: float, variance: float, low: float = -math.inf, high: float = math.inf
) -> Interval:
    """The normal (Wald) interval, clipped to `low` and `high`."""
    half_width = Z * math.sqrt(variance)
    return Interval(value, max(value - half_width, low), min(value + half_width, high))


def wilson(share: float, rows: float) -> Interval:
    """Wilson's score interval (1927) for a proportion of this many independent rows."""
    denominator = 1 + Z**2 / rows
    centre = (share + Z**2 / (2 * rows)) / denominator
    variance = share * (1 - share) / rows + (Z / (2 * rows)) ** 2
    half_width = Z * math.sqrt(variance) / denominator
    return Interval(share, max(centre - half_width, 0.0), min(centre + half_width, 1.0))


def small_sample_factor(influence: Floats) -> Floats:
    """The factor on each figure's standard error, from its influence values.

    `influence` is shaped [figures, patients], and says how much each patient moves each figure.

    A variance that rests on a few patients, or on a few heavily weighted ones, is itself uncertain.
    So this applies Bessel's correction, and replaces Z by Student's t at Satterthwaite's (1946)
    degrees of freedom.
    """
    patients = influence.shape[1]
    squares = np.square(influence)
    # Each patient's share of the variance. Equal shares have a concentration of 0.
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    concentration = np.square(shares).sum(axis=1) - 1 / patients
    inverse_df = np.maximum(concentration, 0) / 2
    # The Cornish-Fisher expansion of t's 97.5th percentile in 1/df, divided by Z.
    t_over_z: Floats = 1 + 1.21 * inverse_df + 1.44 * inverse_df**2
    bessel = math.sqrt(patients / max(patients - 1, 1))
    return bessel * t_over_z
