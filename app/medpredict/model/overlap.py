"""Tell what share of a cohort a model has already seen, without being able to tell who.

Each row sets one bit of a table so small that a third of its bits end up set. A stranger then hits
a set bit one time in three, so one hit says next to nothing. But a cohort of strangers hits a third
of the time, and a cohort of training rows every time, and what lies between gives the share.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from medpredict.ml.arrays import Floats
from medpredict.validation.intervals import Interval, wilson

_BITS_A_ROW = 1 / math.log(1.5)  # so that 1 - exp(-rows / bits) is a third
_CERTAINTY = 3.1  # standard errors, which strangers pass one time in a thousand
_LEAST_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class RowFilter:
    use: str  # what the rows were used for
    bits: NDArray[np.uint8]  # packed

    @classmethod
    def of(cls, X: Floats, use: str) -> "RowFilter":
        hashes = np.unique(row_hashes(X))
        table = np.zeros(8 * math.ceil(len(hashes) * _BITS_A_ROW / 8), np.bool_)
        table[hashes % np.uint64(len(table))] = True
        return cls(use, np.packbits(table))

    def overlap(self, X: Floats) -> Interval | None:
        """The share of these distinct rows that it has seen, or None if there is no sign of any."""
        table = np.unpackbits(self.bits).astype(np.bool_)
        hits = table[np.unique(row_hashes(X)) % np.uint64(len(table))]
        chance = float(table.mean())
        hit_rate = wilson(float(hits.mean()), len(hits))
        share = Interval(*(max(x - chance, 0) / (1 - chance) for x in hit_rate))
        is_clear = hits.mean() - chance > _CERTAINTY * math.sqrt(chance * (1 - chance) / len(hits))
        return share if is_clear and share.value >= _LEAST_SHARE else None


def row_hashes(X: NDArray[np.floating]) -> NDArray[np.uint64]:
    """Equal for rows that are equal in single precision. This hash is part of the file format."""
    canonical = X.astype(np.float32)
    canonical[X == 0] = 0  # and not -0.0
    canonical[np.isnan(canonical)] = np.inf
    hashes = np.zeros(len(X), np.uint64)
    for column in canonical.view(np.uint32).T:
        hashes ^= column
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # those of SplitMix64
            hashes *= np.uint64(multiplier)
            hashes ^= hashes >> np.uint64(31)
    return hashes


def rows_are_distinctive(X: Floats) -> bool:
    """Whether equal rows are likely one patient. With a few coarse features, they are not."""
    shuffled, rng = X.astype(np.float32, order="F"), np.random.default_rng(0)
    for column in shuffled.T:  # one at a time, so that other threads get their turn
        column.sort()
        rng.permuted(column, out=column)
    return len(np.unique(row_hashes(shuffled))) >= 0.995 * len(X)
