"""The three sources of risks: a model on rows, a column of risks, and an audit log.

Each gives a `Source`. Everything that follows is the same for all three.
"""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.audit_join import Shadowed, read_outcomes, read_served
from medpredict.cohort.comparison import is_training_data, overlap_with
from medpredict.cohort.risks import ANY_OUTCOME, read_risks
from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.errors import InputError
from medpredict.evaluation.groups import characteristics
from medpredict.model.card import Horizon, horizon_of
from medpredict.model.predictor import Predictor, check_threshold
from medpredict.model.store import Model, as_predictor
from medpredict.options import EvaluateOptions
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.tables.dates import split_period
from medpredict.tables.layout import KeyColumn

_TIME = "time"  # with an audit log, the name of each prediction's date
_UNKNOWN_ORIGIN = (
    "We cannot know whether this score was fitted on these rows. If it was, the figures are "
    "optimistic."
)
_UNKNOWN_PATIENTS = (
    "A log cannot show whether the model was trained or recalibrated on these patients. If it was, "
    "the figures are optimistic."
)


class DiagnosticRows(TypedDict):
    """The rows at a diagnostic level, which the figures leave out."""

    rows: int
    positive_rows: int | None  # null if they are 1 to 4 patients


@dataclass(frozen=True)
class Source:
    """Risks with their outcomes, and what only their source knows about them."""

    options: EvaluateOptions
    cohort: Cohort  # the rows of the sample
    sample: Sample
    all_rows: Cohort  # also those at a diagnostic level, or without a prediction
    labels: tuple[str, str]
    threshold: float | None  # the caller's, or else the model's
    caveat: str  # on whether the risks were fitted to these rows
    keys: dict[str, Any]  # that this source adds to the evaluation
    predictor: Predictor | None = None  # if it has scored these rows here
    horizon: Horizon | None = None  # that the model was recalibrated to
    bias: str | None = None  # why the patients with an outcome may not be representative
    shadow: Shadowed | None = None  # with a risk for each row of the sample


def read_source(model: Model | None, data: Any, options: EvaluateOptions) -> Source:
    column = options["risk_column"]
    if data is None or (model is None) == (column is None):
        raise InputError("Give the labelled rows, and either a model or", risk_column="COLUMN")
    if model is None:
        return _from_column(str(column), data, options)
    check_threshold(options["threshold"])
    read = _from_audit_log if options["audit"] else _from_model
    return read(as_predictor(model), data, options)


def _from_model(predictor: Predictor, data: Any, options: EvaluateOptions) -> Source:
    task, profile, prevalence = predictor.task, predictor.profile, options["prevalence"]
    all_rows = read_cohort(task, data, options, extra_columns=_extra_columns(options))
    whole = all_rows.sample(predictor.probability(all_rows.X), prevalence)
    cohort, sample = all_rows.below_diagnostic_levels(task, whole)
    overlap = overlap_with(predictor, all_rows)
    population = all_rows.population(prevalence)
    keys = {
        "model": task.name,
        "model_version": predictor.version,
        "title": task.label,
        "diagnostic": _diagnostic_rows(whole.where(task.diagnosed(all_rows.X))),
        "is_training_data": bool(overlap) and is_training_data(predictor, all_rows),
        "overlap": overlap,
        "reference": profile.reference if profile.histograms else None,
        "shifted": profile.shifts(task, profile.count(population)),
        "characteristics": characteristics(predictor, cohort.X, sample),
    }
    threshold = _threshold(options, predictor.threshold)
    caveat = _caveat(predictor, bool(overlap))
    horizon = horizon_of(predictor.history)
    return Source(
        options, cohort, sample, all_rows, task.labels, threshold, caveat, keys, predictor, horizon
    )


def _from_column(column: str, data: Any, options: EvaluateOptions) -> Source:
    extras, key = _extra_columns(options), KeyColumn.named(column)
    cohort = read_cohort(ANY_OUTCOME, data, options, extra_columns=extras, key=key)
    risks = read_risks(cohort, column, options["risk_scale"], "risk_scale")
    threshold = options["threshold"]
    risks.check_threshold(threshold)
    cohort = cohort.skipping(risks.errors)
    sample = cohort.sample(risks.values[risks.is_usable], options["prevalence"], risks.in_points)
    keys = {"title": risks.reading["column"], "risk_column": risks.reading}
    return Source(
        options, cohort, sample, cohort, ANY_OUTCOME.labels, threshold, _UNKNOWN_ORIGIN, keys
    )


def _from_audit_log(predictor: Predictor, data: Any, options: EvaluateOptions) -> Source:
    task, prevalence = predictor.task, options["prevalence"]
    in_file = [name for name in _extra_columns(options) if name != _TIME]
    outcomes, ids = read_outcomes(task, data, options, in_file)
    logs = cast(list[str], options["audit"])
    served = read_served(
        logs, task.name, predictor.version, options["audit_version"], options["audit_pick"], ids
    )
    if _TIME in _extra_columns(options) and _TIME in outcomes.ignored_columns:
        served.join["note"] += (
            " The name time means the date in the log, not the file's own column."
        )
    is_diagnosed = (served.risk == 1) & bool(task.diagnostics)
    cohort = outcomes.where(served.rows[~is_diagnosed])
    cohort = cohort.with_extra(_TIME, np.array(served.days, object)[~is_diagnosed])
    if len(np.unique(cohort.y)) < 2:
        raise InputError("The patients who are in the log do not include both classes.")
    keys = {
        "model": task.name,
        "model_version": served.version,
        "title": task.label,
        "diagnostic": {"rows": int(is_diagnosed.sum()), "positive_rows": None},
        "audit": served.join,
    }
    shadow = served.shadow
    if shadow:
        shadow = shadow._replace(risk=shadow.risk[~is_diagnosed])
    return Source(
        options,
        cohort,
        cohort.sample(served.risk[~is_diagnosed], prevalence),
        outcomes,
        task.labels,
        _threshold(options, served.threshold),
        _UNKNOWN_PATIENTS,
        keys,
        horizon=horizon_of(predictor.history) if served.version == predictor.version else None,
        bias=served.bias if prevalence is None else None,
        shadow=shadow,
    )


def _extra_columns(options: EvaluateOptions) -> list[str]:
    columns = [split_period(name)[0] for name in options["by"] or ()]
    if comparator := options["against_column"]:
        columns.append(comparator)
    return columns


def _threshold(options: EvaluateOptions, own: float) -> float:
    return own if options["threshold"] is None else options["threshold"]


def _diagnostic_rows(sample: Sample) -> DiagnosticRows:
    is_private = 0 < sample.patients < FEWEST_PATIENTS
    return {"rows": len(sample), "positive_rows": None if is_private else int(sample.outcome.sum())}


def _caveat(predictor: Predictor, has_overlap: bool) -> str:
    if has_overlap:
        return "The model has seen some of these rows, so the figures are optimistic."
    if not any(each.use == "trained" for each in predictor.profile.filters):
        return "This model cannot tell whether it was trained on some of these rows."
    return (
        "The check for overlap with the training data finds only identical rows, so it would miss "
        "another visit of a training patient."
    )
