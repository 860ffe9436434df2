"""Cross-validate, pick the threshold, fit on all rows, and record the history."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any, Unpack

import numpy as np

from medpredict.bundled import BUNDLED, Provenance, bundled_rows, bundled_task
from medpredict.cohort.comparison import compare_with_model
from medpredict.cohort.rows import Cohort, read_cohort
from medpredict.errors import InputError, as_words, listed
from medpredict.ml.additive import Additive
from medpredict.ml.algorithms import refuse_idle_options
from medpredict.ml.estimator import Recipe
from medpredict.ml.forest import ForestRecipe
from medpredict.ml.logistic import Logistic
from medpredict.model.card import History
from medpredict.model.file_format import simplified
from medpredict.model.predictor import UNCHANGED, Calibration, Predictor
from medpredict.model.profile import Profile
from medpredict.model.store import as_predictor
from medpredict.options import TrainOptions, check_options, listing_options
from medpredict.stats.curves import Performance, measure
from medpredict.stats.privacy import FEWEST_PATIENTS, without_rare_features
from medpredict.stats.sample import Sample, class_weights
from medpredict.task.definition import Task
from medpredict.task.toml_file import read_task
from medpredict.training import guards
from medpredict.training.record import ThresholdRule, describe_rows, odds_ratios, typical_patients
from medpredict.training.resampling import cross_validate, measure_stability


@listing_options
def train(
    task: str | os.PathLike[str] | Task, data: Any = None, **given: Unpack[TrainOptions]
) -> Predictor:
    """Fit a model to labelled rows: a file's path, a frame, a list of dicts or a 2-D array.

    `task` is the name of a bundled task, or the path of a task file.
    Without `data`, a bundled task is fitted to its bundled rows. `options` are the algorithm's.
    `prevalence` is the population's, for rows from case-control sampling.
    The card compares the new model with the one that it `replaces`. Unless `force` is set, labels
    that look reversed, a feature that gives them away and a model that may be no better than
    chance raise an `InputError`.
    """
    options: TrainOptions = check_options(TrainOptions, given)
    prevalence, force = options["prevalence"], options["force"]
    task, data, provenance = _task_and_data(task, data)
    rule = ThresholdRule.of(options, ThresholdRule(task.sensitivity, None))
    settings = simplified({**task.options, **(options["options"] or {})})
    task = replace(task, options=settings, sensitivity=rule.sensitivity or task.sensitivity)
    refuse_idle_options(task.algorithm, settings)

    # Read the rows, and check them and the task against each other.
    cohort = read_cohort(task, data, options, training=True)
    if not options["skip_bad_rows"]:
        cohort.require_all_rows()
    if not force and not provenance:
        guards.refuse_wrong_labels(task, cohort)
    task, notes = guards.drop_contradicted_diagnostics(task, cohort)
    rows_used = describe_rows(cohort, provenance)
    cohort = replace(cohort, X=without_rare_features(cohort.X, cohort.patients))
    task, missingness_notes = guards.drop_unlearnable_missingness(task, cohort)
    notes += missingness_notes
    # This sample holds the rows' weights. Cross-validation supplies its risks.
    weighted = Sample.of(np.zeros(len(cohort.y)), cohort.y, cohort.patients, prevalence)
    judged, weighted = cohort.below_diagnostic_levels(task, weighted)
    guards.require_enough(task, judged)

    # Cross-validate, and pick the threshold from the out-of-fold risks.
    cross_validation_rng, final_rng, bootstrap_rng = np.random.default_rng(options["seed"]).spawn(3)
    recipe, held_out, method = cross_validate(task, cohort, cross_validation_rng)
    calibration = _prior_correction(cohort, prevalence)
    if prevalence is not None:
        held_out = [weighted.with_risk(calibration.apply(run.log_odds)) for run in held_out]
        notes.append(f"The risks and figures are for a prevalence of {100 * prevalence:g}%.")
    threshold = rule.pick(held_out)
    if rule.sensitivity and threshold > 0.5 and not provenance:
        notes.append(
            "The threshold is above 0.5, so some patients who probably have the outcome are not "
            "flagged. A higher sensitivity would flag them."
        )
    kind = "simulated rows" if provenance and provenance.simulated else "rows"
    method = f"{method} on {len(judged.y):,} {kind}, with 95% intervals.{rule.caveat}"
    performance = measure(held_out, threshold, method)
    if not force:
        guards.refuse_useless(performance["figures"]["auc"])

    # Fit to all rows, and record what the card will say.
    estimator = recipe.fit(cohort.X, cohort.y, task.columns, final_rng)
    rows = cohort.data.name or "the training rows"
    importances = dict(zip(task.names, estimator.importances.round(6).tolist(), strict=True))
    history: History = {
        "applies_to": task.applies_to or f"People like those in {rows}, measured in the same way.",
        "data": rows_used,
        "algorithm": {
            "name": estimator.algorithm,
            "settings": asdict(recipe),
            "seed": options["seed"],
        },
        "threshold": rule.describe(threshold, performance["figures"]),
        "performance": performance,
        "importances": {"kind": estimator.importance_kind, "values": importances},
        "stability": measure_stability(estimator, calibration, recipe, task, cohort, bootstrap_rng),
        "notes": [*notes, *_notes(task, recipe, cohort, judged, performance)],
    }
    if isinstance(estimator, Additive | Logistic):
        history["odds_ratios"] = odds_ratios(task, cohort, estimator)
    if (replaces := options["replaces"]) is not None:
        try:
            history["replaces"] = compare_with_model(
                judged, held_out[0], threshold, as_predictor(replaces), options
            )
        except InputError as error:
            reason = error.problems[0].message(as_words)
            history["notes"].append(f"It cannot be compared with the model it replaces. {reason}")
    return Predictor(
        task,
        estimator,
        threshold,
        calibration,
        profile=Profile.of(task, cohort.X, cohort.population(prevalence)),
        examples={} if task.examples else typical_patients(task, cohort),
        history=history,
    )


def _prior_correction(cohort: Cohort, prevalence: float | None) -> Calibration:
    """Prior correction for case-control sampling (King and Zeng, 2001).

    Such sampling multiplies all odds by one factor, which this intercept undoes.
    """
    if prevalence is None:
        return UNCHANGED
    control_weight, case_weight = class_weights(cohort.y, prevalence)
    return Calibration(math.log(case_weight / control_weight))


def _task_and_data(
    task: str | os.PathLike[str] | Task, data: Any
) -> tuple[Task, Any, Provenance | None]:
    """The task, its rows, and their provenance if they are the bundled rows."""
    if isinstance(task, os.PathLike) or (isinstance(task, str) and task.lower().endswith(".toml")):
        task = read_task(task)
    if isinstance(task, Task):
        if task.is_imported:
            raise InputError("The task has a model of its own, so it is for `medpredict build`.")
        if data is None:
            raise InputError("A task of your own needs labelled rows. Give them with", data="FILE")
        return task, data, None
    if task not in BUNDLED:
        raise InputError(
            f"There is no bundled task {task!r}. There are {listed(BUNDLED)}. "
            "The name of a task file ends in .toml."
        )
    if data is None:
        return bundled_task(task), bundled_rows(task), BUNDLED[task]
    # The bundled task's prose describes the bundled rows, so it is dropped for other rows.
    return replace(bundled_task(task), purpose="", applies_to="", not_for=""), data, None


def _notes(
    task: Task, recipe: Recipe, cohort: Cohort, judged: Cohort, performance: Performance
) -> Iterator[str]:
    unused = [f.label for f, x in zip(task.features, cohort.X.T, strict=True) if np.isnan(x).all()]
    if unused:
        yield (
            f"The model does not use {listed(unused)}, which fewer than {FEWEST_PATIENTS} of the "
            "training patients have."
        )
    yield from guards.sample_notes(judged, guards.count_parameters(task, cohort), performance)
    if len(judged.y) < len(cohort.y):
        yield f"The figures leave out {len(cohort.y) - len(judged.y):,} rows at a diagnostic level."
    if recipe != task.recipe():
        yield "The forest's sharpness was chosen by cross-validation on these same rows."
    if isinstance(recipe, ForestRecipe) and recipe.is_textbook:
        yield "This is the textbook forest: it is not monotone, and hides no values."
