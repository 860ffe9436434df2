"""Array types and helpers.

In this package, `X` is [n rows, d features] with NaN for a missing value, and `y` is 0 or 1.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# The service sets this, in a job's thread, to a function that raises once the job must stop.
job_checkpoint = ContextVar[Callable[[], None] | None]("job_checkpoint", default=None)

_VALUES_IN_CACHE = 1 << 17
_FEWEST_ROWS = 256
_SIDE_BY_SIDE = 64


def floats(values: Sequence[float | None]) -> Floats:
    """Convert Python numbers to a read-only array, in which None becomes NaN."""
    try:  # This is twice as fast as NumPy, but it does not accept None.
        return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))
    except struct.error:
        return np.fromiter(values, np.float64, len(values))


def stop_if_cancelled() -> None:
    if checkpoint := job_checkpoint.get():
        checkpoint()


def blocks(n: int, size: int) -> Iterator[slice]:
    """Slices that cover range(n), `size` at a time. A job can be cancelled between them."""
    size = max(size, 1)
    for start in range(0, n, size):
        stop_if_cancelled()
        yield slice(start, min(start + size, n))


def map_blocks(function: Callable[[Any], Floats], rows: np.ndarray, size: int) -> Floats:
    """Compute `function(rows)`, at most `size` rows at a time."""
    stop_if_cancelled()
    if len(rows) <= max(size, 1):
        return function(rows)
    return np.concatenate([function(rows[block]) for block in blocks(len(rows), size)])


def rows_in_cache(X: Floats) -> int:
    """A number of rows that fits in the processor's cache and still repays a NumPy call."""
    return max(_VALUES_IN_CACHE // X.shape[1], _FEWEST_ROWS)


def column_blocks(X: Floats) -> Iterator[tuple[slice, Floats]]:
    """Blocks of rows that fit in the cache, each with its columns contiguous in memory."""
    is_column_major = X.strides[0] == X.itemsize
    for rows in blocks(len(X), rows_in_cache(X)):
        yield rows, X[rows] if is_column_major else np.asfortranarray(X[rows])


def run_starts(sizes: Ints) -> Ints:
    """Where each run begins when runs of these sizes lie end to end: [2, 3, 1] gives [0, 2, 5]."""
    ends: Ints = sizes.cumsum()
    return ends - sizes


def joined_ranges(starts: Ints, sizes: Ints) -> Ints:
    """Each range(start, start + size), end to end: [7, 3] and [2, 3] give [7, 8, 3, 4, 5]."""
    return np.arange(sizes.sum()) + np.repeat(starts - run_starts(sizes), sizes)


def as_index(places: list[int]) -> slice | Ints:
    """An index for these places. If they are consecutive it is a slice, which copies nothing."""
    if places:
        start, stop = places[0], places[-1] + 1
        if places == list(range(start, stop)):
            return slice(start, stop)
    return np.array(places, np.intp)


def level_values(table: Floats, indices: Floats) -> Floats:
    """Look up each level of a category. The table's last entry is for a missing value."""
    return table.take(np.fmax(indices, -1).astype(np.intp))


def extremes(X: Floats) -> tuple[Floats, Floats]:
    """Each column's minimum and maximum, or NaN if it has a missing value."""
    if X.flags.c_contiguous and len(X) > _SIDE_BY_SIDE:
        # NumPy is slow down the columns of short rows, so many rows are first laid side by side.
        rest, d = len(X) % _SIDE_BY_SIDE, X.shape[1]
        wide = X[rest:].reshape(-1, _SIDE_BY_SIDE * d)
        X = np.append(X[:rest], [wide.min(axis=0), wide.max(axis=0)]).reshape(-1, d)
    return X.min(axis=0), X.max(axis=0)


def keep_freed_memory() -> None:
    """Call this before making many arrays of a few megabytes, so that they reuse the same pages.

    glibc gives freed memory back to the system, but keeps twice the largest block that it has seen
    freed. This block is never written to, so it costs nothing.
    """
    np.empty(16 << 20, np.uint8)
