"""Arrays. Throughout, `X` is [rows, features] with NaN for missing; `y` is 0 or 1."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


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
