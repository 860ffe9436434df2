"""The scored file as a workbook: ids and notes as text, numbers as numbers, and no formula.

The sheet is streamed straight into the archive. The libraries that write workbooks either hold
every cell in memory or keep the rows in a named temporary file, where they could be left behind.
"""

import html
import math
import re
import zipfile
from collections.abc import Iterable
from typing import IO

from medpredict.errors import LimitError
from medpredict.files.scoring import Writer, scored_header
from medpredict.files.table import Block, Table
from medpredict.model.results import Predictions
from medpredict.task.columns import is_id

XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_MOST_ROWS = 1 << 20
_LONGEST_TEXT = 32_767
_EMPTY = "<c/>"
# A number that a spreadsheet shows exactly as it is written here.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?", re.ASCII)
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINK = f"{_SCHEMAS}/officeDocument/2006/relationships"
_LINKS = (
    f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">'
    f'<Relationship Id="rId1" Type="{_LINK}/%s" Target="%s"/></Relationships>'
)
_PARTS = {
    "[Content_Types].xml": (
        f'<Types xmlns="{_SCHEMAS}/package/2006/content-types"><Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{XLSX}.main+xml"/>'
        '<Override PartName="/xl/worksheets/sheet1.xml" '
        f'ContentType="{XLSX.removesuffix("sheet")}worksheet+xml"/></Types>'
    ),
    "_rels/.rels": _LINKS % ("officeDocument", "xl/workbook.xml"),
    "xl/workbook.xml": (
        f'<workbook {_MAIN} xmlns:r="{_LINK}"><sheets>'
        '<sheet name="Scored" sheetId="1" r:id="rId1"/></sheets></workbook>'
    ),
    "xl/_rels/workbook.xml.rels": _LINKS % ("worksheet", "worksheets/sheet1.xml"),
}
_SHEET_START = (
    f'<worksheet {_MAIN}><sheetViews><sheetView workbookViewId="0"><pane ySplit="1" '
    'topLeftCell="A2" state="frozen"/></sheetView></sheetViews>'
    '<sheetFormatPr defaultColWidth="15" defaultRowHeight="15"/><sheetData>'
)


class XlsxWriter(Writer):
    def __init__(self, table: Table, explain: bool, out: IO[bytes]) -> None:
        self._table = table
        self._explained_cells = 1 + len(table.task.names) if explain else 0
        features, placements = table.task.features, table.layout.placements.items()
        self._numeric_features = {p.column: f for f, p in placements if not features[f].levels}
        self._archive = zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        for name, xml in _PARTS.items():
            self._archive.writestr(name, xml)
        self._sheet = self._archive.open("xl/worksheets/sheet1.xml", "w")
        self._sheet.write(_SHEET_START.encode())
        self._rows = 0
        self._write_rows(["".join(map(_text, scored_header(table, explain)))])

    def write(self, block: Block, predictions: Predictions) -> None:
        given = zip(*(cells for _, cells in block.chunk.rows), strict=True)
        columns = [self._column(column, cells) for column, cells in enumerate(given)]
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

    def _column(self, column: int, cells: tuple[str, ...]) -> Iterable[str]:
        layout = self._table.layout
        if column in self._numeric_features:
            values = self._table.parser.as_written(self._numeric_features[column], cells).tolist()
            pairs = zip(values, cells, strict=True)
            return (_number(x) if math.isfinite(x) else _text(cell) for x, cell in pairs)
        if column == layout.id_column or is_id(layout.header[column]):
            return map(_text, cells)
        return (
            f"<c><v>{cell}</v></c>" if _NUMBER.fullmatch(cell) else _text(cell) for cell in cells
        )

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
