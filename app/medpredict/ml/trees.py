"""Binary decision trees once they are grown: how they are stored and scored.

`Trees` holds the nodes as flat arrays, and `Trees.walk` is the usual way to score them. `Leaves`
describes the same trees as boxes in feature space. `BitmaskScorer` uses the boxes to give the same
predictions several times faster.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints, joined_ranges, map_blocks, run_starts

LEAF = -1


@dataclass(frozen=True)
class Trees:
    """The nodes of many trees, with one entry for each node. Children come after their parent.

    A row goes left when its value is at most `cut`, or is missing and `missing_left` is set.
    """

    roots: Ints  # [trees]
    feature: Ints  # LEAF for a leaf
    cut: Floats
    missing_left: Bools
    left: Ints
    right: Ints
    value: Floats  # the node's prediction
    cover: Floats  # the weight of the training rows that reached it

    def __post_init__(self) -> None:
        """Refuse arrays that are not trees, so that no walk of them can loop for ever."""
        n = len(self.feature)
        inner = np.flatnonzero(self.feature != LEAF)
        if any(
            each.shape != (n,) for each in (self.cut, self.missing_left, self.value, self.cover)
        ):
            raise ValueError("the node arrays differ in length")
        children = np.stack([self.left[inner], self.right[inner]])
        reached = np.sort(np.append(self.roots, children))
        is_each_reached_once = np.array_equal(reached, np.arange(n))
        if not n or np.any(children <= inner) or not is_each_reached_once:
            raise ValueError("the nodes do not form trees")

    @classmethod
    def join(cls, parts: list["Trees"]) -> "Trees":
        """Put several sets of trees together, renumbering their nodes."""
        firsts = run_starts(np.array([len(part.feature) for part in parts])).tolist()
        columns = {}
        for column in fields(cls):
            arrays = [getattr(part, column.name) for part in parts]
            if column.name in ("roots", "left", "right"):
                arrays = [nodes + first for nodes, first in zip(arrays, firsts, strict=True)]
            columns[column.name] = np.concatenate(arrays)
        return cls(**columns)

    def walk(self, X: Floats) -> Floats:
        """Each tree's prediction for each row, [n, trees]. All of them descend a level together."""
        node = np.tile(self.roots, len(X))  # for each pair of a row and a tree
        moving = np.flatnonzero(self.feature[node] != LEAF)
        while len(moving):
            parent, row = node[moving], moving // len(self.roots)
            x = X[row, self.feature[parent]]
            goes_left = np.where(np.isnan(x), self.missing_left[parent], x <= self.cut[parent])
            child = np.where(goes_left, self.left[parent], self.right[parent])
            node[moving] = child
            moving = moving[self.feature[child] != LEAF]
        return self.value[node].reshape(len(X), len(self.roots))

    def total(self, X: Floats) -> Floats:
        """The sum of the trees' predictions for each row, [n]."""
        total: Floats = self.walk(X).sum(axis=1)
        return total


class Leaves(NamedTuple):
    """Each leaf as the box of values that reach it. Leaves are in order of their tree.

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
    share: Floats  # [d, leaves]: the share of cover that passes the path's splits on a feature

    @property
    def interval_counts(self) -> Ints:
        return np.array([len(edges) + 1 for edges in self.edges])

    def intervals(self, X: Floats) -> Ints:
        """The interval of each value, [d, n]. NaN sorts after infinity, into "missing"."""
        return np.array([*map(np.ndarray.searchsorted, self.edges, X.T)])

    def admit(self, feature: int, intervals: Ints, leaves: slice = slice(None)) -> Bools:
        """Whether each leaf's box holds each of these intervals of one feature, [n, leaves]."""
        column = intervals.astype(self.low.dtype)[:, None]
        inside = (column >= self.low[feature, leaves]) & (column <= self.high[feature, leaves])
        is_missing = intervals == len(self.edges[feature])
        inside[is_missing] = self.takes_missing[feature, leaves]
        return inside


def leaves_of(trees: Trees, d: int) -> Leaves:
    """Start each root with the whole space, and narrow the boxes a level at a time."""
    edges = _edges_of(trees, d)
    n = len(trees.feature)
    cut_number = np.zeros(n, np.int16)  # A feature has at most about a thousand cuts.
    for f, cuts in enumerate(edges):
        nodes = np.flatnonzero(trees.feature == f)
        cut_number[nodes] = cuts.searchsorted(trees.cut[nodes])

    tree = np.zeros(n, np.int32)
    tree[trees.roots] = np.arange(len(trees.roots))
    low = np.zeros((n, d), np.int16)
    last_intervals = [len(cuts) - 1 for cuts in edges]
    high = np.full((n, d), last_intervals, np.int16)
    takes_missing = np.ones((n, d), np.bool_)
    share = np.ones((n, d))

    def inner(nodes: Ints) -> Ints:
        return nodes.compress(trees.feature[nodes] != LEAF)

    parents = inner(trees.roots)
    while len(parents):
        feature, left, right = trees.feature[parents], trees.left[parents], trees.right[parents]
        for child in (left, right):
            for inherited in (tree, low, high, takes_missing, share):
                inherited[child] = inherited.take(parents, axis=0)
            share[child, feature] *= trees.cover[child] / trees.cover[parents]
        high[left, feature] = np.minimum(high[left, feature], cut_number[parents])
        low[right, feature] = np.maximum(low[right, feature], cut_number[parents] + 1)
        takes_missing[left, feature] &= trees.missing_left[parents]
        takes_missing[right, feature] &= ~trees.missing_left[parents]
        parents = inner(np.append(left, right))

    leaves = np.flatnonzero(trees.feature == LEAF)
    leaves = leaves[np.argsort(tree[leaves], kind="stable")]
    by_node: list[np.ndarray] = [low, high, takes_missing, share]
    boxes = [each.take(leaves, axis=0).T.copy() for each in by_node]
    return Leaves(edges, leaves, tree[leaves], trees.value[leaves], *boxes)


def _edges_of(trees: Trees, d: int) -> list[Floats]:
    edges = []
    for f in range(d):
        cuts = np.sort(trees.cut.compress(trees.feature == f))
        cuts = np.append(cuts, np.inf)
        is_distinct = np.append(cuts[:-1] < cuts[1:], True)  # `np.unique` has a slow first call.
        edges.append(cuts[is_distinct])
    return edges


_BITS = 64
_ONE = np.array(1, np.uint64)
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

    So each feature costs one binary search and one row of the table, for all trees at once. A tree
    of more than 64 leaves takes several words, of which all but one come out as zero.
    """

    def __init__(self, leaves: Leaves) -> None:
        self._leaves = leaves
        leaf_counts = np.bincount(leaves.tree)
        word_counts = (leaf_counts + _BITS - 1) // _BITS
        words = word_counts.sum()
        positions = joined_ranges(_BITS * run_starts(word_counts), leaf_counts)
        word, bit = np.divmod(positions, _BITS)  # of each leaf

        # Each word has a slot for the value of each bit. An empty word reads slot 64, which is 0.
        self._values = np.zeros((words, _BITS + 1))
        self._values[word, bit] = leaves.value
        self._first_slot = np.arange(words)[None] * (_BITS + 1)

        # The features' tables lie one after another, with a row for each interval.
        sizes = leaves.interval_counts
        self._first_row = run_starts(sizes)[:, None]
        self._masks = np.zeros((sizes.sum(), words), np.uint64)
        table_of_feature = np.split(self._masks, sizes.cumsum()[:-1])
        flag = _ONE << bit.astype(np.uint64)
        for f, masks in enumerate(table_of_feature):
            # Flip a leaf's bit where its box begins and after it ends. A running XOR fills it in.
            takes_known = leaves.low[f] <= leaves.high[f]
            for edge in (leaves.low[f], leaves.high[f] + 1):
                np.bitwise_xor.at(masks, (edge, word), flag * takes_known)
            np.bitwise_xor.accumulate(masks, axis=0, out=masks)
            np.bitwise_or.at(masks[-1], word, flag * leaves.takes_missing[f])

    def total(self, X: Floats) -> Floats:
        """The sum of the trees' predictions for each row, [n]."""
        table_rows = self._leaves.intervals(X) + self._first_row
        return map_blocks(self._sum_leaves, table_rows.T, _WORDS_IN_CACHE // len(self._values))

    def _sum_leaves(self, table_rows: Ints) -> Floats:
        reached = np.bitwise_and.reduce(self._masks.take(table_rows.T, axis=0))  # [n, words]
        reached -= _ONE  # 0b0100 becomes 0b0011, whose count of ones is the bit's position.
        slots = np.bitwise_count(reached) + self._first_slot
        total: Floats = np.add.reduce(self._values.take(slots), axis=1)
        return total


def table_bytes(trees: Trees, d: int) -> int:
    """An upper bound on the size of a `BitmaskScorer`'s table, found without building it."""
    leaves = int(np.sum(trees.feature == LEAF))
    words = len(trees.roots) + leaves // _BITS
    intervals = sum(len(edges) + 1 for edges in _edges_of(trees, d))
    return 8 * words * intervals
