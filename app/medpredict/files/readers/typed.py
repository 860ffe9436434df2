"""Values of a format that has types, as the cells of the pipe."""

import datetime
import math
from decimal import Decimal

from medpredict.files.sheet import TypedCell
from medpredict.files.values import is_number


def as_cell(value: object) -> str:
    match value:
        case None:
            return ""
        case float():
            if math.isnan(value):
                return ""
            text = repr(value).removesuffix(".0")
        case bool():
            text = str(value).upper()
        case Decimal():
            text = f"{value:f}"
        case str() if is_number(value):  # a writer would otherwise take it for one
            text = value
        case datetime.datetime() | datetime.time() if value.tzinfo:
            return str(value)
        case int() | datetime.date() | datetime.time() | datetime.timedelta():
            text = str(value)
        case _:
            return str(value)
    cell = TypedCell(text)
    cell.value = value
    return cell


def never_blank(cells: list[str]) -> list[str]:
    """A record with no values is still a record, so it must not pass for an empty line."""
    return cells if any(map(str.strip, cells)) else ["NA"] * len(cells)
