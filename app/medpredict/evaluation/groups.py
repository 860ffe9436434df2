"""The groups of a cohort: those that were asked for, and those that are checked unasked."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.rows import Cells
from medpredict.errors import InputError, quoted
from medpredict.evaluation.checks import Group
from medpredict.ml.arrays import Floats, Ints
from medpredict.stats.figures import Scorecard, figures_of, observed_expected
from medpredict.stats.intervals import Figure
from medpredict.stats.privacy import (
    FEWEST_PATIENTS,
    can_be_divided,
    differ_by_a_few,
    pool_small_groups,
)
from medpredict.stats.sample import Sample
from medpredict.tables.dates import as_periods, split_period
from medpredict.tables.values import is_missing, read_lone_column
from medpredict.task.definition import Task
from medpredict.task.feature import Feature

NOT_RECORDED = "(not recorded)"

_MOST_CODES = 8  # a column with more distinct numbers than this is split at its quartiles
_MOST_GROUPS = 50


class GroupCounts(TypedDict):
    column: str
    group: str
    rows: int
    patients: int
    positive_rows: int
    observed_rate: float
    mean_probability: NotRequired[float]  # not for a score in points


class Subgroup(GroupCounts):
    figures: Scorecard


class CheckedGroup(GroupCounts):
    observed_expected: Figure


def asked_groups(column: str, cells: Cells, sample: Sample) -> list[Group]:
    """One for each value of a column, or for each quartile of a number, or for each period."""
    header, period = split_period(column)
    if period:
        names, codes = _by_value(as_periods(header, cells.tolist(), period))
        return [Group(column, *each) for each in split(sample, names, codes).items()]
    names, codes = _by_quartile(cells.tolist()) or _by_value(cells.tolist())
    sizes = np.bincount(codes)
    is_an_id = len(names) > _MOST_CODES and sizes.max() < FEWEST_PATIENTS
    if is_an_id or np.count_nonzero(sizes >= FEWEST_PATIENTS) > _MOST_GROUPS:
        raise InputError(
            f"The column {quoted(column)} has {len(names):,} values. Subgroups need a number, "
            f"or at most {_MOST_GROUPS} values with {FEWEST_PATIENTS} patients or more. For dates, "
            f"give {column}:month, :quarter or :year."
        )
    return [Group(column, *each) for each in split(sample, names, codes).items()]


def unasked_groups(task: Task, X: Floats, sample: Sample, asked: Sequence[Group]) -> list[Group]:
    """Each level of each category, and the rows with and without each optional value."""
    if not can_be_divided(sample):
        return []
    groups: list[Group] = []
    by_size: dict[int, list[Ints]] = {}

    def is_new(rows: Ints) -> bool:
        """A group that repeats another, or nearly, would show the few patients between them."""
        size = sample.count_patients(rows)
        near = range(size - FEWEST_PATIENTS + 1, size + FEWEST_PATIENTS)
        others = (other for each in near for other in by_size.get(each, ()))
        return not any(differ_by_a_few(sample, rows, other) for other in others)

    def remember(rows: Ints) -> None:
        by_size.setdefault(sample.count_patients(rows), []).append(rows)

    for group in asked:
        remember(group.rows)
    for feature, values in zip(task.features, X.T, strict=True):
        parts = split(sample, *codes_of(feature, values))
        fresh = {name: rows for name, rows in parts.items() if len(parts) > 1 and is_new(rows)}
        for name, rows in fresh.items():
            groups.append(Group(feature.name, name, rows))
            remember(rows)
    return groups


def codes_of(feature: Feature, values: Floats) -> tuple[list[str], Ints]:
    """The names of a feature's groups, and the group of each row."""
    is_gap = np.isnan(values)
    if feature.levels:
        names = list(feature.levels)
    elif feature.whole and feature.high - feature.low < _MOST_CODES:  # a grade, or a yes or no
        lowest = math.ceil(feature.low)
        names = [str(code) for code in range(lowest, math.floor(feature.high) + 1)]
        values = values - lowest
    else:
        return ["(recorded)", NOT_RECORDED], is_gap.astype(np.intp)
    return [*names, NOT_RECORDED], np.where(is_gap, len(names), values).astype(np.intp)


def split(sample: Sample, names: Sequence[str], codes: Ints) -> dict[str, Ints]:
    """The rows of each group, with the groups that are too small to show pooled."""
    ends = np.bincount(codes, minlength=len(names)).cumsum()
    parts = np.split(np.argsort(codes, kind="stable"), ends[:-1])
    return pool_small_groups(sample, dict(zip(names, parts, strict=True)))


def describe_asked(groups: Sequence[Group], sample: Sample, threshold: float) -> list[Subgroup]:
    return [
        {**counts, "figures": figures_of([part], threshold)}
        for counts, part in _counted(groups, sample)
    ]


def describe_unasked(groups: Sequence[Group], sample: Sample) -> list[CheckedGroup]:
    return [
        {**counts, "observed_expected": observed_expected(part).as_figure()}
        for counts, part in _counted(groups, sample)
    ]


def _counted(groups: Sequence[Group], sample: Sample) -> Iterator[tuple[GroupCounts, Sample]]:
    for column, name, rows in groups:
        part = sample.where(rows)
        counts: GroupCounts = {
            "column": column,
            "group": name,
            "rows": len(part),
            "patients": part.patients,
            "positive_rows": int(part.outcome.sum()),
            "observed_rate": round(part.average(part.outcome), 4),
        }
        if not sample.in_points:
            counts["mean_probability"] = round(part.mean_risk, 4)
        yield counts, part


def threshold_that_flags(sample: Sample, share: float) -> float:
    """The roundest threshold that flags about this share of the rows, and not all if it can."""
    scores, rank = np.unique(sample.risk, return_inverse=True)
    if len(scores) == 1:
        return float(scores[0])
    flagged = 1 - np.bincount(rank, sample.weight).cumsum()[:-1] / sample.weight.sum()
    at = int(np.abs(flagged - share).argmin())
    highest_spared, lowest_flagged = scores[at : at + 2].tolist()
    return 0.0 - _roundest_below(-lowest_flagged, -highest_spared)


def _by_quartile(cells: list[str]) -> tuple[list[str], Ints] | None:
    values = read_lone_column(cells)
    known = np.isfinite(values)
    distinct = np.unique(values[known])
    if len(distinct) <= _MOST_CODES or np.isinf(values).sum() > known.sum():
        return None
    quartiles = np.unique(np.quantile(values[known], [0.25, 0.5, 0.75], method="lower"))
    following = np.append(distinct, np.inf)[distinct.searchsorted(quartiles, "right")]
    edges = list(map(_roundest_below, quartiles.tolist(), following.tolist()))
    names = [f"up to {edges[0]:.15g}"]
    names += [f"over {low:.15g} to {high:.15g}" for low, high in pairwise(edges)]
    names += [f"over {edges[-1]:.15g}", NOT_RECORDED]
    return names, np.where(known, np.searchsorted(edges, values), len(names) - 1)


def _roundest_below(value: float, following: float) -> float:
    """The shortest number that divides the rows as `value` does, which may be one patient's."""
    ceilings = (round(math.ceil(value * 10**digits) / 10**digits, digits) for digits in range(10))
    return next((edge for edge in ceilings if value <= edge < following), value)


def _by_value(cells: list[str]) -> tuple[list[str], Ints]:
    """Values that differ only in case are one group, under their first spelling."""
    spellings: dict[str, str] = {}
    name_of = {}
    for cell in dict.fromkeys(cells):
        spelling = spellings.setdefault(cell.strip().casefold(), cell.strip())
        name_of[cell] = NOT_RECORDED if is_missing(cell) else spelling
    names = sorted(set(name_of.values()), key=lambda name: (name == NOT_RECORDED, name))
    code_of = {name: code for code, name in enumerate(names)}
    return names, np.array([code_of[name_of[cell]] for cell in cells], np.intp)
