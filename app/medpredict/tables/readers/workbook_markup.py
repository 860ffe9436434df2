"""What a sheet's markup says and its saved values do not: formulas, merges and number formats.

A program that writes formulas cannot calculate them. It saves no value, or a placeholder: 0 or
empty text. Each format has its own sign that a file came from such a program.

The markup of an .xlsx workbook.

The markup of an .xls workbook, from its records as [MS-XLS] describes them.

The markup of an OpenDocument spreadsheet.
"""

import io
import posixpath
import re
import struct
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from xml.etree import ElementTree

import olefile

Position = tuple[int, int]  # the row and the column, from 0

UNKNOWN_FORMULA = "=(formula)"

_MOST_CELLS_SPANNED = 1 << 21
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0#]|[-+/():$ ]')

_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f[ />]|mergeCell )")
_ZERO = re.compile(r"-?0(\.0*)?")

_BOF, _EOF, _FILE_PASS, _BOUND_SHEET, _RECALC_ID = 0x809, 0x0A, 0x2F, 0x85, 0x1C1
_FORMAT, _XF, _UNCALCED, _MERGE_CELLS = 0x41E, 0xE0, 0x5E, 0xE5
_FORMULA, _NUMBER, _RK, _MUL_RK = 0x06, 0x203, 0x27E, 0xBD
_EMPTY_TEXT = (3, b"\xff\xff")  # the first byte and the last two of a formula's value

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"

_CALCULATING_PROGRAM = re.compile(rb"generator>[^<]*(Office|Gnumeric)")
_ERROR = re.compile(r"#[A-Z].*|Err:\d+")
_PADDED_OR_LABELLED = re.compile(r"0\d.*|[^\W\d]\D*\d+")


class RefusedWorkbookError(Exception):
    """The file cannot be read, for a reason that the user can be told."""


@dataclass
class Markup:
    valueless: dict[Position, str] = field(default_factory=dict)  # each one's formula or error
    formats: dict[Position, str] = field(default_factory=dict)  # those that pad or label digits
    merged: list[tuple[Position, Position]] = field(default_factory=list)  # first and last cell
    _spanned: int = 0

    def span(self, first: Position, last: Position) -> Iterator[Position]:
        """The cells of a range. A few bytes can name billions, so their total is limited."""
        rows, columns = range(first[0], last[0] + 1), range(first[1], last[1] + 1)
        self._spanned += len(rows) * len(columns)
        if self._spanned > _MOST_CELLS_SPANNED:
            raise MemoryError
        return product(rows, columns)


def has_password() -> RefusedWorkbookError:
    return RefusedWorkbookError("The workbook has a password. Save a copy without one.")


def digit_format(code: str) -> str | None:
    """The format of positive numbers, if it shows a whole number with leading zeros or text."""
    code = code.partition(";")[0]
    return code if "0" in code and code != "0" and not _FORMAT_PART.sub("", code) else None


def as_shown(digits: str, code: str) -> str:
    """A whole number in a format such as 00000 or "P-"000. Its digits fill in from the right."""
    parts = _FORMAT_PART.findall(code)
    places = [at for at, part in enumerate(parts) if part in ("0", "#")]
    shown = [part.strip('"') if part[0] == '"' else part[-1] for part in parts]
    for at in reversed(places):
        own, digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
        shown[at] = own or parts[at].strip("#")
    return "".join(shown)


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


class XlsMarkup:
    def __init__(self, data: bytes) -> None:
        with olefile.OleFileIO(io.BytesIO(data)) as file:
            if file.exists("EncryptedPackage"):
                raise has_password()
            if not file.exists("Workbook"):
                raise RefusedWorkbookError(
                    "The file is an Office document, but not a workbook of Excel 97 or later. "
                    "Save the table as .xlsx or CSV."
                )
            self._stream: bytes = file.openstream("Workbook").read()
        self._starts: dict[str, int] = {}
        self._was_calculated = False  # a program that calculates records its own version
        codes, styles = {}, []
        for kind, body in self._records(0):
            if kind == _FILE_PASS:
                raise has_password()
            if kind == _BOUND_SHEET:
                self._starts[_string(body[7:], body[6])] = _integer(body[:4])
            elif kind == _RECALC_ID:
                self._was_calculated = any(body[4:])
            elif kind == _FORMAT:
                codes[_integer(body[:2])] = digit_format(_string(body[4:], _integer(body[2:4])))
            elif kind == _XF:
                styles.append(_integer(body[2:4]))
        self._formats = {at: code for at, key in enumerate(styles) if (code := codes.get(key))}

    def read(self, sheet: str) -> Markup:
        found, was_calculated = Markup(), self._was_calculated
        for kind, body in self._records(self._starts[sheet]):
            if kind == _UNCALCED:
                was_calculated = False
            elif kind == _MERGE_CELLS:
                for top, bottom, left, right in struct.iter_unpack("<4H", body[2:]):
                    found.merged.append(((top, left), (bottom, right)))
            elif kind == _FORMULA and not was_calculated and _is_placeholder(body[6:14]):
                found.valueless[struct.unpack_from("<2H", body)] = UNKNOWN_FORMULA
            elif kind in (_FORMULA, _NUMBER, _RK, _MUL_RK) and self._formats:
                row, first = struct.unpack_from("<2H", body)
                offsets = range(4, len(body) - 2, 6) if kind == _MUL_RK else [4]
                for column, offset in enumerate(offsets, first):
                    if code := self._formats.get(_integer(body[offset : offset + 2])):
                        found.formats[row, column] = code
        return found

    def _records(self, at: int) -> Iterator[tuple[int, bytes]]:
        """The records of the part that starts here. A part that is cut short raises an error."""
        depth = 0  # a chart is a part within its sheet
        while True:
            kind, size = struct.unpack_from("<2H", self._stream, at)
            depth += (kind == _BOF) - (kind == _EOF)
            if depth <= 0:
                return
            yield kind, self._stream[at + 4 : at + 4 + size]
            at += 4 + size


def _is_placeholder(value: bytes) -> bool:
    return not any(value) or (value[0], value[6:]) == _EMPTY_TEXT


def _integer(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _string(data: bytes, length: int) -> str:
    is_wide = data[0] & 1
    return data[1:].decode("utf-16-le" if is_wide else "latin-1", "replace")[:length]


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
