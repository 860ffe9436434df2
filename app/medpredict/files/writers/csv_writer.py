"""The scored file as CSV: the input's columns as they were, then ours, in the input's dialect."""

import codecs
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import IO

import numpy as np
import orjson

from medpredict.files.scoring import Writer, scored_header
from medpredict.files.source import PlainLines
from medpredict.files.table import Block, Table
from medpredict.files.values import is_number
from medpredict.ml.arrays import Floats
from medpredict.model.results import Predictions
from medpredict.task.warnings import RowFlags

_FORMULA = re.compile(r"\s*[=+@-].|[\t\r]", re.DOTALL)
_MOVED_AT_ONCE = 1 << 20


class CsvWriter(Writer):
    """It writes UTF-8, with the byte-order mark that a spreadsheet needs unless all is ASCII."""

    def __init__(self, table: Table, explain: bool, out: IO[bytes]) -> None:
        self._out = out
        self._separator = separator = table.source.separator
        self._decimal_comma = table.layout.marks == {","}
        self._is_marked = table.source.encoding != "ascii" and not out.isatty()
        self._is_ascii = True
        self._needs_quotes = re.compile(f'["\r\n{separator}]' + ("|^$" if separator == " " else ""))
        # In a block joined by separators, a sign that some cell needs a closer look.
        self._suspect = re.compile(
            rf'["\r\n]|[{separator}]\s*(?:[=+@]|-(?![\d.]+{re.escape(separator)}))'
            + ("" if separator == "\t" else r"|\t")
        )
        self._outcome = lru_cache(maxsize=1024)(self._flag_cells)
        self._header: str | None = self._line(scored_header(table, explain))
        self._explained_cells = (1 + len(table.task.names)) * explain

    def write(self, block: Block, predictions: Predictions) -> None:
        threshold = self._numbers(np.array([[predictions.threshold]], np.float64))
        ending = self._separator.join(["", predictions.model_version, *threshold]) + "\r\n"
        lines = map(
            self._separator.join,
            zip(self._echo(block), self._results(block, predictions), strict=True),
        )
        text = ending.join(lines) + ending
        if self._header is not None:
            text = f"{self._header}\r\n{text}"
            self._is_marked |= not text.isascii() and not self._out.isatty()
            self._out.write(codecs.BOM_UTF8 * self._is_marked)
            self._header = None
        self._is_ascii &= text.isascii()
        self._out.write(text.encode())

    def finish(self) -> None:
        """If the first accent came late, put the mark in front after all, unless it is a pipe."""
        out = self._out
        if self._is_ascii or self._is_marked or not (out.readable() and out.seekable()):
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
            map(self._outcome, predictions.row_flags),
        ]
        if explained := predictions.explanation:
            columns += map(self._numbers, (explained.base[:, None], explained.contributions))
        results = list(map(self._separator.join, zip(*columns, strict=True)))
        for index, error in sorted(block.errors.items()):
            # Our own words stay ASCII, so that they alone never make a file need the mark.
            plain = unicodedata.normalize("NFKC", error).replace("μ", "u")
            results.insert(
                index, self._line(["", "", "", "", plain, *[""] * self._explained_cells])
            )
        return results

    def _echo(self, block: Block) -> list[str]:
        """The input's cells. If none needs quotes or could be a formula, they go as they are."""
        separator = self._separator
        if isinstance(block.content, PlainLines):
            lines, joined = (
                block.content.text.split("\n")[:-1],
                block.content.text.replace("\n", separator),
            )
        else:
            lines = list(map(separator.join, block.rows))
            joined = separator.join(lines) + separator
            if joined.count(separator) != len(lines) * len(block.rows[0]) or separator == " ":
                return list(map(self._line, block.rows))
        has_sign = any(sign in joined for sign in '"\r\n\t=+@-')
        is_suspect = has_sign and self._suspect.search(separator + joined)
        return list(map(self._line, block.rows)) if is_suspect else lines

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
        text = orjson.dumps(
            np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY
        ).decode()
        rows = text[2:-2].split("],[") if len(values) else []
        if self._separator == "," and not self._decimal_comma:
            return rows
        mark = "," if self._decimal_comma else "."
        if mark == self._separator:
            return [self._line([x.replace(".", mark) for x in row.split(",")]) for row in rows]
        return [row.replace(",", self._separator).replace(".", mark) for row in rows]
