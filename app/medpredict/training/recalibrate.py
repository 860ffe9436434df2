"""Adapt a model to a new population, without changing how it ranks patients.

The methods are recalibration in the large and logistic recalibration (Cox, 1958).
"""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from medpredict.cohort.comparison import overlap_with
from medpredict.cohort.doubts import question_the_ratio, question_the_sampling
from medpredict.cohort.follow_up import follow_up_note
from medpredict.cohort.rows import read_cohort
from medpredict.errors import InputError, as_words, spelt
from medpredict.ml import folds
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.card import History, LineageStep, OddsRatio, horizon_of
from medpredict.model.predictor import UNCHANGED, Calibration, Predictor
from medpredict.model.store import Model, as_predictor
from medpredict.options import Method, RecalibrateOptions, check_options, listing_options
from medpredict.stats import regression
from medpredict.stats.curves import measure
from medpredict.stats.evidence import GoodnessOfFit
from medpredict.stats.figures import auc, figures_of
from medpredict.stats.privacy import FEWEST_PATIENTS
from medpredict.stats.sample import Sample
from medpredict.training import guards
from medpredict.training.record import ThresholdRule, describe_rows, rescaled, typical_patients
from medpredict.training.resampling import FOLDS


@listing_options
def recalibrate(model: Model, data: Any, **given: Unpack[RecalibrateOptions]) -> Predictor:
    """A new version of a model, with its risks and its threshold fitted to these labelled rows.

    `intercept` moves all risks up or down, `slope` also spreads or gathers them, and `none` leaves
    them. The threshold is chosen as the parent's was, unless another way is given.
    `prevalence` is the population's, for rows from case-control sampling.
    """
    options: RecalibrateOptions = check_options(RecalibrateOptions, given)
    method, prevalence, if_version = options["method"], options["prevalence"], options["if_version"]
    parent = as_predictor(model)
    if if_version not in (None, parent.version):
        raise InputError(
            f"Nothing was saved: this {parent.name} model is version {parent.version}, and not "
            f"{if_version}. Give the file or the folder of the model that was evaluated."
        )
    target = parent.card["threshold"]["target_sensitivity"]
    parents_rule = ThresholdRule(target, None if target else parent.threshold)
    rule = ThresholdRule.of(options, parents_rule)

    # Read and check the rows. The update is fitted to those below any diagnostic level.
    everyone = read_cohort(parent.task, data, options)
    if not options["skip_bad_rows"]:
        guards.refuse_many_excluded(parent.task, everyone)
    task, notes = guards.drop_contradicted_diagnostics(parent.task, everyone)
    child = replace(parent, task=task)
    whole = everyone.sample(child.probability(everyone.X), prevalence)
    cohort, sample = everyone.below_diagnostic_levels(task, whole)
    if not options["force"]:
        guards.refuse_reversed_labels(task, cohort, sample.risk)
        guards.refuse_unclear_horizon(cohort, sample, horizon_of(parent.history))
        guards.refuse_few_events(sample)
        guards.refuse_useless(auc(sample).as_figure())

    # Fit the update, pick the threshold, and measure the model before and after.
    update = _fit_update(method, sample)
    child = replace(child, calibration=parent.calibration.then(update))
    threshold = rule.pick([sample.with_risk(child.probability(cohort.X))])
    before = figures_of([sample.with_risk(parent.probability(cohort.X))], threshold)
    held_out = sample.with_risk(_out_of_fold(method, sample, cohort.groups))
    how = f"{FOLDS}-fold cross-validation of the update on {sample.describe()}"
    performance = measure([held_out], threshold, f"{how}, with 95% intervals.{rule.caveat}")
    # Each fold has its own update, so pooled risks would rank worse than the new model's do.
    performance["figures"]["auc"] = auc(sample).as_figure()

    # Record what the card will say.
    notes += guards.sample_notes(cohort, parameters=1, performance=performance)
    fit = GoodnessOfFit(sample)
    if prevalence is not None:
        notes.append(f"The rows were weighted to a prevalence of {100 * prevalence:g}%.")
    elif cohort.follow_up:
        notes.append(follow_up_note(cohort.follow_up.counts(cohort.y)))
    elif doubt := question_the_ratio(fit, everyone.y) or question_the_sampling(fit, everyone.y):
        notes.append(f"The rows were taken to be a whole cohort. {spelt(doubt, as_words)}")
    if everyone.skipped:
        notes.append(f"Skipped {len(everyone.skipped):,} of the rows, which cannot be used.")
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
    if follow_up := cohort.follow_up:
        step["follow_up"] = {"time_column": follow_up.column, "horizon": follow_up.horizon}
    notes = [f"In recalibration: {note}" for note in notes]
    history: History = {
        **parent.history,
        "threshold": rule.describe(threshold, performance["figures"]),
        "performance": performance,
        "notes": parent.history.get("notes", []) + notes,
        "lineage": [*parent.history.get("lineage", []), step],
    }
    history.pop("replaces", None)
    if "odds_ratios" in history:
        history["odds_ratios"] = rescaled(_publishable_odds_ratios(parent), update.slope)
    profile = parent.profile.recalibrated_on(task, everyone.X, everyone.population(prevalence))
    # An older file's examples may hold a patient's values, so new ones are invented.
    examples = {} if task.examples else typical_patients(task, everyone)
    return replace(child, threshold=threshold, profile=profile, examples=examples, history=history)


def _publishable_odds_ratios(model: Predictor) -> list[OddsRatio]:
    """Its odds ratios, without those that an older file gave for a few patients' values."""
    ratios, task = model.history["odds_ratios"], model.task
    histograms = zip(task.names, model.profile.histograms, strict=False)
    rare = {name for name, each in histograms if each.counts[:-1].sum() < FEWEST_PATIENTS}
    return [each for each in ratios if each["feature"] not in rare]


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
    update = Calibration(*map(float, regression.update(sample, method == "slope")))
    if not np.isfinite(update).all() or update.slope <= 0:
        raise InputError(
            f"These rows are too few, or too unlike the model's risks, to fit its {method} to."
        )
    return update
