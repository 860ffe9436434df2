"""The threshold of a new model: the one that is given, or the one that reaches a sensitivity."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medpredict.errors import InputError
from medpredict.model.history import ThresholdUsed
from medpredict.model.predictor import check_threshold
from medpredict.validation.figures import Scorecard
from medpredict.validation.sample import Sample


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

    def pick(self, runs: Sequence[Sample]) -> float:
        """The given one, or the highest cutoff, to 3 digits, that reaches the sensitivity."""
        if self.sensitivity is None:
            return float(self.threshold or 0)
        risks = np.concatenate([run.risk[run.is_case] for run in runs])
        weights = np.concatenate([run.weight[run.is_case] for run in runs])
        order = np.argsort(risks)
        shares = weights[order].cumsum() / weights.sum()
        missed = shares.searchsorted(1 - self.sensitivity + 1e-12, "right")
        lowest = float(risks[order[min(missed, len(risks) - 1)]])
        scale = 10 ** max(3, 2 - math.floor(math.log10(max(lowest, 1e-12))))
        return float(math.floor(lowest * scale) / scale)

    @property
    def caveat(self) -> str:
        if self.sensitivity is None:
            return ""
        return (
            " The threshold was picked from the same rows, so the figures at the threshold are "
            "slightly optimistic."
        )

    def describe(self, value: float, figures: Scorecard) -> ThresholdUsed:
        return {
            "value": value,
            "target_sensitivity": self.sensitivity,
            "sensitivity": figures["sensitivity"]["value"],
            "specificity": figures["specificity"]["value"],
        }
