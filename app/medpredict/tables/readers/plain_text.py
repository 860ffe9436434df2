"""Rows of a text file, read as a stream: CSV with any separator, or ARFF.

Most text is split with NumPy (`_Lines`). Text that has a line end inside quotes, a stray quote or
spaces after its separators goes through the csv module, which is slower.
"""

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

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
    factorise,
    simple_numbers,
)

PEEK = 1 << 20  # bytes that the encoding is judged by

# chardetng, which is Firefox's detector, uses the web's names. There they mean these wider codecs.
_WEB_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "big5hkscs"}
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "utf-7", "undefined")
_SEPARATORS = ",;\t| "
_NEWLINE = ord("\n")

# These sizes are in characters.
_LONGEST_LINE = 100_000
_LONGEST_RECORD = 1_000_000  # Quotes can join many lines into one record.
_READ_AT_ONCE = 20_000  # and then the rest of the last line
_TOP_CHARACTERS = 100_000  # that the separator is judged by
_CHUNK_CHARACTERS = 400_000

_CHUNK_LINES = 5000
_PREVIEW_LINES = HEADER_WITHIN + 30
_LONGEST_KEY = 32  # bytes; longer cells are compared as text
_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)  # by bytes kept
_NOT_TEXT = (
    "The file is not text, or is UTF-16 with no byte-order mark. Save it as CSV in UTF-8, or as an "
    ".xlsx workbook."
)

_ARFF_DATA = re.compile(r"^[ \t]*@data\b[^\r\n]*(\r\n|\r|\n)?", re.IGNORECASE | re.MULTILINE)
_ARFF_NAME = re.compile(r"""^[ \t]*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)""", re.I | re.M)


class _Dialect(NamedTuple):
    """Options of the csv module, by its names."""

    delimiter: str
    skipinitialspace: bool
    quotechar: str


class _Lines(Chunk):
    """Valid CSV with one record on each line. Cells are decoded only when they are asked for.

    Cells are numbered through the whole text, row after row. `ends` has the offset in `data` of
    the separator or the line end that follows each one.
    """

    def __init__(
        self, first_number: int, text: str, ends: Ints, data: bytes, dialect: _Dialect
    ) -> None:
        self._text, self._ends, self._dialect = text, ends, dialect
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)
        last_cells = ends.searchsorted(np.flatnonzero(self._bytes == _NEWLINE))
        self.lengths = np.diff(last_cells, prepend=-1)
        self._first_cells = last_cells - self.lengths + 1
        self.row_numbers = range(first_number, first_number + len(last_cells))

    @classmethod
    def split(cls, first_number: int, text: str, dialect: _Dialect) -> "_Lines | None":
        """The text as a chunk, or None if only the csv module can read it."""
        if dialect.skipinitialspace:
            return None
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.endswith("\n"):
            text += "\n"
        data = text.encode(errors="surrogatepass")
        array = np.frombuffer(data, np.uint8)
        is_newline = array == _NEWLINE
        is_end = is_newline | (array == ord(dialect.delimiter))
        if dialect.quotechar in text:
            is_quote = array == ord(dialect.quotechar)
            is_quoted = np.logical_xor.accumulate(is_quote)  # after an odd number of quotes
            # Quotes open and close in turn. Each must be at the edge of its cell, or be doubled.
            quotes = np.flatnonzero(is_quote)
            is_boundary = is_end | is_quote
            all_open = is_boundary[quotes[0::2] - 1].all()
            all_close = is_boundary[quotes[1::2] + 1].all()
            if not (all_open and all_close) or (is_quoted & is_newline).any():
                return None
            is_end &= ~is_quoted
        return cls(first_number, text, np.flatnonzero(is_end), data, dialect)

    def texts(self, column: int) -> list[str]:
        return self._decode(*self._offsets(column))

    def row(self, at: int) -> list[str]:
        line = self._lines[at]
        if self._dialect.quotechar not in line:
            return line.split(self._dialect.delimiter)
        return next(csv.reader([line], **self._dialect._asdict()))

    def part(self, rows: slice) -> Chunk:
        text = "\n".join([*self._lines[rows], ""])
        chunk = self.split(self.row_numbers[rows.start], text, self._dialect)
        assert chunk  # Each line is valid by itself.
        return chunk

    def numbers(self, columns: list[int], marks: set[str]) -> Floats:
        wanted = np.zeros(len(self._ends), np.bool_)
        separator, width = self._dialect.delimiter, int(self.lengths[0])
        if (self.lengths == width).all() and max(columns) < width:  # the usual and quicker case
            wanted.reshape(-1, width)[:, columns] = True
            values = simple_numbers(self._bytes, self._ends, wanted, separator, marks)
            return values.reshape(-1, width).T[columns]
        places = np.array(columns)[:, None]
        cells = self._first_cells + np.minimum(places, self.lengths - 1)
        wanted[cells] = True
        values = simple_numbers(self._bytes, self._ends, wanted, separator, marks)
        return np.where(places < self.lengths, values[cells], np.nan)

    def distinct(self, column: int, rows: Ints | None = None) -> tuple[list[str], Ints]:
        """Short cells are compared as integers, so that only one of each kind is decoded."""
        starts, ends = self._offsets(column, slice(None) if rows is None else rows)
        sizes = ends - starts
        if sizes.max() > _LONGEST_KEY:
            return factorise(self._decode(starts, ends))

        # The cells are put in groups, which each further eight bytes may split.
        groups: Ints = np.zeros(len(starts), np.intp)
        for offset in range(0, sizes.max(), 8):
            words = self._words[np.minimum(starts + offset, ends)]
            bytes_in_cell = np.clip(sizes - offset, 0, 8)
            ranks = _dense_ranks(words & _BYTE_MASKS[bytes_in_cell])
            groups = _dense_ranks(groups * len(starts) + ranks) if offset else ranks
        examples = np.empty(groups.max() + 1, np.intp)  # one cell of each group
        examples[groups] = np.arange(len(groups))
        return self._decode(starts[examples], ends[examples]), groups

    def lines(self, separator: str) -> list[str] | None:
        is_same = separator == self._dialect.delimiter and self._dialect.quotechar == '"'
        return self._lines if is_same else None

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split("\n")[:-1]

    @cached_property
    def _words(self) -> Ints:
        """For each offset in the data, the eight bytes that start there, as one integer."""
        return np.ndarray(len(self._data), "<u8", self._data + bytes(8), strides=(1,))

    def _offsets(self, column: int, rows: Ints | slice = slice(None)) -> tuple[Ints, Ints]:
        """Where a column's cells start and end. In a row that is too short, the two are equal."""
        lengths = self.lengths[rows]
        cells = self._first_cells[rows] + np.minimum(column, lengths - 1)
        starts = np.where(cells, self._ends[cells - 1] + 1, 0)
        ends = self._ends[cells]
        return np.where(column < lengths, starts, ends), ends

    def _decode(self, starts: Ints, ends: Ints) -> list[str]:
        """The cells without their quotes. They are copied into lines, to decode all at once."""
        quote = self._dialect.quotechar
        is_quoted = self._bytes[starts] == ord(quote)
        starts, ends = starts + is_quoted, ends - is_quoted
        sizes = ends - starts + 1  # with a byte for the line end
        line_ends = sizes.cumsum() - 1
        shifts = np.repeat(ends - line_ends, sizes)  # from each byte of the copy to its source
        copy = self._bytes[shifts + np.arange(len(shifts))]
        copy[line_ends] = _NEWLINE
        text: str = copy.tobytes().decode(errors="surrogatepass")
        return text.replace(2 * quote, quote).split("\n")[:-1]


def _dense_ranks(keys: Ints) -> Ints:
    """Each key's index among the distinct keys: the inverse of `np.unique`, but quicker."""
    ordered = np.sort(keys)
    is_new = np.append(True, ordered[1:] != ordered[:-1])
    ranks: Ints = ordered[is_new].searchsorted(keys)
    return ranks


def read_text(file: io.BufferedReader, encoding: str | None) -> Sheets:
    """One candidate sheet for each separator in the first lines. Only one of them may be read."""
    encoding = _check_encoding(encoding or _guess_encoding(file.peek()))
    texts = _texts(file, encoding)
    top = _take(texts, _TOP_CHARACTERS)
    rest = iter(lambda: _take(texts, _CHUNK_CHARACTERS), "")

    first_number, quote = 1, '"'
    arff_names = _ARFF_NAME.findall(top)
    arff_data = _ARFF_DATA.search(top) if arff_names else None
    if arff_data:
        first_number += len(_split_lines(top[: arff_data.end()]))
        top = top[arff_data.end() :]
        quote = '"' if '"' in top and "'" not in top else "'"

    lines = _split_lines(top)[:_PREVIEW_LINES]
    preview = "".join(lines)
    candidates = []
    for separator in [each for each in _SEPARATORS if each in top] or [","]:
        skips_spaces = arff_data or separator == " " or _is_followed_by_space(separator, lines)
        dialect = _Dialect(separator, bool(skips_spaces), quote)
        chunks = _csv_chunks(chain([top], rest), dialect, first_number)
        sheet = Sheet(chunks, separator=separator, encoding=encoding)
        for chunk in _csv_chunks(iter([preview]), dialect, first_number):
            sheet.preview += chunk.filled_rows()
        if arff_data:
            sheet.header = [name.strip("'\"") for name in arff_names]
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
    """Python's own name for the encoding."""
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
    """Join the next pieces, until there are this many characters or `_CHUNK_LINES` lines."""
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
    """Whether a space follows every separator. If so, a cell's quotes come after that space."""
    widest = max(lines, key=lambda line: line.count(separator), default="")
    return widest.count(separator + " ") == widest.count(separator) > 0


def _csv_chunks(texts: Iterator[str], dialect: _Dialect, number: int) -> Iterator[Chunk]:
    """Records as the csv module reads them, numbered from `number`.

    A line that starts no valid record, such as one whose quote is never closed, is read by itself
    with its quotes as text. It then spoils no other line.
    """
    waiting: deque[str] = deque()  # the lines that the csv module has yet to read
    taken: list[str] = []  # the lines of the record that is being read

    def lines() -> Iterator[str]:
        """The waiting lines, and those of the next text if a record continues there."""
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
                except csv.Error:  # Put the lines back, and read only the first.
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
