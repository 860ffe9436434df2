"""Array types. Throughout, `X` is [rows, features] with NaN for missing; `y` is 0 or 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
