"""Labelled rows, ready to learn from or to be measured on."""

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
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from medpredict.errors import InputError, Problem, quoted
from medpredict.files.follow_up import FollowUp, check_follow_up, competing_rows, read_follow_up
from medpredict.files.in_memory import GIVEN_LABELS, MemoryRows
from medpredict.files.labels import (
    UNLABELLED,
    LabelCoding,
    label_columns,
    read_labels,
    why_unlabelled,
)
from medpredict.files.layout import Layout
from medpredict.files.patients import choose_patient_column, may_be_a_patient, number_patients
from medpredict.files.sheet import LeftOut
from medpredict.files.table import Table
from medpredict.files.values import is_missing
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.folds import group_repeats, merge_groups
from medpredict.model.overlap import rows_are_distinctive
from medpredict.task.columns import address, find_column, same_name
from medpredict.task.definition import Task
from medpredict.validation.sample import Sample, representative_rows

Cells = NDArray[np.object_]


class ReadOptions(TypedDict, total=False):
    """How to read labelled rows."""

    labels: Any  # one for each row, if the rows have no column of them
    label_column: str | None
    positive_label: object  # a value, or a list of them
    negative_label: object
    group_column: str | None  # the patient's id; an empty name means that there is none
    time_column: str | None  # the length of follow-up; the label then says how that ended
    horizon: float | None
    competing_label: object
    sheet: str | None
    encoding: str | None
    columns: Mapping[str, str | None] | None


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


def read_cohort(
    task: Task,
    data: Any,
    *,
    training: bool,
    extra_columns: Sequence[str] = (),
    **options: Unpack[ReadOptions],
) -> Cohort:
    """`data` is a file's path or its bytes, a frame, a list of dicts or a 2-D array."""
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    data, labels = RawInput.of(data), options.get("labels")
    label_column = options.get("label_column") if labels is None else GIVEN_LABELS
    group_column = options.get("group_column")
    time_column, competing = options.get("time_column"), _as_words(options.get("competing_label"))
    check_follow_up(time_column, options.get("horizon"), competing)
    extra_columns = [*extra_columns, *filter(None, [time_column])]
    set_aside = list(filter(None, (label_column, group_column, *extra_columns)))
    with _open(task, data, set_aside, options) as table:
        layout, header = table.layout, table.layout.header
        labelled = label_columns(layout, task, label_column)
        extras = {name: _find_extra(task, layout, name) for name in extra_columns}
        ids = [find_column(header, group_column)] if group_column else []
        if group_column is None and task.group_column is not None:
            ids = [c for c in layout.other_columns if same_name(header[c], task.group_column)]
        is_stated = bool(ids)
        if group_column is None and task.group_column != "" and not is_stated:
            others = (column for column in layout.other_columns if column not in labelled)
            ids = [column for column in others if may_be_a_patient(header[column])]
        wanted = [*labelled, *extras.values(), *ids]
        X, numbers, cells, skipped = _read_rows(table, wanted, training, data.cancelled)

    stated = _as_words(options.get("negative_label")), _as_words(options.get("positive_label"))
    is_competing = competing_rows(header[labelled[0]], cells[labelled[0]], competing)
    y, plain = np.zeros(len(numbers), np.intp), (~is_competing).tolist()
    columns = [(header[c], list(compress(cells[c], plain))) for c in labelled]
    y[~is_competing], coding = read_labels(task, columns, stated)
    follow_up = None
    if time_column:
        times, horizon = cells[extras[time_column]], options.get("horizon") or 0
        follow_up = read_follow_up(time_column, horizon, times, is_competing | (y == 1))
        unread = numbers[np.isnan(follow_up.time)].tolist()
        why = f"{quoted(time_column)} must be a length of follow-up, from 0."
        X = X[~np.isin(numbers[~np.isin(numbers, list(skipped))], unread)]
        skipped = dict.fromkeys(unread, why) | skipped
        y[(y == 1) & (follow_up.time > horizon)] = 0
    is_good = ~np.isin(numbers, list(skipped))
    skipped_by_class = [int((y[~is_good] == label).sum()) for label in (0, 1)]
    unlabelled = {at: cells[labelled[0]][at] for at in np.flatnonzero(is_good & (y == UNLABELLED))}
    skipped |= {
        int(numbers[at]): why_unlabelled(task, cell, bool(follow_up))
        for at, cell in unlabelled.items()
    }
    keep = is_good & (y != UNLABELLED)
    for label, name in enumerate(task.labels):
        if not (y[keep] == label).any():
            when = follow_up.describe_horizon() if follow_up else ""
            raise InputError(f"No usable row is labelled {name}{when}: both classes are needed.")

    X = X if keep[is_good].all() else X[keep[is_good]]
    kept = {column: np.array(cells[column], object)[keep] for column in (*extras.values(), *ids)}
    patient = ids[0] if is_stated else choose_patient_column(header, {c: cells[c] for c in ids})
    used = {*labelled, *extras.values(), patient}
    return Cohort(
        X,
        y[keep],
        numbers[keep],
        number_patients(None if patient is None else kept[patient].tolist(), X, y[keep]),
        {name: kept[column] for name, column in extras.items()},
        {name: header[column].strip() or name for name, column in extras.items()},
        data,
        coding,
        patient_column=None if patient is None else address(header, patient),
        ignored_columns=[address(header, c) for c in layout.other_columns if c not in used],
        skipped=dict(sorted(skipped.items())),
        skipped_by_class=skipped_by_class,
        stray_labels=sum(not is_missing(cell) for cell in unlabelled.values()),
        blank_labels=sum(map(is_missing, unlabelled.values())),
        left_out=table.left_out if isinstance(table, Table) else [],
        follow_up=follow_up and follow_up.where(keep),
    )


def _open(
    task: Task, data: RawInput, set_aside: list[str], options: ReadOptions
) -> AbstractContextManager[Table | MemoryRows]:
    labels, columns = options.get("labels"), options.get("columns") or {}
    if not isinstance(data.content, bytes):
        return nullcontext(MemoryRows(task, data.content, labels, columns, set_aside))
    if labels is not None:
        raise InputError("A file's labels must be a column of it.")
    return Table(
        task,
        io.BytesIO(data.content),
        sheet=options.get("sheet"),
        encoding=options.get("encoding"),
        columns=columns,
        set_aside=set_aside,
        **data.limits or {},
    )


def _as_words(labels: object) -> list[str]:
    if labels is None:
        return []
    return list(map(str, labels)) if isinstance(labels, list | tuple | set) else [str(labels)]


def _find_extra(task: Task, layout: Layout, name: str) -> int:
    """A column by its header, or by the name of the feature that it holds."""
    match = task.name_table.find(name)
    placement = layout.placements.get(match.feature) if match else None
    return placement.column if placement else find_column(layout.header, name)


def _read_rows(
    table: Table | MemoryRows,
    columns: Sequence[int],
    training: bool,
    cancelled: threading.Event | None,
) -> tuple[Floats, Ints, dict[int, list[str]], dict[int, str]]:
    """The good rows' values; all rows' numbers and cells in these columns; and the bad rows."""
    parts, numbers = [], list[int]()
    cells: dict[int, list[str]] = {column: [] for column in columns}
    skipped: dict[int, str] = {}
    if isinstance(table, MemoryRows):
        X, skipped = table.read(training)
        parts, numbers = [X], list(range(len(X) + len(skipped)))
        cells = {column: table.cells(column) for column in columns}
    else:
        for block in table.blocks(training=training, cancelled=cancelled):
            skipped |= {block.row_numbers[index]: error for index, error in block.errors.items()}
            parts.append(block.X)
            numbers += block.row_numbers
            for column, kept in cells.items():
                kept += block.chunk.column(column)
    if len(skipped) == len(numbers):
        raise InputError(f"No row can be used. Row {min(skipped)}: {skipped[min(skipped)]}")
    return np.concatenate(parts), np.array(numbers), cells, skipped
