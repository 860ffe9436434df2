"""The logistic function, and three ways to maximise a logistic model's penalised log-likelihood.

With z = X w and p = sigmoid(z), and a penalty that is given for each weight:

    objective  L(w) = sum(y z - log(1 + e^z)) - sum(penalty w^2) / 2
    gradient   X'(y - p) - penalty w
    Hessian    -(X' diag(p (1 - p)) X + diag(penalty))

Shapes: X [n, d], y [n], w and penalty [d]. `counts` [n] weights the rows, if they differ.
Each solver starts from the `w` that it is given.
"""

import numpy as np

from medpredict.errors import MedpredictError
from medpredict.ml.arrays import Floats, blocks

RowWeights = Floats | float

_BLOCK = 1024  # rows whose share of the Hessian is computed in cache
_WARM_START_ROWS = 20_000

NO_CONVERGENCE = (
    "The fit did not converge, so there is no model. Leave out any feature that almost decides "
    'the label or that few rows have, or set algorithm = "forest" in the task.'
)


class ConvergenceError(MedpredictError):
    """A solver stopped short of the maximum."""


def sigmoid(z: Floats) -> Floats:
    """1 / (1 + e^-z). The cap keeps the exponent finite; the result there is 1e-304."""
    return np.reciprocal(1.0 + np.exp(np.minimum(-z, 700.0)))


def logit(p: Floats, floor: float = 1e-6) -> Floats:
    """The inverse of `sigmoid`. It keeps `floor` away from 0 and 1, so the result is finite."""
    p = np.clip(p, floor, 1 - floor)
    return np.log(p / (1 - p))


def softplus(z: Floats) -> Floats:
    """log(1 + e^z), in a form that cannot overflow."""
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def shift_to_mean(log_odds: Floats, mean: float, weights: Floats | None = None) -> float:
    """What to add to all the log-odds so that their probabilities have this mean."""
    shift = 0.0
    for _ in range(200):
        p = sigmoid(log_odds + shift)
        slope = float(np.average(p * (1 - p), weights=weights))
        step = (mean - np.average(p, weights=weights)) / max(slope, 1e-12)
        shift += float(np.clip(step, -1, 1))  # a full step of Newton's can overshoot a flat tail
        if abs(step) < 1e-10:
            break
    return shift


def objective(X: Floats, y: Floats, w: Floats, penalty: Floats, counts: RowWeights = 1) -> float:
    z = X @ w
    return float((counts * y) @ z - (counts * softplus(z)).sum() - penalty @ w**2 / 2)


def gradient(X: Floats, y: Floats, w: Floats, penalty: Floats) -> Floats:
    slope: Floats = (y - sigmoid(X @ w)) @ X - penalty * w
    return slope


def newton(
    X: Floats, y: Floats, w: Floats, penalty: Floats, iterations: int, counts: RowWeights = 1
) -> Floats:
    """Newton's method, halving each step until the objective rises enough (Armijo's rule)."""
    if len(y) > _WARM_START_ROWS and penalty.any():
        # The first steps only find the neighbourhood, and every eighth row shows that as well.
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
    value = objective(X, y, w, penalty, counts)
    for _ in range(iterations):
        slope, curvature = derivatives(X, y, w, penalty, counts)
        try:
            step = np.linalg.solve(curvature, slope)
        except np.linalg.LinAlgError:
            break
        # Convergence is quadratic: after a step this small, the error is about its square.
        if np.abs(step).max() < 1e-4:
            return w + step, True
        # The last term allows for rounding in a sum over many rows.
        enough = 1e-4 * float(slope @ step) - 1e-12 * abs(value)
        for size in 0.5 ** np.arange(30):
            reached = objective(X, y, w + size * step, penalty, counts)
            if reached >= value + size * enough:
                break
        w, value = w + size * step, reached
    return w, False


def derivatives(
    X: Floats, y: Floats, w: Floats, penalty: Floats, counts: RowWeights = 1
) -> tuple[Floats, Floats]:
    """The gradient, and the Hessian with its sign changed."""
    p = sigmoid(X @ w)
    root = np.sqrt(counts * p * (1 - p))[:, None]
    curvature = np.diag(penalty)
    for rows in blocks(len(y), _BLOCK):
        scaled = X[rows] * root[rows]
        curvature += scaled.T @ scaled
    return (counts * (y - p)) @ X - penalty * w, curvature


def batch_ascent(
    X: Floats, y: Floats, w: Floats, penalty: Floats, iterations: int, step: float
) -> Floats:
    """A fixed number of fixed steps up the gradient. It makes no claim to converge."""
    for _ in range(iterations):
        w = w + step * gradient(X, y, w, penalty)
    return w


def stochastic_ascent(
    X: Floats, y: Floats, w: Floats, penalty: Floats, epochs: int, rng: np.random.Generator
) -> Floats:
    """One row at a time, each once an epoch in random order, bearing 1/n of the penalty."""
    share = penalty / len(y)
    for epoch in range(epochs):
        for i, row in enumerate(rng.permutation(len(y))):
            step = 4 / (1 + epoch + i) + 0.01
            w = w + step * gradient(X[row : row + 1], y[row : row + 1], w, share)
    return w
