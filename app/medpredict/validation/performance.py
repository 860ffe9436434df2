"""The figures and curves that a card and an evaluation both report."""

import math
from typing import cast

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.solvers import logit
from medpredict.model.card import Figure, Figures, Performance
from medpredict.validation import figures as metrics
from medpredict.validation import regression as calibration


def measure(y: Ints, probabilities: Floats, threshold: float, method: str) -> Performance:
    """Average over the runs in `probabilities`, [runs, n].

    Runs reuse the same rows, so the intervals are averaged too: they do not narrow with more runs.
    """
    pooled = np.tile(y, len(probabilities)), probabilities.ravel()
    return {
        "method": method,
        "figures": figures_of(y, probabilities, threshold),
        "roc": [
            {"false_positive_rate": false, "true_positive_rate": true}
            for false, true in np.round(metrics.roc_curve(*pooled), 4).T.tolist()
        ],
        "calibration": [
            {
                "predicted": predicted,
                "observed": observed,
                "rows": math.ceil(rows / len(probabilities)),
            }
            for predicted, observed, rows in np.round(metrics.calibration(*pooled), 4).T.tolist()
        ],
    }


def figures_of(y: Ints, probabilities: Floats, threshold: float) -> Figures:
    runs = [_estimates(y, p, threshold) for p in probabilities]
    means = {name: np.mean([run[name] for run in runs], axis=0) for name in runs[0]}
    return cast(Figures, {name: as_figure(metrics.Estimate(*m)) for name, m in means.items()})


def as_figure(estimate: metrics.Estimate) -> Figure:
    value, low, high = map(rounded, estimate)
    return {"value": value, "low": low, "high": high}


def rounded(value: float) -> float | None:
    return round(float(value), 6) if math.isfinite(value) else None


def at_threshold(y: Ints, positive: Bools, threshold: float) -> dict[str, metrics.Estimate]:
    is_case = y == 1
    return {
        "sensitivity": metrics.proportion(positive[is_case]),
        "specificity": metrics.proportion(~positive[~is_case]),
        "ppv": metrics.proportion(is_case[positive]),
        "npv": metrics.proportion(~is_case[~positive]),
        "net_benefit": metrics.mean(metrics.benefits(y, positive, threshold)),
    }


def _estimates(y: Ints, p: Floats, threshold: float) -> dict[str, metrics.Estimate]:
    positive, log_odds = p >= threshold, logit(p, floor=1e-15)
    return {
        "accuracy": metrics.proportion(positive == y),
        **at_threshold(y, positive, threshold),
        "accuracy_at_half": metrics.proportion((p >= 0.5) == y),
        "auc": metrics.auc(y, p),
        "log_loss": metrics.log_loss(y, p),
        "brier": metrics.brier(y, p),
        "scaled_brier": metrics.scaled_brier(y, p),
        "observed_expected": metrics.observed_expected(y, p),
        "calibration_intercept": calibration.intercept(y, log_odds),
        "calibration_slope": calibration.line(y, log_odds)[1],
    }
