"""The markup of an .xlsx workbook."""

import posixpath
import re
import zipfile
from xml.etree import ElementTree

from medpredict.files.readers.workbook_markup import UNKNOWN_FORMULA, Markup, Position, digit_format

_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f[ />]|mergeCell )")
_ZERO = re.compile(r"-?0(\.0*)?")


class XlsxMarkup:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        book = self._xml("xl/workbook.xml")
        targets = {
            r.get("Id"): r.get("Target", "") for r in self._xml("xl/_rels/workbook.xml.rels")
        }
        self._parts = {}
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            [link] = [value for key, value in sheet.items() if key.endswith("}id")]
            self._parts[sheet.get("name")] = posixpath.join("/xl", targets[link]).lstrip("/")
        self._was_calculated = all(map(_saves_results, book.iterfind("{*}calcPr")))
        self._formats = self._digit_formats() if "xl/styles.xml" in archive.namelist() else {}

    def read(self, sheet: str) -> Markup:
        found, part = Markup(), self._parts[sheet]
        if not self._formats and not _FORMULA_OR_MERGE.search(self._archive.read(part)):
            return found
        row = -1
        with self._archive.open(part) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    row = int(element.get("r", row + 2)) - 1
                    self._read_row(element, row, found)
                    element.clear()
                elif element.tag.endswith("}mergeCell"):
                    found.merged.append(_corners(element))
        return found

    def _read_row(self, element: ElementTree.Element, row: int, found: Markup) -> None:
        space = element.tag.removesuffix("row")
        address, after = "A1", -1  # a cell without an address follows the one before it
        for cell in element:
            if "r" in cell.attrib:
                address, after = cell.attrib["r"], 0
            else:
                after += 1
            formula, code = cell.find(f"{space}f"), self._formats.get(cell.get("s", ""))
            if formula is None and code is None and not found.valueless:
                continue
            at = row, _position(address)[1] + after
            if formula is not None:
                # An array formula or a data table is written in its first cell only.
                is_array = formula.get("t") in ("array", "dataTable") and "ref" in formula.attrib
                cells = found.span(*_corners(formula)) if is_array else [at]
                text = f"={formula.text}" if formula.text else UNKNOWN_FORMULA
                found.valueless.update(dict.fromkeys(cells, text))
            if at in found.valueless and self._has_value(cell, space):
                del found.valueless[at]
            if code:
                found.formats[at] = code

    def _has_value(self, cell: ElementTree.Element, space: str) -> bool:
        value, kind = cell.findtext(f"{space}v"), cell.get("t")
        if not value:
            return value == "" and kind == "str" and self._was_calculated
        return self._was_calculated or kind == "s" or not _ZERO.fullmatch(value)

    def _digit_formats(self) -> dict[str, str]:
        """The format of each style that shows a whole number with leading zeros or with text."""
        styles = self._xml("xl/styles.xml")
        codes = {
            each.get("numFmtId"): digit_format(each.get("formatCode", ""))
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        formats = {}
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            if code := codes.get(style.get("numFmtId")):
                formats[str(number)] = code
        return formats

    def _xml(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(part))


def _saves_results(settings: ElementTree.Element) -> bool:
    """Whether these calculation settings mean that each formula was calculated before saving."""
    is_put_off = settings.get("fullCalcOnLoad") in ("1", "true")
    is_unfinished = settings.get("calcCompleted") in ("0", "false")
    is_manual = settings.get("calcMode") == "manual"
    is_skipped = is_manual and settings.get("calcOnSave") in ("0", "false")
    return not (is_put_off or is_unfinished or is_skipped)


def _corners(element: ElementTree.Element) -> tuple[Position, Position]:
    addresses = element.get("ref", "").split(":")
    return _position(addresses[0]), _position(addresses[-1])


def _position(address: str) -> Position:
    letters = address.rstrip("0123456789")
    column = 0
    for letter in letters:
        column = column * 26 + ord(letter.upper()) - ord("A") + 1
    return int(address[len(letters) :]) - 1, column - 1
