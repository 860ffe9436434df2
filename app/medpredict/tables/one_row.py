"""One patient as typed or pasted into the form, read by the rules for files."""

import decimal
import io
import math
import re
from collections.abc import Mapping

import numpy as np

from medpredict.errors import InputError, listed
from medpredict.tables.reading import Table
from medpredict.tables.sheet import RowChunk
from medpredict.tables.values import RowParser, decimal_marks, is_number, read_level
from medpredict.task.columns import Placement, Placements
from medpredict.task.definition import Task
from medpredict.task.feature import Feature
from medpredict.task.names import normalise_name

_GROUPED_OR_DECIMAL = re.compile(r"\s*\d{1,3}[.,]\d{3}\s*")


def split_pasted(task: Task, text: str) -> tuple[dict[str, str], dict[str, str]]:
    """From a row, with or without its header: each feature's cell, and the units that it states.

    An empty unit is the feature's own.
    """
    header, row, placements = _find_row(task, text)
    cells, units = {}, {}
    for index, (column, unit, _) in placements.items():
        feature = task.features[index]
        cells[feature.name] = row[column].strip()
        states_own = feature.unit and normalise_name(header[column]).endswith(
            normalise_name(feature.unit)
        )
        if unit or states_own:
            units[feature.name] = unit or ""
        if feature.levels:  # it is spelt as in the form's list of choices
            level = read_level(feature, row[column])
            if level == math.inf and feature.optional:  # Left empty, it would pass as not known.
                raise InputError(f"{feature.label} must be {feature.accepted}.")
            level = math.nan if level == math.inf else level
            cells[feature.name] = str(feature.shown(level) or "")
    return cells, units


def _find_row(task: Task, text: str) -> tuple[list[str], list[str], Placements]:
    d, cells = len(task.names), text.strip("\r\n").split("\t")
    is_one_row = len(cells) == d and "\n" not in text.strip()
    if is_one_row and not any(map(task.name_table.find, cells)):  # It may be in the chosen units.
        return [""] * d, cells, {index: Placement(index) for index in range(d)}
    try:
        with Table(task, io.BytesIO(text.encode()), encoding="utf-8") as table:
            layout = table.layout
    except InputError as error:
        if (first := error.problems[0]).type in ("unmatched_columns", "duplicate_feature"):
            cause = first.msg.removesuffix(" Choose one with")
            raise InputError(f"{cause} Use the form's own names in the header.") from None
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
    up, down = (decimal.Context(3, way) for way in (decimal.ROUND_CEILING, decimal.ROUND_FLOOR))
    return f"{up.create_decimal(f'{low:.12g}'):f} to {down.create_decimal(f'{high:.12g}'):f}"


def read_typed(
    task: Task, cells: Mapping[str, str], units: Mapping[str, str], example: Mapping[str, object]
) -> tuple[dict[str, float | str | None], dict[str, str]]:
    """Each feature's value in its own unit, and for those that are refused, why."""
    placements, row = {}, []
    for index, feature in enumerate(task.features):
        unit = units.get(feature.name) or None
        if unit and unit not in feature.other_units:
            raise InputError(f"{feature.label} cannot be given in that unit. Reload the page.")
        placements[index] = Placement(index, unit, feature.other_units[unit] if unit else 1)
        row.append(_as_meant(cells.get(feature.name, ""), feature, placements[index].factor))
    parser = RowParser(task, placements, decimal_marks(row))
    X, _ = parser.parse(RowChunk([(1, row)]))

    problems = {}
    for at in np.flatnonzero(task.faults(X)).tolist():
        feature, (_, unit, factor), value = task.features[at], placements[at], float(X[0, at])
        if feature.levels or feature.admits(value) or (math.isinf(value) and is_number(row[at])):
            problems[feature.name] = parser.refusal(at, row, value).replace(
                feature.name, feature.label, 1
            )
            continue
        kind = "a whole number" if feature.whole and not unit else "a number"
        accepted = f"{kind} from {accepted_in(feature, unit)} {unit or feature.unit or ''}".strip()
        message = f"{feature.label} {'is needed:' if math.isnan(value) else 'must be'} {accepted}."
        usual = example.get(feature.name)
        if likely := _likely_unit(feature, value / factor, unit):
            message += f" If it is in {likely}, choose that unit."
        elif isinstance(usual, int | float):
            message += f" For example, {usual / factor:.4g}."
        problems[feature.name] = message
    return ({} if problems else task.decode(X[0])), problems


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
