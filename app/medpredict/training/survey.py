"""What each column of a file holds, and the feature that it would make.

It guesses only what can neither flip nor inflate a model, and is visible in the draft: number or
category, ranges, and codes for a missing value.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np

from medpredict.errors import listed, mention, quoted
from medpredict.ml.arrays import Floats, Ints, floats
from medpredict.stats.privacy import FEWEST_PATIENTS, one_for_each_patient
from medpredict.tables.dates import looks_like_dates
from medpredict.tables.values import is_error, is_limit, is_missing, read_numbers
from medpredict.task.columns import is_id, names_a_patient
from medpredict.task.feature import MAX_LEVELS, MAX_MAGNITUDE
from medpredict.task.names import words_of

FEW_VALUES = 12  # so many can be listed, and may be codes

_PLACEHOLDER = re.compile(r"-?(9+|9+[678]|7{2,}|8{2,}|9+\.9+|[78]|6{3,})|-1")
_NOT_KNOWN = re.compile(
    r"nk|n/k|unk|d/?k|not (known|recorded|stated|done|available)|do(n't| not) know|refused", re.I
)
_FEW_GRADES = 6
_MOST_UNREADABLE = 0.05  # of a number's cells, which become bad rows
_ROWS_TO_TELL_AN_ID = 30
_LONG_NUMBER = 100_000
_ROUND_NUMBERS = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10


@dataclass
class Survey:
    kind: str
    values: Floats  # numbers, or the indexes of levels; NaN if missing
    summary: str = ""  # its range, or its commonest values
    keys: dict[str, Any] = field(default_factory=dict)  # of its feature; empty if it cannot be one
    objection: str = ""  # why it is left out, unless the user names it
    marks: list[str] = field(default_factory=list)


def survey_column(
    header: str, cells: Sequence[str], patients: Ints, marks: set[str], has_codes: bool = False
) -> Survey:
    """`marks` are the file's decimal marks. With `has_codes`, numbers are a category's levels."""
    # With no range known, a doubtful `1.200` is read as the smaller value.
    values = read_numbers(cells, marks, highest=0)
    words = Counter(cells[at].strip() for at in np.flatnonzero(np.isinf(values)).tolist())
    codes: list[Any] = sorted(filter(_NOT_KNOWN.fullmatch, words))
    unreadable = words.total() - sum(words[code] for code in codes)
    numbers = values[np.isfinite(values)]
    distinct = len(np.unique(numbers))
    are_bands = distinct <= _FEW_GRADES and any(map(is_limit, set(cells)))  # such as <50 and >=50

    errors = sum(words[word] for word in filter(is_error, words))
    if errors > _MOST_UNREADABLE * len(cells):
        objection = f"{errors / len(cells):.0%} of its cells are a spreadsheet's errors"
        return Survey("errors", values, objection=objection)
    if unreadable <= _MOST_UNREADABLE * len(numbers) and not are_bands and len(numbers):
        placeholders = _placeholders(numbers)
        codes += [int(code) if code.is_integer() else code for code in placeholders]
        values = np.where(np.isinf(values) | np.isin(values, placeholders), np.nan, values)
        survey = _survey_numbers(header, values, has_codes)
    elif distinct > FEW_VALUES and len(numbers) > unreadable and not has_codes:
        return Survey("mixed", values, commonest(words), objection="it mixes numbers with words")
    else:
        survey = _survey_words([cell.strip() for cell in cells], codes)

    if survey.keys and not len(one_for_each_patient(survey.values, patients)):
        survey.keys, survey.marks = {}, []
        survey.objection = f"fewer than {FEWEST_PATIENTS} patients have a value"
    if "levels" in survey.keys:
        _drop_personal_levels(survey, patients)
    if survey.keys and codes:
        survey.keys["missing_codes"] = tuple(codes)
        survey.marks.append(
            f"{listed(map(_shown, codes))} is probably a placeholder for a missing value"
        )
    if survey.keys and np.isnan(survey.values).sum() > unreadable * (survey.kind == "number"):
        survey.keys["optional"] = True
    if is_id(header) or names_a_patient(header):
        survey.objection = survey.objection or "its header names an id"
    return survey


def _survey_words(cells: list[str], missing_codes: Collection[str]) -> Survey:
    spellings: dict[str, str] = {}  # Levels that differ only in case have their commonest spelling.
    for cell, _ in Counter(cells).most_common():
        is_level = cell.casefold() == "none" or not (is_missing(cell) or is_error(cell))
        if is_level and cell not in missing_codes:
            spellings.setdefault(cell.casefold(), cell)
    index = {key: at for at, key in enumerate(sorted(spellings))}
    values = floats([index.get(cell.casefold(), math.nan) for cell in cells])
    if looks_like_dates(cells):
        return Survey("dates", values, objection="it holds dates")
    return _survey_levels([spellings[key] for key in index], values)


def _drop_personal_levels(survey: Survey, patients: Ints) -> None:
    """Levels are published with the model, and one that a single patient has may identify her."""
    levels = survey.keys["levels"]
    holders = [len(np.unique(patients[survey.values == at])) for at in range(len(levels))]
    survey.keys["levels"] = tuple(compress(levels, np.greater(holders, 1)))
    if len(survey.keys["levels"]) < 2:
        survey.keys, survey.objection = {}, "fewer than two of its values are shared by patients"
    elif 1 in holders:
        survey.marks.append("a value that only one patient has is no level: correct it, or add it")
    if survey.keys and any(1 < count < FEWEST_PATIENTS for count in holders):
        survey.marks.append(
            f"fewer than {FEWEST_PATIENTS} patients have one of its levels, which the model will "
            "publish: recode it if it could identify them"
        )


def _survey_levels(levels: list[str], values: Floats) -> Survey:
    """`values` are indexes of the levels."""
    counts = np.bincount(values[~np.isnan(values)].astype(np.intp))
    if len(levels) < 2:
        return Survey(
            "constant", values, objection="it has only one value" if levels else "it is empty"
        )
    if len(levels) > min(MAX_LEVELS, counts.sum() / 2):
        objection = "it has too many values for a category, as has free text or an id"
        return Survey("text", values, f"{len(levels):,} values", objection=objection)
    return Survey(
        "category",
        values,
        commonest(dict(zip(levels, counts.tolist(), strict=True))),
        {"levels": tuple(levels)},
    )


def _survey_numbers(header: str, values: Floats, has_codes: bool) -> Survey:
    known = values[~np.isnan(values)]
    distinct, counts = np.unique(known, return_counts=True)
    is_whole = not (distinct % 1).any()
    if has_codes or len(distinct) < 2 + is_whole:
        indexes = np.where(np.isnan(values), np.nan, distinct.searchsorted(values))
        return _survey_levels(list(map(_shown, distinct)), indexes)
    least, greatest = float(distinct[0]), float(distinct[-1])
    if max(-least, greatest) > MAX_MAGNITUDE / 10:
        return Survey("number", values, objection="its numbers are too large to be measurements")

    low, high = _range(least, greatest, is_whole)
    if words_of(header)[:1] == ["age"] and 60 <= greatest <= 110:  # so it is in years
        high = 120
    ends = (_shown(float(f"{end:.4g}")) for end in (least, greatest))
    survey = Survey("number", values, " to ".join(ends), {"range": (low, high)})
    if is_whole and len(distinct) <= FEW_VALUES:
        survey.summary = commonest(dict(zip(map(_shown, distinct), counts.tolist(), strict=True)))
        survey.marks.append("if these are codes, name it with " + mention("categories"))
    if is_whole and _looks_like_ids(known, distinct):
        survey.objection = "it looks like a row number or an id"
    return survey


def commonest(counts: Mapping[str, int]) -> str:
    ordered = Counter(counts).most_common()
    return listed((f"{quoted(value)} ({rows:,})" for value, rows in ordered), FEW_VALUES)


def _shown(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def _placeholders(values: Floats) -> list[float]:
    """Codes such as 999 or -1 that lie beyond the measurements, and a pile of impossible zeros."""
    distinct, counts = np.unique(values, return_counts=True)
    is_code = np.zeros(len(distinct), np.bool_)
    for end in (slice(None, _FEW_GRADES), slice(-_FEW_GRADES, None)):
        is_code[end] = [bool(_PLACEHOLDER.fullmatch(_shown(x))) for x in distinct[end]]
    if len(distinct) > FEW_VALUES and counts[-1] > 1:  # Whatever its digits, it is far too large.
        is_code[-1] |= distinct[-1] - distinct[-2] > 100 * np.ptp(distinct[:-1])
    ordinary = distinct[~is_code]
    if len(ordinary) < 2:
        return []
    width, step = np.ptp(ordinary), np.diff(ordinary).min()
    found = []
    for side in (1, -1):
        edge = ordinary[::side][-1]
        usual = counts[~is_code][::side][-3:].mean()
        beyond = side * (distinct - edge) > 0
        for value, count in zip(distinct[beyond][::side], counts[beyond][::side], strict=True):
            gap = abs(value - edge)
            is_far = gap > max(width / 2, 2 * step) and (count > 1 or gap > 2 * width)
            is_piled = count >= max(5, 3 * usual) and (
                gap > max(width / 20, step) or value < 0 <= edge
            )
            if is_far or (is_piled and len(ordinary) > _FEW_GRADES):
                found.append(float(value))
            else:
                edge = value
    rest = values[(values != 0) & ~np.isin(values, found)]
    if (values == 0).sum() > 1 and len(ordinary) > 3 * _FEW_GRADES and rest.min() > 0:
        low, median = np.quantile(rest, [0.01, 0.5])
        if low > 0.35 * median and rest.min() > 5 * step:
            found.append(0.0)
    return sorted(found)


def _range(least: float, greatest: float, is_whole: bool) -> tuple[float, float]:
    """Wide enough for the next patient, and narrow enough to refuse another unit.

    Values that lie close together, as temperatures do, get little room, and spread ones get much.
    """
    if least < 0:
        room = (greatest - least) * 0.75
        return -_round_up(room - least), _round_up(max(greatest + room, room))
    if least <= greatest / 20 or (is_whole and least <= 3):
        return 0, _round_up(greatest * (3 if greatest > 10 or not is_whole else 2))
    room = min(max((greatest / least) ** 0.75, 1.15), 2.5)
    return _round_down(least / room), _round_up(greatest * room)


def _looks_like_ids(values: Floats, distinct: Floats) -> bool:
    """Whole numbers that count the rows, or that are long and not rounded."""
    if len(distinct) < _ROWS_TO_TELL_AN_ID:
        return False
    count_up = np.ptp(values) < 1.5 * len(values) or (np.diff(values) > 0).all()
    are_long = np.median(values) >= _LONG_NUMBER and (distinct % 10 > 0).mean() > 0.5
    return bool(are_long or (count_up and len(distinct) == len(values)))


def _round_numbers(near: float) -> list[float]:
    """A range ends at one of these, so that it reveals no patient's value."""
    power = math.floor(math.log10(near))
    numbers = (float(f"{step}e{power}") for step in _ROUND_NUMBERS)
    return [int(number) if number % 1 == 0 else number for number in numbers]


def _round_up(value: float) -> float:
    return min(number for number in _round_numbers(value) if number >= value)


def _round_down(value: float) -> float:
    numbers = _round_numbers(value)
    return max((number for number in numbers if number <= value), default=numbers[0])
