"""An external validation: how a model does on labelled rows that it has not seen."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from medpredict.errors import InputError
from medpredict.files.cohort import Cohort, ReadOptions, read_cohort
from medpredict.model.predictor import Predictor, check_threshold
from medpredict.model.store import load
from medpredict.study import findings
from medpredict.study.schema import Evaluation
from medpredict.study.subgroups import subgroups
from medpredict.task.definition import Task
from medpredict.validation import curves
from medpredict.validation.comparison import compare, is_training_data, overlap_with
from medpredict.validation.figures import has_both_classes
from medpredict.validation.performance import measure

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
    y, p = cohort.y, predictor.probability(cohort.X)

    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    counts = np.bincount(2 * y + (p >= threshold), minlength=4).tolist()
    overlap = overlap_with(predictor, everyone)
    performance = measure(y, p[None], threshold, _method(predictor, cohort, bool(overlap)))
    result: Evaluation = {
        "verdict": "",
        "findings": [],
        "next_command": None,
        "model": task.name,
        "model_version": predictor.version,
        "title": task.label,
        "labels": list(task.labels),
        "cohort": cohort.data.name,
        "threshold": threshold,
        "rows": len(y),
        "positive_rows": int(y.sum()),
        "mean_probability": round(float(p.mean()), 6),
        "diagnostic": {
            "rows": len(everyone.y) - len(y),
            "positive_rows": int(everyone.y.sum() - y.sum()),
        },
        "is_training_data": bool(overlap) and is_training_data(predictor, everyone),
        "overlap": overlap,
        "shifted": profile.shifts(task, profile.count(everyone.X)),
        "confusion_matrix": dict(zip(cells, counts, strict=True)),
        "method": performance["method"],
        "figures": performance["figures"],
        "roc": performance["roc"],
        "calibration": performance["calibration"],
        "calibration_curve": curves.calibration_curve(y, p),
        "thresholds": curves.threshold_table(y, p, threshold),
        "decision_curve": curves.decision_curve(y, p),
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        "left_out": cohort.left_out,
    }
    if by and cohort.extra is not None:
        result["subgroups"] = subgroups(by, cohort.extra, y, p, threshold)
    if against is not None:
        is_folder = not isinstance(against, Predictor) and Path(against).is_dir()
        other = load(task.name, str(against)) if is_folder else as_predictor(against)
        result["against"] = compare(cohort, p, threshold, other, reading, by)

    result["findings"] = findings.find(result)
    result["verdict"] = findings.verdict(result)
    arguments = arguments or (task.name, cohort.data.name or "FILE")
    result["next_command"] = findings.next_command(result, cohort.negative_label, arguments)
    return result


def as_predictor(model: Model) -> Predictor:
    return model if isinstance(model, Predictor) else load(model)


def below_diagnostic_levels(task: Task, cohort: Cohort) -> Cohort:
    """The other rows have the disease by definition, and so say nothing of a model."""
    judged = cohort.where(~task.diagnosed(cohort.X))
    if not has_both_classes(judged.y):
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
