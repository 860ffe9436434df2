"""How one patient's risk moves with each feature, while the others are held still."""

import numpy as np
from typing_extensions import TypedDict

from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.task.feature import Feature
from medpredict.task.units import round_significant

_POINTS = 41


class Curve(TypedDict):
    values: list[float | str | None]
    probability: list[float]


def what_if(predictor: Predictor, row: Floats) -> dict[str, Curve]:
    """For a row [d] that has been checked. A feature that the model does not use has no curve."""
    curves: dict[str, Curve] = {}
    pairs = zip(predictor.task.features, predictor.known_ranges.tolist(), strict=True)
    for at, (feature, (low, high)) in enumerate(pairs):
        if not np.isnan(low):
            values = _grid(feature, low, high)
            rows = np.tile(row, (len(values), 1))
            rows[:, at] = values
            if predictor.task.equation:  # It may have no risk for some of them.
                has_risk = ~predictor.task.faults(rows).any(axis=1)
                values, rows = values[has_risk], rows[has_risk]
            curves[feature.name] = {
                "values": list(map(feature.shown, values.tolist())),
                "probability": predictor.probability(rows).tolist(),
            }
    return curves


def _grid(feature: Feature, low: float, high: float) -> Floats:
    if feature.levels:
        return np.arange(float(len(feature.levels)))
    values = np.linspace(low, high, _POINTS)
    return np.unique(
        np.clip(values.round() if feature.whole else round_significant(values, 6), low, high)
    )
