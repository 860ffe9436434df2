"""Ridge logistic regression that chooses its own penalties, without cross-validation.

Each penalty is the precision of a normal prior on a group of coefficients, and is set to maximise
the marginal likelihood. This is empirical Bayes, or the evidence framework (MacKay, 1992):

1. For fixed penalties, find the posterior mode by Newton's method.
2. Update each penalty from the mode and its covariance.
3. Repeat until no penalty moves by 5%.

Step 1 runs to convergence, because penalties that are updated short of the mode can oscillate.
The three functions at the end of this file are there only for speed.
"""

import numpy as np

from medpredict.ml.arrays import Floats, Ints, blocks
from medpredict.ml.solvers import (
    NO_CONVERGENCE,
    STEP_SIZES,
    ConvergenceError,
    logit,
    penalised_log_likelihood,
    sigmoid,
)

_MOST_STEPS = 100  # of either loop
_PENALTY_TOLERANCE = 0.05  # for the change in the log of a penalty
_MODE_TOLERANCE = 0.05  # for the change in any row's log-odds
_SAFE_STEP = 0.5  # Over this change in log-odds, the curvature varies too little to overshoot.

# Each penalty has a starting value, and a prior with the weight of so many coefficients.
_SHARED_START, _SHARED_PRIOR_WEIGHT = 10.0, 1.0
_OWN_START, _OWN_PRIOR_WEIGHT = 50.0, 3.0
_LARGEST_PENALTY = 1e5

_FEW_COEFFICIENTS = 200  # With more, the information matrix costs as much as many steps.
# That matrix is computed again only when some row's log-odds have moved this far.
_STALE_IF_FEW, _STALE_IF_MANY = 0.1, 0.6
_INFORMATION_ROWS = 2048  # It is summed over blocks of rows that fit in the cache.


class EmpiricalBayes:
    """One fit.

    `matrix` is the transposed design matrix, [p, n], whose last row is the intercept's. `groups`
    numbers the penalty of each other row: 0 is the shared penalty, and the rest are features' own.
    The coefficients w keep to `constraints @ w >= 0`.
    """

    def __init__(self, matrix: Floats, y: Ints, groups: Ints, constraints: Floats) -> None:
        self._matrix, self._y = matrix, y.astype(np.float64)
        self._groups, self._constraints = groups, constraints
        self._is_own = np.arange(groups.max(initial=0) + 1) > 0
        self._information_at = np.full(len(y), np.inf)  # the log-odds that `_information` is for

    def fit(self) -> Floats:
        """Return the coefficients."""
        w = np.zeros(len(self._matrix))
        w[-1] = logit(self._y.mean())
        group_penalties = np.where(self._is_own, _OWN_START, _SHARED_START)
        history = []
        for _ in range(_MOST_STEPS):
            penalty = np.append(group_penalties[self._groups], 0)
            w, covariance = self._posterior_mode(w, penalty)
            log_penalties = np.log(self._updated_penalties(w, penalty, covariance))
            change = log_penalties - np.log(group_penalties)
            if np.abs(change).max() < _PENALTY_TOLERANCE:
                return w
            history.append((log_penalties, change))
            group_penalties = np.exp(_extrapolate(history))
        raise ConvergenceError(NO_CONVERGENCE)

    def _updated_penalties(self, w: Floats, penalty: Floats, covariance: Floats) -> Floats:
        """MacKay's update: a group's effective degrees of freedom over its sum of squares."""
        freedom = 1 - penalty * covariance.diagonal()  # how far the data determine each coefficient
        degrees = np.bincount(self._groups, freedom[:-1], minlength=1)
        squares = np.bincount(self._groups, w[:-1] ** 2, minlength=1)
        # A small cohort says little about one feature's penalty, so its prior is the pooled one.
        pooled = (degrees[1:].sum() + 1) / (squares[1:].sum() + 1 / _OWN_START)
        prior = np.where(self._is_own, pooled, _SHARED_START)
        weight = np.where(self._is_own, _OWN_PRIOR_WEIGHT, _SHARED_PRIOR_WEIGHT)
        return np.minimum((degrees + weight) / (squares + weight / prior), _LARGEST_PENALTY)

    def _posterior_mode(self, w: Floats, penalty: Floats) -> tuple[Floats, Floats]:
        """Run Newton's method from `w`, and return the mode and its covariance."""
        z = w @ self._matrix
        covariance = self._covariance(z, penalty)
        last_length = np.inf
        for _ in range(_MOST_STEPS):
            gradient = self._matrix @ (self._y - sigmoid(z)) - penalty * w
            unconstrained = w + covariance @ gradient
            step = _project(unconstrained, covariance, self._constraints) - w
            z_step = step @ self._matrix
            length = np.abs(z_step).max()
            if length < _MODE_TOLERANCE:
                return w + step, covariance
            size = self._line_search(w, step, z, z_step, penalty) if length > _SAFE_STEP else 1.0
            w = w + size * step
            z = z + size * z_step
            # For speed, a large model keeps its Hessian while the steps shrink quickly. This is the
            # chord method (Kelley, Iterative Methods for Linear and Nonlinear Equations, 1995).
            if len(w) <= _FEW_COEFFICIENTS or length > 0.8 * last_length:
                covariance = self._covariance(z, penalty)
            last_length = length
        raise ConvergenceError(NO_CONVERGENCE)

    def _line_search(
        self, w: Floats, step: Floats, z: Floats, z_step: Floats, penalty: Floats
    ) -> float:
        """Halve the step until the fit improves. A full step overshoots where classes separate."""
        before = penalised_log_likelihood(z, self._y, w, penalty)
        for size in STEP_SIZES:
            after = penalised_log_likelihood(z + size * z_step, self._y, w + size * step, penalty)
            if after >= before:
                return float(size)
        raise ConvergenceError(NO_CONVERGENCE)

    def _covariance(self, z: Floats, penalty: Floats) -> Floats:
        """Laplace's approximation: the inverse of the negative Hessian at the log-odds `z`."""
        stale = _STALE_IF_FEW if len(penalty) <= _FEW_COEFFICIENTS else _STALE_IF_MANY
        if np.abs(z - self._information_at).max() > stale:
            self._information = _fisher_information(self._matrix, sigmoid(z))
            self._information_at = z
        try:
            return _inverse(self._information + np.diag(penalty))
        except np.linalg.LinAlgError:
            raise ConvergenceError(NO_CONVERGENCE) from None


def _project(w: Floats, covariance: Floats, constraints: Floats) -> Floats:
    """The point that meets the constraints and is nearest to `w` in Mahalanobis distance.

    The Lagrange multipliers are found by the active-set method for non-negative least squares
    (Lawson and Hanson, 1974).
    """
    if not len(constraints):
        return w
    directions = covariance @ constraints.T  # how each multiplier moves w
    coupling, values = constraints @ directions, constraints @ w
    multipliers = np.zeros_like(values)
    is_active = np.zeros_like(values, np.bool_)
    for _ in range(3 * len(values)):
        slack = np.where(is_active, 0, values + coupling @ multipliers)
        if slack.min() > -1e-12:
            break
        is_active[slack.argmin()] = True  # Add the most violated constraint.
        while is_active.any():
            active_coupling = coupling[np.ix_(is_active, is_active)]
            target = np.zeros_like(values)
            target[is_active] = np.linalg.lstsq(active_coupling, -values[is_active])[0]
            negative = np.flatnonzero(target < 0)
            if not len(negative):
                multipliers = target
                break
            # Move towards the target until a multiplier reaches 0, and release its constraint.
            fractions = multipliers[negative] / (multipliers - target)[negative]
            multipliers += fractions.min() * (target - multipliers)
            is_active[negative[fractions.argmin()]] = False
    return w + directions @ multipliers


def _extrapolate(history: list[tuple[Floats, Floats]]) -> Floats:
    """Estimate the limit of a fixed-point iteration, from each update and the change that it made.

    This is Anderson acceleration (1965) of depth one. It also damps an oscillation.
    """
    latest, change = history[-1]
    if len(history) == 1:
        return latest
    earlier, earlier_change = history[-2]
    difference = change - earlier_change
    weight = float(change @ difference) / max(float(difference @ difference), 1e-12)
    if weight > 1:  # The changes are growing, so the secant points backwards.
        return latest
    return latest + np.clip(weight * (earlier - latest), -1, 1)


def _fisher_information(matrix: Floats, p: Floats) -> Floats:
    """X' diag(p (1 - p)) X. Single precision is enough, since the mode does not depend on it."""
    roots = np.sqrt(p * (1 - p))
    total = np.zeros((len(matrix), len(matrix)))
    for rows in blocks(len(p), _INFORMATION_ROWS):
        scaled = np.multiply(matrix[:, rows], roots[rows], dtype=np.float32)
        total += scaled @ scaled.T
    return total


def _inverse(matrix: Floats) -> Floats:
    """Invert a positive definite matrix. A large one is several times faster in blocks."""
    if len(matrix) <= _FEW_COEFFICIENTS:
        return np.linalg.inv(matrix).astype(np.float64)
    half = len(matrix) // 2
    A, B, D = matrix[:half, :half], matrix[:half, half:], matrix[half:, half:]
    inverse_of_a = _inverse(A)
    solved = inverse_of_a @ B
    bottom_right = _inverse(D - B.T @ solved)  # the inverse of the Schur complement
    top_right = -solved @ bottom_right
    top_left = inverse_of_a - top_right @ solved.T
    return np.block([[top_left, top_right], [top_right.T, bottom_right]])
