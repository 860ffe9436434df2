"""Exact path-dependent Shapley values of a forest (Lundberg and others, 2020), leaf by leaf.

For one leaf of value v, let z[j] be the share of cover that its path's splits on feature j let
through, and o[j] be 1 if the row passes those splits, else 0. Knowing only the features in S,
the leaf adds v prod(o[j] if j in S else z[j]) to the expected answer. The Shapley weight of a
coalition of size s is the integral of t^s (1 - t)^(d - 1 - s) over [0, 1], so the sum over all
coalitions folds into

    phi[i] = v (o[i] - z[i]) integral(prod(t o[j] + (1 - t) z[j] for j != i) dt)

The integrand is a polynomial of degree d - 1, which Gauss-Legendre with d / 2 points integrates
exactly. It depends on the row only through the pattern o, and a path that tests k features has
2^k patterns, so they are all tabulated where they fit in memory.
"""

import numpy as np

from app.ml.arrays import Bools, Floats, Ints
from app.ml.trees import Leaves, blocks

_MAX_TABLE_BYTES = 64 << 20
_PAIRS_IN_CACHE = 16_384  # of a row and a leaf


class ShapleyExplainer:
    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self.base = float(leaves.value @ leaves.share.prod(axis=0))
        d = len(leaves.edges)
        points, weights = np.polynomial.legendre.leggauss((d + 1) // 2)
        self._quadrature = list(zip((points + 1) / 2, weights / 2, strict=True))

        tested = leaves.share < 1
        patterns = 2.0 ** tested.sum(axis=0)
        self._table: Floats | None = None
        if patterns.sum() * d * 8 <= _MAX_TABLE_BYTES:
            self._tabulate(tested, patterns.astype(np.intp))

    def total(self, X: Floats) -> Floats:
        """The Shapley values of the sum of the trees, [n, d]. `base` is that sum's mean."""
        intervals = self._leaves.intervals(X)
        total = np.zeros(X.shape)
        for leaves in blocks(len(self._leaves.value), _PAIRS_IN_CACHE):
            width = leaves.stop - leaves.start
            ones = np.ones(width)
            for rows in blocks(len(X), _PAIRS_IN_CACHE // width):
                total[rows] += ones @ self._by_leaf(intervals[:, rows], leaves)
        return total

    def _by_leaf(self, intervals: Ints, leaves: slice) -> Floats:
        """Each leaf's part in each row's values, [n, leaves, d]."""
        passes = np.array([self._leaves.admit(f, at, leaves) for f, at in enumerate(intervals)])
        if self._table is None:
            share, value = self._leaves.share[:, None, leaves], self._leaves.value[leaves]
            return np.moveaxis(self._integrate(passes, share, value), 0, -1)
        pattern = (passes * self._bit[:, None, leaves]).sum(axis=0, dtype=self._bit.dtype)
        return self._table.take(self._first_pattern[leaves] + pattern, axis=0)

    def _tabulate(self, tested: Bools, patterns: Ints) -> None:
        """Number a leaf's patterns in binary, with one bit for each feature that it tests."""
        bit = tested * (1 << tested.cumsum(axis=0)) // 2
        self._bit = bit.astype(np.min_scalar_type(patterns.max() - 1))
        self._first_pattern = patterns.cumsum() - patterns
        leaf_of_entry = np.repeat(np.arange(len(patterns)), patterns)
        table = np.empty((len(leaf_of_entry), len(bit)))
        for entries in blocks(len(table), 2048):
            leaf = leaf_of_entry[entries]
            pattern = np.arange(entries.start, entries.stop) - self._first_pattern[leaf]
            passes = pattern & bit[:, leaf] == bit[:, leaf]
            share, value = self._leaves.share[:, leaf], self._leaves.value[leaf]
            table[entries] = self._integrate(passes, share, value).T
        self._table = table

    def _integrate(self, o: Bools, z: Floats, value: Floats) -> Floats:
        """The formula above, with features along the first axis."""
        gap = o - z
        integral = np.zeros(gap.shape)
        for t, weight in self._quadrature:
            factors = z + t * gap  # never 0, since z > 0 and t < 1
            integral += weight * factors.prod(axis=0) / factors
        return value * gap * integral
