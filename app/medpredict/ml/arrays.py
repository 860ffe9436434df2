"""Arrays. Throughout, `X` is [rows, features] with NaN for missing; `y` is 0 or 1."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

VALUES_IN_CACHE = 32_768

_SIDE_BY_SIDE = 64


def floats(values: Sequence[float | None]) -> Floats:
    """Python's numbers as a read-only array, in which None is NaN."""
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))  # twice as fast
    except struct.error:
        return np.fromiter(values, np.float64, len(values))


def blocks(n: int, size: int) -> list[slice]:
    """Slices that cover range(n), `size` at a time."""
    size = max(size, 1)
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def add_up(
    contributions: Callable[[Floats], Floats], X: Floats, if_missing: Floats, intercept: float
) -> Floats:
    """The log-odds of an additive model, from its contributions [d, rows] for a block of columns.

    Features are added in their order, so a row gets the same last bit in any batch.
    """
    total = np.empty(len(X))
    for rows in blocks(len(X), VALUES_IN_CACHE // X.shape[1]):
        shares = contributions(X[rows].T)
        total[rows] = _in_order(shares)
        if np.isnan(total[rows]).any():
            np.copyto(shares, if_missing[:, None], where=np.isnan(shares))
            total[rows] = _in_order(shares)
    return total + intercept


def _in_order(shares: Floats) -> Floats:
    # NumPy would add a lone row's values in pairs.
    total: Floats = np.add.reduce(shares) if shares.shape[1] > 1 else np.add.accumulate(shares)[-1]
    return total


def level_tables(level_effects: Sequence[Floats]) -> dict[int, Floats]:
    """For each category, by its place, the table that `level_values` takes. A gap gets NaN."""
    return {f: np.append(each, np.nan) for f, each in enumerate(level_effects) if len(each)}


def level_values(table: Floats, indices: Floats) -> Floats:
    """What each level stands for. The table's last entry is for a gap."""
    return table.take(np.fmax(indices, -1).astype(np.intp))


def extremes(X: Floats) -> tuple[Floats, Floats]:
    """Each column's least and greatest value, or NaN if it has a gap."""
    if X.flags.c_contiguous and len(X) > _SIDE_BY_SIDE:
        # NumPy is slow down the columns of short rows, so many rows are first laid side by side.
        rest = len(X) % _SIDE_BY_SIDE
        wide = X[rest:].reshape(-1, _SIDE_BY_SIDE * X.shape[1])
        ends = (each.reshape(_SIDE_BY_SIDE, -1) for each in (wide.min(axis=0), wide.max(axis=0)))
        X = np.concatenate([X[:rest], *ends])
    return X.min(axis=0), X.max(axis=0)
