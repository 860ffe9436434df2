"""The one reader of files: any kind in, blocks of checked rows out, in bounded memory."""

import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple, Self, cast

import numpy as np

from medpredict.errors import InputError, LimitError
from medpredict.ml.arrays import Floats
from medpredict.schema.names import Match
from medpredict.schema.task import Task
from medpredict.tables import MAX_UNPACKED_BYTES, delimited
from medpredict.tables.header import is_comment, is_header
from medpredict.tables.layout import find_layout
from medpredict.tables.numbers import Column, is_number
from medpredict.tables.source import RawRows, Row, next_block

_ROWS_IN_A_SHEET = 1 << 20  # spreadsheets can export this many empty ones
_FAULTS_WORDED = 3  # in one row


class Block(NamedTuple):
    row_numbers: list[int]
    rows: list[list[str]]  # each as wide as the header
    errors: dict[int, str]  # by index in `rows`
    X: Floats  # the other rows, in order
    refused: dict[str, int]  # how many values, by feature


class Table:
    def __init__(
        self,
        task: Task,
        file: IO[bytes] | RawRows,
        *,
        sheet: str | None = None,
        max_rows: int | None = None,
        max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
    ) -> None:
        self.task, self._max_rows = task, max_rows
        self.source = (
            file if isinstance(file, RawRows) else _open(task, file, sheet, max_unpacked_bytes)
        )
        self._rows = islice(self.source.rows, max_rows and max_rows + _ROWS_IN_A_SHEET)
        try:
            self.layout = find_layout(task, next_block(self._rows))
        except BaseException:
            self.source.rows.close()
            raise
        self._readers = [Column(feature, self.layout.marks) for feature in task.features]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.rows.close()

    def blocks(self, *, training: bool = False) -> Iterator[Block]:
        count, source = 0, chain(self.layout.sample, self._rows)
        while taken := next_block(source, len(self.layout.header)):
            rows = [row for row in taken if row[1][0][:1] != "#" or not is_comment(row[1])]
            count += len(rows)
            if self._max_rows and count > self._max_rows:
                break
            if rows:
                yield self._check(rows, training)
        if self._max_rows and (count > self._max_rows or next(self.source.rows, None)):
            raise LimitError(
                f"The file has more than {self._max_rows:,} rows. Split it, or use "
                "`medpredict score`, which takes any number."
            )
        if not count:
            raise InputError("The file has a header but no rows.")

    def _check(self, numbered: list[Row], training: bool) -> Block:
        rows = [cells for _, cells in numbered]
        errors = self._fit(rows)
        columns = list(zip(*rows, strict=True))
        X = np.empty((len(rows), len(self._readers)))
        for f, (reader, column) in enumerate(zip(self._readers, self.layout.columns, strict=True)):
            X[:, f] = reader.read(columns[column])

        X = self.task.mark_missing(X)
        faults = self.task.faults(X, training=training)
        for index in np.flatnonzero(faults.any(axis=1)).tolist():
            self._check_not_another_header(numbered[index])
            if index not in errors:
                errors[index] = self._word(rows[index], X[index], faults[index].nonzero()[0])
        numbers, good = [number for number, _ in numbered], np.delete(X, list(errors), 0)
        return Block(numbers, rows, errors, good, self.task.count_faults(faults))

    def _check_not_another_header(self, row: Row) -> None:
        """In files joined end to end, the rows after a different header would be misread."""
        number, cells = row[0], row[1][: len(self.layout.header) + len(self.layout.columns)]
        if not any(map(is_number, cells)) and is_header(self.task, cells):
            found = [
                self.task.name_table.find(cells[c]) for c in self.layout.columns if c < len(cells)
            ]
            if found != list(map(Match, range(len(self.layout.columns)))):
                raise InputError(
                    f"Row {number} is a second header, with other columns. Split the file there."
                )

    def _fit(self, rows: list[list[str]]) -> dict[int, str]:
        """Make every row as wide as the header, losing no text. Return the unreadable ones."""
        width, errors = len(self.layout.header), {}
        for index, cells in [pair for pair in enumerate(rows) if len(pair[1]) != width]:
            if misfit := self.layout.misfit(cells):
                errors[index] = misfit
                cells = [*cells[: width - 1], self.source.separator.join(cells[width - 1 :])]
            rows[index] = (cells + [""] * width)[:width]
        return errors

    def _word(self, cells: list[str], values: Floats, faulty: np.ndarray) -> str:
        if not any(is_number(cells[column]) for column in self.layout.columns):
            return "The row holds no measurements. If it is a heading or a note, remove it."
        reasons = [
            self._readers[f].refusal(cells[self.layout.columns[f]], values[f])
            for f in faulty[:_FAULTS_WORDED].tolist()
        ]
        more = len(faulty) - len(reasons)
        return " ".join(reasons) + (f" And {more} more." if more else "")


def _open(task: Task, file: IO[bytes], sheet: str | None, max_unpacked_bytes: int) -> RawRows:
    buffered = io.BufferedReader(cast(Any, file), delimited.PEEK)
    start = buffered.peek()[:4]
    if start == b"PK\x03\x04":
        from medpredict.tables.xlsx import read_workbook

        return read_workbook(task, buffered.read(), sheet, max_unpacked_bytes)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError(
            "The file is an old .xls workbook, or has a password. Save it as plain .xlsx."
        )
    return delimited.read_text(task, buffered)
