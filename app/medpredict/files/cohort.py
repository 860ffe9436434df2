"""Labelled rows, ready to learn from or to be measured on."""

import hashlib
import io
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import IO, Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from medpredict.errors import InputError, Problem
from medpredict.files.labels import UNLABELLED, label_columns, read_labels
from medpredict.files.readers.memory import GIVEN_LABELS, read_memory
from medpredict.files.sheet import LeftOut, Sheets
from medpredict.files.table import Table
from medpredict.files.values import is_missing
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.folds import group_repeats, merge_groups
from medpredict.model.overlap import rows_are_distinctive
from medpredict.task.columns import address, find_column
from medpredict.task.definition import Task

Cells = NDArray[np.object_]


class ReadOptions(TypedDict, total=False):
    """How to read labelled rows."""

    labels: Any  # one for each row, if the rows have no column of them
    label_column: str | None
    positive_label: object
    sheet: str | None
    encoding: str | None
    columns: Mapping[str, str | None] | None


@dataclass(frozen=True)
class RawInput:
    """Rows as they were given: a file's bytes, or rows in memory. They can be read many times."""

    content: Any
    name: str | None = None  # of the file
    limits: Mapping[str, int] | None = None  # for a `Table`
    cancelled: threading.Event | None = None  # once it is set, reading stops

    @classmethod
    def of(cls, data: Any) -> "RawInput":
        if isinstance(data, str | os.PathLike):
            return cls(Path(data).read_bytes(), Path(data).name)
        return data if isinstance(data, cls) else cls(data)

    def open(self, task: Task, labels: Any = None) -> IO[bytes] | Sheets:
        if not isinstance(self.content, bytes):
            return read_memory(self.content, task.names, labels)
        if labels is not None:
            raise InputError("A file's labels must be a column of it.")
        return io.BytesIO(self.content)


@dataclass(frozen=True)
class Cohort:
    X: Floats
    y: Ints
    row_numbers: Ints
    ids: Cells | None  # of the patients, if a column has them
    extra: Cells | None  # the cells of the one other column that was asked for
    data: RawInput
    negative_label: str  # as the rows write it
    ignored_columns: list[str]
    skipped: dict[int, str]  # the bad rows, by their number
    left_out: list[LeftOut]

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
    def patients(self) -> Ints:
        """A number for each row's patient. A row with no id is a patient of its own."""
        if self.ids is None:
            return np.arange(len(self.y))
        numbers: dict[object, int] = {}
        keys = (at if is_missing(id) else id.strip() for at, id in enumerate(self.ids.tolist()))
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)

    @cached_property
    def groups(self) -> Ints:
        """The rows that must share a fold: one patient's visits, and copies of one row."""
        if not rows_are_distinctive(self.X):
            return self.patients
        return merge_groups(group_repeats(self.X), self.patients)

    def where(self, keep: Bools) -> "Cohort":
        columns = ("X", "y", "row_numbers", "ids", "extra")
        present = {name: getattr(self, name) for name in columns if getattr(self, name) is not None}
        return replace(self, **{name: values[keep] for name, values in present.items()})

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
    group_column: str | None = None,
    extra_column: str | None = None,
    **options: Unpack[ReadOptions],
) -> Cohort:
    """`data` is a file's path or its bytes, a frame, a list of dicts or a 2-D array."""
    if unknown := options.keys() - ReadOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    data, labels = RawInput.of(data), options.get("labels")
    label_column = options.get("label_column") if labels is None else GIVEN_LABELS
    with Table(
        task,
        data.open(task, labels),
        sheet=options.get("sheet"),
        encoding=options.get("encoding"),
        columns=options.get("columns"),
        set_aside=list(filter(None, (label_column, group_column, extra_column))),
        **data.limits or {},
    ) as table:
        layout, header = table.layout, table.layout.header
        labelled = label_columns(layout, task, label_column)
        id_column = find_column(header, group_column) if group_column else layout.id_column
        extra = _find_extra(table, extra_column) if extra_column else None
        wanted = [column for column in (*labelled, id_column, extra) if column is not None]
        X, numbers, cells, skipped = _read_rows(table, wanted, training, data.cancelled)

    positive = options.get("positive_label")
    named = [(header[column], cells[column]) for column in labelled]
    y = read_labels(task, named, None if positive is None else str(positive))
    for number in numbers[y == UNLABELLED].tolist():
        skipped[number] = f"The label is empty, or means neither {' nor '.join(task.labels)}."
    for label, name in enumerate(task.labels):
        if not (y == label).any():
            raise InputError(f"No usable row is labelled {name}: both classes are needed.")

    cohort = Cohort(
        X,
        y,
        numbers,
        ids=None if id_column is None else np.array(cells[id_column], object),
        extra=None if extra is None else np.array(cells[extra], object),
        data=data,
        negative_label=cells[labelled[0]][int((y == 0).argmax())].strip(),
        ignored_columns=[address(header, c) for c in layout.other_columns if c not in wanted],
        skipped=dict(sorted(skipped.items())),
        left_out=table.left_out,
    )
    return cohort.where(y != UNLABELLED)


def _find_extra(table: Table, name: str) -> int:
    """A column by its header, or by the name of the feature that it holds."""
    match = table.task.name_table.find(name)
    placement = table.layout.placements.get(match.feature) if match else None
    return placement.column if placement else find_column(table.layout.header, name)


def _read_rows(
    table: Table, columns: Sequence[int], training: bool, cancelled: threading.Event | None
) -> tuple[Floats, Ints, dict[int, list[str]], dict[int, str]]:
    """The good rows' values, their numbers and their cells in these columns; and the bad rows."""
    parts, numbers = [], list[int]()
    cells: dict[int, list[str]] = {column: [] for column in columns}
    skipped: dict[int, str] = {}
    for block in table.blocks(training=training, cancelled=cancelled):
        is_good = [True] * len(block.row_numbers)
        for index, error in block.errors.items():
            skipped[block.row_numbers[index]] = error
            is_good[index] = False
        parts.append(block.X)
        numbers += compress(block.row_numbers, is_good)
        for column, kept in cells.items():
            kept += compress(block.chunk.column(column), is_good)
    if not numbers:
        raise InputError(f"No row can be used. Row {min(skipped)}: {skipped[min(skipped)]}")
    return np.concatenate(parts), np.array(numbers), cells, skipped
