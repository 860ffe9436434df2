"""One patient as typed or pasted into the form, read by the rules for files."""

import io
import math
import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from medpredict.errors import InputError, Problem, listed, sentences
from medpredict.ml.arrays import Bools, Floats
from medpredict.tables.reading import Table
from medpredict.tables.sheet import RowChunk
from medpredict.tables.values import RowParser, decimal_marks, is_number, read_level
from medpredict.task.columns import Placement, Placements, in_order
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.names import normalise_name

_HEADER_RULE = (
    "A header must have the form's own name, and its value must be in a unit that the form offers."
)
_GROUPED_OR_DECIMAL = re.compile(r"\s*\d{1,3}[.,]\d{3}\s*")


def split_pasted(task: Task, text: str) -> tuple[dict[str, str], dict[str, str]]:
    """Read a row, with or without its header, into each feature's cell and any stated unit.

    A stated unit is empty if it is the feature's own.
    """
    header, row, placements = _find_row(task, text)
    cells, units = {}, {}
    for index, (column, unit, _) in placements.items():
        feature = task.features[index]
        cells[feature.name] = _as_in_form(feature, row[column])
        heading = normalise_name(header[column])
        if unit or (feature.unit and heading.endswith(normalise_name(feature.unit))):
            units[feature.name] = unit or ""
    return cells, units


def _as_in_form(feature: Feature, cell: str) -> str:
    """A level is spelt as in the form's choices. Other text stays, to be judged at its field."""
    level = read_level(feature, cell) if feature.levels else math.inf
    if level == math.inf:
        return cell.strip()
    return str(feature.shown(level) or "")


def _find_row(task: Task, text: str) -> tuple[list[str], list[str], Placements]:
    """The header, the row, and the place of each feature in them."""
    d, line = len(task.names), text.strip("\r\n")
    separator = next((mark for mark in "\t;," if mark in line), None)
    cells = line.split(separator)
    is_plain_line = not re.search('["\r\n]', line)
    # One cell for each field needs no search, so its values may be bad, or in the chosen units.
    if is_plain_line and len(cells) == d and not any(map(task.name_table.find, cells)):
        return [""] * d, cells, in_order(task)
    try:
        with Table(task, io.BytesIO(text.encode()), encoding="utf-8") as table:
            layout = table.layout
    except InputError as error:
        if error.problems[0].type in ("unmatched_columns", "duplicate_feature"):
            causes = map(_without_options, error.problems)
            raise InputError(sentences(*causes, _HEADER_RULE)) from None
        layout = None
    if layout and len(layout.first_rows) > 1:
        raise InputError("Paste one patient here. To score several, send them as a file.")
    if layout is None or layout.length_error(layout.first_rows[0][1]):
        order = listed(task.titles.values(), 4)
        raise InputError(
            f"The pasted text is not one patient's row. Copy {d} cells in the form's order "
            f"({order}), or a row together with its header."
        )
    return layout.header, layout.first_rows[0][1], layout.placements


def _without_options(problem: Problem) -> str:
    """A message's last sentence leads up to its options, which the form does not have."""
    return problem.msg[: problem.msg.rfind(". ") + 1] if problem.options else problem.msg


def accepted_in(feature: Feature, unit: str | None) -> str:
    """A number's range in one of its units. Its ends are rounded inwards, so both are accepted."""
    if not unit:
        return f"{feature.low:.12g} to {feature.high:.12g}"
    low, high = (end / feature.other_units[unit] for end in (feature.low, feature.high))
    first = Context(3, ROUND_CEILING).create_decimal(f"{low:.12g}")
    last = Context(3, ROUND_FLOOR).create_decimal(f"{high:.12g}")
    return f"{first:f} to {last:f}"


def read_typed(
    task: Task, cells: Mapping[str, str], units: Mapping[str, str], example: Mapping[str, object]
) -> tuple[Floats, Bools, dict[str, str]]:
    """Read the form's fields.

    Return the row [1, d] in the features' own units, which of its values were written as limits,
    and a message for each feature whose value is refused.
    """
    placements, row = {}, []
    for index, feature in enumerate(task.features):
        unit = units.get(feature.name) or None
        if unit and unit not in feature.other_units:
            raise InputError(f"{feature.label} cannot be given in that unit. Reload the page.")
        factor = feature.other_units.get(unit or "", 1)
        placements[index] = Placement(index, unit, factor)
        row.append(_resolve_mark(cells.get(feature.name, ""), feature, factor))
    parser = RowParser(task, placements, decimal_marks(row))
    X, limits = parser.parse(RowChunk([(1, row)]))

    problems = {}
    for at in np.flatnonzero(task.faults(X)).tolist():
        feature, value = task.features[at], X.item(at)
        is_ambiguous = math.isinf(value) and is_number(row[at]) and not feature.levels
        if feature.admits(value) or is_ambiguous:  # It is not simply out of range.
            message = parser.refusal(at, row, value).replace(feature.name, feature.label, 1)
        else:
            message = _what_to_type(feature, value, placements[at], example.get(feature.name))
        problems[feature.name] = message
    return X, limits, problems


def _what_to_type(feature: Feature, value: float, placement: Placement, usual: object) -> str:
    _, unit, factor = placement
    accepted = f"a number from {accepted_in(feature, unit)} {unit}" if unit else feature.accepted
    verb = "is needed:" if math.isnan(value) else "must be"
    message = f"{feature.label} {verb} {accepted}."
    if likely := _likely_unit(feature, value / factor, unit):
        return f"{message} If it is in {likely}, choose that unit."
    if isinstance(usual, int | float):
        return f"{message} For example, {usual / factor:.4g}."
    return message


def _resolve_mark(cell: str, feature: Feature, factor: float) -> str:
    """`1,222` is 1.222 where 1222 is impossible, whatever marks the other fields have."""
    if feature.levels or not _GROUPED_OR_DECIMAL.fullmatch(cell):
        return cell
    is_too_large = float(re.sub("[.,]", "", cell)) * factor > feature.high
    return f"{cell.strip()}0" if is_too_large else cell  # Four decimals leave no doubt.


def _likely_unit(feature: Feature, typed: float, chosen: str | None) -> str | None:
    """A unit, other than the chosen one, in which the typed number would be in range."""
    if not chosen:
        return feature.likely_unit(typed)
    return feature.unit if feature.admits(typed) and not math.isnan(typed) else None
