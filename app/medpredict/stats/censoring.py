"""Inverse probability of censoring weights (IPCW), for follow-up that ended early.

A censored row gets no weight. Every other row is weighted by the inverse of the Kaplan-Meier
probability of being uncensored at its time. The weighted share of cases is then the Aalen-Johansen
estimate, which is the Kaplan-Meier estimate if there are no competing events.

This assumes that, within a stratum, censoring is independent of the outcome.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints

FEWEST_FOLLOWED = 5  # patients who must be followed to the horizon

_SIGNIFICANT_TREND = 3.3  # standard errors
_MOST_STRATA = 5
_FEWEST_ROWS_IN_A_STRATUM = 50


class _KaplanMeier(NamedTuple):
    """The censoring distribution of one stratum. At a tied time, events come before censoring."""

    rows: Ints
    step: Ints  # the index of each row's time among the distinct times
    hazard: Floats  # of censoring, at each step
    remaining: Ints  # the number of rows that are followed beyond each step


@dataclass(frozen=True, eq=False)
class Censoring:
    time: Floats  # until the outcome was known or follow-up ended; at most the horizon
    is_censored: Bools
    stratum: Ints

    def where(self, rows: Bools | Ints) -> Self:
        """A subset gets its own weights, since it may be censored at another rate."""
        part = type(self)(self.time[rows], self.is_censored[rows], self.stratum[rows])
        return part if part.is_followed else replace(part, stratum=np.zeros_like(part.stratum))

    def by_risk(self, risk: Floats) -> Self:
        """Stratify by quantiles of risk, if censoring depends significantly on the risk."""
        if abs(self._trend(risk)) < _SIGNIFICANT_TREND:
            return self
        most = min(_MOST_STRATA, len(risk) // _FEWEST_ROWS_IN_A_STRATUM)
        for strata in range(most, 1, -1):
            edges = np.quantile(risk, np.arange(1, strata) / strata)
            stratified = replace(self, stratum=edges.searchsorted(risk))
            if stratified.is_followed:
                return stratified
        return self

    @cached_property
    def weights(self) -> Floats:
        weights = np.zeros(len(self.time))
        for rows, step, hazard, _ in self._curves:
            uncensored_before = np.cumprod(np.append(1, 1 - hazard))
            weights[rows] = ~self.is_censored[rows] / uncensored_before[step]
        return weights

    @cached_property
    def is_followed(self) -> bool:
        """Whether enough patients of each stratum were followed to the horizon to weight them."""
        for rows, *_ in self._curves:
            weights = self.weights[rows]
            nobody_remains = weights.mean() < 1 - 1e-6
            heaviest_allowed = max(len(rows) / FEWEST_FOLLOWED, 2)
            if nobody_remains or weights.max() > heaviest_allowed:
                return False
        return True

    def adjusted(self, influence: Floats) -> Floats:
        """Correct influence values for the weights being estimated (Robins and Rotnitzky, 1992)."""
        adjusted = influence.copy()
        for rows, step, hazard, remaining in self._curves:
            is_censored = self.is_censored[rows]
            at_step = np.bincount(step, influence[rows])
            mean_of_remaining = (at_step.sum() - at_step.cumsum()) / np.maximum(remaining, 1)
            compensator = np.append(0, np.cumsum(mean_of_remaining * hazard))
            adjusted[rows] += (
                is_censored * mean_of_remaining[step] - compensator[step + is_censored]
            )
        return adjusted

    @cached_property
    def _curves(self) -> list[_KaplanMeier]:
        curves = []
        for stratum in np.unique(self.stratum):
            rows = np.flatnonzero(self.stratum == stratum)
            _, step = np.unique(self.time[rows], return_inverse=True)
            remaining = len(rows) - np.bincount(step).cumsum()
            censored = np.bincount(step, self.is_censored[rows])
            hazard = censored / np.maximum(censored + remaining, 1)
            curves.append(_KaplanMeier(rows, step, hazard, remaining))
        return curves

    def _trend(self, risk: Floats) -> float:
        """The z statistic of the log-rank test for a trend in censoring with the risk's rank."""
        rank = np.sort(risk).searchsorted(risk) / len(risk)
        [curve] = self._curves
        cumulative_hazard = np.append(0, curve.hazard.cumsum())
        expected = cumulative_hazard[curve.step + self.is_censored]
        centred = rank - np.average(rank, weights=expected + 1e-300)
        variance = centred**2 @ expected + 1e-300
        return float(centred @ (self.is_censored - expected) / np.sqrt(variance))
