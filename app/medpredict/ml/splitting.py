"""Find the best CART split of many nodes at once, from one histogram.

Each feature that a node has drawn is a slot, with a bin for each rank of that feature (0: missing).
One pass drops every sample into its bins. Running sums over the bins in use then give what lies to
the left of every possible cut:

    rank            1  2  5  |  (next slot)
    weight          2  1  2
    positive        0  1  2
    left weight     2  3  5
    left positive   0  1  3     so the cut after rank 1 is pure on both sides
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints

Criterion = Literal["gini", "entropy"]

_MAX_CUTS = 1023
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

    def masked(self, keep: Bools) -> "Tally":
        return Tally(self.rows * keep, self.weight * keep, self.positive * keep)

    def concat(self, other: "Tally") -> "Tally":
        return Tally._make(map(np.append, self, other))

    def minus(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows - other.rows, self.weight - other.weight, self.positive - other.positive
        )


class BestSplits(NamedTuple):
    """The best split of each node."""

    found: Bools  # if not, no cut leaves enough rows on each side: ignore the other fields
    feature: Ints
    rank: Ints  # known values up to this rank go left
    missing_left: Bools
    left: Tally


def impurity(group: Tally, criterion: Criterion) -> Floats:
    """Weight times impurity, so that children's add up. Gini is halved: p (1 - p)."""
    negative = group.weight - group.positive
    if criterion == "gini":
        return group.positive * negative / np.maximum(group.weight, 1)

    def x_log_x(x: Floats) -> Floats:
        return x * np.log(np.maximum(x, 1))  # weights are whole numbers

    return x_log_x(group.weight) - x_log_x(group.positive) - x_log_x(negative)


class BaggedRows(NamedTuple):
    """Training rows in trees, in order of their node."""

    row: Ints
    label: Ints
    packed: Ints  # the bootstrap weight << 32, plus 1: one sum gives both weight and rows

    @classmethod
    def of(cls, data: RankedRows, bags: Ints, y: Ints) -> "BaggedRows":
        """`data` holds the rows once for all the trees, or once for each tree."""
        drawn = np.flatnonzero(bags > 0)
        row = drawn % len(y)
        is_shared = data.ranks.shape[1] == len(y)
        return cls(
            row if is_shared else drawn, y.take(row), (bags.take(drawn).astype(np.int64) << 32) + 1
        )

    def at(self, index: Ints) -> "BaggedRows":
        return BaggedRows(self.row.take(index), self.label.take(index), self.packed.take(index))


def best_splits(
    data: RankedRows,
    samples: BaggedRows,
    nodes: Tally,
    drawn: Ints,
    min_leaf: int,
    criterion: Criterion,
) -> BestSplits:
    """Split each node by the best cut in the features that it has `drawn`, [nodes, m]."""
    count, m = drawn.shape
    slot, rank, left = _histogram(data, samples, nodes, drawn)
    whole = nodes.at(slot // m)

    def cost(left: Tally, whole: Tally) -> Floats:
        right = whole.minus(left)
        total = impurity(left, criterion) + impurity(right, criterion)
        total[np.minimum(left.rows, right.rows) < min_leaf] = np.inf
        return total

    # Missing values sort first, so they lie to the left. Where there are any, try the right too.
    costs = cost(left, whole)
    missing_bin = np.full(m * count, -1)
    missing_bin[slot[rank == 0]] = np.flatnonzero(rank == 0)
    missing_bin = missing_bin[slot]
    some = np.flatnonzero(missing_bin >= 0)
    moved = cost(left.at(some).minus(left.at(missing_bin[some])), whole.at(some))
    moves = np.zeros(len(slot), np.bool_)
    moves[some] = moved < costs[some]
    costs[some] = np.minimum(moved, costs[some])

    best = _first_minima(costs, slot.searchsorted(np.arange(count) * m))
    chosen = left.at(best).minus(left.at(missing_bin[best]).masked(moves[best]))
    # A node that saw no missing value sends them with the majority.
    larger = 2 * chosen.weight >= nodes.weight
    missing_left = np.where(missing_bin[best] >= 0, ~moves[best], larger)
    # Cut in the middle of the gap to the next value that the node holds.
    middle = (rank[best] + rank.take(best + 1, mode="clip") - 1) // 2 * (rank[best] > 0)
    feature = drawn.ravel()[slot[best]]
    return BestSplits(costs[best] < np.inf, feature, middle, missing_left, chosen)


def _histogram(
    data: RankedRows, samples: BaggedRows, nodes: Tally, drawn: Ints
) -> tuple[Ints, Ints, Tally]:
    """Count the samples of every node into the bins of every feature that it has drawn.

    `samples` are in order of their node, `nodes` says how many each node has, and `drawn` is
    [nodes, m]. Slot `node * m + j` is that node's j-th feature.

    Returns three arrays with an entry for each bin that holds a sample, in order of slot and then
    of rank: the bin's slot, its rank, and the tally of its slot up to and including it.
    """
    # Number all bins of all slots from 0, and find each sample's bin in each slot: [m, samples].
    widths = data.counts[drawn]
    first_bin = widths.cumsum().reshape(drawn.shape) - widths
    bins = np.repeat(first_bin.T, nodes.rows, axis=1)
    for draw, features in zip(bins, drawn.T, strict=True):
        draw += data.ranks_of(samples.row, features, nodes.rows)

    size, occupied = int(widths.sum()), None
    if size > 16 * bins.size:  # deep in a tree nearly all bins are empty, so number only the others
        occupied, bins = np.unique(bins, return_inverse=True)
        size = len(occupied)

    # Add up the samples in each bin, by label.
    cells = np.zeros((2, size), np.int64)
    by_label = samples.label * size
    for draw in bins:
        draw += by_label
        np.add.at(cells.ravel(), draw, samples.packed)

    # Keep the bins in use, and turn their counts into running sums within each slot.
    both = cells[0] + cells[1]
    used = np.flatnonzero(both > 0)
    both, positive = both.take(used), cells[1].take(used)
    if occupied is not None:
        used = occupied
    firsts = used.searchsorted(first_bin.ravel())
    slot = np.repeat(np.arange(drawn.size), np.diff(firsts, append=len(used)))
    for sums in (both, positive):
        sums[firsts[1:]] -= np.add.reduceat(sums, firsts)[:-1]  # so that each slot starts from 0
        sums.cumsum(out=sums)
    left = Tally(both & _LOW_HALF, (both >> 32) * 1.0, (positive >> 32) * 1.0)
    return slot, used - first_bin.take(slot), left


def _first_minima(values: Floats, starts: Ints) -> Ints:
    """The index of the first smallest value in each of the segments that begin at `starts`."""
    lowest = np.repeat(np.minimum.reduceat(values, starts), np.diff(starts, append=len(values)))
    hits = np.flatnonzero(values == lowest)
    return hits[hits.searchsorted(starts)]
