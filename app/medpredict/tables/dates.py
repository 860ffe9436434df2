"""The month, quarter or year of each date in a column. An order of day and month is not guessed."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress

from medpredict.errors import InputError, quoted
from medpredict.tables.values import is_missing, is_number

PERIODS = "month", "quarter", "year"

# A column is read in each of these forms, and all that fit it must agree.
_FORMS = "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%d %B %Y", "%B %d %Y", "%Y %m"
_TIME_OF_DAY = re.compile(r"[T ]\s*\d{1,2}:\d\d.*")
_PACKED = re.compile(r"^((?:19|20)\d\d)(\d\d)(\d\d)$")
_PART = re.compile(r"\d+|[A-Za-z]+")


def split_period(name: str) -> tuple[str, str | None]:
    """`seen:month` as the column and the period."""
    column, _, period = name.rpartition(":")
    return (column, period) if column and period in PERIODS else (name, None)


def as_periods(column: str, cells: Sequence[str], period: str) -> list[str]:
    """Such as `2026-03`, `2026-Q1` or `2026`, which sort by time. A gap stays empty."""
    day_of = {
        cell: _TIME_OF_DAY.sub("", cell).strip() for cell in set(cells) if not is_missing(cell)
    }
    days = sorted(set(day_of.values()))
    forms = (*_FORMS, "%Y") if period == "year" else _FORMS
    readings = [_read(days, form, period) for form in forms]
    best = max(readings, key=len)
    if len(best) < len(days):
        raise InputError(
            f"Of the {len(days):,} different values in {quoted(column)}, {len(days) - len(best):,} "
            "cannot be read as a date like the others. Write each date as 2026-03-31."
        )
    for other in (each for each in readings if len(each) == len(days)):
        if other != best:
            raise InputError(
                f"The dates in {quoted(column)} are ambiguous: nothing shows whether the day or "
                "the month comes first. Write each date as 2026-03-31."
            )
    return [best[day_of[cell]] if cell in day_of else "" for cell in cells]


def period_number(period: str) -> int:
    """The months, quarters or years since the year 0."""
    year, _, within = period.partition("-")
    in_a_year = 4 if within.startswith("Q") else 12 if within else 1
    return int(year) * in_a_year + int(within.removeprefix("Q") or 0)


def looks_like_dates(cells: Sequence[str]) -> bool:
    days = [_TIME_OF_DAY.sub("", cell).strip() for cell in cells[:20] if not is_missing(cell)]
    days = [day for day in days if _PACKED.match(day) or not is_number(day)]
    return any(len(_read(days, form, "year")) > len(set(days)) / 2 for form in _FORMS)


def _read(days: list[str], form: str, period: str) -> dict[str, str]:
    found = {}
    for day in days:
        with suppress(ValueError):
            parts = _PART.findall(_PACKED.sub(r"\1 \2 \3", day))
            date = datetime.datetime.strptime(" ".join(parts), form)
            within = {"month": f"-{date.month:02}", "quarter": f"-Q{(date.month + 2) // 3}"}
            found[day] = f"{date.year}{within.get(period, '')}"
    return found
