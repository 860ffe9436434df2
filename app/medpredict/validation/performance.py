"""The figures and curves together: the few that a card keeps, and all that an evaluation shows."""

import math
from collections.abc import Sequence

import numpy as np
from typing_extensions import TypedDict

from medpredict.validation import curves
from medpredict.validation.figures import Scorecard, figures_of
from medpredict.validation.sample import Sample


class Performance(TypedDict):
    method: str
    figures: Scorecard
    roc: list[curves.RocPoint]
    calibration: list[curves.RiskBin]


class Assessment(Performance):
    threshold: float
    rows: int
    positive_rows: int
    mean_probability: float
    confusion_matrix: dict[str, int]
    calibration_curve: list[curves.CurvePoint]
    thresholds: list[curves.ThresholdRow]
    decision_curve: list[curves.DecisionPoint]


def measure(runs: Sequence[Sample], threshold: float, method: str) -> Performance:
    """`runs` are the same rows with the risks of each run. `method` says how they came about."""
    rows = np.tile(np.arange(len(runs[0])), len(runs))
    pooled = runs[0].where(rows).with_risk(np.concatenate([run.risk for run in runs]))
    bins = curves.risk_bins(pooled)
    for each in bins:
        each["rows"] = math.ceil(each["rows"] / len(runs))
    return {
        "method": method,
        "figures": figures_of(runs, threshold),
        "roc": curves.roc_curve(pooled),
        "calibration": bins,
    }


def assess(sample: Sample, threshold: float, method: str) -> Assessment:
    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    counts = np.bincount(2 * sample.outcome + (sample.risk >= threshold), minlength=4)
    return {
        "threshold": threshold,
        "rows": len(sample),
        "positive_rows": int(sample.outcome.sum()),
        "mean_probability": round(sample.average(sample.risk), 6),
        "confusion_matrix": dict(zip(cells, counts.tolist(), strict=True)),
        **measure([sample], threshold, method),
        "calibration_curve": curves.calibration_curve(sample),
        "thresholds": curves.threshold_table(sample, threshold),
        "decision_curve": curves.decision_curve(sample),
    }
