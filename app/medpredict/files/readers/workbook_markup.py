"""What a sheet's XML says and its saved values do not: formulas, merges and number formats."""

import posixpath
import re
import zipfile
from dataclasses import dataclass, field
from xml.etree import ElementTree

Position = tuple[int, int]  # the row and the column, from 0

_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f[ />]|mergeCell )")
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0#]|[-+/():$ ]')


@dataclass
class Markup:
    uncalculated: dict[Position, str] = field(default_factory=dict)  # each one's formula
    formats: dict[Position, str] = field(
        default_factory=dict
    )  # only those that pad or label digits
    merged: list[tuple[Position, Position]] = field(default_factory=list)  # first and last cell


class MarkupReader:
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
        # A program that writes formulas cannot calculate them. It saves no value, or it saves 0 and
        # asks for a calculation on opening.
        asks = (part.get("fullCalcOnLoad") for part in book.iterfind("{*}calcPr"))
        self._zero_is_no_value = any(value in ("1", "true") for value in asks)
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
                    corners = element.get("ref", "").split(":")
                    found.merged.append((_position(corners[0]), _position(corners[-1])))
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
            if formula is None and code is None:
                continue
            at = row, _position(address)[1] + after
            value = cell.findtext(f"{space}v")
            is_empty_text = value == "" and cell.get("t") == "str" and not self._zero_is_no_value
            has_no_value = not (value or is_empty_text) or (value == "0" and self._zero_is_no_value)
            if formula is not None and has_no_value:
                found.uncalculated[at] = f"={formula.text or '(formula)'}"
            elif code:
                found.formats[at] = code

    def _digit_formats(self) -> dict[str, str]:
        """The format of each style that shows a whole number with leading zeros or with text."""
        styles = self._xml("xl/styles.xml")
        codes = {
            each.get("numFmtId"): each.get("formatCode", "").partition(";")[0]
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        formats = {}
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            code = codes.get(style.get("numFmtId"), "")
            if "0" in code and code != "0" and not _FORMAT_PART.sub("", code):
                formats[str(number)] = code
        return formats

    def _xml(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(part))


def as_shown(digits: str, code: str) -> str:
    """A whole number in a format such as 00000 or "P-"000. Its digits fill in from the right."""
    parts = _FORMAT_PART.findall(code)
    places = [at for at, part in enumerate(parts) if part in ("0", "#")]
    shown = [part.strip('"') if part[0] == '"' else part[-1] for part in parts]
    for at in reversed(places):
        own, digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
        shown[at] = own or parts[at].strip("#")
    return "".join(shown)


def _position(address: str) -> Position:
    letters = address.rstrip("0123456789")
    column = 0
    for letter in letters:
        column = column * 26 + ord(letter.upper()) - ord("A") + 1
    return int(address[len(letters) :]) - 1, column - 1
