"""How far a patient's risk depends on the luck of the sample (Riley and Collins, 2023)."""

import numpy as np

from medpredict.files.cohort import Cohort
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.model.calibration import Calibration
from medpredict.model.history import Stability
from medpredict.task.definition import Task
from medpredict.training.progress import progress

_ROWS_REFITTED = 100_000  # in all, within the limits on the number of refits
_FEWEST_REFITS, _MOST_REFITS = 3, 20
_ROWS_COMPARED = 2000


def measure_stability(
    estimator: Estimator,
    calibration: Calibration,
    recipe: Recipe,
    task: Task,
    cohort: Cohort,
    rng: np.random.Generator,
) -> Stability:
    """Refit to bootstrap samples of the patients, and compare the risks with the model's."""
    X, y, groups = cohort.X, cohort.y, cohort.groups
    refits = min(max(_ROWS_REFITTED // len(y), _FEWEST_REFITS), _MOST_REFITS)
    compared = X[rng.permutation(len(X))[:_ROWS_COMPARED]]
    risk = calibration.apply(estimator.log_odds(compared))
    count = int(groups.max()) + 1
    changes = []
    for _ in progress("Refitting to bootstrap samples", refits):
        draws = np.bincount(rng.integers(count, size=count), minlength=count)
        rows = np.repeat(np.arange(len(y)), draws[groups])
        refit = recipe.fit(X[rows], y[rows], task.columns, rng)
        changes.append(np.abs(calibration.apply(refit.log_odds(compared)) - risk))
    return {
        "refits": refits,
        "mean_change": round(float(np.mean(changes)), 4),
        "high_change": round(float(np.quantile(changes, 0.95)), 4),
    }
