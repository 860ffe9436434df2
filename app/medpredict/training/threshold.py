"""The threshold of a new model: the one that is given, or the one that reaches a sensitivity."""

from typing import NamedTuple

import numpy as np

from medpredict.errors import InputError
from medpredict.ml.arrays import Floats, Ints
from medpredict.model.card import Figures, Threshold
from medpredict.model.predictor import check_threshold
from medpredict.validation import figures as metrics


class ThresholdRule(NamedTuple):
    """Just one of the two is set."""

    sensitivity: float | None
    threshold: float | None

    @classmethod
    def of(
        cls, sensitivity: float | None, threshold: float | None, default: "ThresholdRule"
    ) -> "ThresholdRule":
        check_threshold(threshold)
        if sensitivity is not None and threshold is not None:
            raise InputError("Give a sensitivity or a threshold, not both.")
        if sensitivity is not None and not 0 < sensitivity <= 1:
            raise InputError("The sensitivity must be a share above 0 and at most 1, such as 0.9.")
        return default if sensitivity is None and threshold is None else cls(sensitivity, threshold)

    def pick(self, y: Ints, probabilities: Floats) -> float:
        """From the probabilities of one or more runs, [runs, n]."""
        if self.sensitivity is None:
            return float(self.threshold or 0)
        labels = np.tile(y, len(probabilities))
        return metrics.threshold_for_sensitivity(labels, probabilities.ravel(), self.sensitivity)

    @property
    def caveat(self) -> str:
        if self.sensitivity is None:
            return ""
        return (
            " The threshold was picked from the same rows, so the figures at the threshold are "
            "slightly optimistic."
        )

    def describe(self, value: float, figures: Figures) -> Threshold:
        return {
            "value": value,
            "target_sensitivity": self.sensitivity,
            "sensitivity": figures["sensitivity"]["value"],
            "specificity": figures["specificity"]["value"],
        }
