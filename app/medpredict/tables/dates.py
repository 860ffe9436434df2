"""Turn a column of dates into months, quarters or years. It never guesses the day-month order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from medpredict.errors import InputError, quoted
from medpredict.tables.values import is_missing, is_number

_PERIODS = "month", "quarter", "year"

# A column is read in each of these forms, and all that fit it must agree.
_FORMS = "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%Y %m"
_TIME_OF_DAY = re.compile(r"[T ]\s*\d{1,2}:\d\d.*")
_PACKED = re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)$")  # 20260331
_PART = re.compile(r"\d+|[A-Za-z]+")


def split_period(name: str) -> tuple[str, str | None]:
    """Split `seen:month` into the column and the period."""
    column, _, period = name.rpartition(":")
    return (column, period) if column and period in _PERIODS else (name, None)


def as_periods(column: str, cells: Sequence[str], period: str) -> list[str]:
    """Each date as `2026-03`, `2026-Q1` or `2026`, which sort by time. A missing one is empty."""
    day_of = {cell: _without_time(cell) for cell in set(cells) if not is_missing(cell)}
    days = set(day_of.values())
    forms = (*_FORMS, "%Y") if period == "year" else _FORMS
    readings = [_read(days, form, period) for form in forms]
    best = max(readings, key=len)
    if len(best) < len(days):
        raise InputError(
            f"Of the {len(days):,} different values in {quoted(column)}, {len(days) - len(best):,} "
            "cannot be read as a date like the others. Write each date as 2026-03-31."
        )
    if any(len(other) == len(days) and other != best for other in readings):
        raise InputError(
            f"The dates in {quoted(column)} are ambiguous: nothing shows whether the day or "
            "the month comes first. Write each date as 2026-03-31."
        )
    period_of = {cell: best[day] for cell, day in day_of.items()}
    return [period_of.get(cell, "") for cell in cells]


def period_number(period: str) -> int:
    """The months, quarters or years since the year 0."""
    year, _, within = period.partition("-")
    if within.startswith("Q"):
        return int(year) * 4 + int(within[1:])
    return int(year) * 12 + int(within) if within else int(year)


def looks_like_dates(cells: Sequence[str]) -> bool:
    """Whether most of the distinct values in the first 20 cells are dates in one form."""
    days = {_without_time(cell) for cell in cells[:20] if not is_missing(cell)}
    days = {day for day in days if _PACKED.match(day) or not is_number(day)}
    return any(len(_read(days, form, "year")) > len(days) / 2 for form in _FORMS)


def _without_time(cell: str) -> str:
    return _TIME_OF_DAY.sub("", cell).strip()


def _read(days: set[str], form: str, period: str) -> dict[str, str]:
    """The period of each day that can be read in this form."""
    found = {}
    for day in days:
        with suppress(ValueError):
            parts = _PART.findall(_PACKED.sub(r"\1 \2 \3", day))
            date = datetime.strptime(" ".join(parts), form)
            within = {"month": f"-{date.month:02}", "quarter": f"-Q{(date.month + 2) // 3}"}
            found[day] = f"{date.year}{within.get(period, '')}"
    return found
