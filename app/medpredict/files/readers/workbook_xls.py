"""The markup of an .xls workbook, from its records as [MS-XLS] describes them."""

import io
import struct
from collections.abc import Iterator

import olefile

from medpredict.files.readers.workbook_markup import (
    UNKNOWN_FORMULA,
    Markup,
    RefusedWorkbookError,
    digit_format,
    has_password,
)

_BOF, _EOF, _FILE_PASS, _BOUND_SHEET, _RECALC_ID = 0x809, 0x0A, 0x2F, 0x85, 0x1C1
_FORMAT, _XF, _UNCALCED, _MERGE_CELLS = 0x41E, 0xE0, 0x5E, 0xE5
_FORMULA, _NUMBER, _RK, _MUL_RK = 0x06, 0x203, 0x27E, 0xBD
_EMPTY_TEXT = (3, b"\xff\xff")  # the first byte and the last two of a formula's value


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
