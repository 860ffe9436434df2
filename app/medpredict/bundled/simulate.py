"""Simulate women like those of the Pima study, from its aggregate statistics alone.

Within each class the transformed features are multivariate normal. No row is a real person.
"""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from medpredict.ml.arrays import Floats, Ints

_FILE = Path(__file__).parent / "data" / "diabetes-aggregates.json"
_STUDY = json.loads(_FILE.read_text())
_LABELS = "no_diabetes", "diabetes"
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "x": lambda t: t,
    "sqrt(x)": lambda t: np.maximum(t, 0) ** 2,
    "log(x)": np.exp,
    "log(x - 20)": lambda t: np.exp(t) + 20,
}


def simulate(rows: int, seed: int, prevalence: float | None = None) -> tuple[Floats, Ints]:
    """Features with NaN for "not measured", and labels. The default prevalence is the study's."""
    rng = np.random.default_rng(seed)
    prevalence = prevalence or _STUDY["prevalence"]
    y = (rng.random(rows) < prevalence).astype(np.intp)
    X = np.empty((rows, len(_STUDY["features"])))
    for label, name in enumerate(_LABELS):
        group = _STUDY["classes"][name]
        covariance = np.outer(group["sd"], group["sd"]) * group["correlation"]
        todo = np.flatnonzero(y == label)
        while len(todo):  # Rejection sampling: a row with a value out of range is drawn again.
            drawn = rng.multivariate_normal(group["mean"], covariance, len(todo), method="cholesky")
            for at, transform in enumerate(_STUDY["transform"]):
                values = _INVERSES[transform](drawn[:, at])
                X[todo, at] = values.round(_STUDY["decimals"][at])
            is_outside = (X[todo] < _STUDY["minimum"]) | (X[todo] > _STUDY["maximum"])
            todo = todo[is_outside.any(axis=1)]
    # There is one draw a row, as in the study a woman who lacks one value tends to lack others.
    rates = [_STUDY["missing_rate"].get(name, 0) for name in _STUDY["features"]]
    X[rng.random((rows, 1)) < rates] = np.nan
    return X, y


def simulate_csv(rows: int, seed: int, prevalence: float | None = None) -> bytes:
    X, y = simulate(rows, seed, prevalence)
    lines = [",".join([*_STUDY["features"], "outcome"])]
    for values, label in zip(X.tolist(), y.tolist(), strict=True):
        cells = [f"{value:g}" for value in values]
        lines.append(",".join([*cells, _LABELS[label]]))
    text = "\n".join(lines) + "\n"
    return text.replace("nan,", ",").encode()  # A missing value is an empty cell.
