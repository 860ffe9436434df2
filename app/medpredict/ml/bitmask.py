"""Score a forest without walking it, after QuickScorer (Lucchese and others, SIGIR 2015).

Give each leaf one bit of a 64-bit word. For each interval of each feature, tabulate the leaves
whose box holds it. With leaves A (glucose <= 120), B (glucose > 120, age <= 30) and C (the rest):

                      CBA
    glucose > 120     110
    age <= 30         011
    AND               010   only B is left

So a row costs one binary search and one table row a feature, for all trees at once. A tree of
more than 64 leaves takes several words, of which all but one come out as zero.
"""

import numpy as np

from medpredict.ml.arrays import Floats, blocks
from medpredict.ml.trees import LEAF, Leaves, Trees, edges_of

_BITS = 64
_ONE = np.uint64(1)
_WORDS_IN_CACHE = 12_800


def table_bytes(trees: Trees, d: int) -> int:
    """An upper bound on the size of the table, found without building it."""
    words = len(trees.roots) + int((trees.feature == LEAF).sum()) // _BITS
    return 8 * words * sum(len(edges) + 1 for edges in edges_of(trees, d))


class BitmaskScorer:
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
