"""Labelled rows that Python code holds. Their features are read just as `predict` reads them."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from medpredict.errors import InputError
from medpredict.tables.layout import Layout
from medpredict.task.definition import Task
from medpredict.task.frames import Frame, as_array, as_decimals, as_frame, is_null, read_frame

GIVEN_LABELS = "the given labels"  # the header of the column that they become


class MemoryRows:
    """Rows are numbered from 0."""

    def __init__(
        self,
        task: Task,
        rows: Any,
        labels: Any,
        chosen: Mapping[str, str | None],
        set_aside: Sequence[str],
    ) -> None:
        frame = rows if isinstance(rows, Frame) else as_frame(rows, task.names)
        if not frame.rows:
            raise InputError("There are no rows.")
        self._values = read_frame(task, frame, chosen, set_aside)
        self._arrays, header = frame.arrays, frame.header
        if labels is not None:
            self._arrays = [*frame.arrays, aligned(labels, rows, frame.rows, "labels")]
            header = [*header, GIVEN_LABELS]
        self.layout = Layout(header, True, self._values.placements, first_rows=[], left_out=[])

    def read(self, training: bool) -> tuple[np.ndarray, dict[int, str]]:
        """The good rows' values, and the errors of the others."""
        values = self._values
        faults = values.task.faults(values.X, training=training)
        by_row = groupby(values.problems(faults), lambda problem: int(problem.loc[0]))
        errors = {row: " ".join([p.msg for p in problems][:3]) for row, problems in by_row}
        return np.ascontiguousarray(values.X[~faults.any(axis=1)]), errors

    def cells(self, column: int) -> list[str]:
        """A column of labels, ids or groups, as a file would write it."""
        array = self._arrays[column]
        if array.dtype.kind in "fM":
            array = as_decimals(array) if array.dtype.kind == "f" else array.astype("datetime64[s]")
        return ["" if is_null(value) else _as_text(value) for value in array.tolist()]


def aligned(values: Any, rows: Any, count: int, keyword: str) -> np.ndarray:
    """If both have a pandas index, each value belongs to the row that has its index."""
    if hasattr(values, "iloc") and hasattr(rows, "iloc") and not values.index.equals(rows.index):
        if not (values.index.is_unique and rows.index.isin(values.index).all()):
            raise InputError(
                f"{keyword}: its index does not match that of the rows. If they are in the same "
                f"order all the same, pass {keyword}.to_numpy()."
            )
        values = values.loc[rows.index]
    array = as_array(values)
    if array.shape not in ((count,), (count, 1)):
        noun = "label" if keyword == "labels" else "value"
        raise InputError(f"{keyword} must hold one {noun} for each row.")
    return array.ravel()


def _as_text(value: object) -> str:
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
