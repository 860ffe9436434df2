"""Choose a file's reader by its first bytes, or name the format that has none.

A gzip file is unpacked as it is read, and its content is then judged in the same way.
"""

import io
import re
import threading
import zlib
from typing import IO, Any, cast

from medpredict.errors import InputError, LimitError, mention, require_extra
from medpredict.tables import MAX_PARSER_SECONDS, MAX_UNPACKED_BYTES
from medpredict.tables.readers.plain_text import PEEK, read_json_lines, read_text
from medpredict.tables.sheet import Sheets

_BEFORE_JSON = rb"(\xef\xbb\xbf)?\s*"
_SAS = rb"\0{12}\xc2\xea\x81"
_GZIP, _ZIP, _OFFICE = "compressed with gzip", "a zip archive", "an Office document"
_PARQUET, _JSON_LINES = "Parquet", "JSON Lines"

_STATISTICS = {"SPSS": "sav", "Stata": "dta", "SAS": "sas7bdat", "SAS transport": "xport"}
_PACKED = {
    _GZIP: rb"\x1f\x8b",
    _ZIP: rb"PK(\x03\x04|\x05\x06)",
    "compressed with bzip2": rb"BZh[1-9]1AY&SY",
    "compressed with xz": rb"\xfd7zXZ\0",
    "compressed with zstd": rb"\x28\xb5\x2f\xfd",
    "compressed with LZ4": rb"\x04\x22\x4d\x18",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb".{257}ustar(\0|  \0)",
}
_SIGNATURES = _PACKED | {
    _OFFICE: rb"\xd0\xcf\x11\xe0",
    _PARQUET: rb"PAR1[\x00-\x08\x15]",
    _JSON_LINES: _BEFORE_JSON + rb'\{[ \t]*"',
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",
    "SAS": _SAS + rb"\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "a SAS catalog of formats": _SAS + rb"\x63",
    "a SAS CPORT file": rb"\*\*COMPRESSED\*\*",
    "an SPSS portable file": rb".{40}ASCII SPSS PORT FILE",
    "R data (RDS or RData)": rb"[XB]\n\0\0\0[\2\3]|RD[XAB][23]\n",
    "Feather (Arrow)": rb"ARROW1\0|FEA1\0",
    "Avro": rb"Obj\x01",
    "HDF5": rb"\x89HDF",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "a NumPy array": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an SQLite database": rb"SQLite format 3\0",
    "an Access database": rb"\0\x01\0\0Standard (Jet|ACE) DB",
    "a PDF document": rb"%PDF-\d",
    "a picture": (
        rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP"
        rb"|\0\0\0.ftyp(hei|avif|mif1)|.{128}DICM\x02\0"
    ),
    "an RTF document": rb"\{\\rtf",
    "XML or HTML": _BEFORE_JSON + rb"(?i:<\?xml|<!doctype|<html)",
    "JSON, but not JSON Lines": _BEFORE_JSON + rb'(\[\s*[\[{]|\{\s*")',
}


def read_file(
    file: IO[bytes],
    sheet: str | None,
    encoding: str | None,
    max_unpacked: int = MAX_UNPACKED_BYTES,
    is_upload: bool = False,
    owns_process: bool = False,
    cancelled: threading.Event | None = None,
) -> Sheets:
    buffered = io.BufferedReader(cast(Any, file), PEEK)
    kind = _kind(buffered.peek())
    if kind == _GZIP:
        buffered = io.BufferedReader(Unpacked(buffered, max_unpacked, is_upload), PEEK)
        kind = _kind(buffered.peek())
        if kind in (_PARQUET, _ZIP, _OFFICE, *_STATISTICS):
            raise _refusal(_GZIP)  # only text can be read as it is unpacked
    if kind not in (None, _JSON_LINES, _ZIP, _OFFICE, _PARQUET, *_STATISTICS):
        raise _refusal(kind)
    if kind not in (_ZIP, _OFFICE):
        refuse_idle("sheet", sheet)
    if kind not in (None, *_STATISTICS):
        refuse_idle("encoding", encoding)

    if kind is None:
        return read_text(buffered, encoding)
    if kind == _JSON_LINES:
        return read_json_lines(buffered)
    if kind in (_ZIP, _OFFICE):
        from medpredict.tables.readers.workbook import read_workbook  # slow to import

        seconds = MAX_PARSER_SECONDS if is_upload else 0
        return read_workbook(buffered, sheet, max_unpacked, seconds, cancelled)
    if is_upload:
        raise InputError(
            f"The file is in the {kind} format, which the service does not read. Save it as CSV, "
            "or ask whoever runs the service to process it."
        )
    if kind == _PARQUET:
        require_extra("parquet", "Reading Parquet")
        from medpredict.tables.readers.parquet import read_parquet

        return read_parquet(buffered, max_unpacked, owns_process)
    require_extra("stats", f"Reading a file from {kind}")
    from medpredict.tables.readers.statistics import read_statistics

    return read_statistics(buffered, kind, _STATISTICS[kind], encoding, max_unpacked)


def refuse_idle(option: str, value: str | None) -> None:
    """For rows that have no sheets, or no encoding to choose."""
    if value:
        cause = f"These rows have no {option} to choose. Leave out "
        raise InputError(cause + mention(option) + ".", "invalid_option")


def may_be_text(content: bytes) -> bool:
    return _kind(content) in (None, _GZIP)


def _kind(content: bytes) -> str | None:
    start = content[:1024]
    found = (kind for kind, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL))
    return next(found, None)


def _refusal(kind: str | None) -> InputError:
    advice = "Unpack it first." if kind in _PACKED else "Save the rows as CSV or as a workbook."
    return InputError(f"The file is {kind}. {advice}")


_DAMAGED_GZIP = "The compressed data is damaged or cut short, or has bytes after its end."
_EITHER_HEADER = zlib.MAX_WBITS | 32
_PACKED_AT_ONCE = 1 << 14  # because zlib copies whatever follows a member
_MEMBER_COST = 1 << 10  # bytes, so that a run of empty members also reaches the limit
_MOST_GROWTH = 100  # real tables shrink to a tenth or so


class Unpacked(io.RawIOBase):
    """The bytes inside gzip or zlib data, unpacked as they are read.

    An upload stops at `limit`. A local file may go on, unless it also grows implausibly.
    """

    def __init__(self, file: IO[bytes], limit: int, is_upload: bool) -> None:
        self._file, self._limit = file, limit
        self._growth = 0 if is_upload else _MOST_GROWTH
        self._member = zlib.decompressobj(_EITHER_HEADER)
        self._waiting = b""
        self._packed = self._unpacked = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer if the file allows, because the encoding is judged by the first read."""
        filled = 0
        while filled < len(buffer) and self._has_more():
            try:
                part = self._member.decompress(self._waiting, len(buffer) - filled)
            except zlib.error:
                raise InputError(_DAMAGED_GZIP) from None
            member = self._member
            self._waiting = member.unused_data if member.eof else member.unconsumed_tail
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._count(len(part))
        return filled

    def _has_more(self) -> bool:
        while True:
            if self._member.eof:
                self._waiting = self._waiting.lstrip(b"\0")  # gzip allows this padding
            if self._waiting:
                break
            self._waiting = self._file.read(_PACKED_AT_ONCE)
            self._packed += len(self._waiting)
            if not self._waiting and self._member.eof:
                return False
            if not self._waiting:
                raise InputError(_DAMAGED_GZIP)
        if self._member.eof:
            self._member = zlib.decompressobj(_EITHER_HEADER)
            self._count(_MEMBER_COST)
        return True

    def _count(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > max(self._limit, self._growth * self._packed):
            raise LimitError(
                f"The gzip file unpacks to more than {self._limit:,} bytes. Unpack it, and split "
                "it if it is still refused."
            )
