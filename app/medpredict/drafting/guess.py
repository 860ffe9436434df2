"""Guess from a column's cells what kind of feature it is, if it is one at all."""

import math
import re
from collections import Counter
from itertools import pairwise
from typing import Any, NamedTuple

from medpredict.files.values import is_missing, is_number, read_numbers
from medpredict.task.feature import MAX_LEVELS, MAX_MAGNITUDE

_DATE = re.compile(r"\d{1,4}([-/.])(\d{1,2}|[A-Za-z]{3})\1\d{2,4}\b|\d{1,2}[A-Za-z]{3}\d{4}$")
_MOST_CODES = 6
_ROWS_TO_TELL_AN_ID = 30
_LONGEST_LEVEL = 60


class Guess(NamedTuple):
    """Keys of a feature, and a note on each that is a guess."""

    keys: dict[str, Any]
    notes: dict[str, str]


def guess_feature(cells: list[str], marks: set[str]) -> Guess | str:
    """The guess, or why the column is no feature. `marks` are the file's decimal marks."""
    counts = Counter(cells)  # each distinct cell is looked at once
    known = {cell: count for cell, count in counts.items() if not is_missing(cell)}
    filled = [cell for cell in cells if cell in known]
    if not filled:
        return "it is empty"
    if sum(count for cell, count in known.items() if _DATE.match(cell)) > len(filled) / 2:
        return "it holds dates"
    if sum(count for cell, count in known.items() if is_number(cell)) > 0.9 * len(filled):
        guess = _number(filled, marks)
    else:
        filled = [cell for cell in cells if cell in known or cell.casefold() == "none"]
        guess = _category(filled)
    if isinstance(guess, Guess) and len(filled) < len(cells):
        guess.keys["optional"] = True
        guess.notes["optional"] = f"{len(cells) - len(filled):,} of {len(cells):,} rows lack it"
    return guess


def _category(cells: list[str]) -> Guess | str:
    levels: dict[str, str] = {}
    for cell, _ in Counter(cells).most_common():
        levels.setdefault(cell.casefold(), cell)
    if len(levels) == 1:
        return "it has only one value"
    if len(levels) > min(MAX_LEVELS, len(cells) / 2) or max(map(len, levels)) > _LONGEST_LEVEL:
        return "it looks like free text or an id"
    keys = {"levels": tuple(levels[key] for key in sorted(levels))}
    return Guess(keys, {"levels": "the values in the file; any other is refused"})


def _number(cells: list[str], marks: set[str]) -> Guess | str:
    # With no range known, a doubtful `1.200` is read as the smaller value. Cells that cannot be
    # read are skipped here, and training names their rows.
    values = [x for x in read_numbers(cells, marks, highest=0).tolist() if math.isfinite(x)]
    distinct = sorted(set(values))
    if len(distinct) < 2:
        return "it has only one value"
    if max(-distinct[0], distinct[-1]) > MAX_MAGNITUDE / 10:
        return "its numbers are too large to be measurements"
    whole = all(value.is_integer() for value in distinct)
    if whole and _looks_like_ids(values):
        return "it looks like a row number or an id"
    codes = tuple(f"{value:.15g}" for value in distinct[: _MOST_CODES + 1])
    if whole and len(codes) == 2:
        return Guess({"levels": codes}, {"levels": "two codes, so a category"})

    low = -_round_up(-2 * distinct[0]) if distinct[0] < 0 else 0
    high = _round_up(2 * distinct[-1]) if distinct[-1] > 0 else 0
    guess = Guess({"range": (low, high)}, {"range": "wider than the file; set what is possible"})
    if whole and len(codes) <= _MOST_CODES:
        guess.notes["range"] = f"a number; if these are codes, use levels = [{', '.join(codes)}]"
    if whole:
        guess.keys["whole"] = True
        guess.notes["whole"] = "the file has no fractions"
    return guess


def _looks_like_ids(values: list[float]) -> bool:
    if len(values) < _ROWS_TO_TELL_AN_ID or len(set(values)) < len(values):
        return False
    is_dense = max(values) - min(values) < 1.5 * len(values)
    return is_dense or all(a < b for a, b in pairwise(values)) or min(values) >= 1e6


def _round_up(value: float) -> float:
    """Round up to 1, 2, 5, 10, 20 and so on, so that a range reveals no patient's value."""
    power = math.floor(math.log10(value))
    bound = next(x for step in (1, 2, 5, 10, 20) if (x := float(f"{step}e{power}")) >= value)
    return int(bound) if bound >= 1 else bound
