"""Logistic regression, with everything that it does to a value inside the fitted model.

The log-odds are an intercept plus one contribution for each feature. For a number x,

    z = (t(x) - mean) / scale        where t is the log, the square root or nothing
    contribution = weight * z + knot_weight * max(z, 0) - centre

so it is a straight line that may bend once, at the mean, and `centre` makes it average 0 in
training. A category contributes the effect of its level. The fit maximises the log-likelihood less
|coefficients|^2 / 2C.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml import solvers
from medpredict.ml.arrays import Floats, Ints, add_up, level_tables, level_values
from medpredict.ml.design import Design, Transform, transformed
from medpredict.ml.estimator import Column, Estimator, Unit, check_option_types

GAP_RULE = (
    "Nothing is imputed: a missing value contributes a fixed amount, which leaves the mean risk as "
    "it is."
)


@dataclass(frozen=True)
class Logistic:
    algorithm: ClassVar[str] = "logistic regression"
    explanation_unit: ClassVar[Unit] = "log_odds"
    importance_kind: ClassVar[str] = "standardised weight"
    gap_rule: ClassVar[str] = GAP_RULE

    transform: Transform
    offset: Floats  # [d], added before a log is taken
    mean: Floats  # [d], of the transformed training rows
    scale: Floats  # [d]
    weights: Floats  # [d]
    knot_weights: Floats  # [d]
    centre: Floats  # [d]
    level_effects: list[Floats]  # for each feature; empty for a number
    if_missing: Floats  # [d], the contribution of a value that was not measured
    intercept: float
    importances: Floats  # [d], the spread of each contribution, with the sign of its trend

    def predict(self, X: Floats) -> Floats:
        return solvers.sigmoid(self.log_odds(X))

    def log_odds(self, X: Floats) -> Floats:
        return add_up(self._contributions, X, self.if_missing, self.intercept)

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The mean log-odds in training, and each feature's share of the rest, [n, d]."""
        return self.intercept, np.where(np.isnan(X), self.if_missing, self._contributions(X.T).T)

    def _contributions(self, columns: Floats) -> Floats:
        """[d, n], with NaN for a gap."""
        offset, mean, slope, bend, centre = self._lines
        shares = transformed(columns, self.transform, offset)
        shares -= mean
        bent = np.maximum(shares, 0)
        bent *= bend
        shares *= slope
        shares += bent
        shares -= centre
        for f, effects in self._categories.items():
            shares[f] = level_values(effects, columns[f])
        return shares

    @cached_property
    def _lines(self) -> list[Floats]:
        slope, bend = self.weights / self.scale, self.knot_weights / self.scale
        return [each[:, None] for each in (self.offset, self.mean, slope, bend, self.centre)]

    @cached_property
    def _categories(self) -> dict[int, Floats]:
        return level_tables(self.level_effects)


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
        neutral = neutral_contributions(model, X, columns)
        return replace(model, if_missing=model.if_missing + neutral)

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


def neutral_contributions(model: Estimator, X: Floats, columns: Sequence[Column]) -> Floats:
    """For each optional feature, the contribution that keeps the mean risk when it is withheld.

    It is near 0, but not 0: the risk at the mean log-odds is not the mean of the risks.
    """
    neutral = np.zeros(len(columns))
    optional = [f for f, column in enumerate(columns) if column.has_neutral_gaps]
    if optional:
        base, contributions = model.explain(X)
        log_odds = base + contributions.sum(axis=1)
    for f in optional:
        known = ~np.isnan(X[:, f])
        if contributions[known, f].any():
            mean_risk = float(solvers.sigmoid(log_odds[known]).mean())
            neutral[f] = solvers.shift_to_mean(log_odds[known] - contributions[known, f], mean_risk)
    return neutral
