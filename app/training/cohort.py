"""Labelled rows, ready to learn from or to be measured on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from app.errors import InputError, Problem
from app.ml.arrays import Floats, Ints
from app.ml.folds import group_repeats
from app.tables.labels import UNLABELLED, label_columns, read_labels
from app.tables.table import Table
from app.tasks.task import Task


@dataclass(frozen=True)
class Cohort:
    X: Floats
    y: Ints
    skipped: dict[int, str]  # the bad rows, by their number in the file
    sha256: str

    @property
    def rows_sha256(self) -> str:
        """The same for the same distinct rows, in any order and any kind of file."""
        _, first = np.unique(group_repeats(self.X), return_index=True)
        return hashlib.sha256(np.nan_to_num(self.X[first], nan=-1.0).tobytes()).hexdigest()

    def require_all_rows(self) -> None:
        if self.skipped:
            advice = (
                f"{len(self.skipped):,} of the rows cannot be used. Correct them, or pass "
                "--skip-bad-rows to train without them."
            )
            lines = [advice, *(f"Row {row}: {error}" for row, error in self.skipped.items())]
            raise InputError(Problem((), line, "bad_row") for line in lines)


def read_cohort(
    task: Task,
    path: Path,
    *,
    training: bool,
    positive_label: str | None = None,
    label_column: str | None = None,
    sheet: str | None = None,
) -> Cohort:
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        with Table(task, file, sheet=sheet) as table:
            labels: dict[int, list[str]] = {
                c: [] for c in label_columns(table.layout, task, label_column)
            }
            skipped: dict[int, str] = {}
            parts, numbers = [], []
            for block in table.blocks(training=training):
                skipped |= {block.numbers[index]: error for index, error in block.errors.items()}
                good = [index for index in range(len(block.rows)) if index not in block.errors]
                parts.append(block.X)
                numbers += [block.numbers[index] for index in good]
                for column, cells in labels.items():
                    cells += [block.rows[index][column] for index in good]

    if not numbers:
        raise InputError(f"No row can be used. Row {min(skipped)}: {skipped[min(skipped)]}")
    named = [(table.layout.header[column], cells) for column, cells in labels.items()]
    y = read_labels(task, named, positive_label)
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
    return Cohort(X, y, dict(sorted(skipped.items())), sha256)
