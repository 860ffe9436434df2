"""What the reader of every format gives: sheets, whose rows come in chunks of columns.

A cell has two representations. Its text and its number are what the user meant, and the model reads
those. Its stored value is what the file holds, and a scored file gives that back.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any, NotRequired

import numpy as np
import orjson
from numpy.typing import NDArray
from typing_extensions import TypedDict

from medpredict.errors import listed, quoted
from medpredict.ml.arrays import Bools, Floats, Ints, floats

Bytes = NDArray[np.uint8]
Row = tuple[int, list[str]]  # the number that a spreadsheet would show, and the cells

HEADER_WITHIN = 200  # The header must be among this many rows at the top.

# A sheet's head, from which its columns and its decimal mark are judged, ends at either of these.
HEAD_ROWS = 400
_HEAD_CHARACTERS = 1 << 20


class LeftOut(TypedDict):
    """A sheet or a row that was neither scored nor failed."""

    sheet: NotRequired[str]
    row: NotRequired[int]
    reason: str


def describe_left_out(left_out: Sequence[LeftOut]) -> list[str]:
    """A line for each sheet, and one for all the rows that were left out for the same reason."""
    lines, rows = [], defaultdict(list)
    for each in left_out:
        if "sheet" in each:
            lines.append(f"Left out the sheet {quoted(each['sheet'])}. {each['reason']}")
        else:
            rows[each["reason"]].append(str(each["row"]))
    for reason, numbers in rows.items():
        noun = "rows" if len(numbers) > 1 else "row"
        lines.append(f"Left out {noun} {listed(numbers, 20)}. {reason}")
    return lines


class Chunk(ABC):
    """A bounded number of rows, as columns. A row that is too short is empty in those it lacks."""

    row_numbers: Sequence[int]
    lengths: Ints  # how many cells each row has
    hidden_rows: Collection[int] = ()  # the numbers of those that a workbook does not show
    units: Mapping[int, str] = {}  # of the features, by column, once a table has matched them

    @abstractmethod
    def texts(self, column: int) -> list[str]: ...

    @abstractmethod
    def row(self, at: int) -> list[str]: ...

    @abstractmethod
    def part(self, rows: slice) -> "Chunk": ...

    def stored(self, column: int) -> Sequence[Any]:
        return self.texts(column)

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        """[columns, rows]: NaN for an empty cell, and infinity for one whose text must be read."""
        return np.array([simple_numbers_in(self.texts(column), marks) for column in columns])

    def distinct(self, column: int, rows: Ints | None = None) -> tuple[list[str], Ints]:
        """The distinct texts of these rows, and each row's index among them."""
        texts = self.texts(column)
        if rows is not None:
            texts = [texts[at] for at in rows.tolist()]
        return factorise(texts)

    def is_irregular(self, width: int) -> Bools:
        """Which rows span several lines, or do not have `width` cells."""
        return np.not_equal(self.lengths, width)

    def lines(self, separator: str) -> list[str] | None:
        """The rows as the file wrote them, if that was as valid CSV with this separator."""
        return None

    def filled_rows(self) -> list[Row]:
        rows = zip(self.row_numbers, map(self.row, range(len(self.lengths))), strict=True)
        return [row for row in rows if "".join(row[1]).strip()]


class RowChunk(Chunk):
    """For a reader that gives one row of text at a time."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = [cells for _, cells in rows]
        self.row_numbers = [number for number, _ in rows]
        self.lengths = np.array(list(map(len, self._rows)))

    def texts(self, column: int) -> list[str]:
        return [cells[column] if column < len(cells) else "" for cells in self._rows]

    def row(self, at: int) -> list[str]:
        return self._rows[at]

    def part(self, rows: slice) -> Chunk:
        return RowChunk(list(zip(self.row_numbers[rows], self._rows[rows], strict=True)))

    def is_irregular(self, width: int) -> Bools:
        texts = map("".join, self._rows)
        has_line_ends = ["\n" in text or "\r" in text for text in texts]
        return np.logical_or(super().is_irregular(width), has_line_ends)


class TypedChunk(Chunk):
    """For a format whose values have types. None and NaN are empty cells."""

    def __init__(self, row_numbers: Sequence[int], columns: Sequence[Sequence[Any]]) -> None:
        self.row_numbers, self._columns = row_numbers, columns
        self.lengths = np.full(len(row_numbers), len(columns))

    def stored(self, column: int) -> Sequence[Any]:
        return self._columns[column] if column < len(self._columns) else [None] * len(self.lengths)

    def texts(self, column: int) -> list[str]:
        return list(map(as_text, self.stored(column)))

    def row(self, at: int) -> list[str]:
        return [as_text(values[at]) for values in self._columns]

    def part(self, rows: slice) -> Chunk:
        return TypedChunk(self.row_numbers[rows], self._columns_in(rows))

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        return np.array([_typed_numbers(self.stored(column)) for column in columns])

    def _columns_in(self, rows: slice) -> list[Any]:
        return [values[rows] for values in self._columns]


def _typed_numbers(values: Sequence[Any]) -> Floats:
    """A value that is not a plain number becomes infinity, so that its text is read."""
    plain = {float, NoneType}
    if not plain.issuperset(map(type, values)):
        values = [
            x if type(x) in plain or (type(x) is int and abs(x) < 1e300) else np.inf for x in values
        ]
    return floats(values)


def in_percent(unit: str | None) -> bool:
    return "%" in (unit or "") or "percent" in (unit or "").casefold()


def as_text(value: object) -> str:
    """A stored value as a text file would write it."""
    match value:
        case None:
            return ""
        case float():
            return "" if math.isnan(value) else repr(float(value)).removesuffix(".0")
        case bool():
            return str(value).upper()
        case Decimal():
            return f"{value:f}"
        case timedelta():  # in hours, as a spreadsheet shows it
            hours, rest = divmod(abs(value), timedelta(hours=1))
            return "-" * (value.days < 0) + str(hours) + str(rest).removeprefix("0")
    return value if isinstance(value, str) else str(value)  # A CodedCell keeps its labels.


def factorise(texts: list[Any]) -> tuple[list[Any], Ints]:
    """The distinct values, and the index of each value among them."""
    index = {text: at for at, text in enumerate(dict.fromkeys(texts))}
    return list(index), np.fromiter(map(index.__getitem__, texts), np.intp, len(texts))


def simple_numbers_in(cells: Sequence[str], marks: set[str]) -> Floats:
    text = np.frombuffer("\n".join([*cells, ""]).encode(errors="replace"), np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    if len(ends) != len(cells):  # A cell holds a line end.
        return np.full(len(cells), np.inf)
    return simple_numbers(text, ends, np.ones(len(ends), np.bool_), "\n", marks)


def simple_numbers(
    text: Bytes, ends: Ints, wanted: Bools, separator: str, marks: set[str]
) -> Floats:
    """The value of each wanted cell of a text, given where each cell ends.

    A simple number has only digits, a minus sign, the file's one decimal mark and padding. Such
    cells become one JSON array for orjson, which is many times faster than reading each. An empty
    cell is NaN, and any other is infinity.
    """
    as_json = bytearray(b"!" * 256)  # for any byte that a simple number cannot have
    for byte in b"0123456789- ":
        as_json[byte] = byte
    if len(marks) == 1:
        as_json[ord(*marks)] = ord(".")
    as_json[ord(separator)] = as_json[ord("\n")] = ord(",")

    sizes = np.diff(ends, prepend=-1)  # Each includes the cell's separator.
    is_simple = wanted & (sizes > 1)
    array = _gather(text, sizes, is_simple).translate(as_json)
    if b"!" in array:
        cells = np.flatnonzero(is_simple)
        strays = np.flatnonzero(np.frombuffer(array, np.uint8) == ord("!"))
        ends_in_array = sizes[cells].cumsum()
        is_simple[cells[ends_in_array.searchsorted(strays, "right")]] = False
        array = _gather(text, sizes, is_simple).translate(as_json)
    try:
        without_last_comma = memoryview(array)[:-1]
        numbers = floats(orjson.loads(b"[%s]" % without_last_comma))
    except ValueError:  # JSON has no 007 and no 1., so the texts must then be read.
        numbers = np.empty(0)
    if len(numbers) == len(ends):
        return numbers
    values = np.where(sizes == 1, np.nan, np.inf)
    if len(numbers) == np.count_nonzero(is_simple):
        values[is_simple] = numbers
    return values


def _gather(text: Bytes, sizes: Ints, cells: Bools) -> bytes:
    return (text if cells.all() else text[np.repeat(cells, sizes)]).tobytes()


@dataclass
class Sheet:
    """A workbook's sheet, a frame, or a text file that is split at one separator."""

    chunks: Iterator[Chunk]
    name: str | None = None  # in a workbook
    why_unread: str = ""  # if the reader skipped it
    preview: list[Row] = field(default_factory=list)  # the first rows, to compare separators by
    separator: str = ","  # for writing the rows back
    encoding: str | None = None  # of a text file
    header: list[str] | None = None  # if the format declares it
    decimal_mark: str | None = None  # if the format fixes it
    comment_mark: str | None = None  # if the format defines one
    errors: dict[int, str] = field(default_factory=dict)  # of rows that the reader failed

    def read_head(self) -> tuple[list[Row], bool]:
        """Enough rows to find the header and judge the columns, and whether more may follow.

        They stay in `chunks`.
        """
        head: list[Row] = []
        characters, taken, has_more = 0, [], False
        for chunk in self.chunks:
            if rows := chunk.filled_rows():
                taken.append(chunk)
            head += rows
            for _, cells in rows:
                characters += len("".join(cells)) + len(cells)
            has_more = len(head) >= HEAD_ROWS or characters >= _HEAD_CHARACTERS
            if has_more:
                break
        self.chunks = chain(taken, self.chunks)
        return head, has_more


# Each item lists the ways to read one sheet. Only text has several: one for each separator.
Sheets = Generator[list[Sheet]]


def column_of(rows: Iterable[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in rows if column < len(cells)]


def usual_length(rows: list[Row]) -> int:
    """The most common number of cells."""
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0]


_ANSWERS = dict.fromkeys(["no", "n", "false", "negative", "absent"], "0")
_ANSWERS |= dict.fromkeys(["yes", "y", "true", "positive", "present"], "1")


class CodedCell(str):
    """A value of a column that has value labels. Its text is the code, so a number stays one."""

    labels: Mapping[str, str]  # of every code of its column


def labels_of(cells: Sequence[str]) -> Mapping[str, str]:
    """The label of each code of this column, if it has any."""
    return next((cell.labels for cell in cells if isinstance(cell, CodedCell)), {})


def with_labels(cells: Sequence[str]) -> list[str]:
    labels = labels_of(cells)
    return [labels.get(cell, cell) for cell in cells]


def as_category(cells: Sequence[str]) -> Sequence[str]:
    """With no task to go by, a column is a category if each of its values has a label."""
    labels = labels_of(cells)
    is_labelled = labels and all(cell in labels for cell in cells if cell)
    return with_labels(cells) if is_labelled else cells


def as_levels(cells: Sequence[str], is_level: Callable[[str], bool]) -> Sequence[str]:
    """A category's codes or its labels, whichever spell more of its levels. Labels win a tie.

    Where the levels are 0 and 1, the labels "no" and "yes" spell them, whatever their codes. If
    such a label contradicts its code, any other value is refused. A label such as "smoker" cannot
    be checked against 0 and 1, so its code is read.
    """
    labels = labels_of(cells)
    if labels and is_level("0") and is_level("1") and not is_level("2"):
        answers = {code: _ANSWERS.get(label.strip().casefold()) for code, label in labels.items()}
        if any(answer not in (None, code) for code, answer in answers.items()):
            return [cell and (answers.get(cell) or "neither yes nor no") for cell in cells]
    known_labels = sum(map(is_level, labels.values()))
    if known_labels and known_labels >= sum(map(is_level, labels)):
        return with_labels(cells)
    return cells
