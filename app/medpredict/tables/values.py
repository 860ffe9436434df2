"""What a cell holds: a number with a decimal point or a decimal comma, a level, or nothing."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from medpredict.ml.arrays import Bools, Floats, floats
from medpredict.tables.sheet import Chunk, as_levels, factorise, in_percent, simple_numbers_in
from medpredict.task.columns import Placements
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

_MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#null!", "<na>", "nan", "null", "none", "nil", "\\n"}
    | {"?", ".", "-", "--", "–", "—", "missing", "unknown", "not measured"}
)
_BELOW = "<", "≤", "\N{FULLWIDTH LESS-THAN SIGN}"
_LIMIT_SIGNS = *_BELOW, ">", "≥", "\N{FULLWIDTH GREATER-THAN SIGN}"
_ERROR = re.compile(r"#[A-Z/0_¡¿]+[!?]|Err:\d{3}")  # a spreadsheet's, such as #DIV/0!
_UNGROUPED = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
# With thousands separators, of which the first is captured. `1,200` matches both patterns.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,\s'’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def is_error(cell: str) -> bool:
    return bool(_ERROR.fullmatch(cell.strip()))


def is_limit(cell: str, signs: tuple[str, ...] = _LIMIT_SIGNS) -> bool:
    """Whether it is a laboratory's limit, such as `<0.5`, which is read as that number."""
    return cell.lstrip().startswith(signs) and is_number(cell)


def is_number(cell: str) -> bool:
    if _UNGROUPED.fullmatch(cell):  # Nearly all numbers match, and cleaning is slow.
        return True
    text = _digits(cell)
    return bool(_UNGROUPED.fullmatch(text) or _GROUPED.fullmatch(text))


def ungrouped_number(cell: str) -> float | None:
    """The cell's value if a point or a comma in it is the decimal mark, as in a code like `1,0`."""
    text = _cleaned(cell)
    return float(text.replace(",", ".")) if _UNGROUPED.fullmatch(text) else None


def _cleaned(cell: str) -> str:
    return cell.strip().replace("\N{MINUS SIGN}", "-").replace("\N{FULLWIDTH FULL STOP}", ".")


def _digits(cell: str) -> str:
    """The cell without padding, and without the sign of a limit such as `<=0.5`."""
    text = _cleaned(cell)
    return text[1:].removeprefix("=").lstrip() if text.startswith(_LIMIT_SIGNS) else text


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that some cell proves to be decimal: `26,5` does, and `1,200` does not."""
    texts = set(cells)
    marks = set()
    for mark in ".,":
        if any(_proves(text, mark) for text in texts):
            marks.add(mark)
    return marks


def _proves(cell: str, mark: str) -> bool:
    if cell.isascii() and mark not in cell:
        return False
    text = _digits(cell)
    if grouped := _GROUPED.fullmatch(text):
        return mark in text.replace(grouped[1], "")
    return mark in text and bool(_UNGROUPED.fullmatch(text))


def _read_number(cell: str, marks: set[str], highest: float = math.inf) -> float:
    """The cell's value: NaN if it is missing, and infinity if it is ambiguous or not a number.

    `marks` are the file's decimal marks, and `highest` is the largest value that is possible.
    """
    if is_missing(cell):
        return math.nan
    text = _digits(cell)
    as_decimal = ungrouped_number(text)
    grouped = _GROUPED.fullmatch(text)
    if not grouped:
        return math.inf if as_decimal is None else as_decimal

    mark = grouped[1]
    as_thousands = float(text.replace(mark, "").replace(",", "."))
    if as_decimal is None or (marks and mark not in marks):
        return as_thousands
    may_be_decimal = mark in marks or mark == "."
    if marks == {mark} or (may_be_decimal and as_thousands > highest):
        return as_decimal
    return math.inf


def read_numbers(cells: Sequence[str], marks: set[str], highest: float = math.inf) -> Floats:
    """`_read_number` for each cell."""
    values = simple_numbers_in(cells, marks).copy()
    rows = np.flatnonzero(np.isinf(values))
    texts, which = factorise([cells[at] for at in rows.tolist()])
    values[rows] = floats([_read_number(text, marks, highest) for text in texts])[which]
    return values


def read_lone_column(cells: Sequence[str]) -> Floats:
    """Numbers that are no feature's, so only their own column shows the decimal mark.

    If no cell shows it, `1.281` is a decimal, unless others are like `985`, with no decimals.
    """
    distinct = set(cells)
    marks = decimal_marks(distinct)
    if not marks:
        has_points = any("." in cell for cell in distinct)
        has_hundreds = any(len(cell) == 3 and cell.isdecimal() for cell in map(str.strip, distinct))
        marks = {"," if has_points and has_hundreds else "."}
    return read_numbers(cells, marks)


def read_level(feature: Feature, cell: str) -> float:
    """The index of the cell's level: NaN if it is missing, and infinity if it is unknown."""
    number = feature.level_number(cell)  # This goes first, as a level may be called `unknown`.
    if number == math.inf and (code := ungrouped_number(cell)) is not None:
        number = feature.level_number(code)  # 01 is the level 1.
    return math.nan if number == math.inf and is_missing(cell) else number


class RowParser:
    """Turns a chunk into the task's matrix, in its units. An unreadable cell becomes infinity."""

    def __init__(self, task: Task, placements: Placements, marks: set[str]) -> None:
        self._task, self._placements, self._marks = task, placements, marks

    def parse(self, chunk: Chunk) -> tuple[Floats, Bools]:
        """The values, [n, d], and which of them were written as a limit such as `<0.5`."""
        features, placements = self._task.features, self._placements
        values = np.full((len(features), len(chunk.lengths)), np.nan)
        limits = np.zeros(values.shape, np.bool_)
        numeric = [index for index in placements if not features[index].levels]
        if numeric:
            values[numeric] = chunk.numbers([placements[f].column for f in numeric], self._marks)
        has_texts = np.isinf(values).any(axis=1).tolist()
        for index, (column, _, factor) in placements.items():
            feature = features[index]
            if feature.levels:
                texts, which = chunk.distinct(column)
                values[index] = self.as_written(index, texts)[which]
            elif has_texts[index]:
                rows = np.flatnonzero(np.isinf(values[index]))
                texts, which = chunk.distinct(column, rows)
                values[index, rows] = self.as_written(index, texts)[which]
                limits[index, rows] = np.array(list(map(is_limit, texts)))[which]
            if factor != 1:
                values[index] = feature.in_own_unit(values[index], factor)
        return self._task.mark_missing(values.T), limits.T

    def as_written(self, index: int, cells: Sequence[str]) -> Floats:
        """One feature's values, before their unit is converted."""
        feature, factor = self._task.features[index], self._placements[index].factor
        if feature.levels:
            cells = as_levels(cells, lambda text: math.isfinite(read_level(feature, text)))
            return floats([read_level(feature, cell) for cell in cells])
        if in_percent(self._placements[index].unit or feature.unit):
            cells = [cell.strip().removesuffix("%") or cell for cell in cells]
        if feature.missing_codes:
            cells = ["" if feature.is_missing_code(cell) else cell for cell in cells]
        values = read_numbers(cells, self._marks, feature.high / factor)
        if feature.diagnostic_from is not None:
            # Read as its number, `<200` would meet a diagnostic level of 200. So it is unreadable.
            is_diagnostic = feature.in_own_unit(values, factor) >= feature.diagnostic_from
            for at in np.flatnonzero(is_diagnostic).tolist():
                if is_limit(cells[at], _BELOW):
                    values[at] = math.inf
        return values

    def refusal(self, index: int, cells: list[str], value: float) -> str:
        """Why a feature's value in this row, which `Task.faults` marked, is refused."""
        feature, placement = self._task.features[index], self._placements[index]
        text = _digits(cells[placement.column])
        if feature.levels or not math.isinf(value):
            return feature.refusal(value, placement.unit)
        if text.startswith("="):
            return (
                f"{feature.name} is an uncalculated formula: turn on automatic calculation, and "
                "save the file again."
            )
        if feature.diagnostic_from is not None and is_limit(cells[placement.column], _BELOW):
            return (
                f"{feature.name} is only known to be under a limit, which does not show if it "
                "meets the diagnostic criterion. Give the measured value."
            )
        if is_error(text):
            return (
                f"{feature.name} is a spreadsheet's error: correct its formula, or empty the cell."
            )
        if not is_number(text):
            return f"{feature.name} is not a number: give {feature.accepted}."
        if grouped := _GROUPED.fullmatch(text):
            return (
                f"{feature.name} is ambiguous: nothing in the file shows whether '{grouped[1]}' is "
                "its decimal mark or separates thousands. Drop the separator, or add a fourth "
                "decimal."
            )
        return feature.refusal(value, placement.unit)
