"""Risks and outcomes, and how their rows were drawn. It is all that `stats` sees.

Each figure is a weighted mean, or a smooth function of such means. Its *influence values* say how
much each row moves it, and they add up to about its error. Their squares therefore give its
variance, after the values of one patient's rows are added together.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from medpredict.errors import percent
from medpredict.ml.arrays import Bools, Floats, Ints, stop_if_cancelled
from medpredict.ml.solvers import logit
from medpredict.stats.censoring import Censoring
from medpredict.stats.intervals import Interval, normal, widening


class Mean(NamedTuple):
    value: float
    influence: Floats  # [n]


class Quotas(NamedTuple):
    """How a study was drawn that fixed its numbers of cases and controls."""

    weights: Floats  # of a control and of a case
    rows: Floats  # in each class
    shares: Floats  # [2, patients]: each patient's share of all the rows of each class


@dataclass(frozen=True, eq=False)
class Sample:
    risk: Floats
    outcome: Ints  # 1 for a case, and 0 otherwise
    weight: Floats  # how many people each row stands for; only the ratios matter
    patient: Ints  # a number from 0, which one patient's rows share
    has_repeats: bool = False  # whether any patient of the study has several rows
    quotas: Quotas | None = None  # of the whole study, also in a part of it
    in_points: bool = False  # whether `risk` is only a score, which ranks but is no probability
    censoring: Censoring | None = None  # if some patients left before their outcome was known

    @classmethod
    def of(
        cls,
        risk: Floats,
        outcome: Ints,
        patient: Ints | None = None,
        prevalence: float | None = None,
        in_points: bool = False,
    ) -> Self:
        """With a `prevalence`, the rows were drawn by outcome from a population that has it."""
        patient = np.arange(len(outcome)) if patient is None else patient
        has_repeats = bool(np.bincount(patient).max() > 1)
        if prevalence is None:
            return cls(risk, outcome, np.ones(len(outcome)), patient, has_repeats, None, in_points)
        rows = np.array([np.bincount(patient, outcome == label) for label in (0, 1)])
        sizes = rows.sum(axis=1)
        quotas = Quotas(class_weights(outcome, prevalence), sizes, rows / sizes[:, None])
        return cls(risk, outcome, quotas.weights[outcome], patient, has_repeats, quotas, in_points)

    def __len__(self) -> int:
        return len(self.outcome)

    def censored(self, censoring: Censoring | None) -> Self:
        if censoring is None:
            return self
        return replace(self, censoring=censoring, weight=censoring.weights)

    @cached_property
    def at_entry(self) -> "Sample":
        """With the patients who left, for what needs no outcome, such as the mean risk."""
        return replace(self, censoring=None, weight=np.ones(len(self))) if self.censoring else self

    def where(self, rows: Bools | Ints) -> Self:
        stop_if_cancelled()  # an evaluation may judge thousands of groups
        part = replace(
            self,
            risk=self.risk[rows],
            outcome=self.outcome[rows],
            weight=self.weight[rows],
            patient=self.patient[rows],
        )
        return part.censored(self.censoring and self.censoring.where(rows))

    @property
    def can_be_judged(self) -> bool:
        return not self.censoring or self.censoring.is_followed

    @property
    def judgeable(self) -> "Sample":
        """If too few stayed to stand in for the others, it has only the cases that were seen."""
        return self if self.can_be_judged else self.at_entry

    @property
    def mean_risk(self) -> float:
        return self.at_entry.average(self.risk)

    @cached_property
    def is_known(self) -> Bools:
        """Whether each row's outcome is. One that is not has the outcome 0, and no weight."""
        return self.weight > 0

    def with_risk(self, risk: Floats) -> Self:
        return replace(self, risk=risk)

    def as_drawn(self) -> Self:
        """Without weights for the prevalence, and with the risks that rows so drawn would have."""
        if not self.quotas:
            return self
        as_control, as_case = np.array([1 - self.risk, self.risk]) / self.quotas.weights[:, None]
        return replace(self, risk=as_case / (as_case + as_control), weight=np.ones(len(self)))

    @cached_property
    def is_case(self) -> Bools:
        return np.equal(self.outcome, 1)

    @cached_property
    def is_certain(self) -> Bools:
        """A risk of exactly 0 or 1 has no log-odds."""
        return (self.risk == 0) | (self.risk == 1)  # type: ignore[no-any-return]

    @cached_property
    def log_odds(self) -> Floats:
        return logit(self.risk, floor=1e-15)

    @cached_property
    def patients(self) -> int:
        return self.count_patients(slice(None))

    @cached_property
    def patients_by_class(self) -> tuple[int, int]:
        """Those with a row that is not a case, and those with one that is."""
        return self.count_patients(self.is_known & ~self.is_case), self.count_patients(self.is_case)

    def describe(self) -> str:
        repeats = f" of {self.patients:,} patients" if self.patients < len(self) else ""
        return f"{len(self):,} rows{repeats}"

    def describe_share(self, share: float) -> str:
        """A share of these rows, with what it is a share of."""
        whole = self.describe() if self.patients < len(self) else f"{len(self):,} patients"
        weighted = " (weighted)" if self.quotas or (self.censoring and self.can_be_judged) else ""
        return f"{percent(share)}{weighted} of {whole}"

    def count_patients(self, rows: Bools | Ints | slice) -> int:
        patient = self.patient[rows]
        return len(np.unique(patient) if self.has_repeats else patient)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.is_case.any() and not self.is_case[self.is_known].all())

    @cached_property
    def is_simple(self) -> bool:
        """Whether the rows are independent and of equal weight, as textbook intervals assume."""
        return not self.has_repeats and not self.quotas and not np.ptp(self.weight)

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
        return Mean(value, self.adjusted(deviations * weight * scale))

    def adjusted(self, influence: Floats) -> Floats:
        return self.censoring.adjusted(influence) if self.censoring else influence

    def covariance(self, influence: Floats) -> Floats:
        """Of k figures, from their influence values [k, n]."""
        if not self.is_simple:
            influence = self._by_patient(influence)
            influence = influence * widening(influence)[:, None]
        return influence @ influence.T

    def variance(self, influence: Floats) -> float:
        return float(self.covariance(influence[None])[0, 0])

    def interval(self, mean: Mean, low: float = -math.inf, high: float = math.inf) -> Interval:
        return normal(mean.value, self.variance(mean.influence), low, high)

    def _by_patient(self, influence: Floats) -> Floats:
        if not self.quotas:
            return np.array([np.bincount(self._renumbered, row) for row in influence])
        # The size of each class was fixed, so only the spread within it adds to the error.
        shares = self.quotas.shares
        totals = np.array([np.bincount(self.patient, row, shares.shape[1]) for row in influence])
        by_class = influence @ np.column_stack([~self.is_case, self.is_case])
        centred: Floats = totals - by_class @ shares
        return centred

    @cached_property
    def _renumbered(self) -> Ints:
        return np.unique(self.patient, return_inverse=True)[1]

    def _weight_of(self, rows: Bools | None) -> Floats:
        return self.weight if rows is None else np.multiply(self.weight, rows)


def class_weights(outcome: Ints, prevalence: float) -> Floats:
    """The weights of a control and of a case that give these rows this prevalence."""
    rate = float(outcome.mean())
    return np.array([(1 - prevalence) / (1 - rate), prevalence / rate])


def representative_rows(outcome: Ints, prevalence: float | None) -> Bools:
    """As many of the rows as can have this prevalence, for what cannot take weights."""
    if prevalence is None:
        return np.ones(len(outcome), np.bool_)
    weights = class_weights(outcome, prevalence)
    chance: Floats = (weights / weights.max())[outcome]
    return np.random.default_rng(0).random(len(outcome)) < chance
