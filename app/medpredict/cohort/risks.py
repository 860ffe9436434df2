"""Read a column of risks that another program computed: probabilities, percentages or points."""

import operator
import re
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from medpredict.cohort.rows import Cohort
from medpredict.errors import InputError, mention, quoted
from medpredict.ml.arrays import Bools, Floats
from medpredict.options import Scale
from medpredict.tables.values import is_limit, read_lone_column
from medpredict.task.definition import Outcome
from medpredict.task.names import normalise_name, words_of

ANY_OUTCOME = Outcome(name="outcome", labels=("no_event", "event"))

_SIGNS = "%\N{FULLWIDTH PERCENT SIGN}\N{ARABIC PERCENT SIGN}"
_PERCENT_WORD = re.compile(r"(per ?cent(age)?s?|(?<![a-z])pct)(?![a-z])")
_CONCENTRATION = re.compile(r"(g|mol|u)/[md]?l\b", re.IGNORECASE)
_MOST_CODES = 3  # distinct values, such as 999 and -1, that stand for "no risk" in one column
_NINES = 99, 999, 9999, 99999  # the usual codes for a missing value
_DESCRIPTIONS = {
    "probability": "probabilities from 0 to 1",
    "percent": "percentages, and divided by 100",
    "points": "a score in points, where more means a higher risk",
}


class RiskColumn(TypedDict):
    """How a column was read."""

    column: str
    scale: Scale
    note: str  # the same in words, with the reason


class Risks(NamedTuple):
    values: Floats  # probabilities, or points
    errors: dict[int, str]  # why a value cannot be used, by its index
    reading: RiskColumn
    is_stated: bool  # whether the user gave the scale

    @property
    def in_points(self) -> bool:
        return self.reading["scale"] == "points"

    @property
    def is_usable(self) -> Bools:
        return ~np.isin(np.arange(len(self.values)), list(self.errors))

    def check_threshold(self, threshold: float | None) -> None:
        if not (threshold is None or self.in_points or 0 <= threshold <= 1):
            raise InputError(
                f"The threshold for {quoted(self.reading['column'])} must be a probability from 0 "
                "to 1, such as 0.08 for 8%, even if the column holds percentages."
            )


def read_risks(cohort: Cohort, column: str, scale: Scale | None, option: str) -> Risks:
    """Read one of a cohort's `extras`. `option` is the keyword by which `scale` is stated."""
    header = cohort.extra_headers[column]
    cells = list(map(str.strip, cohort.extras[column]))
    digits = [cell.rstrip(_SIGNS) for cell in cells]
    numbers = read_lone_column(digits)
    is_known = np.isfinite(numbers)
    has_sign = is_known & np.array(list(map(operator.ne, cells, digits)))
    if not is_known.any():
        raise InputError(
            f"The column {quoted(header)} holds no numbers, so it is not a risk. If it holds bands "
            "such as low and high, recode them as points that rise with the risk: 1, 2, 3."
        )

    is_stated = scale is not None
    why, needs_sign = "that was stated", np.zeros(len(cells), np.bool_)
    if scale is None and has_sign.sum() > is_known.sum() / 2:
        scale, why = "percent", "its cells have a % sign"
        if not _says_percent(header):
            needs_sign = is_known & ~has_sign & (numbers != 0)
    elif scale is None:
        scale, why = _find_scale(header, numbers[is_known & ~has_sign], option)

    # Rounding makes 29.9% exactly 0.299, so that it reaches a threshold of that value.
    is_percent = has_sign | (scale == "percent")
    values = np.where(is_percent, np.round(numbers / 100, 15), numbers)
    as_percent, as_points = mention(option, "percent"), mention(option, "points")
    are_limits = np.array(list(map(is_limit, digits)))
    lacks_sign = (
        "lacks the % sign of the others. If it is a percentage too, give " + as_percent + "."
    )
    faults = {
        "is empty.": np.isnan(numbers),
        "is not a number.": np.isinf(numbers),
        "is only a limit, and not the risk itself.": are_limits & (scale != "points"),
        lacks_sign: needs_sign,
        **_off_the_scale(values, has_sign, scale),
    }
    errors: dict[int, str] = {}
    for fault, rows in reversed(faults.items()):  # A row keeps its first fault.
        errors |= dict.fromkeys(np.flatnonzero(rows).tolist(), f"{quoted(header)} " + fault)

    note = f"The column {quoted(header)} was read as {_DESCRIPTIONS[scale]}, because {why}."
    if scale == "points" and not is_stated:
        note += " If it holds percentages, put % in its header, or give " + as_percent + "."
    if scale == "percent" and not is_stated:
        note += " If it is a measurement, and not a risk, give " + as_points + "."
    if scale == "probability" and has_sign.any():
        note += f" Cells with a % sign were divided by 100: {has_sign.sum():,}."
    if scale == "points" and are_limits.any():
        note += f" Cells with < or > were read as that limit: {are_limits.sum():,}."
    return Risks(values, errors, {"column": header, "scale": scale, "note": note}, is_stated)


def _says_percent(header: str) -> bool:
    if _CONCENTRATION.search(header):  # PCT (ng/mL) is procalcitonin
        return False
    words = " ".join(words_of(header))
    return "%" in normalise_name(header) or bool(_PERCENT_WORD.search(words))


def _find_scale(header: str, numbers: Floats, option: str) -> tuple[Scale, str]:
    """The scale of numbers that have no % sign, and the reason for it."""
    if _says_percent(header):
        must_be_percent = (numbers > 1) & (numbers <= 100) & ~np.isin(numbers, _NINES)
        if not must_be_percent.any():
            raise InputError(
                f"The header {quoted(header)} says percent, but its risks are at most 1. Does 0.2 "
                "mean 0.2% or 20%? For 0.2%, state the scale as percent. For 20%, as in a "
                "workbook's cells that are formatted as percentages, give",
                "unknown_scale",
                **{option: "probability"},
            )
        return "percent", "its header says so"
    fractions = numbers[(numbers > 0) & (numbers < 1)]
    outside = numbers[(numbers < 0) | (numbers > 1)]
    if not len(fractions) and not len(outside):
        return "points", "it holds only 0 and 1"
    if not len(outside):
        return "probability", "its values lie in that range"
    # Values outside 0 to 1 may be a few codes for "no risk", or typing errors in 2% of the rows.
    # In a small file, the errors may be 5% of the rows, up to 10.
    codes = np.unique(outside)
    are_codes = len(codes) <= _MOST_CODES and len(codes) < len(np.unique(fractions))
    most_errors = np.clip(10, 0.02 * len(numbers), 0.05 * len(numbers))
    if len(fractions) and (are_codes or len(outside) <= most_errors):
        return "probability", "all but a few of its distinct values lie in that range"
    if codes[codes < 0].tolist() in ([-1], [-9]):
        raise InputError(
            f"In {quoted(header)}, {numbers.min():g} is the only value below 0. If it means no "
            "score, empty those cells. If it is a score, give",
            "unknown_scale",
            **{option: "points"},
        )
    return "points", "it has values outside 0 to 1, and no sign of being percentages"


def _off_the_scale(values: Floats, has_sign: Bools, scale: Scale) -> dict[str, Bools]:
    """The rows that do not fit the scale, by the end of their error message."""
    if scale != "points":
        bounds = "0 to 100%" if scale == "percent" else "0 to 1"
        return {f"must be from {bounds}.": (values < 0) | (values > 1)}
    size = np.abs(values)
    is_nines = np.isin(size, _NINES)
    largest = size[np.isfinite(size) & ~is_nines].max(initial=0)
    is_code = is_nines & (size > 3 * largest)
    return {
        "is a percentage, among points.": has_sign,
        "is all nines and far from the other points, like a code for no score.": is_code,
    }
