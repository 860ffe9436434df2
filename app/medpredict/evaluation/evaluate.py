"""An external validation: how a model, or a column of risks, does on labelled rows.

`evaluate_risks`: arrays become a table with a column of risks, which `evaluate` then reads.
"""

import datetime
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Unpack, get_args

import numpy as np

from medpredict.cohort.audit_join import Logs, Pick, Served, id_header, read_outcomes, read_served
from medpredict.cohort.reading import ReadOptions, read_cohort
from medpredict.cohort.risks import LABELS, Scale, read_risks, read_without_model
from medpredict.cohort.rows import Cells, Cohort
from medpredict.errors import InputError, VerdictError
from medpredict.evaluation import circumstances, participants
from medpredict.evaluation.advice import Adviser, advise_on_risks, advise_on_served
from medpredict.evaluation.comparison import (
    check_threshold_of,
    compare_with_column,
    compare_with_model,
    is_training_data,
    overlap_with,
)
from medpredict.evaluation.judging import TaskMatrix, judge
from medpredict.evaluation.schema import Appraisal, DiagnosticRows, Evaluation
from medpredict.evaluation.verdict import Code
from medpredict.model.card import horizon_of
from medpredict.model.predictor import Predictor, check_threshold
from medpredict.model.store import load
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.tables.dates import split_period
from medpredict.tables.in_memory import aligned
from medpredict.task.definition import Task
from medpredict.task.frames import Frame, as_array

Model = Predictor | str | os.PathLike[str]

_TIME = "time"  # with an audit log, the name of each prediction's date
_UNKNOWN_ORIGIN = (
    "We cannot know whether this score was fitted on these rows. If it was, the figures are too "
    "good."
)
_UNKNOWN_PATIENTS = (
    "A log cannot show whether the model was trained or recalibrated on these patients. If it was, "
    "the figures are too good."
)


class _Request(NamedTuple):
    data: Any
    threshold: float | None
    by: list[str]
    extra_columns: list[str]
    prevalence: float | None
    reading: ReadOptions


def evaluate(
    model: Model | None = None,
    data: Any = None,
    *,
    risk_column: str | None = None,
    risk_scale: Scale | None = None,
    threshold: float | None = None,
    by: str | Sequence[str] | None = None,
    against: Model | None = None,
    against_column: str | None = None,
    against_scale: Scale | None = None,
    against_threshold: float | None = None,
    prevalence: float | None = None,
    audit: str | os.PathLike[str] | Logs | None = None,
    audit_pick: Pick = "first",
    audit_version: str | None = None,
    strict: bool = False,
    **reading: Unpack[ReadOptions],
) -> Evaluation:
    """Measure a model on labelled rows: a file's path, a frame, a list of dicts or a 2-D array.

    In place of a model, `risk_column` names a column that holds the risks. `by` names columns to
    make subgroups of. `against` is another model, or a folder that has one of the same name, and
    `against_column` is a column of other risks. `prevalence` is the population's, for rows that
    were picked by their outcome. With `strict`, any conclusion but `fits` raises a `VerdictError`.

    With `audit`, which is one log or several, the risks are those that were served, and the rows
    need only ids and labels. With `time_column` and `horizon`, the label says how follow-up ended.
    """
    if data is None or (model is None) == (risk_column is None):
        raise InputError("Give the labelled rows, and either a model or", risk_column="COLUMN")
    if risk_scale is not None and risk_column is None:
        raise InputError("A model's risks need no scale. That is only for", risk_column="COLUMN")
    if against_column is None and (against_scale, against_threshold) != (None, None):
        raise InputError("Name the column to compare with, too:", against_column="COLUMN")
    if against is not None and against_column is not None:
        raise InputError("Compare with another model or with a column, not with both.")
    if against is not None and model is None:
        raise InputError(
            "To compare a model with a column, evaluate the model with", against_column=risk_column
        )

    by = [by] if isinstance(by, str) else list(dict.fromkeys(by or ()))
    extra_columns = [*(split_period(name)[0] for name in by), *filter(None, [against_column])]
    request = _Request(data, threshold, by, extra_columns, prevalence, reading)
    if audit is not None:
        if model is None or against is not None or audit_pick not in get_args(Pick):
            raise InputError("An audit log goes with one model, and a pick of first, last or all.")
        logs = [audit] if isinstance(audit, str | os.PathLike) else audit
        served = partial(read_served, logs, version=audit_version, pick=audit_pick)
        result, cohort, sample = _evaluate_served(as_predictor(model), served, request)
    elif model is None:
        result, cohort, sample = _evaluate_column(str(risk_column), risk_scale, request)
    else:
        result, cohort, sample = _evaluate_model(as_predictor(model), request)

    cutoff = result["threshold"]
    if against is not None:
        is_folder = not isinstance(against, Predictor) and Path(against).is_dir()
        other = load(str(result["model"]), str(against)) if is_folder else as_predictor(against)
        result["against"] = compare_with_model(cohort, sample, cutoff, other, reading)
    if against_column is not None:
        risks = read_risks(cohort, against_column, against_scale, "against_scale")
        labels = result["labels"]
        result["against"] = compare_with_column(sample, cutoff, risks, against_threshold, labels)
    if strict and result["conclusion"] != "fits":
        raise VerdictError(result)
    return result


def _evaluate_model(predictor: Predictor, request: _Request) -> tuple[Evaluation, Cohort, Sample]:
    data, threshold, by, extra_columns, prevalence, reading = request
    check_threshold(threshold)
    task, profile = predictor.task, predictor.profile
    full_cohort = read_cohort(task, data, training=False, extra_columns=extra_columns, **reading)
    full_sample = full_cohort.sample(predictor.probability(full_cohort.X), prevalence)
    cohort, sample = below_diagnostic_levels(task, full_cohort, full_sample)
    overlap = overlap_with(predictor, full_cohort)
    shifted = profile.shifts(task, profile.count(full_cohort.population(prevalence)))
    contradicted = circumstances.contradicted_diagnostics(task, full_cohort)
    horizon = horizon_of(predictor.history)
    known: dict[Code, str | None] = {
        "training_overlap": circumstances.describe_overlap(overlap),
        "rows_excluded": participants.too_many_excluded(full_cohort, task.labels),
        "diagnostic_contradicted": " ".join(contradicted.values()),
        "horizon_unclear": circumstances.question_the_horizon(cohort, sample, horizon),
        "shifted": circumstances.describe_shifts(shifted or []),
    }
    appraisal, checks = judge(
        sample,
        predictor.threshold if threshold is None else threshold,
        caveat=_caveat(predictor, bool(overlap), cohort.patient_column is not None),
        by=_cells_of(by, cohort),
        features=TaskMatrix(task, cohort.X),
        known=known,
        all_outcomes=full_cohort.y,
    )
    result = _describe(appraisal, cohort, task.label, task.labels, prevalence)
    result["model"], result["model_version"] = task.name, predictor.version
    result["diagnostic"] = _diagnostic_rows(full_sample.where(task.diagnosed(full_cohort.X)))
    result["is_training_data"] = bool(overlap) and is_training_data(predictor, full_cohort)
    result["overlap"], result["shifted"] = overlap, shifted
    result["reference"] = profile.reference if profile.histograms else None
    result["characteristics"] = participants.characteristics(predictor, cohort.X, sample)
    options = {**reading, "labels": None, "prevalence": prevalence, "threshold": threshold}
    advice = Adviser(predictor, cohort, options).advise(result, checks)
    result["advice"], result["next_command"] = advice
    return result, cohort, sample


def _evaluate_column(
    column: str, scale: Scale | None, request: _Request
) -> tuple[Evaluation, Cohort, Sample]:
    data, threshold, by, extra_columns, prevalence, reading = request
    cohort = read_without_model(data, column, extra_columns, **reading)
    risks = read_risks(cohort, column, scale, "risk_scale")
    check_threshold_of(risks, threshold)
    cohort = cohort.skipping(risks.errors)
    values = risks.values[risks.is_usable]
    sample = cohort.sample(values, prevalence, risks.in_points)
    appraisal, checks = judge(
        sample,
        threshold,
        caveat=_UNKNOWN_ORIGIN,
        by=_cells_of(by, cohort),
        known={
            "rows_excluded": participants.too_many_excluded(cohort, LABELS),
            "horizon_unclear": circumstances.question_the_horizon(cohort, sample),
        },
    )
    result = _describe(appraisal, cohort, risks.reading["column"], LABELS, prevalence)
    result["risk_column"] = risks.reading
    result["advice"] = advise_on_risks(result, checks, cohort)
    return result, cohort, sample


def _evaluate_served(
    predictor: Predictor, read: Callable[..., Served], request: _Request
) -> tuple[Evaluation, Cohort, Sample]:
    data, threshold, by, extra_columns, prevalence, reading = request
    check_threshold(threshold)
    task, in_file = predictor.task, [name for name in extra_columns if name != _TIME]
    outcomes, ids = read_outcomes(task, data, in_file, **reading)
    served = read(model=task.name, own_version=predictor.version, ids=ids)
    is_rule = (served.risk == 1) & bool(task.diagnostics)
    cohort = outcomes.where(served.rows[~is_rule])
    days = np.array(served.days, object)[~is_rule]
    cohort = replace(
        cohort, extras={**cohort.extras, _TIME: days}, patient_column=id_header(cohort)
    )
    if len(np.unique(cohort.y)) < 2:
        raise InputError("The patients who are in the log do not hold both classes.")
    sample = cohort.sample(served.risk[~is_rule], prevalence)
    excluded = participants.too_many_excluded(outcomes, task.labels)
    horizon = horizon_of(predictor.history) if served.version == predictor.version else None
    appraisal, checks = judge(
        sample,
        served.threshold if threshold is None else threshold,
        caveat=_UNKNOWN_PATIENTS,
        by=_cells_of(by, cohort),
        known={
            "rows_excluded": excluded or (served.bias if prevalence is None else None),
            "horizon_unclear": circumstances.question_the_horizon(cohort, sample, horizon),
        },
    )
    result = _describe(appraisal, cohort, task.label, task.labels, prevalence)
    result["model"], result["model_version"] = task.name, served.version
    result["audit"] = served.join
    result["diagnostic"] = {"rows": int(is_rule.sum()), "positive_rows": None}
    result["advice"] = advise_on_served(result, checks, cohort)
    return result, cohort, sample


def _cells_of(by: list[str], cohort: Cohort) -> dict[str, Cells]:
    return {name: cohort.extras[split_period(name)[0]] for name in by}


def _describe(
    appraisal: Appraisal,
    cohort: Cohort,
    title: str,
    labels: tuple[str, str],
    prevalence: float | None,
) -> Evaluation:
    """All that can be said without a model."""
    follow_up = {"follow_up": cohort.follow_up.counts(cohort.y)} if cohort.follow_up else {}
    return {
        **follow_up,  # type: ignore[typeddict-item]
        **appraisal,
        "advice": "",
        "next_command": None,
        "model": None,
        "model_version": None,
        "title": title,
        "labels": list(labels),
        "date": datetime.date.today().isoformat(),
        "cohort": cohort.data.name,
        "outcome": cohort.coding,
        "patient_column": cohort.patient_column,
        "prevalence": prevalence,
        "exclusions": participants.exclusions(cohort),
        "diagnostic": {"rows": 0, "positive_rows": 0},
        "is_training_data": None,
        "overlap": [],
        "reference": None,
        "shifted": None,
        "characteristics": [],
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        "left_out": cohort.left_out,
    }


def as_predictor(model: Model) -> Predictor:
    if not isinstance(model, Predictor | str | os.PathLike):
        raise InputError(
            f"The model must be a medpredict model, its name or its path, not a "
            f"{type(model).__name__}."
        )
    return model if isinstance(model, Predictor) else load(model)


def below_diagnostic_levels(task: Task, cohort: Cohort, sample: Sample) -> tuple[Cohort, Sample]:
    """The rows that the estimator decides. The others have the disease by definition."""
    rows = ~task.diagnosed(cohort.X)
    if len(np.unique(cohort.y[rows])) < 2:
        raise InputError("Below the diagnostic level, the rows do not hold both classes.")
    return (cohort, sample) if rows.all() else (cohort.where(rows), sample.where(rows))


def _diagnostic_rows(sample: Sample) -> DiagnosticRows:
    is_private = 0 < sample.patients < FEWEST_PATIENTS
    return {"rows": len(sample), "positive_rows": None if is_private else int(sample.outcome.sum())}


def _caveat(predictor: Predictor, has_overlap: bool, has_ids: bool) -> str:
    if has_overlap:
        return "The model has seen some of these rows, so the figures are too good."
    if not any(each.use == "trained" for each in predictor.profile.filters):
        return "This model cannot tell whether it was trained on some of these rows."
    if has_ids:
        return "Other visits of the patients that it was trained on would go unnoticed."
    return ""


def evaluate_risks(
    risks: Any,
    labels: Any,
    threshold: float | None = None,
    *,
    risk_scale: Scale | None = None,
    by: Any = None,
    patients: Any = None,
    prevalence: float | None = None,
    times: Any = None,
    horizon: float | None = None,
    competing_label: object = None,
    against: Any = None,
    against_scale: Scale | None = None,
    against_threshold: float | None = None,
    positive_label: object = None,
    negative_label: object = None,
    strict: bool = False,
) -> Evaluation:
    """Measure risks from any source against labels, with no model.

    `labels`, the ids in `patients`, the `times` of follow-up and the other risks in `against` have
    one value for each risk. So has `by`, or else it is a dict or a frame of such columns.
    The rest is as in `evaluate`.
    """
    shape = as_array(risks).shape
    if not shape or shape[1:] not in ((), (1,)):
        raise InputError("risks must hold one number for each row: the risk of the outcome.")
    rows = shape[0]
    header, arrays = list[str](), []

    def add(values: Any, keyword: str, name: str | None = None) -> str:
        """A Series keeps its name, which may say that it holds percentages."""
        name = name or str(getattr(values, "name", None) or keyword)
        header.append(f"{name} ({keyword})" if name in header else name)
        arrays.append(aligned(values, risks, rows, keyword))
        return header[-1]

    risk_column = add(risks, "risks")
    against_column = None if against is None else add(against, "against")
    group_column = "" if patients is None else add(patients, "patients")
    time_column = None if times is None else add(times, "times")
    by_columns = [add(values, "by", name) for name, values in _columns_of(by)]
    return evaluate(
        data=Frame(header, arrays, rows, len(header)),
        labels=aligned(labels, risks, rows, "labels"),
        threshold=threshold,
        risk_column=risk_column,
        risk_scale=risk_scale,
        by=by_columns,
        group_column=group_column,
        prevalence=prevalence,
        against_column=against_column,
        against_scale=against_scale,
        against_threshold=against_threshold,
        positive_label=positive_label,
        negative_label=negative_label,
        time_column=time_column,
        horizon=horizon,
        competing_label=competing_label,
        strict=strict,
    )


def _columns_of(by: Any) -> list[tuple[str | None, Any]]:
    if isinstance(by, Mapping):
        return [(str(name), values) for name, values in by.items()]
    if hasattr(by, "columns"):
        return [(str(name), by[name]) for name in by.columns]
    return [] if by is None else [(None, by)]
