"""Arrays. Throughout, `X` is [rows, features] with NaN for missing; `y` is 0 or 1."""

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
    """Python's numbers as a read-only array, in which None is NaN."""
    try:
        return np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))  # twice as fast
    except struct.error:
        return np.fromiter(values, np.float64, len(values))


def stop_if_cancelled() -> None:
    if checkpoint := job_checkpoint.get():
        checkpoint()


def blocks(n: int, size: int) -> Iterator[slice]:
    """Slices that cover range(n), `size` at a time. Long work can be stopped between them."""
    size = max(size, 1)
    for start in range(0, n, size):
        stop_if_cancelled()
        yield slice(start, min(start + size, n))


def row_blocks(X: Floats) -> Iterator[slice]:
    """Blocks that are long enough to make a NumPy call worthwhile, and that fit in the cache."""
    return blocks(len(X), max(_VALUES_IN_CACHE // X.shape[1], _FEWEST_ROWS))


def column_blocks(X: Floats) -> Iterator[tuple[slice, Floats]]:
    """Those blocks, each with the values of a column next to each other."""
    is_by_column = X.strides[0] == X.itemsize
    for rows in row_blocks(X):
        yield rows, X[rows] if is_by_column else np.asfortranarray(X[rows])


def as_index(places: list[int]) -> slice | Ints:
    """If they follow one another, a slice, with which NumPy copies nothing."""
    if places and places == list(range(places[0], places[-1] + 1)):
        return slice(places[0], places[-1] + 1)
    return np.array(places, np.intp)


def level_values(table: Floats, indices: Floats) -> Floats:
    """What each level stands for. The table's last entry is for a missing value."""
    return table.take(np.fmax(indices, -1).astype(np.intp))


def extremes(X: Floats) -> tuple[Floats, Floats]:
    """Each column's least and greatest value, or NaN if it has a missing value."""
    if X.flags.c_contiguous and len(X) > _SIDE_BY_SIDE:
        # NumPy is slow down the columns of short rows, so many rows are first laid side by side.
        rest = len(X) % _SIDE_BY_SIDE
        wide = X[rest:].reshape(-1, _SIDE_BY_SIDE * X.shape[1])
        ends = (each.reshape(_SIDE_BY_SIDE, -1) for each in (wide.min(axis=0), wide.max(axis=0)))
        X = np.concatenate([X[:rest], *ends])
    return X.min(axis=0), X.max(axis=0)


def keep_freed_memory() -> None:
    """Call it before making many arrays of a few megabytes, so that they reuse the same pages.

    glibc gives freed memory back to the system, but keeps twice the largest block that it has seen
    freed. This block is never written to, so it costs nothing.
    """
    np.empty(16 << 20, np.uint8)
