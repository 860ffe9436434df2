"""The figures for each value of a column, or for each quartile of a number."""

from collections import Counter
from itertools import pairwise

import numpy as np
from typing_extensions import TypedDict

from medpredict.errors import InputError, quoted
from medpredict.files.cohort import Cells
from medpredict.files.values import decimal_marks, is_missing, read_numbers
from medpredict.ml.arrays import Bools
from medpredict.validation.figures import Scorecard, figures_of
from medpredict.validation.sample import Sample

_MOST_CODES = 8  # a column with more distinct numbers than this is split at its quartiles
_MOST_GROUPS = 50
_FEWEST_ROWS = 5  # a smaller group would come close to naming a patient
_NOT_RECORDED = "(not recorded)"


class Subgroup(TypedDict):
    column: str
    group: str
    rows: int
    positive_rows: int
    figures: Scorecard


def subgroups(column: str, cells: Cells, sample: Sample, threshold: float) -> list[Subgroup]:
    groups = _by_quartile(cells.tolist()) or _by_value(column, cells.tolist())
    return [
        {
            "column": column,
            "group": name,
            "rows": int(rows.sum()),
            "positive_rows": int(sample.outcome[rows].sum()),
            "figures": figures_of([sample.where(rows)], threshold),
        }
        for name, rows in groups.items()
        if rows.any()
    ]


def _by_quartile(cells: list[str]) -> dict[str, Bools]:
    values = read_numbers(cells, decimal_marks(cells) or {"."})
    known = np.isfinite(values)
    if len(np.unique(values[known])) <= _MOST_CODES or np.isinf(values).sum() > known.sum():
        return {}
    edges = np.unique(np.quantile(values[known], [0.25, 0.5, 0.75], method="lower")).tolist()
    names = [f"up to {edges[0]:g}", *(f"over {a:g} to {b:g}" for a, b in pairwise(edges))]
    names.append(f"over {edges[-1]:g}")
    quartile = np.searchsorted(edges, values)
    return {name: known & (quartile == at) for at, name in enumerate(names)} | {
        _NOT_RECORDED: ~known
    }


def _by_value(column: str, cells: list[str]) -> dict[str, Bools]:
    """Values that differ only in case are one group, under their first spelling."""
    spelling: dict[str, str] = {}
    name_of = {
        cell: _NOT_RECORDED
        if is_missing(cell)
        else spelling.setdefault(cell.strip().casefold(), cell.strip())
        for cell in dict.fromkeys(cells)
    }
    names = np.array([name_of[cell] for cell in cells], object)
    common = sorted(name for name, rows in Counter(names.tolist()).items() if rows >= _FEWEST_ROWS)
    if not 0 < len(common) <= _MOST_GROUPS:
        raise InputError(
            f"The column {quoted(column)} has {len(spelling):,} values. Subgroups need a number, "
            f"or at most {_MOST_GROUPS} values with {_FEWEST_ROWS} rows or more."
        )
    groups: dict[str, Bools] = {name: names == name for name in common}
    return groups | {"(rarer values)": ~np.logical_or.reduce(list(groups.values()))}
