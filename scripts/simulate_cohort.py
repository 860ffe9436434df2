"""Simulate the diabetes cohort from `cohort.json`, which holds only aggregates of the Pima study.

Within each class the transformed features are multivariate normal. No row is a real person.
"""

import csv
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.tasks import bundled_rows
from scripts.tasks import TASKS

ROWS, SEED = 4000, 0
UNDO: dict[str, Callable[[Floats], Floats]] = {
    "x": lambda t: t,
    "sqrt(x)": lambda t: np.maximum(t, 0) ** 2,
    "log(x)": np.exp,
    "log(x - 20)": lambda t: np.exp(t) + 20,
}


def simulate(rows: int, seed: int) -> tuple[Floats, Ints]:
    """Features with NaN for "not measured", and labels."""
    cohort = json.loads(Path(__file__).with_name("cohort.json").read_text())
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < cohort["prevalence"]).astype(np.intp)
    X = np.empty((rows, len(cohort["features"])))
    for label, name in enumerate(("no_diabetes", "diabetes")):
        group = cohort["classes"][name]
        covariance = np.outer(group["sd"], group["sd"]) * group["correlation"]
        todo = np.flatnonzero(y == label)
        while len(todo):  # draw again where a value is out of range
            drawn = rng.multivariate_normal(group["mean"], covariance, len(todo), method="cholesky")
            for f, transform in enumerate(cohort["transform"]):
                X[todo, f] = UNDO[transform](drawn[:, f]).round(cohort["decimals"][f])
            todo = todo[((X[todo] < cohort["minimum"]) | (X[todo] > cohort["maximum"])).any(axis=1)]
    # One draw a row, as in the study a woman who lacks one measurement tends to lack others.
    rates = [cohort["missing_rate"].get(name, 0) for name in cohort["features"]]
    X[rng.random((rows, 1)) < rates] = np.nan
    return X, y


def write_cohort(path: Path, rows: int = ROWS, seed: int = SEED) -> None:
    task = TASKS["diabetes"]
    X, y = simulate(rows, seed)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*task.names, "outcome"])
        for values, label in zip(X, y, strict=True):
            cells = ("" if x != x else f"{x:g}" for x in values.tolist())
            writer.writerow([*cells, task.labels[label]])


if __name__ == "__main__":
    write_cohort(bundled_rows("diabetes"))
