"""Find a sheet's header and the column of each feature, and say which rows fit that header.

The header is the row that has the most of the expected names. Failing that, it is the fullest row
of words above the data. A file with neither is read by the position of its columns.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple

from medpredict.errors import InputError, LimitError, quoted
from medpredict.tables.sheet import (
    HEADER_WITHIN,
    LeftOut,
    Row,
    RowChunk,
    Sheet,
    column_of,
    usual_length,
)
from medpredict.tables.values import RowParser, decimal_marks, is_missing, is_number
from medpredict.task.columns import (
    Placement,
    Placements,
    find_column,
    holds_levels,
    in_order,
    is_id,
    is_measurement,
    match_columns,
    unknown_columns,
)
from medpredict.task.definition import Task
from medpredict.task.names import LONGEST_NAME, normalise_name, words_of

MOST_COLUMNS = 2000

_ENOUGH = 3  # This many expected names make a row a header, and this many numbers make it data.
_MOST_UNNAMED_EXTRAS = 2  # A file with no header may have an id and a label beside the features.
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')
_ADD_A_HEADER = "Add a header row that names the features."


class Vocabulary:
    """The names that are expected in a header. A row that has `enough` of them is a header."""

    def __init__(self, spellings: Mapping[str, int], enough: int = _ENOUGH) -> None:
        """`spellings` maps each normalised name to the number of the column that it stands for."""
        self._spellings = spellings
        self._has_numbers = any(map(str.isdigit, spellings))
        self.size = len(set(spellings.values()))
        self.enough = min(enough, self.size) or 1

    def count(self, cells: list[str]) -> int:
        """How many of the expected columns these cells name."""
        cells = [cell for cell in cells[: MOST_COLUMNS + 1] if 0 < len(cell) <= LONGEST_NAME]
        named = self._columns(cell for cell in cells if not is_number(cell))
        # Numbers count as names only if each of them names a different column.
        numbers = list(filter(is_number, cells)) if self._has_numbers else []
        numbered = self._columns(numbers)
        return len(named | numbered if len(numbered) == len(numbers) else named)

    def _columns(self, cells: Iterable[str]) -> set[int]:
        names = map(normalise_name, cells)
        return {self._spellings[name] for name in names if name and name in self._spellings}


class Evidence(NamedTuple):
    """How much some rows look like the expected table. It sorts with the likeliest last."""

    names: int  # expected names in the header
    numbers: int  # numeric cells in the 30 rows from there on


def evidence(vocabulary: Vocabulary, rows: list[Row]) -> Evidence:
    at = _find_named_header(vocabulary, rows)
    names = 0 if at is None else vocabulary.count(rows[at][1])
    return Evidence(names, sum(count_numbers(cells) for _, cells in rows[at:][:30]))


def _find_header(vocabulary: Vocabulary, head: list[Row]) -> int | None:
    if not head:
        raise InputError("The file is empty.")
    if _JSON.match("".join(column_of(head[:3], 0))):
        raise InputError("The file is JSON. Save the rows as CSV or as an .xlsx workbook.")
    at = _find_named_header(vocabulary, head)
    return _find_unknown_header(head, vocabulary.enough) if at is None else at


def _find_named_header(vocabulary: Vocabulary, rows: list[Row]) -> int | None:
    """The row with the most expected names. The search stops at the first data below a header.

    The first row wins a tie, unless it starts with # and the other does not, or it is a title: it
    has fewer words than the other, and the other is not data.
    """
    top = [cells for _, cells in rows[:HEADER_WITHIN]]
    found, best_rank = None, (vocabulary.enough - 1, True)
    for at, cells in enumerate(top):
        is_plain = not cells[0].startswith("#")
        rank = vocabulary.count(cells), is_plain
        if rank > best_rank:
            found, best_rank = at, rank
        elif found is not None:
            if is_plain and count_numbers(cells) > best_rank[0] / 2:
                break
            is_fuller = rank == best_rank and _count_words(cells) > _count_words(top[found])
            if is_fuller and not _recurs(cells, top):
                found = at
    return found


def _find_unknown_header(rows: list[Row], enough_numbers: int) -> int | None:
    """The fullest row of words above the data that is more than half as wide as the data."""
    top = [cells for _, cells in rows[:HEADER_WITHIN]]
    above = []
    for cells in top[:-1]:
        if count_numbers(cells) >= enough_numbers and not _is_words(cells):
            break
        above.append(cells)
    first_data = top[len(above)]
    width = max(at + 1 for at, cell in enumerate(first_data) if cell.strip())
    wide = [cells for cells in above if len(cells) > width / 2]
    candidates = [cells for cells in wide if _is_words(cells) and not _recurs(cells, top)]
    return top.index(max(candidates, key=_count_filled)) if candidates else None


def _recurs(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a row shares a word with several others in the same column, as only data does."""
    others = [row for row in rows if row != cells]
    pairs = zip(cells, zip_longest(*others), strict=False)
    return any(column.count(cell) > 1 and _is_word(cell) for cell, column in pairs)


def count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, filter(None, cells[:MOST_COLUMNS])))


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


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


def _count_words(cells: list[str]) -> int:
    return sum(map(_is_word, cells[:MOST_COLUMNS]))


def _is_words(cells: list[str]) -> bool:
    """Whether a row has several words, and they are over 70% of its filled cells."""
    filled = list(filter(str.strip, cells[:MOST_COLUMNS]))
    return _count_words(filled) > max(1, len(filled) * 0.7)


class KeyColumn(NamedTuple):
    """In a file that is read without a task, the column by which the header is recognised."""

    names: Sequence[str]
    find: Callable[[Sequence[str]], int]  # It searches a header, and may raise an InputError.

    @classmethod
    def named(cls, name: str) -> "KeyColumn":
        return cls([name], partial(find_column, name=name))


@dataclass(frozen=True)
class Wanted:
    """The columns that a caller is looking for: a task's features, or else a key column."""

    task: Task | None
    chosen: Mapping[str, str | None] = field(default_factory=dict)  # headers, by feature
    others: Sequence[str] = ()  # the headers of columns with another use, such as the labels
    key: KeyColumn | None = None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if self.task:
            return Vocabulary(self.task.name_table.spellings)
        names = self.key.names if self.key else ()
        return Vocabulary(dict.fromkeys(map(normalise_name, names), 0))

    def key_column(self, header: list[str]) -> int | None:
        return self.key.find(header) if self.key else None


@dataclass(frozen=True)
class Layout:
    """What each column of a sheet holds, and where its data begins."""

    header: list[str]  # made up where the file has none
    has_header: bool
    placements: Placements
    first_rows: list[Row]  # of data
    left_out: list[LeftOut]  # rows before those, such as a row of units
    decimal_mark: str | None = None  # if the format fixes it
    units: Mapping[int, str] = field(default_factory=dict)  # from a row of units, by column
    key_column: int | None = None
    last_row_above: int = 0  # the number of the last row that is a title, the header or the units

    @cached_property
    def wanted_columns(self) -> list[int]:
        """The key column, or else those of the features."""
        if self.key_column is not None:
            return [self.key_column]
        return [placement.column for placement in self.placements.values()]

    @cached_property
    def other_columns(self) -> list[int]:
        return sorted(set(range(len(self.header))) - set(self.wanted_columns))

    @cached_property
    def id_columns(self) -> list[int]:
        """The columns that hold ids, with the likeliest to be the row's own id first."""
        ids = [c for c in self.other_columns if is_id(self.header[c])]
        return ids + [c for c in self.other_columns if "id" in words_of(self.header[c])]

    @property
    def id_column(self) -> int | None:
        return next(iter(self.id_columns), None)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks in use. Only the first rows are searched, so that a file can stream."""
        if self.decimal_mark:
            return {self.decimal_mark}
        return _marks_in(self.first_rows, self.wanted_columns)

    def title_of(self, column: int) -> str:
        """A column's header, with any unit that a row of units gives it."""
        name = self.header[column].strip()
        return f"{name} ({self.units[column]})" if column in self.units else name

    def length_error(self, cells: list[str]) -> str | None:
        """Refuse a row with too many or too few cells, whose values may be in the wrong columns."""
        width = len(self.header)
        if len(cells) in (width, self._longest) and not "".join(cells[width:]).strip():
            return None
        # Some programs leave off empty notes at the end, so such a row ends in a number. A row that
        # has lost a cell further left is just as short, but still ends in its note.
        if self._first_note_column <= len(cells) < width and is_number(cells[-1]):
            return None
        hint = " A separator inside a cell needs quotes around the cell."
        message = f"The row has {len(cells)} cells where {width} are expected."
        return message + hint if len(cells) > width else message

    @cached_property
    def _longest(self) -> int:
        """A whole row may be longer than the header, if every row ends in empty cells."""
        return max(len(self.header), usual_length(self.first_rows))

    @cached_property
    def _first_note_column(self) -> int:
        """No column from this one on holds a feature or a number."""
        start = max(self.wanted_columns, default=-1) + 1
        for _, cells in self.first_rows:
            for column in range(start, len(cells)):
                if is_number(cells[column]):
                    start = column + 1
        return start


def _marks_in(rows: list[Row], columns: list[int]) -> set[str]:
    return decimal_marks(cell for column in columns for cell in column_of(rows, column))


def find_layout(wanted: Wanted, sheet: Sheet, head: list[Row]) -> Layout:
    """`head` has the sheet's first rows that are not empty."""
    if sheet.header is not None:
        layout = _with_header(wanted, sheet, sheet.header, [], head)
    elif (at := _find_header(wanted.vocabulary, head)) is not None:
        layout = _with_header(wanted, sheet, head[at][1], head[:at], head[at + 1 :])
    else:
        layout = _without_header(wanted, head)
    above = head[: len(head) - len(layout.first_rows)]
    return replace(layout, last_row_above=above[-1][0]) if above else layout


def _with_header(
    wanted: Wanted, sheet: Sheet, header: list[str], above: list[Row], rows: list[Row]
) -> Layout:
    if len(header) > MOST_COLUMNS:
        raise LimitError(f"The file has more than {MOST_COLUMNS:,} columns.")
    if task := wanted.task:
        _refuse_data_above(task, above, header)

    width = usual_length(rows) if rows else len(header)
    if width == len(header) + 1 and sheet.header is None and _has_row_names(wanted, header, rows):
        header = ["", *header]
    elif not "".join(header[width:]).strip():
        header = header[:width]  # Only the header ends in a separator.

    placements: Placements = {}
    units: dict[int, str] = {}
    if task:
        unknown = unknown_columns(task, header, wanted.others)
        measured = [c for c in unknown if holds_measurements(task, header[c], column_of(rows, c))]
        placements = match_columns(task, header, measured, wanted.chosen)
        own_units = {p.column: task.features[index].unit for index, p in placements.items()}
        units = _row_of_units(header, rows, own_units)
        _apply_units(task, header, placements, units, wanted.chosen)
    elif len(rows) > 1:
        second_row = rows[1][1][: len(header)]
        numeric = [column for column, cell in enumerate(second_row) if is_number(cell)]
        units = _row_of_units(header, rows, dict.fromkeys(numeric, "%"))
    key = wanted.key_column(header)

    # A title has one cell. Any other row above the header may be a patient's, so it is listed.
    crowded = [number for number, cells in above if _count_filled(cells) > 1]
    left_out = [LeftOut(row=number, reason="It is above the header.") for number in crowded]
    if units:
        left_out.append(LeftOut(row=rows[0][0], reason="It gives the units."))
        rows = rows[1:]
    if not rows:
        raise InputError("The file has a header but no rows.")
    if task and not placements:
        raise InputError("No column is a feature of this model.")
    return Layout(header, True, placements, rows, left_out, sheet.decimal_mark, units, key)


def holds_measurements(task: Task, name: str, cells: list[str]) -> bool:
    """Whether a column could be some feature's: it has numbers, or the levels of a category."""
    filled = [cell.strip() for cell in cells if not is_missing(cell)][:1000]
    if holds_levels(task, name, filled):
        return True
    codes = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}
    numbers = [codes.get(cell, cell) for cell in filled if is_number(cell)]
    return len(numbers) >= len(filled) / 2 and is_measurement(task, name, numbers)


def _refuse_data_above(task: Task, above: list[Row], header: list[str]) -> None:
    width = min(len(task.features), len(header))
    for number, cells in above:
        is_data = len(cells) >= width and count_numbers(cells) >= max(2, width / 2)
        if is_data and not cells[0].startswith("# "):
            raise InputError(f"Row {number} holds data but is above the header: move it below.")


def _has_row_names(wanted: Wanted, header: list[str], rows: list[Row]) -> bool:
    """Whether each row's extra cell is R's row name, in front, and not a stray one at the end."""
    task = wanted.task
    if task is None:
        return any(cells[-1] for _, cells in rows)
    try:
        placements = match_columns(task, header, [], wanted.chosen)
    except InputError:
        return False
    without_first = [(number, cells[1:]) for number, cells in rows]
    return _try_out(task, without_first, placements)[0] > _try_out(task, rows, placements)[0]


def _try_out(task: Task, rows: list[Row], placements: Placements) -> tuple[float, list[str]]:
    """Read 100 rows with the features in these columns: the share that is valid, and the faults."""
    columns = [placement.column for placement in placements.values()]
    last_column = max(columns, default=0)
    rows = [row for row in rows[:100] if len(row[1]) > last_column]
    X, _ = RowParser(task, placements, _marks_in(rows, columns)).parse(RowChunk(rows))
    faults = task.faults(X, training=True)
    valid_rows = int((~faults.any(axis=1)).sum())
    return valid_rows / max(len(rows), 1), [problem.msg for problem in task.problems(X, faults)]


def _row_of_units(
    header: list[str], rows: list[Row], own_units: Mapping[int, str | None]
) -> dict[int, str]:
    """The units in the first row, if it is a row of units. `own_units` has the columns to read."""
    cells = rows[0][1] if rows else []
    units = {}
    for column, cell in enumerate(cells):
        if column in own_units and cell != header[column] and not is_missing(cell):
            units[column] = cell.strip("()[] ")
    has_a_unit = any("/" in unit or unit == own_units[c] for c, unit in units.items())
    has_a_number = any(map(is_number, units.values()))
    return units if has_a_unit and not has_a_number else {}


def _apply_units(
    task: Task,
    header: list[str],
    placements: Placements,
    units: Mapping[int, str],
    chosen: Mapping[str, str | None],
) -> None:
    """Put known units in `placements`. Refuse an unknown one, unless the user chose its column."""
    chosen_features = {match.feature for match in map(task.name_table.find, chosen) if match}
    for index, (column, unit_in_header, _) in placements.items():
        feature = task.features[index]
        if not feature.unit or column not in units:
            continue
        match = task.name_table.find(f"{feature.name} {units[column]}")
        if match and match.feature == index and unit_in_header in (None, match.unit):
            placements[index] = Placement(column, match.unit, match.factor)
        elif index not in chosen_features:
            raise InputError(
                f"The row of units gives {quoted(units[column])} for {quoted(header[column])}, "
                f"and {feature.label} takes {feature.accepted_units}."
            )


def _without_header(wanted: Wanted, head: list[Row]) -> Layout:
    """With no header, any row may be data, so only a row of one cell counts as a title."""
    left_out: list[LeftOut] = []
    wide_rows = [row for row in head if len(row[1]) > 1]
    width = usual_length(wide_rows or head)
    for number, cells in head[:-1]:
        is_title = width > 1 and len(cells) == 1 and not is_number(cells[0])
        if not (is_title or is_comment(cells, width)):
            break
        left_out.append(LeftOut(row=number, reason="It is a title or a comment."))
    rows = head[len(left_out) :]

    width = min(usual_length(rows), MOST_COLUMNS)
    header = [f"column_{column + 1}" for column in range(width)]
    task = wanted.task
    if task is None:
        if wanted.key and set(header).isdisjoint(wanted.key.names):
            raise InputError(
                f"No header names {quoted(wanted.key.names[0])}. In a file with no header, the "
                f"columns are called column_1 to {header[-1]}."
            )
        return Layout(header, False, {}, rows, left_out, key_column=wanted.key_column(header))
    if wanted.chosen or set(header).issuperset(task.names):
        measured = range(width) if wanted.chosen else ()
        placements = match_columns(task, header, measured, wanted.chosen)
        return Layout(header, False, placements, rows, left_out)
    start, width = _find_by_position(task, rows)
    header[start : start + len(task.names)] = task.names
    return Layout(header[:width], False, in_order(task, start), rows, left_out)


def _find_by_position(task: Task, rows: list[Row]) -> tuple[int, int]:
    """The one column from which the features fit in their order, and the width of a row.

    At least half of the rows must be valid there, and under half as many at any other column.
    """
    d, width = len(task.features), usual_length(rows)
    starts = range(width - d + 1)[:10]
    while width > d and not any(column_of(rows, width - 1)):
        width -= 1
    if not starts or width > d + _MOST_UNNAMED_EXTRAS:
        raise InputError(
            f"The file has no header, and its number of columns, {width}, does not fit the {d} "
            f"features of this model. {_ADD_A_HEADER}",
            "no_header",
        )

    trials = [_try_out(task, rows, in_order(task, start)) for start in starts]
    shares, faults = zip(*trials, strict=True)
    best_share = max(shares)
    if best_share < 0.5:
        example = "".join(min(faults, key=len)[:1])
        raise InputError(
            "The file has no header, and most rows do not fit the features in order. "
            f"{example} Values must be as measured, not scaled. {_ADD_A_HEADER}",
            "no_header",
        )
    start, *others = [start for start in starts if shares[start] >= best_share / 2]
    if others:
        raise InputError(
            f"The file has no header, and the features fit in two places. {_ADD_A_HEADER}"
        )
    return start, max(width, start + d)
