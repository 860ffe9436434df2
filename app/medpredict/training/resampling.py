"""Refit a recipe to parts of the rows: cross-validation, and the bootstrap for its stability."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from medpredict.cohort.rows import Cohort
from medpredict.ml import folds
from medpredict.ml.additive import AdditiveRecipe, count_coefficients
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.ml.forest import ForestRecipe
from medpredict.ml.solvers import sigmoid
from medpredict.model.card import Stability
from medpredict.model.predictor import Calibration
from medpredict.stats import regression
from medpredict.stats.sample import Sample
from medpredict.task.definition import Task

FOLDS = 5
_REPEATS = 3
_REPEAT_BELOW_ROWS = 20_000  # With more rows, the figures hardly depend on the split.
_REPEAT_BELOW_WORK = 1e10  # The default model's work is rows times coefficients squared.
_SLOPE_TO_SHARPEN = 1.1

_ROWS_REFITTED = 100_000  # over all bootstrap refits, within the limits on their number
_FEWEST_REFITS, _MOST_REFITS = 3, 20
_ROWS_COMPARED = 2000
_MANY_FEATURES = 30  # Past this, the cost of a row grows with the square of the features.

_WORK_FOR_PROCESSES = 1_000_000  # values times trees, from which all cores are used


def cross_validate(
    task: Task, cohort: Cohort, rng: np.random.Generator
) -> tuple[Recipe, list[Sample], str]:
    """Repeated, stratified, grouped k-fold cross-validation, with every step inside the fold.

    It returns the recipe to fit, each repeat's out-of-fold risks, and the method in words. Rows at
    a diagnostic level are fitted but not judged, since a rule decides them.
    """
    split_rng, fit_rng = rng.spawn(2)
    judged = ~task.diagnosed(cohort.X)

    def run(recipe: Recipe, repeats: int) -> list[Sample]:
        jobs = []
        for _ in range(repeats):
            split = folds.assign_folds(cohort.y, cohort.groups, FOLDS, split_rng)
            for fold in range(FOLDS):
                jobs.append((np.flatnonzero(split != fold), np.flatnonzero(split == fold)))
        log_odds = _refit("Cross-validating", recipe, task, cohort, jobs, fit_rng)
        risks = np.empty((repeats, len(cohort.y)))
        for at, (_, held_out) in enumerate(jobs):
            risks[at // FOLDS, held_out] = sigmoid(log_odds[at])
        return [Sample.of(risk, cohort.y, cohort.patients).where(judged) for risk in risks]

    recipe = task.recipe()
    runs = run(recipe, 1)
    # Averaging trees pulls risks towards the mean. A calibration slope significantly over 1 shows
    # that, and sharpening the leaves corrects it. The run is then made again.
    if isinstance(recipe, ForestRecipe) and recipe.vote == "average" and recipe.sharpness == 1:
        slope = regression.line(runs[0])[1]
        if slope.low > _SLOPE_TO_SHARPEN:
            sharpness = round(min(slope.value, 2), 2)
            recipe, runs = replace(recipe, sharpness=sharpness), []
    rows = len(cohort.y)
    work = rows * count_coefficients(task.columns) ** 2 if isinstance(recipe, AdditiveRecipe) else 0
    repeats = _REPEATS if rows < _REPEAT_BELOW_ROWS and work < _REPEAT_BELOW_WORK else 1
    runs += run(recipe, repeats - len(runs))
    repeated = f" repeated {repeats} times" if repeats > 1 else ""
    return recipe, runs, f"{FOLDS}-fold cross-validation{repeated}"


def measure_stability(
    estimator: Estimator,
    calibration: Calibration,
    recipe: Recipe,
    task: Task,
    cohort: Cohort,
    rng: np.random.Generator,
) -> Stability:
    """Refit to bootstrap samples of the patients, and compare the risks with the model's.

    This is the prediction instability of Riley and Collins (2023).
    """
    rows, groups = len(cohort.y), cohort.groups
    width = len(task.features)
    if isinstance(recipe, AdditiveRecipe):  # A category of many levels costs as much as several.
        width = max(width, count_coefficients(task.columns) // 4)
    work = rows * max(width / _MANY_FEATURES, 1) ** 2
    refits = min(max(int(_ROWS_REFITTED / work), _FEWEST_REFITS), _MOST_REFITS)
    compared = rng.permutation(rows)[:_ROWS_COMPARED]
    patients = int(groups.max()) + 1
    jobs = []
    for _ in range(refits):
        times_drawn = np.bincount(rng.integers(patients, size=patients), minlength=patients)
        jobs.append((np.repeat(np.arange(rows), times_drawn[groups]), compared))
    others = _refit("Refitting to bootstrap samples", recipe, task, cohort, jobs, rng)
    risk = calibration.apply(estimator.log_odds(cohort.X[compared]))
    changes = np.abs(calibration.apply(np.array(others)) - risk)
    return {
        "refits": refits,
        "mean_change": round(float(np.mean(changes)), 4),
        "high_change": round(float(np.quantile(changes, 0.95)), 4),
    }


def _refit(
    title: str,
    recipe: Recipe,
    task: Task,
    cohort: Cohort,
    jobs: Sequence[tuple[Ints, Ints]],
    rng: np.random.Generator,
) -> list[Floats]:
    """Each job has rows to fit and rows to score. It returns the log-odds of the scored rows.

    Each fit has random numbers of its own, so the result is the same on any number of cores.
    """
    X, y, columns = cohort.X, cohort.y, task.columns  # A worker process is sent only these.

    def fit_and_score(fitted: Ints, scored: Ints, rng: np.random.Generator) -> Floats:
        return recipe.fit(X[fitted], y[fitted], columns, rng).log_odds(X[scored])

    seeded = zip(jobs, rng.spawn(len(jobs)), strict=True)
    calls = (delayed(fit_and_score)(*job, own_rng) for job, own_rng in seeded)
    is_slow = X.size * getattr(recipe, "trees", 1) >= _WORK_FOR_PROCESSES
    # With max_nbytes, joblib would pass the patients' rows through a temporary file.
    results = Parallel(-1 if is_slow else 1, return_as="generator", max_nbytes=None)(calls)
    return list(tqdm(results, title, len(jobs), unit="fit", delay=1, leave=False, disable=None))
