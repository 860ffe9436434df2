"""Rows of an SPSS, Stata or SAS file, numbered from 1. pyreadstat reads the file whole."""

import datetime
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import starmap
from typing import IO, Any

import numpy as np

from medpredict.ml.arrays import Floats, blocks
from medpredict.tables.readers.isolation import isolated
from medpredict.tables.sheet import CodedCell, Sheet, Sheets, TypedChunk, as_text
from medpredict.task.frames import as_decimals

_CELLS_AT_ONCE = 50_000
_CELL_BYTES = 8  # that a cell counts against the budget
_TRANSPORT_RECORD = 80  # bytes

_DAY, _SECOND = datetime.timedelta(days=1), datetime.timedelta(seconds=1)
_SPSS_DAY, _SAS_DAY = datetime.date(1582, 10, 14), datetime.date(1960, 1, 1)
_SPSS_MIDNIGHT, _SAS_MIDNIGHT = datetime.datetime(1582, 10, 14), datetime.datetime(1960, 1, 1)
_NO_TIME = datetime.timedelta()
# Times are stored as plain numbers. These tables give their origin and unit, by a pattern of the
# column's display format. Stata's %tC, weeks, months and quarters stay numbers.
_SAS_DATES = r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY)[BCDNPS]?|(WEEK|WORD)DAT[EX]|MONYY|YEAR|\w+8601DA"
_SAS_TIMES = {
    _SAS_DATES: (_SAS_DAY, _DAY),
    r"DATETIME|DTDATE|DATEAMPM|MDYAMPM|\w+8601D[TN]": (_SAS_MIDNIGHT, _SECOND),
    r"TIME|TIMEAMPM|TOD|HHMM|MMSS|\w+8601TM": (_NO_TIME, _SECOND),
}
_TIMES: dict[str, dict[str, tuple[Any, datetime.timedelta]]] = {
    "sav": {
        r"[AEJS]?DATE|QYR|MOYR|WKYR": (_SPSS_DAY, _SECOND),
        r"DATETIME|YMDHMS": (_SPSS_MIDNIGHT, _SECOND),
        r"[DM]?TIME": (_NO_TIME, _SECOND),
    },
    "dta": {r"%-?t?d.*": (_SAS_DAY, _DAY), r"%-?tc.*": (_SAS_MIDNIGHT, _SECOND / 1000)},
    "sas7bdat": _SAS_TIMES,
    "xport": _SAS_TIMES,
}


class _CodedChunk(TypedChunk):
    """It has each column twice: as the file stores it, and as the model should read it.

    In the second, a code for a missing value is empty, and any other code carries its labels.
    """

    def __init__(self, row_numbers: Sequence[int], stored: list[Any], meant: list[Any]) -> None:
        super().__init__(row_numbers, stored)
        self._meant = TypedChunk(row_numbers, meant)

    def texts(self, column: int) -> list[str]:
        return self._meant.texts(column)

    def row(self, at: int) -> list[str]:
        return self._meant.row(at)

    def part(self, rows: slice) -> "_CodedChunk":
        stored, meant = self._columns_in(rows), self._meant._columns_in(rows)
        return _CodedChunk(self.row_numbers[rows], stored, meant)

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        return self._meant.numbers(columns, marks)


def read_statistics(
    file: io.BufferedReader, kind: str, reader: str, encoding: str | None, max_unpacked: int
) -> Sheets:
    """`reader` is the end of the name of pyreadstat's function, such as `sav`."""
    parse = partial(_parse, reader, encoding)
    with closing(isolated(parse, file, kind, max_unpacked)) as messages:
        header = next(messages)
        yield [Sheet(starmap(_CodedChunk, messages), header=header, decimal_mark=".")]


def _parse(reader: str, encoding: str | None, file: IO[bytes], budget: int) -> Iterator[Any]:
    """Yield the column names, and then the arguments of each chunk. It runs in a child process."""
    import pyreadstat

    read = partial(getattr(pyreadstat, f"read_{reader}"), disable_datetime_conversion=True)
    options = {} if reader == "xport" else {"user_missing": True}
    try:
        data, metadata = read(file, encoding=encoding, output_format="dict", **options)
    except pyreadstat.ReadstatError as error:
        if "encoding" in str(error) or "character set" in str(error):
            raise UnicodeError from None
        raise
    if reader == "xport":
        _check_last_row(file, sum(metadata.variable_storage_width.values()))
    names = metadata.column_names
    count = len(data[names[0]])
    if _CELL_BYTES * len(names) * count > budget:
        raise MemoryError
    yield [name or "" for name in names]
    row_numbers = range(1, count + 1)
    for rows in blocks(count, 1 + _CELLS_AT_ONCE // len(names)):
        columns = [_column(reader, metadata, name, data[name][rows]) for name in names]
        stored, meant = zip(*columns, strict=True)
        yield row_numbers[rows], stored, meant


def _check_last_row(file: IO[bytes], row_bytes: int) -> None:
    """Refuse a SAS transport file that ends within a row.

    The file has no count of rows, but only blanks may follow the last, to fill its record. A file
    that is cut exactly after a row cannot be told from a whole one.
    """
    file.seek(0)
    content = file.read()
    start = content.index(b"HEADER RECORD*******OBS") + _TRANSPORT_RECORD
    surplus = (len(content) - start) % row_bytes
    is_padding = surplus < _TRANSPORT_RECORD and content.endswith(b" " * surplus)
    if len(content) % _TRANSPORT_RECORD or not is_padding:
        raise ValueError("The file is cut short.")


def _column(
    reader: str, metadata: Any, name: str, values: list[Any]
) -> tuple[list[Any], list[Any]]:
    """The values as the file stores them, and as the model should read them."""
    # Stata and SAS mark a missing value with a tag, such as .a. SPSS uses ranges of numbers.
    tags = {tag: f".{tag}" for tag in metadata.missing_user_values.get(name, ())}
    ranges = metadata.missing_ranges.get(name, ())

    def is_missing(value: Any) -> bool:
        return value is None or value in tags or any(r["lo"] <= value <= r["hi"] for r in ranges)

    stored = [None if value in tags else value for value in values]
    if metadata.readstat_variable_types[name] == "float":  # Stata's default: 34.2 is 34.20000076
        stored = as_decimals(np.array(stored, np.float32)).tolist()
    display_format = metadata.original_variable_types[name] or ""
    for pattern, (origin, unit) in _TIMES[reader].items():
        if re.fullmatch(rf"({pattern})[\d.]*", display_format):
            stored = [_as_time(count, origin, unit) for count in stored]

    meant = stored
    if ranges:
        pairs = zip(values, stored, strict=True)
        meant = [None if is_missing(code) else value for code, value in pairs]
    codes = metadata.variable_value_labels.get(name, {})
    labels = {as_text(code): label for code, label in codes.items() if not is_missing(code)}
    if labels:
        meant = _with_labels(meant, labels)
    if tags:
        stored = list(map(tags.get, values, stored))  # The output shows the tag.
    return stored, meant


def _with_labels(values: list[Any], labels: dict[str, str]) -> list[Any]:
    cells = {value: CodedCell(as_text(value)) for value in set(values)}
    for cell in cells.values():
        cell.labels = labels
    return [cells[value] for value in values]


def _as_time(count: Any, origin: Any, unit: datetime.timedelta) -> Any:
    """`count` units after `origin`. An impossible date stays a number."""
    try:
        elapsed = count * unit
        if type(origin) is datetime.date and elapsed % _DAY:  # The format hides a time of day.
            origin = datetime.datetime.combine(origin, datetime.time())
        return origin + elapsed
    except (OverflowError, TypeError, ValueError):
        return count
