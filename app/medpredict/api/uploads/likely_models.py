"""Guess which models a file could be for, from one reading of its first rows."""

from collections.abc import Iterable
from contextlib import closing

from medpredict.files.header import MOST_COLUMNS
from medpredict.files.sheet import HEADER_WITHIN, Sheets, usual_length
from medpredict.task.definition import Task
from medpredict.task.names import LONGEST_NAME, normalise_name

_MOST_GUESSES = 3  # the caller opens the file again for each


def likely_tasks(sheets: Sheets, tasks: Iterable[Task]) -> list[Task]:
    """Those with the most features named in the file, then with the nearest number of columns."""
    tasks = list(tasks)
    spellings = {name for task in tasks for name in task.name_table.spellings}
    names: set[str] = set()
    widths: set[int] = set()
    with closing(sheets):
        for readings in sheets:
            for sheet in readings:
                rows = sheet.preview or sheet.read_head()[0]
                top = [sheet.header or [], *(cells for _, cells in rows[:HEADER_WITHIN])]
                cells = {c for row in top for c in row[:MOST_COLUMNS] if len(c) <= LONGEST_NAME}
                names |= spellings.intersection(map(normalise_name, cells))
                if rows:
                    widths.add(usual_length(rows))

    def likeness(task: Task) -> tuple[int, int]:
        own = task.name_table.spellings
        named = {own[name] for name in names & own.keys()}
        d = len(task.features)
        spare_columns = min((width - d for width in widths if width >= d), default=MOST_COLUMNS)
        return len(named), -spare_columns

    return sorted(tasks, key=likeness, reverse=True)[:_MOST_GUESSES]
