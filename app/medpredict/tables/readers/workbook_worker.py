"""Turn a workbook into columns of values. It runs in isolation, so it imports little.

Calamine gives the saved values. The markup of each format is read here, for what those leave out.
"""

import io
import pickle
import posixpath
import re
import struct
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import chain, islice, product, repeat
from typing import IO, Any, NamedTuple
from xml.etree import ElementTree

from medpredict.errors import InputError

Position = tuple[int, int]  # the row and the column, from 0

PERCENT, _DATE = "%", "date"  # kinds of number format. One that pads digits is known by its code.
_BUILT_IN_FORMATS = {9: PERCENT, 10: PERCENT} | dict.fromkeys((14, 15, 16, 17, 22), _DATE)
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')

_UNKNOWN_FORMULA = "=(formula)"
_MOST_CELLS_SPANNED = 1 << 21
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|[0#]|[-+/():$ ]')
_MOST_ODS_CELLS = 100_000_000  # Past this, Calamine says only that it cannot tell the format.
_ENCRYPTED = 1  # a flag of a zip archive's member
_CELLS_AT_ONCE = 20_000
_MERGED = "(merged with the cell to its left)"


class Piece(NamedTuple):
    """Some rows of a sheet."""

    row_numbers: range
    columns: list[tuple[Any, ...]]
    formats: dict[int, list[tuple[int, str]]]  # by column: a row's index here, and its format
    hidden_rows: set[int]


class Markup:
    """What a sheet's markup says and its saved values do not: formulas, merges and number formats.

    A program that writes formulas cannot calculate them. It saves no value, or a placeholder: 0 or
    empty text. Each format has its own sign that a file came from such a program.
    """

    def __init__(self, is_from_1904: bool = False) -> None:
        self.replaced: dict[Position, Any] = {}  # an uncalculated formula, an error or an old date
        self.formats: dict[int, dict[int, str]] = {}  # by row and column
        self.merged: set[tuple[Position, Position]] = set()  # first and last cell
        self.hidden_rows: set[int] = set()  # numbered from 1
        self._day_zero = datetime(1904, 1, 1) if is_from_1904 else datetime(1899, 12, 30)
        self._spanned = 0

    def add_format(self, at: Position, code: str, number: float = 1) -> None:
        if code != _DATE:
            self.formats.setdefault(at[0], {})[at[1]] = code
        elif -693_593 < number < 1:  # Back to the year 1. Calamine would give only the time of day.
            moment = self._day_zero + timedelta(milliseconds=round(number * 86_400_000))
            self.replaced.setdefault(at, moment if number % 1 else moment.date())

    def span(self, first: Position, last: Position) -> Iterator[Position]:
        """The cells of a range. A few bytes can name billions, so their total is limited."""
        rows, columns = range(first[0], last[0] + 1), range(first[1], last[1] + 1)
        self._spanned += len(rows) * len(columns)
        if self._spanned > _MOST_CELLS_SPANNED:
            raise MemoryError
        return product(rows, columns)


def parse(wanted: str | None, file: IO[bytes], budget: int) -> Iterator[Any]:
    """Messages of a sheet's name, why it is not read, and a piece. Each sheet has at least one."""
    data = file.read(budget + 1)
    if len(data) > budget:
        raise MemoryError
    try:
        for message in _messages(data, wanted, budget):
            budget -= len(pickle.dumps(message))  # One long text may be used in many cells.
            if budget < 0:
                raise MemoryError
            yield message
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Even a UnicodeError is damage: there is no encoding to choose.
        raise (MemoryError if "limit" in str(error) else ValueError) from error


def _messages(data: bytes, wanted: str | None, budget: int) -> Iterator[Any]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    markup_of = _open_markup(data, budget)
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except CalamineError:
        if not data.startswith(b"PK"):
            raise
        workbook = CalamineWorkbook.from_filelike(_repacked(data))
    for about in workbook.sheets_metadata:
        name, why_unread = about.name, ""
        if wanted not in (None, name):
            why_unread = "Another sheet was chosen."
        elif about.typ != SheetTypeEnum.WorkSheet:
            why_unread = "It is not a worksheet."
        elif about.visible != SheetVisibleEnum.Visible and wanted is None:
            why_unread = "It is hidden."
        yield name, why_unread, None
        if not why_unread:
            markup = markup_of(name)
            for piece in _pieces(workbook.get_sheet_by_name(name, load_merged_cells=False), markup):
                yield name, "", piece


def _open_markup(data: bytes, budget: int) -> Callable[[str], Markup]:
    """Check the file and tell its format. The result gives the markup of a sheet by its name."""
    if not data.startswith(b"PK"):
        return XlsMarkup(data).read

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
        raise _password_error()
    if archive.testzip():  # this also shows that no part is larger than it claims
        raise zipfile.BadZipFile
    if "content.xml" in parts:
        return OdsMarkup(archive).read
    return XlsxMarkup(archive, parts).read


def _repacked(data: bytes) -> io.BytesIO:
    """Calamine refuses an archive whose two headers of a part differ, even in their time."""
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED, 1)
    packed.seek(0)
    return packed


def _part_name(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/")).lstrip("/").lower()


def _not_a_workbook(kind: str) -> InputError:
    return InputError(f"The file is {kind}. Save the rows as CSV or as .xlsx.")


def _password_error() -> InputError:
    return InputError("The workbook has a password. Save a copy without one.")


def _pieces(sheet: Any, markup: Markup) -> Iterator[Piece]:
    corners = [*filter(None, (sheet.start, sheet.end)), *markup.replaced]
    if not corners:
        return
    left, right = min(c for _, c in corners), max(c for _, c in corners)
    rows = islice(_rows(sheet, markup, left, right), max(corners)[0] + 1)
    top = 0
    while batch := list(islice(rows, 1 + _CELLS_AT_ONCE // max(right - left, 8))):
        formats: dict[int, list[tuple[int, str]]] = {}
        for at in range(len(batch)):
            for column, code in markup.formats.get(top + at, {}).items():
                formats.setdefault(column - left, []).append((at, code))
        numbers = range(top + 1, top + 1 + len(batch))
        columns = list(zip(*batch, strict=True))
        yield Piece(numbers, columns, formats, markup.hidden_rows.intersection(numbers))
        top += len(batch)


def _rows(sheet: Any, markup: Markup, left: int, right: int) -> Iterator[list[Any]]:
    """The cells of each row between these columns, without end."""
    indent = sheet.start[1] - left if sheet.start else 0
    marked = {row for row, _ in markup.replaced}
    merges = sorted(markup.merged, reverse=True)
    # By their first column, so those that overlap cannot pile up: last row, last column and value.
    open_merges: dict[int, tuple[int, int, Any]] = {}

    saved = sheet.iter_rows(preserve_errors=True) if sheet.start else ()
    for row, values in enumerate(chain(saved, repeat(()))):
        cells = [None] * indent + list(map(_value, values))
        cells += [None] * (right + 1 - left - len(cells))
        if row in marked:
            cells = [markup.replaced.get((row, at), cell) for at, cell in enumerate(cells, left)]

        while merges and merges[-1][0][0] <= row:
            (_, first), (last_row, last) = merges.pop()
            if left <= first <= min(last, right):
                open_merges[first - left] = last_row, min(last, right) - left, cells[first - left]
        open_merges = {first: merge for first, merge in open_merges.items() if merge[0] >= row}
        for first, (_, last, value) in open_merges.items():
            # A value holds for each row that it spans, but one number cannot be two measurements.
            is_measurement = value is not None and str(value)[0] in "0123456789=#-"
            filler = _MERGED if is_measurement else None
            cells[first : last + 1] = [value] + [filler] * (last - first)
        yield cells


def _value(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell or None
    if type(cell).__name__ == "CellError":  # such as #DIV/0!, which must not pass for an empty cell
        return cell.value or "#ERROR!"
    return cell


def _styles(keys: list[int], codes: dict[int, str]) -> dict[int, str]:
    """The kind of format of each style that has one, from its key and the workbook's own codes."""
    kinds = _BUILT_IN_FORMATS | {key: _format_kind(code) for key, code in codes.items()}
    return {style: kind for style, key in enumerate(keys) if (kind := kinds.get(key))}


def _format_kind(code: str) -> str:
    code = code.partition(";")[0]  # that of positive numbers
    symbols = _LITERAL.sub("", code).lower()
    if "%" in symbols:
        return PERCENT
    if "d" in symbols or "y" in symbols:
        return _DATE
    is_padded_or_prefixed = "00" in code or (code.endswith("0") and code != "0")
    return code if is_padded_or_prefixed and not _FORMAT_PART.sub("", code) else ""


def as_shown(digits: str, code: str) -> str:
    """A whole number in a format such as 00000 or "P-"000. Its digits fill in from the right."""
    parts = _FORMAT_PART.findall(code)
    places = [at for at, part in enumerate(parts) if part in ("0", "#")]
    shown = [part.strip('"') if part[0] == '"' else part[-1] for part in parts]
    for at in reversed(places):
        own, digits = (digits, "") if at == places[0] else (digits[-1:], digits[:-1])
        shown[at] = own or parts[at].strip("#")
    return "".join(shown)


_FORMULA_OR_MERGE = re.compile(rb"<(?:\w+:)?(?:f[ />]|mergeCell )")
_TRUE = "1", "true"
_ZERO = re.compile(r"-?0(\.0*)?")


class XlsxMarkup:
    """The markup of an .xlsx workbook."""

    def __init__(self, archive: zipfile.ZipFile, parts: dict[str, str]) -> None:
        self._archive, self._parts = archive, parts
        main = "xl/workbook.xml"
        for link in self._xml("_rels/.rels") if "_rels/.rels" in parts else ():
            if link.get("Type", "").endswith("/officeDocument"):
                main = _part_name(link.get("Target", ""))
        if main.endswith(".bin"):
            raise InputError("An .xlsb workbook is not read here. Save it as .xlsx.")
        folder, name = posixpath.split(main)
        book = self._xml(main)
        if not book.tag.endswith("workbook"):
            raise _not_a_workbook("an Office document, but not a workbook")
        self._sheets, targets = {}, {}
        for link in self._xml(f"{folder}/_rels/{name}.rels"):
            targets[link.get("Id")] = posixpath.join(folder, link.get("Target", ""))
        for sheet in book.iterfind("{*}sheets/{*}sheet"):
            [key] = [value for key, value in sheet.items() if key.endswith("}id")]
            self._sheets[sheet.get("name")] = targets.get(key, "")
        self._was_calculated = all(map(_xlsx_was_calculated, book.iterfind("{*}calcPr")))
        self._is_from_1904 = any(x.get("date1904") in _TRUE for x in book.iterfind("{*}workbookPr"))
        self._formats = self._read_styles(_part_name(f"{folder}/styles.xml"))

    def read(self, sheet: str) -> Markup:
        found, part = Markup(self._is_from_1904), self._parts[_part_name(self._sheets[sheet])]
        if self._is_plain(self._archive.read(part)):
            return found
        row = -1
        with self._archive.open(part) as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag.endswith("}row"):
                    row = int(element.get("r", row + 2)) - 1
                    self._read_row(element, row, found)
                    if element.get("hidden") in _TRUE:
                        found.hidden_rows.add(row + 1)
                    element.clear()
                elif element.tag.endswith("}mergeCell"):
                    found.merged.add(_xlsx_corners(element))
                    element.clear()
        return found

    def _is_plain(self, text: bytes) -> bool:
        """Whether a sheet has nothing to find. Searching it is far quicker than parsing it."""
        dates = "|".join(style for style, code in self._formats.items() if code == _DATE)
        others = "|".join(style for style, code in self._formats.items() if code != _DATE)
        styled = rf' s="(?:(?:{others})"|(?:{dates})"[^>]*>\s*<(?:\w+:)?v>[-0])'
        signs = _FORMULA_OR_MERGE, rb' hidden="[1t]', styled.encode()
        return not any(re.search(sign, text) for sign in signs)

    def _read_row(self, element: ElementTree.Element, row: int, found: Markup) -> None:
        space = element.tag.removesuffix("row")
        address, after = "A1", -1  # a cell without an address follows the one before it
        for cell in element:
            if "r" in cell.attrib:
                address, after = cell.attrib["r"], 0
            else:
                after += 1
            formula, code = cell.find(f"{space}f"), self._formats.get(cell.get("s", ""))
            if formula is None and code is None and not found.replaced:
                continue
            at = row, _xlsx_position(address)[1] + after
            if formula is not None:
                # An array formula or a data table is written in its first cell only.
                is_array = formula.get("t") in ("array", "dataTable") and "ref" in formula.attrib
                cells = found.span(*_xlsx_corners(formula)) if is_array else [at]
                text = f"={formula.text}" if formula.text else _UNKNOWN_FORMULA
                found.replaced.update(dict.fromkeys(cells, text))
            if at in found.replaced and self._has_value(cell, space):
                del found.replaced[at]
            if code and cell.get("t", "n") == "n" and (number := cell.findtext(f"{space}v")):
                found.add_format(at, code, float(number))

    def _has_value(self, cell: ElementTree.Element, space: str) -> bool:
        value, kind = cell.findtext(f"{space}v"), cell.get("t")
        if not value:
            return value == "" and kind == "str" and self._was_calculated
        return self._was_calculated or kind == "s" or not _ZERO.fullmatch(value)

    def _read_styles(self, part: str) -> dict[str, str]:
        if part not in self._parts:
            return {}
        styles = self._xml(part)
        codes = {
            int(each.get("numFmtId", 0)): each.get("formatCode", "")
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        keys = [int(each.get("numFmtId", 0)) for each in styles.iterfind("{*}cellXfs/{*}xf")]
        return {str(style): kind for style, kind in _styles(keys, codes).items()}

    def _xml(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._archive.read(self._parts[_part_name(part)]))


def _xlsx_was_calculated(settings: ElementTree.Element) -> bool:
    """Whether these calculation settings mean that each formula was calculated before saving."""
    is_put_off = settings.get("fullCalcOnLoad") in _TRUE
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
_FORMAT, _XF, _UNCALCED, _MERGE_CELLS, _ROW, _DATE_1904 = 0x41E, 0xE0, 0x5E, 0xE5, 0x208, 0x22
_FORMULA, _NUMBER, _RK, _MUL_RK = 0x06, 0x203, 0x27E, 0xBD
_HIDDEN, _CALCULATE_ON_LOAD = 0x20, 0x02  # flags of a row and of a formula
_EMPTY_TEXT = (3, b"\xff\xff")  # the first byte and the last two of a formula's value


class XlsMarkup:
    """The markup of an .xls workbook, from its records as [MS-XLS] describes them."""

    def __init__(self, data: bytes) -> None:
        import olefile  # slow to import, and only this format needs it

        with olefile.OleFileIO(io.BytesIO(data)) as file:
            if file.exists("EncryptedPackage"):
                raise _password_error()
            if file.exists("WordDocument"):
                raise _not_a_workbook("a Word document")
            if not file.exists("Workbook"):
                raise _not_a_workbook("an Office document, but not a workbook of Excel 97 or later")
            self._stream: bytes = file.openstream("Workbook").read()
        self._starts: dict[str, int] = {}
        self._was_calculated = False  # a program that calculates records its own version
        self._is_from_1904 = False
        codes, styles = {}, []
        for kind, body in self._records(0):
            if kind == _FILE_PASS:
                raise _password_error()
            if kind == _BOUND_SHEET:
                self._starts[_xls_string(body[7:], body[6])] = _xls_integer(body[:4])
            elif kind == _RECALC_ID:
                self._was_calculated = any(body[4:])
            elif kind == _DATE_1904:
                self._is_from_1904 = any(body)
            elif kind == _FORMAT:
                codes[_xls_integer(body[:2])] = _xls_string(body[4:], _xls_integer(body[2:4]))
            elif kind == _XF:
                styles.append(_xls_integer(body[2:4]))
        self._formats = _styles(styles, codes)

    def read(self, sheet: str) -> Markup:
        found = Markup(self._is_from_1904)
        is_stale, has_results, blanks = False, False, []
        for kind, body in self._records(self._starts[sheet]):
            if kind == _UNCALCED:
                is_stale = True
            elif kind == _ROW and body[12] & _HIDDEN:
                found.hidden_rows.add(_xls_integer(body[:2]) + 1)
            elif kind == _MERGE_CELLS:
                for top, bottom, left, right in struct.iter_unpack("<4H", body[2:]):
                    found.merged.add(((top, left), (bottom, right)))
            elif kind in (_FORMULA, _NUMBER, _RK, _MUL_RK):
                row, first = struct.unpack_from("<2H", body)
                offsets = range(4, len(body) - 2, 6) if kind == _MUL_RK else [4]
                for column, offset in enumerate(offsets, first):
                    if code := self._formats.get(_xls_integer(body[offset : offset + 2])):
                        found.add_format((row, column), code, _xls_number(kind, body, offset + 2))
                if kind == _FORMULA and _is_xls_placeholder(body[6:14]):
                    blanks.append(((row, first), body[14] & _CALCULATE_ON_LOAD))
                elif kind == _FORMULA:
                    has_results = True
        for at, is_put_off in blanks:
            # Excel 97 records no version. The results of other formulas show that it calculated.
            if is_stale or not (self._was_calculated or (has_results and not is_put_off)):
                found.replaced[at] = _UNKNOWN_FORMULA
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


def _xls_number(kind: int, body: bytes, at: int) -> float:
    """An RK number is an integer or the top of a double. Its low bits say which, and its scale."""
    if kind in (_FORMULA, _NUMBER):
        return float(*struct.unpack_from("<d", body, at))
    [bits] = struct.unpack_from("<i", body, at)
    [double] = struct.unpack("<d", struct.pack("<2i", 0, bits & ~3))
    number = float(bits >> 2 if bits & 2 else double)
    return number / 100 if bits & 1 else number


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
_ODS_TIME = re.compile(r"(-?)PT(\d+)H(\d+)M([\d.]+)S")
_PADDED_OR_LABELLED = re.compile(r"0\d.*|[^\W\d]\D*\d+")


class OdsMarkup:
    """The markup of an OpenDocument spreadsheet."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        if b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise _password_error()
        about = archive.read("meta.xml") if "meta.xml" in archive.namelist() else b""
        self._was_calculated = bool(_CALCULATING_PROGRAM.search(about))
        self._sheets: dict[str, Markup] = {}
        found, row, self._width = Markup(), 0, 0
        with archive.open("content.xml") as file:
            for _, element in ElementTree.iterparse(file):
                if element.tag == f"{_TABLE}table-row":
                    rows = _ods_count(element, "rows-repeated")
                    self._read_row(element, row, row + rows - 1, found)
                    is_hidden = element.get(f"{_TABLE}visibility", "visible") != "visible"
                    if is_hidden and any(element.itertext()):
                        found.hidden_rows.update(range(row + 1, row + 1 + rows))
                    row += rows
                    element.clear()
                elif element.tag == f"{_TABLE}table":
                    self._sheets[element.get(f"{_TABLE}name", "")] = found
                    found, row, self._width = Markup(), 0, 0

    def read(self, sheet: str) -> Markup:
        return self._sheets[sheet]

    def _read_row(self, element: ElementTree.Element, top: int, bottom: int, found: Markup) -> None:
        column = 0
        for cell in element:
            first = top, column
            column += _ods_count(cell, "columns-repeated")
            if f"{_OFFICE}value-type" in cell.attrib:
                self._width = max(self._width, column)
                if self._width * (bottom + 1) > _MOST_ODS_CELLS:
                    raise MemoryError
            self._read_cell(cell, first, (bottom, column - 1), found)

    def _read_cell(
        self, cell: ElementTree.Element, first: Position, last: Position, found: Markup
    ) -> None:
        """One element stands for all the equal cells from `first` to `last`."""
        if (corner := _ods_corner(cell, first, "")) != first:
            found.merged.add((first, corner))
        if f"{_TABLE}formula" in cell.attrib:
            # An array formula is written in its first cell only.
            corner = max(last, _ods_corner(cell, first, "matrix-"))
            found.replaced.update(dict.fromkeys(found.span(first, corner), _UNKNOWN_FORMULA))

        paragraph = cell.find(_PARAGRAPH)
        text = "" if paragraph is None else "".join(paragraph.itertext())
        number = cell.get(f"{_OFFICE}value")
        if _ERROR_VALUE.fullmatch(text):  # some programs save an error with the value 0
            found.replaced.update(dict.fromkeys(found.span(first, last), text))
        elif first in found.replaced and self._has_value(cell, text):
            for at in found.span(first, last):
                found.replaced.pop(at, None)
        time = _ODS_TIME.fullmatch(cell.get(f"{_OFFICE}time-value", ""))
        if time and (time[1] or int(time[2]) >= 24):  # Calamine would give this text.
            length = timedelta(hours=int(time[2]), minutes=int(time[3]), seconds=float(time[4]))
            length = -length if time[1] else length
            found.replaced.update(dict.fromkeys(found.span(first, last), length))
        if cell.get(f"{_OFFICE}value-type") == "percentage":
            code = PERCENT
        elif number and _PADDED_OR_LABELLED.fullmatch(text):
            code = "".join("0" if each.isdecimal() else f"\\{each}" for each in text)
        else:
            return
        for at in found.span(first, last):
            found.add_format(at, code)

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
