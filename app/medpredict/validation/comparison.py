"""Two models on the same rows."""

import numpy as np

from medpredict.errors import InputError
from medpredict.files.cohort import Cohort, ReadOptions, read_cohort
from medpredict.ml.arrays import Bools, Floats
from medpredict.model.card import Comparison
from medpredict.model.predictor import Predictor
from medpredict.study.schema import Overlap
from medpredict.validation import figures as metrics
from medpredict.validation.performance import as_figure


def overlap_with(predictor: Predictor, cohort: Cohort) -> list[Overlap]:
    """The share of the cohort that the model was trained on, or recalibrated on, if any shows."""
    found = [(each.use, each.overlap(cohort.X)) for each in predictor.profile.filters]
    if not any(use == "trained" and share for use, share in found) and is_training_data(
        predictor, cohort
    ):
        found.append(("trained", metrics.Estimate(1, 1, 1)))
    return [{"use": use, "share": as_figure(share)} for use, share in found if share]


def is_training_data(predictor: Predictor, cohort: Cohort) -> bool:
    data = predictor.card["data"]
    if cohort.sha256 == data["sha256"] is not None:
        return True
    is_as_long = len(cohort.y) >= data["rows"] - data["repeated_rows"]
    return (
        is_as_long
        and len(cohort.y) <= 4 * data["rows"]
        and cohort.rows_sha256 == data["rows_sha256"]
    )


def compare(
    cohort: Cohort,
    p: Floats,
    threshold: float,
    other: Predictor,
    reading: ReadOptions,
    aside: str | None,
) -> Comparison:
    """Probabilities `p` for a cohort, less the other model's, on the rows that both can score.

    The other model reads the rows by itself, since its features may differ. `aside` is a column
    that has another use.
    """
    chosen = (reading.get("columns") or {}).items()
    reading = {**reading, "columns": {k: v for k, v in chosen if other.task.name_table.find(k)}}
    theirs = read_cohort(other.task, cohort.data, training=False, extra_column=aside, **reading)
    theirs = theirs.where(~other.task.diagnosed(theirs.X))
    _, at, their_at = np.intersect1d(cohort.row_numbers, theirs.row_numbers, return_indices=True)
    y, p, q = cohort.y[at], p[at], other.probability(theirs.X[their_at])
    if not metrics.has_both_classes(y) or (y != theirs.y[their_at]).any():
        raise InputError("The two models do not read the same labels from the same rows.")

    ours, others = p >= threshold, q >= other.threshold
    gained = ours.astype(np.float64) - others

    def by_label(rows: Bools) -> dict[str, int]:
        return dict(zip(other.task.labels, np.bincount(y[rows], minlength=2).tolist(), strict=True))

    benefits = metrics.benefits(y, ours, threshold) - metrics.benefits(y, q >= threshold, threshold)
    return {
        "model_version": other.version,
        "rows": len(y),
        "has_seen_rows": bool(overlap_with(other, theirs)),
        "auc_difference": as_figure(metrics.auc_difference(y, p, q)),
        "brier_difference": as_figure(metrics.mean((p - y) ** 2 - (q - y) ** 2)),
        "log_loss_difference": as_figure(
            metrics.mean(metrics.log_losses(y, p) - metrics.log_losses(y, q))
        ),
        "sensitivity_difference": as_figure(metrics.mean(gained[y == 1])),
        "specificity_difference": as_figure(metrics.mean(-gained[y == 0])),
        "net_benefit_difference": as_figure(metrics.mean(benefits)),
        "changed_decisions": int((ours != others).sum()),
        "newly_positive": by_label(ours & ~others),
        "newly_negative": by_label(~ours & others),
    }
