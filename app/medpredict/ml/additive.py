"""The default model: a penalised logistic regression in which each number has a linear spline.

The log-odds are an intercept plus one contribution for each feature. For a number x,

    t = x, held between `low` and `high`; or log(that + offset), if the feature is skewed
    contribution = sum(slopes[k] * (t held between knots[k] and knots[k + 1])) - centre

so it is a line with up to three inner knots, and flat beyond the bulk of the training values, where
a typing error can do no harm. A category contributes the effect of its level.

Straight-line slopes and levels share one penalty. Each feature's changes of slope have their own,
and so do the levels of a large category. `_fit_by_evidence` chooses them all from the rows, with no
cross-validation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, NamedTuple

import numpy as np

from medpredict.ml.arrays import Floats, Ints, blocks
from medpredict.ml.estimator import Column
from medpredict.ml.logistic import LOG_OFFSET, SumOfTerms, indicators, require_room
from medpredict.ml.solvers import logit, sigmoid, softplus

_KNOT_QUANTILES = 0.2, 0.5, 0.8
_SEGMENTS = len(_KNOT_QUANTILES) + 1
_TAIL = 0.005
_FENCE = 1.5  # times the distance between the 10% and 90% quantiles, beyond each of them
_SKEWED = 0.25  # in Kelly's measure, which outliers do not move
_LEVELS_FOR_OWN_PENALTY = 5
_INDICATOR_SCALE = 1.5  # so that a level is held back about as much as a standardised number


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
    importances: Floats  # [d]

    def segments(self, columns: Floats) -> Iterator[tuple[Floats, Floats]]:
        t = np.fmax(columns, self.low[:, None], order="C")
        np.minimum(t, self.high[:, None], out=t)
        if len(self._logged):
            t[self._logged] = np.log(t[self._logged] + self.offset[self._logged, None])
        for slopes, (start, end) in zip(self.slopes, pairwise(self.knots[:, :, None]), strict=True):
            yield slopes, np.minimum(np.maximum(t, start), end)

    @cached_property
    def _logged(self) -> Ints:
        return np.flatnonzero(self.offset)


@dataclass(frozen=True)
class AdditiveRecipe:
    """It has no options."""

    def fit(
        self, X: Floats, y: Ints, columns: Sequence[Column], rng: np.random.Generator
    ) -> Additive:
        require_room(len(X), sum(column.levels or _SEGMENTS for column in columns))
        by_feature = np.ascontiguousarray(X.T)
        terms = [
            _category_term(values, column.levels) if column.levels else _number_term(values)
            for values, column in zip(by_feature, columns, strict=True)
        ]
        ends = np.cumsum([len(term.columns) for term in terms]).tolist()
        places = list(map(slice, [0, *ends], ends))
        informative = [f for f, column in enumerate(columns) if column.informative_gaps]
        missing = _INDICATOR_SCALE * np.isnan(by_feature[informative])
        matrix = np.concatenate([*(term.columns for term in terms), missing, np.ones((1, len(X)))])

        # The penalty of each coefficient: 0 is the shared one, and the intercept has none.
        penalties = [(f + 1) * own for f, term in enumerate(terms) for own in term.is_smooth]
        penalties += [0] * len(informative)
        directed = [f for f, column in enumerate(columns) if column.direction]
        constraints = np.zeros((len(directed), _SEGMENTS, len(matrix)))
        for rows, f in zip(constraints, directed, strict=True):
            rows[:, places[f]] = columns[f].direction * terms[f].to_effects
        w = _fit_by_evidence(
            matrix, y, np.array(penalties, np.intp), constraints.reshape(-1, len(matrix))
        )

        effects = [term.to_effects @ w[place] for term, place in zip(terms, places, strict=True)]
        slopes = np.zeros((_SEGMENTS, len(columns)))
        for f, column in enumerate(columns):
            if not column.levels:  # A slope against the direction can only be a rounding error.
                slopes[:, f] = np.where(effects[f] * column.direction < 0, 0, effects[f])
        low, high, offset = np.array([term.bounds for term in terms], np.float64).T
        if_missing = np.zeros(len(columns))
        if_missing[informative] = _INDICATOR_SCALE * w[ends[-1] : -1]
        model = Additive(
            low,
            high,
            offset,
            np.array([term.knots for term in terms]).T.copy(),
            slopes,
            centre=(slopes * np.array([term.means for term in terms]).T).sum(axis=0),
            level_effects=[e[: c.levels] for e, c in zip(effects, columns, strict=True)],
            if_missing=if_missing,
            intercept=float(w[-1]),
            importances=np.zeros(len(columns)),
        )
        spread = model.explain(X[:20_000])[1].std(axis=0)
        neutral = model.neutral_missing_terms(X, columns)
        return replace(model, if_missing=if_missing + neutral, importances=spread)


class _Term(NamedTuple):
    """One feature's columns of the design matrix, and the way back from their coefficients."""

    columns: Floats  # [k, n], centred, and 0 where the value is missing
    is_smooth: list[bool]  # whether each has the feature's own penalty, and not the shared one
    to_effects: Floats  # [segments or levels, k]
    bounds: tuple[float, float, float] = (0, 0, 0)  # low, high and offset
    knots: Floats = np.zeros(_SEGMENTS + 1)
    means: Floats = np.zeros(_SEGMENTS)  # of each segment's part of t


def _category_term(values: Floats, levels: int) -> _Term:
    columns, shares = indicators(values, levels)
    is_seen = shares > 0  # A level that was never seen gets the average effect.
    to_effects = (np.eye(levels) - shares) * is_seen[:, None]
    is_smooth = [bool(is_seen.sum() >= _LEVELS_FOR_OWN_PENALTY)] * int(is_seen.sum())
    return _Term(
        _INDICATOR_SCALE * columns.T[is_seen], is_smooth, _INDICATOR_SCALE * to_effects[:, is_seen]
    )


def _number_term(values: Floats) -> _Term:
    is_known = ~np.isnan(values)
    ordered = np.sort(values[is_known])
    if not len(ordered) or ordered[0] == ordered[-1]:
        return _Term(np.empty((0, len(values))), [], np.empty((_SEGMENTS, 0)))
    low, high, offset = _bounds(ordered)
    inner = np.clip(_rounded(_quantiles(ordered, *_KNOT_QUANTILES), high - low), low, high)

    def transformed(x: Floats) -> Floats:
        return np.log(np.clip(x, low, high) + offset) if offset else np.clip(x, low, high)

    knots = transformed(np.array([low, *inner, high]))
    parts = np.clip(transformed(values[is_known]), knots[:-1, None], knots[1:, None])
    means = parts.mean(axis=1)
    parts -= means[:, None]
    to_slopes = _line_and_hinges(parts @ parts.T / parts.shape[1], np.diff(knots) > 0)
    columns = np.zeros((to_slopes.shape[1], len(values)))
    columns[:, is_known] = to_slopes.T @ parts
    is_smooth = [at > 0 for at in range(len(columns))]
    return _Term(columns, is_smooth, to_slopes, (low, high, offset), knots, means)


def _line_and_hinges(covariance: Floats, has_length: np.ndarray) -> Floats:
    """The segments' slopes for the standardised line, and for each hinge with that line taken out.

    A hinge is the change of slope at a knot. Penalising those draws the curve to the best line.
    """
    line = has_length / math.sqrt(max(covariance.sum(), 1e-300))
    later = np.flatnonzero(has_length)[1:]
    hinges = (np.arange(_SEGMENTS)[:, None] >= later) * line[:, None]
    hinges -= np.outer(line, line @ covariance @ hinges)
    return np.column_stack([line, hinges])


def _bounds(ordered: Floats) -> tuple[float, float, float]:
    """Where the curve goes flat, and the offset of its log, or 0."""
    lowest, tenth, median, ninth, highest = _quantiles(ordered, _TAIL, 0.1, 0.5, 0.9, 1 - _TAIL)
    if lowest == highest:
        lowest, highest = ordered[0], ordered[-1]
    offset = 0.0
    if lowest >= 0 and ninth + tenth - 2 * median > _SKEWED * (ninth - tenth):
        offset = float(f"{LOG_OFFSET * np.clip(ordered, lowest, highest).mean():.2g}")
    if tenth < ninth and offset:
        factor = ((ninth + offset) / (tenth + offset)) ** _FENCE
        lowest = max(lowest, (tenth + offset) / factor - offset)
        highest = min(highest, (ninth + offset) * factor - offset)
    elif tenth < ninth:
        reach = _FENCE * (ninth - tenth)
        lowest, highest = max(lowest, tenth - reach), min(highest, ninth + reach)
    low, high = _rounded(np.array([lowest, highest]), highest - lowest).tolist()
    return low, high, offset


def _quantiles(ordered: Floats, *shares: float) -> Floats:
    return ordered[np.rint(np.multiply(shares, len(ordered) - 1)).astype(np.intp)]


def _rounded(values: Floats, spread: float) -> Floats:
    """To three digits of the spread, which suits a written equation and quotes no exact value."""
    return values.round(2 - math.floor(math.log10(spread)))


_NEWTON_STEPS = 30
_CONVERGED = 0.002  # the root mean square change in the log-odds, weighted by information
_UPDATES_A_STEP = 4
_FEW_COEFFICIENTS = 200  # with more, an update costs as much as a step
# Each penalty is drawn towards a start, as if by so many more coefficients. The first of each pair
# is for the shared penalty.
_PENALTY_STARTS = 10.0, 50.0
_PENALTY_PULLS = 1.0, 3.0
_POOL = 1.0
_MOST_PENALTY = 1e5
_HESSIAN_ROWS = 2048  # rows whose share of the Hessian is computed in cache


def _fit_by_evidence(matrix: Floats, y: Ints, group: Ints, constraints: Floats) -> Floats:
    """The coefficients, [p], of a matrix [p, n] whose last row is the intercept's.

    `group` numbers the penalty of each other row. The result keeps `constraints @ w` at 0 or more.

    Each penalty is the precision of a normal prior on a group of coefficients. Inside Newton's
    loop, MacKay's evidence update (1992) sets it to the number of those that the rows determine,
    over their sum of squares.
    """
    groups = int(group.max(initial=0)) + 1
    start, pull = (
        np.where(np.arange(groups), own, shared)
        for shared, own in (_PENALTY_STARTS, _PENALTY_PULLS)
    )
    penalties = start
    w = np.zeros(len(matrix))
    w[-1] = logit(np.array(y.mean()))
    z = w @ matrix
    for _ in range(_NEWTON_STEPS):
        p = sigmoid(z)
        information = _information(matrix, p * (1 - p))
        target = matrix @ (y - p) + information @ w
        for _ in range(_UPDATES_A_STEP if len(w) <= _FEW_COEFFICIENTS else 1):
            penalty = np.append(penalties[group], 1e-9)
            covariance = _inverse(information + np.diag(penalty))
            best = covariance @ target
            determined = np.bincount(group, (1 - penalty * covariance.diagonal())[:-1], groups)
            squares = np.bincount(group, best[:-1] ** 2, groups)
            # Few rows say little of one feature's hinges, so each is drawn towards those of all.
            typical = (determined[1:].sum() + _POOL) / (squares[1:].sum() + _POOL / start[-1])
            towards = np.where(np.arange(groups), typical, start[0])
            penalties = np.minimum((determined + pull) / (squares + pull / towards), _MOST_PENALTY)
        step = _nearest_allowed(best, covariance, constraints) - w
        change = step @ matrix

        # A full step can overshoot where the classes nearly separate.
        before, size = _objective(z, y, w, penalty), 1.0
        while size > 1e-3 and _objective(z + size * change, y, w + size * step, penalty) < before:
            size /= 2
        w, z = w + size * step, z + size * change
        if step @ information @ step < _CONVERGED**2 * information[-1, -1]:
            break
    return w


def _information(matrix: Floats, variance: Floats) -> Floats:
    total, root = np.zeros((len(matrix), len(matrix))), np.sqrt(variance)
    for rows in blocks(len(root), _HESSIAN_ROWS):
        scaled = matrix[:, rows] * root[rows]
        total += scaled @ scaled.T
    return total


def _inverse(matrix: Floats) -> Floats:
    """Of a positive definite matrix. A large one goes by halves, which is several times quicker."""
    if len(matrix) <= _FEW_COEFFICIENTS:
        return np.linalg.inv(matrix).astype(np.float64)
    half = len(matrix) // 2
    first, coupling = _inverse(matrix[:half, :half]), matrix[:half, half:]
    solved = first @ coupling
    second = _inverse(matrix[half:, half:] - coupling.T @ solved)  # of the Schur complement
    corner = -solved @ second
    return np.block([[first - corner @ solved.T, corner], [corner.T, second]])


def _objective(z: Floats, y: Ints, w: Floats, penalty: Floats) -> float:
    """The penalised log-likelihood, at the log-odds `z`."""
    return float(y @ z - softplus(z).sum() - penalty @ w**2 / 2)


def _nearest_allowed(best: Floats, covariance: Floats, constraints: Floats) -> Floats:
    """The likeliest coefficients that meet the constraints, by Lawson and Hanson's method."""
    if not len(constraints):
        return best
    pushes = covariance @ constraints.T
    coupling, values = constraints @ pushes, constraints @ best
    force, is_held = np.zeros(len(values)), np.zeros(len(values), np.bool_)
    for _ in range(3 * len(values)):
        slack = np.where(is_held, 0, values + coupling @ force)
        if slack.min() > -1e-12:
            break
        is_held[slack.argmin()] = True
        while is_held.any():
            wanted = np.zeros(len(values))
            held = np.ix_(is_held, is_held)
            wanted[is_held] = np.linalg.lstsq(coupling[held], -values[is_held])[0]
            pulls = np.flatnonzero(wanted < 0)  # A constraint can only push, so release the first.
            if not len(pulls):
                force = wanted
                break
            reach = force[pulls] / (force[pulls] - wanted[pulls])
            force += reach.min() * (wanted - force)
            is_held[pulls[reach.argmin()]] = False
    return best + pushes @ force
