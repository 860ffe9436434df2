"""Cross-validate, pick the threshold, fit on all rows, and write the card."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from medpredict.cohort import Cohort, ReadOptions, read_cohort
from medpredict.errors import InputError, listed
from medpredict.ml import folds, metrics
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.ml.forest import ForestRecipe
from medpredict.model.calibration import Calibration
from medpredict.model.predictor import Predictor, version_of
from medpredict.model.profile import Profile
from medpredict.schema.task import Task
from medpredict.tasks import BUNDLED, Provenance, bundled_rows, bundled_task
from medpredict.training.card import write_card
from medpredict.training.diagnostic import keep_agreed_diagnostics
from medpredict.validation.performance import measure

FOLDS = 5
REPEATS = 3
_REPEAT_UP_TO_ROWS = 20_000  # with more rows, the luck of one split no longer shows
_MIN_ROWS_OF_A_CLASS = 20


def train(
    task: str | Task,
    data: Any = None,
    *,
    options: Mapping[str, Any] | None = None,
    seed: int = 0,
    skip_bad_rows: bool = False,
    **reading: Unpack[ReadOptions],
) -> Predictor:
    """Fit a model to labelled rows: a file's path, a frame, a list of dicts or a 2-D array.

    Without `data`, a bundled task is fitted to its bundled rows. `options` are the algorithm's.
    """
    if seed < 0:
        raise InputError("The seed must be 0 or more.")
    task, data, provenance = _task_and_data(task, data)
    task = replace(task, options={**task.options, **(options or {})})
    cohort = read_cohort(task, data, training=True, **reading)
    if not skip_bad_rows:
        cohort.require_all_rows()
    origin = f"The file {cohort.name}." if cohort.name else "Rows that were given from Python."
    return _fit(task, cohort, provenance or Provenance(origin), task.recipe(), seed)


def _task_and_data(task: str | Task, data: Any) -> tuple[Task, Any, Provenance | None]:
    if isinstance(task, Task):
        if data is None:
            raise InputError("A task of your own needs labelled rows. Give them with", data="FILE")
        return task, data, None
    if task not in BUNDLED:
        raise InputError(f"There is no bundled task {task!r}. There are {listed(BUNDLED)}.")
    if data is None:
        return bundled_task(task), bundled_rows(task), BUNDLED[task]
    # What is claimed of the bundled rows is not known to hold for other ones.
    return replace(bundled_task(task), purpose="", applies_to="", not_for=""), data, None


def _fit(
    task: Task, cohort: Cohort, provenance: Provenance, recipe: Recipe, seed: int
) -> Predictor:
    X, y = cohort.X, cohort.y
    task, notes = keep_agreed_diagnostics(task, cohort)
    groups = folds.group_repeats(X)
    judged = ~task.diagnosed(X)  # the others say nothing of the model
    _require_enough(task, X, y[judged], groups[judged])
    split_rng, fold_rng, final_rng = np.random.default_rng(seed).spawn(3)

    def fit_fold(X: Floats, y: Ints) -> Estimator:
        return recipe.fit(X, y, task.columns, fold_rng)

    repeats = REPEATS if len(y) <= _REPEAT_UP_TO_ROWS else 1
    splits = [folds.assign_folds(y, groups, FOLDS, split_rng) for _ in range(repeats)]
    scores = np.array([folds.out_of_fold(fit_fold, X, y, split)[judged] for split in splits])
    threshold = metrics.threshold_for_sensitivity(
        np.tile(y[judged], repeats), scores.ravel(), task.sensitivity
    )
    kind = "simulated rows" if provenance.simulated else "rows"
    method = (
        f"{FOLDS}-fold cross-validation{f' repeated {repeats} times' if repeats > 1 else ''} on "
        f"{judged.sum():,} {kind}, with 95% intervals. The threshold was picked from the same "
        "out-of-fold scores, so the figures at the threshold are slightly optimistic."
    )
    performance = measure(y[judged], scores, scores >= threshold, method)

    estimator = recipe.fit(X, y, task.columns, final_rng)
    profile = Profile(np.array([np.nanmin(X, axis=0), np.nanmax(X, axis=0)]).T)
    parts = task, estimator, Calibration(), threshold, profile
    version = version_of(*parts)
    card = write_card(
        task, cohort, provenance, recipe, seed, estimator, profile, threshold, performance, version
    )
    if not judged.all():
        notes.append(f"The figures leave out {(~judged).sum():,} rows at a diagnostic level.")
    if isinstance(recipe, ForestRecipe) and recipe.is_textbook:
        notes.append("This is the textbook forest: it is not monotone, and hides no values.")
    card["notes"] = notes
    return Predictor(*parts, version, card)


def _require_enough(task: Task, X: Floats, y: Ints, groups: Ints) -> None:
    for label, name in enumerate(task.labels):
        distinct = len(np.unique(groups[y == label]))
        if distinct < _MIN_ROWS_OF_A_CLASS:
            raise InputError(
                f"Too few rows: {distinct} distinct ones are labelled {name}, and training needs "
                f"{_MIN_ROWS_OF_A_CLASS} of each class."
            )
    for name, column in zip(task.names, X.T, strict=True):
        if np.isnan(column).all():
            raise InputError(
                f"The column {name} is empty in every row, so nothing can be learnt of it."
            )
