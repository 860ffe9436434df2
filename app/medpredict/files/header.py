"""Tell headers, units, comments and data apart. We know the names, so they show the way."""

import re
from typing import NamedTuple

from medpredict.files.source import Row
from medpredict.files.values import is_missing, is_number
from medpredict.task.definition import Task

HEADER_WITHIN = 200  # rows from the top
MOST_COLUMNS = 2000

_ENOUGH = 3  # so many names make a row a header, and so many numbers make it data


class Evidence(NamedTuple):
    """How far rows look like a task's. More is better."""

    names: int  # of features, in the best header
    numbers: int  # in the first rows after it


def evidence(task: Task, rows: list[Row]) -> Evidence:
    at = find_named_header(task, rows)
    names = 0 if at is None else count_names(task, rows[at][1])
    return Evidence(names, sum(count_numbers(cells) for _, cells in rows[at:][:30]))


def find_header(task: Task, rows: list[Row]) -> int | None:
    at = find_named_header(task, rows)
    return find_unknown_header(rows, min(_ENOUGH, len(task.names))) if at is None else at


def find_named_header(task: Task, rows: list[Row]) -> int | None:
    """The row that names the most features, above the first data that follows a header.

    The first wins a tie, unless it starts with # and the other does not.
    """
    best, found = (min(_ENOUGH, len(task.names)) - 1, True), None
    for at, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        merit = count_names(task, cells), not cells[0].startswith("#")
        if merit > best:
            best, found = merit, at
        elif found is not None and merit[1] and count_numbers(cells) > best[0] / 2:
            break
    return found


def find_unknown_header(rows: list[Row], enough_numbers: int) -> int | None:
    """A row of words above the data, and about as wide. Its columns could be in any order."""
    top = [cells for _, cells in rows[:HEADER_WITHIN]]
    is_data = [count_numbers(cells) >= enough_numbers and not _is_words(cells) for cells in top]
    first = is_data.index(True) if any(is_data) else len(top) - 1
    width = len(_without_empty_end(top[first]))
    above = [at for at in range(first) if _is_words(top[at]) and len(top[at]) > max(1, width / 2)]
    return max(above, key=lambda at: sum(map(bool, top[at])), default=None)


def count_names(task: Task, cells: list[str]) -> int:
    words = (cell for cell in cells[: MOST_COLUMNS + 1] if not is_number(cell))
    return len({match.feature for match in map(task.name_table.find, words) if match})


def count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells[:MOST_COLUMNS]))


def is_header(task: Task, cells: list[str], number_cells: list[str]) -> bool:
    """Whether a row below the header is one too. `number_cells` stand where numbers belong."""
    words = {cell.strip() for cell in number_cells if _is_word(cell)}
    is_all_names = len(words) == len(number_cells) >= _ENOUGH and not re.search(
        r"\d", "".join(words)
    )
    return is_all_names or count_names(task, cells) >= min(_ENOUGH, len(task.names))


def is_comment(cells: list[str], width: int) -> bool:
    """Of the rows that start with #, one that has numbers, or an id and all its cells, is data."""
    if not cells[0].startswith("#") or count_numbers(cells):
        return False
    return len(cells) != width or bool(re.match(r"#+\s", cells[0]))


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def _is_words(cells: list[str]) -> bool:
    filled = [cell for cell in cells[:MOST_COLUMNS] if cell.strip()]
    return sum(map(_is_word, filled)) > max(1, len(filled) * 0.7)


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)]
