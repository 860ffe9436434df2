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

    def apply(self, log_odds: Floats) -> Floats:
        return sigmoid(self.intercept + self.slope * log_odds)

    def then(self, later: "Calibration") -> "Calibration":
        """The one calibration that does what this one and then `later` would."""
        return Calibration(later.intercept + later.slope * self.intercept, later.slope * self.slope)

    def explain(self, unit: Unit, base: float, contributions: Floats) -> tuple[float, Floats]:
        """Carry an estimator's explanation through, so that it adds up to the calibrated answer."""
        if self == UNCHANGED:
            return base, contributions
        if unit == "log_odds":
            return self.intercept + self.slope * base, self.slope * contributions
        # Calibration scales each row's distance from the base, and its contributions get the same
        # factor. A distance of almost 0 is replaced, so that the factor is defined.
        distance = contributions.sum(axis=1)
        distance[np.abs(distance) < 1e-9] = 1e-9
        new_base = float(self.apply(logit(np.array(base))))
        stretch = (self.apply(logit(base + distance)) - new_base) / distance
        return new_base, contributions * stretch[:, None]


UNCHANGED = Calibration()
