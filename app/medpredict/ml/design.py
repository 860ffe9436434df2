"""The design matrix of a logistic regression, and the way back from its coefficients to features.

Its columns are: each feature standardised; if there are knots, each again as 0.7 max(z, 0); a 0 or
1 for each level of each category; a 0 or 1 for each informative gap; and the intercept. The first
three are centred, so a missing value is a 0 and pulls no coefficient either way.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from medpredict.errors import LimitError
from medpredict.ml.arrays import Bools, Floats
from medpredict.ml.estimator import Column

Transform = Literal["none", "sqrt", "log"]

_MOST_COEFFICIENTS, _MOST_VALUES = 2500, 250_000_000
_KNOT_SCALE = 0.7  # below 1, so that the penalty holds a bend back more than a slope
LOG_OFFSET = 0.1  # of the mean, so that a value of 0 has a log and is no outlier


def require_room(rows: int, coefficients: int) -> None:
    if coefficients > _MOST_COEFFICIENTS or rows * coefficients > _MOST_VALUES:
        raise LimitError(
            f"This logistic model would have {coefficients:,} coefficients and {rows:,} rows. It "
            f"can have {_MOST_COEFFICIENTS:,} coefficients, and {_MOST_VALUES:,} in coefficients "
            'times rows. Merge levels, drop features, or set algorithm = "forest".'
        )


def transformed(X: Floats, transform: Transform, offset: Floats) -> Floats:
    """A new array, in C order."""
    values: Floats = np.add(X, offset, order="C")
    if transform == "log":
        np.log(values, out=values)
    elif transform == "sqrt":
        np.sqrt(values, out=values)
    return values


class Design:
    def __init__(
        self, X: Floats, columns: Sequence[Column], transform: Transform, knots: bool
    ) -> None:
        n, d = X.shape
        require_room(n, d * (1 + knots) + sum(column.levels for column in columns))
        missing = np.isnan(X)
        self._missing = missing if missing.any() else None
        self._known = np.maximum(n - np.count_nonzero(missing, axis=0), 1) if missing.any() else n
        self._directions = np.array([column.direction for column in columns])
        self._knots = knots

        self.offset = np.zeros(d)
        if transform == "log":
            self.offset = LOG_OFFSET * self._mean_of(X.copy() if missing.any() else X)
            self.offset[self.offset <= 0] = 1
        Z = transformed(X, transform, self.offset)
        Z[:, [column.levels > 0 for column in columns]] = 0
        self.mean = self._centre(Z)
        self.scale = np.sqrt(np.einsum("ij,ij->j", Z, Z) / self._known)
        is_constant = self.scale <= 1e-12 * np.abs(self.mean)
        self.scale[is_constant] = 1
        Z *= ~is_constant / self.scale

        self._blocks = [Z, self._knot_columns(Z)] if knots else [Z]
        self._levels = [
            indicators(x, column.levels) for x, column in zip(X.T, columns, strict=True)
        ]
        levels = [block for block, _ in self._levels if block.size]
        self._informative = np.flatnonzero([column.informative_gaps for column in columns])
        gaps = missing[:, self._informative]
        self.matrix = np.concatenate([*self._blocks, *levels, gaps, np.ones((n, 1))], axis=1)
        # The sign that each coefficient must have, or 0 if it is free.
        self.signs = np.zeros(self.matrix.shape[1])
        self.signs[: d * len(self._blocks)] = np.tile(self._directions, len(self._blocks))

    def _knot_columns(self, Z: Floats) -> Floats:
        """For a feature with a direction, Z keeps only the part below the knot.

        Each of its two coefficients is then a slope, whose sign is easy to hold.
        """
        above = np.maximum(Z, 0)
        self._mean_above = self._centre(above)
        self._knot_scale = np.where(self._directions, 1, _KNOT_SCALE)
        directed = self._directions != 0
        Z[:, directed] -= above[:, directed]
        above *= self._knot_scale
        return above

    def _mean_of(self, values: Floats) -> Floats:
        """The mean of each column's known values. It sets the others to 0."""
        if self._missing is not None:
            values[self._missing] = 0
        mean: Floats = np.ones(len(values)) @ values / self._known
        return mean

    def _centre(self, values: Floats) -> Floats:
        """Subtract each column's mean, which it returns, and leave missing values at 0."""
        mean = self._mean_of(values)
        values -= mean
        if self._missing is not None:
            values[self._missing] = 0
        return mean

    def lines(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Each feature's weight, knot weight and centre."""
        d = len(self.mean)
        weights = coefficients[:d]
        if not self._knots:
            return weights, np.zeros(d), np.zeros(d)
        is_directed = self._directions != 0
        knot_weights = coefficients[d : 2 * d] * self._knot_scale - weights * is_directed
        return weights, knot_weights, knot_weights * self._mean_above

    def level_effects(self, coefficients: Floats) -> list[Floats]:
        effects, start = [], len(self.mean) * len(self._blocks)
        for _, shares in self._levels:
            own = coefficients[start : start + len(shares)]
            effects.append((own - own @ shares) * (shares > 0))  # a level never seen is average
            start += len(shares)
        return effects

    def gap_effects(self, coefficients: Floats) -> Floats:
        effects = np.zeros(len(self.mean))
        effects[self._informative] = coefficients[-1 - len(self._informative) : -1]
        return effects

    def importances(self, coefficients: Floats) -> Floats:
        """The standard deviation of each contribution, signed by its trend if it is a number's."""
        d = len(self.mean)
        spread = coefficients[:d].copy()
        if self._knots:
            Z, above = (block[:20_000] for block in self._blocks)  # enough rows to tell
            contributions = Z * coefficients[:d] + above * coefficients[d : 2 * d]
            weights, knot_weights, _ = self.lines(coefficients)
            spread = np.copysign(contributions.std(axis=0), weights + knot_weights / 2)
        pairs = zip(self.level_effects(coefficients), self._levels, strict=True)
        for f, (effects, (_, shares)) in enumerate(pairs):
            if len(shares):
                spread[f] = np.sqrt(shares @ effects**2)
        return spread


def indicators(values: Floats, levels: int) -> tuple[Floats, Floats]:
    """A centred column for each level, and the share of the known values that each level has."""
    if not levels:
        return np.empty((0, 0)), np.empty(0)
    is_level: Bools = values[:, None] == np.arange(levels)
    shares = is_level.sum(axis=0) / max(is_level.sum(), 1)
    return (is_level - shares) * ~np.isnan(values)[:, None], shares
