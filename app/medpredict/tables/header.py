"""Tell headers, units, comments and data apart. We know the names, so they show the way."""

import re
from typing import NamedTuple

from medpredict.errors import InputError
from medpredict.schema.columns import match_columns
from medpredict.schema.task import Task
from medpredict.tables.numbers import is_missing, is_number
from medpredict.tables.source import Row

HEADER_WITHIN = 200  # rows from the top

_NAMES_THAT_MAKE_A_HEADER = 3


class Evidence(NamedTuple):
    """How far rows look like a task's. More is better."""

    names: int  # of features, in the best header
    data_rows: int  # among the first after it


def evidence(task: Task, rows: list[Row]) -> Evidence:
    at = find_header(task, rows)
    names = 0 if at is None else names_in(task, rows[at][1])
    return Evidence(names, sum(is_data(task, cells) for _, cells in rows[at:][:30]))


def find_header(task: Task, rows: list[Row]) -> int | None:
    """The first row that names the most features. One that starts with # loses a tie."""
    best, found = (min(_NAMES_THAT_MAKE_A_HEADER, len(task.names)) - 1, True), None
    for at, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        merit = names_in(task, cells), not cells[0].startswith("#")
        if merit > best:
            best, found = merit, at
        if best == (len(task.features), True):
            break
    return found


def names_in(task: Task, cells: list[str]) -> int:
    return len({task.name_table.find(cell) for cell in cells if not is_number(cell)} - {None})


def is_header(task: Task, cells: list[str]) -> bool:
    return names_in(task, cells) >= _NAMES_THAT_MAKE_A_HEADER


def is_data(task: Task, cells: list[str]) -> bool:
    d = len(task.features)
    return len(cells) >= d and sum(map(is_number, cells)) >= d / 2


def is_words(task: Task, cells: list[str]) -> bool:
    """Whether a row has the shape of a header, whether or not we know its words."""
    d = len(task.features)
    return len(cells) >= d and sum(not (is_number(c) or is_missing(c)) for c in cells) > d / 2


def is_comment(cells: list[str]) -> bool:
    """`#` alone heads a column of row numbers, `#7` is an id, and numbers make a row data."""
    return bool(re.match(r"#\D" if len(cells) > 1 else "#", cells[0])) and not any(
        map(is_number, cells)
    )


def locate_columns(task: Task, header: list[str]) -> list[int]:
    """The column of each feature. A file needs them all, in the features' own units."""
    sources = match_columns(task, header, lambda c: header[c] != "diabetes", {})
    for feature, source in zip(task.features, sources, strict=True):
        if source is None or source.unit:
            raise InputError(f"The file has no column for {feature.name}: {feature.accepted}.")
    return [source.column for source in sources if source]


def is_units(task: Task, columns: list[int], cells: list[str]) -> bool:
    """Whether this row gives units under the names. A wrong one refuses the file."""
    below = {
        c: cells[c].strip("()[] ") for c in columns if c < len(cells) and not is_missing(cells[c])
    }
    if any(map(is_number, below.values())) or not any("/" in cell for cell in below.values()):
        return False
    with_units = [
        f"{feature.name} ({below.get(column, '') if feature.unit else ''})"
        for feature, column in zip(task.features, columns, strict=True)
    ]
    locate_columns(task, with_units)
    return True
