"""Rows of a text file: CSV with any separator, or ARFF."""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import chain
from typing import Any, NamedTuple

from medpredict.errors import InputError, LimitError, quoted
from medpredict.files.header import HEADER_WITHIN, Evidence
from medpredict.files.source import Batch, PlainLines, RawRows, Row, read_head

PEEK = 1 << 20  # bytes that the encoding is judged by

# What spreadsheets and databases save. More candidates would only make a short file's guess worse.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1250", "cp1251",
    "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "big5hkscs",
)  # fmt: skip
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined")
_SEPARATORS = ",;\t| "
_LONGEST_LINE = 100_000
_CHUNK = _LONGEST_LINE  # characters that are read at once, and then the rest of a line
_LONGEST_RECORD = 1_000_000

_ARFF_DATA = re.compile(r"^[ \t]*@data\b[^\r\n]*(\r\n|\r|\n)?", re.IGNORECASE | re.MULTILINE)
_ARFF_NAME = re.compile(r"""^[ \t]*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)""", re.I | re.M)


class _Dialect(NamedTuple):
    delimiter: str
    skipinitialspace: bool = False
    quotechar: str = '"'


def read_text(
    file: io.BufferedReader, encoding: str | None, evidence: Callable[[list[Row]], Evidence]
) -> RawRows:
    """`evidence` judges each separator by the rows that it gives."""
    encoding = _check_encoding(encoding or _guess_encoding(file.peek()))
    chunks = _chunks(file, encoding)
    top = next(chunks, "")
    names, data = _ARFF_NAME.findall(top), _ARFF_DATA.search(top)
    if not (names and data):
        dialect = _best_dialect(top, '"', evidence)
        return RawRows(_batches(chain([top], chunks), dialect, 1), dialect.delimiter, encoding)

    rest, first_number = top[data.end() :], len(_lines(top[: data.end()])) + 1
    quote = '"' if '"' in rest and "'" not in rest else "'"
    dialect = _best_dialect(rest, quote, evidence)._replace(skipinitialspace=True)
    batches = _batches(chain([rest], chunks), dialect, first_number)
    header = [name.strip("'\"") for name in names]
    return RawRows(batches, ",", encoding, header, decimal_mark=".", comment_mark="%")


def _guess_encoding(start: bytes) -> str:
    import chardet  # slow to import, and a server may never be sent a file

    guess = chardet.detect(start, max_bytes=PEEK, include_encodings=_ENCODINGS)["encoding"]
    if guess is None:
        raise InputError("The file is not text. Save it as CSV or as an .xlsx workbook.")
    return guess


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)  # this refuses codecs that are not for text
        found = codecs.lookup(name).name
    except (LookupError, ValueError):
        found = "undefined"
    if found in _NOT_CHARSETS:
        raise InputError(f"{quoted(name)} is not a known encoding, such as utf-8 or cp1252.")
    return found


def _chunks(file: io.BufferedReader, encoding: str) -> Iterator[str]:
    """Whole lines, many at a time, without ever holding an endless one."""
    is_utf_8 = encoding in ("ascii", "utf-8")  # a file that starts as ASCII may go on as UTF-8
    text = io.TextIOWrapper(file, "utf-8-sig" if is_utf_8 else encoding, newline="")
    try:
        while start := text.read(_CHUNK):
            chunk = start + text.readline(_LONGEST_LINE)
            if "\0" in chunk:
                raise InputError("The file is not text. Save it as CSV or as an .xlsx workbook.")
            last_line = max(start.rfind("\n"), start.rfind("\r")) + 1
            if len(chunk) - last_line >= _LONGEST_LINE:  # the others fit in the first read
                raise LimitError(f"The file has a line of {_LONGEST_LINE:,} characters or more.")
            yield chunk
    except UnicodeError:
        raise InputError(
            f"Part of the file is not {'UTF-8' if is_utf_8 else encoding} text. Save it as UTF-8, "
            "or name its encoding (cp1252 in Western Europe and the Americas) with",
            "encoding",
            encoding="NAME",
        ) from None


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _best_dialect(top: str, quote: str, evidence: Callable[[list[Row]], Evidence]) -> _Dialect:
    lines = _lines(top)[: HEADER_WITHIN + 30]

    def merit(dialect: _Dialect) -> Evidence:
        return evidence(read_head(_batches(iter(["".join(lines)]), dialect, 1)))

    present = [separator for separator in _SEPARATORS if separator in top] or [","]
    candidates = [_Dialect(separator, separator == " ", quote) for separator in present]
    best = candidates[0] if len(candidates) == 1 else max(candidates, key=merit)
    # In a file with a space after every separator, the quotes come after that space.
    separator = best.delimiter
    widest = max(lines, key=lambda line: line.count(separator), default="")
    is_spaced = widest.count(separator + " ") == widest.count(separator) > 0
    return best._replace(skipinitialspace=best.skipinitialspace or is_spaced)


def _batches(chunks: Iterator[str], dialect: _Dialect, number: int) -> Generator[Batch]:
    """Records as the csv module reads them, numbered from `number`.

    A line that starts no valid record, such as one whose quote is never closed, is read by itself
    with its quotes as text. It then spoils no other line.
    """
    waiting: deque[str] = deque()
    taken: list[str] = []  # the lines of the record that is being read

    def lines() -> Iterator[str]:
        while True:
            if not waiting:
                if sum(map(len, taken)) > _LONGEST_RECORD:
                    raise LimitError(f"The file has a row of over {_LONGEST_RECORD:,} characters.")
                waiting.extend(_lines(next(chunks, "")))
            if not waiting:
                return
            taken.append(waiting.popleft())
            yield taken[-1]

    def records(**options: Any) -> Iterator[list[str]]:
        return csv.reader(lines(), **dialect._asdict(), **options)

    for chunk in chunks:
        if dialect.quotechar not in chunk and not dialect.skipinitialspace:
            text = chunk.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n") + "\n"
            yield PlainLines(number, text, dialect.delimiter)
            number += text.count("\n")
            continue
        waiting.extend(_lines(chunk))
        reader = records(strict=True)
        while waiting:
            rows, characters = [], 0
            while waiting and characters < _LONGEST_LINE:
                taken.clear()
                try:
                    cells = next(reader)
                except csv.Error:
                    waiting.extendleft(reversed(taken))
                    taken.clear()
                    cells = next(records(quoting=csv.QUOTE_NONE))
                    reader = records(strict=True)
                if dialect.delimiter == " " and taken[-1].rstrip("\r\n").endswith(" "):
                    cells = cells[:-1]  # spaces at the end of a line start no cell
                rows.append((number, cells))
                number += 1
                characters += sum(map(len, taken))
            yield rows
