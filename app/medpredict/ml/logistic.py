"""Logistic regression, with everything that it does to a value inside the fitted model.

The log-odds are an intercept plus one term for each feature. `SumOfTerms` scores and explains any
model of that form, including the one in `additive.py`. In the plain model here, for a number x,

    z = (t(x) - mean) / scale        where t is the log, the square root or nothing
    term = weight * z + knot_weight * max(z, 0) - centre

so it is a straight line that may have one knot, at the mean, and `centre` makes it average 0 in
training. A category's term is the effect of its level. The fit maximises the log-likelihood less
|coefficients|^2 / 2C.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from medpredict.errors import InputError, LimitError
from medpredict.ml import solvers
from medpredict.ml.arrays import Bools, Floats, Ints, level_values, row_blocks
from medpredict.ml.estimator import Column, Unit, check_option_types
from medpredict.ml.solvers import shift_to_mean, sigmoid

Transform = Literal["none", "sqrt", "log"]

_MOST_COEFFICIENTS, _MOST_VALUES = 2500, 250_000_000
_MOST_ROUNDS, _TERMS_SETTLED = 200, 0.01  # in log-odds
_KNOT_SCALE = 0.7  # below 1, so that the penalty holds a change of slope back more than a slope
LOG_OFFSET = 0.1  # of the mean, so that a value of 0 has a log and is no outlier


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

        The values are finite even where a column has a missing value.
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
            if np.count_nonzero(missing := np.isnan(columns)):
                is_missing = missing.astype(np.float64, order="C")
                part += np.einsum("f,fn->n", self._missing_terms, is_missing)
        return total

    def explain(self, X: Floats) -> tuple[float, Floats]:
        """The mean log-odds in training, and each feature's share of the rest, [n, d]."""
        return self.intercept, np.where(np.isnan(X), self.if_missing, self._terms(X.T).T)

    def neutral_missing_terms(
        self, X: Floats, columns: Sequence[Column], mean_risk: float
    ) -> tuple[Floats, float]:
        """`if_missing` with the terms for neutral missing values, and the intercept to go with it.

        A feature's term keeps the mean risk of the rows that have it, when it is withheld. It is
        not 0: the risk at the mean log-odds is not the mean of the risks. The terms move the rows
        that lack values, so the intercept is refitted to `mean_risk` with them as an offset. Each
        depends on the other, so Newton's steps for the terms alternate with that refit.

        The slopes must stay fixed. If refitted, they steepen to undo the offset wherever the
        healthy lack values. That raises the terms again, without limit.
        """
        optional = [f for f, column in enumerate(columns) if column.has_neutral_gaps]
        if not optional:
            return self.if_missing, self.intercept
        intercept, log_odds = self.intercept, self.log_odds(X)
        own = np.hstack([self._terms(X[rows].T)[optional] for rows in row_blocks(X)])
        is_missing = np.isnan(X.T[optional]).astype(np.float64)
        is_known = 1 - is_missing
        if_missing = self.if_missing.copy()
        for _ in range(_MOST_ROUNDS):
            withheld = sigmoid(log_odds - own + if_missing[optional, None])
            shortfall = np.vecdot(is_known, sigmoid(log_odds) - withheld)
            slope = np.vecdot(is_known, withheld * (1 - withheld))
            steps = np.clip(shortfall / np.maximum(slope, 1e-12), -1, 1)
            if_missing[optional] += steps
            log_odds += steps @ is_missing
            shift = shift_to_mean(log_odds, mean_risk)
            intercept += shift
            log_odds += shift
            if np.abs([shift, *steps]).max() < _TERMS_SETTLED:
                return if_missing, intercept
        raise solvers.ConvergenceError(solvers.NO_CONVERGENCE)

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
    def _missing_terms(self) -> Floats:
        """What turns the term that the segments give a missing value into `if_missing`."""
        return self.if_missing - self._terms(np.full((len(self.centre), 1), np.nan))[:, 0]

    @cached_property
    def _level_tables(self) -> dict[int, Floats]:
        return {f: np.append(each, 0) for f, each in enumerate(self.level_effects) if len(each)}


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
        centred = _transformed(columns, self.transform, offset)
        centred -= mean
        zeros = np.zeros(columns.shape[1])  # NumPy compares with an array faster than with a number
        yield slope_below, np.fmin(centred, zeros)
        yield slope_above, np.fmax(centred, zeros, out=centred)

    @cached_property
    def _lines(self) -> tuple[Floats, ...]:
        slopes = self.weights / self.scale, (self.weights + self.knot_weights) / self.scale
        return self.offset[:, None], self.mean[:, None], *slopes


class _DesignMatrix:
    """The matrix that the solvers see, and the way back from its coefficients to features.

    Its columns are: each feature standardised; if there are knots, each again as 0.7 max(z, 0); a 0
    or 1 for each level of each category; a 0 or 1 for each feature whose absence is informative;
    and the intercept. The first three are centred, so a missing value is a 0 and pulls no
    coefficient either way.
    """

    def __init__(
        self, X: Floats, columns: Sequence[Column], transform: Transform, knots: bool
    ) -> None:
        n, d = X.shape
        require_room(n, d * (1 + knots) + sum(column.levels for column in columns))
        missing = np.isnan(X)
        self._missing = missing if missing.any() else None
        self._known = np.maximum(n - np.count_nonzero(missing, axis=0), 1) if missing.any() else n
        self._directions = np.array([column.direction for column in columns])
        self._knots = knots

        self.offset = np.zeros(d)
        if transform == "log":
            self.offset = LOG_OFFSET * self._mean_of(X.copy() if missing.any() else X)
            self.offset[self.offset <= 0] = 1
        Z = _transformed(X, transform, self.offset)
        Z[:, [column.levels > 0 for column in columns]] = 0
        self.mean = self._centre(Z)
        self.scale = np.sqrt(np.einsum("ij,ij->j", Z, Z) / self._known)
        is_constant = self.scale <= 1e-12 * np.abs(self.mean)
        self.scale[is_constant] = 1
        Z *= ~is_constant / self.scale

        self._blocks = [Z, self._knot_columns(Z)] if knots else [Z]
        self._levels = [
            indicators(x, column.levels) for x, column in zip(X.T, columns, strict=True)
        ]
        levels = [block for block, _ in self._levels if block.size]
        self._informative = np.flatnonzero([column.informative_gaps for column in columns])
        absent = missing[:, self._informative]
        self.matrix = np.concatenate([*self._blocks, *levels, absent, np.ones((n, 1))], axis=1)
        # The sign that each coefficient must have, or 0 if it is free.
        self.signs = np.zeros(self.matrix.shape[1])
        self.signs[: d * len(self._blocks)] = np.tile(self._directions, len(self._blocks))

    def _knot_columns(self, Z: Floats) -> Floats:
        """For a feature with a direction, Z keeps only the part below the knot.

        Each of its two coefficients is then a slope, whose sign is easy to hold.
        """
        above = np.maximum(Z, 0)
        self._mean_above = self._centre(above)
        self._knot_scale = np.where(self._directions, 1, _KNOT_SCALE)
        directed = self._directions != 0
        Z[:, directed] -= above[:, directed]
        above *= self._knot_scale
        return above

    def _mean_of(self, values: Floats) -> Floats:
        """The mean of each column's known values. It sets the others to 0."""
        if self._missing is not None:
            values[self._missing] = 0
        mean: Floats = np.ones(len(values)) @ values / self._known
        return mean

    def _centre(self, values: Floats) -> Floats:
        """Subtract each column's mean, which it returns, and leave missing values at 0."""
        mean = self._mean_of(values)
        values -= mean
        if self._missing is not None:
            values[self._missing] = 0
        return mean

    def lines(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Each feature's weight, knot weight and centre."""
        d = len(self.mean)
        weights = coefficients[:d]
        if not self._knots:
            return weights, np.zeros(d), np.zeros(d)
        is_directed = self._directions != 0
        knot_weights = coefficients[d : 2 * d] * self._knot_scale - weights * is_directed
        return weights, knot_weights, knot_weights * self._mean_above

    def level_effects(self, coefficients: Floats) -> list[Floats]:
        effects, start = [], len(self.mean) * len(self._blocks)
        for _, shares in self._levels:
            own = coefficients[start : start + len(shares)]
            effects.append((own - own @ shares) * (shares > 0))  # a level never seen is average
            start += len(shares)
        return effects

    def missing_effects(self, coefficients: Floats) -> Floats:
        effects = np.zeros(len(self.mean))
        effects[self._informative] = coefficients[-1 - len(self._informative) : -1]
        return effects

    def importances(self, coefficients: Floats) -> Floats:
        """The standard deviation of each contribution, signed by its trend if it is a number's."""
        d = len(self.mean)
        spread = coefficients[:d].copy()
        if self._knots:
            Z, above = (block[:20_000] for block in self._blocks)  # enough rows to tell
            contributions = Z * coefficients[:d] + above * coefficients[d : 2 * d]
            weights, knot_weights, _ = self.lines(coefficients)
            spread = np.copysign(contributions.std(axis=0), weights + knot_weights / 2)
        pairs = zip(self.level_effects(coefficients), self._levels, strict=True)
        for f, (effects, (_, shares)) in enumerate(pairs):
            if len(shares):
                spread[f] = np.sqrt(shares @ effects**2)
        return spread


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
        design = _DesignMatrix(X, columns, self.transform, self.knots)
        coefficients = self._solve_with_signs(design, y.astype(np.float64), rng)
        model = Logistic(
            self.transform,
            design.offset,
            design.mean,
            design.scale,
            *design.lines(coefficients),
            design.level_effects(coefficients),
            if_missing=design.missing_effects(coefficients),
            intercept=float(coefficients[-1]),
            importances=design.importances(coefficients),
        )
        mean_risk = float(sigmoid(design.matrix @ coefficients).mean())
        if_missing, intercept = model.neutral_missing_terms(X, columns, mean_risk)
        return replace(model, if_missing=if_missing, intercept=intercept)

    def _solve_with_signs(
        self, design: _DesignMatrix, y: Floats, rng: np.random.Generator
    ) -> Floats:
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


def require_room(rows: int, coefficients: int) -> None:
    if coefficients > _MOST_COEFFICIENTS or rows * coefficients > _MOST_VALUES:
        raise LimitError(
            f"This logistic model would have {coefficients:,} coefficients and {rows:,} rows. It "
            f"can have {_MOST_COEFFICIENTS:,} coefficients, and {_MOST_VALUES:,} in coefficients "
            'times rows. Merge levels, drop features, or set algorithm = "forest".'
        )


def indicators(values: Floats, levels: int) -> tuple[Floats, Floats]:
    """A centred column for each level, and the share of the known values that each level has."""
    if not levels:
        return np.empty((0, 0)), np.empty(0)
    is_level: Bools = values[:, None] == np.arange(levels)
    shares = is_level.sum(axis=0) / max(is_level.sum(), 1)
    return (is_level - shares) * ~np.isnan(values)[:, None], shares


def _transformed(X: Floats, transform: Transform, offset: Floats) -> Floats:
    """A new array, in C order."""
    values: Floats = np.add(X, offset, order="C")
    if transform == "log":
        np.log(values, out=values)
    elif transform == "sqrt":
        np.sqrt(values, out=values)
    return values
