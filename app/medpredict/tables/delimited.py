"""Rows of a delimited text file."""

import codecs
import csv
import io
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice

from medpredict.errors import InputError, LimitError
from medpredict.schema.task import Task
from medpredict.tables.header import HEADER_WITHIN, Evidence, evidence
from medpredict.tables.numbers import is_number
from medpredict.tables.source import RawRows, Row, next_block

PEEK = 1 << 20  # bytes that the encoding is judged by

# Each encoding that is read, and the one that its scored file is written in. Any 8-bit code page
# passes for cp1252, and comes back as the same bytes.
_WRITTEN_AS = {"ascii": "utf-8", "utf-8": "utf-8", "cp1252": "cp1252"} | dict.fromkeys(
    ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"), "utf-8-sig"
)
_SEPARATORS = ",;\t| "
_LONGEST_LINE = 100_000
_MOST_LINES_IN_A_CELL = 200
_NUMBERS_IN_A_ROW = 3  # at the least, between its first and last cell


def read_text(task: Task, file: io.BufferedReader) -> RawRows:
    import chardet  # slow to import, and a server may never be sent a file

    guess = chardet.detect(file.peek(), max_bytes=PEEK, include_encodings=_WRITTEN_AS)["encoding"]
    encoding = codecs.lookup(guess or "utf-8").name.replace("ascii", "utf-8")  # the rest may not be
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")
    lines = chain.from_iterable(_chunks(text))

    head = list(islice(lines, HEADER_WITHIN))
    separator, most = ",", Evidence(0, 0)
    for candidate in _SEPARATORS:
        found = evidence(task, next_block(_rows(head, candidate)))
        if found > most:
            separator, most = candidate, found
        if found.names == len(task.features) and found.data_rows:
            break
    return RawRows(_rows(chain(head, lines), separator), separator, _WRITTEN_AS[encoding])


def _chunks(text: io.TextIOWrapper) -> Iterator[list[str]]:
    """Whole lines, many at a time, without ever holding an endless one."""
    try:
        while chunk := text.read(_LONGEST_LINE) + text.readline(_LONGEST_LINE):
            if "\0" in chunk:
                raise InputError("The file is not text. Save it as CSV or as an .xlsx workbook.")
            lines = io.StringIO(chunk, newline="").readlines()
            if len(lines[-1]) >= _LONGEST_LINE:  # the others fit in the first read
                raise LimitError(f"The file has a line of {_LONGEST_LINE:,} characters or more.")
            yield lines
    except UnicodeError:
        raise InputError("The file's text is damaged or cut short. Save it again.") from None


def _rows(source: Iterable[str], separator: str) -> Generator[Row]:
    """Like `csv.reader`, but a quote that is never closed spoils its own line only."""
    lines, ahead, number = iter(source), deque[str](), 0
    while line := (ahead.popleft() if ahead else next(lines, "")):
        number += 1
        if '"' not in line:
            yield number, line.split() if separator == " " else line.rstrip("\r\n").split(separator)
        elif line.count('"') % 2 == 0:
            yield number, _split_quoted(line, separator)
        else:
            yield number, _split_open(line, separator, lines, ahead)


def _split_quoted(text: str, separator: str, strict: bool = False) -> list[str]:
    text = text.strip() if separator == " " else text
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=strict))
    except csv.Error:
        return []


def _split_open(line: str, separator: str, lines: Iterator[str], ahead: deque[str]) -> list[str]:
    """Look ahead for the end of a cell that holds line breaks. Failing that, the quote is text."""
    for count in range(1, _MOST_LINES_IN_A_CELL):
        if len(ahead) < count:
            ahead.extend(islice(lines, 1))
        if len(ahead) < count or ahead[count - 1].count('"') % 2:
            break
    rest = list(islice(ahead, count))
    cells = _split_quoted("".join([line, *rest]), separator, strict=True) if rest else []
    # Two stray quotes can enclose whole rows, which show as a run of separated numbers.
    enclosed = [
        part for cell in cells if "\n" in cell or "\r" in cell for part in cell.split(separator)
    ]
    if cells and (separator == " " or sum(map(is_number, enclosed)) < _NUMBERS_IN_A_ROW):
        for _ in rest:
            ahead.popleft()
        return cells
    cells = _split_quoted(line.rstrip("\r\n"), separator, strict=True)
    return cells or line.rstrip("\r\n").split(separator)
