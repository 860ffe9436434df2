"""How a model does on a labelled cohort."""

import os
from typing import Any, Unpack

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort import ReadOptions, read_cohort
from medpredict.errors import InputError
from medpredict.model.card import Performance
from medpredict.model.predictor import Predictor, check_threshold
from medpredict.model.store import load
from medpredict.validation.performance import measure


class SkippedRow(TypedDict):
    row: int
    error: str


class Evaluation(Performance):
    model: str
    model_version: str
    threshold: float
    rows: int
    diagnostic: dict[str, int]  # rows at a diagnostic level, which the figures leave out
    is_training_data: bool
    confusion_matrix: dict[str, int]
    skipped: list[SkippedRow]


def evaluate(
    model: Predictor | str | os.PathLike[str],
    data: Any,
    *,
    threshold: float | None = None,
    **reading: Unpack[ReadOptions],
) -> Evaluation:
    """Measure a model on labelled rows: a file's path, a frame, a list of dicts or a 2-D array."""
    check_threshold(threshold)
    predictor = model if isinstance(model, Predictor) else load(model)
    cohort = read_cohort(predictor.task, data, training=False, **reading)
    diagnosed = predictor.task.diagnosed(cohort.X)
    everyone, cohort = cohort, cohort.where(~diagnosed)
    if len(set(cohort.y.tolist())) < 2:
        raise InputError("Below the diagnostic level, the rows do not hold both classes.")
    predictions = predictor.predict_matrix(cohort.X, threshold=threshold)
    is_training_data = everyone.rows_sha256 == predictor.card["data"]["rows_sha256"]
    method = f"Measured on {len(cohort.y):,} rows, with 95% intervals. " + (
        "The model was trained on these very rows, so the figures are too good: the "
        "cross-validated ones in its card are the fair estimate."
        if is_training_data
        else "The figures are fair only if the model was trained on none of these rows."
    )
    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    counts = np.bincount(2 * cohort.y + predictions.positive, minlength=4).tolist()
    return {
        "model": predictor.task.name,
        "model_version": predictor.version,
        "threshold": predictions.threshold,
        "rows": len(cohort.y),
        "diagnostic": {
            "rows": int(diagnosed.sum()),
            "positive_rows": int(everyone.y[diagnosed].sum()),
        },
        "is_training_data": is_training_data,
        "confusion_matrix": dict(zip(cells, counts, strict=True)),
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        **measure(cohort.y, predictions.probability[None], predictions.positive[None], method),
    }
