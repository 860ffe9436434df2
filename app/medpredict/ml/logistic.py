"""Logistic regression, with everything that it does to a value inside the fitted model.

The log-odds are an intercept plus one contribution for each feature. For a number x,

    z = (t(x) - mean) / scale        where t is the log, the square root or nothing
    contribution = weight * z + knot_weight * max(z, 0) - centre

so it is a straight line that may bend once, at the mean, and `centre` makes it average 0 in
training. A category contributes the effect of its level. The fit maximises the log-likelihood less
|coefficients|^2 / 2C.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml import solvers
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.design import Design, Transform, transformed
from medpredict.ml.estimator import Column, check_option_types
from medpredict.ml.terms import SumOfTerms


@dataclass(frozen=True)
class Logistic(SumOfTerms):
    algorithm: ClassVar[str] = "logistic regression"
    importance_kind: ClassVar[str] = "standardised weight"

    transform: Transform
    offset: Floats  # [d], added before a log is taken
    mean: Floats  # [d], of the transformed training rows
    scale: Floats  # [d]
    weights: Floats  # [d]
    knot_weights: Floats  # [d]
    centre: Floats
    level_effects: list[Floats]
    if_missing: Floats
    intercept: float
    importances: Floats  # [d], the spread of each contribution, with the sign of its trend

    def segments(self, columns: Floats) -> Iterator[tuple[Floats, Floats]]:
        offset, mean, slope_below, slope_above = self._lines
        centred = transformed(columns, self.transform, offset)
        centred -= mean
        zeros = np.zeros(columns.shape[1])  # NumPy compares with an array faster than with a number
        yield slope_below, np.fmin(centred, zeros)
        yield slope_above, np.fmax(centred, zeros, out=centred)

    @cached_property
    def _lines(self) -> tuple[Floats, ...]:
        slopes = self.weights / self.scale, (self.weights + self.knot_weights) / self.scale
        return self.offset[:, None], self.mean[:, None], *slopes


@dataclass(frozen=True)
class LogisticRecipe:
    solver: Literal["newton", "batch", "stochastic"] = field(
        default="newton", metadata={"help": "Newton's method, or gradient ascent"}
    )
    c: float = field(default=1.0, metadata={"help": "inverse strength of the L2 penalty"})
    iterations: int = field(default=500, metadata={"help": "most iterations, or epochs"})
    step: float = field(default=0.001, metadata={"help": "step size of the batch solver"})
    transform: Transform = field(default="none", metadata={"help": "applied before scaling"})
    knots: bool = field(default=False, metadata={"help": "let each line bend at its mean"})

    def __post_init__(self) -> None:
        check_option_types(self)
        for name in ("c", "iterations", "step"):
            if not 0 < getattr(self, name) < np.inf:
                raise InputError(f"{name} must be a finite number above 0.")

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Logistic:
        if self.transform != "none" and any(column.low < 0 for column in columns):
            raise InputError(
                f"The transform {self.transform} needs features that cannot be negative."
            )
        design = Design(X, columns, self.transform, self.knots)
        coefficients = self._solve_with_signs(design, y.astype(np.float64), rng)
        model = Logistic(
            self.transform,
            design.offset,
            design.mean,
            design.scale,
            *design.lines(coefficients),
            design.level_effects(coefficients),
            if_missing=design.gap_effects(coefficients),
            intercept=float(coefficients[-1]),
            importances=design.importances(coefficients),
        )
        return replace(model, if_missing=model.if_missing + model.neutral_gaps(X, columns))

    def _solve_with_signs(self, design: Design, y: Floats, rng: np.random.Generator) -> Floats:
        """While a slope runs against its feature's direction, hold the worst at 0 and refit."""
        is_free = np.ones(len(design.signs), np.bool_)
        while True:
            coefficients = np.zeros(len(is_free))
            matrix = design.matrix if is_free.all() else design.matrix[:, is_free]
            coefficients[is_free] = self._solve(matrix, y, rng)
            agreement = coefficients * design.signs
            if agreement.min() >= 0:
                return coefficients
            is_free[agreement.argmin()] = False

    def _solve(self, matrix: Floats, y: Floats, rng: np.random.Generator) -> Floats:
        penalty = np.append(np.full(matrix.shape[1] - 1, 1 / self.c), 0)  # none on the intercept
        problem = matrix, y, np.zeros(len(penalty)), penalty
        with np.errstate(over="ignore", invalid="ignore"):  # the next check reports it
            match self.solver:
                case "newton":
                    return solvers.newton(*problem, self.iterations)
                case "batch":
                    w = solvers.batch_ascent(*problem, self.iterations, self.step)
                case "stochastic":
                    w = solvers.stochastic_ascent(*problem, self.iterations, rng)
            reached = solvers.objective(matrix, y, w, penalty)
        if not reached >= -len(y) * np.log(2) - 1e-9:  # the objective with all weights at 0
            raise solvers.ConvergenceError(
                f"The {self.solver} solver ended on a worse fit than it began with. Use a smaller "
                "step, more iterations, or Newton's method."
            )
        return w
