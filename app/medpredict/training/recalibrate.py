"""Adapt a model to a new population, without touching how it ranks patients."""

import copy
from dataclasses import replace
from typing import Any, Literal, Unpack, get_args

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.files.cohort import ReadOptions, read_cohort
from medpredict.ml import folds
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.calibration import Calibration
from medpredict.model.predictor import Predictor, version_of
from medpredict.study.evaluate import Model, as_predictor, below_diagnostic_levels
from medpredict.training import guards
from medpredict.training.cross_validation import FOLDS
from medpredict.training.diagnostic import keep_agreed_diagnostics
from medpredict.training.history import describe_data, describe_features
from medpredict.training.threshold import ThresholdRule
from medpredict.validation import regression as calibration
from medpredict.validation.comparison import overlap_with
from medpredict.validation.performance import figures_of, measure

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

    y, raw = cohort.y, parent.estimator.log_odds(cohort.X)
    log_odds = parent.calibration.intercept + parent.calibration.slope * raw
    before = figures_of(y, parent.probability(cohort.X)[None], parent.threshold)
    if not force:
        guards.refuse_reversed_labels(task, cohort, log_odds)
        guards.refuse_few_events(cohort, _FEWEST_EVENTS)
        guards.refuse_useless(before)

    update = _fit_update(method, y, log_odds)
    split = folds.assign_folds(y, cohort.groups, FOLDS, np.random.default_rng(0))
    held_out = np.empty((1, len(y)))
    for held in (split == fold for fold in range(FOLDS)):
        held_out[0, held] = _fit_update(method, y[~held], log_odds[~held]).apply(log_odds[held])
    child = replace(parent, task=task, calibration=parent.calibration.then(update))
    threshold = rule.pick(y, child.probability(cohort.X)[None])
    how = f"{FOLDS}-fold cross-validation of the update on {len(y):,} rows, with 95% intervals."
    performance = measure(y, held_out, threshold, how + rule.caveat)

    notes += guards.doubts(cohort, features=1)
    if everyone.skipped:
        notes.append(f"Skipped the rows that cannot be used: {listed(map(str, everyone.skipped))}.")
    if any(each["use"] == "trained" for each in overlap_with(parent, everyone)):
        notes.append("The model was trained on some of these rows, so the figures are too good.")

    profile = parent.profile.recalibrated_on(task, everyone.X)
    version = version_of(task, parent.estimator, child.calibration, threshold, profile)
    card = copy.deepcopy(parent.card)
    card.pop("replaces", None)
    card["model_version"] = version
    card["features"] = describe_features(task, profile)
    card["threshold"] = rule.describe(threshold, performance["figures"])
    card["performance"] = performance
    card["notes"] = [*card.get("notes", []), *(f"In recalibration: {note}" for note in notes)]
    card.setdefault("lineage", []).append(
        {
            "parent": parent.version,
            "method": method,
            "cohort": describe_data(everyone, None),
            "intercept": round(update.intercept, 6),
            "slope": round(update.slope, 6),
            "before": before,
            "after": performance["figures"],
        }
    )
    return Predictor(task, parent.estimator, child.calibration, threshold, profile, version, card)


def _fit_update(method: Method, y: Ints, log_odds: Floats) -> Calibration:
    if method == "none":
        return Calibration()
    if method == "intercept":
        update = Calibration(calibration.intercept(y, log_odds).value)
    else:
        update = Calibration(*(float(each.value) for each in calibration.line(y, log_odds)))
    if not (np.isfinite(update).all() and update.slope > 0):
        raise InputError(
            f"These rows are too few, or too unlike the model's risks, to fit its {method} to."
        )
    return update
