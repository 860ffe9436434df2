"""What a sample shows across all risks and thresholds, at the cutoffs that show no patient."""

import math
from collections.abc import Sequence
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.stats import regression
from medpredict.stats.figures import Scorecard, benefits, decision_shares, figures_of
from medpredict.stats.intervals import rounded
from medpredict.stats.privacy import FEWEST_PATIENTS, Cutoffs
from medpredict.stats.sample import Sample

_ROC_POINTS = 100
_MOST_SCORES = 30
_TENTHS = np.arange(1, 10) / 10
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Multiples of 5% come first, so that they are the last to be withheld.
_DECISION_THRESHOLDS = [
    *(percent / 100 for percent in (*range(5, 100, 5), *range(1, 100))),
    *(permille / 1000 for permille in range(1, 10)),
]


class RocPoint(TypedDict):
    false_positive_rate: float
    true_positive_rate: float


class RiskBin(TypedDict):
    predicted: float
    observed: float
    rows: int


class CurvePoint(TypedDict):
    predicted: float
    observed: float
    low: float
    high: float


class ThresholdRow(TypedDict):
    threshold: float
    share_positive: float
    sensitivity: float | None
    specificity: float | None
    ppv: float | None
    npv: float | None
    net_benefit: NotRequired[float | None]  # not for a score in points


class DecisionPoint(TypedDict):
    """The net benefit of acting on the model's answer, on everyone, and on nobody."""

    threshold: float
    net_benefit: float
    treat_all: float
    treat_none: float


def roc_curve(sample: Sample, cutoffs: Cutoffs) -> list[RocPoint]:
    """From (0, 0) to (1, 1), evenly spaced along the curve."""
    thresholds = np.append(np.inf, np.unique(sample.risk)[::-1])
    false = _weight_flagged(sample, ~sample.is_case, thresholds)
    true = _weight_flagged(sample, sample.is_case, thresholds)
    false, true = false / false[-1], true / true[-1]

    def spaced(points: Ints) -> Ints:
        along = (false + true)[points]
        return points.take(np.unique(along.searchsorted(np.linspace(0, along[-1], _ROC_POINTS))))

    cutoffs.allow(thresholds[spaced(np.arange(len(thresholds)))].tolist())
    kept = spaced(np.flatnonzero(cutoffs.are_allowed(thresholds)))
    return [
        {"false_positive_rate": x, "true_positive_rate": y}
        for x, y in np.round([false[kept], true[kept]], 4).T.tolist()
    ]


def tenth_of(risk: Floats) -> Ints:
    return _TENTHS.searchsorted(risk, "right")


def risk_bins(sample: Sample, cutoffs: Cutoffs) -> list[RiskBin]:
    """The mean risk and the share of cases, by tenths of the scale. Sparse tenths are joined."""
    edges = cutoffs.allow(_TENTHS.tolist())
    band = np.searchsorted(edges, sample.risk, "right")
    return [
        {
            "predicted": round(sample.at_entry.average(sample.risk, rows), 6),
            "observed": round(sample.average(sample.outcome, rows), 6),
            "rows": int(rows.sum()),
        }
        for rows in (band == each for each in np.unique(band))
        if sample.count_patients(rows & sample.is_known) >= FEWEST_PATIENTS
    ]


def calibration_curve(sample: Sample) -> list[CurvePoint]:
    curve = regression.smooth_curve(sample)
    return [
        {"predicted": predicted, "observed": observed, "low": low, "high": high}
        for predicted, observed, low, high in (np.round(curve, 6).T.tolist() if curve else [])
    ]


def threshold_table(sample: Sample, own: float, cutoffs: Cutoffs) -> list[ThresholdRow]:
    table: list[Any] = []
    others = _round_scores(sample) if sample.in_points else _THRESHOLDS
    for threshold in cutoffs.allow([own, *others]):
        flagged = sample.risk >= threshold
        values = {"share_positive": sample.at_entry.average(flagged)}
        for name, (hits, among) in decision_shares(sample, flagged).items():
            values[name] = sample.average(hits, among)
        if not sample.in_points:
            values["net_benefit"] = sample.average(benefits(sample, flagged, threshold))
        table.append({"threshold": threshold} | {name: rounded(x) for name, x in values.items()})
    return table


def _round_scores(sample: Sample) -> list[float]:
    """The common values of a coarse score, or else its rounded deciles. None is one patient's."""
    scores, rows = np.unique(sample.risk, return_counts=True)
    if len(scores) <= _MOST_SCORES:
        scores = scores[rows >= FEWEST_PATIENTS]
    else:
        deciles = np.quantile(sample.risk, _TENTHS, method="lower")
        spread = np.ptp(deciles) or np.ptp(scores)
        scores = deciles.round(1 - math.floor(math.log10(spread)))
    return list(map(float, scores))


def decision_curve(sample: Sample, cutoffs: Cutoffs) -> list[DecisionPoint]:
    """Net benefit at each threshold (Vickers and Elkin, 2006), with finer steps below 1%."""
    thresholds = np.array(cutoffs.allow(_DECISION_THRESHOLDS))
    harm = thresholds / (1 - thresholds)
    true = _weight_flagged(sample, sample.is_case, thresholds)
    false = _weight_flagged(sample, ~sample.is_case, thresholds)
    model = (true - harm * false) / sample.weight.sum()
    prevalence = sample.average(sample.outcome)
    everyone = prevalence - harm * (1 - prevalence)
    return [
        {"threshold": threshold, "net_benefit": ours, "treat_all": theirs, "treat_none": 0.0}
        for threshold, ours, theirs in np.round([thresholds, model, everyone], 6).T.tolist()
    ]


def _weight_flagged(sample: Sample, rows: Bools, thresholds: Floats) -> Floats:
    """At each threshold, the total weight of those of these rows that reach it."""
    order = np.argsort(sample.risk[rows])
    below = np.append(0, sample.weight[rows][order].cumsum())
    flagged: Floats = below[-1] - below[sample.risk[rows][order].searchsorted(thresholds)]
    return flagged


class Performance(TypedDict):
    method: str
    figures: Scorecard
    roc: list[RocPoint]
    calibration: list[RiskBin]


def measure(runs: Sequence[Sample], threshold: float, method: str) -> Performance:
    """`runs` are the same rows with the risks of each run. `method` says how they came about.

    The figures are means over the runs, and the curves are those of the first.
    """
    cutoffs = Cutoffs(runs[0], threshold)
    return {
        "method": method,
        "figures": figures_of(runs, threshold),
        "calibration": risk_bins(runs[0], cutoffs),
        "roc": roc_curve(runs[0], cutoffs),
    }


def assess(sample: Sample, threshold: float, method: str) -> dict[str, Any]:
    """The counts, figures and curves of an evaluation, under their keys in it."""
    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    cell = 2 * sample.outcome + (sample.risk >= threshold)
    counts = np.bincount(cell[sample.is_known], minlength=4)
    result: dict[str, Any] = {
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
        result["calibration"] = risk_bins(sample, cutoffs)
        result["calibration_curve"] = calibration_curve(sample)
    result["thresholds"] = threshold_table(sample, threshold, cutoffs)
    if not sample.in_points:
        result["decision_curve"] = decision_curve(sample, cutoffs)
    result["roc"] = roc_curve(sample, cutoffs)
    return result


def threshold_that_flags(sample: Sample, share: float) -> float:
    """The roundest threshold that flags about this share of the rows, and not all if it can."""
    scores, rank = np.unique(sample.risk, return_inverse=True)
    if len(scores) == 1:
        return float(scores[0])
    flagged = 1 - np.bincount(rank, sample.weight).cumsum()[:-1] / sample.weight.sum()
    at = int(np.abs(flagged - share).argmin())
    highest_spared, lowest_flagged = scores[at : at + 2].tolist()
    return 0.0 - roundest_below(-lowest_flagged, -highest_spared)


def roundest_below(value: float, following: float) -> float:
    """The shortest number that divides the rows as `value` does, which may be one patient's."""
    ceilings = (round(math.ceil(value * 10**digits) / 10**digits, digits) for digits in range(10))
    return next((edge for edge in ceilings if value <= edge < following), value)
