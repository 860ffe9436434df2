"""Rows of a JSON Lines file, which has one object on each line.

The keys of the first lines are the columns, and an absent key is a missing value. A line that is
broken, or that brings a new key later, fails only its own row.
"""

import codecs
import io
import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import jiter

from medpredict.errors import InputError, LimitError, quoted
from medpredict.tables.sheet import Chunk, Sheet, Sheets, TypedChunk

_LONGEST_LINE = 1_000_000  # bytes
_MOST_CONTAINERS = 1000  # lists and objects in one line, at any depth
_HEADER_LINES, _HEADER_BYTES = 10_000, 2 << 20  # The columns are fixed when either is reached.
_CHUNK_SIZE = 100_000  # bytes and cells together
# Every row gets a cell for every column, so a wide line and many short ones could fill the memory.
# So a file has a budget of cells, which grows with each byte that is read.
_BASE_CELLS, _CELLS_PER_BYTE = 1_000_000, 4
_NOT_AN_OBJECT = "The line is not one JSON object, in UTF-8 and with each key once."


class _JsonRecord(NamedTuple):
    number: int
    size: int  # in bytes
    record: dict[str, Any]  # A list or an object is kept as its JSON text.
    has_scalar: bool = False  # whether any value is neither a list nor an object
    error: str = ""


def read_json_lines(file: io.BufferedReader) -> Sheets:
    """Yield the file as one sheet, in a list because other formats have several ways to be read."""
    lines = _lines(file)
    first_lines, size = [], 0
    for line in lines:
        first_lines.append(line)
        size += line.size
        if len(first_lines) >= _HEADER_LINES or size >= _HEADER_BYTES:
            break
    # Ordinary JSON, such as {"rows": [...]}, has no line with a plain value under a key.
    if not any(line.has_scalar for line in first_lines):
        raise InputError(
            "The file is JSON, but not JSON Lines. Put one patient's object on each line, or save "
            "the rows as CSV."
        )
    keys = chain.from_iterable(line.record for line in first_lines)
    header = list(dict.fromkeys(keys))
    errors: dict[int, str] = {}  # It fills as the chunks are read.
    chunks = _chunks(chain(first_lines, lines), header, errors)
    yield [Sheet(chunks, encoding="utf-8", header=header, decimal_mark=".", errors=errors)]


def _lines(file: io.BufferedReader) -> Iterator[_JsonRecord]:
    number = 0
    while text := file.readline(_LONGEST_LINE):
        number += 1
        if len(text) == _LONGEST_LINE or text.count(b"[") + text.count(b"{") > _MOST_CONTAINERS:
            raise LimitError(
                f"Line {number:,} has {_LONGEST_LINE:,} bytes or more, or over "
                f"{_MOST_CONTAINERS:,} lists and objects. Put one patient's values on each line."
            )
        if not text.isspace():
            yield _parse(number, text)


def _parse(number: int, text: bytes) -> _JsonRecord:
    try:
        record = jiter.from_json(text.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True)
    except ValueError as error:
        if "recursion limit" in str(error):  # jiter's own limit
            raise LimitError(f"Line {number:,} nests its values over 200 deep.") from None
        record = None
    if not isinstance(record, dict):
        return _JsonRecord(number, len(text), {}, error=_NOT_AN_OBJECT)
    nested = [key for key, value in record.items() if type(value) in (list, dict)]
    for key in nested:
        record[key] = json.dumps(record[key], ensure_ascii=False)
    return _JsonRecord(number, len(text), record, len(nested) < len(record))


def _chunks(
    lines: Iterator[_JsonRecord], header: list[str], errors: dict[int, str]
) -> Iterator[Chunk]:
    """The lines as columns. The error of each bad line is added to `errors`, by its number."""
    keys, cells_left = set(header), _BASE_CELLS
    while True:
        numbers, rows, chunk_size = [], [], 0
        for number, size, record, _, error in lines:
            if not keys.issuperset(record):
                key = next(key for key in record if key not in keys)
                error = f"The key {quoted(key)} is new. Add it to the first line, with null."
            if error:
                errors[number] = error
            cells_left += _CELLS_PER_BYTE * size - len(header)
            if cells_left < 0:
                raise LimitError(f"Most lines have far fewer keys than the file's {len(header):,}.")
            numbers.append(number)
            rows.append(map(record.get, header))
            chunk_size += size + len(header)
            if chunk_size >= _CHUNK_SIZE:
                break
        if not rows:
            return
        yield TypedChunk(numbers, list(zip(*rows, strict=True)))
