"""A cohort is the labelled rows to train or evaluate on. Read one from a file or a frame."""

import hashlib
import io
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from medpredict.cohort.follow_up import FollowUp, competing_rows, read_follow_up
from medpredict.cohort.labels import (
    UNLABELLED,
    LabelCoding,
    label_columns,
    read_labels,
    unlabelled_errors,
)
from medpredict.cohort.patients import IdColumns, find_copies, id_columns
from medpredict.errors import InputError, Options, Problem, in_words, quoted
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.folds import group_duplicates, merge_groups
from medpredict.model.profile import rows_are_distinctive
from medpredict.stats.sample import Sample, representative_rows
from medpredict.tables.layout import KeyColumn, Layout, Wanted
from medpredict.tables.readers.formats import refuse_idle
from medpredict.tables.reading import GIVEN_LABELS, MemoryRows, PlainTable, Rows, Table
from medpredict.tables.sheet import LeftOut, factorise
from medpredict.tables.values import is_missing
from medpredict.task.columns import address, find_column
from medpredict.task.definition import Outcome, Task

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

    def open(
        self, wanted: Wanted, options: Options
    ) -> AbstractContextManager[PlainTable | MemoryRows]:
        sheet, encoding, labels = map(options.get, ("sheet", "encoding", "labels"))
        if not isinstance(self.content, bytes):
            refuse_idle("sheet", sheet)
            refuse_idle("encoding", encoding)
            return nullcontext(MemoryRows(wanted, self.content, labels))
        if labels is not None:
            raise InputError("A file's labels must be a column of it.")
        file = io.BytesIO(self.content)
        limits = self.limits or {}
        reading = {"sheet": sheet, "encoding": encoding, "cancelled": self.cancelled, **limits}
        if not wanted.task:
            return PlainTable(wanted, file, **reading)
        return Table(wanted.task, file, columns=wanted.chosen, set_aside=wanted.others, **reading)


@dataclass(frozen=True)
class Cohort:
    """The usable rows, with an account of the others and of how the data was read."""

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
    skipped_by_class: list[int]  # how many bad rows have each label
    stray_labels: int  # rows whose label is filled in, but means neither class
    blank_labels: int
    left_out: list[LeftOut]
    converted_units: dict[str, str]  # the file's unit, for each feature that was converted
    follow_up: FollowUp | None = None  # with it, `y` is the outcome at the horizon
    has_copies: bool = False  # whether equal rows were taken for one patient, whatever their ids

    def sample(self, risk: Floats, prevalence: float | None, in_points: bool = False) -> Sample:
        """These outcomes beside their risks, weighted for the prevalence and for censoring."""
        sample = Sample.of(risk, self.y, self.patients, prevalence, in_points)
        censoring = self.follow_up.censoring() if self.follow_up else None
        return sample.censored(censoring and censoring.by_risk(risk))

    @cached_property
    def sha256(self) -> str | None:
        content = self.data.content
        return hashlib.sha256(content).hexdigest() if isinstance(content, bytes) else None

    @property
    def rows_sha256(self) -> str:
        """A hash of the distinct rows, whatever their order and the kind of file."""
        _, first = np.unique(group_duplicates(self.X), return_index=True)
        distinct_rows = np.nan_to_num(self.X[first], nan=-1.0)
        return hashlib.sha256(distinct_rows.tobytes()).hexdigest()

    @cached_property
    def groups(self) -> Ints:
        """The rows that must share a fold: one patient's visits, and duplicates of one row."""
        if not rows_are_distinctive(self.X):
            return self.patients
        return merge_groups(group_duplicates(self.X), self.patients)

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

    def with_extra(self, name: str, cells: Cells) -> "Cohort":
        extras, headers = self.extras | {name: cells}, self.extra_headers | {name: name}
        return replace(self, extras=extras, extra_headers=headers)

    def skipping(self, errors: Mapping[int, str]) -> "Cohort":
        """Move these rows to `skipped`. `errors` says why each is bad, by its index."""
        if not errors:
            return self
        bad_rows = list(errors)
        good = self.where(np.delete(np.arange(len(self.y)), bad_rows))
        if not _has_both_classes(good.y):
            first = min(errors)
            raise InputError(
                f"Row {self.row_numbers[first]}: "
                + errors[first]
                + f" Without the {len(errors):,} such rows, only one class or none is left."
            )
        skipped = self.skipped | {int(self.row_numbers[at]): why for at, why in errors.items()}
        labels = self.y[bad_rows]
        by_class = np.bincount(labels[labels != UNLABELLED], minlength=2) + self.skipped_by_class
        return replace(
            good, skipped=dict(sorted(skipped.items())), skipped_by_class=by_class.tolist()
        )

    def below_diagnostic_levels(self, task: Task, sample: Sample) -> tuple["Cohort", Sample]:
        """The rows that the estimator decides. The others have the disease by definition."""
        rows = ~task.diagnosed(self.X)
        if not _has_both_classes(self.y[rows]):
            raise InputError("Below the diagnostic level, the rows do not hold both classes.")
        return (self, sample) if rows.all() else (self.where(rows), sample.where(rows))

    def population(self, prevalence: float | None) -> Floats:
        """Rows like an unselected population's: one for each patient, at this prevalence."""
        rows = np.flatnonzero(representative_rows(self.y, prevalence))
        if len(rows) == len(self.y) and np.bincount(self.patients).max() == 1:
            return self.X
        # Take a random visit of each patient, because first visits are unlike later ones.
        rows = np.random.default_rng(0).permutation(rows)
        _, first = np.unique(self.patients[rows], return_index=True)
        return self.X[rows[first]]

    def require_all_rows(self) -> None:
        if self.skipped:
            advice = (
                f"{len(self.skipped):,} of the rows cannot be used. Fix them, or skip them with"
            )
            rows = (Problem((), f"Row {n}: " + why, "bad_row") for n, why in self.skipped.items())
            raise InputError([Problem((), advice, "bad_rows", {"skip_bad_rows": True}), *rows])


def _has_both_classes(y: Ints) -> bool:
    return 0 in y and 1 in y


def read_cohort(
    outcome: Outcome,
    data: Any,
    options: Options | None = None,
    *,
    training: bool = False,
    extra_columns: Sequence[str] = (),
    key: KeyColumn | None = None,
) -> Cohort:
    """`data` is a file's path or its bytes, a frame, a list of dicts or a 2-D array.

    `options` are checked `CohortOptions`. A task's features are read, unless there is a `key`. The
    cells of that column are then among the `extras`, under its first name.
    """
    data, options = RawInput.of(data), options or {}
    task = outcome if isinstance(outcome, Task) and not key else None
    table, columns, rows = _read_table(outcome, task, data, options, training, extra_columns, key)
    layout, header = table.layout, table.layout.header

    y, coding, follow_up = _read_outcomes(outcome, header, columns, rows, options)
    errors = follow_up.errors() if follow_up else {}
    errors |= rows.errors
    label_cells = rows.cells[columns.labels[0]]
    without_label = np.flatnonzero(y == UNLABELLED).tolist()
    unlabelled = {at: label_cells[at] for at in without_label if at not in errors}
    errors |= unlabelled_errors(outcome, unlabelled, bool(follow_up))
    _require_both_classes(outcome, np.delete(y, list(errors)), follow_up)

    patient, patients = columns.ids.choose(header, rows.cells) or (None, np.arange(len(y)))
    extras = columns.extras.items()
    used = {*columns.labels, *columns.extras.values(), patient}
    blank_labels = sum(map(is_missing, unlabelled.values()))
    ignored = [address(header, column) for column in layout.other_columns if column not in used]
    names = task.names if task else ()
    units = {names[at]: each.unit for at, each in layout.placements.items() if each.unit}
    every_row = Cohort(
        X=rows.X,
        y=y,
        row_numbers=rows.numbers,
        patients=patients,
        extras={name: np.array(rows.cells[column], object) for name, column in extras},
        extra_headers={name: layout.title_of(column) or name for name, column in extras},
        data=data,
        coding=coding,
        patient_column=None if patient is None else address(header, patient),
        ignored_columns=ignored,
        skipped={},
        skipped_by_class=[0, 0],
        stray_labels=len(unlabelled) - blank_labels,
        blank_labels=blank_labels,
        left_out=table.left_out,
        converted_units=units,
        follow_up=follow_up,
    )
    cohort = every_row.skipping(errors)
    if errors:  # Renumber the patients, so that the bad rows have no effect on the folds.
        _, patients = factorise(cohort.patients.tolist())
    copies = find_copies(cohort.X, cohort.y)
    if copies is not None:
        patients = merge_groups(copies, patients)
    return replace(cohort, patients=patients, has_copies=copies is not None)


class _OtherColumns(NamedTuple):
    """The columns that are read beside the features."""

    labels: list[int]  # There are several if the header leaves it open. They must then agree.
    extras: dict[str, int]  # by the name under which each was asked for; the follow-up is one
    ids: IdColumns


def _read_table(
    outcome: Outcome,
    task: Task | None,
    data: RawInput,
    options: Options,
    training: bool,
    extra_columns: Sequence[str],
    key: KeyColumn | None,
) -> tuple[PlainTable | MemoryRows, _OtherColumns, Rows]:
    """Find the columns by the header, and read every row, good or bad."""
    label_name = options.get("label_column") if options.get("labels") is None else GIVEN_LABELS
    id_name, time_name = options.get("group_column"), options.get("time_column")
    set_aside = [name for name in (label_name, id_name, *extra_columns, time_name) if name]

    with data.open(Wanted(task, options.get("columns") or {}, set_aside, key), options) as table:
        layout = table.layout
        labels = label_columns(layout, outcome, label_name)
        extras = {name: _find_extra(task, layout, name) for name in extra_columns}
        time = {time_name: _find_extra(task, layout, time_name)} if time_name else {}
        if key:
            extras[key.names[0]] = key.find(layout.header)
        ids = id_columns(outcome, layout, id_name, labels)
        of_outcome, others = [*labels, *time.values()], [*extras.values(), *ids.columns]
        _refuse_second_use(layout.header, of_outcome, others)
        rows = table.read_all([*of_outcome, *others], training, data.cancelled)
    if len(rows.errors) == len(rows.numbers):
        raise InputError(f"No row can be used. Row {rows.numbers[0]}: {rows.errors[0]}")
    return table, _OtherColumns(labels, extras | time, ids), rows


def _find_extra(task: Task | None, layout: Layout, name: str) -> int:
    """A column by its header, or by the name of the feature that it holds."""
    match = task.name_table.find(name) if task else None
    placement = layout.placements.get(match.feature) if match else None
    return placement.column if placement else find_column(layout.header, name)


def _refuse_second_use(header: list[str], of_outcome: list[int], others: list[int]) -> None:
    """Subgroups or patients that the outcome defines would make any model look wrong."""
    for column in of_outcome:
        if [*of_outcome, *others].count(column) > 1:
            raise InputError(
                f"{quoted(address(header, column))} is part of the outcome, so it cannot be the "
                "risk, the patient's id, a subgroup or a score to compare with too."
            )


def _read_outcomes(
    outcome: Outcome, header: list[str], columns: _OtherColumns, rows: Rows, options: Options
) -> tuple[Ints, LabelCoding, FollowUp | None]:
    """Each row's class or `UNLABELLED`. With follow-up, a case has the event by the horizon."""
    labels = [(header[column], rows.cells[column]) for column in columns.labels]
    stated = options.get("negative_label") or [], options.get("positive_label") or []
    time_name = options.get("time_column")
    if not time_name:
        return *read_labels(outcome, labels, stated), None

    is_competing = competing_rows(*labels[0], options.get("competing_label") or [])
    is_other = (~is_competing).tolist()
    other_labels = [(name, list(compress(cells, is_other))) for name, cells in labels]
    y = np.zeros(len(is_competing), np.intp)
    y[~is_competing], coding = read_labels(outcome, other_labels, stated)

    times, had_event = rows.cells[columns.extras[time_name]], y == 1
    follow_up = read_follow_up(time_name, options["horizon"], times, had_event | is_competing)
    y[had_event & (follow_up.time > follow_up.horizon)] = 0
    return y, coding, follow_up


def _require_both_classes(outcome: Outcome, y: Ints, follow_up: FollowUp | None) -> None:
    for label, name in enumerate(map(in_words, outcome.labels)):
        if label not in y:
            when = follow_up.describe_horizon() if follow_up else ""
            raise InputError(f"No usable row is labelled {name}{when}: both classes are needed.")
