"""Each row's risk from a model that was fitted without it."""

from dataclasses import replace
from functools import partial

import numpy as np

from medpredict.files.cohort import Cohort
from medpredict.ml import folds
from medpredict.ml.arrays import Floats
from medpredict.ml.estimator import Recipe
from medpredict.ml.forest import ForestRecipe
from medpredict.ml.solvers import logit
from medpredict.task.definition import Task
from medpredict.validation import regression as calibration

FOLDS = 5
_REPEATS = 3
_REPEAT_BELOW_ROWS = 20_000  # with so many, the luck of one split no longer shows
_TIMID_SLOPE = 1.1


def cross_validate(
    task: Task, cohort: Cohort, rng: np.random.Generator
) -> tuple[Recipe, Floats, str]:
    """The recipe to fit, its out-of-fold risks [repeats, n] below any diagnostic level, and how."""
    split_rng, fit_rng = rng.spawn(2)
    judged = ~task.diagnosed(cohort.X)

    def run(recipe: Recipe) -> Floats:
        split = folds.assign_folds(cohort.y, cohort.groups, FOLDS, split_rng)
        fit = partial(recipe.fit, columns=task.columns, rng=fit_rng)
        return folds.out_of_fold(fit, cohort.X, cohort.y, split)[judged]

    recipe = task.recipe()
    runs = [run(recipe)]
    # Averaging many coarse trees pulls risks towards the mean. If that shows, it is undone.
    if isinstance(recipe, ForestRecipe) and recipe.vote == "average" and recipe.sharpness == 1:
        slope = calibration.line(cohort.y[judged], logit(runs[0]))[1]
        if slope.low > _TIMID_SLOPE:
            recipe, runs = replace(recipe, sharpness=round(min(slope.value, 2), 2)), []
    repeats = _REPEATS if len(cohort.y) < _REPEAT_BELOW_ROWS else 1
    runs += [run(recipe) for _ in range(repeats - len(runs))]
    repeated = f" repeated {repeats} times" if repeats > 1 else ""
    return recipe, np.array(runs), f"{FOLDS}-fold cross-validation{repeated}"
