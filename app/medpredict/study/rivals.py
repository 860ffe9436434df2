"""What a model has already seen of a cohort, and how other risks compare with that model's."""

import numpy as np
from typing_extensions import TypedDict

from medpredict.errors import InputError
from medpredict.files.cohort import Cohort, ReadOptions, read_cohort
from medpredict.model.history import Rivalry
from medpredict.model.predictor import Predictor
from medpredict.validation.comparison import compare
from medpredict.validation.intervals import Figure, Interval
from medpredict.validation.sample import Sample


class Overlap(TypedDict):
    use: str  # what the model did with those rows
    share: Figure


def overlap_with(predictor: Predictor, cohort: Cohort) -> list[Overlap]:
    """The share of the cohort that the model was trained on, or recalibrated on, if any shows."""
    shares = [(each.use, each.overlap(cohort.X)) for each in predictor.profile.filters]
    found = [(use, share) for use, share in shares if share]
    if "trained" not in dict(found) and is_training_data(predictor, cohort):
        found.append(("trained", Interval(1, 1, 1)))
    return [{"use": use, "share": share.as_figure()} for use, share in found]


def is_training_data(predictor: Predictor, cohort: Cohort) -> bool:
    data = predictor.history.get("data")
    if data is None:
        return False
    if cohort.sha256 is not None and cohort.sha256 == data["sha256"]:
        return True
    # The hash of the rows is slow, so it is taken only if their number makes a match plausible.
    is_plausible = data["rows"] - data["repeated_rows"] <= len(cohort.y) <= 4 * data["rows"]
    return is_plausible and cohort.rows_sha256 == data["rows_sha256"]


def compare_with_model(
    cohort: Cohort,
    sample: Sample,
    threshold: float,
    other: Predictor,
    reading: ReadOptions,
) -> Rivalry:
    """The cohort's sample less the other model's, on the rows that both can score.

    The other model reads the rows by itself, since its features may differ.
    """
    chosen = (reading.get("columns") or {}).items()
    reading = {**reading, "columns": {k: v for k, v in chosen if other.task.name_table.find(k)}}
    theirs = read_cohort(
        other.task, cohort.data, training=False, extra_columns=[*cohort.extras], **reading
    )
    theirs = theirs.where(~other.task.diagnosed(theirs.X))
    _, at, their_at = np.intersect1d(cohort.row_numbers, theirs.row_numbers, return_indices=True)
    ours = sample.where(at)
    if not ours.has_both_classes or (ours.outcome != theirs.y[their_at]).any():
        raise InputError("The two models do not read the same labels from the same rows.")

    others = ours.with_risk(other.probability(theirs.X[their_at]))
    return {
        "model_version": other.version,
        "has_seen_rows": bool(overlap_with(other, theirs)),
        **compare(ours, threshold, others, other.threshold, other.task.labels),
    }
