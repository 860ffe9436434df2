"""An external validation: how a model does on labelled rows that it has not seen."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medpredict.errors import InputError
from medpredict.files.cohort import Cohort, ReadOptions, read_cohort
from medpredict.files.values import is_number
from medpredict.model.predictor import Predictor, check_threshold
from medpredict.model.shifts import Shift
from medpredict.model.store import load
from medpredict.study.rivals import Overlap, compare_with_model, is_training_data, overlap_with
from medpredict.study.schema import Evaluation
from medpredict.study.subgroups import subgroups
from medpredict.task.definition import Task
from medpredict.validation import findings
from medpredict.validation.performance import assess
from medpredict.validation.sample import Sample

Model = Predictor | str | os.PathLike[str]


def evaluate(
    model: Model,
    data: Any,
    *,
    threshold: float | None = None,
    by: str | None = None,
    against: Model | None = None,
    arguments: Sequence[str] = (),
    **reading: Unpack[ReadOptions],
) -> Evaluation:
    """Measure a model on labelled rows: a file's path, a frame, a list of dicts or a 2-D array.

    `by` is a column to make subgroups of. `against` is another model, or a folder that has one of
    the same name. `arguments` name the model and the rows in the command that the result suggests.
    """
    check_threshold(threshold)
    predictor = as_predictor(model)
    task, profile = predictor.task, predictor.profile
    threshold = predictor.threshold if threshold is None else threshold
    everyone = read_cohort(task, data, training=False, extra_column=by, **reading)
    cohort = below_diagnostic_levels(task, everyone)
    sample = Sample.of(predictor.probability(cohort.X), cohort.y)

    overlap = overlap_with(predictor, everyone)
    shifted = profile.shifts(task, profile.count(everyone.X))
    assessment = assess(sample, threshold, _method(predictor, cohort, bool(overlap)))
    found = findings.find(assessment, task.labels[1], _findings_on_the_model(overlap, shifted))
    result: Evaluation = {
        "verdict": findings.verdict(assessment, found),
        "findings": found,
        "next_command": None,
        "model": task.name,
        "model_version": predictor.version,
        "title": task.label,
        "labels": list(task.labels),
        "cohort": cohort.data.name,
        "diagnostic": {
            "rows": len(everyone.y) - len(cohort.y),
            "positive_rows": int(everyone.y.sum() - cohort.y.sum()),
        },
        "is_training_data": bool(overlap) and is_training_data(predictor, everyone),
        "overlap": overlap,
        "shifted": shifted,
        **assessment,  # type: ignore[typeddict-item]  # mypy asks it for the optional keys too
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        "left_out": cohort.left_out,
    }
    if by and cohort.extra is not None:
        result["subgroups"] = subgroups(by, cohort.extra, sample, threshold)
    if against is not None:
        is_folder = not isinstance(against, Predictor) and Path(against).is_dir()
        other = load(task.name, str(against)) if is_folder else as_predictor(against)
        result["against"] = compare_with_model(cohort, sample, threshold, other, reading, by)
    arguments = arguments or (task.name, cohort.data.name or "FILE")
    result["next_command"] = _next_command(result, cohort.negative_label, arguments)
    return result


def as_predictor(model: Model) -> Predictor:
    return model if isinstance(model, Predictor) else load(model)


def below_diagnostic_levels(task: Task, cohort: Cohort) -> Cohort:
    """The rows that the estimator decides. The others have the disease by definition."""
    judged = cohort.where(~task.diagnosed(cohort.X))
    if len(np.unique(judged.y)) < 2:
        raise InputError("Below the diagnostic level, the rows do not hold both classes.")
    return judged


def _method(predictor: Predictor, cohort: Cohort, has_overlap: bool) -> str:
    sentences = [f"Measured on {len(cohort.y):,} rows, with 95% intervals."]
    if has_overlap:
        sentences.append(
            "The model has seen some or all of these rows, so the figures are too good."
        )
    elif not any(each.use == "trained" for each in predictor.profile.filters):
        sentences.append("This model cannot tell whether it was trained on some of these rows.")
    patients = len(np.unique(cohort.patients))
    if patients < len(cohort.y):
        sentences.append(f"They come from {patients:,} patients, so the intervals are too narrow.")
    return " ".join(sentences)


def _findings_on_the_model(
    overlap: list[Overlap], shifted: list[Shift] | None
) -> dict[findings.Code, str]:
    found: dict[findings.Code, str] = {}
    if overlap:
        shares = " and ".join(f"{o['use']} on about {o['share']['value']:.0%}" for o in overlap)
        found["training_overlap"] = (
            f"The model was {shares} of these rows, so its figures are too good. Evaluate it on "
            "patients that it has not seen."
        )
    if shifted:
        messages = [shift["message"] for shift in shifted]
        more = [f"And {len(messages) - 3} more have shifted."] if len(messages) > 3 else []
        found["shifted"] = " ".join(messages[:3] + more)
    return found


def _next_command(result: Evaluation, negative_label: str, arguments: Sequence[str]) -> str | None:
    """`arguments` are the model, the file and the options that say how to read it."""
    codes = {finding["code"] for finding in result["findings"]}
    if "labels_reversed" in codes:
        if not is_number(negative_label) or "--positive-label" in arguments:
            return None
        relabel = "--positive-label", negative_label
        return shlex.join(["medpredict", "evaluate", *arguments, *relabel])
    if findings.ranks_badly(result) or not {"miscalibrated", "no_net_benefit"} & codes:
        return None
    method = ["--method", "slope"] if findings.slope_is_off(result) else []
    return shlex.join(["medpredict", "recalibrate", *arguments, *method, "--out", "my-models"])
