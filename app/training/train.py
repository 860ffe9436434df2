"""Cross-validate, pick the threshold, fit on all rows, and write the card."""

from dataclasses import asdict

import numpy as np

from app.artifact import Artifact, version_of
from app.card import Card, Data, FeatureCard
from app.errors import InputError
from app.ml import folds, metrics
from app.ml.arrays import Floats, Ints
from app.ml.forest import ForestRecipe
from app.ml.logistic import LogisticRecipe
from app.tasks.feature import Feature
from app.tasks.task import Task
from app.training.cohort import Cohort
from app.training.performance import measure

FOLDS = 5
REPEATS = 3
_REPEAT_UP_TO_ROWS = 20_000  # with more rows, the luck of one split no longer shows
_MIN_ROWS_OF_A_CLASS = 20


def train(
    task: Task,
    cohort: Cohort,
    recipe: LogisticRecipe | ForestRecipe,
    seed: int,
    file_name: str | None = None,
) -> Artifact:
    """`file_name` names a user's file. Without it, the cohort is the task's bundled one."""
    X, y = cohort.X, cohort.y
    groups = folds.group_repeats(X)
    _require_enough(task, X, y, groups)
    split_rng, fold_rng, final_rng = np.random.default_rng(seed).spawn(3)

    repeats = REPEATS if len(y) <= _REPEAT_UP_TO_ROWS else 1
    splits = [folds.assign_folds(y, groups, FOLDS, split_rng) for _ in range(repeats)]
    scores = np.array(
        [folds.out_of_fold(lambda X, y: recipe.fit(X, y, fold_rng), X, y, s) for s in splits]
    )
    threshold = metrics.threshold_for_sensitivity(
        np.tile(y, repeats), scores.ravel(), task.sensitivity
    )
    kind = "simulated rows" if task.bundled.simulated and not file_name else "rows"
    method = (
        f"{FOLDS}-fold cross-validation{f' repeated {repeats} times' if repeats > 1 else ''} on "
        f"{len(y):,} {kind}, with 95% intervals. The threshold was picked from the same "
        "out-of-fold scores, so the figures at the threshold are slightly optimistic."
    )
    performance = measure(
        y, scores, np.array([task.decide(X, p, threshold) for p in scores]), method
    )

    model = recipe.fit(X, y, final_rng)
    ranges = np.array([np.nanmin(X, axis=0), np.nanmax(X, axis=0)]).T.tolist()
    purpose, applies_to, not_for = _claims(task, file_name)
    card: Card = {
        "model": task.name,
        "model_version": version_of(model, threshold, ranges),
        "title": task.title,
        "purpose": purpose,
        "applies_to": applies_to,
        "not_for": not_for,
        "notice": "For research and teaching. This is not a medical device.",
        "labels": list(task.labels),
        "data": _describe_data(task, cohort, groups, file_name),
        "algorithm": {"name": model.algorithm, "settings": asdict(recipe), "seed": seed},
        "features": list(map(_describe_feature, task.features, ranges)),
        "threshold": {
            "value": threshold,
            "target_sensitivity": task.sensitivity,
            "sensitivity": performance["figures"]["sensitivity"]["value"],
            "specificity": performance["figures"]["specificity"]["value"],
        },
        "performance": performance,
        "importances": {
            "kind": model.importance_kind,
            "values": dict(zip(task.names, model.importances.round(6).tolist(), strict=True)),
        },
        "examples": {
            title: dict(zip(task.names, row, strict=True)) for title, row in task.examples.items()
        },
    }
    return Artifact(task, model, card)


def _require_enough(task: Task, X: Floats, y: Ints, groups: Ints) -> None:
    for label, name in enumerate(task.labels):
        if (distinct := len(np.unique(groups[y == label]))) < _MIN_ROWS_OF_A_CLASS:
            raise InputError(
                f"Too few rows: {distinct} distinct ones are labelled {name}, and training needs "
                f"{_MIN_ROWS_OF_A_CLASS} of each class."
            )
    for name, column in zip(task.names, X.T, strict=True):
        if np.isnan(column).all():
            raise InputError(
                f"The column {name} is empty in every row, so nothing can be learnt of it."
            )


def _claims(task: Task, file_name: str | None) -> tuple[str, str, str]:
    """The purpose, and who the model is and is not for."""
    if not file_name:
        return task.bundled.purpose, task.bundled.applies_to, task.bundled.not_for
    return (
        f"Estimates the probability of the label {task.labels[1]}, as {file_name} uses it.",
        f"People like those in {file_name}, measured in the same way.",
        "Any other group, unless the model has been evaluated on labelled rows from it.",
    )


def _describe_data(task: Task, cohort: Cohort, groups: Ints, file_name: str | None) -> Data:
    return {
        "origin": f"The file {file_name}." if file_name else task.bundled.origin,
        "credit": None if file_name else task.bundled.credit,
        "simulated": None if file_name else task.bundled.simulated,
        "sha256": cohort.sha256,
        "rows_sha256": cohort.rows_sha256,
        "rows": len(cohort.y),
        "positive_rows": int(cohort.y.sum()),
        "repeated_rows": len(groups) - int(groups.max()) - 1,
        "skipped_rows": len(cohort.skipped),
    }


def _describe_feature(feature: Feature, training_range: list[float]) -> FeatureCard:
    return {
        "name": feature.name,
        "title": feature.title,
        "meaning": feature.meaning,
        "unit": feature.unit,
        "whole": feature.whole,
        "optional": feature.optional,
        "grid": list(feature.grid) if feature.grid else None,
        "accepted_range": [feature.low, feature.high],
        "training_range": training_range,
    }
