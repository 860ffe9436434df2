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

Explain any model, by walking from a reference patient to this one, a feature at a time.

A feature's contribution is the mean of the changes at its steps. Each order is also walked in
reverse, which gives the Shapley values exactly if features interact only in pairs.
"""

from collections.abc import Callable

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints, blocks
from medpredict.ml.trees import Leaves

_MAX_TABLE_BYTES = 96 << 20
_PAIRS_IN_CACHE = 16_384  # of a row and a leaf
_ROWS_AT_ONCE = 512

_STEPS_A_ROW = 64  # Further orders are added while they fit in so many steps.
_VALUES_AT_ONCE = 500_000


class ShapleyExplainer:
    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self.base = float(leaves.value @ leaves.share.prod(axis=0))
        d = len(leaves.edges)
        points, weights = np.polynomial.legendre.leggauss((d + 1) // 2)
        self._quadrature = list(zip((points + 1) / 2, weights / 2, strict=True))

        tested = leaves.share < 1
        patterns = 2.0 ** tested.sum(axis=0)
        size = 8 * d * patterns.sum() + leaves.interval_counts.sum() * len(patterns)
        self._is_tabulated = size <= _MAX_TABLE_BYTES and patterns.max() <= 256
        if self._is_tabulated:
            self._tabulate(tested, patterns.astype(np.intp))

    def total(self, X: Floats) -> Floats:
        """The Shapley values of the sum of the trees, [n, d]. `base` is that sum's mean."""
        intervals = self._leaves.intervals(X)
        values_of = self._look_up if self._is_tabulated else self._compute
        total = np.empty(X.shape)
        for rows in blocks(len(X), _ROWS_AT_ONCE):
            total[rows] = values_of(intervals[:, rows])
        return total

    def _leaf_blocks(self, rows: int) -> list[slice]:
        """Few leaves at a time for many rows, so that their part of the table stays in cache."""
        return blocks(len(self._leaves.value), _PAIRS_IN_CACHE // rows)

    def _look_up(self, intervals: Ints) -> Floats:
        d, n = intervals.shape
        pattern = self._bits[0].take(intervals[0], axis=0)  # [n, leaves]
        for bits, interval in zip(self._bits[1:], intervals[1:], strict=True):
            pattern |= bits.take(interval, axis=0)
        total = np.zeros(n * d)
        for leaves in self._leaf_blocks(n):
            entries = np.add(pattern[:, leaves].T, self._first_entry[leaves, None], order="C")
            total += np.ones(len(entries)) @ self._table.take(entries, axis=0).reshape(-1, n * d)
        return total.reshape(n, d)

    def _compute(self, intervals: Ints) -> Floats:
        total = np.zeros(intervals.shape)
        for leaves in self._leaf_blocks(intervals.shape[1]):
            passes = np.array([self._leaves.admit(f, at, leaves) for f, at in enumerate(intervals)])
            share, value = self._leaves.share[:, None, leaves], self._leaves.value[leaves]
            total += self._integrate(passes, share, value).sum(axis=2)
        return total.T

    def _tabulate(self, tested: Bools, patterns: Ints) -> None:
        """Number a leaf's patterns in binary, with one bit for each feature that it tests."""
        bit = (tested * (1 << tested.cumsum(axis=0)) // 2).astype(np.uint8)
        self._bits = [  # for each feature: what each interval adds to each leaf's pattern
            self._leaves.admit(f, np.arange(count)) * bit[f]
            for f, count in enumerate(self._leaves.interval_counts)
        ]
        self._first_entry = patterns.cumsum() - patterns
        leaf_of_entry = np.repeat(np.arange(len(patterns)), patterns)
        self._table = _aligned(len(leaf_of_entry), len(bit))
        for entries in blocks(len(self._table), _PAIRS_IN_CACHE // 8):
            leaf = leaf_of_entry[entries]
            pattern = np.arange(entries.start, entries.stop) - self._first_entry[leaf]
            needed, share = bit.take(leaf, axis=1), self._leaves.share.take(leaf, axis=1)
            passes = pattern & needed == needed
            self._table[entries] = self._integrate(passes, share, self._leaves.value[leaf]).T

    def _integrate(self, o: Bools, z: Floats, value: Floats) -> Floats:
        """The formula above, with features along the first axis."""
        gap = o - z
        integral = np.zeros(gap.shape)
        for t, weight in self._quadrature:
            factors = z + t * gap  # never 0, since z > 0 and t < 1
            integral += weight * factors.prod(axis=0) / factors
        return value * gap * integral


def _aligned(rows: int, columns: int) -> Floats:
    """An empty table that starts on a cache line, so that a row of 8 is one fetch, not two."""
    space = np.empty(rows * columns + 8)
    start = -space.ctypes.data % 64 // 8
    return space[start : start + rows * columns].reshape(rows, columns)


def explain_by_walks(
    model: Callable[[Floats], Floats], reference: Floats, X: Floats
) -> tuple[float, Floats]:
    """The reference's answer, and contributions [n, d] that lead from it to each row's."""
    d, rng = len(reference), np.random.RandomState(0)  # its stream is the same in every release
    forward = [np.arange(d), *(rng.permutation(d) for _ in range(_STEPS_A_ROW // (2 * d) - 1))]
    turn = np.array([*forward, *(d - 1 - each for each in forward)])  # [walks, d]
    has_moved = turn[:, None, :] <= np.arange(d)[:, None]  # [walks, steps, d]
    base = float(model(reference[None])[0])

    contributions = np.empty(X.shape)
    for rows in blocks(len(X), _VALUES_AT_ONCE // has_moved.size):
        patients = np.where(has_moved, X[rows, None, None], reference)
        answers = model(patients.reshape(-1, d)).reshape(-1, len(turn), d)
        answers = np.insert(answers, 0, base, axis=2)
        # Where a patient on the way has no answer, the next step takes the whole change.
        latest = np.maximum.accumulate(np.arange(d + 1) * ~np.isnan(answers), axis=2)
        changes = np.diff(np.take_along_axis(answers, latest, axis=2), axis=2)
        contributions[rows] = np.take_along_axis(changes, turn[None], axis=2).mean(axis=1)
    return base, contributions
