"""One patient as typed or pasted into the form, read by the rules for files."""

import io
import math
from collections.abc import Mapping

import numpy as np

from medpredict.errors import InputError
from medpredict.files.table import Table
from medpredict.files.values import RowParser, decimal_marks, read_level
from medpredict.task.columns import Placement
from medpredict.task.definition import Task


def split_pasted(task: Task, text: str) -> tuple[dict[str, str], dict[str, str]]:
    """From a row, with or without its header: each feature's cell, and the units declared."""
    try:
        with Table(task, io.BytesIO(text.encode()), encoding="utf-8") as table:
            layout = table.layout
    except InputError as error:
        reworded = (
            p._replace(msg=p.msg.replace("The file", "The pasted text")) for p in error.problems
        )
        raise InputError(reworded) from None
    (_, row), *others = layout.first_rows
    if others:
        raise InputError("Paste one patient here. To score several, send them as a file.")
    if misfit := layout.misfit(row):
        raise InputError(misfit)

    cells, units = {}, {}
    for index, (column, unit, _) in layout.placements.items():
        feature = task.features[index]
        cells[feature.name] = row[column].strip()
        if unit:
            units[feature.name] = unit
        if feature.levels:  # it is spelt as in the form's list of choices
            level = read_level(feature, row[column])
            if level == math.inf:
                raise InputError(f"{feature.label} must be {feature.accepted}.")
            cells[feature.name] = str(feature.shown(level) or "")
    return cells, units


def read_typed(
    task: Task, cells: Mapping[str, str], units: Mapping[str, str], example: Mapping[str, object]
) -> tuple[dict[str, float | str | None], dict[str, str]]:
    """Each feature's value in its own unit, and for those that are refused, why."""
    placements = {}
    for index, feature in enumerate(task.features):
        unit = units.get(feature.name) or None
        if unit and unit not in feature.other_units:
            raise InputError(f"{feature.label} cannot be given in that unit. Reload the page.")
        placements[index] = Placement(index, unit, feature.other_units[unit] if unit else 1)
    row = [cells.get(name, "") for name in task.names]
    parser = RowParser(task, placements, decimal_marks(row))
    X = parser.parse([row])

    problems = {}
    for at in np.flatnonzero(task.faults(X)).tolist():
        feature, placement, value = task.features[at], placements[at], float(X[0, at])
        message = parser.refusal(at, row, value).replace(feature.name, feature.label, 1)
        if not placement.unit and (unit := feature.likely_unit(value)):
            message = (
                f"{feature.label} must be {feature.accepted}. If it is in {unit}, choose that unit."
            )
        elif isinstance(usual := example.get(feature.name), int | float):
            message += f" For example, {usual / placement.factor:.4g}."
        problems[feature.name] = message
    return ({} if problems else task.decode(X[0])), problems
