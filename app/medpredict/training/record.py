"""What a new model records: the origin of its rows, examples, its threshold and odds ratios."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from medpredict.bundled import Provenance
from medpredict.cohort.rows import Cohort
from medpredict.ml.additive import Additive
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.folds import group_duplicates
from medpredict.ml.logistic import Logistic
from medpredict.model.card import OddsRatio, RowsUsed, ThresholdUsed
from medpredict.options import FitOptions
from medpredict.stats.figures import Scorecard
from medpredict.stats.intervals import Figure, Z
from medpredict.stats.privacy import (
    FEWEST_PATIENTS,
    PATIENTS_FOR_QUANTILES,
    one_for_each_patient,
    private_median,
)
from medpredict.stats.sample import Sample
from medpredict.task.definition import Examples, Task
from medpredict.task.feature import Feature


def describe_rows(cohort: Cohort, provenance: Provenance | None) -> RowsUsed:
    name = cohort.data.name
    provenance = provenance or Provenance(
        f"The file {name}." if name else "Rows given from Python."
    )
    distinct_rows = int(group_duplicates(cohort.X).max()) + 1
    return {
        "origin": provenance.origin,
        "credit": provenance.credit,
        "simulated": provenance.simulated,
        "sha256": cohort.sha256,
        "rows_sha256": cohort.rows_sha256,
        "rows": len(cohort.y),
        "positive_rows": int(cohort.y.sum()),
        "repeated_rows": len(cohort.y) - distinct_rows,
        "skipped_rows": len(cohort.skipped),
        "ignored_columns": cohort.ignored_columns,
    }


def typical_patients(task: Task, cohort: Cohort) -> Examples:
    """Two invented patients, who have each feature's typical value in each class.

    Where too few patients of a class have a value, the typical value of both classes is used.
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
    """Each feature's typical value, or its value in `otherwise` if too few patients have it.

    By default, such a feature is missing if it is optional, and at its lowest if it is required.
    """
    row = np.full(len(task.names), np.nan) if otherwise is None else otherwise.copy()
    for at, feature in enumerate(task.features):
        known = one_for_each_patient(X[:, at], patients)
        if len(known):
            row[at] = _typical_value(feature, known)
        elif otherwise is None and not feature.optional:
            row[at] = feature.low
    return row


def _typical_value(feature: Feature, known: Floats) -> float:
    """The commonest level, or a median that is rounded so that it is no patient's own value."""
    if feature.levels:
        return float(np.bincount(known.astype(np.intp)).argmax())
    median = private_median(known)
    decimals = _decimals_for(known.std() or abs(median) or 1)
    if not (known % 1).any():
        decimals = min(decimals, 0)
    return min(max(round(median, decimals), feature.low), feature.high)


def _decimals_for(spread: float) -> int:
    """The number of decimals that shows two significant digits of this spread."""
    return 1 - math.floor(math.log10(spread))


class ThresholdRule(NamedTuple):
    """How to choose the threshold: for a target sensitivity, or as given. Only one is set."""

    sensitivity: float | None
    threshold: float | None

    @classmethod
    def of(cls, options: FitOptions, default: "ThresholdRule") -> "ThresholdRule":
        given = cls(options["sensitivity"], options["threshold"])
        return default if given == (None, None) else given

    def pick(self, runs: Sequence[Sample]) -> float:
        """The given threshold, or the highest at which the cases of all runs reach the target."""
        if self.sensitivity is None:
            return float(self.threshold or 0)
        risks = np.concatenate([run.risk[run.is_case] for run in runs])
        weights = np.concatenate([run.weight[run.is_case] for run in runs])
        order = np.argsort(risks)
        share_missed = weights[order].cumsum() / weights.sum()
        missed = share_missed.searchsorted(1 - self.sensitivity + 1e-12, "right")
        first_flagged = order[min(missed, len(risks) - 1)]
        risk = float(risks[first_flagged])
        # Round down to three significant digits, so that this case is still flagged.
        decimals = _decimals_for(max(risk, 1e-12)) + 1
        scale = 10 ** max(decimals, 3)
        return float(math.floor(risk * scale) / scale)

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
    """Adjusted odds ratios with 95% Wald intervals. The penalty shrinks them towards 1."""
    contrasts = []
    for at, feature in enumerate(task.features):
        known = one_for_each_patient(cohort.X[:, at], cohort.patients)
        contrasts += [(at, *pair) for pair in _contrasts(feature, known)]
    if not contrasts:
        return []

    # Each contrast compares two patients who differ in that feature only.
    exposed, unexposed = np.full((2, len(contrasts), len(task.names)), np.nan)
    for row, (at, value, against) in enumerate(contrasts):
        exposed[row, at], unexposed[row, at] = value, against
    logs = model.log_odds(exposed) - model.log_odds(unexposed)
    differences = _design(task, model, exposed) - _design(task, model, unexposed)
    covariance = _covariance(_design(task, model, cohort.X), model.predict(cohort.X), cohort)
    variances = np.sum((differences @ covariance) * differences, axis=1)
    margins = Z * np.sqrt(variances)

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


def _design(task: Task, model: Additive | Logistic, X: Floats) -> Floats:
    """The design matrix, with a column for each spline segment, level and missing value.

    A segment's column is the feature's contribution in a model whose only slope, there, is 1.
    """
    zeros, ones = np.zeros(X.shape[1]), np.ones(X.shape[1])
    segments: list[Additive | Logistic]
    if isinstance(model, Additive):
        one_hot = np.eye(len(model.slopes))
        segments = [replace(model, slopes=np.outer(each, ones)) for each in one_hot]
    else:
        segments = [replace(model, weights=ones, knot_weights=zeros)]
        if model.knot_weights.any():
            segments.append(replace(model, weights=zeros, knot_weights=ones))
    is_number = [not feature.levels for feature in task.features]
    columns = [segment.explain(X)[1][:, is_number] for segment in segments]
    for feature, values in zip(task.features, X.T, strict=True):
        columns.append(values[:, None] == np.arange(len(feature.levels)))
    may_be_missing = [f.optional or f.optional_in_training for f in task.features]
    return np.hstack([*columns, np.isnan(X[:, may_be_missing])])


def _covariance(design: Floats, risk: Floats, cohort: Cohort) -> Floats:
    """The coefficients' covariance: the inverse of the Fisher information.

    A weak prior keeps it finite if the classes separate. If patients have several rows, it is the
    cluster-robust sandwich estimator (Liang and Zeger, 1986).
    """
    weights = risk * (1 - risk)
    centred = design - np.average(design, axis=0, weights=weights)  # This removes the intercept.
    varies = np.ptp(design, axis=0) > 0
    prior = np.diag(np.where(varies, design.var(axis=0), 1))
    covariance = np.linalg.inv((centred.T * weights) @ centred + prior)
    if len(np.unique(cohort.patients)) == len(risk):
        return covariance
    scores = np.zeros((cohort.patients.max() + 1, design.shape[1]))
    np.add.at(scores, cohort.patients, centred * (cohort.y - risk)[:, None])
    return np.asarray(covariance @ (scores.T @ scores + prior) @ covariance)


def rescaled(ratios: list[OddsRatio], slope: float) -> list[OddsRatio]:
    """The odds ratios after a recalibration, which multiplies all log-odds by its slope."""

    def power(ratio: float | None) -> float | None:
        return _ratio(slope * math.log(ratio)) if ratio else ratio

    def rescale(old: Figure) -> Figure:
        return {"value": power(old["value"]), "low": power(old["low"]), "high": power(old["high"])}

    return [{**each, "odds_ratio": rescale(each["odds_ratio"])} for each in ratios]


def _contrasts(feature: Feature, known: Floats) -> Iterator[tuple[float, float]]:
    """Each level against the commonest, or a number's upper quartile against its lower one.

    `known` has one value for each patient.
    """
    if not len(known) or known.min() == known.max():
        return
    if feature.levels:
        counts = np.bincount(known.astype(np.intp))
        reference = float(counts.argmax())
        for level in np.flatnonzero(counts >= FEWEST_PATIENTS):
            if level != reference:
                yield float(level), reference
    elif len(known) < PATIENTS_FOR_QUANTILES:
        return
    else:
        low, high = np.quantile(known, [0.25, 0.75], method="nearest")
        if low == high:  # Most patients have one value, so go as far out as privacy allows.
            low, high = np.sort(known)[[FEWEST_PATIENTS - 1, -FEWEST_PATIENTS]]
        reference = float(low)
        if low < high:
            # They are rounded, so that neither is one patient's exact value.
            reference, high = np.round([low, high], _decimals_for(high - low)).tolist()
            yield high, reference
    if feature.missing_is_informative:
        yield math.nan, reference


def _ratio(log: float) -> float:
    """A ratio from its logarithm, to four digits. The cap prevents an overflow."""
    return float(f"{math.exp(min(log, 700)):.4g}")
