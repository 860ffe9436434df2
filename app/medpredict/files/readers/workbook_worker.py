"""The process that turns a workbook into text cells. It imports little, to start quickly.

It reads one marshalled (workbook, sheet name or None, size limit). It writes messages of (sheet
name, why it is not read, some rows, how their numbers are shown), at least one for each sheet.
"""

import datetime
import io
import marshal
import sys
import zipfile
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import IO, Any

from medpredict.files.readers.workbook_markup import Markup, MarkupReader, as_shown

UNREADABLE, TOO_LARGE = 3, 4

_CELLS_AT_ONCE = 20_000
_MERGED = "(merged with the cell to its left)"


def messages(stream: IO[bytes]) -> Iterator[Any]:
    """The messages, for the parent process. It stops at one that is cut short."""
    while size := int.from_bytes(stream.read(8)):
        message = stream.read(size)
        if len(message) < size:
            return
        yield marshal.loads(message)


def _text(cell: Any) -> str:
    if type(cell) is float:
        return f"{cell:.15g}" if abs(cell) < 1e15 else f"{cell:.0f}"  # Excel keeps 15 digits
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, str | int | datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return str(cell.value)  # an error such as #DIV/0!, which must not pass for an empty cell


def _rows(sheet: Any, markup: Markup) -> Iterator[tuple[int, list[str], dict[int, str]]]:
    """Each row's number, its cells, and how its formats show some of them."""
    corners = [*filter(None, (sheet.start, sheet.end)), *markup.uncalculated]
    if not corners:
        return
    left, right = min(c for _, c in corners), max(c for _, c in corners)
    indent = sheet.start[1] - left if sheet.start else 0
    marked = {row for row, _ in chain(markup.uncalculated, markup.formats)}
    merges = sorted(markup.merged, reverse=True)
    open_merges: list[tuple[int, range, str]] = []  # the last row, the columns and the text

    saved = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
    for row, values in zip(range(max(corners)[0] + 1), chain(saved, repeat(())), strict=False):
        cells = [""] * indent + list(map(_text, values))
        cells += [""] * (right + 1 - left - len(cells))
        shown = {}
        if row in marked:
            for at in range(len(cells)):
                cells[at] = markup.uncalculated.get((row, at + left), cells[at])
                if cells[at].isdecimal() and (row, at + left) in markup.formats:
                    shown[at] = as_shown(cells[at], markup.formats[row, at + left])

        while merges and merges[-1][0][0] <= row:
            (_, first), (last_row, last) = merges.pop()
            if left <= first <= min(last, right):
                columns = range(first - left, min(last, right) + 1 - left)
                open_merges.append((last_row, columns, cells[first - left]))
        open_merges = [merge for merge in open_merges if merge[0] >= row]
        for _, columns, text in open_merges:
            # A value holds for each row that it spans, but one number cannot be two measurements.
            starts_with_digit = text[:1].isdecimal()
            cells[columns[0]] = text
            for at in columns[1:]:
                cells[at] = _MERGED if starts_with_digit else ""
        yield row + 1, cells, shown


def _sheet_messages(data: bytes, wanted: str | None) -> Iterator[tuple[Any, ...]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    archive = zipfile.ZipFile(io.BytesIO(data))
    if archive.testzip():  # this also shows that no part is larger than it claims
        raise zipfile.BadZipFile
    markup = MarkupReader(archive)
    for about in workbook.sheets_metadata:
        name, why_unread = about.name, ""
        if wanted not in (None, name):
            why_unread = "Another sheet was chosen."
        elif about.typ != SheetTypeEnum.WorkSheet:
            why_unread = "It is not a worksheet."
        elif about.visible != SheetVisibleEnum.Visible and wanted is None:
            why_unread = "It is hidden."
        yield name, why_unread, [], {}
        if why_unread:
            continue
        sheet_markup = markup.read(name)
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        rows = _rows(sheet, sheet_markup)
        while batch := list(islice(rows, 1 + _CELLS_AT_ONCE // max(sheet.width, 8))):
            shown = {number: formats for number, _, formats in batch if formats}
            yield name, "", [(number, cells) for number, cells, _ in batch], shown
        del sheet, rows  # free this sheet before the next one is loaded


def _unpack() -> int:
    data, wanted, budget = marshal.loads(sys.stdin.buffer.read())
    if sys.platform == "linux":
        import resource

        ceiling = 3 * budget + (64 << 20)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))

    for content in _sheet_messages(data, wanted):
        message = marshal.dumps(content, 2)
        budget -= len(message)
        if budget < 0:
            return TOO_LARGE
        sys.stdout.buffer.write(len(message).to_bytes(8) + message)
    return 0


if __name__ == "__main__":
    try:
        status = _unpack()
    except BaseException as error:  # a panic in the parser is not an Exception
        status = (
            TOO_LARGE if isinstance(error, MemoryError) or "limit" in str(error) else UNREADABLE
        )
    sys.exit(status)
