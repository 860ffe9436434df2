"""Labelled rows to learn from or to measure on, and how a file or a frame becomes them."""

import hashlib
import io
import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from medpredict.cohort.follow_up import FollowUp, competing_rows, read_follow_up
from medpredict.cohort.labels import (
    UNLABELLED,
    LabelCoding,
    label_columns,
    read_labels,
    why_unlabelled,
)
from medpredict.cohort.patients import choose_patient_column, may_be_a_patient, number_patients
from medpredict.errors import InputError, Options, Problem, in_words, quoted
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.folds import group_repeats, merge_groups
from medpredict.model.profile import rows_are_distinctive
from medpredict.stats.privacy import common_values
from medpredict.stats.sample import Sample, representative_rows
from medpredict.tables.layout import KeyColumn, Layout, Wanted
from medpredict.tables.readers.formats import refuse_idle
from medpredict.tables.reading import GIVEN_LABELS, MemoryRows, PlainTable, Table
from medpredict.tables.sheet import LeftOut
from medpredict.tables.values import is_missing
from medpredict.task.columns import address, find_column, same_name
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
        reading = {"sheet": sheet, "encoding": encoding, **(self.limits or {})}
        reading["cancelled"] = self.cancelled
        if not wanted.task:
            return PlainTable(wanted, file, **reading)
        return Table(wanted.task, file, columns=wanted.chosen, set_aside=wanted.others, **reading)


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
    converted_units: dict[str, str]  # the file's unit, for each feature whose own is another
    follow_up: FollowUp | None = None  # with it, `y` is the outcome by the horizon

    def sample(self, risk: Floats, prevalence: float | None, in_points: bool = False) -> Sample:
        sample = Sample.of(risk, self.y, self.patients, prevalence, in_points)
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

    def with_extra(self, name: str, cells: Cells) -> "Cohort":
        extras, headers = self.extras | {name: cells}, self.extra_headers | {name: name}
        return replace(self, extras=extras, extra_headers=headers)

    def skipping(self, errors: Mapping[int, str]) -> "Cohort":
        """With more bad rows. `errors` says why each is bad, by its index."""
        is_bad = np.isin(np.arange(len(self.y)), list(errors))
        if len(np.unique(self.y[~is_bad])) < 2:
            raise InputError(
                f"Row {self.row_numbers[min(errors)]}: "
                + errors[min(errors)]
                + f" Without the {len(errors):,} such rows, only one class or none is left."
            )
        skipped = self.skipped | {int(self.row_numbers[at]): why for at, why in errors.items()}
        by_class = np.bincount(self.y[is_bad], minlength=2) + self.skipped_by_class
        return replace(
            self.where(~is_bad),
            skipped=dict(sorted(skipped.items())),
            skipped_by_class=by_class.tolist(),
        )

    def below_diagnostic_levels(self, task: Task, sample: Sample) -> tuple["Cohort", Sample]:
        """The rows that the estimator decides. The others have the disease by definition."""
        rows = ~task.diagnosed(self.X)
        if len(np.unique(self.y[rows])) < 2:
            raise InputError("Below the diagnostic level, the rows do not hold both classes.")
        return (self, sample) if rows.all() else (self.where(rows), sample.where(rows))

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
            rows = (Problem((), f"Row {n}: " + why, "bad_row") for n, why in self.skipped.items())
            raise InputError([Problem((), advice, "bad_rows", {"skip_bad_rows": True}), *rows])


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
    label_column = options.get("label_column") if options.get("labels") is None else GIVEN_LABELS
    group_column, time_column = options.get("group_column"), options.get("time_column")
    time_only = {time_column} - {*extra_columns, *(key.names if key else ())}
    extra_columns = [*extra_columns, *filter(None, [time_column])]
    set_aside = list(filter(None, (label_column, group_column, *extra_columns)))

    with data.open(Wanted(task, options.get("columns") or {}, set_aside, key), options) as table:
        layout, header = table.layout, table.layout.header
        labelled = label_columns(layout, outcome, label_column)
        extras = {name: _find_extra(task, layout, name) for name in extra_columns}
        if key:
            extras[key.names[0]] = key.find(header)
        ids, is_stated = id_columns(outcome, layout, group_column, labelled)
        outcomes = [*labelled, *([extras[time_column]] if time_column else [])]
        others = [column for name, column in extras.items() if name not in time_only]
        _refuse_second_use(header, outcomes, [*others, *ids])
        rows = table.read_all([*labelled, *extras.values(), *ids], training, data.cancelled)
    if len(rows.errors) == len(rows.numbers):
        raise InputError(f"No row can be used. Row {rows.numbers[0]}: {rows.errors[0]}")

    label_cells = [(header[column], rows.cells[column]) for column in labelled]
    y, is_competing, coding = _read_outcomes(outcome, label_cells, options)
    errors, follow_up = rows.errors, None
    if time_column:
        times, has_ended = rows.cells[extras[time_column]], is_competing | (y == 1)
        follow_up = read_follow_up(time_column, options["horizon"], times, has_ended)
        errors = follow_up.errors() | errors
        y[(y == 1) & (follow_up.time > follow_up.horizon)] = 0

    # Every row stays to the end. One that cannot be used has one reason in `errors`.
    labels_of_bad_rows = y[list(errors)]
    without_label = np.setdiff1d(np.flatnonzero(y == UNLABELLED), list(errors)).tolist()
    unlabelled = {at: rows.cells[labelled[0]][at] for at in without_label}
    strays = Counter(unlabelled.values())
    common = {*common_values(strays)}
    reasons = {
        cell: why_unlabelled(outcome, cell, cell in common, bool(follow_up)) for cell in strays
    }
    errors = errors | {at: reasons[cell] for at, cell in unlabelled.items()}
    keep = np.ones(len(y), np.bool_)
    keep[list(errors)] = False
    _require_both_classes(outcome, y[keep], follow_up)

    X = rows.X[keep] if errors else rows.X
    kept = {
        column: np.array(rows.cells[column], object)[keep] for column in (*extras.values(), *ids)
    }
    id_cells = {column: rows.cells[column] for column in ids}
    patient = ids[0] if is_stated else choose_patient_column(header, id_cells)
    patient_ids = None if patient is None else kept[patient].tolist()
    used = {*labelled, *extras.values(), patient}
    blank_labels = sum(map(is_missing, unlabelled.values()))
    headers = {name: layout.title_of(column) or name for name, column in extras.items()}
    ignored = [address(header, column) for column in layout.other_columns if column not in used]
    skipped = {int(rows.numbers[at]): errors[at] for at in sorted(errors)}
    skipped_by_class = [int((labels_of_bad_rows == label).sum()) for label in (0, 1)]
    names = task.names if task else ()
    units = {names[at]: each.unit for at, each in layout.placements.items() if each.unit}
    return Cohort(
        X=X,
        y=y[keep],
        row_numbers=rows.numbers[keep],
        patients=number_patients(patient_ids, X, y[keep]),
        extras={name: kept[column] for name, column in extras.items()},
        extra_headers=headers,
        data=data,
        coding=coding,
        patient_column=None if patient is None else address(header, patient),
        ignored_columns=ignored,
        skipped=skipped,
        skipped_by_class=skipped_by_class,
        stray_labels=len(unlabelled) - blank_labels,
        blank_labels=blank_labels,
        left_out=table.left_out,
        converted_units=units,
        follow_up=follow_up and follow_up.where(keep),
    )


def _refuse_second_use(header: list[str], outcomes: list[int], others: list[int]) -> None:
    """Groups or patients that are made by the outcome would condemn any model."""
    for column in outcomes:
        if [*outcomes, *others].count(column) > 1:
            raise InputError(
                f"{quoted(address(header, column))} is part of the outcome, so it cannot be the "
                "risk, the patient's id, a subgroup or a score to compare with too."
            )


def _read_outcomes(
    outcome: Outcome, columns: list[tuple[str, list[str]]], options: Options
) -> tuple[Ints, Bools, LabelCoding]:
    """Each row's label, whether it is a competing event's, and how the labels are written."""
    is_competing = competing_rows(*columns[0], options.get("competing_label") or [])
    is_plain = (~is_competing).tolist()
    plain_columns = [(name, list(compress(cells, is_plain))) for name, cells in columns]
    stated = options.get("negative_label") or [], options.get("positive_label") or []
    y = np.zeros(len(is_plain), np.intp)
    y[~is_competing], coding = read_labels(outcome, plain_columns, stated)
    return y, is_competing, coding


def _require_both_classes(outcome: Outcome, y: Ints, follow_up: FollowUp | None) -> None:
    for label, name in enumerate(map(in_words, outcome.labels)):
        if not (y == label).any():
            when = follow_up.describe_horizon() if follow_up else ""
            raise InputError(f"No usable row is labelled {name}{when}: both classes are needed.")


def id_columns(
    outcome: Outcome, layout: Layout, name: str | None, labelled: list[int]
) -> tuple[list[int], bool]:
    """The columns that may be the patient's id, and whether the user or the task has said so."""
    header = layout.header
    if name:
        return [find_column(header, name)], True
    if name == "" or outcome.group_column == "":
        return [], False
    if own := [c for c in layout.other_columns if same_name(header[c], outcome.group_column or "")]:
        return own, True
    others = (column for column in layout.other_columns if column not in labelled)
    return [column for column in others if may_be_a_patient(header[column])], False


def _find_extra(task: Task | None, layout: Layout, name: str) -> int:
    """A column by its header, or by the name of the feature that it holds."""
    match = task.name_table.find(name) if task else None
    placement = layout.placements.get(match.feature) if match else None
    return placement.column if placement else find_column(layout.header, name)
