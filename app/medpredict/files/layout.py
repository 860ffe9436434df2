"""Which column holds each feature, and which rows have the right number of cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from medpredict.errors import InputError, LimitError, quoted
from medpredict.files.header import MOST_COLUMNS, count_numbers, find_header, is_comment
from medpredict.files.positions import find_positions, try_fit, usual_length
from medpredict.files.source import LeftOut, RawRows, Row, column_of
from medpredict.files.values import decimal_marks, is_missing, is_number
from medpredict.task.columns import (
    Source,
    is_id,
    is_measurement,
    label_names,
    match_columns,
    same_name,
)
from medpredict.task.definition import Task
from medpredict.task.names import normalise_name, words_of

_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*")')


@dataclass(frozen=True)
class Layout:
    header: list[str]  # made up where the file has none
    has_header: bool
    sources: list[Source | None]  # of each feature; None if it was not measured
    sample: list[Row]  # the first data rows
    left_out: list[LeftOut]  # rows before those, such as a row of units
    decimal_mark: str | None = None  # if the kind of input fixes it

    @cached_property
    def feature_columns(self) -> list[int]:
        return [source.column for source in self.sources if source]

    @cached_property
    def id_column(self) -> int | None:
        others = [(c, name) for c, name in enumerate(self.header) if c not in self.feature_columns]
        ids = [c for c, name in others if is_id(name)]
        return next(iter(ids or [c for c, name in others if "id" in words_of(name)]), None)

    @cached_property
    def marks(self) -> frozenset[str]:
        """The decimal marks in use."""
        if self.decimal_mark:
            return frozenset(self.decimal_mark)
        return decimal_marks(x for c in self.feature_columns for x in column_of(self.sample, c))

    def misfit(self, cells: list[str]) -> str | None:
        """Why a row of this length cannot be trusted: its values may have slid sideways."""
        width = len(self.header)
        if len(cells) in (width, self._longest) and not "".join(cells[width:]).strip():
            return None
        # Some programs leave off empty notes at the end, so such a row ends in a number. A row that
        # has lost a cell further left is as short, but still ends in its note.
        if self._notes_from <= len(cells) < width and is_number(cells[-1]):
            return None
        hint = " A separator inside a cell needs quotes around the cell." * (len(cells) > width)
        return f"The row has {len(cells)} cells where {width} are expected.{hint}"

    @cached_property
    def _longest(self) -> int:
        """A whole row may be longer than the header, if every row ends in empty cells."""
        return max(len(self.header), usual_length(self.sample))

    @cached_property
    def _notes_from(self) -> int:
        """From this column on, none holds a number."""
        start = max(self.feature_columns) + 1
        rows = [cells for _, cells in self.sample if len(cells) > start]
        numeric = (c for cells in rows for c in range(start, len(cells)) if is_number(cells[c]))
        return min(max(numeric, default=start - 1) + 1, len(self.header))


def find_layout(
    task: Task,
    source: RawRows,
    rows: list[Row],
    chosen: Mapping[str, str | None],
    set_aside: Sequence[str] = (),
) -> Layout:
    """`chosen` maps features to headers. `set_aside` names columns that have another use."""
    if source.header is not None:
        header, sample = source.header, rows
    elif not rows:
        raise InputError("The file is empty.")
    elif _JSON.match("".join(cells[0] for _, cells in rows[:3])):
        raise InputError("The file is JSON. Save the rows as CSV or as an .xlsx workbook.")
    elif (at := find_header(task, rows)) is not None:
        header, sample = rows[at][1], rows[at + 1 :]
        _refuse_data_above(task, rows[:at], header)
    else:
        return _without_header(task, rows, chosen)
    if len(header) > MOST_COLUMNS:
        raise LimitError(f"The file has more than {MOST_COLUMNS:,} columns.")

    def match(header: list[str]) -> list[Source | None]:
        aside = {c for c, name in enumerate(header) if any(same_name(name, a) for a in set_aside)}

        def is_candidate(column: int) -> bool:
            cells = column_of(sample, column)
            return column not in aside and holds_measurements(task, header[column], cells)

        return match_columns(task, header, is_candidate, chosen)

    if sample and usual_length(sample) == len(header) + 1 and source.header is None:
        header = _with_row_names(task, header, sample, chosen)
    elif sample and not "".join(header[usual_length(sample) :]).strip():
        header = header[: usual_length(sample)]  # a separator after the header only
    sources, left_out = match(header), []
    if sample and _is_units(task, header, sources, sample[0][1]):
        sources = _with_units(task, header, sources, sample[0][1], chosen)
        left_out.append(LeftOut(row=sample[0][0], reason="It gives the units."))
        sample = sample[1:]
    if not sample:
        raise InputError("The file has a header but no rows.")
    if not any(sources):
        raise InputError(f"No column is a feature of the {task.name} model.")
    return Layout(header, True, sources, sample, left_out, source.decimal_mark)


def holds_measurements(task: Task, name: str, cells: list[str]) -> bool:
    """Whether a column could be some feature's: it has numbers, or the levels of a category."""
    filled = [cell.strip() for cell in cells if not is_missing(cell)][:1000]
    for feature in (feature for feature in task.features if feature.levels and filled):
        if all(feature.level_number(cell) < len(feature.levels) for cell in filled):
            return normalise_name(name) not in label_names(task)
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


def _with_row_names(
    task: Task, header: list[str], sample: list[Row], chosen: Mapping[str, str | None]
) -> list[str]:
    """The header is one name short: R's row names come first, but a stray separator comes last."""
    shifted = ["", *header]
    is_better = _fit(task, shifted, sample, chosen) > _fit(task, header, sample, chosen)
    return shifted if is_better else header


def _fit(
    task: Task, header: list[str], sample: list[Row], chosen: Mapping[str, str | None]
) -> float:
    try:
        sources = match_columns(task, header, lambda _: False, chosen)
    except InputError:
        return 0
    return try_fit(task, sample, sources).share if any(sources) else 0


def _units_below(
    header: list[str], sources: list[Source | None], cells: list[str]
) -> dict[int, str]:
    """For each feature, what this row says under its name."""
    below = {f: s.column for f, s in enumerate(sources) if s and s.column < len(cells)}
    filled = {f: cells[c] for f, c in below.items() if cells[c] != header[c]}
    return {f: cell.strip("()[] ") for f, cell in filled.items() if not is_missing(cell)}


def _is_units(
    task: Task, header: list[str], sources: list[Source | None], cells: list[str]
) -> bool:
    below = _units_below(header, sources, cells)
    is_unit = ("/" in cell or cell == task.features[f].unit for f, cell in below.items())
    return any(is_unit) and not any(map(is_number, below.values()))


def _with_units(
    task: Task,
    header: list[str],
    sources: list[Source | None],
    cells: list[str],
    chosen: Mapping[str, str | None],
) -> list[Source | None]:
    """A known unit is converted. Another refuses the file, unless the user chose the column."""
    updated = list(sources)
    vouched = {match.feature for match in map(task.name_table.find, chosen) if match}
    for f, unit in _units_below(header, sources, cells).items():
        feature, source = task.features[f], sources[f]
        if not feature.unit or not source:
            continue
        match = task.name_table.find(f"{feature.name} {unit}")
        if match and match.feature == f and source.unit in (None, match.unit):
            updated[f] = Source(source.column, match.unit, match.factor)
        elif f not in vouched:
            units = " or ".join([feature.unit, *feature.other_units])
            raise InputError(
                f"The row of units gives {quoted(unit)} for {quoted(header[source.column])}, "
                f"and {feature.name} takes {units}."
            )
    return updated


def _without_header(task: Task, rows: list[Row], chosen: Mapping[str, str | None]) -> Layout:
    """With no header to mark the start, only a lone cell is a title: any other row may be data."""
    left_out: list[LeftOut] = []
    width = usual_length([row for row in rows if len(row[1]) > 1] or rows)
    for number, cells in rows[:-1]:
        if not ((len(cells) == 1 < width and not is_number(cells[0])) or is_comment(cells, width)):
            break
        left_out.append(LeftOut(row=number, reason="It is a title or a comment."))
    sample = rows[len(left_out) :]

    if chosen:  # the columns are called column_1 and so on
        header = [
            f"column_{column + 1}" for column in range(min(usual_length(sample), MOST_COLUMNS))
        ]
        return Layout(
            header, False, match_columns(task, header, lambda _: True, chosen), sample, left_out
        )
    start, width = find_positions(task, sample)
    header = [f"column_{column + 1}" for column in range(width)]
    header[start : start + len(task.names)] = task.names
    return Layout(
        header, False, [Source(start + f) for f in range(len(task.names))], sample, left_out
    )
