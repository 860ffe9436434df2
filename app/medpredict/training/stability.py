"""How far a patient's risk depends on the luck of the sample (Riley and Collins, 2023)."""

import numpy as np

from medpredict.files.cohort import Cohort
from medpredict.ml.estimator import Estimator, Recipe
from medpredict.model.calibration import Calibration
from medpredict.model.history import Stability
from medpredict.task.definition import Task
from medpredict.training.refitting import refit

_ROWS_REFITTED = 100_000  # in all, within the limits on the number of refits
_FEWEST_REFITS, _MOST_REFITS = 3, 20
_ROWS_COMPARED = 2000
_MANY_FEATURES = 30  # past this, a row counts for more, by the square of their number


def measure_stability(
    estimator: Estimator,
    calibration: Calibration,
    recipe: Recipe,
    task: Task,
    cohort: Cohort,
    rng: np.random.Generator,
) -> Stability:
    """Refit to bootstrap samples of the patients, and compare the risks with the model's."""
    rows, groups = len(cohort.y), cohort.groups
    work = rows * max(len(task.features) / _MANY_FEATURES, 1) ** 2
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
