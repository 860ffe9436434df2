"""The process that turns a workbook into text cells. It imports little, to start quickly.

In comes one marshalled (workbook, sheet name or None, size limit). Out go messages: (sheet name,
rows, how numbers are shown) for a batch of rows, with a fourth item if the sheet was not read.
"""

import datetime
import io
import marshal
import sys
import zipfile
from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import IO, Any

from medpredict.files.readers.workbook_markup import Markup, Workbook, as_shown

UNREADABLE, TOO_LARGE = 3, 4

_CELLS_AT_ONCE = 20_000
_MERGED = "(merged with the cell to its left)"


def messages(stream: IO[bytes]) -> Iterator[Any]:
    """The batches, as the parent reads them. One that is cut short ends them."""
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
        for at in range(len(cells)) if row in marked else ():
            cells[at] = markup.uncalculated.get((row, at + left), cells[at])
            if cells[at].isdecimal() and (row, at + left) in markup.formats:
                shown[at] = as_shown(cells[at], markup.formats[row, at + left])

        while merges and merges[-1][0][0] <= row:
            (_, first), (last_row, last) = merges.pop()
            if left <= first <= right:
                columns = range(first - left, min(last, right) + 1 - left)
                open_merges.append((last_row, columns, cells[first - left]))
        open_merges = [merge for merge in open_merges if merge[0] >= row]
        for _, columns, text in open_merges:
            # A value holds for each row that it spans, but one number cannot be two measurements.
            for at in columns:
                cells[at] = text if at == columns[0] else _MERGED * text[:1].isdecimal()
        yield row + 1, cells, shown


def _sheet_messages(data: bytes, wanted: str | None) -> Iterator[tuple[Any, ...]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    archive = zipfile.ZipFile(io.BytesIO(data))
    if archive.testzip():  # this also shows that no part is larger than it claims
        raise zipfile.BadZipFile
    parts = Workbook(archive)
    for about in workbook.sheets_metadata:
        name, why_unread = about.name, ""
        if wanted not in (None, name):
            why_unread = "Another sheet was chosen."
        elif about.typ != SheetTypeEnum.WorkSheet:
            why_unread = "It is not a worksheet."
        elif about.visible != SheetVisibleEnum.Visible and wanted is None:
            why_unread = "It is hidden."
        else:
            markup = parts.markup(name)
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            rows = _rows(sheet, markup)
            why_unread = "It is empty."
            while batch := list(islice(rows, 1 + _CELLS_AT_ONCE // max(sheet.width, 8))):
                if any(any(cells) for _, cells, _ in batch):
                    why_unread = ""
                shown = {number: formats for number, _, formats in batch if formats}
                yield name, [(number, cells) for number, cells, _ in batch], shown
            del sheet, rows
        if why_unread:
            yield name, [], {}, why_unread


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
