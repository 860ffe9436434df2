"""Where no header says it: find the features by the one place at which their values fit."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medpredict.errors import InputError
from medpredict.files.source import Row, column_of
from medpredict.files.values import CellReader, decimal_marks
from medpredict.task.columns import Source
from medpredict.task.definition import Task

_MOST_UNNAMED_EXTRAS = 2  # an id and a label
_ADVICE = "Add a header row that names the features."


class Fit(NamedTuple):
    share: float  # of the rows that are valid
    reasons: list[str]  # why the others are not


def usual_length(sample: list[Row]) -> int:
    return Counter(len(cells) for _, cells in sample).most_common(1)[0][0]


def find_positions(task: Task, sample: list[Row]) -> tuple[int, int]:
    """The first of the columns that hold the features in their order, and the width of a row."""
    d, width = len(task.features), usual_length(sample)
    starts = range(width - d + 1)
    while width > d and not any(column_of(sample, width - 1)):
        width -= 1
    if not starts or width > d + _MOST_UNNAMED_EXTRAS:
        raise InputError(
            f"The file has no header, and {width} columns for the {d} features of the {task.name} "
            f"model. {_ADVICE}",
            "no_header",
        )

    fits = {s: try_fit(task, sample, [Source(s + f) for f in range(d)]) for s in starts[:10]}
    best, *others = sorted(fits, key=lambda start: -fits[start].share)
    if fits[best].share < 0.5:
        reasons = min((fit.reasons for fit in fits.values()), key=len)
        raise InputError(
            f"The file has no header, and most rows do not fit the features in order. {reasons[0]} "
            f"Values must be as measured, not scaled. {_ADVICE}",
            "no_header",
        )
    if others and fits[others[0]].share >= fits[best].share / 2:
        raise InputError(f"The file has no header, and the features fit in two places. {_ADVICE}")
    return best, max(width, best + d)


def try_fit(task: Task, sample: list[Row], sources: Sequence[Source | None]) -> Fit:
    """How well the first rows fit, with the features in these columns."""
    found = [(f, source) for f, source in enumerate(sources) if source]
    last = max(source.column for _, source in found)
    rows = [row for row in sample[:100] if len(row[1]) > last]
    marks = decimal_marks(cells[source.column] for _, cells in rows for _, source in found)
    X = np.full((len(rows), len(sources)), np.nan)
    for f, source in found:
        X[:, f] = CellReader(task.features[f], marks, source).read(column_of(rows, source.column))
    X = task.mark_missing(X)
    faults = task.faults(X, training=True)
    share = int((~faults.any(axis=1)).sum()) / max(len(rows), 1)
    return Fit(share, [problem.msg for problem in task.problems(X, faults)] or [""])
