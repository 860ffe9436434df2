"""Compare a model with a column, another model or a shadow, and find rows that it has seen."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.audit_join import Shadowed
from medpredict.cohort.risks import RiskColumn, Risks
from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.errors import InputError, Options, quoted
from medpredict.ml.arrays import Bools
from medpredict.model.card import ModelComparison, RowsUsed, ShadowComparison
from medpredict.model.predictor import Predictor
from medpredict.stats import figures
from medpredict.stats.curves import threshold_that_flags
from medpredict.stats.evidence import FEWEST_EVENTS
from medpredict.stats.figures import Comparison, compare
from medpredict.stats.intervals import Figure, Interval
from medpredict.stats.sample import Sample


class Overlap(TypedDict):
    use: str  # what the model did with those rows
    share: Figure


class ColumnComparison(Comparison, RiskColumn):
    """Each difference is our figure minus that of the comparator column."""

    threshold: float  # the column's
    auc: Figure  # the column's
    unusable_rows: int  # which the comparison leaves out


def compare_with_column(
    sample: Sample,
    threshold: float,
    other: Risks,
    their_threshold: float | None,
    labels: Sequence[str],
) -> ColumnComparison:
    """Compare the sample's risks with a column's, on the rows that have both.

    By default, two columns of probabilities share a threshold. If either is in points, the
    comparator gets the threshold at which it flags as many rows.
    """
    other.check_threshold(their_threshold)
    ours = sample.where(other.is_usable)
    if not ours.has_both_classes:
        why = other.errors[min(other.errors)]
        raise InputError("The rows that can be compared do not hold both classes. " + why)
    theirs = replace(ours, risk=other.values[other.is_usable], in_points=other.in_points)
    if their_threshold is None:
        their_threshold = threshold
        if ours.in_points or theirs.in_points:
            their_threshold = threshold_that_flags(theirs, ours.average(ours.risk >= threshold))
        elif other.reading["scale"] == "percent" and not other.is_stated:
            _require_decisions(other, theirs.risk >= threshold)
    return {
        **other.reading,
        **compare(ours, threshold, theirs, their_threshold, labels),
        "threshold": their_threshold,
        "auc": figures.auc(theirs).as_figure(),
        "unusable_rows": len(other.errors),
    }


def _require_decisions(percentages: Risks, flagged: Bools) -> None:
    """Refuse what may be a measurement in percent, such as HbA1c. It would lose to any model."""
    if flagged.all() or not flagged.any():
        raise InputError(
            f"As a risk in percent, {quoted(percentages.reading['column'])} flags "
            f"{'everyone' if flagged.any() else 'nobody'} at this threshold. If it is a risk, "
            "state its scale as percent. If it is a measurement, give",
            "unknown_scale",
            against_scale="points",
        )


def overlap_with(predictor: Predictor, cohort: Cohort) -> list[Overlap]:
    """The share of the cohort that the model was trained on, or recalibrated on, if any shows."""
    shares = [(each.use, each.overlap(cohort.X)) for each in predictor.profile.filters]
    found = [(use, share) for use, share in shares if share]
    # Where the filters show nothing, the hash of a whole data set can still match.
    uses, all_rows = dict(found), Interval(1, 1, 1)
    if "trained" not in uses and is_training_data(predictor, cohort):
        found.append(("trained", all_rows))
    earlier = (step["cohort"] for step in predictor.history.get("lineage", []))
    if "recalibrated" not in uses and any(_are_the_same(each, cohort) for each in earlier):
        found.append(("recalibrated", all_rows))
    return [{"use": use, "share": share.as_figure()} for use, share in found]


def is_training_data(predictor: Predictor, cohort: Cohort) -> bool:
    data = predictor.history.get("data")
    return data is not None and _are_the_same(data, cohort)


def _are_the_same(data: RowsUsed, cohort: Cohort) -> bool:
    if cohort.sha256 is not None and cohort.sha256 == data["sha256"]:
        return True
    # The hash of the rows is slow, so it is taken only if their number makes a match plausible.
    is_plausible = data["rows"] - data["repeated_rows"] <= len(cohort.y) <= 4 * data["rows"]
    if not is_plausible or cohort.rows_sha256 != data["rows_sha256"]:
        return False
    # With a few coarse features, any two large cohorts have the same distinct rows.
    has_the_counts = (len(cohort.y), cohort.y.sum()) == (data["rows"], data["positive_rows"])
    return has_the_counts or data["repeated_rows"] < data["rows"] / 2


def compare_with_model(
    cohort: Cohort,
    sample: Sample,
    threshold: float,
    other: Predictor,
    options: Options,
) -> ModelComparison:
    """Compare the sample's risks with another model's, on the rows that both can score.

    The other model reads the rows by itself, since its features may differ.
    """
    chosen = (options["columns"] or {}).items()
    columns = {name: header for name, header in chosen if other.task.name_table.find(name)}
    options = {**options, "columns": columns}
    set_aside = [name for name in cohort.extras if name != options.get("time_column")]
    theirs = read_cohort(other.task, cohort.data, options, extra_columns=set_aside)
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


def compare_with_shadow(
    sample: Sample, threshold: float, shadow: Shadowed | None, labels: Sequence[str]
) -> ShadowComparison:
    """Compare the served risks with the shadow's, on the rows that it answered too."""
    if shadow is None:
        raise InputError("The log has no answer of a shadow.")
    has_both = ~np.isnan(shadow.risk)
    ours = sample.where(has_both)
    if not ours.has_both_classes:
        raise InputError(
            f"The latest shadow, {shadow.version}, scored too few of these predictions: they do "
            "not hold both classes. Wait for new patients. If it has since gone live, name the "
            "version that was live before with",
            audit_version="VERSION",
        )
    theirs = ours.with_risk(shadow.risk[has_both])
    comparison = compare(ours, threshold, theirs, shadow.threshold, labels)
    loss = comparison["log_loss_difference"]  # It rewards both discrimination and calibration.
    has_enough = min(ours.patients_by_class) >= FEWEST_EVENTS
    if has_enough and (loss["low"] or 0) > 0:
        verdict = "The shadow's risks are better: their log loss is significantly lower."
    elif has_enough and (loss["high"] or 0) < 0:
        verdict = "The live risks are better: their log loss is significantly lower."
    else:
        verdict = "These outcomes cannot yet tell whether the shadow or the live version is better."
    if lacking := int((~has_both).sum()):
        verdict += (
            f" That leaves out {lacking:,} rows with {int(sample.outcome[~has_both].sum()):,} "
            "cases, which came before this shadow, or which it refused or skipped."
        )
    return {
        "model_version": shadow.version,
        "has_seen_rows": False,
        "verdict": verdict,
        **comparison,
    }
