"""Rows as Python code holds them: dicts, arrays, and pandas and Polars frames.

Each value is read by its type. Text is never taken for a number, and a null never for a level.
"""

import math
import numbers
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import chain, filterfalse, islice, product
from typing import Any, NamedTuple

import numpy as np

from medpredict.errors import InputError, Problem
from medpredict.ml.arrays import Bools, Floats, blocks
from medpredict.task.columns import (
    Placement,
    Placements,
    holds_levels,
    in_order,
    is_measurement,
    match_columns,
    unknown_columns,
)
from medpredict.task.definition import Task
from medpredict.task.feature import Feature, round_significant


class Frame(NamedTuple):
    """Any kind of rows, as named columns."""

    header: list[str]
    columns: list[Any]  # arrays, or series of pandas or Polars, which are slow to convert
    rows: int
    own_columns: int  # Any after these come from a pandas index.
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
    """Read rows to predict for into a matrix. Each problem's location starts with its row."""
    if chosen and not hasattr(rows, "columns"):
        raise InputError("columns applies to a frame, and these rows are not one.")
    if hasattr(rows, "iloc") and rows.ndim == 1:  # one row of a frame
        rows = rows.to_dict()
    if isinstance(rows, Mapping):
        rows = [rows]
    if _is_records(rows):
        return _read_records(task, rows)
    values = read_frame(task, as_frame(rows, task.names), chosen)
    return values.X, values.problems(task.faults(values.X))


def _is_records(rows: Any) -> bool:
    return isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows)


def _read_records(
    task: Task, rows: Sequence[Mapping[Any, Any]]
) -> tuple[Floats, Iterator[Problem]]:
    """Each key must be a feature or `id`. Dicts that have the same keys are read together."""
    groups = defaultdict(list)
    for number, row in enumerate(rows):
        groups[tuple(row)].append(number)
    X = np.full((len(rows), len(task.features)), np.nan)
    problems = []
    for group in groups.values():
        frame = as_frame([rows[number] for number in group], task.names)
        matches, bad_keys = task.name_table.match_keys([key for key in frame.header if key != "id"])
        if bad_keys:
            problems += [p._replace(loc=(row, *p.loc)) for row, p in product(group, bad_keys)]
            continue
        placements = {
            match.feature: Placement(frame.header.index(key), match.unit, match.factor)
            for key, match in matches.items()
        }
        values = _read(task, frame, placements)
        X[group] = values.X
        for problem in values.problems(task.faults(values.X)):
            at, feature = problem.loc
            problems.append(problem._replace(loc=(group[int(at)], feature)))
    return X, iter(sorted(problems, key=lambda problem: problem.loc[0]))


def as_frame(rows: Any, names: Sequence[str]) -> Frame:
    """`names` are those of the columns of an array."""
    if hasattr(rows, "get_columns"):  # Polars
        return Frame(rows.columns, rows.get_columns(), len(rows), rows.width)
    if hasattr(rows, "iloc") and rows.ndim == 2:
        return _from_pandas(rows)
    if _is_records(rows):
        keys = list(dict.fromkeys(chain.from_iterable(rows)))
        arrays = [_values_of(key, rows) for key in keys]
        return Frame(list(map(str, keys)), arrays, len(rows), len(keys))
    array = as_array(rows)
    if array.ndim != 2 or array.shape[1] != len(names):
        raise InputError(
            "Give a dict, a list of dicts, a pandas or Polars frame, or a 2-D array with these "
            f"{len(names)} columns in order: {', '.join(names)}."
        )
    matrix = array if array.dtype == np.float64 else None
    return Frame(list(names), list(array.T), len(array), len(names), matrix)


def _values_of(key: Any, rows: Sequence[Mapping[Any, Any]]) -> np.ndarray:
    return np.fromiter((row.get(key) for row in rows), object, len(rows))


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
    unknown = unknown_columns(task, header[: frame.own_columns], set_aside)
    measured = [c for c in unknown if _may_be_a_feature(task, header[c], frame.columns[c])]
    return _read(task, frame, match_columns(task, header, measured, chosen))


def _read(task: Task, frame: Frame, placements: Placements) -> FrameValues:
    d = len(task.features)
    is_in_order = placements == in_order(task) and d <= frame.own_columns
    if frame.matrix is not None and is_in_order and not task.has_categories:
        X = frame.matrix[:, :d]  # It needs no copy.
    else:
        X = np.empty((frame.rows, d), order="F")
        for index, feature in enumerate(task.features):
            if placement := placements.get(index):
                X[:, index] = read_column(
                    feature, frame.columns[placement.column], placement.factor
                )
            else:
                X[:, index] = np.nan
    return FrameValues(task, frame, placements, task.mark_missing(X))


def read_column(feature: Feature, column: Any, factor: float = 1) -> Floats:
    if feature.levels:
        return _read_levels(feature, column)
    values = _to_numpy(column)
    if values.dtype.kind not in "iuf":
        values = np.array([_number(feature, value) for value in values], np.float64)
    return feature.in_own_unit(as_decimals(values), factor)


def _read_levels(feature: Feature, column: Any) -> Floats:
    """A series finds its distinct values quickly, and only those are looked up."""

    def encode(values: Iterable[Any]) -> Floats:
        return np.array(
            [math.nan if _is_blank(x) else feature.level_number(x) for x in values], float
        )

    if hasattr(column, "factorize"):  # pandas, where a null has the code -1
        with suppress(TypeError):  # A value may be unhashable, as a list is.
            codes, distinct = column.factorize()
            values: Floats = encode([*distinct.tolist(), None])[codes]
            return values
    elif str(getattr(column, "dtype", "")).startswith(("String", "Categorical", "Enum")):  # Polars
        distinct = column.drop_nulls().unique().to_list()
        if distinct:
            return _to_numpy(column.replace_strict(distinct, encode(distinct).tolist()))
    return encode(_to_numpy(column).tolist())


def _is_blank(value: Any) -> bool:
    """Empty text is how SPSS, Stata and SAS write a missing word."""
    return not value if isinstance(value, str) else _is_null(value)


def _is_null(value: Any) -> bool:
    """None, NaN of any type, or pandas' NA and NaT."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    if isinstance(value, Decimal):
        return value.is_nan()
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
    is_real = isinstance(value, numbers.Real | Decimal)
    return is_real and not isinstance(value, bool | np.timedelta64)


def _number(feature: Feature | None, value: Any) -> float:
    if _is_null(value) or (feature and isinstance(value, str) and feature.is_missing_code(value)):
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
    """Judge a column by its first 1,000 values that are not null."""
    by_position = getattr(column, "iloc", column)
    values = chain.from_iterable(_to_numpy(by_position[rows]) for rows in blocks(len(column), 1000))
    known = list(islice(filterfalse(_is_null, values), 1000))
    numeric = [_number(None, value) for value in known]
    finite = list(filter(math.isfinite, numeric))
    return holds_levels(task, name, known) or is_measurement(task, name, finite)


def aligned(values: Any, rows: Any, count: int, keyword: str) -> np.ndarray:
    """One value for each row, as an array. If both have a pandas index, they are joined by it."""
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
    if array.dtype.kind == "f":
        array = as_decimals(array)
    elif array.dtype.kind == "M":
        array = array.astype("datetime64[s]")
    return list(map(_as_text, array.tolist()))


def _as_text(value: object) -> str:
    if _is_null(value):
        return ""
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
