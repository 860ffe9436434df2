"""Simulate women like those of the Pima study, from its aggregate statistics alone.

Within each class the transformed features are multivariate normal. No row is a real person.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from medpredict.ml.arrays import Floats, Ints

_AGGREGATES = json.loads(
    (Path(__file__).with_name("data") / "diabetes-aggregates.json").read_text()
)
_LABELS = "no_diabetes", "diabetes"
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "x": lambda t: t,
    "sqrt(x)": lambda t: np.maximum(t, 0) ** 2,
    "log(x)": np.exp,
    "log(x - 20)": lambda t: np.exp(t) + 20,
}


def simulate(rows: int, seed: int, prevalence: float | None = None) -> tuple[Floats, Ints]:
    """Features with NaN for "not measured", and labels. The default prevalence is the study's."""
    study = _AGGREGATES
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < (prevalence or study["prevalence"])).astype(np.intp)
    X = np.empty((rows, len(study["features"])))
    for label, name in enumerate(_LABELS):
        group = study["classes"][name]
        covariance = np.outer(group["sd"], group["sd"]) * group["correlation"]
        todo = np.flatnonzero(y == label)
        while len(todo):  # draw again where a value is out of range
            drawn = rng.multivariate_normal(group["mean"], covariance, len(todo), method="cholesky")
            for f, transform in enumerate(study["transform"]):
                X[todo, f] = _INVERSES[transform](drawn[:, f]).round(study["decimals"][f])
            todo = todo[((X[todo] < study["minimum"]) | (X[todo] > study["maximum"])).any(axis=1)]
    # There is one draw a row, as in the study a woman who lacks one value tends to lack others.
    rates = [study["missing_rate"].get(name, 0) for name in study["features"]]
    X[rng.random((rows, 1)) < rates] = np.nan
    return X, y


def simulate_csv(rows: int, seed: int, prevalence: float | None = None) -> bytes:
    X, y = simulate(rows, seed, prevalence)
    lines = [",".join([*_AGGREGATES["features"], "outcome"])]
    for values, label in zip(X.tolist(), y.tolist(), strict=True):
        lines.append(",".join([*("" if x != x else f"{x:g}" for x in values), _LABELS[label]]))
    return "\n".join([*lines, ""]).encode()
