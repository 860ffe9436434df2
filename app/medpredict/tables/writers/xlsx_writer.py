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
from typing import IO

from medpredict.errors import LimitError
from medpredict.model.results import Predictions
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import Writer, scored_header, typed_cells
from medpredict.tables.sheet import TypedChunk, as_text, in_percent
from medpredict.task.columns import is_id

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_MOST_ROWS = 1 << 20
_LONGEST_TEXT = 32_767
_EMPTY = "<c/>"
# A number that a spreadsheet shows exactly as it is written here.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?", re.ASCII)
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_DAY = datetime.timedelta(days=1)
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_FIRST_DAY = 61  # 1 March 1900. Spreadsheets disagree about the days before it.
_FORMATS = ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss", "hh:mm:ss", "[h]:mm:ss", "0", "0.0#%")
_DATE, _DATE_AND_TIME, _TIME, _DURATION, _ALL_DIGITS, _PERCENT = range(1, 7)  # their styles

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINK = f"{_SCHEMAS}/officeDocument/2006/relationships"
_LINKS = f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">%s</Relationships>'
_LINK_TO = f'<Relationship Id="rId%d" Type="{_LINK}/%s" Target="%s"/>'
_OWN_FORMATS = list(enumerate(_FORMATS, 164))  # lower numbers are built in
_STYLES = (
    f"<styleSheet {_MAIN}><numFmts>"
    + "".join(f'<numFmt numFmtId="{at}" formatCode="{code}"/>' for at, code in _OWN_FORMATS)
    + '</numFmts><fonts><font><sz val="11"/><name val="Calibri"/></font></fonts><fills>'
    '<fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/>'
    "</fill></fills><borders><border/></borders><cellStyleXfs><xf/></cellStyleXfs>"
    '<cellXfs><xf numFmtId="0"/>'
    + "".join(f'<xf numFmtId="{at}" applyNumberFormat="1"/>' for at, _ in _OWN_FORMATS)
    + '</cellXfs><cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>'
    "</styleSheet>"
)
_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{XLSX}.main+xml"/>'
        '<Override PartName="/xl/styles.xml" '
        f'ContentType="{XLSX.removesuffix("sheet")}styles+xml"/>'
        '<Override PartName="/xl/worksheets/sheet1.xml" '
        f'ContentType="{XLSX.removesuffix("sheet")}worksheet+xml"/></Types>'
    ),
    "_rels/.rels": _LINKS % (_LINK_TO % (1, "officeDocument", "xl/workbook.xml")),
    "xl/workbook.xml": (
        f'<workbook {_MAIN} xmlns:r="{_LINK}"><sheets>'
        '<sheet name="Scored" sheetId="1" r:id="rId1"/></sheets></workbook>'
    ),
    "xl/_rels/workbook.xml.rels": _LINKS
    % (
        _LINK_TO % (1, "worksheet", "worksheets/sheet1.xml")
        + _LINK_TO % (2, "styles", "styles.xml")
    ),
    "xl/styles.xml": _STYLES,
}
_SHEET_START = (
    f'<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0"><pane ySplit="1" '
    'topLeftCell="A2" state="frozen"/></sheetView></sheetViews>'
    '<sheetFormatPr defaultColWidth="19" defaultRowHeight="15"/><sheetData>'
)


class XlsxWriter(Writer):
    def __init__(self, table: Table, explain: bool, out: IO[bytes]) -> None:
        self._table = table
        self._explained_cells = 1 + len(table.task.names) if explain else 0
        self._archive = zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, xml in _PARTS.items():
            self._archive.writestr(name, xml)
        self._sheet = self._archive.open("xl/worksheets/sheet1.xml", "w")
        self._sheet.write(_SHEET_START.encode())
        self._rows = 0
        self._write_rows(["".join(map(_text, scored_header(table, explain)))])

    def write(self, block: Block, predictions: Predictions) -> None:
        columns = [self._column(block, column) for column in range(len(self._table.layout.header))]
        ending = _text(predictions.model_version) + _number(predictions.threshold)
        rows = zip(*columns, self._results(block, predictions), strict=True)
        self._write_rows(["".join(cells) + ending for cells in rows])

    def finish(self) -> None:
        self._sheet.write(b"</sheetData></worksheet>")

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._archive, self._sheet:
            super().__exit__(error)

    def _write_rows(self, rows: list[str]) -> None:
        numbered = (f'<row r="{at}">{row}</row>' for at, row in enumerate(rows, self._rows + 1))
        self._rows += len(rows)
        if self._rows > _MOST_ROWS:
            raise LimitError(f"A workbook holds at most {_MOST_ROWS:,} rows. Ask for CSV instead.")
        self._sheet.write("".join(numbered).encode())

    def _column(self, block: Block, column: int) -> list[str]:
        """In a text file, numbers are numbers unless they are ids."""
        layout, cells = self._table.layout, typed_cells(self._table, block, column)
        if isinstance(block.chunk, TypedChunk) and in_percent(block.chunk.units.get(column)):
            # 0.6 that was shown as 60% keeps its format, or it would be read again as 0.6%.
            pairs = zip(cells, block.texts(column), strict=True)
            return [
                _styled(x, _PERCENT)
                if type(x) in (int, float) and as_text(x) != meant
                else _typed(x)
                for x, meant in pairs
            ]
        has_types = isinstance(block.chunk, TypedChunk) or column in self._table.numeric_features
        if has_types or column == layout.id_column or is_id(layout.header[column]):
            return list(map(_typed, cells))
        return [f"<c><v>{x}</v></c>" if _NUMBER.fullmatch(x) else _text(x) for x in cells]

    def _results(self, block: Block, predictions: Predictions) -> list[str]:
        labels = list(map(_text, predictions.task.labels))
        flags = {row: "".join(map(_text, row.as_cells())) for row in set(predictions.row_flags)}
        columns = (
            predictions.positive.tolist(),
            predictions.probability.tolist(),
            predictions.row_flags,
        )
        results = [
            labels[positive] + _number(probability) + flags[row] + _EMPTY
            for positive, probability, row in zip(*columns, strict=True)
        ]
        if explained := predictions.explanation:
            for at, base in enumerate(explained.base.tolist()):
                results[at] += "".join(map(_number, [base, *explained.contributions[at].tolist()]))
        for index, error in sorted(block.errors.items()):
            results.insert(index, _EMPTY * 4 + _text(error) + _EMPTY * self._explained_cells)
        return results


def _typed(value: object) -> str:
    """The cell with its own type, or as text if a workbook cannot hold its value exactly."""
    match value:
        case float() if abs(value) < 1e11:  # most cells
            return _number(value)
        case bool():
            return f'<c t="b"><v>{value:d}</v></c>'
        case int() | float() | Decimal() if _is_exact(value):
            is_long = abs(int(value)) >= 1e11 and value == int(value)  # it would be shown as 1E+11
            return _styled(float(value), _ALL_DIGITS) if is_long else f"<c><v>{value}</v></c>"
        case datetime.datetime(tzinfo=None) if (days := (value - _DAY_ZERO) / _DAY) >= _FIRST_DAY:
            return _styled(days, _DATE_AND_TIME)
        case datetime.datetime():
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
