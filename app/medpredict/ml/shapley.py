"""Shapley values, which share a prediction out among the features (Lundberg and Lee, 2017).

A feature's value is the mean change in the prediction when that feature becomes known, over all the
orders in which the features could become known. `permutation_shapley` samples those orders for any
model, and `TreeShap` gives the exact result for a forest.
"""

from collections.abc import Callable

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints, blocks, run_starts
from medpredict.ml.trees import Leaves

_STEPS_PER_ROW = 64  # Random orders are added while they fit in this many predictions.
_VALUES_AT_ONCE = 500_000


def permutation_shapley(
    model: Callable[[Floats], Floats], reference: Floats, X: Floats
) -> tuple[float, Floats]:
    """Return the reference patient's prediction, and contributions [n, d] that lead to each row's.

    The reference patient's values are replaced with the row's, one feature at a time, in several
    orders (Strumbelj and Kononenko, 2010). Each order is also taken in reverse. This antithetic
    sampling gives the exact Shapley values if features interact only in pairs.
    """
    d = len(reference)
    rng = np.random.RandomState(0)  # Its stream is the same in every release of NumPy.
    random_orders = [rng.permutation(d) for _ in range(_STEPS_PER_ROW // (2 * d) - 1)]
    forward = np.array([np.arange(d), *random_orders])
    step_of_feature = np.vstack([forward, d - 1 - forward])  # [orders, d]
    is_replaced = step_of_feature[:, None, :] <= np.arange(d)[:, None]  # [orders, steps, d]
    base = float(model(reference[None])[0])

    contributions = np.empty(X.shape)
    for rows in blocks(len(X), _VALUES_AT_ONCE // is_replaced.size):
        patients = np.where(is_replaced, X[rows, None, None], reference)
        predictions = model(patients.reshape(-1, d)).reshape(patients.shape[:-1])
        predictions = np.insert(predictions, 0, base, axis=2)
        # Where a patient on the way has no prediction, the next step takes the whole change.
        last_known = np.maximum.accumulate(np.arange(d + 1) * ~np.isnan(predictions), axis=2)
        changes = np.diff(np.take_along_axis(predictions, last_known, axis=2))
        by_feature = np.take_along_axis(changes, step_of_feature[None], axis=2)
        contributions[rows] = by_feature.mean(axis=1)
    return base, contributions


_MAX_TABLE_BYTES = 96 << 20  # Without the table, the values are computed for each row.
_PAIRS_IN_CACHE = 16_384  # of a row and a leaf
_ROWS_AT_ONCE = 512


class TreeShap:
    """Path-dependent TreeSHAP (Lundberg and others, 2020), computed leaf by leaf.

    For one leaf of value v, let z[j] be the share of training rows that its path's splits on
    feature j let through. Let o[j] be 1 if the row passes those splits, and otherwise 0. If only
    the features in S are known, the leaf adds v prod(o[j] if j in S else z[j]) to the expected
    prediction. The Shapley weight of a coalition of size s is the integral of
    t^s (1 - t)^(d - 1 - s) over [0, 1], so the sum over all coalitions reduces to

        phi[i] = v (o[i] - z[i]) integral(prod(t o[j] + (1 - t) z[j] for j != i) dt)

    The integrand is a polynomial of degree d - 1, so Gauss-Legendre quadrature with d / 2 points
    is exact.
    """

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self.base = float(leaves.value @ leaves.share.prod(axis=0))
        d = len(leaves.edges)
        points, weights = np.polynomial.legendre.leggauss((d + 1) // 2)
        self._points, self._weights = (points + 1) / 2, weights / 2  # moved to [0, 1]

        is_tested = leaves.share < 1
        patterns = 2.0 ** is_tested.sum(axis=0)
        table_bytes = 8 * d * patterns.sum() + leaves.interval_counts.sum() * len(patterns)
        self._is_tabulated = table_bytes <= _MAX_TABLE_BYTES and patterns.max() <= 256
        if self._is_tabulated:
            self._tabulate(is_tested, patterns.astype(np.intp))

    def total(self, X: Floats) -> Floats:
        """The Shapley values of the sum of the trees, [n, d]. `base` is that sum's mean."""
        intervals = self._leaves.intervals(X)
        values_of = self._look_up if self._is_tabulated else self._compute
        total = np.empty(X.shape)
        for rows in blocks(len(X), _ROWS_AT_ONCE):
            total[rows] = values_of(intervals[:, rows])
        return total

    def _compute(self, intervals: Ints) -> Floats:
        leaves = self._leaves
        total = np.zeros(intervals.shape)
        for block in blocks(len(leaves.value), _PAIRS_IN_CACHE // intervals.shape[1]):
            passes = np.array([leaves.admit(f, each, block) for f, each in enumerate(intervals)])
            phi = self._phi(passes, leaves.share[:, None, block], leaves.value[block])
            total += phi.sum(axis=2)
        return total.T

    def _phi(self, o: Bools, z: Floats, v: Floats) -> Floats:
        """The formula for phi, with the features along the first axis."""
        difference = o - z
        integral = np.zeros(difference.shape)
        for t, weight in zip(self._points, self._weights, strict=True):
            factors = z + t * difference  # None is 0, since z > 0 and t < 1.
            integral += weight * factors.prod(axis=0) / factors
        return v * difference * integral

    # The rest is for speed. phi depends on the row only through the pattern o, and a path that
    # tests k features has only 2^k patterns. So phi is tabulated (Yang, Fast TreeSHAP, 2021).

    def _tabulate(self, is_tested: Bools, patterns: Ints) -> None:
        """Number each leaf's patterns in binary, with one bit for each feature that it tests."""
        leaves = self._leaves
        place_value = (1 << is_tested.cumsum(axis=0)) // 2
        bit = (is_tested * place_value).astype(np.uint8)  # [d, leaves]
        # For each feature: what each of its intervals adds to each leaf's pattern.
        self._bits = [
            leaves.admit(f, np.arange(count)) * bit[f]
            for f, count in enumerate(leaves.interval_counts)
        ]
        self._first_entry = run_starts(patterns)
        leaf_of_entry = np.repeat(np.arange(len(patterns)), patterns)
        self._table = np.empty((len(leaf_of_entry), len(bit)))
        for entries in blocks(len(self._table), _PAIRS_IN_CACHE // 8):
            leaf = leaf_of_entry[entries]
            pattern = np.arange(entries.start, entries.stop) - self._first_entry[leaf]
            needed, share = bit.take(leaf, axis=1), leaves.share.take(leaf, axis=1)
            passes = (pattern & needed) == needed
            self._table[entries] = self._phi(passes, share, leaves.value[leaf]).T

    def _look_up(self, intervals: Ints) -> Floats:
        d, n = intervals.shape
        pattern = self._bits[0].take(intervals[0], axis=0)  # [n, leaves]
        for f in range(1, d):
            pattern |= self._bits[f].take(intervals[f], axis=0)
        total = np.zeros(n * d)
        for block in blocks(pattern.shape[1], _PAIRS_IN_CACHE // n):
            entries = np.add(pattern[:, block].T, self._first_entry[block, None], order="C")
            phi = self._table.take(entries, axis=0).reshape(-1, n * d)
            total += np.ones(len(phi)) @ phi  # This is a faster `phi.sum(axis=0)`.
        return total.reshape(n, d)
