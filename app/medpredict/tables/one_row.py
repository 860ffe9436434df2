"""One patient as typed or pasted into the form, read by the rules for files."""

import io
import math
import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.ml.arrays import Bools, Floats
from medpredict.tables.reading import Table
from medpredict.tables.sheet import RowChunk
from medpredict.tables.values import RowParser, decimal_marks, is_number, read_level
from medpredict.task.columns import Placement, Placements
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.names import normalise_name

_HEADER_RULE = (
    "A header must have the form's own name, and its value must be in a unit that the form offers."
)
_GROUPED_OR_DECIMAL = re.compile(r"\s*\d{1,3}[.,]\d{3}\s*")


def split_pasted(task: Task, text: str) -> tuple[dict[str, str], dict[str, str]]:
    """From a row, with or without its header: each feature's cell, and the units that it states.

    An empty unit is the feature's own.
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
    return cell.strip() if level == math.inf else str(feature.shown(level) or "")


def _find_row(task: Task, text: str) -> tuple[list[str], list[str], Placements]:
    d, line = len(task.names), text.strip("\r\n")
    separator = next((mark for mark in "\t;," if mark in line), None)
    cells = line.split(separator)
    is_plain_line = not re.search('["\r\n]', line)
    # One cell for each field needs no search, so its values may be bad, or in the chosen units.
    if is_plain_line and len(cells) == d and not any(map(task.name_table.find, cells)):
        return [""] * d, cells, {index: Placement(index) for index in range(d)}
    try:
        with Table(task, io.BytesIO(text.encode()), encoding="utf-8") as table:
            layout = table.layout
    except InputError as error:
        if (first := error.problems[0]).type in ("unmatched_columns", "duplicate_feature"):
            cause = first.msg.removesuffix(" Choose one with")
            raise InputError(f"{cause} {_HEADER_RULE}") from None
        layout = None
    if layout and len(layout.first_rows) > 1:
        raise InputError("Paste one patient here. To score several, send them as a file.")
    if layout is None or layout.misfit(layout.first_rows[0][1]):
        order = listed((feature.label for feature in task.features), 4)
        raise InputError(
            f"The pasted text is not one patient's row. Copy {d} cells in the form's order "
            f"({order}), or a row together with its header."
        )
    return layout.header, layout.first_rows[0][1], layout.placements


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
    """The row [1, d] in the features' own units, which values were limits, and why any is bad."""
    placements, row = {}, []
    for index, feature in enumerate(task.features):
        unit = units.get(feature.name) or None
        if unit and unit not in feature.other_units:
            raise InputError(f"{feature.label} cannot be given in that unit. Reload the page.")
        factor = feature.other_units.get(unit or "", 1)
        placements[index] = Placement(index, unit, factor)
        row.append(_as_meant(cells.get(feature.name, ""), feature, factor))
    parser = RowParser(task, placements, decimal_marks(row))
    X, limits = parser.parse(RowChunk([(1, row)]))

    problems = {}
    for at in np.flatnonzero(task.faults(X)).tolist():
        feature, value = task.features[at], X.item(at)
        is_unclear = math.isinf(value) and is_number(row[at])
        if feature.admits(value) or (is_unclear and not feature.levels):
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


def _as_meant(cell: str, feature: Feature, factor: float) -> str:
    """`1,222` is 1.222 where 1222 is impossible, whatever marks the other fields have."""
    if feature.levels or not _GROUPED_OR_DECIMAL.fullmatch(cell):
        return cell
    is_too_large = float(re.sub("[.,]", "", cell)) * factor > feature.high
    return f"{cell.strip()}0" if is_too_large else cell  # Four decimals leave no doubt.


def _likely_unit(feature: Feature, typed: float, chosen: str | None) -> str | None:
    if chosen and feature.admits(typed) and not math.isnan(typed):
        return feature.unit
    return None if chosen else feature.likely_unit(typed)
