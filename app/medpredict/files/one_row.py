"""One patient as a person types or pastes her, read by the rules for files."""

import io
import math
from collections.abc import Mapping

import numpy as np

from medpredict.errors import InputError
from medpredict.files.table import Table
from medpredict.files.values import CellReader, decimal_marks
from medpredict.task.columns import Source
from medpredict.task.definition import Task
from medpredict.task.feature import Feature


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
    (_, row), *others = layout.sample
    if others:
        raise InputError("Paste one patient here. To score several, send them as a file.")
    if misfit := layout.misfit(row):
        raise InputError(misfit)

    cells, units = {}, {}
    for feature, source in zip(task.features, layout.sources, strict=True):
        if source:
            cells[feature.name] = row[source.column].strip()
            if source.unit:
                units[feature.name] = source.unit
            if feature.levels:  # as the form's list of choices spells it
                level = CellReader(feature, layout.marks, source)[cells[feature.name]]
                if level == math.inf:
                    raise InputError(f"{feature.label} must be {feature.accepted}.")
                cells[feature.name] = str(feature.shown(level) or "")
    return cells, units


def read_typed(
    task: Task, cells: Mapping[str, str], units: Mapping[str, str], example: Mapping[str, object]
) -> tuple[dict[str, float | str | None], dict[str, str]]:
    """Each feature's value in its own unit, and for those that are refused, why."""
    texts = [cells.get(name, "") for name in task.names]
    marks = decimal_marks(texts)
    sources = [_source(feature, units.get(feature.name)) for feature in task.features]
    readers = [
        CellReader(f, marks, source) for f, source in zip(task.features, sources, strict=True)
    ]
    X = task.mark_missing(
        np.array([r.read([text]) for r, text in zip(readers, texts, strict=True)]).T
    )

    problems = {}
    for at in np.flatnonzero(task.faults(X)).tolist():
        feature, source, value = task.features[at], sources[at], float(X[0, at])
        message = readers[at].refusal(texts[at], value).replace(feature.name, feature.label, 1)
        if not source.unit and (unit := feature.likely_unit(value)):
            message = (
                f"{feature.label} must be {feature.accepted}. If it is in {unit}, choose that unit."
            )
        elif isinstance(usual := example.get(feature.name), int | float):
            message += f" For example, {usual / source.factor:.4g}."
        problems[feature.name] = message
    return ({} if problems else task.decode(X[0])), problems


def _source(feature: Feature, unit: str | None) -> Source:
    if unit and unit not in feature.other_units:
        raise InputError(f"{feature.label} cannot be given in that unit. Reload the page.")
    return Source(0, unit, feature.other_units[unit]) if unit else Source(0)
