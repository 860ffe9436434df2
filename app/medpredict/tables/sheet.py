"""What the reader of every format gives: sheets of numbered rows of text cells.

Statistics packages store codes, such as 1 and 2, with labels. A cell keeps both, since a task may
name either.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NotRequired

from typing_extensions import TypedDict

from medpredict.errors import listed, quoted
from medpredict.ml.arrays import Floats

Row = tuple[int, list[str]]  # the number that a spreadsheet would show, and the cells

HEADER_WITHIN = 200  # rows from the top

HEAD_ROWS = 400
_HEAD_CHARACTERS = 1 << 20


class TypedCell(str):
    """A cell's text, with the date, time, boolean, number or text that its format stored.

    It passes through the pipe as text, and lets a writer give the cell its type back.
    """

    value: object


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


class Chunk:
    """A bounded number of rows. A reader may subclass it to avoid making a string of each cell."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows

    @cached_property
    def row_numbers(self) -> Sequence[int]:
        return [number for number, _ in self.rows]

    def filled_rows(self) -> list[Row]:
        return [row for row in self.rows if "".join(row[1]).strip()]

    def column(self, column: int) -> list[str]:
        return column_of(self.rows, column)

    def lines(self, separator: str) -> list[str]:
        return [separator.join(cells) for _, cells in self.rows]

    def was_split_at(self, separator: str) -> bool:
        """If so, no cell holds it."""
        return False

    def numbers(self, columns: list[int], width: int, marks: set[str]) -> dict[int, Floats] | None:
        """These columns as numbers, or None if the rows have to be parsed cell by cell."""
        return None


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
    # For a workbook: how its formats show some numbers, by row number and then by column.
    shown: dict[int, dict[int, str]] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)  # of rows that the reader failed

    def read_head(self) -> tuple[list[Row], bool]:
        """Take enough rows to find the header and judge the columns. Say if more may follow."""
        head: list[Row] = []
        characters = 0
        for chunk in self.chunks:
            rows = chunk.filled_rows()
            head += rows
            characters += sum(len("".join(cells)) + len(cells) for _, cells in rows)
            if len(head) >= HEAD_ROWS or characters >= _HEAD_CHARACTERS:
                return head, True
        return head, False


# Each item lists the ways to read one sheet. Only text has several: one for each separator.
Sheets = Generator[list[Sheet]]


def column_of(rows: Iterable[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in rows if column < len(cells)]


def usual_length(rows: list[Row]) -> int:
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0]


class CodedCell(TypedCell):
    """A code that has a label. Its text is the code, so a measurement stays a number."""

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
    return with_labels(cells) if labels and labels.keys() >= set(filter(None, cells)) else cells


def as_levels(cells: Sequence[str], is_level: Callable[[str], bool]) -> Sequence[str]:
    """A category's codes or its labels, whichever spell more of its levels. Labels win a tie."""
    labels = labels_of(cells)
    known_labels = sum(map(is_level, labels.values()))
    if known_labels and known_labels >= sum(map(is_level, labels)):
        return with_labels(cells)
    return cells
