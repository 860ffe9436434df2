"""Logistic regression with a ridge penalty (le Cessie and van Houwelingen, 1992).

The log-odds are an intercept plus one term for each feature. For a number x,

    z    = (t(x) - mean) / scale        where t is the log, the square root or the identity
    term = weight * z + knot_weight * max(z, 0) - centre

so the term is a straight line, or with `knots` a linear spline with one knot at the mean. `centre`
makes it average 0 in training. A category's term is the effect of its level.

The fit maximises the log-likelihood minus |coefficients|^2 / 2C, by a method from `solvers.py`.
`terms.py` scores and explains the fitted model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from medpredict.errors import InputError
from medpredict.ml import solvers
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Column, check_option_types
from medpredict.ml.terms import (
    IMPORTANCE_ROWS,
    LOG_OFFSET,
    SumOfTerms,
    centred_indicators,
    check_design_size,
)

Transform = Literal["none", "sqrt", "log"]

# Being below 1, this makes the penalty shrink a change of slope more than a slope.
_HINGE_SCALE = 0.7


@dataclass(frozen=True)
class Logistic(SumOfTerms):
    algorithm: ClassVar[str] = "logistic regression"
    importance_kind: ClassVar[str] = "standardised weight"

    transform: Transform
    offset: Floats  # [d], added before a log is taken
    mean: Floats  # [d], of the transformed training rows
    scale: Floats  # [d], their standard deviation
    weights: Floats  # [d]
    knot_weights: Floats  # [d]
    centre: Floats
    level_effects: list[Floats]
    if_missing: Floats
    intercept: float
    importances: Floats  # [d], the standard deviation of each term, with the sign of its trend

    def segments(self, columns: Floats) -> Iterator[tuple[Floats, Floats]]:
        offset, mean, slope_below, slope_above = self._lines
        centred = _transformed(columns, self.transform, offset)
        centred -= mean
        knot = np.zeros(columns.shape[1])  # NumPy is faster with an array than with the number 0.
        yield slope_below, np.fmin(centred, knot)
        yield slope_above, np.fmax(centred, knot, out=centred)

    @cached_property
    def _lines(self) -> tuple[Floats, ...]:
        slope_below = self.weights / self.scale
        slope_above = (self.weights + self.knot_weights) / self.scale
        return self.offset[:, None], self.mean[:, None], slope_below, slope_above


@dataclass(frozen=True)
class LogisticRecipe:
    solver: Literal["newton", "batch", "stochastic"] = field(
        default="newton", metadata={"help": "Newton's method, or gradient ascent"}
    )
    c: float = field(default=1.0, metadata={"help": "inverse strength of the L2 penalty"})
    iterations: int = field(default=500, metadata={"help": "most iterations, or epochs"})
    step: float = field(
        default=0.001,
        metadata={"help": "step size of the batch solver", "needs": {"solver": "batch"}},
    )
    transform: Transform = field(default="none", metadata={"help": "applied before scaling"})
    knots: bool = field(default=False, metadata={"help": "add a spline knot at each mean"})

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
        design = _Design(X, columns, self.transform, self.knots)
        w = self._solve_with_signs(design, y.astype(np.float64), rng)
        model = design.model(w)
        mean_risk = solvers.sigmoid(design.matrix @ w).mean()
        if_missing, intercept = model.neutral_missing_terms(X, columns, mean_risk)
        return replace(model, if_missing=if_missing, intercept=intercept)

    def _solve(self, X: Floats, y: Floats, rng: np.random.Generator) -> Floats:
        """Maximise the penalised log-likelihood for the design matrix X, starting from 0."""
        w = np.zeros(X.shape[1])
        penalty = np.full_like(w, 1 / self.c)
        penalty[-1] = 0  # The intercept is not penalised.
        with np.errstate(over="ignore", invalid="ignore"):  # Divergence is reported below.
            match self.solver:
                case "newton":
                    return solvers.newton(X, y, w, penalty, self.iterations)
                case "batch":
                    w = solvers.batch_ascent(X, y, w, penalty, self.iterations, self.step)
                case "stochastic":
                    w = solvers.stochastic_ascent(X, y, w, penalty, self.iterations, rng)
            at_end = solvers.penalised_log_likelihood(X @ w, y, w, penalty)
        at_start = len(y) * np.log(0.5)
        if not at_end >= at_start - 1e-9:
            raise solvers.ConvergenceError(
                f"The {self.solver} solver ended on a worse fit than it began with. Use a smaller "
                "step, more iterations, or Newton's method."
            )
        return w

    def _solve_with_signs(self, design: "_Design", y: Floats, rng: np.random.Generator) -> Floats:
        """Apply the monotonic constraints: fix the worst wrong-signed slope at 0, and refit."""
        w = self._solve(design.matrix, y, rng)
        is_free = np.ones(len(w), np.bool_)
        while np.any(w * design.signs < 0):
            worst = np.argmin(w * design.signs)
            is_free[worst] = False
            w[worst] = 0
            w[is_free] = self._solve(design.matrix[:, is_free], y, rng)
        return w


class _Design:
    """The design matrix, [n, p], and the conversion of its coefficients to a model.

    Its columns are, in order:

    1. Each number, standardised to z.
    2. With `knots`, each number's hinge, max(z, 0).
    3. An indicator for each level of each category.
    4. An indicator for each feature whose missing values are informative.
    5. The intercept.

    The first three kinds are centred, and are 0 for a missing value, which therefore pulls their
    coefficients neither way.
    """

    def __init__(
        self, X: Floats, columns: Sequence[Column], transform: Transform, knots: bool
    ) -> None:
        n, d = X.shape
        levels = np.array([column.levels for column in columns])
        directions = np.array([column.direction for column in columns])
        check_design_size(n, d * (1 + knots) + levels.sum())
        is_missing = np.isnan(X)
        self._missing = np.flatnonzero(is_missing)
        self._known_counts = np.maximum(n - np.bincount(self._missing % d, minlength=d), 1)
        self._transform, self._knots = transform, knots
        self._is_monotone = directions != 0
        self._informative = np.flatnonzero([column.missing_is_informative for column in columns])

        self._offset = np.zeros(d)
        if transform == "log":
            self._offset = LOG_OFFSET * self._known_means(X.copy())
            self._offset[self._offset <= 0] = 1
        Z = _transformed(X, transform, self._offset)
        Z[:, levels > 0] = 0
        self._standardise(Z)
        parts = [Z, self._split_at_knot(Z)] if knots else [Z]
        signs = np.tile(directions, len(parts))

        self._level_shares = {}
        for f in np.flatnonzero(levels):
            indicators, self._level_shares[f] = centred_indicators(X[:, f], levels[f])
            parts.append(indicators)
        parts += is_missing[:, self._informative], np.ones((n, 1))

        self._parts = parts
        self.matrix = np.hstack(parts)
        self.signs = np.zeros(self.matrix.shape[1])  # that each coefficient must have, or 0 if any
        self.signs[: len(signs)] = signs

    def model(self, w: Floats) -> Logistic:
        ends = np.cumsum([part.shape[1] for part in self._parts])
        coefficients = iter(np.split(w, ends))  # of each part in turn

        weights = next(coefficients)
        d = len(weights)
        knot_weights, centre, importances = np.zeros(d), np.zeros(d), weights.copy()
        if self._knots:
            hinge_weights = next(coefficients)
            knot_weights = hinge_weights * self._hinge_scale - weights * self._is_monotone
            centre = knot_weights * self._hinge_mean
            Z, hinges = (part[:IMPORTANCE_ROWS] for part in self._parts[:2])
            spread = np.std(Z * weights + hinges * hinge_weights, axis=0)
            importances = np.copysign(spread, weights + knot_weights / 2)

        level_effects = [np.empty(0)] * d
        for f, shares in self._level_shares.items():
            effects = next(coefficients)
            # Centre the effects. A level that was never seen gets the average, which is 0.
            level_effects[f] = (effects - effects @ shares) * (shares > 0)
            importances[f] = np.sqrt(shares @ level_effects[f] ** 2)

        if_missing = np.zeros(d)
        if_missing[self._informative] = next(coefficients)
        return Logistic(
            self._transform,
            self._offset,
            self._mean,
            self._scale,
            weights,
            knot_weights,
            centre,
            level_effects,
            if_missing,
            float(w[-1]),
            importances,
        )

    def _standardise(self, Z: Floats) -> None:
        """Give each column a mean of 0 and a standard deviation of 1, in place."""
        self._mean = self._centre(Z)
        sum_of_squares = np.einsum("ij,ij->j", Z, Z)
        self._scale = np.sqrt(sum_of_squares / self._known_counts)
        is_constant = self._scale <= 1e-12 * np.abs(self._mean)
        self._scale[is_constant] = 1
        Z *= ~is_constant / self._scale

    def _split_at_knot(self, Z: Floats) -> Floats:
        """Return the hinges, and take a monotone feature's hinge out of Z.

        The two coefficients of such a feature are then its slopes below and above the knot, so its
        constraint is only on their signs.
        """
        hinges = np.maximum(Z, 0)
        self._hinge_mean = self._centre(hinges)
        Z[:, self._is_monotone] -= hinges[:, self._is_monotone]
        self._hinge_scale = np.where(self._is_monotone, 1, _HINGE_SCALE)
        hinges *= self._hinge_scale
        return hinges

    def _centre(self, values: Floats) -> Floats:
        """Subtract each column's mean in place, and return the means. Missing values become 0."""
        means = self._known_means(values)
        values -= means
        values.put(self._missing, 0)
        return means

    def _known_means(self, values: Floats) -> Floats:
        """The mean of each column's known values. Missing values become 0, in place."""
        values.put(self._missing, 0)
        means: Floats = np.ones(len(values)) @ values / self._known_counts
        return means


def _transformed(X: Floats, transform: Transform, offset: Floats) -> Floats:
    """t(X + offset), as a new array in C order."""
    values: Floats = np.add(X, offset, order="C")
    if transform == "log":
        np.log(values, out=values)
    elif transform == "sqrt":
        np.sqrt(values, out=values)
    return values
