"""Monotonic constraints for a forest, applied to the leaves after the trees are grown.

Within a tree, one leaf precedes another if a row can step from the first to the second by moving
one constrained feature in its direction. Their boxes then touch along that feature, and overlap on
every other. The tree is monotone if no leaf has a higher value than a leaf that it precedes.

Carrying maxima forward along these steps gives the lowest monotone tree above the grown one.
Carrying minima backward gives the highest one below it. Their mean is monotone too, and a leaf that
broke no constraint keeps its value. This is an isotonic regression in the maximum norm.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from medpredict.ml.arrays import Floats, Ints, joined_ranges
from medpredict.ml.estimator import Column
from medpredict.ml.trees import Leaves, Trees, leaves_of

_PAIRS_AT_ONCE = 200_000


def make_monotone(trees: Trees, columns: Sequence[Column]) -> Trees:
    directions = {f: column.direction for f, column in enumerate(columns) if column.direction}
    if not directions:
        return trees
    leaves = leaves_of(trees, len(columns))
    steps = []
    for f, direction in directions.items():
        for pairs in _neighbours(leaves, f, columns):
            steps.append(pairs[::direction])  # A direction of -1 swaps each pair.
    before, after = np.hstack(steps)

    upper_bound = _carry_maxima(leaves.value, before, after)
    lower_bound = -_carry_maxima(-leaves.value, after, before)
    value = trees.value.copy()
    value[leaves.node] = (upper_bound + lower_bound) / 2
    return replace(trees, value=value)


def _carry_maxima(values: Floats, source: Ints, target: Ints) -> Floats:
    """Raise each target to its source's value, until nothing changes."""
    values = values.copy()
    while True:
        carried = values[source]
        rising = np.flatnonzero(carried > values[target])
        if not len(rising):
            return values
        np.maximum.at(values, target[rising], carried[rising])


def _neighbours(leaves: Leaves, f: int, columns: Sequence[Column]) -> Iterator[Ints]:
    """Yield pairs of leaves, [2, k], where a row steps from one to the other as feature f rises."""
    # A split of missing from known values is a cut at -inf, so interval 0 then holds no value.
    first_interval = [[edges[0] == -np.inf] for edges in leaves.edges]
    low, high = np.maximum(leaves.low, first_interval), leaves.high

    for i, j in _touching(leaves.tree, low[f], high[f]):
        for g, column in enumerate(columns):
            if g == f:
                continue
            start = np.maximum(low[g].take(i), low[g].take(j))
            end = np.minimum(high[g].take(i), high[g].take(j))
            overlap = start <= end
            if column.optional:
                overlap |= leaves.takes_missing[g].take(i) & leaves.takes_missing[g].take(j)
            i, j = i.compress(overlap), j.compress(overlap)
        yield np.array([i, j])


def _touching(tree: Ints, low: Ints, high: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Yield pairs of leaves i and j of one tree, in which j starts just after i ends."""
    leaves = np.flatnonzero(low <= high)  # The others hold only missing values.
    tree_key = tree.astype(np.int64) << 32  # With this added, only leaves of one tree can match.
    starts, ends = tree_key + low, tree_key + high + 1
    leaves = leaves[starts[leaves].argsort(kind="stable")]
    starts, ends = starts[leaves], ends[leaves]
    first_match = starts.searchsorted(ends, "left")
    matches = starts.searchsorted(ends, "right") - first_match

    # A large forest has too many pairs to hold at once.
    limits = np.arange(_PAIRS_AT_ONCE, matches.sum(), _PAIRS_AT_ONCE)
    borders = matches.cumsum().searchsorted(limits)
    for part in np.split(np.arange(len(leaves)), borders):
        i = leaves[part].repeat(matches[part])
        j = leaves[joined_ranges(first_match[part], matches[part])]
        yield i, j
