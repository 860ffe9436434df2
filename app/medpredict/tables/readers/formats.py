"""Choose a file's reader by its first bytes, never by its name.

Formats that have no reader are recognised too, so that the refusal can say what the file is. A
gzip file is unpacked as it is read, and its content is then recognised in the same way.
"""

import io
import re
import threading
import zlib
from typing import IO, Any, cast

from medpredict.errors import InputError, LimitError, mention, require_extra
from medpredict.tables import MAX_PARSER_SECONDS, MAX_UNPACKED_BYTES
from medpredict.tables.readers.json_lines import read_json_lines
from medpredict.tables.readers.plain_text import PEEK, read_text
from medpredict.tables.sheet import Sheets

_BLANKS = rb"(\xef\xbb\xbf)?\s*"  # with any byte-order mark
_SAS = rb"\0{12}\xc2\xea\x81"

# A kind of file is named by the words that complete "The file is ...".
_TEXT = "text"
_GZIP = "compressed with gzip"
_ZIP = "a zip archive"
_OFFICE = "an Office document"
_PARQUET = "Parquet"
_JSON_LINES = "JSON Lines"
_WORKBOOKS = _ZIP, _OFFICE
# The kinds that pyreadstat reads, with its name for each.
_STATISTICS = {"SPSS": "sav", "Stata": "dta", "SAS": "sas7bdat", "SAS transport": "xport"}
_BINARY = _PARQUET, *_WORKBOOKS, *_STATISTICS

# The pattern that each kind starts with. The first match wins.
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
    _JSON_LINES: _BLANKS + rb'\{[ \t]*"',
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
    "XML or HTML": _BLANKS + rb"(?i:<\?xml|<!doctype|<html)",
    "JSON, but not JSON Lines": _BLANKS + rb'(\[\s*[\[{]|\{\s*")',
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
    """The sheets of a file in any format.

    An upload has stricter limits, and must be text or a workbook. `owns_process` allows a reader
    to limit the memory of the whole process. Setting `cancelled` stops a workbook's parser.
    """
    buffered = io.BufferedReader(cast(Any, file), PEEK)
    kind = _kind(buffered.peek())
    if kind == _GZIP:
        buffered = io.BufferedReader(Unpacked(buffered, max_unpacked, is_upload), PEEK)
        kind = _kind(buffered.peek())
        if kind in _BINARY:  # Their parsers need to seek.
            raise _refusal(_GZIP)
    if kind not in (_TEXT, _JSON_LINES, *_BINARY):
        raise _refusal(kind)
    if kind not in _WORKBOOKS:
        refuse_idle("sheet", sheet)
    if kind not in (_TEXT, *_STATISTICS):
        refuse_idle("encoding", encoding)

    if kind == _TEXT:
        return read_text(buffered, encoding)
    if kind == _JSON_LINES:
        return read_json_lines(buffered)
    if kind in _WORKBOOKS:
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
    """Refuse a `sheet` or an `encoding` that was given for rows to which it does not apply."""
    if value:
        cause = f"These rows have no {option} to choose. Leave out "
        raise InputError(cause + mention(option) + ".", "invalid_option")


def may_be_text(content: bytes) -> bool:
    return _kind(content) in (_TEXT, _GZIP)


def _kind(content: bytes) -> str:
    for kind, pattern in _SIGNATURES.items():
        if re.match(pattern, content[:1024], re.DOTALL):
            return kind
    return _TEXT


def _refusal(kind: str) -> InputError:
    advice = "Unpack it first." if kind in _PACKED else "Save the rows as CSV or as a workbook."
    return InputError(f"The file is {kind}. {advice}")


_DAMAGED_GZIP = "The compressed data is damaged or cut short, or has bytes after its end."
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PACKED_AT_ONCE = 1 << 14  # bytes; few, because zlib copies whatever follows a member
_MEMBER_COST = 1 << 10  # bytes charged for each member, so that empty ones also reach the limit
_MAX_RATIO = 100  # of unpacked to packed size; that of a real table is about 10


class Unpacked(io.RawIOBase):
    """The bytes inside gzip or zlib data, which may have several members (RFC 1952).

    An upload may unpack to `limit` bytes. A local file may unpack to that or to `_MAX_RATIO` times
    its size, whichever is more.
    """

    def __init__(self, file: IO[bytes], limit: int, is_upload: bool) -> None:
        self._file, self._limit = file, limit
        self._max_ratio = 0 if is_upload else _MAX_RATIO
        self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._input = b""  # read from the file, but not yet unpacked
        self._packed_size = self._unpacked_size = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer if the file allows, because the encoding is judged by the first read."""
        filled = 0
        while filled < len(buffer) and self._has_input():
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP_OR_ZLIB)
                self._count(_MEMBER_COST)
            member = self._member
            try:
                part = member.decompress(self._input, len(buffer) - filled)
            except zlib.error:
                raise InputError(_DAMAGED_GZIP) from None
            self._input = member.unused_data if member.eof else member.unconsumed_tail
            buffer[filled : filled + len(part)] = part
            filled += len(part)
            self._count(len(part))
        return filled

    def _has_input(self) -> bool:
        """Read on until there is something to unpack, or the file ends after a whole member."""
        while True:
            if self._member.eof:
                self._input = self._input.lstrip(b"\0")  # gzip allows this padding
            if self._input:
                return True
            self._input = self._file.read(_PACKED_AT_ONCE)
            self._packed_size += len(self._input)
            if not self._input:
                if self._member.eof:
                    return False
                raise InputError(_DAMAGED_GZIP)

    def _count(self, size: int) -> None:
        self._unpacked_size += size
        if self._unpacked_size > max(self._limit, self._max_ratio * self._packed_size):
            raise LimitError(
                f"The gzip file unpacks to more than {self._limit:,} bytes. Unpack it, and split "
                "it if it is still refused."
            )
