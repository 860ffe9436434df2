"""The process that turns a workbook into text cells. It imports nothing of ours, to start quickly.

In: one marshalled (workbook, sheet name or None, size limit). Out: (sheet name, rows) in batches.
"""

import datetime
import io
import marshal
import re
import sys
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

UNREADABLE, TOO_LARGE = 3, 4

_FORMULA_CELL = rb'<c r="(\w+)"[^<>]*><f[^<>]*>([^<]*)</f>(?:<v ?/>|<v>[^<]*</v>)?</c>'
_AS_TEXT = rb'<c r="\1" t="inlineStr"><is><t>=\2</t></is></c>'


def messages(stream: IO[bytes]) -> Iterator[Any]:
    """The batches, as the parent reads them. One that is cut short ends them."""
    while (size := int.from_bytes(stream.read(8))) and len(message := stream.read(size)) == size:
        yield marshal.loads(message)


def _text(cell: Any) -> str:
    if type(cell) is float:
        return f"{cell:.15g}" if abs(cell) < 1e15 else f"{cell:.0f}"  # Excel keeps 15 digits
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, str | int | datetime.date | datetime.time | datetime.timedelta):
        return str(cell)
    return str(cell.value)  # an error such as #DIV/0!, which must not pass for an empty cell


def _checked(data: bytes) -> io.BytesIO:
    """The workbook, once its parts are known to be no larger than they claim.

    A program that writes formulas cannot calculate them: it saves nothing or 0 as their value, and
    asks for a calculation on opening. Those cells become their formula's text, to be refused.
    """
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        names = archive.namelist()
        has_formulas = [name for name in names if b"</f>" in archive.read(name)]
        if not has_formulas or b'fullCalcOnLoad="1"' not in archive.read("xl/workbook.xml"):
            return io.BytesIO(data)
        with zipfile.ZipFile(
            copy := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1
        ) as new:
            for name in names:
                new.writestr(name, re.sub(_FORMULA_CELL, _AS_TEXT, archive.read(name)))
    copy.seek(0)
    return copy


def _unpack() -> int:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    data, wanted, budget = marshal.loads(sys.stdin.buffer.read())
    if sys.platform == "linux":
        import resource

        ceiling = 3 * budget + (64 << 20)
        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))

    workbook = CalamineWorkbook.from_filelike(_checked(data))
    del data
    for about in workbook.sheets_metadata:
        is_shown = (
            about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
        )
        if not (is_shown if wanted is None else about.name == wanted):
            continue
        sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=False)
        if not sheet.width:
            continue
        rows: Iterator[tuple[int, Any]] = enumerate(sheet.iter_rows(preserve_errors=True), start=1)
        while batch := list(islice(rows, 1 + 2000 // sheet.width)):
            texts = [(number, list(map(_text, row))) for number, row in batch]
            message = marshal.dumps((about.name, texts), 2)
            if (budget := budget - len(message)) < 0:
                return TOO_LARGE
            sys.stdout.buffer.write(len(message).to_bytes(8) + message)
        del sheet, rows
    return 0


if __name__ == "__main__":
    try:
        status = _unpack()
    except BaseException as error:  # a panic in the parser is not an Exception
        status = (
            TOO_LARGE if isinstance(error, MemoryError) or "limit" in str(error) else UNREADABLE
        )
    sys.exit(status)
