"""What a predictor answers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from medpredict.errors import InputError
from medpredict.ml.arrays import Bools, Floats
from medpredict.ml.estimator import Unit
from medpredict.task.definition import Task
from medpredict.task.warnings import Flagger, InputWarning, RowFlags


class Explanation(NamedTuple):
    """In each row, `base` plus the contributions equals the answer, in that row's `unit`."""

    features: tuple[str, ...]
    unit: list[Unit]  # [n]
    base: Floats  # [n]
    contributions: Floats  # [n, features]
    notes: dict[int, str]  # for the rows that a diagnostic level decided, not the estimator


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
        labels = self.task.labels
        rows = zip(self.positive.tolist(), self.probability.tolist(), self.row_flags, strict=True)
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
            names, units, bases, contributions, notes = self.explanation
            parts = zip(records, units, bases.tolist(), contributions.tolist(), strict=True)
            for record, unit, base, values in parts:
                by_name = dict(zip(names, values, strict=True))
                record["explanation"] = {"unit": unit, "base": base, "contributions": by_name}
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
