"""Where a sheet's header is, which column holds each feature, and which rows fit that header.

The header is found by the names that are expected in it, and told from data and comments.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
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
    is_id,
    is_measurement,
    match_columns,
    same_name,
    unknown_columns,
)
from medpredict.task.definition import Task
from medpredict.task.names import LONGEST_NAME, normalise_name, words_of

MOST_COLUMNS = 2000

_ENOUGH = 3  # this many names make a row a header, and this many numbers make it data
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')

_MOST_UNNAMED_EXTRAS = 2  # an id and a label
_ADD_A_HEADER = "Add a header row that names the features."


class Vocabulary:
    """The columns that are expected in a header."""

    def __init__(self, spellings: Mapping[str, int]) -> None:
        """`spellings` maps each normalised name to the number of the column that it stands for."""
        self.spellings = spellings
        self._has_numbers = any(map(str.isdigit, spellings))
        self.size = len(set(spellings.values()))
        self.enough = min(_ENOUGH, self.size)

    @classmethod
    def of_header(cls, header: Sequence[str]) -> "Vocabulary":
        """A file's own names. Data may hold one of them, such as `patient`, but hardly two."""
        vocabulary = cls({normalise_name(name): column for column, name in enumerate(header)})
        vocabulary.enough = min(vocabulary.size, 2)
        return vocabulary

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
    names = [at for at in above if not _recurs(top[at], top)]
    return max(names, key=lambda at: sum(map(bool, top[at])), default=None)


def _recurs(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether a row shares a word with several others in the same column, as only data does."""
    others = [row for row in rows if row != cells]
    shared = Counter(
        at for row in others for at, cell in enumerate(row[: len(cells)]) if cell == cells[at]
    )
    return any(count > 1 and _is_word(cells[at]) for at, count in shared.items())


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


class KeyColumn(NamedTuple):
    """In a file that is read without a task, the column by which the header is recognised."""

    names: Sequence[str]
    find: Callable[[Sequence[str]], int]  # in a header; it raises an InputError if it is absent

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

    def is_other(self, name: str) -> bool:
        return any(same_name(name, other) for other in self.others)


@dataclass(frozen=True)
class Layout:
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
    def feature_columns(self) -> list[int]:
        return [placement.column for placement in self.placements.values()]

    @cached_property
    def wanted_columns(self) -> list[int]:
        return self.feature_columns if self.key_column is None else [self.key_column]

    @cached_property
    def other_columns(self) -> list[int]:
        return sorted(set(range(len(self.header))) - set(self.wanted_columns))

    @cached_property
    def id_columns(self) -> list[int]:
        """The likeliest to be the row's own id first."""
        ids = [c for c in self.other_columns if is_id(self.header[c])]
        return ids + [c for c in self.other_columns if "id" in words_of(self.header[c])]

    @property
    def id_column(self) -> int | None:
        return next(iter(self.id_columns), None)

    @cached_property
    def marks(self) -> set[str]:
        """The decimal marks in use."""
        if self.decimal_mark:
            return {self.decimal_mark}
        return decimal_marks(x for c in self.wanted_columns for x in column_of(self.first_rows, c))

    def title_of(self, column: int) -> str:
        """Its header, with any unit that a row of units gives it."""
        name = self.header[column].strip()
        return f"{name} ({self.units[column]})" if column in self.units else name

    def misfit(self, cells: list[str]) -> str | None:
        """Why a row of this length cannot be trusted: its values may have slid sideways."""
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

    def fitted(self, cells: list[str]) -> list[str]:
        """The row, padded or cut to the width of the header."""
        padding = [""] * (len(self.header) - len(cells))
        return cells[: len(self.header)] + padding

    @cached_property
    def _longest(self) -> int:
        """A whole row may be longer than the header, if every row ends in empty cells."""
        return max(len(self.header), usual_length(self.first_rows))

    @cached_property
    def _first_note_column(self) -> int:
        """No column from this one on holds a feature or a number."""
        start = max(self.wanted_columns, default=-1) + 1
        rows = [cells for _, cells in self.first_rows]
        numeric = (c for cells in rows for c in range(start, len(cells)) if is_number(cells[c]))
        return min(max(numeric, default=start - 1) + 1, len(self.header))


def find_layout(wanted: Wanted, sheet: Sheet, head: list[Row], found: Header | None) -> Layout:
    layout = _with_header(wanted, sheet, found) if found else _without_header(wanted, head)
    above = head[: len(head) - len(layout.first_rows)]
    return replace(layout, last_row_above=above[-1][0]) if above else layout


def _with_header(wanted: Wanted, sheet: Sheet, found: Header) -> Layout:
    task = wanted.task
    header, above, first_rows = found
    if task:
        _refuse_data_above(task, above, header)

    width = usual_length(first_rows) if first_rows else len(header)
    if (
        width == len(header) + 1
        and sheet.header is None
        and _has_row_names(wanted, header, first_rows)
    ):
        header = ["", *header]
    elif not "".join(header[width:]).strip():
        header = header[:width]  # only the header ends in a separator

    if task:
        unknown = [c for c in unknown_columns(task, header) if not wanted.is_other(header[c])]
        measured = [
            c for c in unknown if holds_measurements(task, header[c], column_of(first_rows, c))
        ]
        placements = match_columns(task, header, measured, wanted.chosen)
        own_units = {p.column: task.features[index].unit for index, p in placements.items()}
        units = _row_of_units(header, first_rows, own_units)
        placements = _with_units(task, header, placements, units, wanted.chosen)
    else:
        placements, units = {}, {}
        if len(first_rows) > 1:
            numeric = [
                c for c, cell in enumerate(first_rows[1][1][: len(header)]) if is_number(cell)
            ]
            units = _row_of_units(header, first_rows, dict.fromkeys(numeric, "%"))
    key = wanted.key.find(header) if wanted.key else None

    left_out = [LeftOut(row=first_rows[0][0], reason="It gives the units.")] if units else []
    first_rows = first_rows[len(left_out) :]
    # A title has one cell. Any other row up there may be a patient's, so it must not vanish.
    crowded = [number for number, cells in above if sum(map(bool, cells)) > 1]
    left_out[:0] = [LeftOut(row=number, reason="It is above the header.") for number in crowded]
    if not first_rows:
        raise InputError("The file has a header but no rows.")
    if task and not placements:
        raise InputError("No column is a feature of this model.")
    return Layout(header, True, placements, first_rows, left_out, sheet.decimal_mark, units, key)


def holds_measurements(task: Task, name: str, cells: list[str]) -> bool:
    """Whether a column could be some feature's: it has numbers, or the levels of a category."""
    filled = [cell.strip() for cell in cells if not is_missing(cell)][:1000]
    if not filled:
        return False
    if holds_levels(task, name, filled):
        return True
    numbers = [cell for cell in filled if is_number(cell)]
    if len(numbers) < len(filled) / 2:
        return False
    codes = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}
    return is_measurement(task, name, [codes.get(cell, cell) for cell in numbers])


def _refuse_data_above(task: Task, above: list[Row], header: list[str]) -> None:
    width = min(len(task.features), len(header))
    for number, cells in above:
        is_data = len(cells) >= width and count_numbers(cells) >= max(2, width / 2)
        if is_data and not cells[0].startswith("# "):
            raise InputError(f"Row {number} holds data but is above the header: move it below.")


def _has_row_names(wanted: Wanted, header: list[str], first_rows: list[Row]) -> bool:
    """Whether each row's extra cell is R's row name, in front, and not a stray one at the end."""
    task = wanted.task
    if task is None:
        return any(cells[-1] for _, cells in first_rows)
    try:
        placements = match_columns(task, header, [], wanted.chosen)
    except InputError:
        return False
    without_first = [(number, cells[1:]) for number, cells in first_rows]
    return _try_out(task, without_first, placements)[0] > _try_out(task, first_rows, placements)[0]


def _try_out(task: Task, first_rows: list[Row], placements: Placements) -> tuple[float, list[str]]:
    """With the features in these columns: the share of valid rows, and the others' faults."""
    columns = [placement.column for placement in placements.values()]
    rows = [cells for _, cells in first_rows[:100] if len(cells) > max(columns, default=0)]
    marks = decimal_marks(cells[column] for cells in rows for column in columns)
    X, _ = RowParser(task, placements, marks).parse(RowChunk(list(enumerate(rows))))
    faults = task.faults(X, training=True)
    share = int((~faults.any(axis=1)).sum()) / max(len(rows), 1)
    return share, [problem.msg for problem in task.problems(X, faults)] or [""]


def _row_of_units(
    header: list[str], first_rows: list[Row], own_units: Mapping[int, str | None]
) -> dict[int, str]:
    """The units in the first row, if it is a row of units. `own_units` has the columns to read."""
    cells = first_rows[0][1] if first_rows else []
    filled = [c for c in own_units if c < len(cells) and not is_missing(cells[c])]
    units = {c: cells[c].strip("()[] ") for c in filled if cells[c] != header[c]}
    has_a_unit = any("/" in unit or unit == own_units[c] for c, unit in units.items())
    return units if has_a_unit and not any(map(is_number, units.values())) else {}


def _with_units(
    task: Task,
    header: list[str],
    placements: Placements,
    units: Mapping[int, str],
    chosen: Mapping[str, str | None],
) -> Placements:
    """A known unit is converted. An unknown one is refused, unless the user chose the column."""
    updated = dict(placements)
    chosen_features = {match.feature for match in map(task.name_table.find, chosen) if match}
    for index, (column, unit_in_header, _) in placements.items():
        feature = task.features[index]
        if not feature.unit or column not in units:
            continue
        match = task.name_table.find(f"{feature.name} {units[column]}")
        if match and match.feature == index and unit_in_header in (None, match.unit):
            updated[index] = Placement(column, match.unit, match.factor)
        elif index not in chosen_features:
            raise InputError(
                f"The row of units gives {quoted(units[column])} for {quoted(header[column])}, "
                f"and {feature.label} takes {' or '.join([feature.unit, *feature.other_units])}."
            )
    return updated


def _without_header(wanted: Wanted, rows: list[Row]) -> Layout:
    """With no header, any row may be data, so only a row of one cell counts as a title."""
    left_out: list[LeftOut] = []
    width = usual_length([row for row in rows if len(row[1]) > 1] or rows)
    for number, cells in rows[:-1]:
        is_title = width > 1 and len(cells) == 1 and not is_number(cells[0])
        if not (is_title or is_comment(cells, width)):
            break
        left_out.append(LeftOut(row=number, reason="It is a title or a comment."))
    first_rows = rows[len(left_out) :]

    header = [
        f"column_{column + 1}" for column in range(min(usual_length(first_rows), MOST_COLUMNS))
    ]
    task = wanted.task
    if task is None:
        if wanted.key and not {*wanted.key.names} & {*header}:
            raise InputError(
                f"No header names {quoted(wanted.key.names[0])}. In a file with no header, the "
                f"columns are called column_1 to {header[-1]}."
            )
        key = wanted.key.find(header) if wanted.key else None
        return Layout(header, False, {}, first_rows, left_out, key_column=key)
    if wanted.chosen or {*task.names} <= {*header}:
        others = range(len(header)) if wanted.chosen else ()
        placements = match_columns(task, header, others, wanted.chosen)
        return Layout(header, False, placements, first_rows, left_out)
    start, width = _find_by_position(task, first_rows)
    header[start : start + len(task.names)] = task.names
    return Layout(header[:width], False, _in_order(task, start), first_rows, left_out)


def _find_by_position(task: Task, first_rows: list[Row]) -> tuple[int, int]:
    """The one column from which the features fit in their order, and the width of a row."""
    d, width = len(task.features), usual_length(first_rows)
    starts = range(width - d + 1)[:10]
    while width > d and not any(column_of(first_rows, width - 1)):
        width -= 1
    if not starts or width > d + _MOST_UNNAMED_EXTRAS:
        raise InputError(
            f"The file has no header, and {width} columns for the {d} features of this model. "
            + _ADD_A_HEADER,
            "no_header",
        )

    shares, faults = zip(
        *(_try_out(task, first_rows, _in_order(task, s)) for s in starts), strict=True
    )
    best, *others = sorted(starts, key=lambda start: -shares[start])
    if shares[best] < 0.5:
        raise InputError(
            "The file has no header, and most rows do not fit the features in order. "
            f"{min(faults, key=len)[0]} Values must be as measured, not scaled. {_ADD_A_HEADER}",
            "no_header",
        )
    if others and shares[others[0]] >= shares[best] / 2:
        raise InputError(
            f"The file has no header, and the features fit in two places. {_ADD_A_HEADER}"
        )
    return best, max(width, best + d)


def _in_order(task: Task, start: int) -> Placements:
    return {index: Placement(start + index) for index in range(len(task.features))}
