"""A model that is written out as an equation, as in a paper."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from medpredict.ml.arrays import Floats, Ints, blocks
from medpredict.ml.estimator import Unit
from medpredict.ml.expressions import Program, compile_steps
from medpredict.ml.solvers import logit, sigmoid
from medpredict.ml.walks import explain_by_walks

SMALLEST_RISK = 1e-12  # that has log-odds of its own

_VALUES_AT_ONCE = 2_000_000  # in all slots


@dataclass(frozen=True)
class Equation:
    algorithm: ClassVar[str] = "equation"
    gap_rule: ClassVar[str] = "The equation says what a missing value counts as."

    step_names: list[str]
    step_texts: list[str]
    features: list[str]
    levels: list[list[str]]  # for each feature; empty for a number
    fills: Floats  # [d], the value in place of a gap, or NaN
    reference: Floats  # [d], the patient that explanations start from

    @property
    def explanation_unit(self) -> Unit:
        return "log_odds" if self.step_names[-1] == "log_odds" else "probability"

    def predict(self, X: Floats) -> Floats:
        return self.as_risk(self._last_step(X))

    def log_odds(self, X: Floats) -> Floats:
        last = self._last_step(X)
        return last if self.explanation_unit == "log_odds" else logit(last, SMALLEST_RISK)

    def explain(self, X: Floats) -> tuple[float, Floats]:
        return explain_by_walks(self._last_step, self.reference, X)

    def as_risk(self, last_step: Floats) -> Floats:
        return sigmoid(last_step) if self.explanation_unit == "log_odds" else last_step

    def undefined(self, X: Floats) -> tuple[Ints, Ints]:
        """The rows that get no probability, and in each a feature that is to blame.

        It is the one at which the answer is lost on the way from the reference, found by halving.
        """
        rows = np.isnan(self._last_step(X)).nonzero()[0]
        if not len(rows):
            return rows, rows
        works, fails = np.zeros_like(rows), np.full_like(rows, X.shape[1])
        while (fails - works > 1).any():
            middle = (works + fails) // 2
            mixed = np.where(np.arange(X.shape[1]) < middle[:, None], X[rows], self.reference)
            is_lost = np.isnan(self._last_step(mixed))
            works, fails = np.where(is_lost, works, middle), np.where(is_lost, middle, fails)
        return rows, works

    @cached_property
    def program(self) -> Program:
        steps = dict(zip(self.step_names, self.step_texts, strict=True))
        return compile_steps(steps, self.features, self.levels, self.fills)

    def _last_step(self, X: Floats) -> Floats:
        """NaN for a row that gets no probability."""
        last = np.empty(len(X))
        for rows in blocks(len(X), min(_VALUES_AT_ONCE // len(self.program.slots), 8192)):
            last[rows] = self.program.run(X[rows])
        is_wrong = (
            np.isinf(last) if self.explanation_unit == "log_odds" else (last < 0) | (last > 1)
        )
        last[is_wrong] = np.nan
        return last
