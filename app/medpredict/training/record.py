"""What a new model records of its rows: their origin, examples, its threshold and odds ratios."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medpredict.bundled import Provenance
from medpredict.cohort.rows import Cohort
from medpredict.ml.additive import Additive
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.folds import group_repeats
from medpredict.ml.logistic import Logistic
from medpredict.model.card import OddsRatio, RowsUsed, ThresholdUsed
from medpredict.options import FitOptions
from medpredict.stats.figures import Scorecard
from medpredict.stats.intervals import Figure, Z
from medpredict.stats.privacy import (
    FEWEST_PATIENTS,
    PATIENTS_FOR_QUANTILES,
    middle_of,
    one_for_each_patient,
)
from medpredict.stats.sample import Sample
from medpredict.task.definition import Examples, Task
from medpredict.task.feature import Feature


def describe_rows(cohort: Cohort, provenance: Provenance | None) -> RowsUsed:
    name = cohort.data.name
    provenance = provenance or Provenance(
        f"The file {name}." if name else "Rows given from Python."
    )
    return {
        "origin": provenance.origin,
        "credit": provenance.credit,
        "simulated": provenance.simulated,
        "sha256": cohort.sha256,
        "rows_sha256": cohort.rows_sha256,
        "rows": len(cohort.y),
        "positive_rows": int(cohort.y.sum()),
        "repeated_rows": len(cohort.y) - int(group_repeats(cohort.X).max()) - 1,
        "skipped_rows": len(cohort.skipped),
        "ignored_columns": cohort.ignored_columns,
    }


def typical_patients(task: Task, cohort: Cohort) -> Examples:
    """Two invented patients, who have each feature's typical value in each class.

    Where too few of a class have a value, it is the typical one of both classes.
    """
    overall, examples = typical_patient(task, cohort.X, cohort.patients), {}
    for title, label in (("Higher risk", 1), ("Lower risk", 0)):
        rows = cohort.y == label
        typical = typical_patient(task, cohort.X[rows], cohort.patients[rows], overall)
        examples[title] = task.decode(typical)
    return examples


def typical_patient(
    task: Task, X: Floats, patients: Ints, otherwise: Floats | None = None
) -> Floats:
    """A feature that too few patients have is missing, or if it is required, at its lowest."""
    if otherwise is None:
        otherwise = np.array([math.nan if f.optional else f.low for f in task.features], np.float64)
    row = otherwise.copy()
    for at, feature in enumerate(task.features):
        if len(known := one_for_each_patient(X[:, at], patients)):
            row[at] = _typical_value(feature, known)
    return row


def _typical_value(feature: Feature, known: Floats) -> float:
    if feature.levels:
        return float(np.bincount(known.astype(np.intp)).argmax())
    middle = middle_of(known)
    spread = float(known.std()) or abs(middle) or 1
    decimals = 1 - math.floor(math.log10(spread))
    are_whole = not (known % 1).any()
    return min(
        max(round(middle, min(decimals, 0) if are_whole else decimals), feature.low), feature.high
    )


class ThresholdRule(NamedTuple):
    """Just one of the two is set."""

    sensitivity: float | None
    threshold: float | None

    @classmethod
    def of(cls, options: FitOptions, default: "ThresholdRule") -> "ThresholdRule":
        given = cls(options["sensitivity"], options["threshold"])
        return default if given == (None, None) else given

    def pick(self, runs: Sequence[Sample]) -> float:
        """The given one, or the highest cutoff, to 3 digits, that reaches the sensitivity."""
        if self.sensitivity is None:
            return float(self.threshold or 0)
        risks = np.concatenate([run.risk[run.is_case] for run in runs])
        weights = np.concatenate([run.weight[run.is_case] for run in runs])
        order = np.argsort(risks)
        shares = weights[order].cumsum() / weights.sum()
        missed = shares.searchsorted(1 - self.sensitivity + 1e-12, "right")
        lowest = float(risks[order[min(missed, len(risks) - 1)]])
        scale = 10 ** max(3, 2 - math.floor(math.log10(max(lowest, 1e-12))))
        return float(math.floor(lowest * scale) / scale)

    @property
    def caveat(self) -> str:
        if self.sensitivity is None:
            return ""
        return (
            " The threshold was picked from the same rows, so the figures at the threshold are "
            "slightly optimistic."
        )

    def describe(self, value: float, figures: Scorecard) -> ThresholdUsed:
        return {
            "value": value,
            "target_sensitivity": self.sensitivity,
            "sensitivity": figures["sensitivity"]["value"],
            "specificity": figures["specificity"]["value"],
        }


def odds_ratios(task: Task, cohort: Cohort, model: Additive | Logistic) -> list[OddsRatio]:
    contrasts = [
        (at, value, against)
        for at, feature in enumerate(task.features)
        for value, against in _contrasts(
            feature, one_for_each_patient(cohort.X[:, at], cohort.patients)
        )
    ]
    if not contrasts:
        return []
    # For each contrast, two patients who differ in that feature only.
    features, values, references = map(np.array, zip(*contrasts, strict=True))
    first, second = np.full((2, len(contrasts), len(task.names)), np.nan)
    first[np.arange(len(contrasts)), features] = values
    second[np.arange(len(contrasts)), features] = references

    logs = model.log_odds(first) - model.log_odds(second)
    differences = _basis(task, model, first) - _basis(task, model, second)
    covariance = _covariance(_basis(task, model, cohort.X), model.predict(cohort.X), cohort)
    margins = Z * np.sqrt(((differences @ covariance) * differences).sum(axis=1))
    return [
        {
            "feature": task.names[at],
            "value": task.features[at].shown(value),
            "against": task.features[at].shown(against),
            "odds_ratio": {
                "value": _ratio(log),
                "low": _ratio(log - margin),
                "high": _ratio(log + margin),
            },
        }
        for (at, value, against), log, margin in zip(contrasts, logs, margins, strict=True)
    ]


def _basis(task: Task, model: Additive | Logistic, X: Floats) -> Floats:
    """A column for each part of a line, each level and each gap. The model is linear in these."""
    none, ones = np.zeros(X.shape[1]), np.ones(X.shape[1])
    parts: list[Additive | Logistic]
    if isinstance(model, Additive):
        parts = [replace(model, slopes=np.outer(one, ones)) for one in np.eye(len(model.slopes))]
    else:
        parts = [replace(model, weights=ones, knot_weights=none)]
        parts += [replace(model, weights=none, knot_weights=ones)] * bool(model.knot_weights.any())
    is_number = [not feature.levels for feature in task.features]
    lines = [part.explain(X)[1][:, is_number] for part in parts]
    levels = [
        x[:, None] == np.arange(len(f.levels)) for f, x in zip(task.features, X.T, strict=True)
    ]
    gaps = np.isnan(X[:, [f.optional or f.optional_in_training for f in task.features]])
    return np.concatenate([*lines, *levels, gaps], axis=1)


def _covariance(basis: Floats, risk: Floats, cohort: Cohort) -> Floats:
    """Of the coefficients, under a weak prior that keeps it finite if the classes separate."""
    weights = risk * (1 - risk)
    centred = basis - np.average(basis, axis=0, weights=weights)  # this takes out the intercept
    prior = np.diag(np.where(np.ptp(basis, axis=0) > 0, basis.var(axis=0), 1))
    covariance = np.linalg.inv((centred.T * weights) @ centred + prior)
    if len(np.unique(cohort.patients)) == len(risk):
        return covariance
    scores = np.zeros((cohort.patients.max() + 1, basis.shape[1]))
    np.add.at(scores, cohort.patients, centred * (cohort.y - risk)[:, None])
    return np.asarray(covariance @ (scores.T @ scores + prior) @ covariance)


def rescaled(ratios: list[OddsRatio], slope: float) -> list[OddsRatio]:
    """After a recalibration, which multiplies all log-odds by its slope."""

    def power(ratio: float | None) -> float | None:
        return _ratio(slope * math.log(ratio)) if ratio else ratio

    def rescale(old: Figure) -> Figure:
        return {"value": power(old["value"]), "low": power(old["low"]), "high": power(old["high"])}

    return [{**each, "odds_ratio": rescale(each["odds_ratio"])} for each in ratios]


def _contrasts(feature: Feature, known: Floats) -> Iterator[tuple[float, float]]:
    """Each level against the commonest; or a number's upper quartile against its lower one.

    `known` has one value for each patient.
    """
    if not len(known) or known.min() == known.max():
        return
    if feature.levels:
        counts = np.bincount(known.astype(np.intp))
        usual, common = float(counts.argmax()), np.flatnonzero(counts >= FEWEST_PATIENTS)
        yield from ((float(level), usual) for level in common if level != usual)
    elif len(known) < PATIENTS_FOR_QUANTILES:
        return
    else:
        ends = np.quantile(known, [0.25, 0.75], method="nearest")
        if ends[0] == ends[1]:
            ends = np.sort(known)[[FEWEST_PATIENTS - 1, -FEWEST_PATIENTS]]
        usual = float(ends[0])
        if ends[0] < ends[1]:
            # Rounded, so that neither is one patient's exact value.
            usual, high = ends.round(1 - math.floor(math.log10(ends[1] - ends[0]))).tolist()
            yield high, usual
    if feature.missing_is_informative:
        yield math.nan, usual


def _ratio(log: float) -> float:
    return float(f"{math.exp(min(log, 700)):.4g}")
