"""The scored file as Parquet: the input's columns with their types, then ours."""

import datetime
import math
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from medpredict.model.results import Predictions
from medpredict.tables.readers.parquet import ParquetSheet
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import Writer, scored_header
from medpredict.tables.sheet import TypedCell
from medpredict.tables.values import is_missing, is_number, ungrouped_number

_GROUP_BYTES = 16 << 20  # of rows that are held, to be written as one row group
_EXACT_IN_A_DOUBLE = 2**53
# A column's type, by the types of all its values. Any other mixture is text.
_TYPES: dict[frozenset[type], Any] = {
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
    frozenset({datetime.date}): pa.date32(),
    frozenset({datetime.datetime}): pa.timestamp("us"),
    frozenset({datetime.date, datetime.datetime}): pa.timestamp("us"),
    frozenset({datetime.time}): pa.time64("us"),
    frozenset({datetime.timedelta}): pa.duration("us"),
}


class ParquetWriter(Writer):
    """Parquet's own columns are copied. Others wait in a temporary file until types are known."""

    def __init__(self, table: Table, explain: bool, out: IO[bytes]) -> None:
        self._table, self._out = table, out
        self._names = _distinct(scored_header(table, explain))
        self._stack = ExitStack()
        self._file: Any = None
        self._group: list[pa.Table] = []
        self._group_bytes = 0
        self._spool = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._types: list[set[type]] = [set() for _ in table.layout.header]
        self._numeric_features = table.numeric_features
        if isinstance(table.source, ParquetSheet):
            table.source.keeps_rows = True

    def write(self, block: Block, predictions: Predictions) -> None:
        results, source = _results(block, predictions), self._table.source
        if isinstance(source, ParquetSheet):
            self._append(source.take(block.row_numbers).columns[: len(self._types)], results)
            return
        given = []
        for column, types in enumerate(self._types):
            cells = block.texts(column)
            values = self._values(column, cells)
            types.update(type(value) for value in values if value is not None)
            given.append((pa.array([cell or None for cell in cells], pa.string()), values))
        pickle.dump((given, results), self._spool)

    def finish(self) -> None:
        types = [_TYPES.get(frozenset(each)) for each in self._types]
        for given, results in self._spooled():
            pairs = zip(given, types, strict=True)
            self._append([_array(texts, values, kind) for (texts, values), kind in pairs], results)
        self._write_group()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            super().__exit__(error)

    def _values(self, column: int, cells: list[str]) -> list[Any]:
        """What each cell stands for. One that has no other type is its text."""
        if column not in self._numeric_features:
            return list(map(_stored, cells))
        numbers = self._table.parser.as_written(self._numeric_features[column], cells).tolist()
        return list(map(_measured, cells, numbers))

    def _spooled(self) -> Iterator[Any]:
        end = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end:
            yield pickle.load(self._spool)

    def _append(self, given: list[Any], results: list[Any]) -> None:
        self._group.append(pa.table([*given, *results], self._names))
        self._group_bytes += self._group[-1].nbytes
        if self._group_bytes >= _GROUP_BYTES:
            self._write_group()

    def _write_group(self) -> None:
        if not self._group:
            return
        rows = pa.concat_tables(self._group)
        self._group, self._group_bytes = [], 0
        if self._file is None:
            file = parquet.ParquetWriter(self._out, rows.schema, write_page_checksum=True)
            self._file = self._stack.enter_context(file)
        self._file.write_table(rows)


def _stored(cell: str) -> object:
    value = cell.value if isinstance(cell, TypedCell) else str(cell) or None
    is_too_long = isinstance(value, int) and abs(value) > _EXACT_IN_A_DOUBLE
    return str(cell) if is_too_long else value


def _measured(cell: str, number: float) -> object:
    """A numeric feature's cell, from which the parser read `number`."""
    if is_missing(cell):
        return None
    if isinstance(cell, TypedCell) or not is_number(cell) or math.isinf(number):
        return _stored(cell)
    return ungrouped_number(cell) if math.isnan(number) else number  # a missing code is kept


def _array(texts: pa.Array, values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind is None:
        return texts
    if pa.types.is_timestamp(kind):
        midnight = datetime.time()
        values = [
            datetime.datetime.combine(x, midnight) if type(x) is datetime.date else x
            for x in values
        ]
    return pa.array(values, kind)


def _results(block: Block, predictions: Predictions) -> list[pa.Array]:
    """Our columns. Those that hold an answer are null in a row that failed."""
    count = len(block.row_numbers)
    positions = None
    errors = pa.nulls(count, pa.string())
    if block.errors:
        failed = np.isin(np.arange(count), list(block.errors))
        positions = pa.array(np.cumsum(~failed) - 1, mask=failed)
        errors = pa.array(map(block.errors.get, range(count)), pa.string())

    def answers(values: Any, kind: pa.DataType) -> pa.Array:
        array = pa.array(values, kind)
        return array if positions is None else array.take(positions)

    cells = {flags: flags.as_cells() for flags in set(predictions.row_flags)}
    columns = [
        answers(pa.array(predictions.task.labels).take(predictions.positive * 1), pa.string()),
        answers(predictions.probability, pa.float64()),
        answers([cells[flags][0] for flags in predictions.row_flags], pa.string()),
        answers([cells[flags][1] for flags in predictions.row_flags], pa.string()),
        errors,
    ]
    if explained := predictions.explanation:
        columns += [answers(x, pa.float64()) for x in (explained.base, *explained.contributions.T)]
    version, threshold = predictions.model_version, float(predictions.threshold)
    return [*columns, pa.repeat(version, count), pa.repeat(threshold, count)]


def _distinct(names: Sequence[str]) -> list[str]:
    """Programs refuse a Parquet file in which two columns share a name, so repeats are numbered."""
    given, distinct = set(names), dict[str, None]()
    for name in names:
        candidate, number = name, 1
        while candidate in distinct or (number > 1 and candidate in given):
            number += 1
            candidate = f"{name}_{number}"
        distinct[candidate] = None
    return list(distinct)
