"""Turn a workbook into columns of values. It runs in a child process, so it imports little.

Calamine gives the saved values, and `workbook_markup.py` finds what those leave out.
"""

import io
import pickle
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import IO, Any, NamedTuple

from medpredict.errors import InputError
from medpredict.tables.readers.workbook_markup import Markup, open_markup

_CELLS_AT_ONCE = 20_000
_MERGED = "(merged with the cell to its left)"


class Piece(NamedTuple):
    """Some rows of a sheet."""

    row_numbers: Sequence[int]
    columns: list[tuple[Any, ...]]
    formats: dict[int, list[tuple[int, str]]]  # by column: a row's index here, and its format
    hidden_rows: set[int]


def parse(wanted: str | None, file: IO[bytes], budget: int) -> Iterator[Any]:
    """Yield a sheet's name, the reason if it is skipped, and a `Piece`.

    Each sheet starts with a message whose piece is None, so that an empty one is reported too.
    """
    data = file.read(budget + 1)
    if len(data) > budget:
        raise MemoryError
    try:
        for message in _messages(data, wanted, budget):
            budget -= len(pickle.dumps(message))  # One long text may be used in many cells.
            if budget < 0:
                raise MemoryError
            yield message
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if "limit" in str(error):  # one of Calamine's own limits on size
            raise MemoryError from error
        raise ValueError from error  # Even a UnicodeError is damage: there is no encoding to name.


def _messages(data: bytes, wanted: str | None, budget: int) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    markup_of = open_markup(data, budget)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except CalamineError:
        if not data.startswith(b"PK"):
            raise
        workbook = CalamineWorkbook.from_filelike(_repacked(data))
    for about in workbook.sheets_metadata:
        name, why_unread = about.name, ""
        if wanted not in (None, name):
            why_unread = "Another sheet was chosen."
        elif about.typ != SheetTypeEnum.WorkSheet:
            why_unread = "It is not a worksheet."
        elif about.visible != SheetVisibleEnum.Visible and wanted is None:
            why_unread = "It is hidden."
        yield name, why_unread, None
        if not why_unread:
            markup = markup_of(name)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            for piece in _pieces(sheet, markup):
                yield name, "", piece


def _repacked(data: bytes) -> io.BytesIO:
    """Calamine refuses a zip archive in which a part's two headers differ, even in their time."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED, 1)
    packed.seek(0)
    return packed


def _pieces(sheet: Any, markup: Markup) -> Iterator[Piece]:
    """The sheet from its first row to its last, without the empty columns on either side."""
    used = list(markup.replaced)
    if sheet.start:
        used += sheet.start, sheet.end
    if not used:
        return
    used_rows, used_columns = zip(*used, strict=True)
    left, right = min(used_columns), max(used_columns)
    rows = islice(_rows(sheet, markup, left, right), max(used_rows) + 1)
    batch_size = 1 + _CELLS_AT_ONCE // max(right - left, 8)

    top = 0
    while batch := list(islice(rows, batch_size)):
        formats = defaultdict(list)
        for at in range(len(batch)):
            for column, code in markup.formats.get(top + at, {}).items():
                formats[column - left].append((at, code))
        numbers = range(top + 1, top + 1 + len(batch))
        columns = list(zip(*batch, strict=True))
        yield Piece(numbers, columns, formats, markup.hidden_rows.intersection(numbers))
        top += len(batch)


def _rows(sheet: Any, markup: Markup, left: int, right: int) -> Iterator[list[Any]]:
    """The cells of each row from column `left` to `right`. Empty rows follow without end."""
    indent = sheet.start[1] - left if sheet.start else 0
    saved = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
    rows_with_replacements = {row for row, _ in markup.replaced}
    merges = sorted(markup.merged, reverse=True)
    # The bottom row, last cell and value of each merge that has begun. The key is its first cell,
    # so that overlapping merges cannot pile up.
    open_merges: dict[int, tuple[int, int, Any]] = {}

    for row, values in enumerate(chain(saved, repeat(()))):
        cells = [None] * indent + list(map(_value, values))
        cells += [None] * (right + 1 - left - len(cells))
        if row in rows_with_replacements:
            cells = [markup.replaced.get((row, at), cell) for at, cell in enumerate(cells, left)]

        while merges and merges[-1].top <= row:
            merge = merges.pop()
            first, last = merge.left - left, min(merge.right, right) - left
            if 0 <= first <= last:
                open_merges[first] = merge.bottom, last, cells[first]
        for first, (bottom, last, value) in list(open_merges.items()):
            if row > bottom:
                del open_merges[first]
                continue
            # A value holds for each row that it spans, but one number cannot be two measurements.
            is_measurement = value is not None and str(value)[0] in "0123456789=#-"
            filler = _MERGED if is_measurement else None
            cells[first : last + 1] = [value] + [filler] * (last - first)
        yield cells


def _value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell or None
    if type(cell).__name__ == "CellError":  # such as #DIV/0!, which must not pass for an empty cell
        return cell.value or "#ERROR!"
    return cell
