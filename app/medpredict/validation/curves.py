"""What an evaluation shows across all risks and all thresholds."""

from typing import Any, cast

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.solvers import logit
from medpredict.study.schema import CurvePoint, DecisionPoint, ThresholdRow
from medpredict.validation import regression as calibration
from medpredict.validation.performance import at_threshold, rounded

_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def calibration_curve(y: Ints, p: Floats) -> list[CurvePoint]:
    curve = calibration.smooth_curve(y, logit(p, floor=1e-15))
    points = np.round(curve, 6).T.tolist() if curve else []
    return [
        cast(CurvePoint, dict(zip(calibration.Curve._fields, at, strict=True))) for at in points
    ]


def threshold_table(y: Ints, p: Floats, own: float) -> list[ThresholdRow]:
    rows: list[Any] = []
    for threshold in sorted({*_THRESHOLDS, own}):
        positive = p >= threshold
        figures = {
            name: rounded(e.value) for name, e in at_threshold(y, positive, threshold).items()
        }
        rows.append({"threshold": threshold, "share_positive": rounded(positive.mean()), **figures})
    return rows


def decision_curve(y: Ints, p: Floats) -> list[DecisionPoint]:
    """Net benefit at each threshold (Vickers and Elkin, 2006), with finer steps below 1%."""
    thresholds = np.append(np.arange(1, 10) / 1000, np.arange(1, 100) / 100)
    harm = thresholds / (1 - thresholds)
    cases, others = np.sort(p[y == 1]), np.sort(p[y == 0])
    true, false = (len(each) - each.searchsorted(thresholds) for each in (cases, others))
    model, everyone = (true - harm * false) / len(y), (len(cases) - harm * len(others)) / len(y)
    return [
        {"threshold": threshold, "net_benefit": ours, "treat_all": theirs, "treat_none": 0.0}
        for threshold, ours, theirs in np.round([thresholds, model, everyone], 6).T.tolist()
    ]
