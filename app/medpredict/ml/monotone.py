"""Correct grown trees so that their answer never falls along a feature that has a direction.

Within a tree, leaf i comes before leaf j if a row can step from i's box into j's by raising such a
feature alone: the boxes touch along that feature, and overlap on every other. Carrying maxima
forward along these steps gives the lowest monotone tree above the grown one. Carrying minima
backward gives the highest one below it. Their mean is monotone too, and a leaf that broke no order
keeps its value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from medpredict.ml.arrays import Floats, Ints
from medpredict.ml.estimator import Column
from medpredict.ml.trees import Leaves, Trees, leaves_of

_PAIRS_AT_ONCE = 200_000


def make_monotone(trees: Trees, columns: Sequence[Column]) -> Trees:
    if not any(column.direction for column in columns):
        return trees
    leaves = leaves_of(trees, len(columns))
    steps: list[Ints] = [np.empty((2, 0), np.intp)]
    for f, column in enumerate(columns):
        if column.direction:
            steps += [pairs[:: column.direction] for pairs in _neighbours(leaves, f, columns)]
    before, after = np.concatenate(steps, axis=1)
    above = _carry_maxima(leaves.value, before, after)
    below = -_carry_maxima(-leaves.value, after, before)
    value = trees.value.copy()
    value[leaves.node] = (above + below) / 2
    return replace(trees, value=value)


def _neighbours(leaves: Leaves, f: int, columns: Sequence[Column]) -> Iterator[Ints]:
    """Pairs [2, k] of leaves, in which a row steps from the first to the second as `f` rises."""
    # A split of missing from known values is a cut at -inf, and no value lies below that one.
    lowest = np.array([[edges[0] == -np.inf] for edges in leaves.edges], leaves.low.dtype)
    low, high = np.maximum(leaves.low, lowest), leaves.high

    # Join the leaves that end at a cut with those of the same tree that start just after it.
    holders = np.flatnonzero(low[f] <= high[f])
    tree_start = leaves.tree[holders].astype(np.int64) * (len(leaves.edges[f]) + 1)
    starts, ends = tree_start + low[f, holders], tree_start + high[f, holders] + 1
    order = starts.argsort(kind="stable")
    first = starts[order].searchsorted(ends, "left")
    counts = starts[order].searchsorted(ends, "right") - first

    borders = counts.cumsum().searchsorted(np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for part in np.split(np.arange(len(holders)), borders):
        sizes = counts[part]
        i = np.repeat(holders[part], sizes)
        j = holders[
            order[np.arange(len(i)) + np.repeat(first[part] - sizes.cumsum() + sizes, sizes)]
        ]
        for g, column in enumerate(columns):
            if g != f:
                start = np.maximum(low[g].take(i), low[g].take(j))
                overlap = start <= np.minimum(high[g].take(i), high[g].take(j))
                if column.optional:
                    overlap |= leaves.takes_missing[g].take(i) & leaves.takes_missing[g].take(j)
                i, j = i.compress(overlap), j.compress(overlap)
        yield np.array([i, j])


def _carry_maxima(values: Floats, source: Ints, target: Ints) -> Floats:
    """Raise each target to its source's value, until nothing changes."""
    values = values.copy()
    while True:
        carried = values.take(source)
        rising = np.flatnonzero(carried > values.take(target))
        if not len(rising):
            return values
        np.maximum.at(values, target.take(rising), carried.take(rising))
