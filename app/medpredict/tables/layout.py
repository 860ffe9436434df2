"""Which column holds each feature, and which rows have the right number of cells."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np

from medpredict.errors import InputError, LimitError, Problem
from medpredict.schema.names import normalise_name
from medpredict.schema.task import Task
from medpredict.tables.header import (
    find_header,
    is_comment,
    is_data,
    is_units,
    is_words,
    locate_columns,
)
from medpredict.tables.numbers import Column, decimal_marks, is_number
from medpredict.tables.source import Row

_MOST_COLUMNS = 2000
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
        return next(
            (c for c, name in enumerate(self.header) if normalise_name(name) in _ID_NAMES), None
        )

    def misfit(self, cells: list[str]) -> str | None:
        """Why a row of this length cannot be trusted: its values may have slid sideways."""
        width = len(self.header)
        if len(cells) in self.lengths and not "".join(cells[width:]).strip():
            return None
        # Some programs leave off empty notes at the end, so such a row ends in a number. A row that
        # has lost a cell further left is as short, but still ends in its note.
        if self.notes_from <= len(cells) < width and is_number(cells[-1]):
            return None
        hint = (
            " A separator inside a cell needs quotes around the cell." if len(cells) > width else ""
        )
        return f"The row has {len(cells)} cells where {width} are expected.{hint}"


def find_layout(task: Task, rows: list[Row]) -> Layout:
    if not rows:
        raise InputError("The file is empty.")
    if re.match(
        r'\s*(\[\s*[\[{]|\{\s*")', "".join(cell for _, cells in rows[:3] for cell in cells[:1])
    ):
        raise InputError("The file is JSON, which the batch route takes. Here, send CSV or .xlsx.")
    at = find_header(task, rows)
    if at is None:
        return _without_header(task, rows)

    header, sample = rows[at][1], rows[at + 1 :]
    if len(header) > _MOST_COLUMNS:
        raise LimitError(f"The file has more than {_MOST_COLUMNS:,} columns.")
    columns = locate_columns(task, header)
    for number, cells in rows[:at]:
        if is_data(task, cells):
            raise InputError(f"Row {number} holds data but is above the header: move it below.")
    if sample and is_units(task, columns, sample[0][1]):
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
    first = next((at for at, (_, cells) in enumerate(rows) if is_data(task, cells)), None)
    unknown_headers = [cells for _, cells in rows[:first] if is_words(task, cells)]
    if first is None or unknown_headers:  # its columns could be in any order
        top = max(unknown_headers or [cells for _, cells in rows[:10]], key=len)
        try:
            locate_columns(task, top)
        except InputError as error:
            summary = f"No header names the {d} features of the {task.name} model."
            raise InputError([Problem(("body",), summary, "no_header"), *error.problems]) from None

    # With no header to mark the start, only a lone cell is a title: any other row may be a patient.
    sample = list(dropwhile(lambda row: len(row[1]) == 1 or is_comment(row[1]), rows))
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
