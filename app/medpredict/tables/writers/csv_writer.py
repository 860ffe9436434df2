"""The scored file as CSV: the input's columns as they were, then ours, in the input's dialect."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import IO

import numpy as np
import orjson

from medpredict.ml.arrays import Floats
from medpredict.model.results import Predictions, RowFlags
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import Writer, scored_header
from medpredict.tables.sheet import as_text
from medpredict.tables.values import is_number

_FORMULA = re.compile(r"\s*[=+@-].|[\t\r]", re.DOTALL)
_MOVED_AT_ONCE = 1 << 20


class CsvWriter(Writer):
    """It writes UTF-8, with the byte-order mark that a spreadsheet needs unless all is ASCII."""

    def __init__(self, table: Table, explain: bool, out: IO[bytes], separator: str = "") -> None:
        self._out = out
        self._separator = separator = separator or table.source.separator
        self._decimal_mark = "," if table.layout.marks == {","} else "."
        self._width = len(table.layout.header)
        self._has_bom = table.source.encoding != "ascii" and not out.isatty()
        self._is_ascii = True
        self._needs_quotes = re.compile(f'["\r\n{separator}]' + ("|^$" if separator == " " else ""))
        # By its first sign, what may start a formula. A search for one sign is very quick.
        self._formulas = {}
        for sign in "=+@-\t".replace(separator, ""):
            start = rf'[{sign}](?<=[{separator}"\s][{sign}])'
            number = rf"(?![\d{self._decimal_mark.strip(separator)}]+[{separator}\n])"
            self._formulas[sign] = re.compile(start + number if sign == "-" else start)
        self._flags_as_text = lru_cache(maxsize=1024)(self._flag_cells)
        self._header: str | None = self._line(scored_header(table, explain))
        self._explained_cells = 1 + len(table.task.names) if explain else 0

    def write(self, block: Block, predictions: Predictions) -> None:
        threshold = self._numbers(np.array([[predictions.threshold]], np.float64))
        ending = self._separator.join(["", predictions.model_version, *threshold]) + "\r\n"
        # One join of all the pieces is much quicker than a join for each row.
        pieces = ["", self._separator, "", ending] * len(block.row_numbers)
        pieces[0::4] = self._echo(block)
        pieces[2::4] = self._results(block, predictions)
        text = "".join(pieces)
        if self._header is not None:
            text = f"{self._header}\r\n{text}"
            self._has_bom |= not text.isascii() and not self._out.isatty()
            if self._has_bom:
                self._out.write(codecs.BOM_UTF8)
            self._header = None
        self._is_ascii &= text.isascii()
        self._out.write(text.encode())

    def finish(self) -> None:
        """If text outside ASCII came only later, insert the byte-order mark, except in a pipe."""
        out = self._out
        if self._is_ascii or self._has_bom or not (out.readable() and out.seekable()):
            return
        for start in reversed(range(0, out.tell(), _MOVED_AT_ONCE)):
            out.seek(start)
            part = out.read(_MOVED_AT_ONCE)
            out.seek(start + len(codecs.BOM_UTF8))
            out.write(part)
        out.seek(0)
        out.write(codecs.BOM_UTF8)

    def _results(self, block: Block, predictions: Predictions) -> list[str]:
        labels = [self._cell(label) for label in predictions.task.labels]
        columns: list[Iterable[str]] = [
            map(labels.__getitem__, predictions.positive.tolist()),
            self._numbers(predictions.probability[:, None]),
            map(self._flags_as_text, predictions.row_flags),
        ]
        if explained := predictions.explanation:
            columns += map(self._numbers, (explained.base[:, None], explained.contributions))
        results = list(map(self._separator.join, zip(*columns, strict=True)))
        for index, error in sorted(block.errors.items()):
            # Units are written in ASCII, so that they never make a file need a byte-order mark.
            plain = unicodedata.normalize("NFKC", error).replace("μ", "u")
            results.insert(
                index, self._line(["", "", "", "", plain, *[""] * self._explained_cells])
            )
        return results

    def _echo(self, block: Block) -> list[str]:
        """The input's cells. A line that is valid CSV, and holds no formula, goes as it is."""
        lines = block.lines(self._separator)
        if lines is None:
            columns = (list(map(as_text, block.stored(c))) for c in range(self._width))
            return list(map(self._separator.join, zip(*map(self._cells, columns), strict=True)))
        for at in {*block.fitted, *self._may_hold_formulas(lines)}:
            lines[at] = self._line(block.row(at))
        return lines

    def _cells(self, texts: list[str]) -> list[str]:
        is_plain = self._separator != " " and not self._needs_quotes.search("".join(texts))
        return (
            texts
            if is_plain and not self._may_hold_formulas(texts)
            else list(map(self._cell, texts))
        )

    def _may_hold_formulas(self, lines: list[str]) -> list[int]:
        text = "\n".join(["", *lines, ""])
        patterns = (pattern for sign, pattern in self._formulas.items() if sign in text)
        places = [found.start() for pattern in patterns for found in pattern.finditer(text)]
        if not places:
            return []
        ends = np.cumsum([len(line) + 1 for line in lines])
        rows: list[int] = ends.searchsorted(places).tolist()
        return rows

    def _line(self, cells: list[str]) -> str:
        return self._separator.join(map(self._cell, cells))

    def _cell(self, text: str) -> str:
        if _FORMULA.match(text) and not is_number(text):
            text = "'" + text  # a spreadsheet would run it
        return '"' + text.replace('"', '""') + '"' if self._needs_quotes.search(text) else text

    def _flag_cells(self, flags: RowFlags) -> str:
        return self._line([*flags.as_cells(), ""])

    def _numbers(self, values: Floats) -> list[str]:
        """Each row of [n, k] as text. orjson writes the digits of `repr`, several times faster."""
        if not len(values):
            return []
        array = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        text, separator = array[2:-2].decode(), self._separator
        if self._decimal_mark == separator:  # the numbers need quotes
            rows = (row.split(",") for row in text.split("],["))
            return [self._line([number.replace(".", ",") for number in row]) for row in rows]
        return text.replace(",", separator).replace(".", self._decimal_mark).split(f"]{separator}[")
