"""Rows of a delimited text file."""

import csv
import io
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice

from charset_normalizer import from_bytes

from app.errors import InputError, LimitError
from app.tables.layout import HEADER_WITHIN, evidence
from app.tables.source import Row, Source, take
from app.tasks.task import Task

PEEK = 1 << 20  # bytes that the encoding is judged by

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_SEPARATORS = ",;\t| "
_LONGEST_LINE = 100_000
_MOST_LINES_IN_A_CELL = 200


def read_text(task: Task, file: io.BufferedReader) -> Source:
    """A file in an 8-bit code page is written back in it, so text survives a wrong guess."""
    match = from_bytes(
        file.peek(), cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False
    )
    best = match.best()
    encoding = "utf_8_sig" if not best or (best.encoding == "utf_8" and best.bom) else best.encoding
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="")
    lines = chain.from_iterable(_chunks(text))

    head = list(islice(lines, HEADER_WITHIN))
    separator, most = ",", (0, 0)
    for candidate in _SEPARATORS:
        found = evidence(task, take(_rows(head, candidate)))
        if found > most:
            separator, most = candidate, found
        if found[0] == len(task.features):
            break
    is_wide = encoding.startswith(("utf_16", "utf_32"))
    return Source(
        _rows(chain(head, lines), separator), separator, "utf_8_sig" if is_wide else encoding
    )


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
    # Two stray quotes can enclose whole rows. Then both end lines are full rows by themselves.
    if cells and (
        separator == " " or min(s.count(separator) for s in (line, rest[-1])) < len(cells) - 1
    ):
        for _ in rest:
            ahead.popleft()
        return cells
    cells = _split_quoted(line.rstrip("\r\n"), separator, strict=True)
    return cells or line.rstrip("\r\n").split(separator)
