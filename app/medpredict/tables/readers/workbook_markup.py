"""What a workbook's saved values leave out: formulas, merges, number formats and hidden rows.

Formulas matter because a program that writes one may be unable to calculate it. It then saves no
value, or a placeholder: 0 or empty text. That would pass for a measurement or a missing value, so
the cell is replaced by its formula, which fails the row. Each of .xlsx, .xls and .ods has its own
sign that a workbook was calculated.
"""

import io
import posixpath
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import product
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring, iterparse

from medpredict.errors import InputError

Position = tuple[int, int]  # the row and the column, from 0

# The number formats that matter are these two, and codes that pad or prefix digits, such as 000.
PERCENT, _DATE = "%", "date"
_BUILT_IN_FORMATS = {9: PERCENT, 10: PERCENT} | dict.fromkeys((14, 15, 16, 17, 22), _DATE)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')  # text, padding or a colour in a format's code
_ID_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0#]|[-+/():$ ]')  # text, or a place for a digit

_UNKNOWN_FORMULA = "=(formula)"
_HAS_PASSWORD = "The workbook has a password. Save a copy without one."
_MOST_CELLS_SPANNED = 1 << 21
_YEAR_ONE = -693_593  # in days from a workbook's day zero
_ENCRYPTED = 1  # a flag of a zip archive's member


class Area(NamedTuple):
    """A rectangle of cells: its first and last row and column, from 0."""

    top: int
    left: int
    bottom: int
    right: int


class Markup:
    """What was found in one sheet."""

    def __init__(self, is_from_1904: bool = False) -> None:
        self.replaced: dict[Position, Any] = {}  # the true value, where Calamine's would mislead
        self.formats: dict[int, dict[int, str]] = {}  # by row and column
        self.merged: set[Area] = set()
        self.hidden_rows: set[int] = set()  # numbered from 1
        self._day_zero = datetime(1904, 1, 1) if is_from_1904 else datetime(1899, 12, 30)
        self._spanned = 0

    def add_format(self, row: int, column: int, code: str, number: float = 1) -> None:
        if code != _DATE:
            self.formats.setdefault(row, {})[column] = code
        elif _YEAR_ONE < number < 1:  # Of so early a date, Calamine gives only the time of day.
            moment = self._day_zero + timedelta(milliseconds=round(number * 86_400_000))
            self.replaced.setdefault((row, column), moment if number % 1 else moment.date())

    def replace(self, area: Area, value: object) -> None:
        self.replaced |= dict.fromkeys(self.cells(area), value)

    def cells(self, area: Area) -> Iterator[Position]:
        """A few bytes of markup can name billions of cells, so their total is limited."""
        rows, columns = range(area.top, area.bottom + 1), range(area.left, area.right + 1)
        self._spanned += len(rows) * len(columns)
        if self._spanned > _MOST_CELLS_SPANNED:
            raise MemoryError
        return product(rows, columns)


def open_markup(data: bytes, budget: int) -> Callable[[str], Markup]:
    """Check that the file is a workbook. The result gives the markup of a sheet by its name."""
    if not data.startswith(b"PK"):
        return _Xls(data).read

    archive = zipfile.ZipFile(io.BytesIO(data))
    parts = {_part_name(name): name for name in archive.namelist()}
    for folder, kind in (("word/", "a Word document"), ("ppt/", "a PowerPoint presentation")):
        if any(name.startswith(folder) for name in parts):
            raise _not_a_workbook(kind)
    if parts.keys().isdisjoint({"xl/workbook.xml", "_rels/.rels", "content.xml"}):
        raise InputError("The file is a zip archive. Unpack it first.")
    if sum(member.file_size for member in archive.infolist()) > budget:
        raise MemoryError
    if any(member.flag_bits & _ENCRYPTED for member in archive.infolist()):
        raise InputError(_HAS_PASSWORD)
    if archive.testzip():  # This also shows that no part is larger than it claims.
        raise zipfile.BadZipFile
    if "content.xml" in parts:
        return _read_ods(archive).__getitem__
    return _Xlsx(archive, parts).read


def _part_name(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/")).lstrip("/").lower()


def _not_a_workbook(kind: str) -> InputError:
    return InputError(f"The file is {kind}. Save the rows as CSV or as .xlsx.")


def _formats_by_style(format_ids: list[int], own_codes: dict[int, str]) -> dict[int, str]:
    """A cell names a style, which names a number format. Formats that do not matter are omitted."""
    formats = _BUILT_IN_FORMATS | {id: _classify(code) for id, code in own_codes.items()}
    return {style: formats[id] for style, id in enumerate(format_ids) if formats.get(id)}


def _classify(code: str) -> str:
    """`PERCENT`, `_DATE`, the code itself if it pads or prefixes digits, or else nothing."""
    code = code.partition(";")[0]  # the part for positive numbers
    symbols = _LITERAL.sub("", code).lower()
    if "%" in symbols:
        return PERCENT
    if "d" in symbols or "y" in symbols:
        return _DATE
    is_padded_or_prefixed = "00" in code or (code.endswith("0") and code != "0")
    has_other_symbols = _ID_FORMAT_PART.sub("", code)
    return code if is_padded_or_prefixed and not has_other_symbols else ""


def as_shown(digits: str, code: str) -> str:
    """A whole number in a format such as 00000 or "P-"000. Its digits fill in from the right."""
    parts = _ID_FORMAT_PART.findall(code)
    shown = [part[1:-1] if part[0] == '"' else part[-1] for part in parts]  # no quotes or escapes
    places = [at for at, part in enumerate(parts) if part in ("0", "#")]
    for at in reversed(places):
        count = len(digits) if at == places[0] else 1
        shown[at] = digits[-count:] or parts[at].strip("#")  # Only a 0 pads.
        digits = digits[:-count]
    return "".join(shown)


_TRUE, _FALSE = ("1", "true"), ("0", "false")
_ZERO = re.compile(r"-?0(\.0*)?")


class _Xlsx:
    """The markup of an .xlsx workbook, which is a zip archive of XML parts (ECMA-376)."""

    def __init__(self, archive: zipfile.ZipFile, parts: dict[str, str]) -> None:
        self._archive, self._parts = archive, parts
        main = "xl/workbook.xml"
        for link in self._optional_xml("_rels/.rels"):
            if link.get("Type", "").endswith("/officeDocument"):
                main = _part_name(link.get("Target", ""))
        if main.endswith(".bin"):
            raise InputError("An .xlsb workbook is not read here. Save it as .xlsx.")
        book = fromstring(self._read(main))
        if not book.tag.endswith("workbook"):
            raise _not_a_workbook("an Office document, but not a workbook")

        folder, name = posixpath.split(main)
        links = fromstring(self._read(f"{folder}/_rels/{name}.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        self._sheet_paths = {}
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            [link_id] = [value for key, value in sheet.items() if key.endswith("}id")]
            self._sheet_paths[sheet.get("name")] = posixpath.join(folder, targets.get(link_id, ""))

        self._was_calculated = all(map(_xlsx_was_calculated, book.iterfind("{*}calcPr")))
        self._is_from_1904 = any(x.get("date1904") in _TRUE for x in book.iterfind("{*}workbookPr"))
        self._formats = _xlsx_formats(self._optional_xml(f"{folder}/styles.xml"))

    def read(self, sheet: str) -> Markup:
        markup = Markup(self._is_from_1904)
        xml = self._read(self._sheet_paths[sheet])
        if not self._may_have_markup(xml):
            return markup
        row = -1
        for _, element in iterparse(io.BytesIO(xml)):
            if element.tag.endswith("}row"):
                row = int(element.get("r", row + 2)) - 1  # A row with no number follows the last.
                self._read_row(element, row, markup)
                if element.get("hidden") in _TRUE:
                    markup.hidden_rows.add(row + 1)
                element.clear()
            elif element.tag.endswith("}mergeCell"):
                markup.merged.add(_xlsx_area(element))
                element.clear()
        return markup

    def _may_have_markup(self, xml: bytes) -> bool:
        """Most sheets have none, and searching one is far quicker than parsing it."""
        dates = "|".join(style for style, code in self._formats.items() if code == _DATE)
        others = "|".join(style for style, code in self._formats.items() if code != _DATE)
        patterns = [
            r"<(?:\w+:)?(?:f[ />]|mergeCell )",  # a formula or a merge
            ' hidden="[1t]',
            # A percentage or an id, or a date whose number is below 1.
            rf' s="(?:(?:{others})"|(?:{dates})"[^>]*>\s*<(?:\w+:)?v>[-0])',
        ]
        return any(re.search(pattern.encode(), xml) for pattern in patterns)

    def _read_row(self, element: Element, row: int, markup: Markup) -> None:
        namespace = element.tag.removesuffix("row")
        address, steps = "A1", -1  # A cell with no address is some steps after the last with one.
        for cell in element:
            steps += 1
            if "r" in cell.attrib:
                address, steps = cell.attrib["r"], 0
            formula = cell.find(f"{namespace}f")
            code = self._formats.get(cell.get("s", ""))
            if formula is None and code is None and not markup.replaced:
                continue
            column = _xlsx_position(address)[1] + steps
            value, kind = cell.findtext(f"{namespace}v"), cell.get("t", "n")

            # Each cell of a formula is replaced, and restored once it proves to have a result.
            if formula is not None:
                text = f"={formula.text}" if formula.text else _UNKNOWN_FORMULA
                if formula.get("t") in ("array", "dataTable") and "ref" in formula.attrib:
                    markup.replace(_xlsx_area(formula), text)  # Only its first cell has it.
                else:
                    markup.replaced[row, column] = text
            if (row, column) in markup.replaced and self._is_result(value, kind):
                del markup.replaced[row, column]
            if code and value and kind == "n":
                markup.add_format(row, column, code, float(value))

    def _is_result(self, value: str | None, kind: str) -> bool:
        """Whether a formula's saved value is more than a placeholder."""
        if not value:
            return value == "" and kind == "str" and self._was_calculated
        is_text_index = kind == "s"
        return self._was_calculated or is_text_index or not _ZERO.fullmatch(value)

    def _read(self, path: str) -> bytes:
        return self._archive.read(self._parts[_part_name(path)])

    def _optional_xml(self, path: str) -> Element:
        return fromstring(self._read(path)) if _part_name(path) in self._parts else Element("")


def _xlsx_formats(styles: Element) -> dict[str, str]:
    own_codes = {
        int(each.get("numFmtId", 0)): each.get("formatCode", "")
        for each in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    format_ids = [int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(style): code for style, code in _formats_by_style(format_ids, own_codes).items()}


def _xlsx_was_calculated(settings: Element) -> bool:
    """Whether these calculation settings mean that each formula was calculated before saving."""
    is_deferred = settings.get("fullCalcOnLoad") in _TRUE
    is_unfinished = settings.get("calcCompleted") in _FALSE
    is_skipped = settings.get("calcMode") == "manual" and settings.get("calcOnSave") in _FALSE
    return not (is_deferred or is_unfinished or is_skipped)


def _xlsx_area(element: Element) -> Area:
    addresses = element.get("ref", "").split(":")  # such as B2:C5, or B2 alone
    return Area(*_xlsx_position(addresses[0]), *_xlsx_position(addresses[-1]))


def _xlsx_position(address: str) -> Position:
    letters = address.rstrip("0123456789")
    column = 0
    for letter in letters.upper():
        column = column * 26 + ord(letter) - ord("A") + 1
    return int(address.removeprefix(letters)) - 1, column - 1


# The types of an .xls file's records, by their names in Microsoft's specification, [MS-XLS].
_BOF, _EOF = 0x809, 0x0A  # the start and the end of a substream
_FILE_PASS = 0x2F  # a password
_BOUND_SHEET = 0x85  # a sheet's offset and name
_RECALC_ID = 0x1C1  # the version of the program that last calculated the workbook
_DATE_1904 = 0x22
_FORMAT, _XF = 0x41E, 0xE0  # a number format, and a style
_UNCALCED = 0x5E  # The sheet was saved without calculating.
_MERGE_CELLS = 0xE5
_ROW = 0x208
_FORMULA, _NUMBER, _RK, _MUL_RK = 0x06, 0x203, 0x27E, 0xBD  # cells; the last holds several

_HIDDEN = 0x20  # a flag of a row
_CALCULATE_ON_LOAD = 0x02  # a flag of a formula
_XLS_PLACEHOLDER = re.compile(rb"\0*|\x03.{5}\xff\xff", re.DOTALL)  # the result 0, or empty text


class _Xls:
    """The markup of an .xls workbook, which is a stream of binary records."""

    def __init__(self, data: bytes) -> None:
        import olefile  # slow to import, and only this format needs it

        with olefile.OleFileIO(io.BytesIO(data)) as file:
            if file.exists("EncryptedPackage"):
                raise InputError(_HAS_PASSWORD)
            if file.exists("WordDocument"):
                raise _not_a_workbook("a Word document")
            if not file.exists("Workbook"):
                raise _not_a_workbook("an Office document, but not a workbook of Excel 97 or later")
            self._stream: bytes = file.openstream("Workbook").read()

        self._sheet_offsets: dict[str, int] = {}
        self._was_calculated = self._is_from_1904 = False
        format_ids: list[int] = []
        own_codes = {}
        for kind, body in self._records(0):
            if kind == _FILE_PASS:
                raise InputError(_HAS_PASSWORD)
            if kind == _BOUND_SHEET:
                offset, length = struct.unpack_from("<I2xB", body)
                self._sheet_offsets[_xls_string(body[7:], length)] = offset
            elif kind == _RECALC_ID:
                self._was_calculated = any(body[4:])
            elif kind == _DATE_1904:
                self._is_from_1904 = any(body)
            elif kind == _FORMAT:
                id, length = struct.unpack_from("<2H", body)
                own_codes[id] = _xls_string(body[4:], length)
            elif kind == _XF:
                format_ids += struct.unpack_from("<2xH", body)
        self._formats = _formats_by_style(format_ids, own_codes)

    def read(self, sheet: str) -> Markup:
        markup = Markup(self._is_from_1904)
        is_stale = has_results = False
        placeholders = []
        for kind, body in self._records(self._sheet_offsets[sheet]):
            if kind == _UNCALCED:
                is_stale = True
            elif kind == _ROW and body[12] & _HIDDEN:
                [row] = struct.unpack_from("<H", body)
                markup.hidden_rows.add(row + 1)
            elif kind == _MERGE_CELLS:
                for top, bottom, left, right in struct.iter_unpack("<4H", body[2:]):
                    markup.merged.add(Area(top, left, bottom, right))
            elif kind in (_FORMULA, _NUMBER, _RK, _MUL_RK):
                row, first = struct.unpack_from("<2H", body)
                offsets = range(4, len(body) - 2, 6) if kind == _MUL_RK else [4]
                for column, offset in enumerate(offsets, first):
                    [style] = struct.unpack_from("<H", body, offset)
                    if code := self._formats.get(style):
                        markup.add_format(row, column, code, _xls_number(kind, body, offset + 2))
                if kind == _FORMULA and _XLS_PLACEHOLDER.fullmatch(body[6:14]):
                    placeholders.append((row, first, body[14] & _CALCULATE_ON_LOAD))
                elif kind == _FORMULA:
                    has_results = True

        for row, column, is_deferred in placeholders:
            # Excel 97 records no version. The results of other formulas show that it calculated.
            was_calculated = self._was_calculated or (has_results and not is_deferred)
            if is_stale or not was_calculated:
                markup.replaced[row, column] = _UNKNOWN_FORMULA
        return markup

    def _records(self, at: int) -> Iterator[tuple[int, bytes]]:
        """The type and the body of each record of a substream. If it is cut short, this raises."""
        depth = 0  # A chart is a substream within that of its sheet.
        while True:
            kind, size = struct.unpack_from("<2H", self._stream, at)
            depth += (kind == _BOF) - (kind == _EOF)
            if depth <= 0:
                return
            yield kind, self._stream[at + 4 : at + 4 + size]
            at += 4 + size


def _xls_number(kind: int, body: bytes, at: int) -> float:
    if kind in (_FORMULA, _NUMBER):
        return float(*struct.unpack_from("<d", body, at))
    # An RK number has 30 bits: an integer, or the top of a double. Two more bits are its flags.
    [bits] = struct.unpack_from("<i", body, at)
    is_integer, is_in_hundredths = bits & 2, bits & 1
    [double] = struct.unpack("<d", struct.pack("<2i", 0, bits & ~3))
    number = float(bits >> 2 if is_integer else double)
    return number / 100 if is_in_hundredths else number


def _xls_string(data: bytes, length: int) -> str:
    is_wide = data[0] & 1
    return data[1:].decode("utf-16-le" if is_wide else "latin-1", "replace")[:length]


_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"
_CALCULATING_PROGRAM = re.compile(rb"generator>[^<]*(Office|Gnumeric)")
_ERROR_VALUE = re.compile(r"#[A-Z].*|Err:\d+")
_ODS_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M([\d.]+)S")
_PADDED_OR_PREFIXED = re.compile(r"0\d.*|[^\W\d]\D*\d+")
_MOST_ODS_CELLS = 100_000_000  # Past this, Calamine says only that it cannot tell the format.


def _read_ods(archive: zipfile.ZipFile) -> dict[str, Markup]:
    """The markup of each sheet of an OpenDocument spreadsheet, by the sheet's name.

    One element stands for a run of equal rows, or of equal cells.
    """
    if b"encryption-data" in archive.read("META-INF/manifest.xml"):
        raise InputError(_HAS_PASSWORD)
    metadata = archive.read("meta.xml") if "meta.xml" in archive.namelist() else b""
    was_calculated = bool(_CALCULATING_PROGRAM.search(metadata))

    sheets = {}
    markup, row, width = Markup(), 0, 0
    for _, element in iterparse(archive.open("content.xml")):
        if element.tag == f"{_TABLE}table-row":
            next_row = row + _ods_count(element, "rows-repeated")
            column = 0
            for cell in element:
                next_column = column + _ods_count(cell, "columns-repeated")
                if f"{_OFFICE}value-type" in cell.attrib:
                    width = max(width, next_column)
                    if width * next_row > _MOST_ODS_CELLS:
                        raise MemoryError
                area = Area(row, column, next_row - 1, next_column - 1)
                _read_ods_cell(cell, area, markup, was_calculated)
                column = next_column
            is_hidden = element.get(f"{_TABLE}visibility", "visible") != "visible"
            if is_hidden and any(element.itertext()):
                markup.hidden_rows.update(range(row + 1, next_row + 1))
            row = next_row
            element.clear()
        elif element.tag == f"{_TABLE}table":
            sheets[element.get(f"{_TABLE}name", "")] = markup
            markup, row, width = Markup(), 0, 0
    return sheets


def _read_ods_cell(cell: Element, area: Area, markup: Markup, was_calculated: bool) -> None:
    first = area.top, area.left
    if (last := _ods_last_spanned(cell, first, "")) != first:
        markup.merged.add(Area(*first, *last))

    # Each cell of a formula is replaced, and restored once it proves to have a result.
    if f"{_TABLE}formula" in cell.attrib:
        last_of_array = _ods_last_spanned(cell, first, "matrix-")  # Only its first cell has it.
        last = max(last_of_array, (area.bottom, area.right))
        markup.replace(Area(*first, *last), _UNKNOWN_FORMULA)
    paragraph = cell.find(_PARAGRAPH)
    text = "" if paragraph is None else "".join(paragraph.itertext())
    if _ERROR_VALUE.fullmatch(text):  # Some programs save an error with the value 0.
        markup.replace(area, text)
    elif first in markup.replaced and _has_ods_result(cell, text, was_calculated):
        for position in markup.cells(area):
            markup.replaced.pop(position, None)

    if found := _ODS_DURATION.fullmatch(cell.get(f"{_OFFICE}time-value", "")):
        minus, hours, minutes, seconds = found.groups()
        if minus or int(hours) >= 24:  # It is no time of day, so Calamine would give it as text.
            duration = timedelta(hours=int(hours), minutes=int(minutes), seconds=float(seconds))
            markup.replace(area, -duration if minus else duration)

    if code := _ods_format(cell, text):
        for row, column in markup.cells(area):
            markup.add_format(row, column, code)


def _has_ods_result(cell: Element, text: str, was_calculated: bool) -> bool:
    """Whether a formula's saved value is more than a placeholder."""
    kind = cell.get(f"{_OFFICE}value-type")
    if was_calculated:
        return kind is not None or cell.find(_PARAGRAPH) is not None
    if number := cell.get(f"{_OFFICE}value"):
        return float(number) != 0
    return bool(text) and kind not in (None, "float")


def _ods_format(cell: Element, text: str) -> str:
    """The cell's format, if it matters. That of an id is rebuilt from the text that it shows."""
    if cell.get(f"{_OFFICE}value-type") == "percentage":
        return PERCENT
    if cell.get(f"{_OFFICE}value") and _PADDED_OR_PREFIXED.fullmatch(text):
        escaped = re.sub(r"\D", r"\\\g<0>", text)
        return re.sub(r"\d", "0", escaped)
    return ""


def _ods_count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _ods_last_spanned(cell: Element, first: Position, prefix: str) -> Position:
    rows = _ods_count(cell, f"{prefix}rows-spanned")
    columns = _ods_count(cell, f"{prefix}columns-spanned")
    return first[0] + rows - 1, first[1] + columns - 1
