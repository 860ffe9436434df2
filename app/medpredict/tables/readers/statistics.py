"""Rows of an SPSS, Stata or SAS file, numbered from 1. A user-defined missing code is empty."""

import io
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import IO, Any

import numpy as np

from medpredict.ml.arrays import blocks
from medpredict.tables.readers.isolation import isolated
from medpredict.tables.sheet import Chunk, CodedCell, RowChunk, Sheet, Sheets
from medpredict.tables.values import as_cell
from medpredict.task.frames import as_decimals

_CELLS_AT_ONCE = 50_000
_TRANSPORT_RECORD = 80  # bytes


def read_statistics(
    file: io.BufferedReader, kind: str, reader: str, encoding: str | None, max_unpacked: int
) -> Sheets:
    """`reader` is the end of the name of pyreadstat's function, such as `sav`."""
    parse = partial(_parse, reader, encoding)
    with closing(isolated(parse, file, kind, max_unpacked)) as messages:
        header, labels = next(messages)
        coded = [_coded_cells(labels.get(name, {})) for name in header]
        yield [Sheet(_chunks(messages, coded), header=header, decimal_mark=".")]


def _coded_cells(labels: dict[Any, str]) -> dict[object, str]:
    """One cell for each code that has a label."""
    by_text = {str(as_cell(code)): label for code, label in labels.items()}
    cells: dict[object, str] = {}
    for code in labels:
        cell = CodedCell(as_cell(code))
        cell.value, cell.labels = code, by_text
        cells[code] = cell
    return cells


def _chunks(messages: Iterator[list[Any]], coded: list[dict[object, str]]) -> Iterator[Chunk]:
    number = 1
    for columns in messages:
        cells = [
            [codes.get(value) or as_cell(value) for value in column]
            for column, codes in zip(columns, coded, strict=True)
        ]
        rows = list(enumerate(map(list, zip(*cells, strict=True)), number))
        number += len(rows)
        yield RowChunk(rows)


def _parse(reader: str, encoding: str | None, file: IO[bytes], budget: int) -> Iterator[Any]:
    """The names and labels, and then blocks of columns. It runs in a process of its own."""
    import pyreadstat

    if reader == "xport" and file.seek(0, io.SEEK_END) % _TRANSPORT_RECORD:
        raise ValueError("The file is cut short.")  # the format has no count of rows to show it
    file.seek(0)
    read = getattr(pyreadstat, f"read_{reader}")
    try:
        data, about = read(file, encoding=encoding, output_format="dict")
    except pyreadstat.ReadstatError as error:
        if "encoding" in str(error) or "character set" in str(error):
            raise UnicodeError from None
        raise
    names = about.column_names
    columns = [_values(data[name], about.readstat_variable_types[name]) for name in names]
    if 8 * len(names) * len(columns[0]) > budget:
        raise MemoryError
    yield [name or "" for name in names], about.variable_value_labels
    for rows in blocks(len(columns[0]), 1 + _CELLS_AT_ONCE // len(names)):
        yield [column[rows] for column in columns]


def _values(column: list[Any], stored_as: str) -> Any:
    """Stata's default type has single precision, in which 34.2 is 34.20000076."""
    if stored_as == "float" and all(isinstance(value, float | None) for value in column):
        return as_decimals(np.array(column, np.float32)).tolist()
    return column
