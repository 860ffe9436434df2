"""The figures and curves that the card and `medpredict evaluate` both report."""

from typing import cast

import numpy as np

from medpredict.ml import metrics
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.model.card import Figure, Figures, Performance


def measure(y: Ints, probabilities: Floats, positives: Bools, method: str) -> Performance:
    """Average over the runs in `probabilities` and `positives`, both [runs, n].

    Runs reuse the same rows, so the intervals are averaged too: they do not narrow with more runs.
    """
    runs = [
        _estimates(y, p, positive) for p, positive in zip(probabilities, positives, strict=True)
    ]
    figures = {}
    for name in runs[0]:
        value, low, high = np.mean([run[name] for run in runs], axis=0).round(6).tolist()
        figures[name] = Figure(value=value, low=low, high=high)

    pooled = np.tile(y, len(runs)), probabilities.ravel()
    return {
        "method": method,
        "figures": cast(Figures, figures),
        "roc": [
            {"false_positive_rate": false, "true_positive_rate": true}
            for false, true in np.round(metrics.roc_curve(*pooled), 4).T.tolist()
        ],
        "calibration": [
            {"predicted": predicted, "observed": observed, "rows": int(np.ceil(rows / len(runs)))}
            for predicted, observed, rows in np.round(metrics.calibration(*pooled), 4).T.tolist()
        ],
    }


def _estimates(y: Ints, p: Floats, positive: Bools) -> dict[str, metrics.Estimate]:
    return {
        "accuracy": metrics.proportion(positive == y),
        "sensitivity": metrics.proportion(positive[y == 1]),
        "specificity": metrics.proportion(~positive[y == 0]),
        "accuracy_at_half": metrics.proportion((p >= 0.5) == y),
        "auc": metrics.auc(y, p),
        "log_loss": metrics.log_loss(y, p),
        "brier": metrics.brier(y, p),
    }
