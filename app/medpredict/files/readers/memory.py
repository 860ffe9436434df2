"""Rows that Python code holds, as cells, so that they go through the same pipe as files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from medpredict.errors import InputError
from medpredict.files.sheet import Chunk, Sheet, Sheets
from medpredict.ml.arrays import blocks
from medpredict.task.frames import as_decimals, columns_of, is_frame, is_null

GIVEN_LABELS = "the given labels"  # the header of the column that they become

_ROWS_AT_ONCE = 5000


def read_memory(rows: Any, names: Sequence[str], labels: Any = None) -> Sheets:
    """A frame, a list of dicts, or a 2-D array with columns `names`. Rows are numbered from 0."""
    if is_frame(rows):
        header, columns = columns_of(rows)
    elif isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows):
        keys = list({key: None for row in rows for key in row})
        header = list(map(str, keys))
        columns = [np.fromiter((row.get(key) for row in rows), object) for key in keys]
    else:
        array = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
        if array.ndim != 2 or array.shape[1] != len(names):
            raise InputError(
                f"Give a path, a frame, a list of dicts, or a 2-D array of {len(names)} columns."
            )
        header, columns = list(names), list(array.T)
    if labels is not None:
        header, columns = [*header, GIVEN_LABELS], [*columns, np.asarray(labels)]
        if columns[-1].shape != columns[0].shape:
            raise InputError("labels must hold one label for each row.")
    yield [Sheet(_chunks(columns), header=header, decimal_mark=".")]


def _chunks(columns: list[np.ndarray]) -> Iterator[Chunk]:
    for rows in blocks(len(columns[0]) if columns else 0, _ROWS_AT_ONCE):
        cells = zip(*(_as_cells(column[rows]) for column in columns), strict=True)
        yield Chunk(list(enumerate(map(list, cells), rows.start)))


def _as_cells(column: np.ndarray) -> list[str]:
    values = (as_decimals(column) if column.dtype.kind == "f" else column).tolist()
    return ["NA" if is_null(value) else _as_text(value) for value in values]


def _as_text(value: object) -> str:
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
