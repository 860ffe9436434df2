"""Grow CART trees together, a level at a time, so that each NumPy call works on many nodes.

The best split of every node in a level comes from one histogram. Each feature that a node has drawn
is a slot, with a bin for each rank of that feature (0: missing). One pass drops every sample into
its bins. Running sums over the bins in use then give what lies to the left of every possible cut:

    rank            1  2  5  |  (next slot)
    weight          2  1  2
    positive        0  1  2
    left weight     2  3  5
    left positive   0  1  3     so the cut after rank 1 is pure on the left
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.trees import LEAF, Trees

Criterion = Literal["gini", "entropy"]

_MAX_CUTS = 1023
_SPARSE = 5  # bins for each sample
_LOW_HALF = 0xFFFFFFFF


@dataclass(frozen=True)
class RankedRows:
    """Training rows as ranks. A value of rank r or less is at most `cuts[feature, r]`."""

    ranks: Ints  # [d, n]
    counts: Ints  # [d], how many ranks each feature has
    cuts: Floats  # [d, _MAX_CUTS + 1]; rank 0, missing, has the cut -inf

    def ranks_of(self, row: Ints, feature: Ints, sizes: Ints) -> Ints:
        """The ranks of rows that come in groups of `sizes`, each group in its own feature."""
        index = np.repeat(feature * self.ranks.shape[1], sizes)
        index += row
        return self.ranks.take(index)


def rank_rows(X: Floats) -> RankedRows:
    """Cut midway between neighbouring values; only near quantiles where there are too many."""
    ranks = np.zeros(X.shape[::-1], np.int16)
    table = np.full((X.shape[1], _MAX_CUTS + 1), -np.inf)
    for f, column in enumerate(X.T):
        known = ~np.isnan(column)
        values, counts = np.unique(column[known], return_counts=True)
        cuts = (values[:-1] + values[1:]) / 2
        if len(cuts) > _MAX_CUTS:
            quantiles = np.linspace(0, known.sum(), _MAX_CUTS + 2)[1:-1]
            cuts = np.unique(cuts.take(counts.cumsum().searchsorted(quantiles), mode="clip"))
        ranks[f, known] = cuts.searchsorted(column[known]) + 1
        table[f, 1 : len(cuts) + 1] = cuts
    return RankedRows(ranks, np.maximum.reduce(ranks, axis=1) + 1, table)


class Tally(NamedTuple):
    """What each of several groups of samples holds."""

    rows: Ints
    weight: Floats
    positive: Floats  # the weight of class 1

    def at(self, index: Ints | Bools) -> "Tally":
        return Tally(self.rows[index], self.weight[index], self.positive[index])

    def repeat(self, times: int) -> "Tally":
        return Tally._make(each.repeat(times) for each in self)

    def concat(self, other: "Tally") -> "Tally":
        return Tally._make(map(np.append, self, other))

    def minus(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows - other.rows, self.weight - other.weight, self.positive - other.positive
        )


class BaggedRows(NamedTuple):
    """Training rows in trees, in order of their node."""

    row: Ints
    code: Ints  # twice the bootstrap weight, plus the label

    @classmethod
    def of(cls, data: RankedRows, bags: Ints, y: Ints) -> "BaggedRows":
        """`data` holds the rows once for all the trees, or once for each tree."""
        drawn = np.flatnonzero(bags > 0)
        row = drawn % len(y)
        is_shared = data.ranks.shape[1] == len(y)
        code = 2 * bags.take(drawn) + y.take(row)
        return cls(row if is_shared else drawn, code.astype(np.int32))

    def at(self, index: Ints) -> "BaggedRows":
        return BaggedRows(self.row.take(index), self.code.take(index))


class BestSplits(NamedTuple):
    """The best split of each node that has one."""

    found: Bools  # for every node: whether any cut leaves enough rows on each side
    feature: Ints
    rank: Ints  # known values up to this rank go left
    missing_left: Bools
    left: Tally


def grow(
    data: RankedRows,
    y: Ints,
    bags: Ints,
    draw_features: Callable[[Ints], Ints],
    max_depth: int,
    min_leaf: int,
    criterion: Criterion,
) -> Trees:
    """Grow one tree for each row of `bags` [trees, n], which counts the draws of each row.

    `draw_features` takes the tree of each node and gives the features to try, [nodes, m].
    `min_leaf` counts distinct rows.
    """
    samples = BaggedRows.of(data, bags, y)
    order = np.arange(len(samples.row))  # which of them the current level holds, node by node
    tree = np.arange(len(bags))
    nodes = Tally(np.count_nonzero(bags, axis=1), bags.sum(axis=1) * 1.0, bags @ y * 1.0)

    levels: list[dict[str, np.ndarray]] = []
    numbered = 0
    for depth in count():
        level = _as_leaves(nodes)
        levels.append(level)
        numbered += len(tree)
        mixed = (nodes.positive > 0) & (nodes.positive < nodes.weight)
        is_open = mixed & (nodes.rows >= 2 * min_leaf)
        if depth == max_depth or not is_open.any():
            break
        samples = samples.at(order[np.repeat(is_open, nodes.rows)])
        nodes, tree = nodes.at(is_open), tree[is_open]
        splits = _best_splits(data, samples, nodes, draw_features(tree), min_leaf, criterion)
        found = splits.found

        # The next level is all the left children, then all the right ones.
        parents = np.flatnonzero(is_open)[found]
        level["feature"][parents] = splits.feature
        level["cut"][parents] = data.cuts[splits.feature, splits.rank]
        level["missing_left"][parents] = splits.missing_left
        level["left"][parents] = numbered + np.arange(len(parents))
        level["right"][parents] = numbered + len(parents) + np.arange(len(parents))

        if not found.all():
            samples, nodes = samples.at(np.flatnonzero(found.repeat(nodes.rows))), nodes.at(found)
        rank = data.ranks_of(samples.row, splits.feature, nodes.rows)
        goes_left = rank <= np.repeat(splits.rank.astype(rank.dtype), nodes.rows)
        goes_left &= (rank > 0) | np.repeat(splits.missing_left, nodes.rows)
        order = np.concatenate([np.flatnonzero(goes_left), np.flatnonzero(~goes_left)])
        nodes = splits.left.concat(nodes.minus(splits.left))
        tree = np.tile(tree[found], 2)

    columns = {name: np.concatenate([level[name] for level in levels]) for name in levels[0]}
    return Trees(roots=np.arange(len(bags), dtype=np.int32), **columns)


def _as_leaves(nodes: Tally) -> dict[str, np.ndarray]:
    size = len(nodes.rows)
    return {
        "feature": np.full(size, LEAF, np.int32),
        "cut": np.zeros(size),
        "missing_left": np.zeros(size, np.bool_),
        "left": np.zeros(size, np.int32),
        "right": np.zeros(size, np.int32),
        "value": nodes.positive / nodes.weight,
        "cover": nodes.weight,
    }


def _best_splits(
    data: RankedRows,
    samples: BaggedRows,
    nodes: Tally,
    drawn: Ints,
    min_leaf: int,
    criterion: Criterion,
) -> BestSplits:
    """Split each node by the best cut in the features that it has `drawn`, [nodes, m]."""
    count, m = drawn.shape
    widths = data.counts[drawn]
    first_bin = widths.cumsum() - widths.ravel()
    bins = np.repeat(first_bin.reshape(count, m).T.astype(np.int32), nodes.rows, axis=1)
    for draw, features in zip(bins, drawn.T, strict=True):
        draw += data.ranks_of(samples.row, features, nodes.rows)
    used, sums = _running_sums(bins, samples.code, int(widths.sum()))

    # Each slot has two runs of cuts. In the first, missing values lie to the left, since they sort
    # first. The second starts after them, and so has them on the right.
    first = used.searchsorted(first_bin)
    has_missing = used.take(first) == first_bin
    start = np.column_stack([first, first + 1]).ravel()
    before, whole = sums.at(start), nodes.repeat(2 * m)
    slot_end = before.rows[::2].repeat(2) + whole.rows
    last_allowed = np.minimum(before.rows + whole.rows - min_leaf, slot_end - 1)
    low = sums.rows.searchsorted(before.rows + min_leaf)
    sizes = np.maximum(sums.rows.searchsorted(last_allowed, "right") - low, 0)
    sizes[1::2] *= has_missing

    # Only those cuts leave enough rows on each side.
    offsets = sizes.cumsum() - sizes
    cuts = np.arange(sizes.sum()) + np.repeat(low - offsets, sizes)
    left_weight = sums.weight.take(cuts) - before.weight.repeat(sizes)
    left_positive = sums.positive.take(cuts) - before.positive.repeat(sizes)
    costs = _impurity(left_weight, left_positive, criterion)
    right_weight = whole.weight.repeat(sizes) - left_weight
    costs += _impurity(right_weight, whole.positive.repeat(sizes) - left_positive, criterion)

    found = sizes.reshape(count, -1).any(axis=1)
    best = _first_minima(costs, offsets[:: 2 * m][found])
    run, cut = offsets.searchsorted(best, "right") - 1, cuts[best]
    slot, left = run // 2, sums.at(cut).minus(before.at(run))
    # A node that saw no missing value sends them with the majority.
    larger = 2 * left.weight >= nodes.weight[found]
    missing_left = np.where(has_missing[slot], run % 2 == 0, larger)
    # Cut midway to the next value that the node holds.
    rank, following = used[cut - 1] - first_bin[slot], used[cut] - first_bin[slot]
    middle = (rank + following - 1) // 2 * (rank > 0)
    return BestSplits(found, drawn.ravel()[slot], middle, missing_left, left)


def _impurity(weight: Floats, positive: Floats, criterion: Criterion) -> Floats:
    """Weight times impurity, so that children's add up. Gini is halved: p (1 - p)."""
    negative = weight - positive
    if criterion == "gini":
        return positive * negative / weight

    def x_log_x(x: Floats) -> Floats:
        return x * np.log(np.maximum(x, 1))  # weights are whole numbers

    return x_log_x(weight) - x_log_x(positive) - x_log_x(negative)


def _running_sums(bins: Ints, code: Ints, size: int) -> tuple[Ints, Tally]:
    """From each sample's bins [m, samples], of `size` in all: the bins in use, in order.

    The tally has what lies before each of them, and then the total.
    """
    if size > _SPARSE * bins.size:  # Deep in a tree most bins are empty, and sorting is quicker.
        bits = int(code.max()).bit_length()
        keys: Ints = bins.astype(np.uint32 if size << bits < 2**32 else np.uint64)
        keys <<= bits
        keys |= code.view(np.uint32)
        keys = keys.ravel()
        keys.sort()
        ordered, weight = keys >> bits, (keys & (1 << bits) - 1) >> 1
        rows = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
        counted = weight, weight * (keys & 1)
        totals = (_from_zero(each).take(rows).astype(np.float64) for each in counted)
        return ordered.take(rows[:-1]).astype(np.intp), Tally(rows, *totals)

    packed = (code.astype(np.int64) >> 1 << 32) + 1  # One sum then gives both weight and rows.
    cells, by_label = np.zeros((2, size), np.int64), (code & 1).astype(np.intp) * size
    for draw in bins:
        np.add.at(cells.ravel(), draw + by_label, packed)
    both = cells[0] + cells[1]
    used = np.flatnonzero(both > 0)
    both, positive = _from_zero(both.take(used)), _from_zero(cells[1].take(used))
    return used, Tally(both & _LOW_HALF, (both >> 32) * 1.0, (positive >> 32) * 1.0)


def _from_zero(values: Ints) -> Ints:
    """Running sums that start at 0. `np.cumulative_sum` would copy them to put the 0 in front."""
    sums = np.empty(len(values) + 1, values.dtype)
    sums[0] = 0
    np.add.accumulate(values, dtype=values.dtype, out=sums[1:])
    return sums


def _first_minima(values: Floats, starts: Ints) -> Ints:
    """The index of the first smallest value in each of the segments that begin at `starts`."""
    lowest = np.repeat(np.minimum.reduceat(values, starts), np.diff(starts, append=len(values)))
    hits = np.flatnonzero(values == lowest)
    return hits[hits.searchsorted(starts)]
