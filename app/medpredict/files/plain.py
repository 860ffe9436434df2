"""Read clean lines of numbers all at once, without making a string of each cell.

This takes only what leaves nothing to decide: every line as wide as the header, and in each
feature's column digits with the file's one decimal mark, or nothing. For anything else it gives
None, and `table` reads the lines cell by cell.
"""

import numpy as np
import orjson

from medpredict.files.layout import Layout
from medpredict.files.source import PlainLines
from medpredict.ml.arrays import Floats, floats
from medpredict.task.definition import Task
from medpredict.task.units import convert

_NEWLINE = ord("\n")


def read_plain(task: Task, layout: Layout, lines: PlainLines) -> Floats | None:
    if len(layout.marks) > 1 or any(feature.levels for feature in task.features):
        return None
    width, columns = len(layout.header), sorted(layout.feature_columns)
    text = np.frombuffer(lines.text.encode(), np.uint8)
    is_line_end = text == _NEWLINE
    cell_ends = np.flatnonzero(is_line_end | (text == ord(lines.separator)))
    rows = np.count_nonzero(is_line_end)
    if len(cell_ends) != rows * width or not is_line_end[cell_ends[width - 1 :: width]].all():
        return None

    if len(columns) < width:
        is_feature = np.zeros(width, np.bool_)
        is_feature[columns] = True
        text = text[np.repeat(np.tile(is_feature, rows), np.diff(cell_ends, prepend=-1))]
    values = _parse(text.tobytes(), lines.separator, "".join(layout.marks - {lines.separator}))
    if values is None:
        return None

    values = values.reshape(rows, len(columns))
    if layout.sources == [(column, None, 1) for column in columns]:
        return values
    X = np.full((rows, len(task.features)), np.nan)
    for f, source in enumerate(layout.sources):
        if source:
            X[:, f] = convert(values[:, columns.index(source.column)], source.factor)
    return X


def _parse(cells: bytes, separator: str, mark: str) -> Floats | None:
    """Turn the cells into a JSON array, which orjson reads several times faster than `float`."""
    ends = f"{separator}\n".encode()
    table = bytearray(b"!" * 256)  # any other byte becomes one that JSON refuses
    for known, written in zip(b"0123456789-NA" + ends, b"0123456789-NA,,", strict=True):
        table[known] = written
    if mark:
        table[ord(mark)] = ord(".")
    array = b"," + cells.translate(table)
    if b"N" in array:  # as R writes a missing value
        array = array.replace(b"NA", b"null")
    if b",," in array:
        array = array.replace(b",,", b",null,").replace(b",,", b",null,")
    try:
        values = orjson.loads(b"[%s]" % array[1:-1])
    except ValueError:
        return None
    return floats(values)
