"""What a predictor answers: each row's risk and flags, and on request its explanation.

The flags are the values that an accepted row lacks, and the reasons to doubt its answer.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from medpredict.errors import InputError
from medpredict.ml.arrays import Bools, Floats, as_index
from medpredict.ml.estimator import Unit
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_MOST_FLAG_PATTERNS = 1024  # that a flagger keeps in words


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


def _possible_warnings(task: Task, training_ranges: Floats) -> Iterator[InputWarning]:
    """In the order of `Flagger.flag`'s columns."""
    for feature, (low, high) in zip(task.features, training_ranges.tolist(), strict=True):
        span = f"{low:g} to {high:g} {feature.unit or ''}".rstrip()
        seen = "" if feature.levels else f" (about {span})"
        if task.is_imported:
            where = f"of the rows that it was built with{seen}"
        else:
            where = f"seen in training{seen}, so the model has learnt little of such values"
        message = f"{feature.name} is outside the range {where}."
        yield InputWarning("outside_training_range", feature.name, message)
    for feature in task.features:
        if feature.at_least:
            message = f"{feature.name} is below {task.titles[feature.at_least]}: are they swapped?"
            yield InputWarning("inconsistent", feature.name, message)
    for feature in task.features:
        if feature.diagnostic_from is not None:
            yield InputWarning(f"diagnostic_{feature.name}", feature.name, diagnostic_note(feature))
    for feature in task.features:
        if feature.missing_is_informative:
            message = (
                f"{feature.name} was not measured, and that has moved the risk: the model has "
                "learnt which patients lack it. If it is missing for another reason, the risk is "
                "wrong."
            )
            yield InputWarning("informative_gap", feature.name, message)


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
        self.warnings = list(_possible_warnings(task, training_ranges))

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
        rows = [_NO_FLAGS] * len(flags)
        if not np.count_nonzero(flags):
            return rows
        if len(self._worded) > _MOST_FLAG_PATTERNS:
            self._worded = {}
        worded = self._worded
        flagged = np.logical_or.reduce(flags, axis=1).nonzero()[0]
        patterns = np.ascontiguousarray(flags[flagged])
        keys = patterns.view(f"V{flags.shape[1]}").ravel().tolist()  # each row's flags as bytes
        for row, key in zip(flagged.tolist(), keys, strict=True):
            if key not in worded:
                missing = compress(self._names, key)
                warnings = compress(self.warnings, key[len(self._names) :])
                worded[key] = RowFlags(tuple(missing), tuple(warnings))
            rows[row] = worded[key]
        return rows


class Explanation(NamedTuple):
    """In each row, `base` plus the contributions equals the answer, in that row's `unit`."""

    features: tuple[str, ...]
    unit: list[Unit]  # [n]
    base: Floats  # [n]
    contributions: Floats  # [n, features]
    notes: dict[int, str]  # for the rows that a diagnostic level decided, not the estimator
    reference: dict[str, float | str | None] | None = None  # whose answer `base` is, if anyone's


@dataclass(eq=False)
class Predictions:
    """The answers for some rows, in their order."""

    task: Task = field(repr=False)
    X: Floats = field(repr=False)  # the rows, as the estimator saw them
    model_version: str
    threshold: float
    probability: Floats
    positive: Bools = field(repr=False)
    flags: Bools = field(repr=False)  # as `flagger` lays them out
    flagger: Flagger = field(repr=False)
    explanation: Explanation | None = field(default=None, repr=False)
    errors: dict[int, str] = field(default_factory=dict)  # by row; only with `partial`
    is_threshold_given: bool = field(default=False, repr=False)  # by the caller

    def with_limits(self, limits: Bools | None) -> "Predictions":
        """With the warning `at_limit` for these values, [n, d]."""
        if limits is None:
            return self
        flags = np.concatenate([self.flags, limits], axis=1)
        return replace(self, flags=flags, flagger=self.flagger.with_limits)

    def with_errors(self, errors: dict[int, str]) -> "Predictions":
        """With these bad rows put back in their places. Their numbers are NaN."""
        is_good = np.ones(len(self) + len(errors), np.bool_)
        is_good[list(errors)] = False

        def spread(values: Any, blank: object) -> Any:
            full = np.full((len(is_good), *values.shape[1:]), blank, values.dtype)
            full[is_good] = values
            return full

        if explanation := self.explanation:
            places = np.flatnonzero(is_good).tolist()
            explanation = explanation._replace(
                unit=spread(np.array(explanation.unit, object), None).tolist(),
                base=spread(explanation.base, np.nan),
                contributions=spread(explanation.contributions, np.nan),
                notes={places[row]: note for row, note in explanation.notes.items()},
            )
        return replace(
            self,
            X=spread(self.X, np.nan),
            probability=spread(self.probability, np.nan),
            positive=spread(self.positive, False),
            flags=spread(self.flags, False),
            explanation=explanation,
            errors=errors,
        )

    def __len__(self) -> int:
        return len(self.probability)

    @property
    def prediction(self) -> NDArray[np.str_]:
        """The label of each row, which is empty if the row has an error."""
        labels = np.array(self.task.labels).take(self.positive)
        labels[list(self.errors)] = ""
        return labels

    @property
    def missing(self) -> list[list[str]]:
        """For each row, the features that were not measured."""
        return [list(row.missing) for row in self.row_flags]

    @property
    def warnings(self) -> list[list[InputWarning]]:
        """For each row, the reasons to doubt its answer."""
        return [list(row.warnings) for row in self.row_flags]

    @property
    def warning_flags(self) -> Bools:
        """Which of the flagger's warnings apply to each row."""
        return self.flags[:, len(self.task.names) :]

    @cached_property
    def row_flags(self) -> list[RowFlags]:
        return self.flagger.by_row(self.flags)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """Each row's answer as a dict, with the keys that it has in JSON."""
        labels, row_flags = self.task.labels, self.flagger.by_row(self.flags)
        rows = zip(self.positive.tolist(), self.probability.tolist(), row_flags, strict=True)
        records: list[dict[str, Any]] = [
            {
                "prediction": labels[positive],
                "probability": probability,
                "missing": flags.missing,
                "warnings": flags.warnings,
            }
            for positive, probability, flags in rows
        ]
        if self.explanation:
            names, units, bases, contributions, notes, reference = self.explanation
            parts = zip(records, units, bases.tolist(), contributions.tolist(), strict=True)
            for record, unit, base, values in parts:
                by_name = dict(zip(names, values, strict=True))
                record["explanation"] = {"unit": unit, "base": base, "contributions": by_name}
                if reference:
                    record["explanation"]["reference"] = reference
            for row, note in notes.items():
                records[row]["explanation"]["note"] = note
        for row, error in self.errors.items():
            records[row] = {"error": error}
        return records


class RowError(InputError):
    """Rows hold values that the task refuses. Each problem is located by (row, feature)."""

    counts: dict[str, int]  # of the refused values, by feature

    @classmethod
    def of(cls, task: Task, X: Floats, faults: Bools) -> "RowError":
        problems = task.problems(X, faults)
        error = cls(p._replace(msg=f"Row {p.loc[0]}: {p.msg}") for p in problems)
        error.counts = task.count_faults(faults)
        return error
