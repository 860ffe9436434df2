"""What a sample shows across all risks and all thresholds."""

from typing import Any

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.validation import regression
from medpredict.validation.figures import benefits, decision_shares
from medpredict.validation.intervals import rounded
from medpredict.validation.sample import Sample

_ROC_POINTS = 100
_TENTHS = np.arange(1, 10) / 10
_THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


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
    net_benefit: float | None


class DecisionPoint(TypedDict):
    """The net benefit of acting on the model's answer, on everyone, and on nobody."""

    threshold: float
    net_benefit: float
    treat_all: float
    treat_none: float


def roc_curve(sample: Sample) -> list[RocPoint]:
    """From (0, 0) to (1, 1), evenly spaced along the curve."""
    thresholds = np.append(np.inf, np.unique(sample.risk)[::-1])
    false = _weight_flagged(sample, ~sample.is_case, thresholds)
    true = _weight_flagged(sample, sample.is_case, thresholds)
    false, true = false / false[-1], true / true[-1]
    kept = np.unique((false + true).searchsorted(np.linspace(0, 2, _ROC_POINTS)))
    return [
        {"false_positive_rate": x, "true_positive_rate": y}
        for x, y in np.round([false[kept], true[kept]], 4).T.tolist()
    ]


def tenth_of(risk: Floats) -> Ints:
    return _TENTHS.searchsorted(risk, "right")


def risk_bins(sample: Sample) -> list[RiskBin]:
    """The mean risk and the share of cases, in each tenth of the scale that holds rows."""
    tenth = tenth_of(sample.risk)
    return [
        {
            "predicted": round(sample.average(sample.risk, rows), 4),
            "observed": round(sample.average(sample.outcome, rows), 4),
            "rows": int(rows.sum()),
        }
        for rows in (tenth == each for each in np.unique(tenth))
    ]


def calibration_curve(sample: Sample) -> list[CurvePoint]:
    curve = regression.smooth_curve(sample)
    return [
        {"predicted": predicted, "observed": observed, "low": low, "high": high}
        for predicted, observed, low, high in (np.round(curve, 6).T.tolist() if curve else [])
    ]


def threshold_table(sample: Sample, own: float) -> list[ThresholdRow]:
    table: list[Any] = []
    for threshold in sorted({*_THRESHOLDS, own}):
        flagged = sample.risk >= threshold
        values = {"share_positive": sample.average(flagged)}
        for name, (hits, among) in decision_shares(sample, flagged).items():
            values[name] = sample.average(hits, among)
        values["net_benefit"] = sample.average(benefits(sample, flagged, threshold))
        table.append({"threshold": threshold} | {name: rounded(x) for name, x in values.items()})
    return table


def decision_curve(sample: Sample) -> list[DecisionPoint]:
    """Net benefit at each threshold (Vickers and Elkin, 2006), with finer steps below 1%."""
    thresholds = np.append(np.arange(1, 10) / 1000, np.arange(1, 100) / 100)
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
