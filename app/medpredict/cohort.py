"""Labelled rows, ready to learn from or to be measured on."""

import hashlib
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, TypedDict, Unpack

import numpy as np

from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.ml.folds import group_repeats
from medpredict.schema.task import Task
from medpredict.tables.labels import UNLABELLED, label_columns, read_labels
from medpredict.tables.memory import read_memory
from medpredict.tables.source import RawRows
from medpredict.tables.table import Table


@dataclass(frozen=True)
class Cohort:
    X: Floats
    y: Ints
    skipped: dict[int, str]  # the bad rows, by their number in the file
    name: str | None  # of the file, if the rows came from one
    sha256: str | None

    @property
    def rows_sha256(self) -> str:
        """The same for the same distinct rows, in any order and any kind of file."""
        _, first = np.unique(group_repeats(self.X), return_index=True)
        return hashlib.sha256(np.nan_to_num(self.X[first], nan=-1.0).tobytes()).hexdigest()

    def where(self, keep: Bools) -> "Cohort":
        return replace(self, X=self.X[keep], y=self.y[keep])

    def require_all_rows(self) -> None:
        if self.skipped:
            advice = (
                f"{len(self.skipped):,} of the rows cannot be used. Correct them, or skip them with"
            )
            rows = (
                Problem((), f"Row {n}: {error}", "bad_row") for n, error in self.skipped.items()
            )
            raise InputError([Problem((), advice, "bad_rows", {"skip_bad_rows": True}), *rows])


class ReadOptions(TypedDict, total=False):
    """How to read labelled rows."""

    labels: Any  # one for each row, if the rows have no column of them
    label_column: str | None
    positive_label: object
    sheet: str | None
    encoding: str | None
    columns: Mapping[str, str | None] | None


def read_cohort(task: Task, data: Any, *, training: bool, **options: Unpack[ReadOptions]) -> Cohort:
    """`data` is a file's path or its bytes, a frame, a list of dicts or a 2-D array."""
    label_column, positive_label = options.get("label_column"), options.get("positive_label")
    name = sha256 = None
    if isinstance(data, str | os.PathLike):
        name, data = Path(data).name, Path(data).read_bytes()
    if isinstance(data, bytes):
        sha256 = hashlib.sha256(data).hexdigest()
        source: IO[bytes] | RawRows = io.BytesIO(data)
    else:
        source = read_memory(data, task.names, options.get("labels"))
    with Table(
        task,
        source,
        sheet=options.get("sheet"),
        encoding=options.get("encoding"),
        columns=options.get("columns"),
        set_aside=[label_column] if label_column else [],
    ) as table:
        labels: dict[int, list[str]] = {
            c: [] for c in label_columns(table.layout, task, label_column)
        }
        skipped: dict[int, str] = {}
        parts, numbers = [], []
        for block in table.blocks(training=training):
            skipped |= {block.row_numbers[index]: error for index, error in block.errors.items()}
            good = [index for index in range(len(block.rows)) if index not in block.errors]
            parts.append(block.X)
            numbers += [block.row_numbers[index] for index in good]
            for column, cells in labels.items():
                cells += [block.rows[index][column] for index in good]

    if not numbers:
        raise InputError(f"No row can be used. Row {min(skipped)}: {skipped[min(skipped)]}")
    named = [(table.layout.header[column], cells) for column, cells in labels.items()]
    y = read_labels(task, named, None if positive_label is None else str(positive_label))
    for index in np.flatnonzero(y == UNLABELLED):
        skipped[numbers[index]] = (
            f"The label is empty, or means neither {' nor '.join(task.labels)}."
        )
    X, y = np.concatenate(parts)[y != UNLABELLED], y[y != UNLABELLED]
    for label in (0, 1):
        if not (y == label).any():
            raise InputError(
                f"No usable row is labelled {task.labels[label]}: both classes are needed."
            )
    return Cohort(X, y, dict(sorted(skipped.items())), name, sha256)
