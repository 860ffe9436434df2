"""What a file holds and how it would be read, for a page on which each choice can be changed."""

from collections import Counter
from contextlib import closing, suppress
from itertools import chain
from typing import Any

from typing_extensions import TypedDict

from medpredict.cohort.labels import label_columns, label_key, read_labels
from medpredict.cohort.patients import choose_patient_column, may_be_a_patient
from medpredict.errors import InputError
from medpredict.tables.dates import looks_like_dates
from medpredict.tables.layout import Layout, Vocabulary, Wanted, evidence, find_header, find_layout
from medpredict.tables.sheet import Row, Sheet, Sheets, as_category, column_of
from medpredict.tables.values import is_missing
from medpredict.task.columns import LABEL_NAMES, Placement, address
from medpredict.task.definition import Task

_MOST_VALUES = 12
_MOST_ROWS = 50_000  # that are looked at


class ColumnOutline(TypedDict):
    name: str  # by which an option names it
    title: str
    values: list[tuple[str, int]] | None  # with their counts, if they are few
    is_date: bool


class Outline(TypedDict):
    """Columns are given by their place. What is unclear is null, or absent."""

    sheets: list[str]
    sheet: str | None
    encoding: str | None
    columns: list[ColumnOutline]
    features: dict[str, dict[str, Any]]  # the column and the unit
    label_column: int | None
    meanings: dict[str, str]  # `positive` or `negative`, for the values of that column
    group_column: int | None


def outline_of(sheets: Sheets, task: Task, wanted_sheet: str | None) -> Outline:
    """Of the sheet that is wanted, or else of the one that is most like the task's."""
    vocabulary = Wanted(task).vocabulary
    names: list[str] = []
    best: tuple[object, Outline] | None = None
    with closing(sheets):
        for sheet, *rivals in sheets:
            sheet = max([sheet, *rivals], key=lambda each: evidence(vocabulary, each.preview))
            head, _ = sheet.read_head()
            if head:
                names += filter(None, [sheet.name])
                merit = sheet.name == wanted_sheet, evidence(vocabulary, head)
                if best is None or merit > best[0]:  # type: ignore[operator]
                    best = merit, _describe(sheet, head, task, vocabulary)
    if best is None:
        raise InputError("The file is empty.")
    return {**best[1], "sheets": names}


def _describe(sheet: Sheet, head: list[Row], task: Task, vocabulary: Vocabulary) -> Outline:
    layout = _layout(sheet, head, task, vocabulary)
    header, rows = layout.header, list[Row]()
    for chunk in sheet.chunks:
        if len(rows) * len(header) >= 10 * _MOST_ROWS:
            break
        rows += [row for row in chunk.filled_rows() if row[0] >= layout.first_rows[0][0]]
    cells = [column_of(rows, column) for column in range(len(header))]

    label, meanings = None, dict[str, str]()
    with suppress(InputError):
        label = label_columns(layout, task, None)[0]
        coding = read_labels(task, [(header[label], cells[label])], ([], []))[1]
        meanings = dict.fromkeys(map(label_key, coding["positive"]), "positive")
        meanings |= dict.fromkeys(map(label_key, coding["negative"]), "negative")
    ids = {c: cells[c] for c in layout.other_columns if c != label and may_be_a_patient(header[c])}
    return {
        "sheets": [],
        "sheet": sheet.name,
        "encoding": sheet.encoding,
        "columns": [_column(header, column, each) for column, each in enumerate(cells)],
        "features": {
            task.names[index]: {"column": column, "unit": unit}
            for index, (column, unit, _) in layout.placements.items()
        },
        "label_column": label,
        "meanings": meanings,
        "group_column": choose_patient_column(header, ids),
    }


def _layout(sheet: Sheet, head: list[Row], task: Task, vocabulary: Vocabulary) -> Layout:
    """If the task cannot read the file as it is, it has the features whose names are clear."""
    found = find_header(vocabulary, sheet, head)
    with suppress(InputError):
        return find_layout(Wanted(task), sheet, head, found)
    if found is None:  # A narrow file, such as one of risks, shows its header by the outcome.
        usual = Vocabulary(dict.fromkeys(chain(LABEL_NAMES, vocabulary.spellings), 0))
        found = find_header(usual, sheet, head)
    layout = find_layout(Wanted(None), sheet, head, found)
    matches = {c: m for c, name in enumerate(layout.header) if (m := task.name_table.find(name))}
    times = Counter(match.feature for match in matches.values())
    clear = {m.feature: Placement(c, m.unit) for c, m in matches.items() if times[m.feature] == 1}
    return Layout(layout.header, layout.has_header, clear, layout.first_rows, [])


def _column(header: list[str], column: int, cells: list[str]) -> ColumnOutline:
    counts = Counter(as_category(cells))
    values = Counter[str]()
    if len(counts) <= 3 * _MOST_VALUES:
        for cell, count in counts.items():
            if not is_missing(cell):
                values[label_key(cell)] += count
    return {
        "name": address(header, column),
        "title": header[column].strip()[:80] or f"Column {column + 1}",
        "values": sorted(values.items()) if 0 < len(values) <= _MOST_VALUES else None,
        "is_date": looks_like_dates(cells),
    }
