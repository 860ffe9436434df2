"""Each row's risk from a model that was fitted without it."""

from dataclasses import replace

import numpy as np

from medpredict.files.cohort import Cohort
from medpredict.ml import folds
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.ml.forest import ForestRecipe
from medpredict.task.definition import Task
from medpredict.training.progress import progress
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

    def run(recipe: Recipe) -> Sample:
        split = folds.assign_folds(cohort.y, cohort.groups, FOLDS, split_rng)
        with progress("Cross-validating", FOLDS) as bar:

            def fit(X: Floats, y: Ints) -> Estimator:
                fitted = recipe.fit(X, y, task.columns, fit_rng)
                bar.update()
                return fitted

            risk = folds.out_of_fold(fit, cohort.X, cohort.y, split)
        return Sample.of(risk, cohort.y, cohort.patients).where(judged)

    recipe = task.recipe()
    runs = [run(recipe)]
    # Averaging trees pulls risks towards the mean. A slope surely over 1 shows that, and
    # sharpening the leaves corrects it.
    if isinstance(recipe, ForestRecipe) and recipe.vote == "average" and recipe.sharpness == 1:
        slope = regression.line(runs[0])[1]
        if slope.low > _SLOPE_TO_SHARPEN:
            recipe, runs = replace(recipe, sharpness=round(min(slope.value, 2), 2)), []
    repeats = _REPEATS if len(cohort.y) < _REPEAT_BELOW_ROWS else 1
    runs += [run(recipe) for _ in range(repeats - len(runs))]
    repeated = f" repeated {repeats} times" if repeats > 1 else ""
    return recipe, runs, f"{FOLDS}-fold cross-validation{repeated}"
