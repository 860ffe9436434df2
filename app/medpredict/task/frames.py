"""Rows as Python code holds them (dicts, arrays, pandas and Polars frames), as a matrix."""

import math
import numbers
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any

import numpy as np

from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Floats
from medpredict.task.columns import is_measurement, match_columns, unknown_columns
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.units import convert, round_significant


def as_matrix(task: Task, rows: Any, columns: Mapping[str, str | None]) -> Floats:
    """[n, d] in the order of the features. What is not a number becomes infinity, to be refused."""
    if is_frame(rows):
        return _from_frame(task, rows, columns)
    if columns:
        raise InputError("columns applies to a frame, and these rows are not one.")
    if isinstance(rows, Mapping) or hasattr(rows, "to_dict"):  # one row of a frame is a Series
        rows = [rows if isinstance(rows, Mapping) else rows.to_dict()]
    if isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows):
        return _from_dicts(task, rows)
    return _from_array(task, rows)


def is_frame(rows: Any) -> bool:
    return hasattr(rows, "columns")


def columns_of(frame: Any) -> tuple[list[str], list[Any]]:
    """The names and the arrays of a frame's columns."""
    if hasattr(frame, "get_columns"):  # Polars
        return frame.columns, [column.to_numpy() for column in frame.get_columns()]
    if hasattr(frame, "iloc"):  # pandas
        names = list(map(str, frame.columns.tolist()))
        if all(dtype == np.float64 for dtype in frame.dtypes.tolist()):  # one call for them all
            return names, list(frame.to_numpy().T)
        return names, [column.to_numpy() for _, column in frame.items()]
    raise InputError("A frame must be a DataFrame of pandas or Polars.")


def is_null(value: Any) -> bool:
    """None, NaN, or pandas' NA and NaT."""
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def read_column(feature: Feature, values: Any, factor: float = 1) -> Floats:
    if feature.levels:
        found = [math.nan if is_null(x) else feature.level_number(x) for x in values.tolist()]
        return np.array(found, np.float64)
    if values.dtype.kind in "iuf":
        return convert(as_decimals(values), factor)
    return convert(np.array(list(map(_number, values)), np.float64), factor)


def as_decimals(values: Any) -> Floats:
    """34.2 in single precision is 34.20000076. Restore the decimal, so all routes agree."""
    if values.dtype == np.float64:
        return np.asarray(values)
    with np.errstate(invalid="ignore", over="ignore"):
        exact: Floats = values.astype(np.float64)
        if values.dtype != np.float32:
            return exact
        decimal = round_significant(exact, 7)
        return np.where(decimal.astype(np.float32) == values, decimal, exact)


def _number(value: Any) -> float:
    if is_null(value):
        return math.nan
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        return math.inf
    if isinstance(value, np.float32):
        return float(str(value))
    return float(value) if abs(value) < 1e300 else math.inf  # type: ignore[operator]


def _from_array(task: Task, rows: Any) -> Floats:
    d = len(task.features)
    array = rows if isinstance(rows, np.ndarray) else np.array(rows, object)
    if array.ndim != 2 or array.shape[1] != d:
        raise InputError(
            "Give a dict, a list of dicts, a frame, or a 2-D array with these "
            f"{d} columns in order: {', '.join(task.names)}."
        )
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(array), np.array(None), array.data)
    if array.dtype.kind in "iuf" and not any(feature.levels for feature in task.features):
        return as_decimals(np.asarray(array))
    return np.column_stack(list(map(read_column, task.features, array.T)))


def _from_dicts(task: Task, rows: Sequence[Mapping[Any, Any]]) -> Floats:
    """Rows that have the same keys are read together."""
    by_keys: dict[tuple[Any, ...], list[int]] = {}
    for number, row in enumerate(rows):
        by_keys.setdefault(tuple(row), []).append(number)
    X = np.full((len(rows), len(task.features)), np.nan)
    for keys, group in by_keys.items():
        matches, problems = task.name_table.match_keys([str(key) for key in keys if key != "id"])
        if problems:
            raise InputError(_in_row(problem, group[0]) for problem in problems)
        for key, match in matches.items():
            values = np.fromiter((rows[number][key] for number in group), object, len(group))
            X[group, match.feature] = read_column(
                task.features[match.feature], values, match.factor
            )
    return X


def _from_frame(task: Task, frame: Any, chosen: Mapping[str, str | None]) -> Floats:
    header, arrays = columns_of(frame)
    unknown = unknown_columns(task, header)
    measured = [c for c in unknown if is_measurement(task, header[c], _first_numbers(arrays[c]))]
    X = np.full((len(task.features), len(frame)), np.nan)
    for index, (column, _, factor) in match_columns(task, header, measured, chosen).items():
        X[index] = read_column(task.features[index], arrays[column], factor)
    return X.T


def _first_numbers(values: Any) -> list[float]:
    known = (value for value in values if not is_null(value))
    return [x for x in map(_number, islice(known, 1000)) if math.isfinite(x)]


def _in_row(problem: Problem, row: int) -> Problem:
    return problem._replace(loc=(row, *problem.loc), msg=f"Row {row}: {problem.msg}")
