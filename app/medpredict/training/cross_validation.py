"""Each row's risk from a model that was fitted without it."""

from dataclasses import replace

import numpy as np

from medpredict.files.cohort import Cohort
from medpredict.ml import folds
from medpredict.ml.estimator import Recipe
from medpredict.ml.forest import ForestRecipe
from medpredict.ml.solvers import sigmoid
from medpredict.task.definition import Task
from medpredict.training.refitting import refit
from medpredict.validation import regression
from medpredict.validation.sample import Sample

FOLDS = 5
_REPEATS = 3
_REPEAT_BELOW_ROWS = 20_000  # With more rows, the figures hardly depend on the split.
_SLOPE_TO_SHARPEN = 1.1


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
    repeats = _REPEATS if len(cohort.y) < _REPEAT_BELOW_ROWS else 1
    runs += run(recipe, repeats - len(runs))
    repeated = f" repeated {repeats} times" if repeats > 1 else ""
    return recipe, runs, f"{FOLDS}-fold cross-validation{repeated}"
