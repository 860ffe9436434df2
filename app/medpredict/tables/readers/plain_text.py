"""Rows of a text file, read as a stream: CSV with any separator, ARFF, or JSON Lines."""

import codecs
import csv
import io
import json
import re
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import jiter
import numpy as np
from chardetng_py.detector import EncodingDetector

from medpredict.errors import InputError, LimitError, quoted
from medpredict.ml.arrays import Floats, Ints
from medpredict.tables.sheet import (
    HEADER_WITHIN,
    Chunk,
    RowChunk,
    Sheet,
    Sheets,
    TypedChunk,
    factorise,
    simple_numbers,
)

PEEK = 1 << 20  # bytes that the encoding is judged by

# The detector gives the web's names, by which these stand for Python's wider codecs.
_WEB_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "big5hkscs"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined")
_SEPARATORS = ",;\t| "
_LONGEST_LINE = 100_000
_READ_AT_ONCE = 20_000  # characters, and then the rest of the last line
_TOP_CHARACTERS, _CHUNK_CHARACTERS, _CHUNK_LINES = 100_000, 400_000, 5000
_LONGEST_KEY = 32  # bytes
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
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


class _Lines(Chunk):
    """Valid CSV with one record on each line. A cell is a place in the bytes until it is needed."""

    def __init__(
        self, first_number: int, text: str, ends: Ints, data: bytes, dialect: _Dialect
    ) -> None:
        self._text, self._ends, self._dialect = text, ends, dialect
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)
        last_cells = ends.searchsorted(np.flatnonzero(self._bytes == ord("\n")))
        self.lengths = np.diff(last_cells, prepend=-1)
        self._first_cells = last_cells - self.lengths + 1
        self.row_numbers = range(first_number, first_number + len(last_cells))

    @classmethod
    def split(cls, first_number: int, text: str, dialect: _Dialect) -> "_Lines | None":
        """It gives None for text that only the csv module can read."""
        if dialect.skipinitialspace:
            return None
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        text = text if text.endswith("\n") else f"{text}\n"
        data = text.encode(errors="surrogatepass")
        array = np.frombuffer(data, np.uint8)
        is_end = (array == ord(dialect.delimiter)) | (array == ord("\n"))
        if dialect.quotechar in text:
            is_quote = array == ord(dialect.quotechar)
            is_quoted = np.logical_xor.accumulate(is_quote)
            quotes, is_boundary = np.flatnonzero(is_quote), is_end | is_quote
            opens_cells = is_boundary[quotes[0::2] - 1].all()
            closes_cells = is_boundary[quotes[1::2] + 1].all()
            if not (opens_cells and closes_cells) or (is_quoted & (array == ord("\n"))).any():
                return None
            is_end &= ~is_quoted
        return cls(first_number, text, np.flatnonzero(is_end), data, dialect)

    def texts(self, column: int) -> list[str]:
        return self._texts_between(*self._places(column))

    def row(self, at: int) -> list[str]:
        line = self._lines[at]
        if self._dialect.quotechar not in line:
            return line.split(self._dialect.delimiter)
        return next(csv.reader([line], **self._dialect._asdict()))

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        wanted, separator = np.zeros(len(self._ends), np.bool_), self._dialect.delimiter
        width = int(self.lengths[0])
        if (self.lengths == width).all() and max(columns) < width:
            wanted.reshape(-1, width)[:, columns] = True
            values = simple_numbers(self._bytes, self._ends, wanted, separator, marks)
            return values.reshape(-1, width).T[columns]
        places = np.array(columns)[:, None]
        cells = self._first_cells + np.minimum(places, self.lengths - 1)
        wanted[cells] = True
        values = simple_numbers(self._bytes, self._ends, wanted, separator, marks)
        return np.where(places < self.lengths, values[cells], np.nan)

    def distinct(self, column: int, rows: Ints | None = None) -> tuple[list[str], Ints]:
        """Short cells are told apart by their bytes, so that only one of each is decoded."""
        starts, ends = self._places(column, slice(None) if rows is None else rows)
        sizes = ends - starts
        if sizes.max() > _LONGEST_KEY:
            return factorise(self._texts_between(starts, ends))
        # Each place of the data, as the eight bytes from there on.
        words = np.ndarray(len(self._data), "<u8", self._padded, strides=(1,))
        which: Ints = np.zeros(len(starts), np.intp)
        for offset in range(0, sizes.max(), 8):
            key = (
                words[np.minimum(starts + offset, ends)]
                & _BYTE_MASKS[np.clip(sizes - offset, 0, 8)]
            )
            which = _ranks(which * len(starts) + _ranks(key)) if offset else _ranks(key)
        example = np.empty(which.max() + 1, np.intp)
        example[which] = np.arange(len(which))
        return self._texts_between(starts[example], ends[example]), which

    def lines(self, separator: str) -> list[str] | None:
        is_same = (separator, '"') == (self._dialect.delimiter, self._dialect.quotechar)
        return self._lines if is_same else None

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split("\n")[:-1]

    @cached_property
    def _padded(self) -> bytes:
        return self._data + bytes(8)

    def _places(self, column: int, rows: Ints | slice = slice(None)) -> tuple[Ints, Ints]:
        lengths = self.lengths[rows]
        cells = self._first_cells[rows] + np.minimum(column, lengths - 1)
        starts, ends = np.where(cells, self._ends[cells - 1] + 1, 0), self._ends[cells]
        return np.where(column < lengths, starts, ends), ends

    def _texts_between(self, starts: Ints, ends: Ints) -> list[str]:
        quote = self._dialect.quotechar
        is_quoted = self._bytes[starts] == ord(quote)
        sizes = ends - starts + 1 - 2 * is_quoted  # with a byte for the line end that joins them
        stops = sizes.cumsum()
        joined = self._bytes[np.repeat(ends - is_quoted + 1 - stops, sizes) + np.arange(stops[-1])]
        joined[stops - 1] = ord("\n")
        text: str = joined.tobytes().decode(errors="surrogatepass")
        return text.replace(2 * quote, quote).split("\n")[:-1]


def _ranks(keys: Ints) -> Ints:
    """Equal keys get the same number, counting from 0."""
    ordered = np.sort(keys)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    ranks: Ints = ordered[is_new].searchsorted(keys)
    return ranks


def read_text(file: io.BufferedReader, encoding: str | None) -> Sheets:
    """One candidate for each separator at the top. They share the file, so read only one."""
    encoding = _check_encoding(encoding or _guess_encoding(file.peek()))
    texts = _texts(file, encoding)
    top = _take(texts, _TOP_CHARACTERS)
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
        chunks = _csv_chunks(
            chain([top], iter(lambda: _take(texts, _CHUNK_CHARACTERS), "")), dialect, first_number
        )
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


def _take(texts: Iterator[str], characters: int) -> str:
    """About so many characters, or fewer if the lines are short."""
    taken, lines = [], 0
    for text in texts:
        taken.append(text)
        characters -= len(text)
        lines += text.count("\n") or text.count("\r")
        if characters <= 0 or lines >= _CHUNK_LINES:
            break
    return "".join(taken)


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
        if chunk := _Lines.split(number, text, dialect):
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
            yield RowChunk(rows)


_LONGEST_JSON_LINE = 1_000_000  # bytes
_KEYS_WITHIN_LINES, _KEYS_WITHIN_BYTES = 10_000, 2 << 20
_JSON_CHUNK_SIZE = 100_000  # bytes and cells together
_FREE_CELLS = 1_000_000  # past this, the rows may have at most four cells for each byte
_MOST_NESTED = 1000  # lists and objects in one line
_NOT_AN_OBJECT = "The line is not one JSON object, in UTF-8 and with each key once."


class _JsonLine(NamedTuple):
    number: int
    size: int
    record: dict[str, Any]  # a nested value is its JSON text
    is_flat: bool = False  # whether any of its values is not nested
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
    if not any(line.is_flat for line in top):
        raise InputError(
            "The file is JSON, but not JSON Lines. Put one patient's object on each line, or save "
            "the rows as CSV."
        )
    header = list({key: None for line in top for key in line.record})
    errors: dict[int, str] = {}
    chunks = _json_chunks(chain(top, lines), header, errors)
    yield [Sheet(chunks, encoding="utf-8", header=header, decimal_mark=".", errors=errors)]


def _json_lines(file: io.BufferedReader) -> Iterator[_JsonLine]:
    for number, text in enumerate(iter(lambda: file.readline(_LONGEST_JSON_LINE), b""), 1):
        if len(text) == _LONGEST_JSON_LINE or text.count(b"[") + text.count(b"{") > _MOST_NESTED:
            raise LimitError(
                f"Line {number:,} has {_LONGEST_JSON_LINE:,} bytes or more, or over "
                f"{_MOST_NESTED:,} lists and objects. Put one patient's values on each line."
            )
        if not text.isspace():
            yield _parse_line(number, text)


def _parse_line(number: int, text: bytes) -> _JsonLine:
    try:
        record = jiter.from_json(text.removeprefix(codecs.BOM_UTF8), catch_duplicate_keys=True)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise LimitError(f"Line {number:,} nests its values over 200 deep.") from None
        record = None
    if not isinstance(record, dict):
        return _JsonLine(number, len(text), {}, error=_NOT_AN_OBJECT)
    nested = [key for key, value in record.items() if type(value) in (list, dict)]
    for key in nested:
        record[key] = json.dumps(record[key], ensure_ascii=False)
    return _JsonLine(number, len(text), record, len(nested) < len(record))


def _json_chunks(
    lines: Iterator[_JsonLine], header: list[str], errors: dict[int, str]
) -> Iterator[Chunk]:
    keys, cells_left = set(header), _FREE_CELLS
    while True:
        numbers, records, chunk_size = [], [], 0
        for number, size, record, _, error in lines:
            if not keys.issuperset(record):
                key = next(key for key in record if key not in keys)
                error = f"The key {quoted(key)} is new. Add it to the first line, with null."
            if error:
                errors[number] = error
            cells_left += 4 * size - len(header)
            if cells_left < 0:
                raise LimitError(f"Most lines have far fewer keys than the file's {len(header):,}.")
            numbers.append(number)
            records.append(record)
            chunk_size += size + len(header)
            if chunk_size >= _JSON_CHUNK_SIZE:
                break
        if not records:
            return
        yield TypedChunk(numbers, [[record.get(key) for record in records] for key in header])
