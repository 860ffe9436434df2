"""Hide some known values from each tree, so that it learns what to do without them.

A tree that has seldom met a missing value sends it with the majority, or learns the outcome of the
few rows that lacked it. Either way, withholding the value would move the risk. So each tree sees
each optional feature missing in a fair share of its rows, and in the same share of both classes:
that a value is missing then says nothing of the label.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Column
from medpredict.ml.solvers import logit, shift_to_mean
from medpredict.ml.splitting import RankedRows

_NEGLIGIBLE_SHIFT = 0.005
_ROWS_TO_MEASURE = 5000
_STEPS = 1 << 16  # chances are drawn as 16-bit integers, which is quicker than as floats


class Blanker:
    def __init__(
        self, data: RankedRows, y: Ints, columns: Sequence[Column], least_share: float
    ) -> None:
        self._data = data
        self._chances = {}  # for each optional feature, the chance of hiding each row's value
        class_sizes = np.maximum(np.bincount(y, minlength=2), 1)
        for f, column in enumerate(columns):
            if column.has_neutral_gaps and least_share:
                missing = np.bincount(y, data.ranks[f] == 0, minlength=2) / class_sizes
                chance = (max(least_share, *missing) - missing) / np.maximum(1 - missing, 1e-9)
                self._chances[f] = np.minimum(chance * _STEPS, _STEPS - 1).astype(np.uint16)[y]

    @property
    def hides_any(self) -> bool:
        return bool(self._chances)

    def copies(self, trees: int, rng: np.random.Generator) -> RankedRows:
        """The rows once for each tree, end to end, each copy with its own values hidden."""
        if not self.hides_any:
            return self._data
        d, n = self._data.ranks.shape
        ranks = np.repeat(self._data.ranks[:, None], trees, axis=1)
        for f, chances in self._chances.items():
            ranks[f] *= rng.integers(_STEPS, size=(trees, n), dtype=np.uint16) >= chances
        return replace(self._data, ranks=ranks.reshape(d, -1))


def neutral_odds(
    predict: Callable[[Floats], Floats], X: Floats, columns: Sequence[Column]
) -> Floats:
    """For each feature, the factor on the odds that keeps the mean risk when it is withheld.

    Hiding values does nearly all the work. But with few rows, a leaf cannot hold the missing values
    by themselves, and a shift of a point or two can remain. Where none does, the factor is 1.
    """
    factors = np.ones(len(columns))
    X = X[:: math.ceil(len(X) / _ROWS_TO_MEASURE)]
    optional = [f for f, column in enumerate(columns) if column.has_neutral_gaps]
    risk = predict(X) if optional else np.empty(0)
    for f in optional:
        known = ~np.isnan(X[:, f])
        withheld = X[known]
        withheld[:, f] = np.nan
        shifted = predict(withheld)
        if known.any() and abs(shifted.mean() - risk[known].mean()) > _NEGLIGIBLE_SHIFT:
            factors[f] = np.exp(shift_to_mean(logit(shifted), float(risk[known].mean())))
    return factors
