"""Logistic regressions of the outcomes on the risks' log-odds, which measure calibration.

The intervals are Wald's if the sample is simple, and otherwise come from the influence values.
Risks of exactly 0 or 1 have no log-odds and are left out, as in R's rms.
"""

from typing import NamedTuple

import numpy as np

from medpredict.ml import solvers
from medpredict.ml.arrays import Floats
from medpredict.stats.intervals import UNKNOWN, Interval, Z, normal
from medpredict.stats.privacy import FEWEST_PATIENTS, PATIENTS_FOR_QUANTILES, can_be_divided
from medpredict.stats.sample import Sample

_CURVE_POINTS = 60
# The knots of a restricted cubic spline, as quantiles (Harrell, 2015). Each key is the fewest
# patients that the rarer class must have for those knots.
_KNOTS = {100: (0.05, 0.35, 0.65, 0.95), 30: (0.1, 0.5, 0.9), 0: ()}


class SmoothCurve(NamedTuple):
    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats


class _Fit(NamedTuple):
    coefficients: Floats
    covariance: Floats

    def interval(self, at: int) -> Interval:
        return normal(float(self.coefficients[at]), self.covariance[at, at])


def intercept(sample: Sample) -> Interval:
    """With the slope held at 1. Below 0, the risks are too high on average."""
    sample = _uncertain(sample)
    if not sample.has_both_classes:
        return UNKNOWN
    observed = sample.average(sample.outcome)
    shift = solvers.shift_to_mean(sample.log_odds, observed, sample.at_entry.weight)
    fitted = solvers.sigmoid(sample.log_odds + shift)
    return normal(shift, _covariance(sample, np.ones((len(sample), 1)), fitted)[0, 0])


def line(sample: Sample) -> tuple[Interval, Interval]:
    """The intercept and the slope together. With a slope below 1, the risks are too extreme."""
    sample = _uncertain(sample)
    fit = _regress(sample, _spline(sample.log_odds, np.empty(0)))
    return (fit.interval(0), fit.interval(1)) if fit else (UNKNOWN, UNKNOWN)


def update(sample: Sample, with_slope: bool) -> tuple[float, float]:
    """The intercept and the slope that make the mean risk right, and the spread too if asked."""
    if not with_slope:
        return intercept(sample).value, 1
    shift, slope = (each.value for each in line(sample))
    if sample.censoring and slope > 0:  # The line has weighed only the patients who stayed.
        shift = intercept(sample.with_risk(solvers.sigmoid(slope * sample.log_odds))).value
    return shift, slope


def smooth_curve(sample: Sample) -> SmoothCurve | None:
    """The observed risk against the predicted one, with its band, by a restricted cubic spline.

    It spans the predictions that were made, so it is as detailed at 1% prevalence as at 50%.
    """
    sample = _uncertain(sample)
    if sample.patients < PATIENTS_FOR_QUANTILES or not can_be_divided(sample):
        return None
    log_odds, rarer = sample.log_odds, min(sample.patients_by_class)
    quantiles = next(places for least, places in _KNOTS.items() if rarer >= least)
    # The points are rounded and stay clear of the ends, so that none is one patient's risk.
    tail = max(0.005, FEWEST_PATIENTS / sample.patients)
    grid = np.unique(np.quantile(log_odds, np.linspace(tail, 1 - tail, _CURVE_POINTS)).round(2))
    # If the spline cannot be fitted, a line still may be.
    for knots in (np.unique(np.quantile(log_odds, quantiles)), np.empty(0)):
        if fit := _regress(sample, _spline(log_odds, knots)):
            basis = _spline(grid, knots)
            centre = basis @ fit.coefficients
            half = Z * np.sqrt(np.abs(np.einsum("ij,jk,ik->i", basis, fit.covariance, basis)))
            return SmoothCurve(*map(solvers.sigmoid, (grid, centre, centre - half, centre + half)))
    return None


def _uncertain(sample: Sample) -> Sample:
    return sample.where(~sample.is_certain) if sample.is_certain.any() else sample


def _spline(x: Floats, knots: Floats) -> Floats:
    """A basis that is cubic between the knots and straight beyond them."""
    columns = [np.ones(len(x)), x]
    if len(knots) >= 3:
        above = np.maximum(x - knots[:, None], 0)
        cubes = above * above * above
        tails = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
        columns += list((tails[:-1] - tails[-1]) / (knots[-1] - knots[0]))
    return np.column_stack(columns)


def _regress(sample: Sample, X: Floats) -> _Fit | None:
    """It gives None if there is no best fit, as when X separates the outcomes."""
    if not sample.has_both_classes:
        return None
    y, zeros = sample.outcome.astype(np.float64), np.zeros(X.shape[1])
    try:
        with np.errstate(all="ignore"):
            coefficients = solvers.newton(X, y, zeros, zeros, 25, sample.weight)
            covariance = _covariance(sample, X, solvers.sigmoid(X @ coefficients))
    except (solvers.ConvergenceError, np.linalg.LinAlgError):
        return None
    variances = covariance.diagonal()
    return _Fit(coefficients, covariance) if ((variances > 0) & (variances < 1e6)).all() else None


def _covariance(sample: Sample, X: Floats, fitted: Floats) -> Floats:
    weight = sample.weight / sample.weight.mean()
    weighted = X.T * (weight * np.maximum(fitted * (1 - fitted), 1e-300))
    inverse = np.linalg.inv(weighted @ X).astype(np.float64)
    if sample.is_simple:
        return inverse
    # A heavy row pulls the fit towards itself, which hides part of its residual (HC3).
    leverage = (weighted * (inverse @ X.T)).sum(axis=0)
    residuals = (sample.outcome - fitted) / np.maximum(1 - leverage, 0.05)
    influence = inverse @ (X.T * (weight * residuals))
    return sample.covariance(np.array(list(map(sample.adjusted, influence))))
