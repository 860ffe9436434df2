"""What a cell holds: a number with a decimal point or a decimal comma, a level, or nothing."""

import datetime
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

import numpy as np
import orjson

from medpredict.ml.arrays import Bools, Floats, floats
from medpredict.tables.sheet import Chunk, TypedCell, as_levels
from medpredict.task.columns import Placement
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
    if _UNGROUPED.fullmatch(cell):  # nearly all are, and cleaning is slow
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
    text = _cleaned(cell)
    return text[1:].removeprefix("=").lstrip() if text.startswith(_LIMIT_SIGNS) else text


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The marks that are surely decimal: `26,5` proves that the comma is, and `1,200` does not."""
    characters: set[str] = set()
    for text in map(_digits, set(cells)):
        if grouped := _GROUPED.fullmatch(text):
            characters.update(text.replace(grouped[1], ""))
        elif _UNGROUPED.fullmatch(text):
            characters.update(text)
    return characters & {".", ","}


def read_number(cell: str, marks: set[str], highest: float = math.inf) -> float:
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
    if marks == {mark} or (as_thousands > highest and (mark in marks or mark == ".")):
        return as_decimal
    return math.inf


def read_numbers(cells: Sequence[str], marks: set[str], highest: float = math.inf) -> Floats:
    """`read_number` for each cell."""
    values = read_simple_numbers("\n".join([*cells, ""]).encode(errors="replace"), "\n", marks)
    if values is not None and len(values) == len(cells):
        return values
    value_of = {cell: read_number(cell, marks, highest) for cell in set(cells)}
    return floats([value_of[cell] for cell in cells])


def read_lone_column(cells: Sequence[str]) -> Floats:
    """Numbers that are no feature's, so only their own column shows the decimal mark.

    If no cell shows it, `1.281` is a decimal, unless others are like `985`, with no decimals.
    """
    distinct = set(cells)
    if not (marks := decimal_marks(distinct)):
        has_hundreds = any(len(cell.strip()) == 3 and cell.strip().isdecimal() for cell in distinct)
        marks = {","} if has_hundreds and any("." in cell for cell in distinct) else {"."}
    return read_numbers(cells, marks)


def read_simple_numbers(cells: bytes, separator: str, marks: set[str]) -> Floats | None:
    """What `read_number` gives, many times faster, for cells that each end in a separator or \\n.

    The cells become a JSON array for orjson. The result is None unless each is empty, is `NA`, or
    has only digits, a minus sign and the file's one decimal mark. Spaces may pad a number.
    """
    as_json = bytearray(b"!" * 256)  # any other byte becomes one that JSON refuses
    for byte in b"0123456789-NA ":
        as_json[byte] = byte
    if len(marks) == 1:
        as_json[ord(*marks)] = ord(".")
    as_json[ord(separator)] = as_json[ord("\n")] = ord(",")
    array = b"," + cells.translate(as_json)
    if b"N" in array:
        array = array.replace(b"NA", b"null")
    if (values := _parsed(array)) is None or not len(values):  # Looking for gaps first is slower.
        values = _parsed(array.replace(b",,", b",null,").replace(b",,", b",null,"))
    return values


def _parsed(array: bytes) -> Floats | None:
    try:
        return floats(orjson.loads(b"[%s]" % memoryview(array)[1:-1]))
    except ValueError:
        return None


def read_level(feature: Feature, cell: str) -> float:
    """The index of the cell's level: NaN if it is missing, and infinity if it is unknown."""
    number = feature.level_number(cell)  # this goes first, as a level may be called `unknown`
    if number == math.inf and (code := ungrouped_number(cell)) is not None:
        number = feature.level_number(code)  # 01 is the level 1
    return math.nan if number == math.inf and is_missing(cell) else number


def _without_false_diagnoses(
    feature: Feature, cells: Sequence[str], values: Floats, factor: float
) -> Floats:
    """Read as its number, `<200` would meet a diagnostic level of 200. So it is unreadable."""
    if feature.diagnostic_from is None:
        return values
    reached = np.flatnonzero(feature.in_own_unit(values, factor) >= feature.diagnostic_from)
    values = values.copy()
    values[[at for at in reached.tolist() if is_limit(cells[at], _BELOW)]] = math.inf
    return values


class RowParser:
    """Turns rows into the task's matrix, in its units. An unreadable cell becomes infinity."""

    def __init__(self, task: Task, placements: Mapping[int, Placement], marks: set[str]) -> None:
        self._task, self._placements, self._marks = task, placements, marks

    def parse(self, rows: list[list[str]]) -> Floats:
        values = {}
        for index, (column, _, _) in self._placements.items():
            values[column] = self.as_written(index, [cells[column] for cells in rows])
        return self._matrix(values, len(rows))

    def limits(self, rows: list[list[str]]) -> Bools | None:
        """Which values are a laboratory's limit, [n, d], or None if there is no such cell."""
        found = np.zeros((len(rows), len(self._task.features)), np.bool_)
        for index, (column, _, _) in self._placements.items():
            cells = [cells[column] for cells in rows]
            text = "".join(cells)
            if not self._task.features[index].levels and any(x in text for x in _LIMIT_SIGNS):
                found[:, index] = list(map(is_limit, cells))
        return found if found.any() else None

    def parse_chunk(self, chunk: Chunk, width: int) -> Floats | None:
        """The same result without looking at each cell, if the chunk can give its numbers."""
        if self._task.has_categories:
            return None
        values = chunk.numbers([p.column for p in self._placements.values()], width, self._marks)
        return None if values is None else self._matrix(values, len(chunk.row_numbers))

    def as_written(self, index: int, cells: Sequence[str]) -> Floats:
        """One feature's values, before their unit is converted."""
        feature = self._task.features[index]
        if feature.missing_codes and not feature.levels:
            coded = {cell for cell in set(cells) if feature.is_missing_code(cell)}
            cells = ["" if cell in coded else cell for cell in cells]
        if not feature.levels:
            factor = self._placements[index].factor
            values = read_numbers(cells, self._marks, feature.high / factor)
            return _without_false_diagnoses(feature, cells, values, factor)
        cells = as_levels(cells, lambda text: math.isfinite(read_level(feature, text)))
        level_of = {cell: read_level(feature, cell) for cell in set(cells)}
        return floats([level_of[cell] for cell in cells])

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

    def _matrix(self, values: Mapping[int, Floats], rows: int) -> Floats:
        columns = [np.full(rows, np.nan)] * len(self._task.features)
        for index, (column, _, factor) in self._placements.items():
            columns[index] = self._task.features[index].in_own_unit(values[column], factor)
        return self._task.mark_missing(np.array(columns).T)


def as_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case float():
            if math.isnan(value):
                return ""
            text = repr(value).removesuffix(".0")
        case bool():
            text = str(value).upper()
        case Decimal():
            text = f"{value:f}"
        case str() if is_number(value):  # a writer would otherwise take it for one
            text = value
        case datetime.datetime() | datetime.time() if value.tzinfo:
            return str(value)
        case int() | datetime.date() | datetime.time() | datetime.timedelta():
            text = str(value)
        case _:
            return str(value)
    cell = TypedCell(text)
    cell.value = value
    return cell


def never_blank(cells: list[str]) -> list[str]:
    """A record with no values is still a record, so it must not pass for an empty line."""
    return cells if any(map(str.strip, cells)) else ["NA"] * len(cells)
