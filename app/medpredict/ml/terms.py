"""What the logistic models share: log-odds that are an intercept plus one term for each feature."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from medpredict.ml.arrays import Floats, level_values, row_blocks
from medpredict.ml.estimator import Column, Unit
from medpredict.ml.solvers import shift_to_mean, sigmoid


class SumOfTerms(ABC):
    """A number's term is its weighted segments less its centre. A category's is its level's."""

    explanation_unit: ClassVar[Unit] = "log_odds"
    gap_rule: ClassVar[str] = (
        "Nothing is imputed: a missing value contributes a fixed amount, which leaves the mean "
        "risk as it is."
    )

    centre: Floats  # [d]
    level_effects: list[Floats]  # for each feature; empty for a number
    if_missing: Floats  # [d], the term of a value that was not measured
    intercept: float

    @abstractmethod
    def segments(self, columns: Floats) -> Iterator[tuple[Floats, Floats]]:
        """From columns [d, n]: each segment's slopes [d], and its values [d, n] in C order.

        The values are finite even where a column has a gap.
        """

    def predict(self, X: Floats) -> Floats:
        return sigmoid(self.log_odds(X))

    def log_odds(self, X: Floats) -> Floats:
        """Features are added in their order, so a row gets the same last bit in any batch."""
        if len(X) == 1:  # NumPy would add a lone row's values in another order.
            return self.log_odds(X.repeat(2, axis=0))[:1]
        total = np.full(len(X), self._base)
        for rows in row_blocks(X):
            columns, part = X[rows].T, total[rows]
            for slopes, values in self.segments(columns):
                part += np.einsum("f,fn->n", slopes, values)
            for f, effects in self._level_tables.items():
                part += level_values(effects, columns[f])
            if np.count_nonzero(gaps := np.isnan(columns)):
                part += np.einsum("f,fn->n", self._gap_terms, gaps.astype(np.float64, order="C"))
        return total

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The mean log-odds in training, and each feature's share of the rest, [n, d]."""
        return self.intercept, np.where(np.isnan(X), self.if_missing, self._terms(X.T).T)

    def neutral_gaps(self, X: Floats, columns: Sequence[Column]) -> Floats:
        """For each optional feature, the term that keeps the mean risk when it is withheld.

        It is near 0, but not 0: the risk at the mean log-odds is not the mean of the risks.
        """
        neutral = np.zeros(len(columns))
        optional = [f for f, column in enumerate(columns) if column.has_neutral_gaps]
        if not optional:
            return neutral
        base, terms = self.explain(X)
        log_odds = base + terms.sum(axis=1)
        for f in optional:
            known = ~np.isnan(X[:, f])
            if terms[known, f].any():
                mean_risk = float(sigmoid(log_odds[known]).mean())
                neutral[f] = shift_to_mean(log_odds[known] - terms[known, f], mean_risk)
        return neutral

    def _terms(self, columns: Floats) -> Floats:
        terms = np.zeros(columns.shape) - self.centre[:, None]
        for slopes, values in self.segments(columns):
            terms += slopes[:, None] * values
        for f, effects in self._level_tables.items():
            terms[f] += level_values(effects, columns[f])
        return terms

    @cached_property
    def _base(self) -> float:
        return self.intercept - float(self.centre.sum())

    @cached_property
    def _gap_terms(self) -> Floats:
        """What turns the term that the segments give a gap into `if_missing`."""
        return self.if_missing - self._terms(np.full((len(self.centre), 1), np.nan))[:, 0]

    @cached_property
    def _level_tables(self) -> dict[int, Floats]:
        return {f: np.append(each, 0) for f, each in enumerate(self.level_effects) if len(each)}
