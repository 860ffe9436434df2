"""What a text file and a workbook have in common: numbered rows of text cells."""

from collections.abc import Generator, Iterable
from typing import NamedTuple

Row = tuple[int, list[str]]  # the number that a spreadsheet would show, and the cells

_CELLS_AT_ONCE = 30_000
_CHARACTERS_AT_ONCE = 1 << 20


class RawRows(NamedTuple):
    rows: Generator[Row]
    separator: str  # for writing the rows back
    encoding: str


def next_block(rows: Iterable[Row], width: int = 0) -> list[Row]:
    """The next rows that are not empty: a bounded amount, even once padded to `width`."""
    taken, cells, characters = [], _CELLS_AT_ONCE, _CHARACTERS_AT_ONCE
    for row in rows:
        if text := "".join(row[1]).strip():
            taken.append(row)
            cells -= len(row[1]) if len(row[1]) > width else width
            characters -= len(text)
            if cells <= 0 or characters <= 0:
                break
    return taken
