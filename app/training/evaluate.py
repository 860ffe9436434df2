"""How a model does on a labelled cohort."""

import numpy as np
from typing_extensions import TypedDict

from app import service
from app.artifact import Artifact
from app.card import Performance
from app.training.cohort import Cohort
from app.training.performance import measure


class SkippedRow(TypedDict):
    row: int
    error: str


class Evaluation(Performance):
    model: str
    model_version: str
    threshold: float
    rows: int
    is_training_data: bool
    confusion_matrix: dict[str, int]
    skipped: list[SkippedRow]


def evaluate(artifact: Artifact, cohort: Cohort, threshold: float | None) -> Evaluation:
    scores = service.score(artifact, cohort.X, service.Options(threshold))
    is_training_data = cohort.rows_sha256 == artifact.card["data"]["rows_sha256"]
    method = f"Measured on {len(cohort.y):,} rows, with 95% intervals. " + (
        "The model was trained on these very rows, so the figures are too good: the "
        "cross-validated ones in its card are the fair estimate."
        if is_training_data
        else "The figures are fair only if the model was trained on none of these rows."
    )
    cells = "true_negative", "false_positive", "false_negative", "true_positive"
    counts = np.bincount(2 * cohort.y + scores.positive, minlength=4).tolist()
    return {
        "model": artifact.task.name,
        "model_version": artifact.version,
        "threshold": scores.threshold,
        "rows": len(cohort.y),
        "is_training_data": is_training_data,
        "confusion_matrix": dict(zip(cells, counts, strict=True)),
        "skipped": [{"row": row, "error": error} for row, error in cohort.skipped.items()],
        **measure(cohort.y, scores.probability[None], scores.positive[None], method),
    }
