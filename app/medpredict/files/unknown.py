"""Read a labelled file for which there is no task yet, as columns of cells."""

import io
from contextlib import closing
from typing import NamedTuple

from medpredict.errors import InputError
from medpredict.files.header import count_numbers, find_header, is_comment
from medpredict.files.positions import usual_length
from medpredict.files.source import RawRows, Row, rows_of
from medpredict.files.table import open_source
from medpredict.task.columns import find_column
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.names import normalise_name


class Columns(NamedTuple):
    header: list[str]
    units: list[str]  # from a row of units under the header, or else empty
    cells: list[list[str]]  # of each column
    label: int  # which column holds the labels
    decimal_mark: str | None


def read_columns(
    content: bytes, label_column: str, sheet: str | None, encoding: str | None
) -> Columns:
    # The label column is the one known name, so it shows the separator, the sheet and the header.
    spellings = (label_column,) if normalise_name(label_column) else ()
    label = Feature(name="label", range=(0, 1), spellings=spellings)
    probe = Task(name="draft", labels=("no", "yes"), features=(label,))

    def split(source: RawRows, rows: list[Row]) -> tuple[list[str], list[Row], int]:
        header = source.header
        if header is None and rows and (at := find_header(probe, rows)) is not None:
            header, rows = rows[at][1], rows[at + 1 :]
        if not header or not rows:
            raise InputError("A draft needs a header that names the columns, and rows below it.")
        if usual_length(rows) == len(header) + 1 and any(cells[-1] for _, cells in rows):
            header = ["", *header]  # R leaves the column of row names unnamed
        header = [name.strip() for name in header[: usual_length(rows)]]
        return header, rows, find_column(header, label_column)

    source = open_source(probe, io.BytesIO(content), sheet, encoding, split)
    with closing(source.batches) as batches:
        header, numbered, at = split(source, [row for batch in batches for row in rows_of(batch)])
    width = len(header)
    rows = [
        [cell.strip() for cell in cells[:width]]
        for _, cells in numbered
        if len(cells) >= width and not "".join(cells[width:]).strip()
        if not is_comment(cells, width) and cells[at].strip() != header[at]
    ]
    units = [""] * width
    if (
        rows[1:]
        and "/" in "".join(rows[0])
        and count_numbers(rows[0]) == 0 < count_numbers(rows[1])
    ):
        units = [cell.strip("()[] ") for cell in rows.pop(0)]
    cells = [[row[column] for row in rows] for column in range(width)]
    return Columns(header, units, cells, at, source.decimal_mark)
