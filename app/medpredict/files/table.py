"""The whole pipe for a task: a file in, blocks of checked rows out, in bounded memory."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Self

import numpy as np

from medpredict.errors import InputError, LimitError
from medpredict.files import MAX_UNPACKED_BYTES
from medpredict.files.choice import Choice, too_many_rows
from medpredict.files.layout import Wanted
from medpredict.files.patients import names_a_patient
from medpredict.files.readers.formats import read_file
from medpredict.files.screening import RowScreen
from medpredict.files.sheet import Chunk, Row
from medpredict.files.values import RowParser, is_missing
from medpredict.ml.arrays import Bools, Floats, blocks
from medpredict.task.columns import same_name
from medpredict.task.definition import Task

_MOST_FAULTS_DESCRIBED = 3  # in one row
_VALUES_AT_ONCE = 1 << 17


@dataclass
class Block:
    chunk: Chunk  # each row is as wide as the header
    X: Floats  # the rows that have no error, in order
    errors: dict[int, str] = field(default_factory=dict)  # by the row's index in the chunk
    limits: Bools | None = None  # which values of X were written like `<0.5`, if any were

    @property
    def row_numbers(self) -> Sequence[int]:
        return self.chunk.row_numbers


class Table:
    def __init__(
        self,
        task: Task,
        file: IO[bytes],
        *,
        sheet: str | None = None,
        encoding: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        set_aside: Sequence[str] = (),
        max_rows: int | None = None,
        max_values: int | None = None,
        max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
        is_upload: bool = False,
    ) -> None:
        """`columns` maps features to headers. `set_aside` names columns that have another use."""
        sheets = read_file(file, sheet, encoding, max_unpacked_bytes, is_upload)
        wanted = Wanted(task, columns or {}, set_aside)
        self._choice = choice = Choice(sheets, wanted, max_rows)
        self.task, self._max_rows, self._max_values = task, max_rows, max_values
        self.refused = Counter[str]()  # how many values so far, by feature
        self.source, self.layout, self.left_out = choice.sheet, choice.layout, choice.left_out
        self.parser = RowParser(task, self.layout.placements, self.layout.marks)
        self._screen = RowScreen(task, wanted, choice)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._choice.close()

    def blocks(
        self, *, training: bool = False, cancelled: threading.Event | None = None
    ) -> Iterator[Block]:
        count = 0
        for chunk in self._chunks():
            if cancelled and cancelled.is_set():
                raise CancelledError
            block = self._read_quickly(chunk, training) or self._read_cells(chunk, training)
            count += len(block.row_numbers)
            if self._max_rows and max(count, len(self.left_out)) > self._max_rows:
                raise too_many_rows(self._max_rows)
            self._check_values(count)
            if block.row_numbers:
                yield block
        if not count:
            raise InputError("The file has a header but no rows.")

    def ids_of(self, block: Block) -> list[str] | None:
        column = self.layout.id_column
        return None if column is None else block.chunk.column(column)

    def patient_ids_of(self, block: Block) -> list[str] | None:
        return None if self.patient_column is None else block.chunk.column(self.patient_column)

    @cached_property
    def patient_column(self) -> int | None:
        """Beside a `patient_id`, a plain `id` is that of a row or a visit."""
        layout, stated = self.layout, self.task.group_column or ""
        columns = [c for c in layout.other_columns if same_name(layout.header[c], stated)]
        columns += [c for c in layout.id_columns if names_a_patient(layout.header[c])]
        return columns[0] if columns else layout.id_column

    @cached_property
    def numeric_features(self) -> dict[int, int]:
        """The features that are numbers, by their column."""
        features, placements = self.task.features, self.layout.placements.items()
        return {p.column: f for f, p in placements if not features[f].levels}

    def _chunks(self) -> Iterator[Chunk]:
        """A reader bounds a chunk's cells, but a task can have many more features than columns."""
        most_rows = _VALUES_AT_ONCE // len(self.task.features)
        for chunk in self._choice.chunks():
            if len(chunk.row_numbers) <= most_rows:
                yield chunk
            else:
                yield from (Chunk(chunk.rows[part]) for part in blocks(len(chunk.rows), most_rows))

    def _check_values(self, rows: int) -> None:
        features = len(self.task.features)
        if self._max_values and rows * features > self._max_values:
            raise LimitError(
                f"For a model of {features} features, a file can have at most "
                f"{self._max_values // features:,} rows. Split it, or use the `medpredict` "
                "command, which takes any number."
            )

    def _read_quickly(self, chunk: Chunk, training: bool) -> Block | None:
        """A chunk in which every row has valid numbers needs no screening."""
        if self._screen.watched_columns:
            return None
        X = self.parser.parse_chunk(chunk, len(self.layout.header))
        if X is None or np.isnan(X).all(axis=1).any():
            return None
        return None if self.task.faults(X, training=training).any() else Block(chunk, X)

    def _read_cells(self, chunk: Chunk, training: bool) -> Block:
        rows, errors = self._screen.screen(chunk.filled_rows())
        X = self.parser.parse([cells for _, cells in rows])
        faults = self.task.faults(X, training=training)
        faults[list(errors)] = False
        for index in np.flatnonzero(faults.any(axis=1)).tolist():
            errors[index] = self._describe(rows[index][1], X[index], faults[index])
        if self.source.shown:
            self._apply_formats(rows)
        good = np.delete(X, list(errors), 0)
        limits = self.parser.limits([row[1] for at, row in enumerate(rows) if at not in errors])
        self.refused.update(self.task.count_faults(faults))
        return Block(Chunk(rows), good, errors, limits)

    def _describe(self, cells: list[str], values: Floats, faults: Bools) -> str:
        if all(is_missing(cells[column]) for column in self.layout.feature_columns):
            return "The row holds no measurements."
        faulty = [index for index in self.layout.placements if faults[index]]
        reasons = [
            self.parser.refusal(f, cells, values[f]) for f in faulty[:_MOST_FAULTS_DESCRIBED]
        ]
        if not reasons:  # An equation needs a feature that has no column.
            return self.task.features[faults.argmax()].refusal(values[faults.argmax()])
        more = len(faulty) - len(reasons)
        return " ".join(reasons) + (f" And {more} more." if more else "")

    def _apply_formats(self, rows: list[Row]) -> None:
        """An id that a workbook stores as 7 and shows as 007 goes back as 007."""
        for number, cells in rows:
            for column, text in self.source.shown.pop(number, {}).items():
                if column < len(cells) and column not in self.layout.feature_columns:
                    cells[column] = text
