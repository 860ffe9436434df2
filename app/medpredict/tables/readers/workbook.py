"""The sheets of an .xlsx, .xls or .ods workbook, which `workbook_worker.py` parses in isolation.

A number's format can say what the user meant by it: 0.6 is shown as 60%, and an id of 7 as 007.
"""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import itemgetter
from threading import Event
from typing import IO, Any

from medpredict.errors import InputError, listed, quoted
from medpredict.ml.arrays import Floats
from medpredict.tables.readers.isolation import isolated
from medpredict.tables.readers.workbook_markup import PERCENT, as_shown
from medpredict.tables.readers.workbook_worker import Piece, parse
from medpredict.tables.sheet import Sheet, Sheets, TypedChunk, as_text, in_percent


def read_workbook(
    file: IO[bytes], wanted: str | None, limit: int, seconds: float, cancelled: Event | None
) -> Sheets:
    """Each sheet in turn. Moving on to the next one skips any rows that have not been read.

    If `wanted` names a sheet, the others have no rows. `limit` is the most bytes that the workbook
    may unpack to, and `seconds` is the parser's processor time.
    """
    names = []
    parser = partial(parse, wanted)
    messages = isolated(
        parser, file, "workbook", limit, grows_with_file=False, seconds=seconds, cancelled=cancelled
    )
    with closing(messages):
        # A message has a sheet's name, the reason if it is skipped, and some of its rows or None.
        for (name, why_unread), group in groupby(messages, itemgetter(0, 1)):
            names.append(name)
            chunks = (_Cells(piece) for _, _, piece in group if piece)
            yield [Sheet(chunks, name, why_unread)]  # The list is of ways to read it: just one.
    if wanted is not None and wanted not in names:
        known = listed(map(quoted, names))
        raise InputError(f"The workbook has no sheet {quoted(wanted)}. It has {known}.")


class _Cells(TypedChunk):
    """Some rows of a sheet, with their number formats applied."""

    def __init__(self, piece: Piece) -> None:
        super().__init__(piece.row_numbers, piece.columns)
        self._formats, self.hidden_rows = piece.formats, piece.hidden_rows

    def part(self, rows: slice) -> "_Cells":
        first, end = rows.start, rows.stop
        formats = {}
        for column, cells in self._formats.items():
            formats[column] = [(at - first, code) for at, code in cells if first <= at < end]
        numbers, columns = self.row_numbers[rows], self._columns_in(rows)
        return _Cells(Piece(numbers, columns, formats, set(self.hidden_rows)))

    def stored(self, column: int) -> Sequence[Any]:
        """A number that is shown as 007 or P-007 is that text, unless it is a feature."""
        values = list(super().stored(column))
        if column not in self.units:  # `units` has a key for each feature's column.
            for at, number_format in self._formats.get(column, ()):
                if number_format != PERCENT and (digits := as_text(values[at])).isdecimal():
                    values[at] = as_shown(digits, number_format)
        return values

    def texts(self, column: int) -> list[str]:
        return list(map(as_text, self._in_column_unit(column)))

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        scaled = TypedChunk(self.row_numbers, list(map(self._in_column_unit, columns)))
        return scaled.numbers(list(range(len(columns))), marks)

    def _in_column_unit(self, column: int) -> Sequence[Any]:
        """60% is 60 for a feature that is in percent, and 0.6 for any other use."""
        values = list(self.stored(column))
        if in_percent(self.units.get(column)):
            for at, number_format in self._formats.get(column, ()):
                if number_format == PERCENT and type(values[at]) in (float, int):
                    values[at] = round(100 * values[at], 12)  # 0.07 is exactly 7
        return values
