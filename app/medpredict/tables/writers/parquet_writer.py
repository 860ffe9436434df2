"""The scored file as Parquet: the input's columns with their types, then ours."""

import datetime
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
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

    def write(self, block: Block, predictions: Predictions) -> None:
        results = _results(block, predictions)
        if isinstance(block.chunk, ParquetChunk):
            self._append(_copied(block.chunk.arrays[: len(self._types)], block.rows), results)
            return
        given = []
        for column, types in enumerate(self._types):
            texts = [as_text(cell) or None for cell in block.stored(column)]
            values = list(map(_exact, typed_cells(self._table, block, column)))
            if column in self._table.numeric_features:  # A word such as NA does not make it text.
                values = [None if isinstance(x, str) and is_missing(x) else x for x in values]
            types.update(type(value) for value in values if value is not None)
            given.append((pa.array(texts, pa.string()), values))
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


def _copied(arrays: list[pa.Array], rows: Ints) -> list[Any]:
    """Unlike `take`, slicing works for every type."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return [pa.chunked_array([array.slice(run[0], len(run)) for run in runs]) for array in arrays]


def _exact(value: object) -> object:
    """A long integer is text, since its column may turn out to be one of doubles."""
    if isinstance(value, int) and abs(value) > _EXACT_IN_A_DOUBLE:
        return str(value)
    return None if value == "" or value != value else value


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
    count = len(block.rows)
    flags, which = factorise(predictions.row_flags)
    cells = [each.as_cells() for each in flags]
    answers = [
        _texts(predictions.task.labels, predictions.positive * 1),
        _numbers(predictions.probability),
        _texts([missing for missing, _ in cells], which),
        _texts([warnings for _, warnings in cells], which),
    ]
    if explained := predictions.explanation:
        answers += map(_numbers, (explained.base, *explained.contributions.T))
    errors = pa.nulls(count, pa.string())
    if block.errors:
        errors = pa.array(map(block.errors.get, range(count)), pa.string())
        failed = np.isin(np.arange(count), list(block.errors))
        positions = pa.array(np.cumsum(~failed) - 1, mask=failed)
        answers = [answer.take(positions) for answer in answers]
    version = _texts([predictions.model_version], np.zeros(count, np.intp))
    threshold = _numbers(np.full(count, float(predictions.threshold)))
    return [*answers[:4], errors, *answers[4:], version, threshold]


def _numbers(values: Floats) -> pa.Array:
    """`pa.array` and `take` cause slow imports, of pandas among others, so buffers are used."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values, np.float64))]
    return pa.Array.from_buffers(pa.float64(), len(values), buffers)


def _texts(texts: Sequence[str], which: Ints) -> pa.Array:
    encoded = [text.encode() for text in texts]
    ends = np.array(list(map(len, encoded)))[which].cumsum()
    offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
    padded = np.array(encoded, np.bytes_)[which].view(np.uint8)
    content = pa.py_buffer(padded[padded != 0])
    return pa.StringArray.from_buffers(len(which), offsets, content)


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
