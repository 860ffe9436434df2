"""The figures and curves together: the few that a card keeps, and all that an evaluation shows."""

from collections.abc import Sequence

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


class Assessment(Performance):
    threshold: float
    rows: int
    patients: int
    positive_rows: int
    certain_rows: int  # with a risk of exactly 0 or 1, which the calibration line leaves out
    observed_rate: float  # weighted to the prevalence, if one is given
    mean_probability: float
    confusion_matrix: dict[str, int]
    calibration_curve: list[curves.CurvePoint]
    thresholds: list[curves.ThresholdRow]
    decision_curve: list[curves.DecisionPoint]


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
    counts = np.bincount(2 * sample.outcome + (sample.risk >= threshold), minlength=4)
    # Each call below uses up cutoffs, so the tables come first and the ROC curve last.
    cutoffs = Cutoffs(sample, threshold)
    return {
        "threshold": threshold,
        "rows": len(sample),
        "patients": sample.patients,
        "positive_rows": int(sample.outcome.sum()),
        "certain_rows": int(sample.is_certain.sum()),
        "observed_rate": round(sample.average(sample.outcome), 6),
        "mean_probability": round(sample.average(sample.risk), 6),
        "confusion_matrix": dict(zip(cells, counts.tolist(), strict=True)),
        "method": method,
        "figures": figures_of([sample], threshold),
        "calibration": curves.risk_bins(sample, cutoffs),
        "calibration_curve": curves.calibration_curve(sample),
        "thresholds": curves.threshold_table(sample, threshold, cutoffs),
        "decision_curve": curves.decision_curve(sample, cutoffs),
        "roc": curves.roc_curve(sample, cutoffs),
    }
