"""Find the header, and the column of each feature. We know the names, so they show the way."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from app.errors import InputError, Problem
from app.tables.numbers import Column, decimal_marks, is_missing, is_number
from app.tables.source import Row
from app.tasks.spellings import plain
from app.tasks.task import Task

HEADER_WITHIN = 200  # rows from the top

_NAMES_THAT_MAKE_A_HEADER = 3
_MOST_UNNAMED_EXTRAS = 2  # an id and a label
_ID_NAMES = {"id", "idnumber", "patientid", "sampleid", "subjectid", "recordid"}


@dataclass(frozen=True)
class Layout:
    header: list[str]  # made up where the file has none
    has_header: bool
    columns: list[int]  # of each feature
    marks: frozenset[str]  # the decimal marks in use
    sample: list[Row]  # the first data rows
    lengths: frozenset[int]  # of rows that are whole, apart from empty cells at the end
    notes_from: int  # from this column on, all hold text, which a short row may lack

    @property
    def id_column(self) -> int | None:
        return next((c for c, name in enumerate(self.header) if plain(name) in _ID_NAMES), None)

    def misfit(self, cells: list[str]) -> str | None:
        """Why a row of this length cannot be trusted: its values may have slid sideways."""
        width = len(self.header)
        if len(cells) in self.lengths and not "".join(cells[width:]).strip():
            return None
        # Had a cell been lost from this row, it would end in a note, or in an empty one.
        if self.notes_from <= len(cells) < width and is_number(cells[-1]):
            return None
        hint = (
            " A separator inside a cell needs quotes around the cell." if len(cells) > width else ""
        )
        return f"The row has {len(cells)} cells where {width} are expected.{hint}"


def evidence(task: Task, rows: list[Row]) -> tuple[int, int]:
    """How far rows look like this task's: names in the best header; else, rows of data."""
    names = _header_of(task, rows)[0]
    return names, 0 if names else sum(_is_data(task, cells) for _, cells in rows[:HEADER_WITHIN])


def find_layout(task: Task, rows: list[Row]) -> Layout:
    if not rows:
        raise InputError("The file is empty.")
    names, at = _header_of(task, rows)
    if not names:
        return _without_header(task, rows)

    header, sample = rows[at][1], rows[at + 1 :]
    columns = task.spellings.locate(header, noun="column", allow_others=True)
    for number, cells in rows[:at]:
        if _is_data(task, cells):
            raise InputError(f"Row {number} holds data but is above the header: move it below.")
    if sample and _is_row_of_units(task, columns, sample[0][1]):
        sample = sample[1:]
    if not sample:
        raise InputError("The file has a header but no rows.")

    usual = _usual_length(sample)
    if usual == len(header) + 1:
        # One name short: R's row names come first; a separator after each row comes last.
        shifted = [column + 1 for column in columns]
        as_named, after_row_names = (_accepted(task, sample, c)[0] for c in (columns, shifted))
        if after_row_names > as_named:
            header, columns = ["", *header], shifted
    elif usual < len(header) and not "".join(header[usual:]).strip():
        header = header[:usual]  # a separator after the header only
    return _layout(header, True, columns, sample)


def _layout(header: list[str], has_header: bool, columns: list[int], sample: list[Row]) -> Layout:
    marks = decimal_marks(cell for column in columns for cell in _cells(sample, column))
    notes_from = len(header)
    while notes_from > max(columns) + 1 and not any(map(is_number, _cells(sample, notes_from - 1))):
        notes_from -= 1
    lengths = frozenset({len(header), max(len(header), _usual_length(sample))})
    return Layout(header, has_header, columns, marks, sample, lengths, notes_from)


def _without_header(task: Task, rows: list[Row]) -> Layout:
    """The features in their documented order, at the one place in the row where they fit."""
    d = len(task.features)
    first = next((at for at, (_, cells) in enumerate(rows) if _is_data(task, cells)), None)
    # A row as wide as the data is either a header in unknown words, or data too damaged to tell.
    wide = [at for at, (_, cells) in enumerate(rows[:first]) if sum(map(bool, cells)) >= d - 1]
    wide = [at for at in wide if not rows[at][1][0].startswith("#")]
    names = [at for at in wide if not any(map(is_number, rows[at][1]))]
    if first is None or names:
        top = rows[names[-1]][1] if names else max((cells for _, cells in rows[:10]), key=len)
        try:
            task.spellings.locate(top, noun="column", allow_others=True)
        except InputError as error:
            summary = f"No header names the {d} features of the {task.name} model."
            raise InputError([Problem(("body",), summary, "no_header"), *error.problems]) from None
    assert first is not None

    while first and any(map(is_number, rows[first - 1][1][1:])) and len(rows[first - 1][1]) > 2:
        first -= 1  # a bad first row is still a row, not a title
    sample = rows[first:]
    width = _usual_length(sample)
    places = [list(range(start, start + d)) for start in range(width - d + 1)]
    while width > d and not any(_cells(sample, width - 1)):
        width -= 1
    advice = "Add a header row that names the features."
    if not places or width > d + _MOST_UNNAMED_EXTRAS:
        raise InputError(f"The file has no header, and {width} columns for {d} features. {advice}")

    tried = sorted(((*_accepted(task, sample, c), c) for c in places), key=lambda t: -t[0])
    (share, _, columns), others = tried[0], tried[1:]
    if share < 0.5:
        reason = min(tried, key=lambda t: len(t[1]))[1][0]
        message = (
            f"The file has no header, and most rows do not fit the features in order: {reason}"
        )
        raise InputError(f"{message} Values must be as measured, not scaled. {advice}")
    if others and others[0][0] >= share / 2:
        raise InputError(f"The file has no header, and the features fit in two places. {advice}")
    header = [f"column_{column + 1}" for column in range(max(width, columns[-1] + 1))]
    header[columns[0] : columns[-1] + 1] = task.names
    return _layout(header, False, columns, sample)


def _header_of(task: Task, rows: list[Row]) -> tuple[int, int]:
    """The most feature names in any one row, and the index of the first such row."""
    most, at = 0, 0
    for index, (_, cells) in enumerate(rows[:HEADER_WITHIN]):
        found = len({task.spellings.find(cell) for cell in cells if not is_number(cell)} - {None})
        is_comment = (
            cells[0].startswith("#")
            and index + 1 < len(rows)
            and not _is_data(task, rows[index + 1][1])
        )
        if found > most and not is_comment:
            most, at = found, index
        if most == len(task.features):
            break
    return (most, at) if most >= _NAMES_THAT_MAKE_A_HEADER else (0, 0)


def _is_data(task: Task, cells: list[str]) -> bool:
    d = len(task.features)
    return len(cells) >= d and sum(map(is_number, cells)) >= d / 2


def _is_row_of_units(task: Task, columns: list[int], cells: list[str]) -> bool:
    """Whether this row gives units under the names. A wrong one refuses the file."""
    below = {c: cells[c] for c in columns if c < len(cells) and not is_missing(cells[c])}
    if any(map(is_number, below.values())) or not any("/" in cell for cell in below.values()):
        return False
    named = [
        f"{feature.name} ({below[c].strip('()[] ')})"
        if feature.unit and c in below
        else feature.name
        for feature, c in zip(task.features, columns, strict=True)
    ]
    task.spellings.locate(named, noun="column")
    return True


def _accepted(task: Task, sample: list[Row], columns: list[int]) -> tuple[float, list[str]]:
    """The share of rows that are valid with the features in these columns, and why others fail."""
    rows = [cells for _, cells in sample[:100] if len(cells) > max(columns)]
    marks = decimal_marks(cells[column] for cells in rows for column in columns)
    readers = [Column(feature, marks) for feature in task.features]
    values = [[read[cells[c]] for read, c in zip(readers, columns, strict=True)] for cells in rows]
    X = task.mark_missing(np.array(values).reshape(len(rows), len(columns)))
    faults = task.faults(X, training=True)
    valid = int((~faults.any(axis=1)).sum())
    return valid / max(len(rows), 1), [problem.msg for problem in task.problems(X, faults)] or [""]


def _usual_length(sample: list[Row]) -> int:
    return Counter(len(cells) for _, cells in sample).most_common(1)[0][0]


def _cells(sample: list[Row], column: int) -> list[str]:
    return [cells[column] for _, cells in sample if column < len(cells)]
