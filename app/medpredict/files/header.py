"""Find the header by the names that are expected in it, and tell it from data and comments."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from medpredict.errors import InputError, LimitError
from medpredict.files.sheet import HEADER_WITHIN, Row, Sheet
from medpredict.files.values import is_missing, is_number
from medpredict.task.names import LONGEST_NAME, normalise_name

MOST_COLUMNS = 2000

_ENOUGH = 3  # this many names make a row a header, and this many numbers make it data
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')


class Vocabulary:
    """The columns that are expected in a header."""

    def __init__(self, spellings: Mapping[str, int]) -> None:
        """`spellings` maps each normalised name to the number of the column that it stands for."""
        self.spellings = spellings
        self._has_numbers = any(map(str.isdigit, spellings))
        self.size = len(set(spellings.values()))
        self.enough = min(_ENOUGH, self.size)

    def count(self, cells: list[str]) -> int:
        """How many of the columns these cells name."""
        cells = [cell for cell in cells[: MOST_COLUMNS + 1] if 0 < len(cell) <= LONGEST_NAME]
        named = self._columns(cell for cell in cells if not is_number(cell))
        # Numbers are names only if each of them names a column of its own.
        numbers = list(filter(is_number, cells)) if self._has_numbers else []
        numbered = self._columns(numbers)
        return len(named | numbered if len(numbered) == len(numbers) else named)

    def _columns(self, cells: Iterable[str]) -> set[int]:
        names = map(normalise_name, cells)
        return {self.spellings[name] for name in names if name and name in self.spellings}


class Header(NamedTuple):
    names: list[str]
    above: list[Row]
    below: list[Row]


class Evidence(NamedTuple):
    """How much rows look like the expected table. More is better."""

    names: int  # in the best header
    numbers: int  # in the first rows after it


def evidence(vocabulary: Vocabulary, rows: list[Row]) -> Evidence:
    at = _find_named_header(vocabulary, rows)
    names = 0 if at is None else vocabulary.count(rows[at][1])
    return Evidence(names, sum(count_numbers(cells) for _, cells in rows[at:][:30]))


def find_header(vocabulary: Vocabulary, sheet: Sheet, head: list[Row]) -> Header | None:
    if sheet.header is not None:
        header = Header(sheet.header, [], head)
    elif not head:
        raise InputError("The file is empty.")
    elif _JSON.match("".join(cells[0] for _, cells in head[:3])):
        raise InputError("The file is JSON. Save the rows as CSV or as an .xlsx workbook.")
    else:
        at = _find_named_header(vocabulary, head)
        if at is None:
            at = _find_unknown_header(head, vocabulary.enough)
        if at is None:
            return None
        header = Header(head[at][1], head[:at], head[at + 1 :])
    if len(header.names) > MOST_COLUMNS:
        raise LimitError(f"The file has more than {MOST_COLUMNS:,} columns.")
    return header


def _find_named_header(vocabulary: Vocabulary, rows: list[Row]) -> int | None:
    """The row with the most expected names. The search stops at the first data below a header.

    The first row wins a tie, unless it starts with # and the other does not.
    """
    found, most_names, best_is_plain = None, vocabulary.enough - 1, True
    for at, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        names, is_plain = vocabulary.count(cells), not cells[0].startswith("#")
        if (names, is_plain) > (most_names, best_is_plain):
            found, most_names, best_is_plain = at, names, is_plain
        elif found is not None and is_plain and count_numbers(cells) > most_names / 2:
            break
    return found


def _find_unknown_header(rows: list[Row], enough_numbers: int) -> int | None:
    """The fullest row of words above the data that is more than half as wide as the data."""
    top = [cells for _, cells in rows[:HEADER_WITHIN]]
    is_data = [count_numbers(cells) >= enough_numbers and not _is_words(cells) for cells in top]
    first = is_data.index(True) if any(is_data) else len(top) - 1
    width = max(at + 1 for at, cell in enumerate(top[first]) if cell.strip())
    above = [at for at in range(first) if _is_words(top[at]) and len(top[at]) > max(1, width / 2)]
    return max(above, key=lambda at: sum(map(bool, top[at])), default=None)


def count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, filter(None, cells[:MOST_COLUMNS])))


def is_header(vocabulary: Vocabulary, cells: list[str], number_cells: list[str]) -> bool:
    """Whether a row below the header is one too. `number_cells` are where numbers belong."""
    if count_numbers(number_cells) > len(number_cells) / 2:
        return False
    names = {cell.strip() for cell in number_cells if _is_word(cell) and not re.search(r"\d", cell)}
    are_distinct_names = len(names) == len(number_cells) >= _ENOUGH
    return are_distinct_names or vocabulary.count(cells) >= vocabulary.enough


def is_comment(cells: list[str], width: int) -> bool:
    """A comment starts with #. A row with numbers, or a full row with an id like #A4, is data."""
    if not cells[0].startswith("#") or count_numbers(cells):
        return False
    return len(cells) != width or bool(re.match(r"#+\s", cells[0]))


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def _is_words(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:MOST_COLUMNS] if cell.strip()]
    return sum(map(_is_word, filled)) > max(1, len(filled) * 0.7)
