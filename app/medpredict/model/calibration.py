"""An update of a model's probabilities for a new population, by logistic recalibration."""

from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Floats
from medpredict.ml.estimator import Unit
from medpredict.ml.solvers import logit, sigmoid


class Calibration(NamedTuple):
    """The answer's log-odds are `intercept + slope * the estimator's log-odds`."""

    intercept: float = 0.0
    slope: float = 1.0

    @property
    def is_identity(self) -> bool:
        return self == (0, 1)

    def apply(self, log_odds: Floats) -> Floats:
        return sigmoid(self.intercept + self.slope * log_odds)

    def then(self, later: "Calibration") -> "Calibration":
        """The one calibration that does what this one and then `later` would."""
        return Calibration(later.intercept + later.slope * self.intercept, later.slope * self.slope)

    def explain(self, unit: Unit, base: float, contributions: Floats) -> tuple[float, Floats]:
        """Carry an estimator's explanation through, so that it adds up to the calibrated answer."""
        if self.is_identity:
            return base, contributions
        if unit == "log_odds":
            return self.intercept + self.slope * base, self.slope * contributions
        # A row's contributions are stretched by as much as its distance from the base is. Where
        # that distance is next to nothing, the stretch is measured over a very short one.
        distance = contributions.sum(axis=1)
        distance[np.abs(distance) < 1e-9] = 1e-9
        new_base = float(self.apply(logit(np.array(base))))
        stretch = (self.apply(logit(base + distance)) - new_base) / distance
        return new_base, contributions * stretch[:, None]
