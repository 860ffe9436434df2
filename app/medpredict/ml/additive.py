"""The default model: a penalised logistic regression in which each number has a linear spline.

The log-odds are an intercept plus one contribution for each feature. For a number x,

    t = x, held between `low` and `high`; or log(that + offset), if the feature is skewed
    contribution = sum(slopes[k] * (t held between knots[k] and knots[k + 1])) - centre

so it is a line with up to three inner knots, and flat beyond the bulk of the training values, where
a typing error can do no harm. A category contributes the effect of its level.

Straight-line slopes and levels share one penalty. Each feature's changes of slope have their own,
and so do the levels of a large category. `_EvidenceFit` chooses them all from the rows, with no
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
from medpredict.ml.solvers import NO_CONVERGENCE, ConvergenceError, logit, sigmoid, softplus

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
        require_room(len(X), count_coefficients(columns))
        design = _Design(X, columns)
        evidence = _EvidenceFit(design.matrix, y, design.groups(), design.constraints())
        model = design.model(evidence.solve())
        spread = model.explain(X[:20_000])[1].std(axis=0)
        if_missing, intercept = model.neutral_missing_terms(X, columns, float(y.mean()))
        return replace(model, if_missing=if_missing, intercept=intercept, importances=spread)


def count_coefficients(columns: Sequence[Column]) -> int:
    return sum(column.levels or _SEGMENTS for column in columns)


class _Design:
    """The design matrix, [p, n], and the way back from its coefficients to a model.

    Its rows are each feature's term, an indicator for each optional feature that has missing
    values, and the intercept. The model keeps an indicator only if it is informative. The others
    are nuisance parameters: without them, the slopes would learn who was not tested.
    """

    def __init__(self, X: Floats, columns: Sequence[Column]) -> None:
        by_feature = np.ascontiguousarray(X.T)
        self._columns = columns
        self._terms = [
            _category_term(values, column.levels) if column.levels else _number_term(values)
            for values, column in zip(by_feature, columns, strict=True)
        ]
        parts = [term.columns for term in self._terms]
        ends = np.cumsum([len(part) for part in parts]).tolist()
        self._places = list(map(slice, [0, *ends], ends))
        is_missing = np.isnan(by_feature)
        self._is_informative = np.array([column.informative_gaps for column in columns])
        is_neutral = np.array([column.has_neutral_gaps for column in columns])
        self._has_indicator = (self._is_informative | is_neutral) & is_missing.any(axis=1)
        missing = _INDICATOR_SCALE * is_missing[self._has_indicator]
        self.matrix = np.concatenate([*parts, missing, np.ones((1, len(X)))])

    def groups(self) -> Ints:
        """Which penalty each coefficient has. 0 is the shared one, and the intercept has none."""
        groups = np.zeros(len(self.matrix) - 1, np.intp)
        for f, term in enumerate(self._terms):
            groups[self._places[f]] = np.where(term.is_smooth, f + 1, 0)
        return groups

    def constraints(self) -> Floats:
        """For each slope of a feature with a direction, a row that gives it, signed that way."""
        directed = [f for f, column in enumerate(self._columns) if column.direction]
        constraints = np.zeros((len(directed), _SEGMENTS, len(self.matrix)))
        for rows, f in zip(constraints, directed, strict=True):
            rows[:, self._places[f]] = self._columns[f].direction * self._terms[f].to_effects
        return constraints.reshape(-1, len(self.matrix))

    def model(self, w: Floats) -> Additive:
        d = len(self._terms)
        slopes, level_effects = np.zeros((_SEGMENTS, d)), []
        for f, column in enumerate(self._columns):
            effects = self._terms[f].to_effects @ w[self._places[f]]
            level_effects.append(effects[: column.levels])
            if not column.levels:  # A slope against the direction can only be a rounding error.
                slopes[:, f] = np.where(effects * column.direction < 0, 0, effects)
        low, high, offset = np.array([term.bounds for term in self._terms], np.float64).T
        knots = np.column_stack([term.knots for term in self._terms])
        means = np.column_stack([term.means for term in self._terms])
        if_missing = np.zeros(d)
        if_missing[self._has_indicator] = _INDICATOR_SCALE * w[self._places[-1].stop : -1]
        return Additive(
            low,
            high,
            offset,
            knots,
            slopes,
            centre=(slopes * means).sum(axis=0),
            level_effects=level_effects,
            if_missing=np.where(self._is_informative, if_missing, 0),
            intercept=float(w[-1]),
            importances=np.zeros(d),
        )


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
    known = np.flatnonzero(~np.isnan(values))  # NumPy is quicker with places than with a mask
    ordered = np.sort(values[known])
    if not len(ordered) or ordered[0] == ordered[-1]:
        return _Term(np.empty((0, len(values))), [], np.empty((_SEGMENTS, 0)))
    low, high, offset = _bounds(ordered)
    inner = np.clip(_rounded(_quantiles(ordered, *_KNOT_QUANTILES), high - low), low, high)

    def transformed(x: Floats) -> Floats:
        return np.log(np.clip(x, low, high) + offset) if offset else np.clip(x, low, high)

    knots = transformed(np.array([low, *inner, high]))
    parts = np.clip(transformed(values[known]), knots[:-1, None], knots[1:, None])
    means = parts.mean(axis=1)
    parts -= means[:, None]
    to_slopes = _line_and_hinges(parts @ parts.T / parts.shape[1], np.diff(knots) > 0)
    columns = np.zeros((to_slopes.shape[1], len(values)))
    for column, known_part in zip(columns, to_slopes.T @ parts, strict=True):
        column[known] = known_part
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


_MOST_STEPS = 100  # of either loop
_PENALTIES_SETTLED = 0.05  # the largest change in the log of a penalty
_LOG_ODDS_SETTLED = 0.05  # the largest change in a row's log-odds, at Newton's last step
_SAFE_STEP = 0.5  # in log-odds; the curvature changes too little over it for Newton to overshoot
_FEW_COEFFICIENTS = 200  # with more, the information matrix costs as much as many steps
# The information is measured again once a row's log-odds have moved so far.
_STALE_IF_FEW, _STALE_IF_MANY = 0.1, 0.6
# Each penalty is drawn towards a start, as if by so many more coefficients.
_SHARED_START, _SHARED_PULL = 10.0, 1.0
_OWN_START, _OWN_PULL = 50.0, 3.0
_MOST_PENALTY = 1e5
_HESSIAN_ROWS = 2048  # rows whose share of the Hessian is computed in cache


class _EvidenceFit:
    """Penalised logistic regression, with the penalties that maximise the marginal likelihood.

    Each penalty is the precision of a normal prior on a group of coefficients. This is MacKay's
    evidence framework (Neural Computation, 1992), as two nested loops. The inner one finds the
    posterior mode for fixed penalties, and the outer one updates the penalties from that mode.
    Updating them from a point short of the mode can oscillate.

    `matrix` is [p, n], and its last row is the intercept's. `groups` numbers the penalty of each
    other row. The coefficients keep `constraints @ w` at 0 or more.
    """

    def __init__(self, matrix: Floats, y: Ints, groups: Ints, constraints: Floats) -> None:
        self._matrix, self._y = matrix, y.astype(np.float64)
        self._groups, self._constraints = groups, constraints
        self._is_own = np.arange(groups.max(initial=0) + 1) > 0
        self._penalties = np.where(self._is_own, _OWN_START, _SHARED_START)
        self._w = np.zeros(len(matrix))
        self._w[-1] = logit(self._y.mean())
        self._measured_at = np.full(len(y), np.inf)  # the log-odds that `_information` is for

    def solve(self) -> Floats:
        """The coefficients, once no penalty moves by 5%."""
        updates = []
        for _ in range(_MOST_STEPS):
            penalty = np.append(self._penalties[self._groups], 0)
            covariance = self._find_mode(penalty)
            updated = np.log(self._update_penalties(penalty, covariance))
            change = updated - np.log(self._penalties)
            if np.abs(change).max() < _PENALTIES_SETTLED:
                return self._w
            updates.append((updated, change))
            self._penalties = np.exp(_extrapolate(updates))
        raise ConvergenceError(NO_CONVERGENCE)

    def _find_mode(self, penalty: Floats) -> Floats:
        """Move the coefficients to the mode by Newton's method, and return their covariance.

        A wide model keeps its Hessian while the steps shrink quickly, which is the chord method
        (Kelley, Iterative Methods for Linear and Nonlinear Equations, 1995).
        """
        z = self._w @ self._matrix
        covariance = self._covariance(z, penalty)
        last_length = np.inf
        for _ in range(_MOST_STEPS):
            gradient = self._matrix @ (self._y - sigmoid(z)) - penalty * self._w
            best = self._w + covariance @ gradient
            step = _nearest_allowed(best, covariance, self._constraints) - self._w
            change = step @ self._matrix
            length = np.abs(change).max()
            if length < _LOG_ODDS_SETTLED:
                self._w = self._w + step
                return covariance
            size = self._step_size(z, change, step, penalty) if length > _SAFE_STEP else 1.0
            self._w = self._w + size * step
            z += size * change
            if len(step) <= _FEW_COEFFICIENTS or length > 0.8 * last_length:
                covariance = self._covariance(z, penalty)
            last_length = length
        raise ConvergenceError(NO_CONVERGENCE)

    def _covariance(self, z: Floats, penalty: Floats) -> Floats:
        """The inverse of the Hessian at the log-odds `z`: Laplace's approximation."""
        stale = _STALE_IF_FEW if len(penalty) <= _FEW_COEFFICIENTS else _STALE_IF_MANY
        if np.abs(z - self._measured_at).max() > stale:
            self._information = _information(self._matrix, sigmoid(z))
            self._measured_at = z.copy()
        try:
            return _inverse(self._information + np.diag(penalty))
        except np.linalg.LinAlgError:
            raise ConvergenceError(NO_CONVERGENCE) from None

    def _step_size(self, z: Floats, change: Floats, step: Floats, penalty: Floats) -> float:
        """Halve the step until the fit improves: a full one overshoots where classes separate."""
        before = _objective(z, self._y, self._w, penalty)
        for size in 0.5 ** np.arange(30):
            if _objective(z + size * change, self._y, self._w + size * step, penalty) >= before:
                return float(size)
        raise ConvergenceError(NO_CONVERGENCE)

    def _update_penalties(self, penalty: Floats, covariance: Floats) -> Floats:
        """MacKay's update: a group's effective number of parameters over its sum of squares."""
        shares = 1 - penalty * covariance.diagonal()  # how far the rows determine each coefficient
        effective = np.bincount(self._groups, shares[:-1], minlength=1)
        squares = np.bincount(self._groups, self._w[:-1] ** 2, minlength=1)
        # Few rows say little of one feature's hinges, so each is drawn towards those of all.
        pooled = (effective[1:].sum() + 1) / (squares[1:].sum() + 1 / _OWN_START)
        towards = np.where(self._is_own, pooled, _SHARED_START)
        pull = np.where(self._is_own, _OWN_PULL, _SHARED_PULL)
        return np.minimum((effective + pull) / (squares + pull / towards), _MOST_PENALTY)


def _extrapolate(updates: list[tuple[Floats, Floats]]) -> Floats:
    """Where a fixed-point iteration is heading, from each update and the change that it made.

    This is Anderson's acceleration (1965) of depth one. It hastens a crawl and damps a swing.
    """
    if len(updates) == 1:
        return updates[0][0]
    (earlier, earlier_change), (latest, change) = updates[-2:]
    difference = change - earlier_change
    weight = float(change @ difference) / max(float(difference @ difference), 1e-12)
    if weight > 1:  # The changes are growing, so the secant points backwards.
        return latest
    leap = weight * (earlier - latest)
    return latest + np.clip(leap, -1, 1)


def _information(matrix: Floats, risk: Floats) -> Floats:
    """Fisher's information. Single precision will do, since the mode does not depend on it."""
    total = np.zeros((len(matrix), len(matrix)))
    root = np.sqrt(risk * (1 - risk))
    for rows in blocks(len(root), _HESSIAN_ROWS):
        scaled = np.multiply(matrix[:, rows], root[rows], dtype=np.float32)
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


def _objective(z: Floats, y: Floats, w: Floats, penalty: Floats) -> float:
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
