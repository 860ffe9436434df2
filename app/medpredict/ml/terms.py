"""What the two logistic regressions share: log-odds that are a sum of one term for each feature.

    log-odds = intercept + term[1](x[1]) + ... + term[d](x[d])

This is a generalised additive model (Hastie and Tibshirani, 1990). A number's term is piecewise
linear, a category's term is the effect of its level, and a missing value's term is a constant.
The terms are centred in training, so they also serve as an exact explanation.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from medpredict.errors import LimitError
from medpredict.ml.arrays import Floats, level_values, map_blocks, rows_in_cache
from medpredict.ml.estimator import Column, Unit, neutral_features
from medpredict.ml.solvers import NO_CONVERGENCE, ConvergenceError, shift_to_mean, sigmoid

LOG_OFFSET = 0.1  # This share of the mean is added before a log, so that 0 is not an outlier.
IMPORTANCE_ROWS = 20_000  # This many rows are enough to measure the spread of a term.

_MOST_COEFFICIENTS, _MOST_VALUES = 2500, 250_000_000
_MOST_ROUNDS = 200
_TOLERANCE = 0.01  # in log-odds


class SumOfTerms(ABC):
    """Scores and explains such a model. A subclass says what the linear segments are."""

    explanation_unit: ClassVar[Unit] = "log_odds"
    missing_value_rule: ClassVar[str] = (
        "Nothing is imputed: a missing value contributes a fixed amount, which leaves the mean "
        "risk as it is."
    )

    centre: Floats  # [d], subtracted from each number's term
    level_effects: list[Floats]  # for each feature; empty for a number
    if_missing: Floats  # [d], the term of a missing value
    intercept: float

    @abstractmethod
    def segments(self, columns: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield each segment's slopes [d], and the values [d, n] that they multiply.

        `columns` is X transposed. The values are in C order, and are finite even where X is NaN.
        """

    def predict(self, X: Floats) -> Floats:
        return sigmoid(self.log_odds(X))

    def log_odds(self, X: Floats) -> Floats:
        return map_blocks(self._sum_terms, X, rows_in_cache(X))

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The intercept, and each feature's term, [n, d]."""
        return self.intercept, np.where(np.isnan(X), self.if_missing, self._terms(X))

    def neutral_missing_terms(
        self, X: Floats, columns: Sequence[Column], mean_risk: float
    ) -> tuple[Floats, float]:
        """Return `if_missing` with terms for neutral missing values, and the matching intercept.

        Such a term is chosen so that withholding the feature keeps the mean risk of the rows that
        have it. It is not 0, because the risk at the mean log-odds is not the mean of the risks.
        The terms move the rows that lack values, so the intercept is refitted to `mean_risk` with
        them as an offset. Each depends on the other, so a Newton step for the terms alternates with
        that refit.

        The slopes must stay fixed. If refitted, they steepen to undo the offset wherever healthy
        patients lack values. That raises the terms again, without limit.
        """
        neutral = neutral_features(columns)
        if not neutral:
            return self.if_missing, self.intercept
        if_missing, intercept = self.if_missing.copy(), self.intercept
        log_odds = self.log_odds(X)
        terms = map_blocks(self._terms, X, rows_in_cache(X)).T[neutral]
        is_missing = np.isnan(X.T[neutral]).astype(np.float64)
        is_known = 1 - is_missing
        for _ in range(_MOST_ROUNDS):
            risk_if_withheld = sigmoid(log_odds - terms + if_missing[neutral, None])
            shortfall = np.vecdot(is_known, sigmoid(log_odds) - risk_if_withheld)
            slope = np.vecdot(is_known, risk_if_withheld * (1 - risk_if_withheld))
            steps = np.clip(shortfall / np.maximum(slope, 1e-12), -1, 1)
            if_missing[neutral] += steps
            log_odds += steps @ is_missing

            shift = shift_to_mean(log_odds, mean_risk)
            intercept += shift
            log_odds += shift
            if np.abs([shift, *steps]).max() < _TOLERANCE:
                return if_missing, intercept
        raise ConvergenceError(NO_CONVERGENCE)

    def _terms(self, X: Floats) -> Floats:
        """Each feature's term, [n, d]. It is meaningless where the value is missing."""
        columns = X.T
        terms = np.zeros(columns.shape) - self.centre[:, None]
        for slopes, values in self.segments(columns):
            terms += slopes[:, None] * values
        for f, effects in self._level_tables.items():
            terms[f] += level_values(effects, columns[f])
        return terms.T

    def _sum_terms(self, X: Floats) -> Floats:
        """The sum of what `explain` returns, found more quickly by not storing each term."""
        columns, total = X.T, self._constant
        for slopes, values in self.segments(columns):
            total = total + _weighted_sum(slopes, values)
        for f, effects in self._level_tables.items():
            total += level_values(effects, columns[f])
        is_missing = np.isnan(columns)
        if np.count_nonzero(is_missing):
            indicators = is_missing.astype(np.float64, order="C")
            total += _weighted_sum(self._missing_corrections, indicators)
        return total

    @cached_property
    def _constant(self) -> Floats:
        return np.array(self.intercept - self.centre.sum())

    @cached_property
    def _missing_corrections(self) -> Floats:
        """What must be added to the term that `_terms` gives a missing value."""
        all_missing = np.full((1, len(self.centre)), np.nan)
        [terms] = self._terms(all_missing)
        corrections: Floats = self.if_missing - terms
        return corrections

    @cached_property
    def _level_tables(self) -> dict[int, Floats]:
        return {f: np.append(each, 0) for f, each in enumerate(self.level_effects) if len(each)}


def _weighted_sum(weights: Floats, values: Floats) -> Floats:
    """`weights @ values`, added in the features' order, so a row gets the same bits in any batch.

    BLAS does not keep to one order. Nor does `einsum` for a single row, which is therefore doubled.
    """
    n = values.shape[1]
    if n == 1:
        values = values.repeat(2, axis=1)
    total: Floats = np.einsum("f,fn->n", weights, values)
    return total[:n]


def centred_indicators(values: Floats, levels: int) -> tuple[Floats, Floats]:
    """One-hot encode a category as centred columns, [n, levels], which are 0 for a missing value.

    It also returns each level's share of the known values.
    """
    is_level = values[:, None] == np.arange(levels)
    shares = is_level.sum(axis=0) / max(is_level.sum(), 1)
    is_known = ~np.isnan(values[:, None])
    return (is_level - shares) * is_known, shares


def check_design_size(rows: int, coefficients: int) -> None:
    if coefficients > _MOST_COEFFICIENTS or rows * coefficients > _MOST_VALUES:
        raise LimitError(
            f"This logistic model would have {coefficients:,} coefficients and {rows:,} rows. It "
            f"can have {_MOST_COEFFICIENTS:,} coefficients, and {_MOST_VALUES:,} in coefficients "
            'times rows. Merge levels, drop features, or set algorithm = "forest".'
        )
