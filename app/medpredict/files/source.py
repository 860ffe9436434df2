"""What text files, workbooks and frames have in common: numbered rows of text cells."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

Row = tuple[int, list[str]]  # the number that a spreadsheet would show, and the cells

_HEAD_ROWS = 400
_HEAD_CHARACTERS = 1 << 20


class LeftOut(TypedDict):
    """A sheet or a row that was neither scored nor failed."""

    sheet: NotRequired[str]
    row: NotRequired[int]
    reason: str


class PlainLines(NamedTuple):
    """Lines without quotes, which need not be split into cells unless something is amiss."""

    first_number: int
    text: str  # each line ends in \n
    separator: str


Batch = list[Row] | PlainLines


@dataclass
class RawRows:
    batches: Generator[Batch]  # each of a bounded size
    separator: str = ","  # for writing the rows back
    encoding: str | None = None  # of a text file
    header: list[str] | None = None  # if the kind of input declares it, and no row need be sought
    decimal_mark: str | None = None  # if the kind of input fixes it
    comment_mark: str | None = None  # if the kind of input defines one
    left_out: list[LeftOut] = field(default_factory=list)
    # For a workbook: how its formats show some numbers, by row number and then by column.
    shown: dict[int, dict[int, str]] = field(default_factory=dict)


def rows_of(batch: Batch) -> list[Row]:
    """The rows that are not empty."""
    if isinstance(batch, PlainLines):
        lines = enumerate(batch.text.split("\n"), batch.first_number)
        batch = [(number, line.split(batch.separator)) for number, line in lines if line]
    return [row for row in batch if "".join(row[1]).strip()]


def read_head(batches: Iterator[Batch]) -> list[Row]:
    """Enough rows from the top to find the header and to judge the columns."""
    head: list[Row] = []
    characters = 0
    for batch in batches:
        rows = rows_of(batch)
        head += rows
        characters += sum(len("".join(cells)) + len(cells) for _, cells in rows)
        if len(head) >= _HEAD_ROWS or characters >= _HEAD_CHARACTERS:
            break
    return head


def column_of(rows: Iterable[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in rows if column < len(cells)]
