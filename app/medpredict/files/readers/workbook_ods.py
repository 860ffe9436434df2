"""The markup of an OpenDocument spreadsheet."""

import re
import zipfile
from xml.etree import ElementTree

from medpredict.files.readers.workbook_markup import UNKNOWN_FORMULA, Markup, Position, has_password

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"

_CALCULATING_PROGRAM = re.compile(rb"generator>[^<]*(Office|Gnumeric)")
_ERROR = re.compile(r"#[A-Z].*|Err:\d+")
_PADDED_OR_LABELLED = re.compile(r"0\d.*|[^\W\d]\D*\d+")


class OdsMarkup:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise has_password()
        about = archive.read("meta.xml") if "meta.xml" in archive.namelist() else b""
        self._was_calculated = bool(_CALCULATING_PROGRAM.search(about))
        self._sheets: dict[str, Markup] = {}
        found, row = Markup(), 0
        with archive.open("content.xml") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == f"{_TABLE}table-row":
                    rows = _count(element, "rows-repeated")
                    self._read_row(element, row, row + rows - 1, found)
                    row += rows
                    element.clear()
                elif element.tag == f"{_TABLE}table":
                    self._sheets[element.get(f"{_TABLE}name", "")] = found
                    found, row = Markup(), 0

    def read(self, sheet: str) -> Markup:
        return self._sheets[sheet]

    def _read_row(self, element: ElementTree.Element, top: int, bottom: int, found: Markup) -> None:
        column = 0
        for cell in element:
            first = top, column
            column += _count(cell, "columns-repeated")
            self._read_cell(cell, first, (bottom, column - 1), found)

    def _read_cell(
        self, cell: ElementTree.Element, first: Position, last: Position, found: Markup
    ) -> None:
        """One element stands for all the equal cells from `first` to `last`."""
        if (corner := _corner(cell, first, "")) != first:
            found.merged.append((first, corner))
        if f"{_TABLE}formula" in cell.attrib:
            # An array formula is written in its first cell only.
            corner = max(last, _corner(cell, first, "matrix-"))
            found.valueless.update(dict.fromkeys(found.span(first, corner), UNKNOWN_FORMULA))

        paragraph = cell.find(_PARAGRAPH)
        text = "" if paragraph is None else "".join(paragraph.itertext())
        number = cell.get(f"{_OFFICE}value")
        if _ERROR.fullmatch(text):  # some programs save an error with the value 0
            found.valueless.update(dict.fromkeys(found.span(first, last), text))
        elif first in found.valueless and self._has_value(cell, text):
            for at in found.span(first, last):
                found.valueless.pop(at, None)
        if number and _PADDED_OR_LABELLED.fullmatch(text):
            code = "".join("0" if each.isdecimal() else f"\\{each}" for each in text)
            found.formats.update(dict.fromkeys(found.span(first, last), code))

    def _has_value(self, cell: ElementTree.Element, text: str) -> bool:
        if self._was_calculated:
            return f"{_OFFICE}value-type" in cell.attrib or cell.find(_PARAGRAPH) is not None
        if number := cell.get(f"{_OFFICE}value"):
            return float(number) != 0
        return bool(text) and cell.get(f"{_OFFICE}value-type") not in (None, "float")


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _corner(cell: ElementTree.Element, first: Position, kind: str) -> Position:
    rows, columns = _count(cell, f"{kind}rows-spanned"), _count(cell, f"{kind}columns-spanned")
    return first[0] + rows - 1, first[1] + columns - 1
