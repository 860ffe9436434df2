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
_ITEM_BYTES = 64  # that an item of a list takes in Python, with its text
_SIMPLE_TYPES = pa.float64(), pa.int64(), pa.string(), pa.large_string()


class ParquetChunk(TypedChunk):
    """A column becomes Python values only if a later stage asks for them."""

    def __init__(self, first_number: int, batch: pa.RecordBatch) -> None:
        self.arrays = batch.columns
        super().__init__(range(first_number, first_number + len(batch)), self.arrays)

    def stored(self, column: int) -> list[Any]:
        array = self._plain_arrays[column]
        return array.to_pylist() if array.type in _SIMPLE_TYPES else list(map(_value, array))

    def row(self, at: int) -> list[str]:
        return [as_text(_value(array[at])) for array in self._plain_arrays]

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
    def _plain_arrays(self) -> list[pa.Array]:
        return list(map(_plain, self.arrays))


def read_parquet(file: io.BufferedReader, max_unpacked: int, owns_process: bool) -> Sheets:
    with closing(_messages(file, max_unpacked, owns_process)) as messages:
        header = next(messages)
        yield [Sheet(_chunks(messages), header=header, decimal_mark=".")]


def _chunks(batches: Iterator[pa.RecordBatch]) -> Iterator[Chunk]:
    number = 1
    for batch in batches:
        # The head is read as text, which is slow, so it is split off.
        parts = [batch[:HEAD_ROWS], batch[HEAD_ROWS:]] if number == 1 else [batch]
        for part in filter(len, parts):
            yield ParquetChunk(number, part)
            number += len(part)


def _messages(file: io.BufferedReader, limit: int, owns_process: bool) -> Generator[Any]:
    """A process that may cap its own memory parses the file itself, which is quicker.

    At any fault, the isolated parser takes over, and either goes on or words the refusal.
    """
    count = 0
    if owns_process and sys.platform == "linux" and file.seekable():
        messages = _parse(file, limit + 100 * file.seek(0, io.SEEK_END))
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
    import resource

    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    ceiling = data_pages * resource.getpagesize() + size
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


def _parse(file: IO[bytes], budget: int) -> Generator[Any]:
    """The names, and then the batches."""
    from pyarrow.parquet import ParquetFile

    parquet = ParquetFile(
        file,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's 9999-12-31 overflows
    )
    names = parquet.schema_arrow.names
    groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
    rows_left = sum(group.num_rows for group in groups)
    lists = [at for at, column in enumerate(parquet.schema) if column.max_repetition_level]
    items = sum(group.column(at).num_values for group in groups for at in lists)
    if 8 * len(names) * rows_left + _ITEM_BYTES * items > budget:
        raise MemoryError
    yield names
    for batch in parquet.iter_batches(1 + _CELLS_AT_ONCE // max(len(names), 8), use_threads=False):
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


def _plain(array: pa.Array) -> pa.Array:
    """Without the types that Python lacks: single precision and nanoseconds."""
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
    """A value that Python cannot hold, such as a date in the year 10000, is Arrow's text for it."""
    try:
        value = scalar.as_py()
        if not getattr(value, "nanosecond", 0):  # pandas, where it is installed, has those
            return value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        return f"0x{value.hex()}"
    except (ValueError, OverflowError, KeyError):
        pass
    with suppress(pa.ArrowException):
        return scalar.cast(pa.string()).as_py()
    return " ".join(pa.repeat(scalar, 1).to_string(container_window=1 << 30).split())
