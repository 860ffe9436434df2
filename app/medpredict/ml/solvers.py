"""The logistic function, and three ways to fit a logistic regression with a ridge (L2) penalty.

With log-odds z = X w, probabilities p = sigmoid(z), and a penalty for each coefficient:

    penalised log-likelihood   sum(y z - log(1 + e^z)) - sum(penalty w^2) / 2
    gradient                   X'(y - p) - penalty w
    negative Hessian           X' diag(p (1 - p)) X + diag(penalty)

See Hastie, Tibshirani and Friedman, The Elements of Statistical Learning (2009), section 4.4.

X is [n, d], y is [n], and w and penalty are [d]. `counts` [n] holds the rows' weights, if they
differ. Each solver starts from the `w` that it is given.
"""

import numpy as np

from medpredict.errors import MedpredictError
from medpredict.ml.arrays import Floats, blocks

RowWeights = Floats | float

NO_CONVERGENCE = (
    "The fit did not converge, so there is no model. Leave out any feature that almost decides "
    'the label or that few rows have, or set algorithm = "forest" in the task.'
)
STEP_SIZES = 0.5 ** np.arange(30)  # A line search tries these in turn.

_HESSIAN_ROWS = 1024  # The Hessian is summed over blocks of rows that fit in the cache.
_WARM_START_ROWS = 20_000
# These are arrays because NumPy would convert a Python number on every call.
_ONE: Floats = np.array(1.0)
_LARGEST_EXPONENT: Floats = np.array(700.0)


class ConvergenceError(MedpredictError):
    """A solver stopped short of the maximum."""


def sigmoid(z: Floats) -> Floats:
    """1 / (1 + e^-z). The exponent is capped so that it cannot overflow."""
    return np.reciprocal(_ONE + np.exp(np.minimum(-z, _LARGEST_EXPONENT)))


def logit(p: Floats, floor: float = 1e-6) -> Floats:
    """The inverse of `sigmoid`. It keeps `floor` away from 0 and 1, so the result is finite."""
    p = np.clip(p, floor, 1 - floor)
    return np.log(p / (1 - p))


def penalised_log_likelihood(
    z: Floats, y: Floats, w: Floats, penalty: Floats, counts: RowWeights = 1
) -> float:
    # This is log(1 + e^z), in a form that cannot overflow. It is faster than `np.logaddexp`.
    softplus = np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))
    log_likelihood = (counts * y) @ z - np.sum(counts * softplus)
    return float(log_likelihood - penalty @ w**2 / 2)


def gradient(X: Floats, residuals: Floats, w: Floats, penalty: Floats) -> Floats:
    """The residuals are y - p."""
    return residuals @ X - penalty * w


def negative_hessian(X: Floats, variances: Floats, penalty: Floats) -> Floats:
    """The variances are p (1 - p)."""
    roots = np.sqrt(variances)[:, None]
    total = np.diag(penalty)
    for rows in blocks(len(X), _HESSIAN_ROWS):
        scaled = X[rows] * roots[rows]
        total += scaled.T @ scaled
    return total


def newton(
    X: Floats, y: Floats, w: Floats, penalty: Floats, iterations: int, counts: RowWeights = 1
) -> Floats:
    """Newton's method, which for this model is iteratively reweighted least squares (IRLS)."""
    if len(y) > _WARM_START_ROWS and penalty.any():
        # For speed, the first steps use every eighth row. They need only get near the maximum.
        w, _ = _newton_steps(X[::8].copy(), y[::8], w, penalty, min(iterations, 8), 1)
    w, converged = _newton_steps(X, y, w, penalty, iterations, counts)
    if not converged:
        raise ConvergenceError(
            f"Newton's method did not converge in {iterations} iterations. Allow more iterations, "
            "or use a stronger penalty (a smaller C)."
        )
    return w


def _newton_steps(
    X: Floats, y: Floats, w: Floats, penalty: Floats, iterations: int, counts: RowWeights
) -> tuple[Floats, bool]:
    """Return the last coefficients, and whether they have converged."""
    z = X @ w
    value = penalised_log_likelihood(z, y, w, penalty, counts)
    for _ in range(iterations):
        p = sigmoid(z)
        slope = gradient(X, counts * (y - p), w, penalty)
        curvature = negative_hessian(X, counts * p * (1 - p), penalty)
        try:
            step = np.linalg.solve(curvature, slope)
        except np.linalg.LinAlgError:
            break
        # Convergence is quadratic: after a step this small, the error is about its square.
        if np.abs(step).max() < 1e-4:
            return w + step, True

        # Halve the step until the likelihood rises enough (Armijo, 1966). The last term allows for
        # rounding in a sum over many rows.
        enough = 1e-4 * (slope @ step) - 1e-12 * abs(value)
        for size in STEP_SIZES:
            trial = w + size * step
            z = X @ trial
            reached = penalised_log_likelihood(z, y, trial, penalty, counts)
            if reached >= value + size * enough:
                break
        w, value = trial, reached
    return w, False


def batch_ascent(
    X: Floats, y: Floats, w: Floats, penalty: Floats, iterations: int, step: float
) -> Floats:
    """Gradient ascent with a fixed step size and number of steps. It may not converge."""
    for _ in range(iterations):
        residuals = y - sigmoid(X @ w)
        w = w + step * gradient(X, residuals, w, penalty)
    return w


def stochastic_ascent(
    X: Floats, y: Floats, w: Floats, penalty: Floats, epochs: int, rng: np.random.Generator
) -> Floats:
    """Stochastic gradient ascent. Each epoch takes a step for each row, in a random order."""
    row_penalty = penalty / len(y)
    for epoch in range(epochs):
        for i, row in enumerate(rng.permutation(len(y))):
            x = X[row : row + 1]
            residual = y[row] - sigmoid(x @ w)
            step = 4 / (1 + epoch + i) + 0.01
            w = w + step * gradient(x, residual, w, row_penalty)
    return w


def shift_to_mean(log_odds: Floats, mean: float, weights: Floats | None = None) -> float:
    """Find what to add to all the log-odds so that their probabilities have this mean.

    This is Newton's method for an intercept, with the log-odds as an offset.
    """
    shift = 0.0
    for _ in range(200):
        p = sigmoid(log_odds + shift)
        slope = float(np.average(p * (1 - p), weights=weights))
        step = (mean - np.average(p, weights=weights)) / max(slope, 1e-12)
        shift += float(np.clip(step, -1, 1))  # A full step can overshoot from a flat tail.
        if abs(step) < 1e-10:
            break
    return shift
