"""Logistic regressions of the labels on a model's log-odds, which measure its calibration."""

from typing import NamedTuple

import numpy as np

from medpredict.ml import solvers
from medpredict.ml.arrays import Floats, Ints
from medpredict.validation.figures import UNKNOWN, Estimate, Z, has_both_classes, normal

_CURVE_POINTS = 60
# Where a restricted cubic spline has its knots, as quantiles (Harrell, 2015), by the fewest rows
# that the rarer class must have.
_KNOTS = {100: (0.05, 0.35, 0.65, 0.95), 30: (0.1, 0.5, 0.9), 0: ()}


class Curve(NamedTuple):
    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


def intercept(y: Ints, log_odds: Floats) -> Estimate:
    """With the slope held at 1. Below 0, the model predicts too much on average."""
    if not has_both_classes(y):
        return UNKNOWN
    shift = solvers.shift_to_mean(log_odds, float(y.mean()))
    p = solvers.sigmoid(log_odds + shift)
    return normal(shift, 1 / max(float(p @ (1 - p)), 1e-12))


def line(y: Ints, log_odds: Floats) -> tuple[Estimate, Estimate]:
    """The intercept and the slope together. Below 1, the model's risks are too extreme."""
    fitted = _regress(y, np.column_stack([np.ones(len(y)), log_odds]))
    if fitted is None:
        return UNKNOWN, UNKNOWN
    weights, covariance = fitted
    return normal(weights[0], covariance[0, 0]), normal(weights[1], covariance[1, 1])


def smooth_curve(y: Ints, log_odds: Floats) -> Curve | None:
    """The observed risk against the predicted one, with its band, by a restricted cubic spline.

    It spans the predictions that were made, so it is as detailed at 1% prevalence as at 50%.
    """
    rarer = min(y.sum(), len(y) - y.sum())
    quantiles = next(places for least, places in _KNOTS.items() if rarer >= least)
    grid = np.unique(np.quantile(log_odds, np.linspace(0.005, 0.995, _CURVE_POINTS)))
    for knots in (np.unique(np.quantile(log_odds, quantiles)), np.empty(0)):  # or else a line
        if fitted := _regress(y, _spline(log_odds, knots)):
            weights, covariance = fitted
            basis = _spline(grid, knots)
            centre = basis @ weights
            half = Z * np.sqrt(np.abs(np.einsum("ij,jk,ik->i", basis, covariance, basis)))
            return Curve(*map(solvers.sigmoid, (grid, centre, centre - half, centre + half)))
    return None


def _spline(x: Floats, knots: Floats) -> Floats:
    """A basis that is cubic between the knots and straight beyond them."""
    columns = [np.ones(len(x)), x]
    if len(knots) >= 3:
        above = np.maximum(x - knots[:, None], 0)
        cubes = above * above * above
        tails = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
        columns += list((tails[:-1] - tails[-1]) / (knots[-1] - knots[0]))
    return np.column_stack(columns)


def _regress(y: Ints, X: Floats) -> tuple[Floats, Floats] | None:
    """The weights and their covariance, or None if there is no best fit, as when X separates y."""
    labels, zeros = y.astype(np.float64), np.zeros(X.shape[1])
    try:
        with np.errstate(all="ignore"):
            weights = solvers.newton(X, labels, zeros, zeros, iterations=25)
            covariance = np.linalg.inv(solvers.derivatives(X, labels, weights, zeros)[1])
    except (solvers.ConvergenceError, np.linalg.LinAlgError):
        return None
    variances = covariance.diagonal()
    return (
        (weights, covariance.astype(np.float64))
        if ((variances > 0) & (variances < 1e6)).all()
        else None
    )
