"""The scored file as a workbook: each cell with the type that it had, and no formula.

The sheet is streamed straight into the archive. The libraries that write workbooks either hold
every cell in memory or keep the rows in a named temporary file, where they could be left behind.
"""

import datetime
import html
import math
import re
import zipfile
from decimal import Decimal
from typing import IO, Any

import numpy as np

from medpredict.errors import LimitError
from medpredict.model.results import Predictions
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import Writer, scored_header, typed_cells
from medpredict.tables.sheet import TypedChunk, as_text, in_percent
from medpredict.task.columns import is_id

_SPREADSHEET = "application/vnd.openxmlformats-officedocument.spreadsheetml"
XLSX = f"{_SPREADSHEET}.sheet"

_MOST_ROWS = 1 << 20
_LONGEST_TEXT = 32_767
_SHOWN_WITH_EXPONENT = 1e11  # from here on, unless the cell has a format
_EMPTY = "<c/>"
# A number that a spreadsheet shows exactly as it is written here.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?", re.ASCII)
# What must be escaped as _xHHHH_: characters that XML cannot hold, and text that looks escaped.
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_DAY = datetime.timedelta(days=1)
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_FIRST_DAY = 61  # 1 March 1900. Spreadsheets disagree about the days before it.
_DATE, _DATE_AND_TIME, _TIME, _DURATION, _ALL_DIGITS, _PERCENT = range(1, 7)  # in cellXfs, below

_SCHEMAS = "http://schemas.openxmlformats.org"
# The parts of the archive that are the same in every file (ECMA-376).
_PARTS = {
    "[Content_Types].xml": f"""<Types xmlns="{_SCHEMAS}/package/2006/content-types">
<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>
<Override PartName="/xl/workbook.xml" ContentType="{_SPREADSHEET}.sheet.main+xml"/>
<Override PartName="/xl/styles.xml" ContentType="{_SPREADSHEET}.styles+xml"/>
<Override PartName="/xl/worksheets/sheet1.xml" ContentType="{_SPREADSHEET}.worksheet+xml"/>
</Types>""",
    "_rels/.rels": f"""<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">
<Relationship Id="rId1" Target="xl/workbook.xml"
  Type="{_SCHEMAS}/officeDocument/2006/relationships/officeDocument"/>
</Relationships>""",
    "xl/workbook.xml": f"""<workbook xmlns="{_SCHEMAS}/spreadsheetml/2006/main"
  xmlns:r="{_SCHEMAS}/officeDocument/2006/relationships">
<sheets><sheet name="Scored" sheetId="1" r:id="rId1"/></sheets>
</workbook>""",
    "xl/_rels/workbook.xml.rels": f"""<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">
<Relationship Id="rId1" Target="worksheets/sheet1.xml"
  Type="{_SCHEMAS}/officeDocument/2006/relationships/worksheet"/>
<Relationship Id="rId2" Target="styles.xml"
  Type="{_SCHEMAS}/officeDocument/2006/relationships/styles"/>
</Relationships>""",
    "xl/styles.xml": f"""<styleSheet xmlns="{_SCHEMAS}/spreadsheetml/2006/main">
<numFmts>
  <numFmt numFmtId="164" formatCode="yyyy-mm-dd"/>
  <numFmt numFmtId="165" formatCode="yyyy-mm-dd hh:mm:ss"/>
  <numFmt numFmtId="166" formatCode="hh:mm:ss"/>
  <numFmt numFmtId="167" formatCode="[h]:mm:ss"/>
  <numFmt numFmtId="168" formatCode="0"/>
  <numFmt numFmtId="169" formatCode="0.0#%"/>
</numFmts>
<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>
<fills>
  <fill><patternFill patternType="none"/></fill>
  <fill><patternFill patternType="gray125"/></fill>
</fills>
<borders><border/></borders>
<cellStyleXfs><xf/></cellStyleXfs>
<cellXfs>
  <xf numFmtId="0"/>
  <xf numFmtId="164" applyNumberFormat="1"/>
  <xf numFmtId="165" applyNumberFormat="1"/>
  <xf numFmtId="166" applyNumberFormat="1"/>
  <xf numFmtId="167" applyNumberFormat="1"/>
  <xf numFmtId="168" applyNumberFormat="1"/>
  <xf numFmtId="169" applyNumberFormat="1"/>
</cellXfs>
<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>
</styleSheet>""",
}
_SHEET_START = (
    f'<worksheet xmlns="{_SCHEMAS}/spreadsheetml/2006/main"><sheetViews>'
    '<sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" state="frozen"/></sheetView>'
    '</sheetViews><sheetFormatPr defaultColWidth="19" defaultRowHeight="15"/><sheetData>'
)


class XlsxWriter(Writer):
    def __init__(self, table: Table, explain: bool, out: IO[bytes]) -> None:
        self._table = table
        self._archive = zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, xml in _PARTS.items():
            self._archive.writestr(name, xml)
        self._sheet = self._archive.open("xl/worksheets/sheet1.xml", "w")
        self._rows = self._bytes = 0
        self._write(_SHEET_START)
        self._write_rows(["".join(map(_text, scored_header(table, explain)))])

    def write(self, block: Block, predictions: Predictions) -> None:
        columns = [self._column(block, column) for column in range(len(self._table.layout.header))]
        ending = _text(predictions.model_version) + _number(predictions.threshold)
        rows = zip(*columns, _results(block, predictions), strict=True)
        self._write_rows(["".join(cells) + ending for cells in rows])

    def finish(self) -> None:
        self._write("</sheetData></worksheet>")

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._archive, self._sheet:
            super().__exit__(error)

    def _write_rows(self, rows: list[str]) -> None:
        numbered = (f'<row r="{at}">{row}</row>' for at, row in enumerate(rows, self._rows + 1))
        self._rows += len(rows)
        if self._rows > _MOST_ROWS:
            raise LimitError(f"A workbook holds at most {_MOST_ROWS:,} rows. Ask for CSV instead.")
        self._write("".join(numbered))

    def _write(self, xml: str) -> None:
        data = xml.encode()
        self._bytes += len(data)
        if self._bytes > zipfile.ZIP64_LIMIT:  # the most that a part can hold without ZIP64
            raise LimitError("The workbook would hold over 2 GiB of cells. Ask for CSV instead.")
        self._sheet.write(data)

    def _column(self, block: Block, column: int) -> list[str]:
        layout, cells = self._table.layout, typed_cells(self._table, block, column)
        has_types = isinstance(block.chunk, TypedChunk)
        if has_types and in_percent(block.chunk.units.get(column)):
            return list(map(_percentage, cells, block.texts(column)))
        holds_ids = column == layout.id_column or is_id(layout.header[column])
        if has_types or holds_ids or column in self._table.numeric_features:
            return list(map(_typed, cells))
        # In the other columns of a text file, what looks like a number becomes one.
        return [f"<c><v>{x}</v></c>" if _NUMBER.fullmatch(x) else _text(x) for x in cells]


def _results(block: Block, predictions: Predictions) -> list[str]:
    """Each row's cells from `prediction` to the last contribution, joined."""
    labels = list(map(_text, predictions.task.labels))
    flag_cells = {each: "".join(map(_text, each.as_cells())) for each in set(predictions.row_flags)}
    columns = predictions.positive.tolist(), predictions.probability.tolist(), predictions.row_flags
    results = [
        labels[positive] + _number(probability) + flag_cells[flags] + _EMPTY
        for positive, probability, flags in zip(*columns, strict=True)
    ]
    no_explanation = ""
    if explanation := predictions.explanation:
        parts = np.column_stack([explanation.base, explanation.contributions])
        for at, numbers in enumerate(parts.tolist()):
            results[at] += "".join(map(_number, numbers))
        no_explanation = _EMPTY * parts.shape[1]
    for index, error in sorted(block.errors.items()):
        results.insert(index, _EMPTY * 4 + _text(error) + no_explanation)
    return results


def _percentage(stored: Any, meant: str) -> str:
    """0.6 that was shown as 60% keeps that format, or it would be read again as 0.6%."""
    was_shown_in_percent = type(stored) in (int, float) and as_text(stored) != meant
    return _styled(stored, _PERCENT) if was_shown_in_percent else _typed(stored)


def _typed(value: object) -> str:
    """The cell with its own type, or as text if a workbook cannot hold its value exactly."""
    match value:
        case float() if abs(value) < _SHOWN_WITH_EXPONENT:  # most cells
            return _number(value)
        case bool():
            return f'<c t="b"><v>{value:d}</v></c>'
        case int() | float() | Decimal() if _is_exact(value):
            is_long = abs(int(value)) >= _SHOWN_WITH_EXPONENT and value == int(value)
            return _styled(float(value), _ALL_DIGITS) if is_long else f"<c><v>{value}</v></c>"
        case datetime.datetime(tzinfo=None) if (days := (value - _DAY_ZERO) / _DAY) >= _FIRST_DAY:
            return _styled(days, _DATE_AND_TIME)
        case datetime.datetime():  # It is a date too, but must not lose its time.
            pass
        case datetime.date() if (days := (value - _DAY_ZERO.date()).days) >= _FIRST_DAY:
            return _styled(days, _DATE)
        case datetime.time(tzinfo=None):
            return _styled((datetime.datetime.combine(_DAY_ZERO, value) - _DAY_ZERO) / _DAY, _TIME)
        case datetime.timedelta():
            return _styled(value / _DAY, _DURATION)
    return _text(as_text(value))


def _is_exact(value: float | Decimal) -> bool:
    """A spreadsheet holds any finite float, and keeps 15 digits of other numbers."""
    if isinstance(value, float):
        return math.isfinite(value)
    exact = Decimal(value)
    return exact.is_finite() and Decimal(f"{float(exact):.15g}") == exact


def _styled(value: float, style: int) -> str:
    return f'<c s="{style}"><v>{value}</v></c>'


def _number(value: float) -> str:
    return f"<c><v>{value!r}</v></c>"


def _text(text: str) -> str:
    if not text:
        return _EMPTY
    if len(text) > _LONGEST_TEXT:
        raise LimitError(
            f"A workbook's cell holds at most {_LONGEST_TEXT:,} characters. Ask for CSV."
        )
    safe = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", html.escape(text, quote=False))
    return f'<c t="inlineStr"><is><t xml:space="preserve">{safe}</t></is></c>'
