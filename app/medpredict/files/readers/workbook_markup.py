"""What a sheet's markup says and its saved values do not: formulas, merges and number formats.

A program that writes formulas cannot calculate them. It saves no value, or a placeholder: 0 or
empty text. Each format has its own sign that a file came from such a program.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product

Position = tuple[int, int]  # the row and the column, from 0

UNKNOWN_FORMULA = "=(formula)"

_MOST_CELLS_SPANNED = 1 << 21
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0#]|[-+/():$ ]')


class RefusedWorkbookError(Exception):
    """The file cannot be read, for a reason that the user can be told."""


@dataclass
class Markup:
    valueless: dict[Position, str] = field(default_factory=dict)  # each one's formula or error
    formats: dict[Position, str] = field(default_factory=dict)  # those that pad or label digits
    merged: list[tuple[Position, Position]] = field(default_factory=list)  # first and last cell
    _spanned: int = 0

    def span(self, first: Position, last: Position) -> Iterator[Position]:
        """The cells of a range. A few bytes can name billions, so their total is limited."""
        rows, columns = range(first[0], last[0] + 1), range(first[1], last[1] + 1)
        self._spanned += len(rows) * len(columns)
        if self._spanned > _MOST_CELLS_SPANNED:
            raise MemoryError
        return product(rows, columns)


def has_password() -> RefusedWorkbookError:
    return RefusedWorkbookError("The workbook has a password. Save a copy without one.")


def digit_format(code: str) -> str | None:
    """The format of positive numbers, if it shows a whole number with leading zeros or text."""
    code = code.partition(";")[0]
    return code if "0" in code and code != "0" and not _FORMAT_PART.sub("", code) else None


def as_shown(digits: str, code: str) -> str:
    """A whole number in a format such as 00000 or "P-"000. Its digits fill in from the right."""
    parts = _FORMAT_PART.findall(code)
    places = [at for at, part in enumerate(parts) if part in ("0", "#")]
    shown = [part.strip('"') if part[0] == '"' else part[-1] for part in parts]
    for at in reversed(places):
        own, digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
        shown[at] = own or parts[at].strip("#")
    return "".join(shown)
