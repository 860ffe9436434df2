"""Rows of a Parquet file, a block at a time. They are numbered from 1."""

import io
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import pyarrow as pa

from medpredict.errors import InputError
from medpredict.ml.arrays import Floats
from medpredict.tables.readers.isolation import isolated
from medpredict.tables.sheet import HEAD_ROWS, Chunk, Sheet, Sheets
from medpredict.tables.values import as_cell
from medpredict.task.frames import as_decimals

_CELLS_AT_ONCE = 100_000


class _Batch(Chunk):
    """Its values become text only if a later stage asks for that."""

    def __init__(self, first_number: int, batch: pa.RecordBatch) -> None:
        self.batch = batch
        self.row_numbers = range(first_number, first_number + len(batch))
        self.lengths = np.full(len(batch), batch.num_columns)

    def texts(self, column: int) -> list[str]:
        return list(map(as_cell, _values(self.batch.column(column))))

    def row(self, at: int) -> list[str]:
        return [as_cell(_values(array.slice(at, 1))[0]) for array in self.batch.columns]


class ParquetSheet(Sheet):
    """It can also give rows exactly as they were stored, for a writer of Parquet."""

    def __init__(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
        super().__init__(self._chunks(batches), header=schema.names, decimal_mark=".")
        self.schema = schema
        self.keeps_rows = False  # set it before reading past the head, to use `take`
        self._kept = deque[_Batch]()

    def take(self, row_numbers: Sequence[int]) -> pa.Table:
        """These rows, in ascending order. Earlier ones can no longer be taken."""
        while self._kept[0].row_numbers[-1] < row_numbers[0]:
            self._kept.popleft()
        table = pa.Table.from_batches([chunk.batch for chunk in self._kept])
        # Unlike `take`, slicing works for every type.
        wanted = np.asarray(row_numbers) - self._kept[0].row_numbers[0]
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        return pa.concat_tables([table.slice(run[0], len(run)) for run in runs])

    def _chunks(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Chunk]:
        number = 1
        # The head is read as text, which is slow, so it is split off.
        first = [
            part for batch in islice(batches, 1) for part in (batch[:HEAD_ROWS], batch[HEAD_ROWS:])
        ]
        for batch in filter(len, chain(first, batches)):
            chunk = _Batch(number, batch)
            if self.keeps_rows or number <= HEAD_ROWS:
                self._kept.append(chunk)
            number += len(batch)
            yield chunk


def read_parquet(file: io.BufferedReader, max_unpacked: int) -> Sheets:
    with closing(isolated(_parse, file, "Parquet", max_unpacked)) as messages:
        yield [ParquetSheet(next(messages), messages)]


def _parse(file: IO[bytes], budget: int) -> Iterator[Any]:
    """The schema, and then the batches. It runs in a process of its own."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(
        file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
    )
    width, rows_left = len(parquet.schema_arrow.names), parquet.metadata.num_rows
    if 8 * width * rows_left > budget:
        raise MemoryError
    yield parquet.schema_arrow
    for batch in parquet.iter_batches(1 + _CELLS_AT_ONCE // max(width, 8), use_threads=False):
        batch.validate(full=True)
        rows_left -= len(batch)
        budget -= sum(_decoded(column).nbytes for column in batch.columns)
        if budget < 0 or rows_left < 0:
            raise MemoryError
        yield batch
    if rows_left:
        raise ValueError("Rows are missing.")


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _floats(array: pa.Array) -> Floats:
    return as_decimals(array.to_numpy(zero_copy_only=False))


def _values(array: pa.Array) -> Any:
    array = _decoded(array)
    if pa.types.is_floating(array.type):
        return _floats(array).tolist()
    try:
        return array.to_pylist()
    except (ValueError, OverflowError, KeyError):  # Python has no nanoseconds, nor a year 10000
        try:
            return array.cast(pa.string()).to_pylist()
        except pa.ArrowException:
            message = f"A column of the type {array.type} cannot be read. Drop it from the file."
            raise InputError(message) from None
