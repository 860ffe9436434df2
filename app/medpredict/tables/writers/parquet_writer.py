"""The scored file as Parquet: the input's columns with their types, then ours."""

import datetime
import pickle
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from types import NoneType
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from medpredict.ml.arrays import Floats, Ints
from medpredict.model.results import Predictions
from medpredict.tables.readers.parquet import ParquetChunk
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import Writer, scored_header, typed_cells
from medpredict.tables.sheet import as_text, factorise
from medpredict.tables.values import is_missing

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
    """Columns that came from Parquet are copied, with their exact types.

    A column from another format has a type only if all its cells agree. So its blocks wait in a
    temporary file, both as values and as text, until the last has been seen.
    """

    def __init__(self, table: Table, explain: bool, out: IO[bytes]) -> None:
        self._table, self._out = table, out
        self._names = _distinct(scored_header(table, explain))
        self._stack = ExitStack()
        self._file: Any = None  # opened with the first rows, which give its schema
        self._group: list[pa.Table] = []
        self._group_bytes = 0
        self._spool = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._types: list[set[type]] = [set() for _ in table.layout.header]

    def write(self, block: Block, predictions: Predictions) -> None:
        results = _results(block, predictions)
        if isinstance(block.chunk, ParquetChunk):
            self._append(_copied(block.chunk.arrays[: len(self._types)], block.rows), results)
            return
        inputs = []
        for column, types in enumerate(self._types):
            texts = [as_text(cell) or None for cell in block.stored(column)]
            is_feature = column in self._table.numeric_features
            values = [_value(cell, is_feature) for cell in typed_cells(self._table, block, column)]
            types.update(map(type, values))
            inputs.append((pa.array(texts, pa.string()), values))
        pickle.dump((inputs, results), self._spool)

    def finish(self) -> None:
        types = [_TYPES.get(frozenset(found - {NoneType})) for found in self._types]
        end = self._spool.tell()
        self._spool.seek(0)
        while self._spool.tell() < end:
            inputs, results = pickle.load(self._spool)
            self._append(list(map(_array, inputs, types)), results)
        self._write_group()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            super().__exit__(error)

    def _append(self, inputs: list[Any], results: list[Any]) -> None:
        self._group.append(pa.table(inputs + results, self._names))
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


def _copied(arrays: list[pa.Array], rows: Ints) -> list[Any]:
    """These rows of each array, as runs of adjacent rows. Not every type supports `take`."""
    starts = np.flatnonzero(np.diff(rows) > 1) + 1
    runs = np.split(rows, starts)
    copies = []
    for array in arrays:
        slices = [array.slice(run[0], len(run)) for run in runs]
        copies.append(pa.chunked_array(slices))
    return copies


def _value(cell: object, is_feature: bool) -> object:
    """The cell as a column with a type would hold it, with None for a missing value."""
    if isinstance(cell, str):
        is_null = is_missing(cell) if is_feature else not cell  # NA does not make a feature text.
        return None if is_null else cell
    if isinstance(cell, int) and abs(cell) > _EXACT_IN_A_DOUBLE:
        return str(cell)  # Its column may turn out to be one of doubles.
    return None if cell != cell else cell  # NaN


def _array(column: tuple[pa.Array, list[Any]], kind: pa.DataType | None) -> pa.Array:
    texts, values = column
    if kind is None:
        return texts
    if pa.types.is_timestamp(kind):
        for at, value in enumerate(values):
            if type(value) is datetime.date:
                values[at] = datetime.datetime.combine(value, datetime.time())
    return pa.array(values, kind)


def _results(block: Block, predictions: Predictions) -> list[pa.Array]:
    """The columns that scoring adds. Those that hold an answer are null in a row that failed."""
    count = len(block.rows)
    flags, which = factorise(predictions.row_flags)
    cells = [each.as_cells() for each in flags]
    answers = [
        _texts(predictions.task.labels, predictions.positive.astype(int)),
        _numbers(predictions.probability),
        _texts([missing for missing, _ in cells], which),
        _texts([warnings for _, warnings in cells], which),
    ]
    if explanation := predictions.explanation:
        answers += map(_numbers, (explanation.base, *explanation.contributions.T))
    errors = pa.nulls(count, pa.string())
    if block.errors:
        errors = pa.array(map(block.errors.get, range(count)), pa.string())
        failed = np.isin(np.arange(count), list(block.errors))
        positions = pa.array(np.cumsum(~failed) - 1, mask=failed)
        answers = [answer.take(positions) for answer in answers]
    version = _texts([predictions.model_version], np.zeros(count, np.intp))
    threshold = _numbers(np.full(count, predictions.threshold))
    return [*answers[:4], errors, *answers[4:], version, threshold]


# `pa.array` and `take` cause slow imports, of pandas among others. So that a Parquet file with no
# bad row needs neither, these two functions build their arrays from buffers.


def _numbers(values: Floats) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values, np.float64))]
    return pa.Array.from_buffers(pa.float64(), len(values), buffers)


def _texts(texts: Sequence[str], which: Ints) -> pa.Array:
    """An array in which row `i` holds `texts[which[i]]`."""
    encoded = [text.encode() for text in texts]
    sizes = np.array([len(text) for text in encoded])
    offsets = np.append(0, sizes[which].cumsum()).astype(np.int32)
    padded = np.array(encoded, np.bytes_)[which].view(np.uint8)  # Zeros fill the shorter texts.
    content = padded[padded != 0]
    return pa.StringArray.from_buffers(len(which), pa.py_buffer(offsets), pa.py_buffer(content))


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
