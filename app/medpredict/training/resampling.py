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
from medpredict.ml.estimator import Column, Estimator, Recipe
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
_REPEAT_BELOW_WORK = 1e10  # of the default model: rows times the square of the coefficients
_SLOPE_TO_SHARPEN = 1.1

_ROWS_REFITTED = 100_000  # in all, within the limits on the number of refits
_FEWEST_REFITS, _MOST_REFITS = 3, 20
_ROWS_COMPARED = 2000
_MANY_FEATURES = 30  # past this, a row counts for more, by the square of their number

_WORK_FOR_PROCESSES = 1_000_000  # values, times the trees of a forest


def cross_validate(
    task: Task, cohort: Cohort, rng: np.random.Generator
) -> tuple[Recipe, list[Sample], str]:
    """The recipe to fit, each run's risks below any diagnostic level, and the method in words."""
    split_rng, fit_rng = rng.spawn(2)
    judged = ~task.diagnosed(cohort.X)

    def run(recipe: Recipe, repeats: int) -> list[Sample]:
        splits = [
            folds.assign_folds(cohort.y, cohort.groups, FOLDS, split_rng) for _ in range(repeats)
        ]
        held = [split == fold for split in splits for fold in range(FOLDS)]
        jobs = [(np.flatnonzero(~rows), np.flatnonzero(rows)) for rows in held]
        risks = np.empty((repeats, len(cohort.y)))
        for at, log_odds in enumerate(
            refit("Cross-validating", recipe, task, cohort, jobs, fit_rng)
        ):
            risks[at // FOLDS, held[at]] = sigmoid(log_odds)
        return [Sample.of(risk, cohort.y, cohort.patients).where(judged) for risk in risks]

    recipe = task.recipe()
    runs = run(recipe, 1)
    # Averaging trees pulls risks towards the mean. A slope surely over 1 shows that, and
    # sharpening the leaves corrects it.
    if isinstance(recipe, ForestRecipe) and recipe.vote == "average" and recipe.sharpness == 1:
        slope = regression.line(runs[0])[1]
        if slope.low > _SLOPE_TO_SHARPEN:
            recipe, runs = replace(recipe, sharpness=round(min(slope.value, 2), 2)), []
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
    compared, count = rng.permutation(rows)[:_ROWS_COMPARED], int(groups.max()) + 1
    draws = [np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(refits)]
    jobs = [(np.repeat(np.arange(rows), each[groups]), compared) for each in draws]
    others = refit("Refitting to bootstrap samples", recipe, task, cohort, jobs, rng)
    risk = calibration.apply(estimator.log_odds(cohort.X[compared]))
    changes = np.abs(calibration.apply(np.array(others)) - risk)
    return {
        "refits": refits,
        "mean_change": round(float(np.mean(changes)), 4),
        "high_change": round(float(np.quantile(changes, 0.95)), 4),
    }


def refit(
    what: str,
    recipe: Recipe,
    task: Task,
    cohort: Cohort,
    jobs: Sequence[tuple[Ints, Ints]],
    rng: np.random.Generator,
) -> list[Floats]:
    """For each job's rows to fit and rows to score, the log-odds. `what` titles the progress bar.

    Each fit has random numbers of its own, so the result is the same on any number of cores.
    """
    is_slow = cohort.X.size * getattr(recipe, "trees", 1) >= _WORK_FOR_PROCESSES
    calls = (
        delayed(_fit_and_score)(recipe, cohort.X, cohort.y, task.columns, *job, own)
        for job, own in zip(jobs, rng.spawn(len(jobs)), strict=True)
    )
    # With max_nbytes, joblib would pass the patients' rows through a temporary file.
    results = Parallel(-1 if is_slow else 1, return_as="generator", max_nbytes=None)(calls)
    return list(tqdm(results, what, len(jobs), unit="fit", delay=1, leave=False, disable=None))


def _fit_and_score(
    recipe: Recipe,
    X: Floats,
    y: Ints,
    columns: Sequence[Column],
    fitted: Ints,
    scored: Ints,
    rng: np.random.Generator,
) -> Floats:
    return recipe.fit(X[fitted], y[fitted], columns, rng).log_odds(X[scored])
