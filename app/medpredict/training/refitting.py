"""Fit one recipe to many subsets of the rows, on every core if that is worth their start."""

from collections.abc import Sequence

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from medpredict.files.cohort import Cohort
from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Column, Recipe
from medpredict.task.definition import Task

_WORK_FOR_PROCESSES = 1_000_000  # values, times the trees of a forest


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
