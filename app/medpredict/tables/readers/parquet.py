"""Rows of a Parquet file, a block at a time. They are numbered from 1."""

import io
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from medpredict.ml.arrays import Floats
from medpredict.tables.readers.isolation import isolated
from medpredict.tables.sheet import HEAD_ROWS, Chunk, Sheet, Sheets, TypedChunk, as_text
from medpredict.task.frames import as_decimals

_CELLS_AT_ONCE = 500_000
# What the content counts against the budget before it is read.
_CELL_BYTES = 8
_LIST_ITEM_BYTES = 64  # as a Python object, with its text
_IN_PROCESS_RATIO = 100  # A file that unpacks to more times its size is left to the child process.
_SIMPLE_TYPES = pa.float64(), pa.int64(), pa.string(), pa.large_string()  # Python holds all values


class ParquetChunk(TypedChunk):
    """Columns stay Arrow arrays, and become Python values only if those are asked for."""

    def __init__(self, first_number: int, batch: pa.RecordBatch) -> None:
        self._batch, self.arrays = batch, batch.columns
        super().__init__(range(first_number, first_number + len(batch)), self.arrays)

    def stored(self, column: int) -> list[Any]:
        array = self._convertible_arrays[column]
        return array.to_pylist() if array.type in _SIMPLE_TYPES else list(map(_value, array))

    def row(self, at: int) -> list[str]:
        return [as_text(_value(array[at])) for array in self._convertible_arrays]

    def part(self, rows: slice) -> Chunk:
        return ParquetChunk(self.row_numbers[rows.start], self._batch[rows])

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        values = np.empty((len(columns), len(self.lengths)))
        for at, column in enumerate(columns):
            array = self.arrays[column]
            if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
                values[at] = _floats(array)
            else:
                values[at] = super().numbers([column], marks)
        return values

    @cached_property
    def _convertible_arrays(self) -> list[pa.Array]:
        return list(map(_convertible, self.arrays))


def read_parquet(file: io.BufferedReader, max_unpacked: int, owns_process: bool) -> Sheets:
    with closing(_messages(file, max_unpacked, owns_process)) as messages:
        header = next(messages)
        yield [Sheet(_chunks(messages), header=header, decimal_mark=".")]


def _chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[Chunk]:
    number = 1
    for batch in batches:
        # The first chunk is turned into text to judge the columns. That is slow, so it is short.
        parts = [batch[:HEAD_ROWS], batch[HEAD_ROWS:]] if number == 1 else [batch]
        for part in filter(len, parts):
            yield ParquetChunk(number, part)
            number += len(part)


def _messages(file: io.BufferedReader, limit: int, owns_process: bool) -> Generator[Any]:
    """What `_parse` yields, with a limit on its memory.

    A command that may limit its own memory parses the file itself, which saves a fifth of its time.
    At any fault, a child process takes over, and either continues or explains the refusal.
    """
    count = 0
    if owns_process and sys.platform == "linux" and file.seekable():
        size = file.seek(0, io.SEEK_END)
        messages = _parse(file, limit + _IN_PROCESS_RATIO * size)
        with suppress(Exception):
            while True:
                with _growing_by_at_most(limit):
                    message = next(messages, None)
                if message is None:
                    return
                yield message
                count += 1
    with closing(isolated(_parse, file, "Parquet", limit)) as messages:
        yield from islice(messages, count, None)


@contextmanager
def _growing_by_at_most(size: int) -> Iterator[None]:
    """Within this context, the process can allocate only `size` more bytes."""
    import resource

    page_counts = Path("/proc/self/statm").read_text().split()
    data_pages = int(page_counts[5])
    ceiling = data_pages * resource.getpagesize() + size
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _parse(file: IO[bytes], budget: int) -> Generator[Any]:
    """Yield the column names, and then batches of rows."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(
        file,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's 9999-12-31 overflows
    )
    names = parquet.schema_arrow.names
    groups = list(map(parquet.metadata.row_group, range(parquet.num_row_groups)))
    rows_left = sum(group.num_rows for group in groups)
    declared_bytes = _CELL_BYTES * len(names) * rows_left
    for at, column in enumerate(parquet.schema):
        if column.max_repetition_level:  # It holds lists.
            items = sum(group.column(at).num_values for group in groups)
            declared_bytes += _LIST_ITEM_BYTES * items
    if declared_bytes > budget:
        raise MemoryError

    yield names
    batch_rows = 1 + _CELLS_AT_ONCE // max(len(names), 8)
    for batch in parquet.iter_batches(batch_rows, use_threads=False):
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
    # `to_numpy` imports pandas where it is installed, which is slow.
    values = array.to_numpy(zero_copy_only=False) if array.null_count else np.from_dlpack(array)
    return as_decimals(values)


def _convertible(array: pa.Array) -> pa.Array:
    """The array in a type that Python has, which rules out single precision and nanoseconds."""
    array = _decoded(array)
    if array.type == pa.float32():
        return pa.array(_floats(array))
    if getattr(array.type, "unit", None) != "ns":
        return array
    if pa.types.is_timestamp(array.type):
        coarser = pa.timestamp("us", array.type.tz)
    else:
        coarser = pa.type_for_alias(str(array.type).replace("[ns]", "[us]"))
    with suppress(pa.ArrowInvalid):  # It would lose digits.
        return array.cast(coarser)
    return array


def _value(scalar: pa.Scalar) -> Any:
    """The Python value. If there is none, as for a date in the year 10000, it is Arrow's text.

    A binary value becomes its UTF-8 text, or else hexadecimal.
    """
    try:
        value = scalar.as_py()
        if isinstance(value, bytes):
            return value.decode()
        if not getattr(value, "nanosecond", 0):  # Only pandas' types hold those.
            return value
    except UnicodeError:
        return f"0x{value.hex()}"
    except (ValueError, OverflowError, KeyError):
        pass
    with suppress(pa.ArrowException):
        return scalar.cast(pa.string()).as_py()
    printed = pa.repeat(scalar, 1).to_string(container_window=1 << 30)  # A list has no cast.
    return " ".join(printed.split())
