"""The figures and curves together: the few that a card keeps, and all that an evaluation shows."""

from collections.abc import Sequence
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from medpredict.validation import curves
from medpredict.validation.figures import Scorecard, figures_of
from medpredict.validation.privacy import Cutoffs
from medpredict.validation.sample import Sample


class Performance(TypedDict):
    method: str
    figures: Scorecard
    roc: list[curves.RocPoint]
    calibration: list[curves.RiskBin]


class Assessment(TypedDict):
    """A score in points lacks the keys that are not required, since they need probabilities."""

    method: str
    figures: Scorecard
    threshold: float
    rows: int
    patients: int
    positive_rows: int
    observed_rate: float  # weighted to the prevalence, if one is given
    confusion_matrix: dict[str, int]
    thresholds: list[curves.ThresholdRow]
    roc: list[curves.RocPoint]
    certain_rows: NotRequired[int]  # with a risk of exactly 0 or 1, which has no log-odds
    mean_probability: NotRequired[float]
    calibration: NotRequired[list[curves.RiskBin]]
    calibration_curve: NotRequired[list[curves.CurvePoint]]
    decision_curve: NotRequired[list[curves.DecisionPoint]]


def measure(runs: Sequence[Sample], threshold: float, method: str) -> Performance:
    """`runs` are the same rows with the risks of each run. `method` says how they came about.

    The figures are means over the runs, and the curves are those of the first.
    """
    cutoffs = Cutoffs(runs[0], threshold)
    return {
        "method": method,
        "figures": figures_of(runs, threshold),
        "calibration": curves.risk_bins(runs[0], cutoffs),
        "roc": curves.roc_curve(runs[0], cutoffs),
    }


def assess(sample: Sample, threshold: float, method: str) -> Assessment:
    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    cell = 2 * sample.outcome + (sample.risk >= threshold)
    counts = np.bincount(cell[sample.is_known], minlength=4)
    result: Assessment = {
        "threshold": threshold,
        "rows": len(sample),
        "patients": sample.patients,
        "positive_rows": int(sample.outcome.sum()),
        "observed_rate": round(sample.average(sample.outcome), 6),
        "confusion_matrix": dict(zip(cells, counts.tolist(), strict=True)),
        "method": method,
        "figures": figures_of([sample], threshold),
        "thresholds": [],
        "roc": [],
    }
    # Each call below uses up cutoffs, so the tables come first and the ROC curve last.
    cutoffs = Cutoffs(sample, threshold)
    if not sample.in_points:
        result["certain_rows"] = int(sample.is_certain.sum())
        result["mean_probability"] = round(sample.mean_risk, 6)
        result["calibration"] = curves.risk_bins(sample, cutoffs)
        result["calibration_curve"] = curves.calibration_curve(sample)
    result["thresholds"] = curves.threshold_table(sample, threshold, cutoffs)
    if not sample.in_points:
        result["decision_curve"] = curves.decision_curve(sample, cutoffs)
    result["roc"] = curves.roc_curve(sample, cutoffs)
    return result
