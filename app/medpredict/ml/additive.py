"""The default model: a penalised logistic regression in which each number has a linear spline.

The log-odds are an intercept plus one term for each feature. For a number x,

    t    = clip(x, low, high), or log(that + offset) if the feature is skewed
    term = sum(slopes[k] * clip(t, knots[k], knots[k + 1])) - centre

So the term is piecewise linear with up to three inner knots. It is flat beyond the bulk of the
training values, where a typing error can do little harm. A category's term is its level's effect.

This is a penalised spline with a hinge basis (Ruppert, Wand and Carroll, Semiparametric Regression,
2003). All straight lines and levels share one ridge penalty. Each feature's hinges, which are its
changes of slope, have a penalty of their own, and so do the levels of a large category.
`empirical_bayes.py` chooses the penalties, and `terms.py` scores and explains the fitted model.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.empirical_bayes import EmpiricalBayes
from medpredict.ml.estimator import Column
from medpredict.ml.terms import (
    IMPORTANCE_ROWS,
    LOG_OFFSET,
    SumOfTerms,
    centred_indicators,
    check_design_size,
)

_KNOT_QUANTILES = 0.2, 0.5, 0.8
_SEGMENTS = len(_KNOT_QUANTILES) + 1
_TAIL = 0.005  # The spline is flat over at least this share of the values at each end.
_FENCE = 1.5  # It is also flat this many interdecile ranges beyond the first and last deciles.
_SKEWED = 0.25  # This is in Kelly's measure of skewness, which outliers do not move.
_LEVELS_FOR_OWN_PENALTY = 5
_INDICATOR_SCALE = 1.5  # With this, a level is shrunk about as much as a standardised number.


@dataclass(frozen=True)
class Additive(SumOfTerms):
    algorithm: ClassVar[str] = "penalised additive logistic regression"
    importance_kind: ClassVar[str] = "spread of the contribution"

    low: Floats  # [d]
    high: Floats  # [d]
    offset: Floats  # [d]; 0 for a feature whose log is not taken
    knots: Floats  # [segments + 1, d]
    slopes: Floats  # [segments, d]
    centre: Floats
    level_effects: list[Floats]
    if_missing: Floats
    intercept: float
    importances: Floats  # [d], the standard deviation of each term

    def segments(self, columns: Floats) -> Iterator[tuple[Floats, Floats]]:
        t = np.fmax(columns, self.low[:, None], order="C")  # A missing value becomes `low`.
        np.minimum(t, self.high[:, None], out=t)
        if len(logged := self._logged):
            t[logged] = np.log(t[logged] + self.offset[logged, None])
        for slopes, (start, end) in zip(self.slopes, pairwise(self.knots[:, :, None]), strict=True):
            yield slopes, np.minimum(np.maximum(t, start), end)

    @cached_property
    def _logged(self) -> Ints:
        return np.flatnonzero(self.offset)


@dataclass(frozen=True)
class AdditiveRecipe:
    """The default model has no options."""

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Additive:
        check_design_size(len(X), count_coefficients(columns))
        design = _SplineDesign(X, columns)
        w = EmpiricalBayes(design.matrix, y, design.penalty_groups(), design.constraints()).fit()
        model = design.model(w)
        _, terms = model.explain(X[:IMPORTANCE_ROWS])
        if_missing, intercept = model.neutral_missing_terms(X, columns, y.mean())
        return replace(
            model, if_missing=if_missing, intercept=intercept, importances=terms.std(axis=0)
        )


def count_coefficients(columns: Sequence[Column]) -> int:
    return sum(column.levels or _SEGMENTS for column in columns)


class _SplineDesign:
    """The transposed design matrix, [p, n], and the conversion of its coefficients to a model.

    Its rows are each feature's basis, then an indicator for each optional feature that has missing
    values, and then the intercept. The model keeps an indicator only if it is informative. The
    others are nuisance parameters: without them, the slopes would learn who was not tested.
    """

    def __init__(self, X: Floats, columns: Sequence[Column]) -> None:
        by_feature = np.ascontiguousarray(X.T)
        self._columns = columns
        self._bases = list(map(_basis, by_feature, columns))
        parts = [basis.functions for basis in self._bases]
        ends = np.cumsum([len(part) for part in parts])
        self._slices = list(map(slice, [0, *ends], ends))  # where each feature's coefficients are

        is_missing = np.isnan(by_feature)
        is_optional = np.array([column.optional for column in columns])
        self._is_informative = np.array([column.missing_is_informative for column in columns])
        self._has_indicator = (is_optional | self._is_informative) & is_missing.any(axis=1)
        indicators = _INDICATOR_SCALE * is_missing[self._has_indicator]
        self.matrix = np.vstack([*parts, indicators, np.ones(len(X))])

    def penalty_groups(self) -> Ints:
        """Number the penalty of each coefficient but the intercept. The shared penalty is 0."""
        groups = np.zeros(len(self.matrix) - 1, np.intp)
        for f, basis in enumerate(self._bases):
            groups[self._slices[f]] = np.where(basis.has_own_penalty, f + 1, 0)
        return groups

    def constraints(self) -> Floats:
        """A matrix A such that A w >= 0 when every slope has its feature's direction."""
        monotone = [f for f, column in enumerate(self._columns) if column.direction]
        constraints = np.zeros((len(monotone), _SEGMENTS, len(self.matrix)))
        for rows, f in zip(constraints, monotone, strict=True):
            rows[:, self._slices[f]] = self._columns[f].direction * self._bases[f].to_effects
        return constraints.reshape(-1, len(self.matrix))

    def model(self, w: Floats) -> Additive:
        d = len(self._bases)
        slopes, level_effects = np.zeros((_SEGMENTS, d)), [np.empty(0)] * d
        for f, column in enumerate(self._columns):
            effects = self._bases[f].to_effects @ w[self._slices[f]]
            if column.levels:
                level_effects[f] = effects
            else:  # A slope against the direction can only be a rounding error.
                slopes[:, f] = np.where(effects * column.direction < 0, 0, effects)

        low, high, offset = np.transpose([basis.scale for basis in self._bases])
        knots = np.column_stack([basis.knots for basis in self._bases])
        means = np.column_stack([basis.segment_means for basis in self._bases])
        if_missing = np.zeros(d)
        if_missing[self._has_indicator] = _INDICATOR_SCALE * w[self._slices[-1].stop : -1]
        return Additive(
            low,
            high,
            offset,
            knots,
            slopes,
            centre=np.sum(slopes * means, axis=0),
            level_effects=level_effects,
            if_missing=np.where(self._is_informative, if_missing, 0),
            intercept=float(w[-1]),
            importances=np.zeros(d),
        )


class _Basis(NamedTuple):
    """The k basis functions of one feature."""

    functions: Floats  # [k, n], centred, and 0 where the value is missing
    has_own_penalty: Bools | bool  # [k], or one answer for all
    to_effects: Floats  # [segments or levels, k], from coefficients to slopes or level effects
    scale: tuple[float, float, float] = (0.0, 0.0, 0.0)  # low, high and offset
    knots: Floats = np.zeros(_SEGMENTS + 1)
    segment_means: Floats = np.zeros(_SEGMENTS)


def _basis(values: Floats, column: Column) -> _Basis:
    return _category_basis(values, column.levels) if column.levels else _spline_basis(values)


def _category_basis(values: Floats, levels: int) -> _Basis:
    indicators, shares = centred_indicators(values, levels)
    seen = np.flatnonzero(shares)  # A level that was never seen gets the average effect, 0.
    to_effects = (np.eye(levels) - shares) * (shares[:, None] > 0)
    return _Basis(
        _INDICATOR_SCALE * indicators.T[seen],
        len(seen) >= _LEVELS_FOR_OWN_PENALTY,
        _INDICATOR_SCALE * to_effects[:, seen],
    )


def _spline_basis(values: Floats) -> _Basis:
    """A straight line, and then a hinge for each distinct inner knot."""
    known = np.flatnonzero(~np.isnan(values))
    ordered = np.sort(values[known])
    if not len(ordered) or ordered[0] == ordered[-1]:  # A constant needs no coefficient.
        return _Basis(np.empty((0, len(values))), False, np.empty((_SEGMENTS, 0)))
    low, high, offset = _choose_scale(ordered)

    def transformed(x: Floats) -> Floats:
        x = np.clip(x, low, high)
        return np.log(x + offset) if offset else x

    inner_knots = _rounded(_quantiles(ordered, *_KNOT_QUANTILES), high - low)
    knots = transformed(np.array([low, *inner_knots, high]))
    segments = np.clip(transformed(values[known]), knots[:-1, None], knots[1:, None])
    means = segments.mean(axis=1)
    segments -= means[:, None]

    covariance = segments @ segments.T / len(known)
    to_slopes = _line_and_hinges(covariance, np.diff(knots) > 0)
    functions = np.zeros((to_slopes.shape[1], len(values)))
    for function, known_part in zip(functions, to_slopes.T @ segments, strict=True):
        function[known] = known_part  # One row at a time is faster than `functions[:, known]`.
    is_hinge = np.arange(len(functions)) > 0
    return _Basis(functions, is_hinge, to_slopes, (low, high, offset), knots, means)


def _line_and_hinges(covariance: Floats, has_length: Bools) -> Floats:
    """The slope of each basis function in each segment, [segments, k].

    The line is standardised, and the hinges are made uncorrelated with it. Their penalty therefore
    shrinks the spline towards the best straight line.
    """
    line = has_length / math.sqrt(max(covariance.sum(), 1e-300))
    hinge_starts = np.flatnonzero(has_length)[1:]
    is_past_knot = np.arange(_SEGMENTS)[:, None] >= hinge_starts
    hinges = is_past_knot * line[:, None]
    hinges -= np.outer(line, line @ covariance @ hinges)
    return np.column_stack([line, hinges])


def _choose_scale(ordered: Floats) -> tuple[float, float, float]:
    """From a feature's sorted values, choose its `low`, `high` and `offset`."""
    low, p10, median, p90, high = _quantiles(ordered, _TAIL, 0.1, 0.5, 0.9, 1 - _TAIL)
    if low == high:
        low, high = ordered[0], ordered[-1]

    offset = 0.0
    is_skewed = p90 + p10 - 2 * median > _SKEWED * (p90 - p10)
    if is_skewed and low >= 0:
        winsorised_mean = np.clip(ordered, low, high).mean()
        offset = float(f"{LOG_OFFSET * winsorised_mean:.2g}")

    # Keep within the fences, which for a skewed feature are measured on the log scale.
    if p10 < p90 and offset:
        factor = ((p90 + offset) / (p10 + offset)) ** _FENCE
        low = max(low, (p10 + offset) / factor - offset)
        high = min(high, (p90 + offset) * factor - offset)
    elif p10 < p90:
        reach = _FENCE * (p90 - p10)
        low, high = max(low, p10 - reach), min(high, p90 + reach)
    low, high = _rounded(np.array([low, high]), high - low)
    return low, high, offset


def _quantiles(ordered: Floats, *shares: float) -> Floats:
    positions = np.multiply(shares, len(ordered) - 1)
    return ordered[np.rint(positions).astype(np.intp)]


def _rounded(values: Floats, spread: float) -> Floats:
    """Round to three digits of the spread, to suit a written equation and hide exact values."""
    return values.round(2 - math.floor(math.log10(spread)))
