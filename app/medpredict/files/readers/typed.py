"""Values of a format that has types, as the cells of the pipe."""

import datetime
from decimal import Decimal

from medpredict.files.sheet import TypedCell


def as_cell(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, Decimal):
        return f"{value:f}"
    has_zone = getattr(value, "tzinfo", None) is not None  # which a workbook cannot store
    if has_zone or not isinstance(
        value, int | float | datetime.date | datetime.time | datetime.timedelta
    ):
        return str(value)
    if isinstance(value, bool):
        cell = TypedCell(str(value).upper())
    else:
        cell = TypedCell(repr(value).removesuffix(".0") if isinstance(value, float) else value)
    cell.value = value
    return cell


def never_blank(cells: list[str]) -> list[str]:
    """A record with no values is still a record, so it must not pass for an empty line."""
    return cells if any(map(str.strip, cells)) else ["NA"] * len(cells)
