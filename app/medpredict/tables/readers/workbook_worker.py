"""The process that turns a workbook into rows of values. It imports little, to start quickly.

It reads one marshalled (workbook, sheet name or None, size limit). It writes messages of (sheet
name, why it is not read, some rows, how their numbers are shown), at least one for each sheet.
If it refuses the file, the last message is the reason alone.
"""

import datetime
import io
import marshal
import sys
import zipfile
from collections.abc import Callable, Iterator
from itertools import chain, islice, repeat
from typing import IO, Any

from medpredict.tables.readers.workbook_markup import (
    Markup,
    OdsMarkup,
    RefusedWorkbookError,
    XlsxMarkup,
    as_shown,
)

UNREADABLE, TOO_LARGE = 3, 4

_ENCRYPTED = 1  # a flag of a zip archive's member
_CELLS_AT_ONCE = 20_000
_MERGED = "(merged with the cell to its left)"


def messages(stream: IO[bytes]) -> Iterator[Any]:
    """The messages, for the parent process. It stops at one that is cut short."""
    while size := int.from_bytes(stream.read(8)):
        message = stream.read(size)
        if len(message) < size:
            return
        yield marshal.loads(message)


def _send(message: bytes) -> None:
    sys.stdout.buffer.write(len(message).to_bytes(8) + message)


def _value(cell: Any) -> Any:
    """The cell in a form that can be marshalled. A date or a time is its type and its ISO text."""
    if isinstance(cell, float | str | int):
        return cell
    if isinstance(cell, datetime.timedelta):
        return "timedelta", cell.total_seconds()
    if isinstance(cell, datetime.date | datetime.time):
        return type(cell).__name__, cell.isoformat()
    return cell.value or "#ERROR!"  # such as #DIV/0!, which must not pass for an empty cell


def _rows(sheet: Any, markup: Markup) -> Iterator[tuple[int, list[Any], dict[int, str]]]:
    """Each row's number, its cells, and how its formats show some of them."""
    corners = [*filter(None, (sheet.start, sheet.end)), *markup.valueless]
    if not corners:
        return
    left, right = min(c for _, c in corners), max(c for _, c in corners)
    indent = sheet.start[1] - left if sheet.start else 0
    marked = {row for row, _ in chain(markup.valueless, markup.formats)}
    merges = sorted(markup.merged, reverse=True)
    open_merges: list[tuple[int, range, Any]] = []  # the last row, the columns and the value

    saved = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
    for row, values in zip(range(max(corners)[0] + 1), chain(saved, repeat(())), strict=False):
        cells: list[Any] = [""] * indent + list(map(_value, values))
        cells += [""] * (right + 1 - left - len(cells))
        shown = {}
        if row in marked:
            for at in range(len(cells)):
                cells[at] = markup.valueless.get((row, at + left), cells[at])
                code = markup.formats.get((row, at + left))
                if code and (digits := str(cells[at]).removesuffix(".0")).isdecimal():
                    shown[at] = as_shown(digits, code)

        while merges and merges[-1][0][0] <= row:
            (_, first), (last_row, last) = merges.pop()
            if left <= first <= min(last, right):
                columns = range(first - left, min(last, right) + 1 - left)
                open_merges.append((last_row, columns, cells[first - left]))
        open_merges = [merge for merge in open_merges if merge[0] >= row]
        for _, columns, value in open_merges:
            # A value holds for each row that it spans, but one number cannot be two measurements.
            is_measurement = not isinstance(value, str) or value[:1] in tuple("0123456789=#")
            cells[columns[0]] = value
            for at in columns[1:]:
                cells[at] = _MERGED if is_measurement else ""
        yield row + 1, cells, shown


def _open_markup(data: bytes, budget: int) -> Callable[[str], Markup]:
    """Check the file and tell its format. The result gives the markup of a sheet by its name."""
    if not data.startswith(b"PK"):
        from medpredict.tables.readers.workbook_markup import XlsMarkup  # slow to import

        if len(data) > budget:
            raise MemoryError
        return XlsMarkup(data).read

    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > budget:
        raise MemoryError
    if any(member.flag_bits & _ENCRYPTED for member in archive.infolist()):
        raise RefusedWorkbookError("The file is a zip archive with a password. Unpack it first.")
    if archive.testzip():  # this also shows that no part is larger than it claims
        raise zipfile.BadZipFile
    parts = archive.namelist()
    if "xl/workbook.xml" in parts:
        return XlsxMarkup(archive).read
    if "META-INF/manifest.xml" in parts:
        return OdsMarkup(archive).read
    if "xl/workbook.bin" in parts:
        raise RefusedWorkbookError("An .xlsb workbook is not read here. Save it as .xlsx.")
    raise RefusedWorkbookError(
        "The file is a zip archive, but not a workbook. Unpack it, or save the table as CSV."
    )


def _sheet_messages(data: bytes, wanted: str | None, budget: int) -> Iterator[tuple[Any, ...]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    markup_of = _open_markup(data, budget)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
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
        sheet_markup = markup_of(name)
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

    try:
        for content in _sheet_messages(data, wanted, budget):
            message = marshal.dumps(content, 2)
            budget -= len(message)
            if budget < 0:
                return TOO_LARGE
            _send(message)
    except RefusedWorkbookError as error:
        _send(marshal.dumps(str(error)))
    return 0


if __name__ == "__main__":
    try:
        status = _unpack()
    except BaseException as error:  # a panic in the parser is not an Exception
        status = (
            TOO_LARGE if isinstance(error, MemoryError) or "limit" in str(error) else UNREADABLE
        )
    sys.exit(status)
