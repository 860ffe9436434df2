"""Weights for follow-up that ended early: the inverse of the chance of still being followed.

Those who left get no weight, and those who stayed stand in for them. The weighted share of cases is
then the Aalen-Johansen estimate, which without competing events is Kaplan and Meier's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints

FEWEST_FOLLOWED = 5  # to the horizon

_SURELY_RELATED = 3.3  # standard errors
_STRATA = 5
_ROWS_A_STRATUM = 50


class _Leaving(NamedTuple):
    """The course of leaving in one stratum. At a tie, an event comes first."""

    rows: Ints
    step: Ints  # of each row, among the distinct times
    leaving: Floats  # at each step
    staying: Floats  # beyond each step

    @property
    def hazard(self) -> Floats:
        return self.leaving / np.maximum(self.leaving + self.staying, 1)


@dataclass(frozen=True, eq=False)
class Censoring:
    time: Floats  # until the outcome was known, or the patient left; at most the horizon
    has_left: Bools  # before the outcome was known
    stratum: Ints  # within which leaving is taken to say nothing of the outcome

    def where(self, rows: Bools | Ints) -> "Censoring":
        """A part has weights of its own, since its patients may have left at another rate."""
        part = Censoring(self.time[rows], self.has_left[rows], self.stratum[rows])
        return part if part.is_followed else replace(part, stratum=np.zeros_like(part.stratum))

    def by_risk(self, risk: Floats) -> Self:
        """With strata of risk, if patients surely leave at a rate that depends on theirs."""
        if abs(self._trend(risk)) < _SURELY_RELATED:
            return self
        for strata in range(min(_STRATA, len(risk) // _ROWS_A_STRATUM), 1, -1):
            edges = np.quantile(risk, np.arange(1, strata) / strata)
            divided = replace(self, stratum=edges.searchsorted(risk))
            if divided.is_followed:
                return divided
        return self

    @cached_property
    def weights(self) -> Floats:
        weights = np.zeros(len(self.time))
        for curve in self._curves:
            followed = np.append(1, np.cumprod(1 - curve.hazard)[:-1])
            weights[curve.rows] = ~self.has_left[curve.rows] / followed[curve.step]
        return weights

    @cached_property
    def is_followed(self) -> bool:
        """Whether enough patients stayed to stand in for the others."""
        for curve in self._curves:
            weights, rows = self.weights[curve.rows], len(curve.rows)
            if weights.sum() < rows - 1e-6 * rows or weights.max() > max(rows / FEWEST_FOLLOWED, 2):
                return False
        return True

    def adjusted(self, influence: Floats) -> Floats:
        """Influence values that allow for the weights having been estimated (Robins, 1992)."""
        adjusted = influence.copy()
        for curve in self._curves:
            step, has_left = curve.step, self.has_left[curve.rows]
            at_step = np.bincount(step, influence[curve.rows])
            expected = (at_step.sum() - at_step.cumsum()) / np.maximum(curve.staying, 1)
            earlier = np.append(0, np.cumsum(expected * curve.hazard))
            adjusted[curve.rows] += has_left * expected[step] - earlier[step + has_left]
        return adjusted

    @cached_property
    def _curves(self) -> list[_Leaving]:
        curves = []
        for rows in (np.flatnonzero(self.stratum == each) for each in np.unique(self.stratum)):
            step = np.unique(self.time[rows], return_inverse=True)[1]
            staying = len(rows) - np.bincount(step).cumsum()
            leaving = np.bincount(step, self.has_left[rows]).astype(np.float64)
            curves.append(_Leaving(rows, step, leaving, staying.astype(np.float64)))
        return curves

    def _trend(self, risk: Floats) -> float:
        """The log-rank test for a trend in leaving with the risk's rank, in standard errors."""
        rank = np.sort(risk).searchsorted(risk) / len(risk)
        [curve] = self._curves
        cumulative = np.append(0, curve.hazard.cumsum())
        expected = cumulative[curve.step + self.has_left]
        centred = rank - np.average(rank, weights=expected + 1e-300)
        return float(centred @ (self.has_left - expected) / np.sqrt(centred**2 @ expected + 1e-300))
