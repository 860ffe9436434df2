"""A quick trial of a draft's model, and what it shows."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from medpredict.errors import listed, quoted
from medpredict.files.cohort import Cohort
from medpredict.ml import folds
from medpredict.task.definition import Task
from medpredict.validation.figures import auc
from medpredict.validation.sample import Sample

_MOST_ROWS = 5000
_STRONG = 0.75  # the AUC of one number by itself


def try_out(task: Task, cohort: Cohort) -> Sample:
    """Cross-validated risks."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(cohort.y))[:_MOST_ROWS]
    X, y = cohort.X[rows], cohort.y[rows]
    split = folds.assign_folds(y, cohort.patients[rows], 5, rng)
    fit = partial(task.recipe().fit, columns=task.columns, rng=rng)
    return Sample.of(folds.out_of_fold(fit, X, y, split), y)


def raise_sensitivity(task: Task, cohort: Cohort) -> tuple[Task, str | None]:
    """With a very good model, the usual sensitivity would clear patients who are probably ill."""
    if min(len(np.unique(cohort.patients[cohort.y == label])) for label in (0, 1)) < 20:
        return task, None
    trial = try_out(task, cohort)
    found = math.floor(100 * (trial.risk[trial.outcome == 1] >= 0.5).mean()) / 100
    if found <= task.sensitivity:
        return task, None
    task = replace(task, sensitivity=min(found, 0.99))
    why = "at a lower one, patients who are probably ill would not be flagged"
    return task, f"The threshold is for a sensitivity of {task.sensitivity:.0%}: {why}."


def name_strong_features(task: Task, cohort: Cohort) -> str | None:
    """No rule can tell a good test from a value that is known only afterwards."""
    strength = {}
    for feature, values in zip(task.features, cohort.X.T, strict=True):
        known = ~np.isnan(values)
        if len(feature.levels) <= 2 and len(np.unique(cohort.y[known])) == 2:
            alone = auc(Sample.of(values[known], cohort.y[known])).value
            strength[feature.name] = max(alone, 1 - alone)
    strong = sorted((n for n in strength if strength[n] >= _STRONG), key=lambda n: -strength[n])
    names = listed((f"{quoted(name)} (AUC {strength[name]:.2f})" for name in strong), 3)
    advice = "Delete any that is not known at the time of the prediction."
    return f"Strong by itself: {names}. {advice}" if strong else None
