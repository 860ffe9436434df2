"""Rows as Python code holds them: dicts, arrays, and pandas and Polars frames.

Each value is read by its type. Text is never taken for a number, and a null never for a level.
"""

import math
import numbers
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import chain, filterfalse, islice
from typing import Any, NamedTuple

import numpy as np

from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Bools, Floats, blocks, floats
from medpredict.task.columns import (
    Placement,
    Placements,
    holds_levels,
    is_measurement,
    match_columns,
    same_name,
    unknown_columns,
)
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, round_significant


class Frame(NamedTuple):
    """Any kind of rows, as named columns."""

    header: list[str]
    columns: list[Any]  # arrays, or series of pandas or Polars, which are slow to convert
    rows: int
    own_columns: int  # any after these come from an index
    matrix: np.ndarray | None = None  # the own columns, if they are one array of doubles

    def array(self, column: int) -> np.ndarray:
        return _to_numpy(self.columns[column])


def _to_numpy(column: Any) -> np.ndarray:
    return np.asarray(column.to_numpy() if hasattr(column, "to_numpy") else column)


class FrameValues(NamedTuple):
    """A frame's features as a matrix, in which a value of the wrong type is infinity."""

    task: Task
    frame: Frame
    placements: Placements
    X: Floats

    def problems(self, faults: Bools) -> Iterator[Problem]:
        """The faults in words, located by row and feature."""
        if not np.count_nonzero(faults):
            return
        array_of = cache(self.frame.array)
        for problem in self.task.problems(self.X, faults):
            row, index = int(problem.loc[0]), self.task.names.index(str(problem.loc[1]))
            feature, value = self.task.features[index], float(self.X[row, index])
            if placement := self.placements.get(index):
                given = array_of(placement.column)[row]
                if math.isinf(value) and not feature.levels and not _is_number(given):
                    problem = problem._replace(msg=_wrong_type(feature, given), type="float_type")
                else:
                    problem = problem._replace(msg=feature.refusal(value, placement.unit))
            yield problem


def read_rows(
    task: Task, rows: Any, chosen: Mapping[str, str | None]
) -> tuple[Floats, Iterator[Problem]]:
    """Any rows to predict for as a matrix, and what is wrong with them, located by row."""
    if chosen and not hasattr(rows, "columns"):
        raise InputError("columns applies to a frame, and these rows are not one.")
    if hasattr(rows, "iloc") and rows.ndim == 1:  # one row of a frame
        rows = rows.to_dict()
    if isinstance(rows, Mapping):
        rows = [rows]
    if not is_records(rows):
        values = read_frame(task, as_frame(rows, task.names), chosen)
        return values.X, values.problems(task.faults(values.X))

    by_keys: dict[tuple[Any, ...], list[int]] = {}  # Dicts with the same keys are read together.
    for number, row in enumerate(rows):
        by_keys.setdefault(tuple(row), []).append(number)
    X = np.full((len(rows), len(task.features)), np.nan)
    problems: list[Problem] = []
    for group in by_keys.values():
        try:
            values = _read_records(task, [rows[number] for number in group])
        except InputError as error:
            problems += [p._replace(loc=(row, *p.loc)) for row in group for p in error.problems]
        else:
            X[group] = values.X
            found = values.problems(task.faults(values.X))
            problems += [p._replace(loc=(group[int(p.loc[0])], p.loc[1])) for p in found]
    return X, iter(sorted(problems, key=lambda problem: problem.loc[0]))


def is_records(rows: Any) -> bool:
    return isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)


def as_frame(rows: Any, names: Sequence[str]) -> Frame:
    """`names` are those of the columns of an array."""
    if hasattr(rows, "get_columns"):  # Polars
        return Frame(rows.columns, rows.get_columns(), len(rows), rows.width)
    if hasattr(rows, "iloc") and rows.ndim == 2:
        return _from_pandas(rows)
    if is_records(rows):
        keys = list({key: None for row in rows for key in row})
        arrays = [np.fromiter((row.get(key) for row in rows), object, len(rows)) for key in keys]
        return Frame(list(map(str, keys)), arrays, len(rows), len(keys))
    array = as_array(rows)
    if array.ndim != 2 or array.shape[1] != len(names):
        raise InputError(
            "Give a dict, a list of dicts, a pandas or Polars frame, or a 2-D array with these "
            f"{len(names)} columns in order: {', '.join(names)}."
        )
    matrix = array if array.dtype == np.float64 else None
    return Frame(list(names), list(array.T), len(array), len(names), matrix)


def _from_pandas(frame: Any) -> Frame:
    header = list(map(str, frame.columns.tolist()))
    matrix = None
    if all(dtype == np.float64 for dtype in frame.dtypes.tolist()):  # one call for them all
        matrix = frame.to_numpy()
        arrays = list(matrix.T)
    else:
        arrays = [column for _, column in frame.items()]
    own_columns = len(header)
    for level, name in enumerate(frame.index.names):  # The index may hold the patient's id.
        if name is not None and str(name) not in header:
            header.append(str(name))
            arrays.append(frame.index.get_level_values(level).to_numpy())
    return Frame(header, arrays, len(frame), own_columns, matrix)


def as_array(values: Any) -> np.ndarray:
    """Masked values become None."""
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind == "f":
            return np.asarray(values.filled(np.nan))
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    if isinstance(values, Sequence):
        return np.array(values, object)
    return np.asarray(values if hasattr(values, "__array__") else ())


def read_frame(
    task: Task, frame: Frame, chosen: Mapping[str, str | None], set_aside: Collection[str] = ()
) -> FrameValues:
    """`chosen` maps features to headers. `set_aside` names columns that have another use."""
    header = frame.header
    measured = [
        column
        for column in unknown_columns(task, header[: frame.own_columns])
        if not any(same_name(header[column], name) for name in set_aside)
        and _may_be_a_feature(task, header[column], frame.columns[column])
    ]
    return _read(task, frame, match_columns(task, header, measured, chosen))


def _read_records(task: Task, rows: Sequence[Mapping[Any, Any]]) -> FrameValues:
    """Dicts that have the same keys, each of which must be a feature or `id`."""
    frame = as_frame(rows, task.names)
    matches, problems = task.name_table.match_keys([key for key in frame.header if key != "id"])
    if problems:
        raise InputError(problems)
    placements = {
        match.feature: Placement(frame.header.index(key), match.unit, match.factor)
        for key, match in matches.items()
    }
    return _read(task, frame, placements)


def _read(task: Task, frame: Frame, placements: Placements) -> FrameValues:
    d = len(task.features)
    is_in_order = placements == {at: Placement(at) for at in range(d)} and d <= frame.own_columns
    if frame.matrix is not None and is_in_order and not task.has_categories:  # It needs no copy.
        return FrameValues(task, frame, placements, task.mark_missing(frame.matrix[:, :d]))
    X = np.empty((d, frame.rows))
    for index, feature in enumerate(task.features):
        if placement := placements.get(index):
            X[index] = read_column(feature, frame.columns[placement.column], placement.factor)
        else:
            X[index] = np.nan
    return FrameValues(task, frame, placements, task.mark_missing(X.T))


def read_column(feature: Feature, column: Any, factor: float = 1) -> Floats:
    if feature.levels:
        return _read_levels(feature, column)
    values = _to_numpy(column)
    if values.dtype.kind in "iuf":
        return feature.in_own_unit(as_decimals(values), factor)
    return feature.in_own_unit(np.array([_number(feature, x) for x in values], np.float64), factor)


def _read_levels(feature: Feature, column: Any) -> Floats:
    """A series finds its distinct values quickly, and only those are looked up."""

    def levels(values: Iterable[Any]) -> list[float]:
        return [math.nan if _is_blank(value) else feature.level_number(value) for value in values]

    if hasattr(column, "factorize"):  # pandas, where a null has the code -1
        with suppress(TypeError):  # A list has no hash.
            codes, distinct = column.factorize()
            values: Floats = floats(levels([*distinct.tolist(), None]))[codes]
            return values
    elif str(getattr(column, "dtype", "")).startswith(("String", "Categorical", "Enum")):  # Polars
        distinct = column.drop_nulls().unique().to_list()
        if distinct:
            return _to_numpy(column.replace_strict(distinct, list(map(float, levels(distinct)))))
    return np.array(levels(_to_numpy(column).tolist()), np.float64)


def _is_blank(value: Any) -> bool:
    """Empty text is how SPSS, Stata and SAS write a missing word."""
    return not value if isinstance(value, str) else is_null(value)


def is_null(value: Any) -> bool:
    """None, NaN of any type, or pandas' NA and NaT."""
    if isinstance(value, float | np.floating | Decimal):
        return value.is_nan() if isinstance(value, Decimal) else math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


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


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(
        value, bool | np.timedelta64
    )


def _number(feature: Feature | None, value: Any) -> float:
    if is_null(value) or (feature and isinstance(value, str) and feature.is_missing_code(value)):
        return math.nan
    if not _is_number(value):
        return math.inf
    if isinstance(value, np.float32):
        return float(str(value))
    return float(value) if abs(value) < 1e300 else math.inf


def _wrong_type(feature: Feature, value: Any) -> str:
    kind = "text" if isinstance(value, str) else f"a {type(value).__name__.rstrip('_64')}"
    return f"{feature.name} must be {feature.accepted}, not {kind}. Convert its type first."


def _may_be_a_feature(task: Task, name: str, column: Any) -> bool:
    by_position = getattr(column, "iloc", column)
    values = chain.from_iterable(_to_numpy(by_position[rows]) for rows in blocks(len(column), 1000))
    known = list(islice(filterfalse(is_null, values), 1000))
    numeric = [x for x in (_number(None, value) for value in known) if math.isfinite(x)]
    return holds_levels(task, name, known) or is_measurement(task, name, numeric)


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


def as_cells(array: np.ndarray) -> list[str]:
    """A column of labels, ids or groups, as a file would write it."""
    if array.dtype.kind in "fM":
        array = as_decimals(array) if array.dtype.kind == "f" else array.astype("datetime64[s]")
    return ["" if is_null(value) else _as_text(value) for value in array.tolist()]


def _as_text(value: object) -> str:
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
