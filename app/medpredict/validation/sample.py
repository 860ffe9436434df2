"""Risks and outcomes, and how their rows were drawn. It is all that validation sees.

Each figure is a weighted mean, or a smooth function of such means. Its *influence values* say how
much each row moves it, and they add up to about its error. Their squares therefore give its
variance, after the values of one patient's rows are added together.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.solvers import logit


class Mean(NamedTuple):
    value: float
    influence: Floats  # [n]


@dataclass(frozen=True, eq=False)
class Sample:
    risk: Floats
    outcome: Ints  # 1 for a case, and 0 otherwise
    weight: Floats  # how many people each row stands for; only the ratios matter
    patient: Ints  # a number from 0, which one patient's rows share

    @classmethod
    def of(cls, risk: Floats, outcome: Ints, patient: Ints | None = None) -> Self:
        """Rows of equal weight. By default, each is a patient of its own."""
        rows = len(outcome)
        return cls(risk, outcome, np.ones(rows), np.arange(rows) if patient is None else patient)

    def __len__(self) -> int:
        return len(self.outcome)

    def where(self, rows: Bools | Ints) -> Self:
        return replace(
            self,
            risk=self.risk[rows],
            outcome=self.outcome[rows],
            weight=self.weight[rows],
            patient=self.patient[rows],
        )

    def with_risk(self, risk: Floats) -> Self:
        return replace(self, risk=risk)

    @cached_property
    def is_case(self) -> Bools:
        return np.equal(self.outcome, 1)

    @cached_property
    def log_odds(self) -> Floats:
        return logit(self.risk, floor=1e-15)

    @cached_property
    def patients(self) -> int:
        return int(np.count_nonzero(np.bincount(self.patient)))

    @property
    def has_both_classes(self) -> bool:
        return bool(self.is_case.any() and not self.is_case.all())

    @cached_property
    def is_simple(self) -> bool:
        """Whether the rows are independent and of equal weight, as textbook intervals assume."""
        return self.patients == len(self) and not np.ptp(self.weight)

    def average(self, values: Floats | Ints | Bools, among: Bools | None = None) -> float:
        """The weighted mean, of all rows or of those `among` them. It is NaN if there are none."""
        weight = self._weight_of(among)
        total = weight.sum()
        return float(weight @ values / total) if total else math.nan

    def mean(self, values: Floats | Ints | Bools, among: Bools | None = None) -> Mean:
        """The same, with its influence values."""
        value = self.average(values, among)
        weight = self._weight_of(among)
        rows = np.count_nonzero(weight)
        if rows < 2:  # One value shows no spread, so it gets the widest that a share can have.
            return Mean(value, np.where(weight > 0, 0.5, 0.0))
        scale = math.sqrt(rows / (rows - 1)) / weight.sum()  # with Bessel's correction
        deviations: Floats = np.subtract(values, value)
        return Mean(value, deviations * weight * scale)

    def covariance(self, influence: Floats) -> Floats:
        """Of k figures, from their influence values [k, n]."""
        if self.patients < len(self):
            influence = np.array([np.bincount(self.patient, values) for values in influence])
        return influence @ influence.T

    def variance(self, influence: Floats) -> float:
        return float(self.covariance(influence[None])[0, 0])

    def _weight_of(self, rows: Bools | None) -> Floats:
        return self.weight if rows is None else np.multiply(self.weight, rows)
