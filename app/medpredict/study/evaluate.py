"""An external validation: how a model does on labelled rows that it has not seen."""

import datetime
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medpredict.errors import InputError, VerdictError
from medpredict.files.cohort import Cohort, ReadOptions, read_cohort
from medpredict.model.predictor import Predictor, check_threshold
from medpredict.model.store import load
from medpredict.study import circumstances, grouping, participants
from medpredict.study.advice import Adviser
from medpredict.study.rivals import compare_with_model, is_training_data, overlap_with
from medpredict.study.schema import DiagnosticRows, Evaluation
from medpredict.task.definition import Task
from medpredict.validation.checks import Checks
from medpredict.validation.findings import Code, conclude
from medpredict.validation.performance import assess
from medpredict.validation.privacy import FEWEST_PATIENTS
from medpredict.validation.sample import Sample

Model = Predictor | str | os.PathLike[str]


def evaluate(
    model: Model,
    data: Any,
    *,
    threshold: float | None = None,
    by: str | Sequence[str] | None = None,
    against: Model | None = None,
    prevalence: float | None = None,
    strict: bool = False,
    **reading: Unpack[ReadOptions],
) -> Evaluation:
    """Measure a model on labelled rows: a file's path, a frame, a list of dicts or a 2-D array.

    `by` names columns to make subgroups of. `against` is another model, or a folder that has one of
    the same name. `prevalence` is the population's, for rows that were picked by their outcome.
    With `strict`, any conclusion but `fits` raises a `VerdictError`.
    """
    check_threshold(threshold)
    predictor = as_predictor(model)
    task, profile = predictor.task, predictor.profile
    cutoff = predictor.threshold if threshold is None else threshold
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by or ()))

    full_cohort = read_cohort(task, data, training=False, extra_columns=by, **reading)
    full_sample = Sample.of(
        predictor.probability(full_cohort.X), full_cohort.y, full_cohort.patients, prevalence
    )
    cohort, sample = below_diagnostic_levels(task, full_cohort, full_sample)
    asked = [g for name in by for g in grouping.asked_groups(name, cohort.extras[name], sample)]
    unasked = grouping.unasked_groups(task, cohort.X, sample, asked)
    overlap = overlap_with(predictor, full_cohort)
    shifted = profile.shifts(task, profile.count(full_cohort.population(prevalence)))

    checks = Checks(sample, cutoff, [*asked, *unasked])
    found = checks.findings()
    if prevalence is None:
        found = circumstances.question_the_design(found, checks, full_cohort)
    contradicted = circumstances.contradicted_diagnostics(task, full_cohort)
    others: dict[Code, str | None] = {
        "training_overlap": circumstances.describe_overlap(overlap),
        "rows_excluded": participants.too_many_excluded(full_cohort, task.labels),
        "diagnostic_contradicted": " ".join(contradicted.values()),
        "shifted": circumstances.describe_shifts(shifted or []),
    }
    found |= {code: message for code, message in others.items() if message}

    has_ids = cohort.patient_column is not None
    result: Evaluation = {
        **conclude(found),
        "advice": "",
        "next_command": None,
        "model": task.name,
        "model_version": predictor.version,
        "title": task.label,
        "labels": list(task.labels),
        "date": datetime.date.today().isoformat(),
        "cohort": cohort.data.name,
        "outcome": cohort.coding,
        "patient_column": cohort.patient_column,
        "prevalence": prevalence,
        "exclusions": participants.exclusions(cohort),
        "diagnostic": _diagnostic_rows(full_sample.where(task.diagnosed(full_cohort.X))),
        "is_training_data": bool(overlap) and is_training_data(predictor, full_cohort),
        "overlap": overlap,
        "reference": profile.reference if profile.histograms else None,
        "shifted": shifted,
        "characteristics": participants.characteristics(predictor, cohort.X, sample),
        "checked_groups": grouping.describe_unasked(unasked, sample),
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        "left_out": cohort.left_out,
        **assess(sample, cutoff, _method(predictor, sample, bool(overlap), has_ids, prevalence)),  # type: ignore[typeddict-item]
    }
    if by:
        result["subgroups"] = grouping.describe_asked(asked, sample, cutoff)
    if against is not None:
        is_folder = not isinstance(against, Predictor) and Path(against).is_dir()
        other = load(task.name, str(against)) if is_folder else as_predictor(against)
        result["against"] = compare_with_model(cohort, sample, cutoff, other, reading)
    options = {**reading, "labels": None, "prevalence": prevalence, "threshold": threshold}
    advice = Adviser(predictor, cohort, options).advise(result, checks)
    result["advice"], result["next_command"] = advice
    if strict and result["conclusion"] != "fits":
        raise VerdictError(result)
    return result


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
    return cohort.where(rows), sample.where(rows)


def _diagnostic_rows(sample: Sample) -> DiagnosticRows:
    is_private = 0 < sample.patients < FEWEST_PATIENTS
    return {"rows": len(sample), "positive_rows": None if is_private else int(sample.outcome.sum())}


def _method(
    predictor: Predictor, sample: Sample, has_overlap: bool, has_ids: bool, prevalence: float | None
) -> str:
    sentences = [f"Measured on {sample.describe()}, with 95% intervals."]
    if prevalence is not None:
        sentences.append(f"The rows are weighted to a prevalence of {100 * prevalence:g}%.")
    if has_overlap:
        sentences.append("The model has seen some of these rows, so the figures are too good.")
    elif not any(each.use == "trained" for each in predictor.profile.filters):
        sentences.append("This model cannot tell whether it was trained on some of these rows.")
    elif has_ids:
        sentences.append("Other visits of the patients that it was trained on would go unnoticed.")
    return " ".join(sentences)
