"""Find the best CART split of many nodes at once, with one sort.

A sample is one training row in one tree. For each feature that its node has drawn, it becomes
one integer, whose fields from the top are

    slot (node and draw) | rank of the value (0: missing) | bootstrap weight | label

Sorting these lines up every slot's samples by value. Running sums then give the class weights to
the left of every possible cut, and a cut is scored only where the rank changes:

    rank      1  1  2  5  5  |  (next slot)
    label     0  0  1  1  1
    cuts           ^  ^         after 2 samples (0 of them positive), and after 3 (1 positive)
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from app.ml.arrays import Bools, Floats, Ints

Criterion = Literal["gini", "entropy"]

_MAX_CUTS = 1023
_TAG_BITS = 8  # weight and label
_RANK_BITS = 11
_SLOT_SHIFT = _TAG_BITS + _RANK_BITS
# One running sum counts both: the weight in the high half, the positive weight in the low.
_TAGS = np.arange(1 << _TAG_BITS)
_WEIGHTS_OF_TAG = (_TAGS >> 1 << 32) + (_TAGS >> 1) * (_TAGS & 1)


@dataclass(frozen=True)
class RankedRows:
    """Training rows as ranks. A value of rank r or less is at most `cuts[feature, r]`."""

    ranks: Ints  # [d, n]
    cuts: Floats  # [d, _MAX_CUTS + 1]; rank 0, missing, has the cut -inf


def rank_rows(X: Floats) -> RankedRows:
    """Cut midway between neighbouring values; only near quantiles where there are too many."""
    ranks = np.zeros(X.shape[::-1], np.int32)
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
    return RankedRows(ranks, table)


class Tally(NamedTuple):
    """What each of several groups of samples holds."""

    rows: Ints
    weight: Floats
    positive: Floats  # the weight of class 1

    def at(self, index: Ints | Bools) -> "Tally":
        return Tally(self.rows[index], self.weight[index], self.positive[index])

    def less(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows - other.rows, self.weight - other.weight, self.positive - other.positive
        )


class Splits(NamedTuple):
    """The best split of each node."""

    found: Bools  # if not, no cut leaves enough rows on both sides, and the rest means nothing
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


def best_splits(
    ranks: Ints, tags: Ints, nodes: Tally, drawn: Ints, min_leaf: int, criterion: Criterion
) -> Splits:
    """Split each node by the best cut in the features that it has drawn.

    Samples are in order of their node. `ranks` [m, samples] holds their ranks in the features
    `drawn` [m, nodes], and `tags` [samples] their weight * 2 + label.
    """
    m, count = drawn.shape
    slot, rank, left = _runs(ranks, tags, nodes)
    whole = nodes.at(slot // m)

    def cost(left: Tally, whole: Tally) -> Floats:
        right = whole.less(left)
        total = impurity(left, criterion) + impurity(right, criterion)
        total[np.minimum(left.rows, right.rows) < min_leaf] = np.inf
        return total

    # Missing values sort first, so they lie to the left. Where there are any, try the right too.
    costs = cost(left, whole)
    missing_run = np.full(m * count, -1)
    missing_run[slot[rank == 0]] = np.flatnonzero(rank == 0)
    missing_run = missing_run[slot]
    some = np.flatnonzero(missing_run >= 0)
    moved = cost(left.at(some).less(left.at(missing_run[some])), whole.at(some))
    moves = np.zeros(len(slot), np.bool_)
    moves[some] = moved < costs[some]
    costs[some] = np.minimum(moved, costs[some])

    best = _first_minima(costs, slot.searchsorted(np.arange(count) * m))
    missing = left.at(missing_run[best])
    chosen = left.at(best).less(Tally(*(part * moves[best] for part in missing)))
    # A node that saw no missing value sends them with the majority.
    larger = 2 * chosen.weight >= nodes.weight
    missing_left = np.where(missing_run[best] >= 0, ~moves[best], larger)
    # Cut in the middle of the gap to the next value that the node holds.
    middle = (rank[best] + rank.take(best + 1, mode="clip") - 1) // 2 * (rank[best] > 0)
    feature = drawn.T.ravel()[slot[best]]
    return Splits(costs[best] < np.inf, feature, middle, missing_left, chosen)


def _runs(ranks: Ints, tags: Ints, nodes: Tally) -> tuple[Ints, Ints, Tally]:
    """For each run of equal ranks: its slot, its rank, and the slot's tally up to its end."""
    m = len(ranks)
    slots = m * len(nodes.rows)
    key_type = np.int32 if slots << _SLOT_SHIFT < 2**31 else np.int64  # half the bytes to sort
    keys = (ranks << _TAG_BITS).astype(key_type, copy=False)
    keys += np.repeat(np.arange(0, slots, m, dtype=key_type) << _SLOT_SHIFT, nodes.rows) + tags
    keys += np.arange(m, dtype=key_type)[:, None] << _SLOT_SHIFT
    keys = keys.ravel()
    keys.sort()

    sums = _WEIGHTS_OF_TAG.take(keys & ((1 << _TAG_BITS) - 1)).cumsum()
    keys >>= _TAG_BITS
    ends = np.flatnonzero(np.append(keys[1:] != keys[:-1], True))
    slot_and_rank = keys[ends].astype(np.intp)
    slot = slot_and_rank >> _RANK_BITS

    sizes = np.repeat(nodes.rows, m)
    before = sizes.cumsum() - sizes - 1  # the last key of the slot before
    packed = sums[ends] - np.append(0, sums[before[1:]])[slot]
    weight, positive = (packed >> 32).astype(np.float64), (packed & 0xFFFFFFFF).astype(np.float64)
    return (
        slot,
        slot_and_rank & ((1 << _RANK_BITS) - 1),
        Tally(ends - before[slot], weight, positive),
    )


def _first_minima(values: Floats, starts: Ints) -> Ints:
    """The index of the first smallest value in each of the segments that begin at `starts`."""
    lowest = np.repeat(np.minimum.reduceat(values, starts), np.diff(starts, append=len(values)))
    hits = np.flatnonzero(values == lowest)
    return hits[hits.searchsorted(starts)]
