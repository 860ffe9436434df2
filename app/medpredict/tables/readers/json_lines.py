"""Rows of JSON Lines: one object on each line. The keys of the first lines are the columns."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import jiter

from medpredict.errors import InputError, LimitError, quoted
from medpredict.tables.sheet import Chunk, Row, Sheet, Sheets
from medpredict.tables.values import as_cell, never_blank

_LONGEST_LINE = 1_000_000  # bytes
_KEYS_WITHIN_LINES, _KEYS_WITHIN_BYTES = 10_000, 2 << 20
_CHUNK_SIZE = 100_000  # bytes and cells together
_FREE_CELLS = 1_000_000  # past this, the rows may have at most four cells for each byte
_NOT_AN_OBJECT = "The line is not one JSON object, in UTF-8 and with each key once."


class _Line(NamedTuple):
    size: int
    record: dict[str, Any] | None  # None if it is blank
    error: str = ""


def read_json_lines(file: io.BufferedReader) -> Sheets:
    lines = _lines(file)
    top, size = [], 0
    for line in lines:
        top.append(line)
        size += line.size
        if len(top) >= _KEYS_WITHIN_LINES or size >= _KEYS_WITHIN_BYTES:
            break
    records = [line.record for line in top if line.record]
    if all(isinstance(value, list | dict) for record in records for value in record.values()):
        raise InputError(
            "The file is JSON, but not JSON Lines. Put one patient's object on each line, or save "
            "the rows as CSV."
        )
    header = list({key: None for record in records for key in record})
    errors: dict[int, str] = {}
    chunks = _chunks(chain(top, lines), header, errors)
    yield [Sheet(chunks, encoding="utf-8", header=header, decimal_mark=".", errors=errors)]


def _lines(file: io.BufferedReader) -> Iterator[_Line]:
    while text := file.readline(_LONGEST_LINE):
        if len(text) == _LONGEST_LINE:
            raise LimitError(
                f"The file has a line of JSON of {_LONGEST_LINE:,} bytes or more. Put one "
                "patient's object on each line."
            )
        if text.isspace():
            yield _Line(len(text), None)
            continue
        try:
            record = jiter.from_json(text.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True)
        except ValueError:
            record = None
        if isinstance(record, dict):
            yield _Line(len(text), record)
        else:
            yield _Line(len(text), {}, _NOT_AN_OBJECT)


def _chunks(lines: Iterable[_Line], header: list[str], errors: dict[int, str]) -> Iterator[Chunk]:
    keys, cells_left = set(header), _FREE_CELLS
    rows: list[Row] = []
    chunk_size = 0
    for number, (size, record, error) in enumerate(lines, 1):
        cells = [] if record is None else never_blank([_cell(record.get(key)) for key in header])
        if record and not keys.issuperset(record):
            key = next(key for key in record if key not in keys)
            error = f"The key {quoted(key)} is new. Add it to the first line, with null."
        if error:
            errors[number] = error
        cells_left += 4 * size - len(cells)
        if cells_left < 0:
            raise LimitError(f"Most lines have far fewer keys than the file's {len(header):,}.")
        rows.append((number, cells))
        chunk_size += size + len(cells)
        if chunk_size >= _CHUNK_SIZE:
            yield Chunk(rows)
            rows, chunk_size = [], 0
    if rows:
        yield Chunk(rows)


def _cell(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return as_cell(value)
