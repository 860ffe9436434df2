"""Logistic regression, with its transform and scaling inside the fitted model.

    P(y = 1 | x) = sigmoid(intercept + sum(weights * (t(x) - mean) / scale))

where t is the square root or nothing. The fit maximises the log-likelihood less |weights|^2 / 2C.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml import solvers
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Column, Unit, check_option_types


@dataclass(frozen=True)
class Logistic:
    algorithm: ClassVar[str] = "logistic regression"
    explanation_unit: ClassVar[Unit] = "log_odds"
    importance_kind: ClassVar[str] = "standardised weight"

    square_root: bool
    mean: Floats  # [d], of the transformed training rows
    scale: Floats  # [d]
    weights: Floats  # [d]
    intercept: float

    @property
    def importances(self) -> Floats:
        return self.weights

    def predict(self, X: Floats) -> Floats:
        """The probability of class 1, [n]."""
        return solvers.sigmoid(self.log_odds(X))

    def log_odds(self, X: Floats) -> Floats:
        # A sum by row, unlike a matrix product, gives a row the same last bit in any batch.
        base, contributions = self.explain(X)
        log_odds: Floats = base + np.add.reduce(contributions, axis=1)
        return log_odds

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The log-odds at the training mean, and each feature's share of the rest, [n, d]."""
        shares = np.subtract(np.sqrt(X) if self.square_root else X, self.mean, order="C")
        shares *= self._slopes
        shares[np.isnan(shares)] = 0  # not measured
        return self.intercept, shares

    @cached_property
    def _slopes(self) -> Floats:
        return (self.weights / self.scale)[None]


@dataclass(frozen=True)
class LogisticRecipe:
    solver: Literal["newton", "batch", "stochastic"] = field(
        default="newton", metadata={"help": "Newton's method, or gradient ascent"}
    )
    c: float = field(default=1.0, metadata={"help": "inverse strength of the L2 penalty"})
    iterations: int = field(default=500, metadata={"help": "most iterations, or epochs"})
    step: float = field(default=0.001, metadata={"help": "step size of the batch solver"})
    square_root: bool = field(default=False, metadata={"help": "take roots before scaling"})

    def __post_init__(self) -> None:
        check_option_types(self)
        for name in ("c", "iterations", "step"):
            if not 0 < getattr(self, name) < np.inf:
                raise InputError(f"{name} must be a finite number above 0.")

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Logistic:
        if self.square_root and any(column.low < 0 for column in columns):
            raise InputError("square_root needs features that cannot be negative.")
        n, d = X.shape
        design = np.empty((n, d + 1))
        Z = design[:, :d]
        Z[:] = np.sqrt(X) if self.square_root else X
        missing = np.isnan(Z)
        if missing.any():
            Z[:] = np.where(
                missing, np.nansum(Z, axis=0) / np.maximum(n - missing.sum(axis=0), 1), Z
            )
        design[:, d] = 0
        # Whole-array operations on `design` are much quicker than on the view `Z`.
        mean = np.ones(n) @ design / n
        design -= mean
        scale = np.sqrt(np.einsum("ij,ij->j", design, design) / n)
        scale[scale <= 1e-12 * np.abs(mean)] = 1  # a constant column
        design *= 1 / scale
        design[:, d] = 1

        penalty = np.append(np.full(d, 1 / self.c), 0)  # none on the intercept
        labels = y.astype(np.float64)
        problem = design, labels, np.zeros(d + 1), penalty
        with np.errstate(over="ignore", invalid="ignore"):  # the next check reports it
            match self.solver:
                case "newton":
                    w = solvers.newton(*problem, self.iterations)
                case "batch":
                    w = solvers.batch_ascent(*problem, self.iterations, self.step)
                case "stochastic":
                    w = solvers.stochastic_ascent(*problem, self.iterations, rng)
            reached = solvers.objective(design, labels, w, penalty)
        if not reached >= -n * np.log(2) - 1e-9:  # the objective with all weights at 0
            raise solvers.ConvergenceError(
                f"The {self.solver} solver ended on a worse fit than it began with. Use a smaller "
                "step, more iterations, or Newton's method."
            )
        return Logistic(self.square_root, mean[:d], scale[:d], w[:d], float(w[d]))
