"""Flags on an accepted row: the values that it lacks, and the reasons to doubt its answer."""

import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from medpredict.ml.arrays import Bools, Floats, as_index
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_MOST_REMEMBERED = 1024


@dataclass(frozen=True)
class InputWarning:
    """A reason to doubt an answer."""

    code: str
    feature: str
    message: str


@dataclass(frozen=True, eq=False)
class RowFlags:
    missing: tuple[str, ...]
    warnings: tuple[InputWarning, ...]

    def as_cells(self) -> list[str]:
        """The `missing` and `warnings` columns of a scored file."""
        return [" ".join(self.missing), " ".join(f"{w.code}:{w.feature}" for w in self.warnings)]


_NO_FLAGS = RowFlags((), ())


def diagnostic_note(feature: Feature) -> str:
    level = f"{feature.diagnostic_from:g} {feature.unit or ''}".strip()
    return (
        f"{feature.name} of {level} or more meets the diagnostic criterion, so the probability is "
        "1 by definition. The other measurements play no part."
    )


class Flagger:
    """Flags all rows at once. A flag is a column: one for each feature, then each warning."""

    def __init__(self, task: Task, training_ranges: Floats) -> None:
        self._task, self._names = task, task.names
        self._low, self._high = training_ranges.T[:, None].copy()
        pairs = [(f.at_least, f.name) for f in task.features if f.at_least]
        self._has_pairs = bool(pairs)
        self._lesser = as_index([task.names.index(name) for name, _ in pairs])
        self._greater = as_index([task.names.index(name) for _, name in pairs])
        self._informative = np.flatnonzero([f.missing_is_informative for f in task.features])
        self._worded: dict[bytes, RowFlags] = {}

        self.warnings = []
        for feature, (low, high) in zip(task.features, training_ranges.tolist(), strict=True):
            seen = "" if feature.levels else f" ({low:g} to {high:g})"
            message = (
                f"{feature.name} is outside the range of the rows that it was built with{seen}."
                if task.brings_model
                else f"{feature.name} is outside the range seen in training{seen}, "
                "so the model has learnt little of such values."
            )
            self.warnings.append(InputWarning("outside_training_range", feature.name, message))
        for lesser, greater in pairs:
            message = f"{greater} is below {lesser}: are they swapped?"
            self.warnings.append(InputWarning("inconsistent", greater, message))
        for feature in (task.features[index] for index in task.diagnostics):
            code = f"diagnostic_{feature.name}"
            self.warnings.append(InputWarning(code, feature.name, diagnostic_note(feature)))
        for name in (task.names[index] for index in self._informative):
            message = (
                f"{name} was not measured, and that has moved the risk: the model has learnt which "
                "patients lack it. If it is lacking for another reason, the risk is wrong."
            )
            self.warnings.append(InputWarning("informative_gap", name, message))

    def flag(self, X: Floats, out: Bools | None = None) -> Bools:
        """[n, width]: which values are missing, then which warnings apply."""
        groups = [np.isnan(X), (self._low > X) | (self._high < X)]
        if self._has_pairs:
            groups.append(X[:, self._greater] < X[:, self._lesser])
        if self._task.diagnostics:
            groups.append(self._task.at_diagnostic_levels(X))
        if len(self._informative):
            groups.append(groups[0][:, self._informative])
        return np.concatenate(groups, axis=1, out=out)

    @property
    def width(self) -> int:
        return len(self._names) + len(self.warnings)

    @cached_property
    def with_limits(self) -> "Flagger":
        """One with a further warning for each feature, for values that a file gave as a limit."""
        flagger = copy.copy(self)
        flagger._worded = {}
        message = "{} was given as a limit, and read as that number. Its true value is beyond it."
        limits = [InputWarning("at_limit", name, message.format(name)) for name in self._names]
        flagger.warnings = self.warnings + limits
        return flagger

    def by_row(self, flags: Bools) -> list[RowFlags]:
        """The flags in words. Rows with the same flags share one object."""
        rows, flagged = [_NO_FLAGS] * len(flags), np.logical_or.reduce(flags, axis=1).nonzero()[0]
        if not len(flagged):
            return rows
        if len(self._worded) > _MOST_REMEMBERED:
            self._worded = {}
        worded = self._worded
        keys = np.ascontiguousarray(flags[flagged]).view(f"V{flags.shape[1]}").ravel().tolist()
        for key in set(keys).difference(worded):
            missing = compress(self._names, key)
            warnings = compress(self.warnings, key[len(self._names) :])
            worded[key] = RowFlags(tuple(missing), tuple(warnings))
        for row, key in zip(flagged.tolist(), keys, strict=True):
            rows[row] = worded[key]
        return rows
