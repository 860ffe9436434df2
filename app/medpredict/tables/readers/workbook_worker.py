"""The process that turns a workbook into rows of values. It imports little, to start quickly.

It reads one marshalled (workbook, sheet name or None, size limit). It writes messages of (sheet
name, why it is not read, some rows, how their numbers are shown), at least one for each sheet.
If it refuses the file, the last message is the reason alone.

Calamine gives the saved values. The markup of each format is read here, for what those leave out.
"""

import datetime
import io
import marshal
import posixpath
import re
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, product, repeat
from typing import IO, Any
from xml.etree import ElementTree

Position = tuple[int, int]  # the row and the column, from 0

UNREADABLE, TOO_LARGE = 3, 4

_UNKNOWN_FORMULA = "=(formula)"
_MOST_CELLS_SPANNED = 1 << 21
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0#]|[-+/():$ ]')
_ENCRYPTED = 1  # a flag of a zip archive's member
_CELLS_AT_ONCE = 20_000
_MERGED = "(merged with the cell to its left)"


class RefusedWorkbookError(Exception):
    """The file cannot be read, for a reason that the user can be told."""


@dataclass
class Markup:
    """What a sheet's markup says and its saved values do not: formulas, merges and number formats.

    A program that writes formulas cannot calculate them. It saves no value, or a placeholder: 0 or
    empty text. Each format has its own sign that a file came from such a program.
    """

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


def messages(stream: IO[bytes]) -> Iterator[Any]:
    """The messages, for the parent process. It stops at one that is cut short."""
    while size := int.from_bytes(stream.read(8)):
        message = stream.read(size)
        if len(message) < size:
            return
        yield marshal.loads(message)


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


def _send(message: bytes) -> None:
    sys.stdout.buffer.write(len(message).to_bytes(8) + message)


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


def _open_markup(data: bytes, budget: int) -> Callable[[str], Markup]:
    """Check the file and tell its format. The result gives the markup of a sheet by its name."""
    if not data.startswith(b"PK"):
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
        cells: list[Any] = [""] * indent + list(map(_marshallable, values))
        cells += [""] * (right + 1 - left - len(cells))
        shown = {}
        if row in marked:
            for at in range(len(cells)):
                cells[at] = markup.valueless.get((row, at + left), cells[at])
                code = markup.formats.get((row, at + left))
                if code and (digits := str(cells[at]).removesuffix(".0")).isdecimal():
                    shown[at] = _as_shown(digits, code)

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


def _marshallable(cell: Any) -> Any:
    """The cell in a form that can be marshalled. A date or a time is its type and its ISO text."""
    if isinstance(cell, float | str | int):
        return cell
    if isinstance(cell, datetime.timedelta):
        return "timedelta", cell.total_seconds()
    if isinstance(cell, datetime.date | datetime.time):
        return type(cell).__name__, cell.isoformat()
    return cell.value or "#ERROR!"  # such as #DIV/0!, which must not pass for an empty cell


def _password_error() -> RefusedWorkbookError:
    return RefusedWorkbookError("The workbook has a password. Save a copy without one.")


def _digit_format(code: str) -> str | None:
    """The format of positive numbers, if it shows a whole number with leading zeros or text."""
    code = code.partition(";")[0]
    return code if "0" in code and code != "0" and not _FORMAT_PART.sub("", code) else None


def _as_shown(digits: str, code: str) -> str:
    """A whole number in a format such as 00000 or "P-"000. Its digits fill in from the right."""
    parts = _FORMAT_PART.findall(code)
    places = [at for at, part in enumerate(parts) if part in ("0", "#")]
    shown = [part.strip('"') if part[0] == '"' else part[-1] for part in parts]
    for at in reversed(places):
        own, digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
        shown[at] = own or parts[at].strip("#")
    return "".join(shown)


_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f[ />]|mergeCell )")
_ZERO = re.compile(r"-?0(\.0*)?")


class XlsxMarkup:
    """The markup of an .xlsx workbook."""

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
        self._was_calculated = all(map(_xlsx_was_calculated, book.iterfind("{*}calcPr")))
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
                    found.merged.append(_xlsx_corners(element))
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
            at = row, _xlsx_position(address)[1] + after
            if formula is not None:
                # An array formula or a data table is written in its first cell only.
                is_array = formula.get("t") in ("array", "dataTable") and "ref" in formula.attrib
                cells = found.span(*_xlsx_corners(formula)) if is_array else [at]
                text = f"={formula.text}" if formula.text else _UNKNOWN_FORMULA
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
            each.get("numFmtId"): _digit_format(each.get("formatCode", ""))
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        formats = {}
        for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            if code := codes.get(style.get("numFmtId")):
                formats[str(number)] = code
        return formats

    def _xml(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(part))


def _xlsx_was_calculated(settings: ElementTree.Element) -> bool:
    """Whether these calculation settings mean that each formula was calculated before saving."""
    is_put_off = settings.get("fullCalcOnLoad") in ("1", "true")
    is_unfinished = settings.get("calcCompleted") in ("0", "false")
    is_manual = settings.get("calcMode") == "manual"
    is_skipped = is_manual and settings.get("calcOnSave") in ("0", "false")
    return not (is_put_off or is_unfinished or is_skipped)


def _xlsx_corners(element: ElementTree.Element) -> tuple[Position, Position]:
    addresses = element.get("ref", "").split(":")
    return _xlsx_position(addresses[0]), _xlsx_position(addresses[-1])


def _xlsx_position(address: str) -> Position:
    letters = address.rstrip("0123456789")
    column = 0
    for letter in letters:
        column = column * 26 + ord(letter.upper()) - ord("A") + 1
    return int(address[len(letters) :]) - 1, column - 1


_BOF, _EOF, _FILE_PASS, _BOUND_SHEET, _RECALC_ID = 0x809, 0x0A, 0x2F, 0x85, 0x1C1
_FORMAT, _XF, _UNCALCED, _MERGE_CELLS = 0x41E, 0xE0, 0x5E, 0xE5
_FORMULA, _NUMBER, _RK, _MUL_RK = 0x06, 0x203, 0x27E, 0xBD
_EMPTY_TEXT = (3, b"\xff\xff")  # the first byte and the last two of a formula's value


class XlsMarkup:
    """The markup of an .xls workbook, from its records as [MS-XLS] describes them."""

    def __init__(self, data: bytes) -> None:
        import olefile  # slow to import, and only this format needs it

        with olefile.OleFileIO(io.BytesIO(data)) as file:
            if file.exists("EncryptedPackage"):
                raise _password_error()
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
                raise _password_error()
            if kind == _BOUND_SHEET:
                self._starts[_xls_string(body[7:], body[6])] = _xls_integer(body[:4])
            elif kind == _RECALC_ID:
                self._was_calculated = any(body[4:])
            elif kind == _FORMAT:
                codes[_xls_integer(body[:2])] = _digit_format(
                    _xls_string(body[4:], _xls_integer(body[2:4]))
                )
            elif kind == _XF:
                styles.append(_xls_integer(body[2:4]))
        self._formats = {at: code for at, key in enumerate(styles) if (code := codes.get(key))}

    def read(self, sheet: str) -> Markup:
        found, was_calculated = Markup(), self._was_calculated
        for kind, body in self._records(self._starts[sheet]):
            if kind == _UNCALCED:
                was_calculated = False
            elif kind == _MERGE_CELLS:
                for top, bottom, left, right in struct.iter_unpack("<4H", body[2:]):
                    found.merged.append(((top, left), (bottom, right)))
            elif kind == _FORMULA and not was_calculated and _is_xls_placeholder(body[6:14]):
                found.valueless[struct.unpack_from("<2H", body)] = _UNKNOWN_FORMULA
            elif kind in (_FORMULA, _NUMBER, _RK, _MUL_RK) and self._formats:
                row, first = struct.unpack_from("<2H", body)
                offsets = range(4, len(body) - 2, 6) if kind == _MUL_RK else [4]
                for column, offset in enumerate(offsets, first):
                    if code := self._formats.get(_xls_integer(body[offset : offset + 2])):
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


def _is_xls_placeholder(value: bytes) -> bool:
    return not any(value) or (value[0], value[6:]) == _EMPTY_TEXT


def _xls_integer(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _xls_string(data: bytes, length: int) -> str:
    is_wide = data[0] & 1
    return data[1:].decode("utf-16-le" if is_wide else "latin-1", "replace")[:length]


_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"
_CALCULATING_PROGRAM = re.compile(rb"generator>[^<]*(Office|Gnumeric)")
_ERROR_VALUE = re.compile(r"#[A-Z].*|Err:\d+")
_PADDED_OR_LABELLED = re.compile(r"0\d.*|[^\W\d]\D*\d+")


class OdsMarkup:
    """The markup of an OpenDocument spreadsheet."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise _password_error()
        about = archive.read("meta.xml") if "meta.xml" in archive.namelist() else b""
        self._was_calculated = bool(_CALCULATING_PROGRAM.search(about))
        self._sheets: dict[str, Markup] = {}
        found, row = Markup(), 0
        with archive.open("content.xml") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == f"{_TABLE}table-row":
                    rows = _ods_count(element, "rows-repeated")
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
            column += _ods_count(cell, "columns-repeated")
            self._read_cell(cell, first, (bottom, column - 1), found)

    def _read_cell(
        self, cell: ElementTree.Element, first: Position, last: Position, found: Markup
    ) -> None:
        """One element stands for all the equal cells from `first` to `last`."""
        if (corner := _ods_corner(cell, first, "")) != first:
            found.merged.append((first, corner))
        if f"{_TABLE}formula" in cell.attrib:
            # An array formula is written in its first cell only.
            corner = max(last, _ods_corner(cell, first, "matrix-"))
            found.valueless.update(dict.fromkeys(found.span(first, corner), _UNKNOWN_FORMULA))

        paragraph = cell.find(_PARAGRAPH)
        text = "" if paragraph is None else "".join(paragraph.itertext())
        number = cell.get(f"{_OFFICE}value")
        if _ERROR_VALUE.fullmatch(text):  # some programs save an error with the value 0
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


def _ods_count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _ods_corner(cell: ElementTree.Element, first: Position, kind: str) -> Position:
    rows, columns = (
        _ods_count(cell, f"{kind}rows-spanned"),
        _ods_count(cell, f"{kind}columns-spanned"),
    )
    return first[0] + rows - 1, first[1] + columns - 1


if __name__ == "__main__":
    try:
        status = _unpack()
    except BaseException as error:  # a panic in the parser is not an Exception
        status = (
            TOO_LARGE if isinstance(error, MemoryError) or "limit" in str(error) else UNREADABLE
        )
    sys.exit(status)
