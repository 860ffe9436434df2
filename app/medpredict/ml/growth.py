"""Grow classification trees by CART (Breiman, Friedman, Olshen and Stone, 1984).

A node is split at the cut that leaves the least impurity in its two children. It stays a leaf if
it is pure, is at the greatest depth, or has no cut that leaves `min_leaf` rows on each side. Each
cut is tried with the missing values on the left, and with them on the right.

For speed, many trees grow together, a level at a time, so that each NumPy call works on many nodes.
The splits come from histograms, as in LightGBM (Ke and others, 2017). Each node has one histogram
for each feature that it has drawn, with a bin for each rank of that feature. Running sums over the
occupied bins give what lies to the left of every possible cut:

    rank            1  2  5  |  (next histogram)
    weight          2  1  2
    positive        0  1  2
    left weight     2  3  5
    left positive   0  1  3     so the cut after rank 1 is pure on the left
"""

from collections.abc import Callable
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from medpredict.ml.arrays import Bools, Floats, Ints, joined_ranges, run_starts
from medpredict.ml.trees import LEAF, Trees

Criterion = Literal["gini", "entropy"]

_MAX_CUTS = 1023


class RankedRows(NamedTuple):
    """Training rows as ranks. A value of rank r or less is at most `cuts[feature, r]`."""

    ranks: Ints  # [d, n]
    counts: Ints  # [d], how many ranks each feature has
    cuts: Floats  # [d, _MAX_CUTS + 1]; rank 0, missing, has the cut -inf

    def ranks_of(self, row: Ints, feature: Ints, sizes: Ints) -> Ints:
        """Look up ranks for runs of rows. Each run has its own `feature` and size."""
        index = np.repeat(feature * self.ranks.shape[1], sizes)
        index += row
        return self.ranks.take(index)


def rank_rows(X: Floats) -> RankedRows:
    """Put a cut midway between neighbouring values, or only at quantiles if there are too many."""
    ranks = np.zeros(X.shape[::-1], np.int16)
    table = np.full((X.shape[1], _MAX_CUTS + 1), -np.inf)
    for f, column in enumerate(X.T):
        known = ~np.isnan(column)
        values, counts = np.unique(column[known], return_counts=True)
        cuts = (values[:-1] + values[1:]) / 2
        if len(cuts) > _MAX_CUTS:
            quantiles = np.linspace(0, known.sum(), _MAX_CUTS + 2)[1:-1]
            at_quantiles = counts.cumsum().searchsorted(quantiles)
            cuts = np.unique(cuts.take(at_quantiles, mode="clip"))
        ranks[f, known] = cuts.searchsorted(column[known]) + 1
        table[f, 1 : len(cuts) + 1] = cuts
    return RankedRows(ranks, ranks.max(axis=1) + 1, table)


class Tally(NamedTuple):
    """Totals for each of several sets of samples, such as the nodes of a level."""

    rows: Ints  # distinct rows
    weight: Floats  # rows counted as often as they are in the bag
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


class BaggedSamples(NamedTuple):
    """The rows in the trees' bags, in order of their node."""

    row: Ints  # where each is in `RankedRows.ranks`
    code: Ints  # twice the weight, plus the label; one array is quicker to move than two

    def at(self, index: Ints) -> "BaggedSamples":
        return BaggedSamples(self.row.take(index), self.code.take(index))


class BestSplits(NamedTuple):
    """The best split of each node that has one."""

    found: Bools  # for every node: whether any cut leaves enough rows on each side
    feature: Ints
    rank: Ints  # known values up to this rank go left
    missing_left: Bools
    left: Tally  # the left child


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

    `data` holds the rows once for all the trees, or once for each tree.
    `draw_features` takes the tree of each node and gives the features to try, [nodes, m].
    `min_leaf` counts distinct rows.
    """
    samples = _samples_in(bags, data, y)
    order = np.arange(len(samples.row))  # the samples of the current level, node by node
    tree = np.arange(len(bags))  # of each node in the current level
    nodes = Tally(np.count_nonzero(bags, axis=1), bags.sum(axis=1) * 1.0, bags @ y * 1.0)

    levels = []
    next_node = 0
    for depth in count():
        level = _as_leaves(nodes)
        levels.append(level)
        next_node += len(tree)

        # Find the best split of each node that may be split.
        is_impure = (nodes.positive > 0) & (nodes.positive < nodes.weight)
        is_open = is_impure & (nodes.rows >= 2 * min_leaf)
        if depth == max_depth or not is_open.any():
            break
        samples = samples.at(order[is_open.repeat(nodes.rows)])
        nodes, tree = nodes.at(is_open), tree[is_open]
        splits = _best_splits(data, samples, nodes, draw_features(tree), min_leaf, criterion)

        # Record the splits. The next level is all the left children, and then all the right ones.
        parents = np.flatnonzero(is_open)[splits.found]
        left_children = next_node + np.arange(len(parents))
        level["feature"][parents] = splits.feature
        level["cut"][parents] = data.cuts[splits.feature, splits.rank]
        level["missing_left"][parents] = splits.missing_left
        level["left"][parents] = left_children
        level["right"][parents] = left_children + len(parents)

        # Send the samples to the children.
        if not splits.found.all():
            samples = samples.at(np.flatnonzero(splits.found.repeat(nodes.rows)))
            nodes, tree = nodes.at(splits.found), tree[splits.found]
        rank = data.ranks_of(samples.row, splits.feature, nodes.rows)
        goes_left = rank <= splits.rank.astype(rank.dtype).repeat(nodes.rows)
        goes_left &= (rank > 0) | splits.missing_left.repeat(nodes.rows)
        order = np.append(np.flatnonzero(goes_left), np.flatnonzero(~goes_left))
        nodes = splits.left.concat(nodes.minus(splits.left))
        tree = np.tile(tree, 2)

    arrays = {}
    for name in levels[0]:
        arrays[name] = np.concatenate([level[name] for level in levels])
    return Trees(roots=np.arange(len(bags), dtype=np.int32), **arrays)


def _samples_in(bags: Ints, data: RankedRows, y: Ints) -> BaggedSamples:
    drawn = np.flatnonzero(bags > 0)
    row = drawn % len(y)
    code = 2 * bags.take(drawn) + y.take(row)
    is_shared = data.ranks.shape[1] == len(y)
    return BaggedSamples(row if is_shared else drawn, code.astype(np.int32))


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
    samples: BaggedSamples,
    nodes: Tally,
    drawn: Ints,
    min_leaf: int,
    criterion: Criterion,
) -> BestSplits:
    """Find each node's best cut among the features that it has `drawn`, [nodes, m]."""
    m = drawn.shape[1]
    first_bin, occupied, sums = _histograms(data, samples, nodes, drawn)

    # Each histogram is scanned twice. The first scan has the missing values on the left, since
    # they are in its first bin. The second starts after that bin, and so has them on the right.
    first = occupied.searchsorted(first_bin)
    has_missing = occupied[first] == first_bin
    scan_start = np.column_stack([first, first + 1]).ravel()
    before, parent = sums.at(scan_start), nodes.repeat(2 * m)  # for each scan

    # The candidates are the cuts that leave `min_leaf` rows on each side.
    histogram_end = sums.rows[first].repeat(2) + parent.rows
    last_allowed = np.minimum(before.rows + parent.rows - min_leaf, histogram_end - 1)
    first_cut = sums.rows.searchsorted(before.rows + min_leaf)
    cut_counts = np.maximum(sums.rows.searchsorted(last_allowed, "right") - first_cut, 0)
    cut_counts[1::2] *= has_missing  # Without missing values, one scan is enough.
    cuts = joined_ranges(first_cut, cut_counts)

    # A candidate's cost is the impurity of its two children.
    left_weight = sums.weight.take(cuts) - before.weight.repeat(cut_counts)
    left_positive = sums.positive.take(cuts) - before.positive.repeat(cut_counts)
    costs = _impurity(left_weight, left_positive, criterion)
    right_weight = parent.weight.repeat(cut_counts) - left_weight
    right_positive = parent.positive.repeat(cut_counts) - left_positive
    costs += _impurity(right_weight, right_positive, criterion)

    # Choose the cheapest candidate of each node.
    found = cut_counts.reshape(-1, 2 * m).any(axis=1)
    first_candidate = run_starts(cut_counts)  # of each scan
    best = _first_minima(costs, first_candidate[:: 2 * m][found])
    cut, scan = cuts[best], first_candidate.searchsorted(best, "right") - 1
    histogram, left = scan // 2, sums.at(cut).minus(before.at(scan))

    # A node that saw no missing value sends them with the majority.
    is_left_larger = 2 * left.weight >= nodes.weight[found]
    missing_left = np.where(has_missing[histogram], scan % 2 == 0, is_left_larger)
    # Cut midway between the ranks on either side, unless only missing values go left.
    below = occupied[cut - 1] - first_bin[histogram]
    above = occupied[cut] - first_bin[histogram]
    rank = np.where(below > 0, (below + above - 1) // 2, 0)
    return BestSplits(found, drawn.take(histogram), rank, missing_left, left)


def _impurity(weight: Floats, positive: Floats, criterion: Criterion) -> Floats:
    """A node's weight times its impurity, which is p (1 - p) for Gini, or else the entropy."""
    negative = weight - positive
    if criterion == "gini":
        return positive * negative / weight
    return _x_log_x(weight) - _x_log_x(positive) - _x_log_x(negative)


def _x_log_x(x: Floats) -> Floats:
    return x * np.log(np.maximum(x, 1))  # Weights are whole numbers, so this changes only 0.


def _first_minima(values: Floats, starts: Ints) -> Ints:
    """The index of the first smallest value in each of the runs that begin at `starts`."""
    sizes = np.diff(starts, append=len(values))
    minima = np.minimum.reduceat(values, starts)
    hits = np.flatnonzero(values == minima.repeat(sizes))
    return hits[hits.searchsorted(starts)]


# Building the histograms takes most of a fit's time, so the rest of this file is written for speed.

_SPARSE = 5  # With more bins than this for each sample, sorting is quicker than counting.
_LOW_HALF = 0xFFFFFFFF


def _histograms(
    data: RankedRows, samples: BaggedSamples, nodes: Tally, drawn: Ints
) -> tuple[Ints, Ints, Tally]:
    """Build a histogram for each drawn feature of each node, with all their bins end to end.

    Return each histogram's first bin, the occupied bins in order, and running sums over those.
    The sums hold what lies before each occupied bin, and then the total.
    """
    widths = data.counts[drawn].ravel()
    first_bin, bin_count = run_starts(widths), int(widths.sum())
    by_draw = first_bin.reshape(drawn.shape).T.astype(np.int32)
    bins = by_draw.repeat(nodes.rows, axis=1)  # [m, samples]
    for sample_bins, features in zip(bins, drawn.T, strict=True):
        sample_bins += data.ranks_of(samples.row, features, nodes.rows)
    running_sums = _sum_by_sorting if bin_count > _SPARSE * bins.size else _sum_by_counting
    return first_bin, *running_sums(bins, samples.code, bin_count)


def _sum_by_counting(bins: Ints, code: Ints, bin_count: int) -> tuple[Ints, Tally]:
    weight, label = code.astype(np.int64) >> 1, code & 1
    packed = (weight << 32) + 1  # One sum then has the weight in its high half and rows in its low.
    by_class = np.zeros((2, bin_count), np.int64)
    class_start = label.astype(np.intp) * bin_count
    for sample_bins in bins:
        np.add.at(by_class.ravel(), class_start + sample_bins, packed)
    both = by_class[0] + by_class[1]
    occupied = np.flatnonzero(both > 0)
    sums = _running_sum(both.take(occupied))
    positive_sums = _running_sum(by_class[1].take(occupied))
    return occupied, Tally(sums & _LOW_HALF, (sums >> 32) * 1.0, (positive_sums >> 32) * 1.0)


def _sum_by_sorting(bins: Ints, code: Ints, bin_count: int) -> tuple[Ints, Tally]:
    """Deep in a tree, most bins are empty. This sorts keys that hold each sample's bin and code."""
    code_bits = int(code.max()).bit_length()
    keys: Ints = bins.astype(np.uint32 if bin_count << code_bits < 2**32 else np.uint64)
    keys <<= code_bits
    keys |= code.view(np.uint32)
    keys = keys.ravel()
    keys.sort()
    bins, code = keys >> code_bits, keys & (2**code_bits - 1)
    weight, label = code >> 1, code & 1
    is_border = np.concatenate([[True], bins[1:] != bins[:-1], [True]])
    rows = np.flatnonzero(is_border)
    weights = _running_sum(weight).take(rows).astype(np.float64)
    positives = _running_sum(weight * label).take(rows).astype(np.float64)
    occupied = bins.take(rows[:-1]).astype(np.intp)
    return occupied, Tally(rows, weights, positives)


def _running_sum(values: Ints) -> Ints:
    """Running sums that start at 0. `np.cumulative_sum` would copy them to put the 0 in front."""
    sums = np.empty(len(values) + 1, values.dtype)
    sums[0] = 0
    np.add.accumulate(values, dtype=values.dtype, out=sums[1:])
    return sums
