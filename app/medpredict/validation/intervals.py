"""A value with its 95% confidence interval."""

import math
from typing import NamedTuple

from typing_extensions import TypedDict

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
