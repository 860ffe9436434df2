"""The number that a cell holds, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from medpredict.ml.arrays import Floats
from medpredict.task.columns import Source
from medpredict.task.feature import Feature
from medpredict.task.units import convert

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#null!", "<na>", "nan", "null", "none", "nil", "\\n"}
    | {"?", ".", "-", "--", "–", "—", "missing", "unknown", "not measured"}
)
_PLAIN = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,\s'’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TYPOGRAPHIC = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH FULL STOP}", "-.")
_REMEMBERED = 20_000


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def is_number(cell: str) -> bool:
    text = cell.strip()
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def decimal_marks(cells: Iterable[str]) -> frozenset[str]:
    """The marks that some cell can only be using for decimals: `26,5` shows one, `1,200` not."""
    marks: set[str] = set()
    for text in map(str.strip, set(cells)):
        if grouped := _GROUPED.fullmatch(text):
            marks.update(text.replace(grouped[1], ""))
        elif _PLAIN.fullmatch(text):
            marks.update(text)
    return frozenset(marks & {".", ","})


def read_number(cell: str, feature: Feature, marks: frozenset[str], highest: float) -> float:
    """The cell's value, NaN if it is missing, or a ValueError that says what is wrong."""
    if is_missing(cell):
        return math.nan
    text = cell.strip().translate(_TYPOGRAPHIC)
    plain, grouped = _PLAIN.fullmatch(text), _GROUPED.fullmatch(text)
    if not grouped:
        if not plain:
            if text.startswith("="):
                raise ValueError(
                    f"{feature.name} is an uncalculated formula: recalculate the file and save it."
                )
            raise ValueError(f"{feature.name} is not a number: give {feature.accepted}.")
        return float(text.replace(",", "."))

    mark = grouped[1]
    as_thousands = float(text.replace(mark, "").replace(",", "."))
    if not plain or (marks and mark not in marks):
        return as_thousands
    if marks == {mark} or (as_thousands > highest and (mark in marks or mark == ".")):
        return float(text.replace(",", "."))
    raise ValueError(
        f"{feature.name} is ambiguous: nothing in the file shows whether '{mark}' is its decimal "
        "mark or separates thousands. Drop the separator, or add a fourth decimal."
    )


class CellReader(dict[str, float]):
    """Maps one column's cells to numbers, reading each distinct cell once. Unreadable is inf."""

    def __init__(self, feature: Feature, marks: frozenset[str], source: Source) -> None:
        self._feature, self._marks, self._source = feature, marks, source

    def read(self, cells: Sequence[str]) -> Floats:
        """The cells' values, in the feature's own unit."""
        return convert(self.read_as_written(cells), self._source.factor)

    def read_as_written(self, cells: Sequence[str]) -> Floats:
        if len(self._marks) == 1 and not self._feature.levels:
            # Digits and the file's one decimal mark leave nothing to decide: `float` reads them.
            [mark] = self._marks
            if "".join(cells).replace(mark, "").isdecimal():
                plain = cells if mark == "." else " ".join(cells).replace(mark, ".").split(" ")
                with suppress(ValueError):  # an empty cell, or one with two marks
                    return np.fromiter(map(float, plain), np.float64, len(cells))
        return np.fromiter(map(self.__getitem__, cells), np.float64, len(cells))

    def __missing__(self, cell: str) -> float:
        try:
            value = self._read_cell(cell)
        except ValueError:
            return math.inf
        if len(self) < _REMEMBERED and len(cell) < 20:
            self[cell] = value
        return value

    def refusal(self, cell: str, value: float) -> str:
        """Why a cell that `Task.faults` marked is refused."""
        try:
            self._read_cell(cell)
        except ValueError as error:
            return str(error)
        return self._feature.refusal(value, self._source.unit)

    def _read_cell(self, cell: str) -> float:
        feature = self._feature
        if not feature.levels:
            return read_number(cell, feature, self._marks, feature.high / self._source.factor)
        number = feature.level_number(cell)  # a level may be called `none` or `unknown`
        if number == math.inf and _PLAIN.fullmatch(cell.strip()):
            number = feature.level_number(float(cell.replace(",", ".")))  # 1.0 is the level 1
        return math.nan if number == math.inf and is_missing(cell) else number
