"""The bundled tasks, as the scripts and the tests use them."""

from typing import Any

import numpy as np

from medpredict.bundled import BUNDLED, bundled_rows, bundled_task
from medpredict.cohort.rows import read_cohort
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.predictor import Predictor
from medpredict.model.profile import Profile
from medpredict.task.definition import Task

TASKS = {name: bundled_task(name) for name in BUNDLED}


def example(task: Task, title: str) -> list[float | str | None]:
    """One of the task's invented patients, in the order of the features."""
    return [task.examples[title].get(name) for name in task.names]


def training_rows(task: Task) -> tuple[Floats, Ints]:
    cohort = read_cohort(task, bundled_rows(task.name), training=True)
    return cohort.X, cohort.y


def wide_model() -> Predictor:
    """As many features as a task can have, all optional, and fitted far inside their ranges."""
    features = {f"marker_{n:03}": {"range": [0, 9], "optional": True} for n in range(500)}
    definition = {"name": "wide", "labels": ["well", "ill"], "algorithm": "forest"}
    task = Task.from_dict(definition | {"features": features})
    X = np.random.default_rng(0).uniform(1, 2, (100, len(features)))
    y = np.arange(len(X)) % 2
    examples = {"Usual": task.decode(X[0].round(1))}
    estimator = fit(task, X, y, trees=5)
    return Predictor(task, estimator, 0.5, profile=Profile.of(task, X), examples=examples)


def fit(task: Task, X: Floats, y: Ints, seed: int = 0, **options: Any) -> Any:
    """The task's estimator alone, without cross-validation or a card."""
    return task.recipe(**options).fit(X, y, task.columns, np.random.default_rng(seed))


def heavy_equation() -> Predictor:
    """An equation with as many features, and nearly as many operations, as one can have."""
    names = [f"x{n}" for n in range(500)]
    steps = {}
    for step in range(99):
        every_fifth = names[step % 5 :: 5]
        steps[f"s{step}"] = " + ".join(f"log({name} + {step + 1})" for name in every_fifth)
    task = Task.from_dict(
        {
            "name": "heavy",
            "labels": ["well", "ill"],
            "threshold": 0.5,
            "features": {name: {"range": [0, 9]} for name in names},
            "equation": steps | {"log_odds": f"({' + '.join(steps)}) / 100000"},
            "examples": {"Usual": dict.fromkeys(names, 1)},
            "expected_risks": {"Usual": "0.59"},
        }
    )
    assert task.formula
    return Predictor(task, task.formula, 0.5)
