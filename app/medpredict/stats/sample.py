"""Risks and outcomes, with the study's design. Every statistic is a function of a `Sample`.

Each figure is a weighted mean, or a smooth function of such means. Its *influence values* say how
much each row moves it, and their sum approximates its error. So its variance is the sum of their
squares, once each patient's values are added together (the cluster-robust sandwich estimator).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints, stop_if_cancelled
from medpredict.ml.solvers import logit
from medpredict.stats.censoring import Censoring
from medpredict.stats.intervals import Interval, normal, small_sample_factor

T = TypeVar("T")


class Mean(NamedTuple):
    value: float
    influence: Floats  # [n]


class CaseControl(NamedTuple):
    """The design of a study that fixed its numbers of cases and controls."""

    weights: Floats  # of a control and of a case
    rows: Floats  # the number in each class
    shares: Floats  # [2, patients]: each patient's share of all the rows of each class


@dataclass(frozen=True, eq=False)
class Sample:
    risk: Floats
    outcome: Ints  # 1 for a case, and 0 otherwise
    weight: Floats  # sampling or censoring weights; only their ratios matter
    patient: Ints  # a number from 0, which one patient's rows share
    has_repeats: bool = False  # whether any patient of the study has several rows
    case_control: CaseControl | None = None  # a subset keeps that of the whole study
    in_points: bool = False  # whether `risk` is only a score, which ranks but is no probability
    censoring: Censoring | None = None  # if follow-up may end before the horizon

    @classmethod
    def of(
        cls,
        risk: Floats,
        outcome: Ints,
        patient: Ints | None = None,
        prevalence: float | None = None,
        in_points: bool = False,
    ) -> Self:
        """A `prevalence` marks a case-control sample, and weights it to that prevalence."""
        patient = np.arange(len(outcome)) if patient is None else patient
        has_repeats = bool(np.bincount(patient).max() > 1)
        weight, design = np.ones(len(outcome)), None
        if prevalence is not None:
            rows = np.array([np.bincount(patient, outcome == label) for label in (0, 1)])
            sizes = rows.sum(axis=1)
            design = CaseControl(class_weights(outcome, prevalence), sizes, rows / sizes[:, None])
            weight = design.weights[outcome]
        return cls(risk, outcome, weight, patient, has_repeats, design, in_points)

    def __len__(self) -> int:
        return len(self.outcome)

    def censored(self, censoring: Censoring | None) -> Self:
        if censoring is None:
            return self
        return replace(self, censoring=censoring, weight=censoring.weights)

    @property
    def at_entry(self) -> Self:
        """All rows without censoring weights, for what needs no outcome, such as the mean risk."""
        return replace(self, censoring=None, weight=np.ones(len(self))) if self.censoring else self

    def where(self, rows: Bools | Ints) -> Self:
        stop_if_cancelled()  # an evaluation may judge thousands of groups
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows  # Indices are faster to reuse.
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
        """Whether enough patients were followed to the horizon."""
        return not self.censoring or self.censoring.is_followed

    @property
    def judgeable(self) -> Self:
        """If too few were followed to weight them, censored rows count as non-cases."""
        return self if self.can_be_judged else self.at_entry

    @cached_property
    def observed_rate(self) -> float:
        return self.average(self.outcome)

    @cached_property
    def mean_risk(self) -> float:
        return self.at_entry.average(self.risk)

    @cached_property
    def is_known(self) -> Bools:
        """Which rows have a known outcome. A censored row has the outcome 0, and no weight."""
        return self.weight > 0

    def with_risk(self, risk: Floats) -> Self:
        return replace(self, risk=risk)

    def as_drawn(self) -> Self:
        """Drop the case-control weights, and rescale the risks to the sample's own odds."""
        if not self.case_control:
            return self
        control_weight, case_weight = self.case_control.weights
        as_control, as_case = (1 - self.risk) / control_weight, self.risk / case_weight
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
    def order(self) -> Ints:
        """The rows in ascending order of risk."""
        return self.risk.argsort()

    @cached_property
    def sorted_risk(self) -> Floats:
        return self.risk[self.order]

    @cached_property
    def ranking(self) -> tuple[Floats, Ints]:
        """The distinct risks in ascending order, and each row's index among them."""
        is_new = np.diff(self.sorted_risk, prepend=-np.inf) > 0
        rank = np.empty_like(self.order)
        rank[self.order] = is_new.cumsum() - 1
        return self.sorted_risk[is_new], rank

    @cached_property
    def weight_below(self) -> Floats:
        """The weight of the non-cases and of the cases below each distinct risk, then in all."""
        _, rank = self.ranking
        classes = ~self.is_case, self.is_case
        at_rank = [np.bincount(rank + 1, self.weight * rows) for rows in classes]
        return np.cumsum(at_rank, axis=1)

    @cached_property
    def patients(self) -> int:
        return len(np.unique(self.patient) if self.has_repeats else self)

    @cached_property
    def patients_by_class(self) -> tuple[int, int]:
        """The numbers of patients who have a non-case row, and who have a case row."""
        return self.count_patients(self.is_known & ~self.is_case), self.count_patients(self.is_case)

    @property
    def events(self) -> int:
        """The number of patients in the rarer class, which limits the precision."""
        return min(self.patients_by_class)

    def describe(self) -> str:
        repeats = f" of {self.patients:,} patients" if self.patients < len(self) else ""
        return f"{len(self):,} rows{repeats}"

    def count_patients(self, rows: Bools | Ints) -> int:
        """The number of patients in some rows, which are given as a mask or as indices."""
        if self.has_repeats:
            return len(np.unique(self.patient[rows]))
        return int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.is_case.any() and (self.is_known & ~self.is_case).any())

    @cached_property
    def is_simple(self) -> bool:
        """Whether the rows are independent and of equal weight, as textbook intervals assume."""
        return not self.has_repeats and not self.case_control and not np.ptp(self.weight)

    def average(self, values: Floats | Ints | Bools, among: Bools | None = None) -> float:
        """The weighted mean, of all rows or of those `among` them. It is NaN if there are none."""
        weight = self._weight_of(among)
        total = weight.sum()
        return float(weight @ values / total) if total else math.nan

    def mean(self, values: Floats | Ints | Bools, among: Bools | None = None) -> Mean:
        """The weighted mean, with its influence values."""
        value = self.average(values, among)
        weight = self._weight_of(among)
        rows = np.count_nonzero(weight)
        if rows < 2:  # One value has no variance, so assume the largest that a share can have.
            return Mean(value, np.where(weight > 0, 0.5, 0.0))
        scale = math.sqrt(rows / (rows - 1)) / weight.sum()  # with Bessel's correction
        influence: Floats = np.subtract(values, value) * weight * scale
        return Mean(value, self.adjusted(influence))

    def adjusted(self, influence: Floats) -> Floats:
        return self.censoring.adjusted(influence) if self.censoring else influence

    def covariance(self, influence: Floats) -> Floats:
        """The covariance matrix of k figures, from their influence values [k, n]."""
        if not self.is_simple:
            influence = self._by_patient(influence)
            influence = influence * small_sample_factor(influence)[:, None]
        return influence @ influence.T

    def variance(self, influence: Floats) -> float:
        return float(self.covariance(influence[None])[0, 0])

    def interval(self, mean: Mean, low: float = -math.inf, high: float = math.inf) -> Interval:
        return normal(mean.value, self.variance(mean.influence), low, high)

    def _by_patient(self, influence: Floats) -> Floats:
        """Add up the influence values of each patient's rows."""
        if not self.case_control:
            return np.array([np.bincount(self._renumbered, row) for row in influence])
        # The size of each class was fixed, so only the spread within it adds to the error.
        shares = self.case_control.shares
        totals = np.array([np.bincount(self.patient, row, shares.shape[1]) for row in influence])
        by_class = influence @ np.column_stack([~self.is_case, self.is_case])
        centred: Floats = totals - by_class @ shares
        return centred

    @cached_property
    def _renumbered(self) -> Ints:
        return np.unique(self.patient, return_inverse=True)[1]

    def _weight_of(self, rows: Bools | None) -> Floats:
        return self.weight if rows is None else np.multiply(self.weight, rows)


def once_per_sample(statistic: Callable[[Sample], T]) -> Callable[[Sample], T]:
    """Cache a costly statistic for as long as its sample exists."""
    results = WeakKeyDictionary[Sample, T]()

    @wraps(statistic)
    def cached(sample: Sample) -> T:
        if sample not in results:
            results[sample] = statistic(sample)
        return results[sample]

    return cached


def class_weights(outcome: Ints, prevalence: float) -> Floats:
    """The weights of a control and of a case that give these rows this prevalence."""
    rate = float(outcome.mean())
    return np.array([(1 - prevalence) / (1 - rate), prevalence / rate])


def representative_rows(outcome: Ints, prevalence: float | None) -> Bools:
    """Downsample one class to this prevalence, for methods that cannot take weights."""
    if prevalence is None:
        return np.ones(len(outcome), np.bool_)
    weights = class_weights(outcome, prevalence)
    chance: Floats = (weights / weights.max())[outcome]
    return np.random.default_rng(0).random(len(outcome)) < chance
