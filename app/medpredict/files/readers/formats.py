"""Choose a file's reader by its first bytes."""

import io
from typing import IO, Any, cast

from medpredict.errors import InputError
from medpredict.files import MAX_UNPACKED_BYTES
from medpredict.files.readers.delimited import PEEK, read_text
from medpredict.files.sheet import Sheets


def read_file(
    file: IO[bytes], sheet: str | None, encoding: str | None, max_unpacked: int = MAX_UNPACKED_BYTES
) -> Sheets:
    buffered = io.BufferedReader(cast(Any, file), PEEK)
    start = buffered.peek()[:4]
    if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):  # a zip archive or a compound file
        from medpredict.files.readers.workbook import read_workbook  # slow to import

        return read_workbook(buffered.read(), sheet, max_unpacked)
    if start[:2] == b"\x1f\x8b":
        raise InputError("The file is compressed with gzip. Unpack it first.")
    return read_text(buffered, encoding)
