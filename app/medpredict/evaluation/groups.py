"""Subgroups, and the table of patient characteristics.

*Asked* groups are those that the user requested with `by`. *Unasked* groups are made from the
model's features, and are always checked.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import NamedTuple, NotRequired

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.rows import Cells
from medpredict.errors import InputError, quoted
from medpredict.ml.arrays import Bools, Floats, Ints
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import Histogram
from medpredict.stats.curves import roundest_between
from medpredict.stats.figures import Scorecard, figures_of, observed_expected
from medpredict.stats.intervals import Figure
from medpredict.stats.privacy import (
    FEWEST_PATIENTS,
    PATIENTS_FOR_QUANTILES,
    can_be_divided,
    differ_by_a_few,
    one_for_each_patient,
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
_NUMBER = re.compile(r"(?:^-)?\d+(?:\.\d+)?")


class Group(NamedTuple):
    column: str
    name: str
    rows: Ints


class GroupCounts(TypedDict):
    column: str
    group: str
    rows: int
    patients: int
    positive_rows: int
    observed_rate: float
    mean_probability: NotRequired[float]  # not for a score in points


class Subgroup(GroupCounts):
    share_positive: float  # the share of its rows that are flagged
    figures: Scorecard


class CheckedGroup(GroupCounts):
    observed_expected: Figure


def column_title(column: str, titles: Mapping[str, str]) -> str:
    """The display name of a grouping column. `titles` maps features' names to their titles."""
    header, period = split_period(column)
    return f"{header} ({period})" if period else titles.get(column, column)


def asked_groups(
    column: str, cells: Cells, sample: Sample, levels: Sequence[str] = ()
) -> list[Group]:
    """Make a group of each value of a column, each quartile of a number, or each period.

    If the column is a category of the task, its `levels` give the order.
    """
    header, period = split_period(column)
    texts = cells.tolist()
    if period:
        names, codes = _by_value(as_periods(header, texts, period))
    else:
        names, codes = _by_quartile(texts, sample.patient) or _by_value(texts, levels)
    sizes = np.bincount(codes)
    is_an_id = len(names) > _MOST_CODES and sizes.max() < FEWEST_PATIENTS
    has_too_many = np.count_nonzero(sizes >= FEWEST_PATIENTS) > _MOST_GROUPS
    if not period and (is_an_id or has_too_many):
        raise InputError(
            f"The column {quoted(column)} has {len(names):,} values. Subgroups need a number, "
            f"or at most {_MOST_GROUPS} values with {FEWEST_PATIENTS} patients or more. For dates, "
            "choose the month, quarter or year with",
            by=f"{column}:month",
        )
    return [Group(column, *each) for each in split(sample, names, codes).items()]


def unasked_groups(task: Task, X: Floats, sample: Sample, asked: Sequence[Group]) -> list[Group]:
    """Each level of each category, and the rows with and without each optional value."""
    if not can_be_divided(sample):
        return []
    groups: list[Group] = []
    by_size = defaultdict[int, list[Ints]](list)

    def is_new(rows: Ints) -> bool:
        """Two groups that nearly coincide would reveal the few patients by which they differ."""
        size = sample.count_patients(rows)
        near = range(size - FEWEST_PATIENTS + 1, size + FEWEST_PATIENTS)
        others = chain.from_iterable(by_size[each] for each in near)
        return not any(differ_by_a_few(sample, rows, other) for other in others)

    def remember(shown: Sequence[Group]) -> None:
        for group in shown:
            by_size[sample.count_patients(group.rows)].append(group.rows)

    remember(asked)
    for feature, values in zip(task.features, X.T, strict=True):
        parts = split(sample, *codes_of(feature, values))
        if len(parts) > 1:
            new = [Group(feature.name, name, rows) for name, rows in parts.items() if is_new(rows)]
            remember(new)
            groups += new
    return groups


def codes_of(feature: Feature, values: Floats) -> tuple[list[str], Ints]:
    """The names of a feature's groups, and the group of each row."""
    is_unrecorded = np.isnan(values)
    if feature.levels:
        names = list(feature.levels)
    elif feature.whole and feature.high - feature.low < _MOST_CODES:  # a grade, or a yes or no
        lowest = math.ceil(feature.low)
        names = [str(code) for code in range(lowest, math.floor(feature.high) + 1)]
        values = values - lowest
    else:
        return ["(recorded)", NOT_RECORDED], is_unrecorded.astype(np.intp)
    return [*names, NOT_RECORDED], np.where(is_unrecorded, len(names), values).astype(np.intp)


def split(sample: Sample, names: Sequence[str], codes: Ints) -> dict[str, Ints]:
    """The rows of each group, with the groups that are too small to show pooled."""
    ends = np.bincount(codes, minlength=len(names)).cumsum()
    narrow = codes.astype(np.min_scalar_type(len(names)))  # which NumPy sorts in linear time
    parts = np.split(np.argsort(narrow, kind="stable"), ends[:-1])
    return pool_small_groups(sample, dict(zip(names, parts, strict=True)))


def describe_asked(groups: Sequence[Group], sample: Sample, threshold: float) -> list[Subgroup]:
    return [
        {
            **counts,
            "share_positive": round(part.at_entry.average(part.risk >= threshold), 6),
            "figures": figures_of([part], threshold),
        }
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
        if not part.can_be_judged:
            continue
        counts: GroupCounts = {
            "column": column,
            "group": name,
            "rows": len(part),
            "patients": part.patients,
            "positive_rows": int(part.outcome.sum()),
            "observed_rate": round(part.observed_rate, 6),
        }
        if not sample.in_points:
            counts["mean_probability"] = round(part.mean_risk, 6)
        yield counts, part


def _by_quartile(cells: list[str], patients: Ints) -> tuple[list[str], Ints] | None:
    """Split a numeric column at rounded quartiles. Give None for text or for a few codes."""
    values = read_lone_column(cells)
    known = np.isfinite(values)
    distinct = np.unique(values[known])
    is_mostly_text = np.isinf(values).sum() > known.sum()
    if len(distinct) <= _MOST_CODES or is_mostly_text:
        return None
    of_patients = one_for_each_patient(np.where(known, values, np.nan), patients)
    if not len(of_patients):
        return ["(recorded)", NOT_RECORDED], (~known).astype(np.intp)
    quartiles = np.unique(np.quantile(of_patients, [0.25, 0.5, 0.75], method="lower"))
    following = np.append(distinct, np.inf)[distinct.searchsorted(quartiles, "right")]
    edges = list(map(roundest_between, quartiles.tolist(), following.tolist()))
    names = [f"up to {edges[0]:.15g}"]
    names += [f"over {low:.15g} to {high:.15g}" for low, high in pairwise(edges)]
    names += [f"over {edges[-1]:.15g}", NOT_RECORDED]
    return names, np.where(known, np.searchsorted(edges, values), len(names) - 1)


def _by_value(cells: list[str], levels: Sequence[str] = ()) -> tuple[list[str], Ints]:
    """Values that differ only in case are one group, under their first spelling."""
    spellings: dict[str, str] = {}
    name_of = {}
    for cell in dict.fromkeys(cells):
        spelling = spellings.setdefault(cell.strip().casefold(), cell.strip())
        name_of[cell] = NOT_RECORDED if is_missing(cell) else spelling
    place = {level.casefold(): at for at, level in enumerate(levels)}
    names = _in_natural_order(set(name_of.values()))
    names.sort(key=lambda name: (name == NOT_RECORDED, place.get(name.casefold(), len(place))))
    code_of = {name: code for code, name in enumerate(names)}
    return names, np.array([code_of[name_of[cell]] for cell in cells], np.intp)


def _in_natural_order(names: set[str]) -> list[str]:
    """Sort by number (`under 40`, `40-69`, `70+`), but first by a word that recurs (`icu 2`)."""
    stems = {name: _NUMBER.split(name)[0].casefold() for name in names}
    words = [stem for stem in stems.values() if any(map(str.isalpha, stem))]
    a_word_recurs = len(set(words)) < len(words)

    def key(name: str) -> tuple[str, list[float], bool, str]:
        stem = stems[name]
        numbers = list(map(float, _NUMBER.findall(name)))
        is_word = not numbers or (a_word_recurs and stem in words)
        # Of `<40`, `40` and `>40`, which have the same number, the first is the lowest.
        return stem if is_word else "", numbers, not stem or stem[0] in ">≥", name

    return sorted(names, key=key)


class Characteristic(TypedDict):
    """A row of the table, as text. `reference` describes the model's reference rows, if any."""

    title: str
    cohort: str
    reference: str


def characteristics(predictor: Predictor, X: Floats, sample: Sample) -> list[Characteristic]:
    if sample.patients < FEWEST_PATIENTS:
        return []
    histograms: list[Histogram | None] = [*predictor.profile.histograms] or [None] * X.shape[1]
    table: list[Characteristic] = []
    for feature, values, histogram in zip(predictor.task.features, X.T, histograms, strict=True):
        for title, cohort, reference in _describe(feature, values, histogram, sample):
            table.append({"title": title, "cohort": cohort, "reference": reference})
    return table


def _describe(
    feature: Feature, values: Floats, histogram: Histogram | None, sample: Sample
) -> Iterator[tuple[str, str, str]]:
    def reference_share(at: int) -> str:
        return f"{histogram.counts[at] / histogram.counts.sum():.0%}" if histogram else ""

    if feature.levels:
        bins = {level: at for at, level in enumerate(feature.levels)} | {NOT_RECORDED: -1}
        for name, rows in split(sample, *codes_of(feature, values)).items():
            reference = reference_share(bins[name]) if name in bins else ""
            yield f"{feature.label}: {name}", _count(len(rows), len(sample)), reference
        return

    title = f"{feature.label} ({feature.unit})" if feature.unit else feature.label
    reference = ""
    if histogram and histogram.counts[:-1].any():
        reference = histogram.quartiles(feature.whole)
    yield title, _quartiles(one_for_each_patient(values, sample.patient)), reference
    if feature.optional:
        missing = _count_missing(np.isnan(values), sample)
        yield f"{feature.label}: {NOT_RECORDED}", missing, reference_share(-1)


def _count_missing(is_unrecorded: Bools, sample: Sample) -> str:
    without = sample.count_patients(is_unrecorded)
    with_value = sample.count_patients(~is_unrecorded)
    if not 0 < min(without, with_value) < FEWEST_PATIENTS:
        return _count(int(is_unrecorded.sum()), len(sample))
    few = f"under {FEWEST_PATIENTS} patients"
    return f"all but {few}" if with_value <= without else few


def _count(rows: int, of: int) -> str:
    return f"{rows:,} ({rows / of:.0%})"


def _quartiles(values: Floats) -> str:
    """The median and quartiles, to three significant digits or as many as tell them apart."""
    if len(values) < PATIENTS_FOR_QUANTILES:
        return "too few to show"
    quartiles = np.quantile(np.sort(values), [0.5, 0.25, 0.75])  # Sorting first is faster.
    spread = quartiles[2] - quartiles[1] or values.std() or 1
    sizes = np.minimum(np.abs(quartiles) / 10, spread).clip(spread / 1000)
    decimals = 1 - np.floor(np.log10(sizes)).astype(int)
    median, low, high = map(round, quartiles.tolist(), decimals.tolist())
    return f"{median:.12g} ({low:.12g} to {high:.12g})"
