"""The ROC, calibration and decision curves and their tables, at cutoffs that keep privacy."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, NotRequired

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Floats, Ints
from medpredict.stats import regression
from medpredict.stats.figures import Scorecard, figures_of
from medpredict.stats.intervals import rounded
from medpredict.stats.privacy import FEWEST_PATIENTS, Cutoffs
from medpredict.stats.sample import Sample

TENTHS = np.arange(1, 10) / 10

_ROC_POINTS = 100
_MOST_SCORES = 30  # A score with more distinct values is tabulated at its deciles.
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Multiples of 5% come first, so that they are the last to be withheld.
_DECISION_PERMILLES = np.r_[50:1000:50, 10:1000:10, 1:10]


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
    """The net benefit of treating the flagged patients, everyone, and nobody."""

    threshold: float
    net_benefit: float
    treat_all: float
    treat_none: float


class _Confusion(NamedTuple):
    """The weighted cells of the confusion matrix, at each of some thresholds."""

    tn: Floats
    fn: Floats
    fp: Floats
    tp: Floats

    def net_benefit(self, thresholds: Floats) -> Floats:
        harm = thresholds / (1 - thresholds)
        return (self.tp - harm * self.fp) / sum(self)


def _confusion(sample: Sample, thresholds: Floats) -> _Confusion:
    scores, _ = sample.ranking
    unflagged = sample.weight_below.take(scores.searchsorted(thresholds), axis=1)
    flagged = sample.weight_below[:, -1:] - unflagged
    return _Confusion(*unflagged, *flagged)


def roc_curve(sample: Sample, cutoffs: Cutoffs) -> list[RocPoint]:
    """Points from (0, 0) to (1, 1), evenly spaced along the curve."""
    scores, _ = sample.ranking
    thresholds = np.append(np.inf, scores[::-1])
    fp, tp = sample.weight_below[:, -1:] - sample.weight_below[:, ::-1]
    fpr, tpr = fp / fp[-1], tp / tp[-1]

    def evenly_spaced(points: Ints) -> Ints:
        distance = (fpr + tpr)[points]
        steps = np.linspace(0, distance[-1], _ROC_POINTS)
        return points.take(np.unique(distance.searchsorted(steps)))

    wanted = evenly_spaced(np.arange(len(thresholds)))
    cutoffs.allow(thresholds[wanted])
    kept = evenly_spaced(np.flatnonzero(cutoffs.are_allowed(thresholds)))
    rates = np.round([fpr[kept], tpr[kept]], 4).T
    return [{"false_positive_rate": x, "true_positive_rate": y} for x, y in rates.tolist()]


def tenth_of(risk: Floats) -> Ints:
    """The band of each risk: 0 for under 10%, up to 9 for 90% or more."""
    return TENTHS.searchsorted(risk, "right")


def risk_bins(sample: Sample, cutoffs: Cutoffs) -> list[RiskBin]:
    """The mean risk and the observed rate in bands of 10%. Sparse bands are merged."""
    edges = [-math.inf, *cutoffs.allow(TENTHS), math.inf]
    bins: list[RiskBin] = []
    for low, high in pairwise(edges):
        rows = (low <= sample.risk) & (sample.risk < high)
        if sample.count_patients(rows & sample.is_known) >= FEWEST_PATIENTS:
            predicted = round(sample.at_entry.average(sample.risk, rows), 6)
            observed = round(sample.average(sample.outcome, rows), 6)
            bins.append({"predicted": predicted, "observed": observed, "rows": int(rows.sum())})
    return bins


def calibration_curve(sample: Sample) -> list[CurvePoint]:
    curve = regression.smooth_curve(sample)
    if curve is None:
        return []
    return [
        {"predicted": predicted, "observed": observed, "low": low, "high": high}
        for predicted, observed, low, high in curve.round(6).tolist()
    ]


def threshold_table(sample: Sample, own: float, cutoffs: Cutoffs) -> list[ThresholdRow]:
    others = _round_scores(sample) if sample.in_points else _THRESHOLDS
    allowed = cutoffs.allow([own, *others])
    thresholds = np.array(allowed)
    tn, fn, fp, tp = cells = _confusion(sample, thresholds)
    with np.errstate(divide="ignore", invalid="ignore"):  # An undefined figure becomes null.
        columns: dict[str, Any] = {
            "share_positive": [sample.at_entry.average(sample.risk >= each) for each in allowed],
            "sensitivity": tp / (tp + fn),
            "specificity": tn / (tn + fp),
            "ppv": tp / (tp + fp),
            "npv": tn / (tn + fn),
        }
        if not sample.in_points:
            columns["net_benefit"] = cells.net_benefit(thresholds)
    table: list[Any] = [{"threshold": threshold} for threshold in allowed]
    for name, values in columns.items():
        for row, value in zip(table, values, strict=True):
            row[name] = rounded(value)
    return table


def _round_scores(sample: Sample) -> list[float]:
    """The common values of a coarse score, or else its rounded deciles. None reveals a patient."""
    scores, rows = np.unique(sample.risk, return_counts=True)
    if len(scores) <= _MOST_SCORES:
        scores = scores[rows >= FEWEST_PATIENTS]
    else:
        deciles = np.quantile(sample.risk, TENTHS, method="lower")
        spread = np.ptp(deciles) or np.ptp(scores)
        scores = deciles.round(1 - math.floor(math.log10(spread)))
    return list(map(float, scores))


def decision_curve(sample: Sample, cutoffs: Cutoffs) -> list[DecisionPoint]:
    """Net benefit at each threshold (Vickers and Elkin, 2006), with finer steps below 1%."""
    thresholds = np.array(cutoffs.allow(_DECISION_PERMILLES / 1000))
    model = _confusion(sample, thresholds).net_benefit(thresholds)
    prevalence = sample.observed_rate
    everyone = prevalence - thresholds / (1 - thresholds) * (1 - prevalence)
    return [
        {"threshold": threshold, "net_benefit": benefit, "treat_all": treat_all, "treat_none": 0.0}
        for threshold, benefit, treat_all in np.round([thresholds, model, everyone], 6).T.tolist()
    ]


class Performance(TypedDict):
    method: str
    figures: Scorecard
    roc: list[RocPoint]
    calibration: list[RiskBin]


def measure(runs: Sequence[Sample], threshold: float, method: str) -> Performance:
    """Summarise a model's performance for its card. `method` says how it was measured.

    `runs` hold the same rows, with the risks from each run of a cross-validation. The figures are
    means over the runs, and the curves are those of the first.
    """
    cutoffs = Cutoffs(runs[0], threshold)
    return {
        "method": method,
        "figures": figures_of(runs, threshold),
        "calibration": risk_bins(runs[0], cutoffs),
        "roc": roc_curve(runs[0], cutoffs),
    }


def assess(sample: Sample, threshold: float, method: str) -> dict[str, Any]:
    """The counts, figures and curves of an evaluation, under their JSON keys."""
    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    cell = 2 * sample.outcome + (sample.risk >= threshold)
    counts = np.bincount(cell[sample.is_known], minlength=4)
    result: dict[str, Any] = {
        "threshold": threshold,
        "rows": len(sample),
        "patients": sample.patients,
        "positive_rows": int(sample.outcome.sum()),
        "observed_rate": round(sample.observed_rate, 6),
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
    """The roundest threshold that flags about this share of the rows, but if possible not all."""
    scores, rank = sample.ranking
    if len(scores) == 1:
        return float(scores[0])
    weight_up_to = np.bincount(rank, sample.weight).cumsum()[:-1]
    flagged = 1 - weight_up_to / sample.weight.sum()
    at = np.abs(flagged - share).argmin()
    highest_unflagged, lowest_flagged = scores[at : at + 2].tolist()
    return 0.0 - roundest_between(-lowest_flagged, -highest_unflagged)  # 0.0 - avoids -0.0


def roundest_between(low: float, high: float) -> float:
    """The number in [low, high) with the fewest decimals. `low` may be one patient's value."""
    for decimals in range(10):
        scale: int = 10**decimals
        edge = math.ceil(low * scale) / scale
        if low <= edge < high:
            return edge
    return low
