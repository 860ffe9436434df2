"""The one reader of files: any kind in, blocks of checked rows out, in bounded memory."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import IO, Any, Self, cast

import numpy as np

from medpredict.errors import InputError, LimitError
from medpredict.files import MAX_UNPACKED_BYTES
from medpredict.files.header import evidence
from medpredict.files.layout import Layout, find_layout, holds_measurements
from medpredict.files.plain import read_plain
from medpredict.files.readers import delimited
from medpredict.files.screening import RowScreen
from medpredict.files.source import Batch, PlainLines, RawRows, Row, column_of, read_head, rows_of
from medpredict.files.values import CellReader, is_missing
from medpredict.ml.arrays import Floats
from medpredict.task.columns import is_bookkeeping, match_columns
from medpredict.task.definition import Task
from medpredict.task.names import normalise_name

_ROWS_IN_A_SHEET = 1 << 20  # spreadsheets can export this many empty ones
_FAULTS_WORDED = 3  # in one row


@dataclass
class Block:
    row_numbers: Sequence[int]
    content: list[list[str]] | PlainLines
    X: Floats  # the rows that have no error, in order
    errors: dict[int, str] = field(default_factory=dict)  # by index in `rows`
    refused: dict[str, int] = field(default_factory=dict)  # how many values, by feature

    @cached_property
    def rows(self) -> list[list[str]]:
        """The cells of each row, which is as wide as the header."""
        if isinstance(self.content, PlainLines):
            return [cells for _, cells in rows_of(self.content)]
        return self.content

    def column(self, column: int) -> list[str]:
        if not isinstance(self.content, PlainLines):
            return [cells[column] for cells in self.content]
        _, text, separator = self.content
        return [line.split(separator, column + 1)[column] for line in text.split("\n")[:-1]]


class Table:
    def __init__(
        self,
        task: Task,
        file: IO[bytes] | RawRows,
        *,
        sheet: str | None = None,
        encoding: str | None = None,
        columns: Mapping[str, str | None] | None = None,
        set_aside: Sequence[str] = (),
        max_rows: int | None = None,
        max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
    ) -> None:
        """`columns` maps features to headers. `set_aside` names columns that have another use."""
        self.task, self._max_rows, self._chosen = task, max_rows, columns or {}
        layout_of = partial(find_layout, task, chosen=self._chosen, set_aside=set_aside)
        if not isinstance(file, RawRows):
            file = open_source(task, file, sheet, encoding, layout_of, max_unpacked_bytes)
        self.source = file
        self._batches = self._within_the_sheet(self.source.batches)
        try:
            self.layout: Layout = layout_of(self.source, read_head(self._batches))
        except BaseException:
            self.source.batches.close()
            raise
        self.left_out = self.source.left_out
        self.left_out += self.layout.left_out
        self._screen = RowScreen(task, self.layout, self.source)
        self._readers = [
            (f, source.column, CellReader(task.features[f], self.layout.marks, source))
            for f, source in enumerate(self.layout.sources)
            if source
        ]
        self._unjudged = self._unjudged_columns(set_aside)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.batches.close()

    def blocks(self, *, training: bool = False) -> Iterator[Block]:
        count = 0
        for batch in chain([self.layout.sample], self._batches):
            block = self._read_plain(batch, training) or self._read(rows_of(batch), training)
            count += len(block.row_numbers)
            if self._max_rows and max(count, len(self.left_out)) > self._max_rows:
                raise self._too_long()
            if block.row_numbers:
                yield block
        if not count:
            raise InputError("The file has a header but no rows.")

    def ids_of(self, block: Block) -> list[str] | None:
        column = self.layout.id_column
        return None if column is None else block.column(column)

    def _within_the_sheet(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Empty rows count towards no other limit, and must not go on for ever."""
        for batch in batches:
            first = batch.first_number if isinstance(batch, PlainLines) else batch[0][0]
            if self._max_rows and first > self._max_rows + _ROWS_IN_A_SHEET:
                raise self._too_long()
            yield batch

    def _too_long(self) -> LimitError:
        return LimitError(
            f"The file has more than {self._max_rows:,} rows. Split it, or use the `medpredict` "
            "command, which takes any number."
        )

    def _read_plain(self, batch: Batch, training: bool) -> Block | None:
        if not isinstance(batch, PlainLines) or self._unjudged or self.source.comment_mark:
            return None
        X = read_plain(self.task, self.layout, batch)
        if X is None:
            return None
        X = self.task.mark_missing(X)
        if self.task.faults(X, training=training).any() or np.isnan(X).all(axis=1).any():
            return None
        return Block(range(batch.first_number, batch.first_number + len(X)), batch, X)

    def _read(self, numbered: list[Row], training: bool) -> Block:
        numbered, errors = self._screen.screen(numbered)
        self._watch_unjudged_columns(numbered)
        numbers, rows = [number for number, _ in numbered], [cells for _, cells in numbered]
        X = np.full((len(rows), len(self.task.features)), np.nan)
        if not rows:
            return Block(numbers, rows, X)
        columns = list(zip(*rows, strict=True))
        for f, column, reader in self._readers:
            X[:, f] = reader.read(columns[column])

        X = self.task.mark_missing(X)
        faults = self.task.faults(X, training=training)
        faults[list(errors)] = False
        for index in np.flatnonzero(faults.any(axis=1)).tolist():
            errors[index] = self._describe(rows[index], X[index], faults[index])
        self._apply_formats(numbered)
        good = np.delete(X, list(errors), 0)
        return Block(numbers, rows, good, errors, self.task.count_faults(faults))

    def _describe(self, cells: list[str], values: Floats, faults: np.ndarray) -> str:
        if all(is_missing(cells[column]) for column in self.layout.feature_columns):
            return "The row holds no measurements."
        faulty = [(f, column, reader) for f, column, reader in self._readers if faults[f]]
        reasons = [reader.refusal(cells[c], values[f]) for f, c, reader in faulty[:_FAULTS_WORDED]]
        more = len(faulty) - len(reasons)
        return " ".join(reasons) + (f" And {more} more." if more else "")

    def _apply_formats(self, rows: list[Row]) -> None:
        """An id that a workbook stores as 7 and shows as 007 goes back as 007."""
        for number, cells in rows if self.source.shown else ():
            for column, text in self.source.shown.pop(number, {}).items():
                if column < len(cells) and column not in self.layout.feature_columns:
                    cells[column] = text

    def _unjudged_columns(self, set_aside: Sequence[str]) -> list[int]:
        """If a feature has no column: the unused columns that are empty in all the first rows."""
        layout = self.layout
        if all(layout.sources) or not layout.has_header:
            return []
        aside = set(map(normalise_name, set_aside))
        return [
            column
            for column, name in enumerate(layout.header)
            if column not in layout.feature_columns
            and not (is_bookkeeping(name) or normalise_name(name) in aside)
            and all(map(is_missing, column_of(layout.sample, column)))
        ]

    def _watch_unjudged_columns(self, rows: list[Row]) -> None:
        """Measurements further down such a column refuse the file, as they would at the top."""
        header = self.layout.header
        for column in self._unjudged:
            if holds_measurements(self.task, header[column], column_of(rows, column)):
                match_columns(self.task, header, column.__eq__, self._chosen)


def open_source(
    task: Task,
    file: IO[bytes],
    sheet: str | None,
    encoding: str | None,
    layout_of: Callable[[RawRows, list[Row]], object],
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
) -> RawRows:
    buffered = io.BufferedReader(cast(Any, file), delimited.PEEK)
    start = buffered.peek()[:4]
    if start == b"PK\x03\x04":
        from medpredict.files.readers.workbook import read_workbook

        return read_workbook(task, buffered.read(), sheet, layout_of, max_unpacked_bytes)
    if start == b"\xd0\xcf\x11\xe0":
        raise InputError("The file is an old .xls workbook, or has a password. Save it as .xlsx.")
    if start[:2] == b"\x1f\x8b":
        raise InputError("The file is compressed with gzip. Unpack it first.")
    return delimited.read_text(buffered, encoding, partial(evidence, task))
