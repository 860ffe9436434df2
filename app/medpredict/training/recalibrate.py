"""Adapt a model to a new population, without touching how it ranks patients."""

from dataclasses import replace
from typing import Any, Literal, Unpack, get_args

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.files.cohort import ReadOptions, read_cohort
from medpredict.ml import folds
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.calibration import UNCHANGED, Calibration
from medpredict.model.history import History, LineageStep
from medpredict.model.predictor import Predictor
from medpredict.study.evaluate import Model, as_predictor, below_diagnostic_levels
from medpredict.study.rivals import overlap_with
from medpredict.training import guards
from medpredict.training.cross_validation import FOLDS
from medpredict.training.describe import describe_rows
from medpredict.training.diagnostic import keep_agreed_diagnostics
from medpredict.training.threshold import ThresholdRule
from medpredict.validation import regression
from medpredict.validation.figures import figures_of
from medpredict.validation.performance import measure
from medpredict.validation.sample import Sample

Method = Literal["intercept", "slope", "none"]

_FEWEST_EVENTS = 10


def recalibrate(
    model: Model,
    data: Any,
    *,
    method: Method = "intercept",
    sensitivity: float | None = None,
    threshold: float | None = None,
    group_column: str | None = None,
    force: bool = False,
    **reading: Unpack[ReadOptions],
) -> Predictor:
    """A new version of a model, with its risks and its threshold fitted to these labelled rows.

    `intercept` moves all risks up or down, `slope` also spreads or gathers them, and `none` leaves
    them. The threshold is chosen as the parent's was, unless another way is given.
    """
    if method not in get_args(Method):
        raise InputError(f"The methods are {listed(get_args(Method))}.")
    parent = as_predictor(model)
    target = parent.card["threshold"]["target_sensitivity"]
    rule = ThresholdRule.of(
        sensitivity, threshold, ThresholdRule(target, None if target else parent.threshold)
    )
    everyone = read_cohort(parent.task, data, training=False, group_column=group_column, **reading)
    task, notes = keep_agreed_diagnostics(parent.task, everyone)
    cohort = below_diagnostic_levels(task, everyone)

    before = figures_of([Sample.of(parent.probability(cohort.X), cohort.y)], parent.threshold)
    # The parent's risks, without any diagnostic rule that has just been dropped.
    sample = Sample.of(parent.calibration.apply(parent.estimator.log_odds(cohort.X)), cohort.y)
    if not force:
        guards.refuse_reversed_labels(task, cohort, sample.risk)
        guards.refuse_few_events(cohort, _FEWEST_EVENTS)
        guards.refuse_useless(before)

    update = _fit_update(method, sample)
    child = replace(parent, task=task, calibration=parent.calibration.then(update))
    threshold = rule.pick([sample.with_risk(child.probability(cohort.X))])
    held_out = sample.with_risk(_out_of_fold(method, sample, cohort.groups))
    how = f"{FOLDS}-fold cross-validation of the update on {len(sample):,} rows"
    performance = measure([held_out], threshold, f"{how}, with 95% intervals.{rule.caveat}")

    notes += guards.doubts(cohort, features=1)
    if everyone.skipped:
        notes.append(f"Skipped the rows that cannot be used: {listed(map(str, everyone.skipped))}.")
    if any(each["use"] == "trained" for each in overlap_with(parent, everyone)):
        notes.append("The model was trained on some of these rows, so the figures are too good.")
    step: LineageStep = {
        "parent": parent.version,
        "method": method,
        "cohort": describe_rows(everyone, None),
        "intercept": round(update.intercept, 6),
        "slope": round(update.slope, 6),
        "before": before,
        "after": performance["figures"],
    }
    history: History = {
        **parent.history,
        "threshold": rule.describe(threshold, performance["figures"]),
        "performance": performance,
        "notes": parent.history.get("notes", []) + [f"In recalibration: {n}" for n in notes],
        "lineage": [*parent.history.get("lineage", []), step],
    }
    history.pop("replaces", None)
    profile = parent.profile.recalibrated_on(task, everyone.X)
    return replace(child, threshold=threshold, profile=profile, history=history)


def _out_of_fold(method: Method, sample: Sample, groups: Ints) -> Floats:
    """Each row's risk under an update that was fitted without its group."""
    split = folds.assign_folds(sample.outcome, groups, FOLDS, np.random.default_rng(0))
    risk = np.empty(len(sample))
    for fold in range(FOLDS):
        held = split == fold
        risk[held] = _fit_update(method, sample.where(~held)).apply(sample.log_odds[held])
    return risk


def _fit_update(method: Method, sample: Sample) -> Calibration:
    if method == "none":
        return UNCHANGED
    if method == "intercept":
        update = Calibration(regression.intercept(sample).value)
    else:
        update = Calibration(*(each.value for each in regression.line(sample)))
    if not (np.isfinite(update).all() and update.slope > 0):
        raise InputError(
            f"These rows are too few, or too unlike the model's risks, to fit its {method} to."
        )
    return update
