"""Labelled rows, ready to learn from or to be measured on."""

import hashlib
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medpredict.cohort.follow_up import FollowUp
from medpredict.cohort.labels import LabelCoding
from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.folds import group_repeats, merge_groups
from medpredict.model.profile import rows_are_distinctive
from medpredict.stats.sample import Sample, representative_rows
from medpredict.tables.sheet import LeftOut

Cells = NDArray[np.object_]


@dataclass(frozen=True)
class RawInput:
    """Rows as they were given: a file's bytes, or rows in memory. They can be read many times."""

    content: Any
    name: str | None = None  # of the file
    limits: Mapping[str, Any] | None = None  # for a `Table`
    cancelled: threading.Event | None = None  # once it is set, reading stops
    path: str | None = None  # as it was given, if the file is on this machine

    @classmethod
    def of(cls, data: Any) -> "RawInput":
        if isinstance(data, str | os.PathLike):
            return cls(Path(data).read_bytes(), Path(data).name, path=os.fspath(data))
        return data if isinstance(data, cls) else cls(data)


@dataclass(frozen=True)
class Cohort:
    X: Floats
    y: Ints
    row_numbers: Ints
    patients: Ints  # a number for each row's patient
    extras: dict[str, Cells]  # the cells of the other columns that were asked for
    extra_headers: dict[str, str]  # what the file calls those columns
    data: RawInput
    coding: LabelCoding
    patient_column: str | None
    ignored_columns: list[str]
    skipped: dict[int, str]  # why each bad row cannot be used, by its number
    skipped_by_class: list[int]  # of those whose label is known
    stray_labels: int  # rows whose label is filled in, but means neither class
    blank_labels: int
    left_out: list[LeftOut]
    follow_up: FollowUp | None = None  # with it, `y` is the outcome by the horizon

    def sample(self, risk: Floats, prevalence: float | None, in_points: bool = False) -> Sample:
        sample = Sample.of(risk, self.y, self.patients, prevalence, in_points)
        if self.follow_up and prevalence is not None:
            raise InputError("Follow-up is for a whole cohort, so it cannot go with a prevalence.")
        censoring = self.follow_up.censoring() if self.follow_up else None
        return sample.censored(censoring and censoring.by_risk(risk))

    @property
    def sha256(self) -> str | None:
        content = self.data.content
        return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else None

    @property
    def rows_sha256(self) -> str:
        """A hash of the distinct rows, whatever their order and the kind of file."""
        _, first = np.unique(group_repeats(self.X), return_index=True)
        return hashlib.sha256(np.nan_to_num(self.X[first], nan=-1.0).tobytes()).hexdigest()

    @cached_property
    def groups(self) -> Ints:
        """The rows that must share a fold: one patient's visits, and copies of one row."""
        if not rows_are_distinctive(self.X):
            return self.patients
        return merge_groups(group_repeats(self.X), self.patients)

    def where(self, keep: Bools | Ints) -> "Cohort":
        return replace(
            self,
            X=self.X[keep],
            y=self.y[keep],
            row_numbers=self.row_numbers[keep],
            patients=self.patients[keep],
            extras={name: cells[keep] for name, cells in self.extras.items()},
            follow_up=self.follow_up and self.follow_up.where(keep),
        )

    def skipping(self, errors: Mapping[int, str]) -> "Cohort":
        """With more bad rows. `errors` says why each is bad, by its index."""
        is_bad = np.isin(np.arange(len(self.y)), list(errors))
        if len(np.unique(self.y[~is_bad])) < 2:
            raise InputError(
                f"The usable rows do not hold both classes. Row {self.row_numbers[min(errors)]}: "
                f"{errors[min(errors)]}"
            )
        skipped = self.skipped | {int(self.row_numbers[at]): why for at, why in errors.items()}
        by_class = np.bincount(self.y[is_bad], minlength=2) + self.skipped_by_class
        return replace(
            self.where(~is_bad),
            skipped=dict(sorted(skipped.items())),
            skipped_by_class=by_class.tolist(),
        )

    def population(self, prevalence: float | None) -> Floats:
        """Rows like an unselected population's: one for each patient, at this prevalence."""
        rows = np.flatnonzero(representative_rows(self.y, prevalence))
        rows = np.random.default_rng(0).permutation(rows)  # First visits are unlike later ones.
        _, first = np.unique(self.patients[rows], return_index=True)
        return self.X if len(first) == len(self.X) else self.X[rows[first]]

    def require_all_rows(self) -> None:
        if self.skipped:
            advice = (
                f"{len(self.skipped):,} of the rows cannot be used. Mend them, or skip them with"
            )
            rows = (Problem((), f"Row {n}: {why}", "bad_row") for n, why in self.skipped.items())
            raise InputError([Problem((), advice, "bad_rows", {"skip_bad_rows": True}), *rows])
