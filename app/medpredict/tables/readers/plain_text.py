"""Rows of a text file, read as a stream: CSV with any separator, ARFF, or JSON Lines."""

import codecs
import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import jiter
import numpy as np
from chardetng_py.detector import EncodingDetector

from medpredict.errors import InputError, LimitError, quoted
from medpredict.ml.arrays import Floats
from medpredict.tables.sheet import HEADER_WITHIN, Chunk, Row, Sheet, Sheets
from medpredict.tables.values import as_cell, never_blank, read_simple_numbers

PEEK = 1 << 20  # bytes that the encoding is judged by

# The detector gives the web's names, by which these stand for Python's wider codecs.
_WEB_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "big5hkscs"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined")
_SEPARATORS = ",;\t| "
_LONGEST_LINE = 100_000
_READ_AT_ONCE = _LONGEST_LINE  # characters, and then the rest of the last line
_LONGEST_RECORD = 1_000_000
_NOT_TEXT = (
    "The file is not text, or is UTF-16 with no byte-order mark. Save it as CSV in UTF-8, or as an "
    ".xlsx workbook."
)

_ARFF_DATA = re.compile(r"^[ \t]*@data\b[^\r\n]*(\r\n|\r|\n)?", re.IGNORECASE | re.MULTILINE)
_ARFF_NAME = re.compile(r"""^[ \t]*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)""", re.I | re.M)


class _Dialect(NamedTuple):
    delimiter: str
    skipinitialspace: bool
    quotechar: str


class _PlainLines(Chunk):
    """Lines without quotes. They are split into cells only if a later stage asks for the rows."""

    def __init__(self, first_number: int, text: str, separator: str) -> None:
        self._first_number, self._separator = first_number, separator
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        self._text = text if text.endswith("\n") else f"{text}\n"
        self._lines = self._text.split("\n")[:-1]

    @cached_property
    def row_numbers(self) -> Sequence[int]:
        return range(self._first_number, self._first_number + len(self._lines))

    @cached_property
    def rows(self) -> list[Row]:  # type: ignore[override]
        cells = (line.split(self._separator) for line in self._lines)
        return list(enumerate(cells, self._first_number))

    def column(self, column: int) -> list[str]:
        return [line.split(self._separator, column + 1)[column] for line in self._lines]

    def lines(self, separator: str) -> list[str]:
        return self._lines if self.was_split_at(separator) else super().lines(separator)

    def was_split_at(self, separator: str) -> bool:
        return separator == self._separator

    def numbers(self, columns: list[int], width: int, marks: set[str]) -> dict[int, Floats] | None:
        """The block parser. Each line must have `width` cells, and these must be simple numbers."""
        text, rows = np.frombuffer(self._text.encode(), np.uint8), len(self._lines)
        is_line_end = text == ord("\n")
        cell_ends = np.flatnonzero(is_line_end | (text == ord(self._separator)))
        if len(cell_ends) != rows * width or not is_line_end[cell_ends[width - 1 :: width]].all():
            return None
        if len(columns) < width:
            is_wanted = np.zeros(width, np.bool_)
            is_wanted[columns] = True
            text = text[np.repeat(np.tile(is_wanted, rows), np.diff(cell_ends, prepend=-1))]
        values = read_simple_numbers(text.tobytes(), self._separator, marks)
        if values is None:
            return None
        return dict(zip(sorted(columns), values.reshape(rows, -1).T, strict=True))


def read_text(file: io.BufferedReader, encoding: str | None) -> Sheets:
    """One candidate for each separator at the top. They share the file, so read only one."""
    encoding = _check_encoding(encoding or _guess_encoding(file.peek()))
    texts = _texts(file, encoding)
    top = next(texts, "")
    first_number, quote = 1, '"'
    names, data_mark = _ARFF_NAME.findall(top), _ARFF_DATA.search(top)
    is_arff = bool(names and data_mark)
    if names and data_mark:
        first_number += len(_split_lines(top[: data_mark.end()]))
        top = top[data_mark.end() :]
        quote = '"' if '"' in top and "'" not in top else "'"

    lines = _split_lines(top)[: HEADER_WITHIN + 30]
    candidates = []
    for separator in [each for each in _SEPARATORS if each in top] or [","]:
        skips_spaces = is_arff or separator == " " or _is_followed_by_space(separator, lines)
        dialect = _Dialect(separator, skips_spaces, quote)
        chunks = _csv_chunks(chain([top], texts), dialect, first_number)
        sheet = Sheet(chunks, separator=separator, encoding=encoding)
        for chunk in _csv_chunks(iter(["".join(lines)]), dialect, first_number):
            sheet.preview += chunk.filled_rows()
        if is_arff:
            sheet.header = [name.strip("'\"") for name in names]
            sheet.separator, sheet.decimal_mark, sheet.comment_mark = ",", ".", "%"
        candidates.append(sheet)
    yield candidates


def _guess_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start.isascii():
        return "ascii"
    detector = EncodingDetector()
    detector.feed(start, last=False)
    guess = detector.guess(tld=None, allow_utf8=True)
    return _WEB_NAMES.get(guess, guess)


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)  # this refuses codecs that are not for text
        found = codecs.lookup(name).name
    except (LookupError, ValueError):
        found = "undefined"
    if found in _NOT_CHARSETS:
        raise InputError(f"{quoted(name)} is not a known encoding, such as utf-8 or cp1252.")
    return found


def _texts(file: io.BufferedReader, encoding: str) -> Iterator[str]:
    """The decoded text, in pieces of whole lines. An overlong line is refused before it is held."""
    is_utf_8 = encoding in ("ascii", "utf-8")  # a file that starts as ASCII may go on as UTF-8
    text = io.TextIOWrapper(file, "utf-8-sig" if is_utf_8 else encoding, newline="")
    try:
        while start := text.read(_READ_AT_ONCE):
            lines = start + text.readline(_LONGEST_LINE)
            if "\0" in lines:
                raise InputError(_NOT_TEXT)
            last_line = max(start.rfind("\n"), start.rfind("\r")) + 1
            if len(lines) - last_line >= _LONGEST_LINE:  # no earlier line can be that long
                raise LimitError(f"The file has a line of {_LONGEST_LINE:,} characters or more.")
            yield lines
    except UnicodeError:
        raise InputError(
            f"Part of the file is not {'UTF-8' if is_utf_8 else encoding} text. Save it as UTF-8, "
            "or name its encoding (cp1252 in Western Europe and the Americas) with",
            "encoding",
            encoding="NAME",
        ) from None


def _split_lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _is_followed_by_space(separator: str, lines: list[str]) -> bool:
    """In a file with a space after every separator, a cell's quotes come after that space."""
    widest = max(lines, key=lambda line: line.count(separator), default="")
    return widest.count(separator + " ") == widest.count(separator) > 0


def _csv_chunks(texts: Iterator[str], dialect: _Dialect, number: int) -> Iterator[Chunk]:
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
                waiting.extend(_split_lines(next(texts, "")))
            if not waiting:
                return
            taken.append(waiting.popleft())
            yield taken[-1]

    def records(**options: Any) -> Iterator[list[str]]:
        return csv.reader(lines(), **dialect._asdict(), **options)

    for text in texts:
        if dialect.quotechar not in text and not dialect.skipinitialspace:
            chunk = _PlainLines(number, text, dialect.delimiter)
            number += len(chunk.row_numbers)
            yield chunk
            continue
        waiting.extend(_split_lines(text))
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
            yield Chunk(rows)


_LONGEST_JSON_LINE = 1_000_000  # bytes
_KEYS_WITHIN_LINES, _KEYS_WITHIN_BYTES = 10_000, 2 << 20
_JSON_CHUNK_SIZE = 100_000  # bytes and cells together
_FREE_CELLS = 1_000_000  # past this, the rows may have at most four cells for each byte
_NOT_AN_OBJECT = "The line is not one JSON object, in UTF-8 and with each key once."


class _JsonLine(NamedTuple):
    size: int
    record: dict[str, Any] | None  # None if it is blank
    error: str = ""


def read_json_lines(file: io.BufferedReader) -> Sheets:
    """Each line holds one object. The keys of the first lines are the columns."""
    lines = _json_lines(file)
    top, size = [], 0
    for line in lines:
        top.append(line)
        size += line.size
        if len(top) >= _KEYS_WITHIN_LINES or size >= _KEYS_WITHIN_BYTES:
            break
    records = [line.record for line in top if line.record]
    if all(isinstance(value, list | dict) for record in records for value in record.values()):
        raise InputError(
            "The file is JSON, but not JSON Lines. Put one patient's object on each line, or save "
            "the rows as CSV."
        )
    header = list({key: None for record in records for key in record})
    errors: dict[int, str] = {}
    chunks = _json_chunks(chain(top, lines), header, errors)
    yield [Sheet(chunks, encoding="utf-8", header=header, decimal_mark=".", errors=errors)]


def _json_lines(file: io.BufferedReader) -> Iterator[_JsonLine]:
    while text := file.readline(_LONGEST_JSON_LINE):
        if len(text) == _LONGEST_JSON_LINE:
            raise LimitError(
                f"The file has a line of JSON of {_LONGEST_JSON_LINE:,} bytes or more. Put one "
                "patient's object on each line."
            )
        if text.isspace():
            yield _JsonLine(len(text), None)
            continue
        try:
            record = jiter.from_json(text.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True)
        except ValueError:
            record = None
        if isinstance(record, dict):
            yield _JsonLine(len(text), record)
        else:
            yield _JsonLine(len(text), {}, _NOT_AN_OBJECT)


def _json_chunks(
    lines: Iterable[_JsonLine], header: list[str], errors: dict[int, str]
) -> Iterator[Chunk]:
    keys, cells_left = set(header), _FREE_CELLS
    rows: list[Row] = []
    chunk_size = 0
    for number, (size, record, error) in enumerate(lines, 1):
        cells = (
            [] if record is None else never_blank([_json_cell(record.get(key)) for key in header])
        )
        if record and not keys.issuperset(record):
            key = next(key for key in record if key not in keys)
            error = f"The key {quoted(key)} is new. Add it to the first line, with null."
        if error:
            errors[number] = error
        cells_left += 4 * size - len(cells)
        if cells_left < 0:
            raise LimitError(f"Most lines have far fewer keys than the file's {len(header):,}.")
        rows.append((number, cells))
        chunk_size += size + len(cells)
        if chunk_size >= _JSON_CHUNK_SIZE:
            yield Chunk(rows)
            rows, chunk_size = [], 0
    if rows:
        yield Chunk(rows)


def _json_cell(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return as_cell(value)
