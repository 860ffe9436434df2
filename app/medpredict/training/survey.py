"""Work out what a column of a file holds, and which feature it would make in a draft.

The survey guesses only what can neither reverse nor inflate a model, and what the user can see in
the draft: whether a column is a number or a category, its range, and its codes for a missing value.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from medpredict.errors import listed, mention, quoted
from medpredict.ml.arrays import Bools, Floats, Ints, floats
from medpredict.stats.privacy import FEWEST_PATIENTS, one_for_each_patient
from medpredict.tables.dates import looks_like_dates
from medpredict.tables.values import is_error, is_limit, is_missing, read_numbers
from medpredict.task.columns import is_id, names_a_patient
from medpredict.task.feature import MAX_LEVELS, MAX_MAGNITUDE
from medpredict.task.names import words_of

FEW_VALUES = 12  # Up to this many values are listed in full, and may be a category's codes.

_PLACEHOLDER = re.compile(r"-?(9+|9+[678]|7{2,}|8{2,}|9+\.9+|[78]|6{3,})|-1")
_NOT_KNOWN = re.compile(
    r"nk|n/k|unk|d/?k|not (known|recorded|stated|done|available)|do(n't| not) know|refused", re.I
)
_FEW_GRADES = 6  # A column with up to this many values is an ordinal scale, not a measurement.
_MOST_UNREADABLE = 0.05  # The share of a numeric column that may be words. Those rows are bad rows.
_FEWEST_IDS = 30
_LONG_NUMBER = 100_000
_ROUND_NUMBERS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10


@dataclass
class Survey:
    kind: str
    values: Floats  # numbers or the indexes of levels, with NaN for a missing value
    summary: str = ""  # the range, or the commonest values
    keys: dict[str, Any] = field(default_factory=dict)  # the feature's keys, or none if unusable
    objection: str = ""  # why the column is left out, unless the user names it
    warnings: list[str] = field(default_factory=list)


def survey_column(
    header: str, cells: Sequence[str], patients: Ints, decimal_marks: set[str], is_category: bool
) -> Survey:
    """`is_category` means that the user has said that the column's numbers are codes."""
    # An ambiguous `1.200` is read as the smaller value. A word is read as infinity.
    values = read_numbers(cells, decimal_marks, highest=0)
    numbers = values[np.isfinite(values)]
    words = Counter(cell.strip() for cell in compress(cells, np.isinf(values)))
    missing_codes: list[Any] = sorted(filter(_NOT_KNOWN.fullmatch, words))
    unreadable = words.total() - sum(words[code] for code in missing_codes)
    errors = sum(words[word] for word in words if is_error(word))
    distinct = len(np.unique(numbers))
    are_bands = distinct <= _FEW_GRADES and any(map(is_limit, set(cells)))  # such as <50 and >=50

    if errors > _MOST_UNREADABLE * len(cells):
        objection = f"{errors / len(cells):.0%} of its cells are a spreadsheet's errors"
        return Survey("errors", values, objection=objection)
    if distinct and unreadable <= _MOST_UNREADABLE * len(numbers) and not are_bands:
        placeholders = _placeholders(numbers)
        missing_codes += map(_int_if_whole, placeholders)
        is_unknown = np.isinf(values) | np.isin(values, placeholders)
        survey = _survey_numbers(header, np.where(is_unknown, np.nan, values), is_category)
    elif distinct > FEW_VALUES and len(numbers) > unreadable and not is_category:
        return Survey("mixed", values, commonest(words), objection="it mixes numbers with words")
    else:
        survey = _survey_words([cell.strip() for cell in cells], missing_codes)

    if survey.keys:
        _protect_privacy(survey, patients)
    if survey.keys and missing_codes:
        survey.keys["missing_codes"] = tuple(missing_codes)
        codes = listed(map(_as_text, missing_codes))
        survey.warnings.append(f"{codes} is probably a placeholder for a missing value")
    bad_cells = unreadable if survey.kind == "number" else 0
    if survey.keys and np.isnan(survey.values).sum() > bad_cells:
        survey.keys["optional"] = True
    if is_id(header) or names_a_patient(header):
        survey.objection = survey.objection or "its header names an id"
    return survey


def commonest(counts: Mapping[str, int]) -> str:
    """The commonest values with their counts, as part of a sentence."""
    ordered = Counter(counts).most_common()
    return listed((f"{quoted(value)} ({rows:,})" for value, rows in ordered), FEW_VALUES)


def _survey_words(cells: list[str], missing_codes: Collection[str]) -> Survey:
    spellings: dict[str, str] = {}  # Levels that differ only in case get their commonest spelling.
    for cell, _ in Counter(cells).most_common():
        is_level = cell.casefold() == "none" or not (is_missing(cell) or is_error(cell))
        if is_level and cell not in missing_codes:
            spellings.setdefault(cell.casefold(), cell)
    index = {key: at for at, key in enumerate(sorted(spellings))}
    values = floats([index.get(cell.casefold(), math.nan) for cell in cells])
    if looks_like_dates(cells):
        return Survey("dates", values, objection="it holds dates")
    return _survey_levels([spellings[key] for key in index], values)


def _survey_levels(levels: list[str], indexes: Floats) -> Survey:
    counts = Counter(indexes[~np.isnan(indexes)].tolist())
    if len(levels) < 2:
        objection = "it has only one value" if levels else "it is empty"
        return Survey("constant", indexes, objection=objection)
    if len(levels) > min(MAX_LEVELS, counts.total() / 2):
        objection = "it has too many values for a category, like free text or an id"
        return Survey("text", indexes, f"{len(levels):,} values", objection=objection)
    summary = commonest({level: counts[at] for at, level in enumerate(levels)})
    return Survey("category", indexes, summary, {"levels": tuple(levels)})


def _survey_numbers(header: str, values: Floats, is_category: bool) -> Survey:
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    is_whole = not (distinct % 1).any()
    is_binary = is_whole and len(distinct) == 2
    if is_category or is_binary or len(distinct) < 2:
        indexes = np.where(np.isnan(values), np.nan, distinct.searchsorted(values))
        return _survey_levels(list(map(_as_text, distinct)), indexes)
    least, greatest = distinct[[0, -1]].tolist()
    if max(-least, greatest) > MAX_MAGNITUDE / 10:
        return Survey("number", values, objection="its numbers are too large to be measurements")

    low, high = _range(least, greatest, is_whole)
    is_age_in_years = words_of(header)[:1] == ["age"] and 60 <= greatest <= 110
    if is_age_in_years:
        high = 120
    ends = (_as_text(float(f"{end:.4g}")) for end in (least, greatest))
    survey = Survey("number", values, " to ".join(ends), {"range": (low, high)})
    if is_whole and len(distinct) <= FEW_VALUES:
        survey.summary = commonest(dict(zip(map(_as_text, distinct), counts, strict=True)))
        survey.warnings.append("if these are codes, name it with " + mention("categories"))
    if is_whole and _looks_like_ids(known, distinct):
        survey.objection = "it looks like a row number or an id"
    return survey


def _protect_privacy(survey: Survey, patients: Ints) -> None:
    """Drop a column or a level that could identify a patient, since the model publishes both."""
    if not len(one_for_each_patient(survey.values, patients)):
        survey.keys, survey.warnings = {}, []
        survey.objection = f"fewer than {FEWEST_PATIENTS} patients have a value"
    if "levels" not in survey.keys:
        return

    shared, sizes = [], []
    for at, level in enumerate(survey.keys["levels"]):
        size = len(np.unique(patients[survey.values == at]))
        if size > 1:
            shared.append(level)
            sizes.append(size)
    if len(shared) < 2:
        survey.keys, survey.objection = {}, "fewer than two of its values are shared by patients"
        return
    if len(shared) < len(survey.keys["levels"]):
        survey.warnings.append(
            "a value that only one patient has is not made a level: correct it, or add it"
        )
    if min(sizes) < FEWEST_PATIENTS:
        survey.warnings.append(
            f"fewer than {FEWEST_PATIENTS} patients have one of its levels, which the model will "
            "publish: recode it if it could identify them"
        )
    survey.keys["levels"] = tuple(shared)


def _placeholders(values: Floats) -> list[float]:
    """The numbers that probably stand for a missing value, such as 999, -1 or an impossible 0."""
    distinct, counts = np.unique(values, return_counts=True)
    extremes = [*distinct[:_FEW_GRADES], *distinct[-_FEW_GRADES:]]
    usual_codes = [value for value in extremes if _PLACEHOLDER.fullmatch(_as_text(value))]
    is_suspect = np.isin(distinct, usual_codes)
    if len(distinct) > FEW_VALUES and counts[-1] > 1:
        # A repeated value that is far too large is suspect whatever its digits.
        is_suspect[-1] |= distinct[-1] - distinct[-2] > 100 * np.ptp(distinct[:-1])
    ordinary = distinct[~is_suspect]
    if len(ordinary) < 2:
        return []

    step = np.diff(ordinary).min()
    found = [
        *_detached_at_end(distinct, counts, is_suspect, step),
        *_detached_at_end(distinct[::-1], counts[::-1], is_suspect[::-1], step),
    ]

    # Zeros are impossible in a measurement whose other values all stay well above zero.
    others = values[~np.isin(values, [0, *found])]
    is_measurement = len(ordinary) > 3 * _FEW_GRADES
    zeros = np.count_nonzero(values == 0)
    if is_measurement and zeros > 1 and others.min() > 5 * step:
        first_percentile, median = np.quantile(others, [0.01, 0.5])
        if first_percentile > 0.35 * median:
            found.append(0.0)
    return sorted(found)


def _detached_at_end(
    distinct: Floats, counts: Ints, is_suspect: Bools, step: float
) -> Iterator[float]:
    """The suspects after the last ordinary value that lie far from it, or are heaped just past it.

    `distinct` is sorted in either direction. `step` is the measurements' resolution.
    """
    ordinary = np.flatnonzero(~is_suspect)
    width = np.ptp(distinct[ordinary])
    usual_count = counts[ordinary[-3:]].mean()
    edge = distinct[ordinary[-1]]
    for at in range(ordinary[-1] + 1, len(distinct)):
        value, count = distinct[at], counts[at]
        distance = abs(value - edge)
        is_far = distance > max(width / 2, 2 * step) and (count > 1 or distance > 2 * width)
        is_apart = distance > max(width / 20, step) or value < 0 <= edge
        is_heaped = count >= max(5, 3 * usual_count) and len(ordinary) > _FEW_GRADES
        if is_far or (is_apart and is_heaped):
            yield float(value)
        else:
            edge = value


def _looks_like_ids(values: Floats, distinct: Floats) -> bool:
    """Whether whole numbers count the rows, or are long and mostly not rounded."""
    if len(distinct) < _FEWEST_IDS:
        return False
    are_unique = len(distinct) == len(values)
    are_dense = np.ptp(values) < 1.5 * len(values)
    are_rising = (np.diff(values) > 0).all()
    are_long = np.median(values) >= _LONG_NUMBER
    are_unrounded = np.mean(distinct % 10 > 0) > 0.5
    return bool((are_unique and (are_dense or are_rising)) or (are_long and are_unrounded))


def _range(least: float, greatest: float, is_whole: bool) -> tuple[float, float]:
    """A range that is wide enough for the next patient, and narrow enough to refuse another unit.

    Values that lie close together get little room, so that a model in Celsius refuses Fahrenheit.
    The ends are round numbers, so that they reveal no patient's value.
    """
    if least < 0:
        room = (greatest - least) * 0.75
        return -_round_up(room - least), _round_up(max(greatest + room, room))
    if least <= greatest / 20 or (is_whole and least <= 3):
        factor = 2 if is_whole and greatest <= 10 else 3
        return 0, _round_up(greatest * factor)
    factor = np.clip((greatest / least) ** 0.75, 1.15, 2.5)
    return _round_down(least / factor), _round_up(greatest * factor)


def _round_numbers(near: float) -> list[float]:
    power = math.floor(math.log10(near))
    return [_int_if_whole(float(f"{step}e{power}")) for step in _ROUND_NUMBERS]


def _round_up(value: float) -> float:
    return min(number for number in _round_numbers(value) if number >= value)


def _round_down(value: float) -> float:
    numbers = _round_numbers(value)
    return max((number for number in numbers if number <= value), default=numbers[0])


def _int_if_whole(number: float) -> float:
    return int(number) if number.is_integer() else number


def _as_text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"
