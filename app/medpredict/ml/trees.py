"""Decision trees once they are grown: how they are stored, scored and explained.

`Trees` holds the nodes as flat arrays, which can be walked. `Leaves` holds the same trees as boxes,
and from those `BitmaskScorer` and `ShapleyExplainer` build their lookup tables.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import accumulate

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints, blocks

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """The nodes of many trees, one entry a node. Children come after their parent.

    A row goes left when its value is at most `cut`, or is missing and `missing_left` is set.
    """

    roots: Ints  # [trees]
    feature: Ints  # LEAF for a leaf
    cut: Floats
    missing_left: Bools
    left: Ints
    right: Ints
    value: Floats  # the node's answer
    cover: Floats  # the weight of the training rows that reached it

    def __post_init__(self) -> None:
        """Refuse arrays that are not trees, so that no walk of them can loop for ever."""
        n = len(self.feature)
        inner = np.flatnonzero(self.feature != LEAF)
        if any(a.shape != (n,) for a in (self.cut, self.missing_left, self.value, self.cover)):
            raise ValueError("the node arrays differ in length")
        children = np.stack([self.left[inner], self.right[inner]])
        reached = np.sort(np.append(self.roots, children))
        if not n or (children <= inner).any() or not np.array_equal(reached, np.arange(n)):
            raise ValueError("the nodes do not form trees")

    @classmethod
    def join(cls, parts: list["Trees"]) -> "Trees":
        """All the trees of `parts`, with their nodes numbered on."""
        firsts = list(accumulate((len(part.feature) for part in parts[:-1]), initial=0))
        columns = {}
        for column in fields(cls):
            arrays = [getattr(part, column.name) for part in parts]
            if column.name in ("roots", "left", "right"):
                arrays = [nodes + first for nodes, first in zip(arrays, firsts, strict=True)]
            columns[column.name] = np.concatenate(arrays)
        return cls(**columns)

    def walk(self, X: Floats) -> Floats:
        """Each tree's answer for each row, [n, trees]."""
        node = np.tile(self.roots, len(X))
        moving = np.flatnonzero(self.feature[node] != LEAF)
        while len(moving):
            at = node[moving]
            x = X[moving // len(self.roots), self.feature[at]]
            goes_left = np.where(np.isnan(x), self.missing_left[at], x <= self.cut[at])
            node[moving] = at = np.where(goes_left, self.left[at], self.right[at])
            moving = moving[self.feature[at] != LEAF]
        return self.value[node].reshape(len(X), len(self.roots))


@dataclass(frozen=True)
class Leaves:
    """Each leaf as the box of rows that reach it. Leaves are in order of their tree.

    A feature's cuts, from all trees together, divide it into numbered intervals: the cuts
    [100, 140] make 0 (up to 100), 1 (up to 140) and 2 (above). The number after the last, here
    3, stands for "missing". A box holds, for each feature, the intervals `low` to `high`, and
    missing values if `takes_missing`.
    """

    edges: list[Floats]  # for each feature: its cuts, then infinity
    node: Ints  # [leaves]: where each is in the trees
    tree: Ints  # [leaves]
    value: Floats  # [leaves]
    low: Ints  # [d, leaves]
    high: Ints  # [d, leaves]
    takes_missing: Bools  # [d, leaves]
    share: Floats  # [d, leaves]: the share of cover left by the path's splits on each feature

    @property
    def interval_counts(self) -> Ints:
        return np.array([len(edges) + 1 for edges in self.edges])

    def intervals(self, X: Floats) -> Ints:
        """The interval of each value, [d, n]. NaN sorts after infinity, into "missing"."""
        return np.array([e.searchsorted(x) for e, x in zip(self.edges, X.T, strict=True)])

    def admit(self, feature: int, intervals: Ints, leaves: slice = slice(None)) -> Bools:
        """Whether each leaf's box holds each of these intervals of one feature, [n, leaves]."""
        column = intervals.astype(self.low.dtype)[:, None]
        inside = (column >= self.low[feature, leaves]) & (column <= self.high[feature, leaves])
        inside[intervals == len(self.edges[feature])] = self.takes_missing[feature, leaves]
        return inside


def leaves_of(trees: Trees, d: int) -> Leaves:
    """Start each root with the whole space, and narrow the boxes a level at a time."""
    edges = _edges_of(trees, d)
    n = len(trees.feature)
    cut_number = np.zeros(n, np.int16)  # growth makes at most about a thousand cuts a feature
    for f, cuts in enumerate(edges):
        nodes = np.flatnonzero(trees.feature == f)
        cut_number[nodes] = cuts.searchsorted(trees.cut[nodes])

    tree = np.zeros(n, np.int32)
    tree[trees.roots] = np.arange(len(trees.roots))
    low = np.zeros((n, d), np.int16)
    high = np.tile(np.array([len(cuts) - 1 for cuts in edges], np.int16), (n, 1))
    takes_missing = np.ones((n, d), np.bool_)
    share = np.ones((n, d))

    def inner(nodes: Ints) -> Ints:
        return nodes.compress(trees.feature[nodes] != LEAF)

    level = inner(trees.roots)
    while len(level):
        by, left, right = trees.feature[level], trees.left[level], trees.right[level]
        for child in (left, right):
            for inherited in (tree, low, high, takes_missing, share):
                inherited[child] = inherited.take(level, axis=0)
            share[child, by] *= trees.cover[child] / trees.cover[level]
        high[left, by] = np.minimum(high[left, by], cut_number[level])
        low[right, by] = np.maximum(low[right, by], cut_number[level] + 1)
        takes_missing[left, by] &= trees.missing_left[level]
        takes_missing[right, by] &= ~trees.missing_left[level]
        level = inner(np.concatenate([left, right]))

    leaves = np.flatnonzero(trees.feature == LEAF)
    leaves = leaves[np.argsort(tree[leaves], kind="stable")]
    by_node: list[np.ndarray] = [low, high, takes_missing, share]
    boxes = [each.take(leaves, axis=0).T.copy() for each in by_node]
    return Leaves(edges, leaves, tree[leaves], trees.value[leaves], *boxes)


def _edges_of(trees: Trees, d: int) -> list[Floats]:
    cuts = (np.sort(trees.cut.compress(trees.feature == f)) for f in range(d))
    ends = (np.append(each, np.inf) for each in cuts)
    return [each[np.append(each[:-1] < each[1:], True)] for each in ends]  # np.unique loads slowly


_BITS = 64
_ONE = np.uint64(1)
_WORDS_IN_CACHE = 12_800


class BitmaskScorer:
    """Scores a forest without walking it, after QuickScorer (Lucchese and others, SIGIR 2015).

    Give each leaf one bit of a 64-bit word. For each interval of each feature, tabulate the leaves
    whose box holds it. With leaves A (glucose <= 120), B (glucose > 120, age <= 30) and C (the
    rest):

                          CBA
        glucose > 120     110
        age <= 30         011
        AND               010   only B is left

    So a row costs one binary search and one table row a feature, for all trees at once. A tree of
    more than 64 leaves takes several words, of which all but one come out as zero.
    """

    def __init__(self, leaves: Leaves) -> None:
        counts = np.bincount(leaves.tree)
        words_of_tree = -(-counts // _BITS)
        words = int(words_of_tree.sum())
        padding = (words_of_tree.cumsum() - words_of_tree) * _BITS - (counts.cumsum() - counts)
        word, bit = np.divmod(np.arange(len(leaves.tree)) + padding[leaves.tree], _BITS)

        # A word with no bit set reads slot 64, which stays 0.
        self._values = np.zeros((words, _BITS + 1))
        self._values[word, bit] = leaves.value
        self._first_slot = np.arange(words)[None] * (_BITS + 1)

        sizes = leaves.interval_counts
        self._first_row = (sizes.cumsum() - sizes)[:, None]
        self._masks = np.zeros((sizes.sum(), words), np.uint64)
        flag = _ONE << bit.astype(np.uint64)
        for f, masks in enumerate(np.split(self._masks, sizes.cumsum()[:-1])):
            # Flip a leaf's bit where its box begins and after it ends; a running XOR fills it in.
            some = leaves.low[f] <= leaves.high[f]
            for edge in (leaves.low[f], leaves.high[f] + 1):
                np.bitwise_xor.at(masks, (edge[some], word[some]), flag[some])
            np.bitwise_xor.accumulate(masks, axis=0, out=masks)
            np.bitwise_or.at(masks[-1], word, flag * leaves.takes_missing[f])
        self._leaves = leaves

    def total(self, X: Floats) -> Floats:
        """The sum of the trees' answers for each row, [n]."""
        rows = self._leaves.intervals(X) + self._first_row
        total = np.empty(len(X))
        for block in blocks(len(X), _WORDS_IN_CACHE // len(self._values)):
            reached = np.bitwise_and.reduce(self._masks.take(rows[:, block], axis=0))
            reached -= _ONE  # 0b0100 becomes 0b0011: the count of ones is the position
            slots = np.bitwise_count(reached) + self._first_slot
            np.add.reduce(self._values.take(slots), axis=1, out=total[block])
        return total


def table_bytes(trees: Trees, d: int) -> int:
    """An upper bound on the size of a `BitmaskScorer`'s table, found without building it."""
    words = len(trees.roots) + int((trees.feature == LEAF).sum()) // _BITS
    return 8 * words * sum(len(edges) + 1 for edges in _edges_of(trees, d))


_MAX_SHAPLEY_BYTES = 96 << 20
_PAIRS_IN_CACHE = 16_384  # of a row and a leaf
_ROWS_AT_ONCE = 512


class ShapleyExplainer:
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

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        self.base = float(leaves.value @ leaves.share.prod(axis=0))
        d = len(leaves.edges)
        points, weights = np.polynomial.legendre.leggauss((d + 1) // 2)
        self._quadrature = list(zip((points + 1) / 2, weights / 2, strict=True))

        tested = leaves.share < 1
        patterns = 2.0 ** tested.sum(axis=0)
        size = 8 * d * patterns.sum() + leaves.interval_counts.sum() * len(patterns)
        self._is_tabulated = size <= _MAX_SHAPLEY_BYTES and patterns.max() <= 256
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

    def _leaf_blocks(self, rows: int) -> Iterator[slice]:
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
        """The formula for phi, with features along the first axis."""
        difference = o - z
        integral = np.zeros(difference.shape)
        for t, weight in self._quadrature:
            factors = z + t * difference  # never 0, since z > 0 and t < 1
            integral += weight * factors.prod(axis=0) / factors
        return value * difference * integral


def _aligned(rows: int, columns: int) -> Floats:
    """An empty table that starts on a cache line, so that a row of 8 is one fetch, not two."""
    space = np.empty(rows * columns + 8)
    start = -space.ctypes.data % 64 // 8
    return space[start : start + rows * columns].reshape(rows, columns)
