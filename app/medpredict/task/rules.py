"""The one rule for which values the features accept, applied to whole matrices."""

from collections.abc import Sequence
from itertools import compress, zip_longest

import numpy as np

from medpredict.ml.arrays import Bools, Floats, extremes
from medpredict.task.feature import Feature

_MANY_ROWS = 100


class ValueRules:
    """Its arrays are [1, d], since NumPy is quickest when a lone row has their shape."""

    def __init__(self, features: Sequence[Feature]) -> None:
        self._features = features
        self._low = np.array([[f.low for f in features]], np.float64)
        self._high = np.array([[f.high for f in features]], np.float64)
        blanks = zip_longest(*(f.blanks for f in features), fillvalue=np.nan)
        self._blanks = [np.array([each], np.float64) for each in blanks]
        self._required = np.array([[not f.optional for f in features]])
        self._required_in_training = self._required & [not f.optional_in_training for f in features]
        self.whole = np.array([[f.whole or bool(f.levels) for f in features]])
        self._has_whole = bool(self.whole.any())
        levels = [f.diagnostic_from for f in features if f.diagnostic_from is not None]
        self.diagnostic_levels = np.array([levels], np.float64)

    def mark_missing(self, X: Floats) -> Floats:
        for blanks in self._blanks:
            X = np.where(blanks == X, np.nan, X)
        return X

    def faults(self, X: Floats, training: bool = False) -> Bools:
        """Which values are refused, whatever the row's other values are."""
        if len(X) < _MANY_ROWS:
            return self._of_each_value(X, training)
        least, greatest = extremes(X)  # A column whose extremes are accepted needs no closer look.
        is_doubtful = ~((least >= self._low) & (greatest <= self._high) & ~self.whole)[0]
        if is_doubtful.mean() > 0.5:
            return self._of_each_value(X, training)
        faults = np.zeros(X.shape, np.bool_)
        if is_doubtful.any():
            doubtful = ValueRules(list(compress(self._features, is_doubtful)))
            faults[:, is_doubtful] = doubtful._of_each_value(X[:, is_doubtful], training)
        return faults

    def _of_each_value(self, X: Floats, training: bool) -> Bools:
        faults: Bools = np.isnan(X) & (self._required_in_training if training else self._required)
        faults |= self._low > X
        faults |= self._high < X
        if self._has_whole:
            faults |= (np.floor(X) < X) & self.whole
        return faults
