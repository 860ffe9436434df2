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
from medpredict.stats.sample import Sample, once_per_sample

_CURVE_POINTS = 60
# The knots of a restricted cubic spline, as quantiles (Harrell, 2015). Each key is the fewest
# patients that the rarer class must have for those knots.
_KNOTS = {100: (0.05, 0.35, 0.65, 0.95), 30: (0.1, 0.5, 0.9), 0: ()}
_NO_KNOTS = np.empty(0)  # gives a straight line


class _Fit(NamedTuple):
    coefficients: Floats
    covariance: Floats

    def interval(self, at: int) -> Interval:
        return normal(float(self.coefficients[at]), self.covariance[at, at])


def intercept(sample: Sample) -> Interval:
    """Calibration-in-the-large: the intercept at a slope of 1. Below 0, the risks are too high."""
    sample = _with_log_odds(sample)
    if not sample.has_both_classes:
        return UNKNOWN
    observed = sample.observed_rate
    shift = solvers.shift_to_mean(sample.log_odds, observed, sample.at_entry.weight)
    fitted = solvers.sigmoid(sample.log_odds + shift)
    constant = np.ones((len(sample), 1))
    return normal(shift, _covariance(sample, constant, fitted).item())


@once_per_sample
def line(sample: Sample) -> tuple[Interval, Interval]:
    """The calibration line's intercept and slope (Cox, 1958). A slope below 1 means too extreme."""
    sample = _with_log_odds(sample)
    fit = _regress(sample, _NO_KNOTS, start=np.zeros(2))
    return (fit.interval(0), fit.interval(1)) if fit else (UNKNOWN, UNKNOWN)


def update(sample: Sample, with_slope: bool) -> tuple[float, float]:
    """Logistic recalibration: the intercept that corrects the mean risk, and a slope if asked."""
    if not with_slope:
        return intercept(sample).value, 1
    shift, slope = (each.value for each in line(sample))
    if sample.censoring and slope > 0:
        # The line gives censored rows no weight, but the mean risk is that of all rows.
        rescaled = sample.with_risk(solvers.sigmoid(slope * sample.log_odds))
        shift = intercept(rescaled).value
    return shift, slope


def smooth_curve(sample: Sample) -> Floats | None:
    """The flexible calibration curve, as rows of predicted, observed, low and high risk.

    Its points are quantiles of the risks, so it is as detailed at 1% prevalence as at 50%.
    """
    sample = _with_log_odds(sample)
    if sample.patients < PATIENTS_FOR_QUANTILES or not can_be_divided(sample):
        return None
    ordered = sample.log_odds[sample.order]
    # The points are rounded and stay clear of the ends, so that none is one patient's risk.
    tail = max(0.005, FEWEST_PATIENTS / sample.patients)
    points = np.quantile(ordered, np.linspace(tail, 1 - tail, _CURVE_POINTS))
    points = np.unique(points.round(2))
    knot_quantiles = next(places for fewest, places in _KNOTS.items() if sample.events >= fewest)
    spline_knots = np.unique(np.quantile(ordered, knot_quantiles))
    start = np.nan_to_num([each.value for each in line(sample)])  # which saves half the steps
    for knots in (spline_knots, _NO_KNOTS):  # A line may converge where the spline does not.
        if fit := _regress(sample, knots, start):
            basis = _spline_basis(points, knots)
            centre = basis @ fit.coefficients
            variance = np.einsum("ij,jk,ik->i", basis, fit.covariance, basis)
            half = Z * np.sqrt(np.abs(variance))
            return solvers.sigmoid(np.column_stack([points, centre, centre - half, centre + half]))
    return None


def _with_log_odds(sample: Sample) -> Sample:
    return sample.where(~sample.is_certain) if sample.is_certain.any() else sample


def _spline_basis(x: Floats, knots: Floats) -> Floats:
    """The restricted cubic spline basis: cubic between the knots, and linear beyond them."""

    def cube_above(knot: float) -> Floats:
        above: Floats = np.maximum(x - knot, 0)
        return above * above * above

    def tail(knot: float) -> Floats:
        last = float(knots[-1])
        return (cube_above(knot) - cube_above(last)) / (last - knot)

    basis = np.ones((len(x), max(len(knots), 2)), order="F")  # Few columns are faster this way.
    basis[:, 1] = x
    for column, knot in enumerate(knots[:-2], start=2):
        basis[:, column] = (tail(knot) - tail(knots[-2])) / (knots[-1] - knots[0])
    return basis


def _regress(sample: Sample, knots: Floats, start: Floats) -> _Fit | None:
    """The maximum likelihood fit, or None if there is none, as under complete separation.

    The search begins at `start`, which is an intercept and a slope.
    """
    if not sample.has_both_classes:
        return None
    X, y = _spline_basis(sample.log_odds, knots), sample.outcome.astype(np.float64)
    no_penalty = np.zeros(X.shape[1])
    start = np.pad(start, (0, X.shape[1] - 2))
    try:
        with np.errstate(all="ignore"):
            coefficients = solvers.newton(X, y, start, no_penalty, 25, sample.weight)
            covariance = _covariance(sample, X, solvers.sigmoid(X @ coefficients))
    except (solvers.ConvergenceError, np.linalg.LinAlgError):
        return None
    variances = covariance.diagonal()
    is_estimable = variances.min() > 0 and variances.max() < 1e6
    return _Fit(coefficients, covariance) if is_estimable else None


def _covariance(sample: Sample, X: Floats, fitted: Floats) -> Floats:
    """The inverse Fisher information for a simple sample, and otherwise the sandwich estimator."""
    weight = sample.weight / sample.weight.mean()
    variance = np.maximum(fitted * (1 - fitted), 1e-300)
    weighted = X.T * (weight * variance)
    information = weighted @ X
    if np.linalg.cond(information) > 1e13:  # Rounding errors can make it look invertible.
        raise np.linalg.LinAlgError("There are too few distinct risks.")
    inverse = np.linalg.inv(information).astype(np.float64)
    if sample.is_simple:
        return inverse
    # A heavy row pulls the fit towards itself, so HC3 inflates its residual.
    leverage = (weighted * (inverse @ X.T)).sum(axis=0)
    residuals = (sample.outcome - fitted) / np.maximum(1 - leverage, 0.05)
    influence = inverse @ (X.T * (weight * residuals))
    return sample.covariance(np.array(list(map(sample.adjusted, influence))))
