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

# A spreadsheet runs a cell that starts like this as a formula, which allows CSV injection.
_FORMULA = re.compile(r"\s*[=+@-].|[\t\r]", re.DOTALL)
_MOVED_AT_ONCE = 1 << 20  # bytes


class CsvWriter(Writer):
    """Writes UTF-8. Unless all of it is ASCII, it has the byte-order mark that Excel needs."""

    def __init__(self, table: Table, explain: bool, out: IO[bytes], separator: str = "") -> None:
        self._table, self._explain, self._out = table, explain, out
        self._separator = separator = separator or table.source.separator
        # `marks` are the decimal marks that the input may be using.
        self._decimal_mark = "," if table.layout.marks == {","} else "."
        # Between spaces, an empty cell would vanish without quotes.
        self._needs_quotes = re.compile(f'["\r\n{separator}]' + ("|^$" if separator == " " else ""))
        self._formula_starts = _formula_starts(separator, self._decimal_mark)
        self._cached_flag_cells = lru_cache(maxsize=1024)(self._flag_cells)
        self._has_started = self._has_bom = False
        self._is_ascii = True  # whether the rows written so far are

    def write(self, block: Block, predictions: Predictions) -> None:
        [threshold] = self._numbers(np.full((1, 1), float(predictions.threshold)))
        ending = self._separator.join(["", predictions.model_version, threshold]) + "\r\n"
        # A row is four pieces: its input, a separator, its results and the ending. One join of all
        # the pieces is much quicker than a join for each row.
        pieces = ["", self._separator, "", ending] * len(block.row_numbers)
        pieces[0::4] = self._inputs(block)
        pieces[2::4] = self._results(block, predictions)
        text = "".join(pieces)
        self._is_ascii &= text.isascii()
        if not self._has_started:
            self._start()
        self._out.write(text.encode())

    def _start(self) -> None:
        """Write the header. It waits for the first rows, so that a refused file prints nothing."""
        header = self._line(scored_header(self._table, self._explain))
        # Later rows copy the input's text, so the input's encoding counts too.
        is_ascii = self._is_ascii and header.isascii() and self._table.source.encoding == "ascii"
        self._has_bom = not (is_ascii or self._out.isatty())
        self._out.write(f"{header}\r\n".encode("utf-8-sig" if self._has_bom else "utf-8"))
        self._has_started = True

    def finish(self) -> None:
        """If text outside ASCII came only later, insert the byte-order mark, except in a pipe."""
        out = self._out
        if self._is_ascii or self._has_bom or not (out.readable() and out.seekable()):
            return
        # Move the content along to make room, from the end so that nothing is overwritten.
        for start in reversed(range(0, out.tell(), _MOVED_AT_ONCE)):
            out.seek(start)
            part = out.read(_MOVED_AT_ONCE)
            out.seek(start + len(codecs.BOM_UTF8))
            out.write(part)
        out.seek(0)
        out.write(codecs.BOM_UTF8)

    def _inputs(self, block: Block) -> list[str]:
        """Each row's own cells, joined. A line that is valid CSV and has no formula is copied."""
        lines = block.lines(self._separator)
        if lines is None:  # The input has no lines that can be copied.
            width = len(self._table.layout.header)
            columns = [self._column(block, column) for column in range(width)]
            return list(map(self._separator.join, zip(*columns, strict=True)))
        # Rewrite the rows that were padded or cut to the header's width, and any with a formula.
        for at in {*block.fitted, *self._formula_suspects(lines)}:
            lines[at] = self._line(block.row(at))
        return lines

    def _column(self, block: Block, column: int) -> list[str]:
        texts = list(map(as_text, block.stored(column)))
        may_need_quotes = self._separator == " " or self._needs_quotes.search("".join(texts))
        if may_need_quotes or self._formula_suspects(texts):
            return list(map(self._cell, texts))
        return texts

    def _formula_suspects(self, lines: list[str]) -> list[int]:
        """The indices of the lines whose cells must be checked one by one."""
        text = "\n".join(["", *lines, ""])
        offsets = []
        for sign, pattern in self._formula_starts.items():
            if sign in text:
                offsets += [found.start() for found in pattern.finditer(text)]
        if not offsets:
            return []
        line_ends = np.cumsum([len(line) + 1 for line in lines])
        indices: list[int] = line_ends.searchsorted(offsets).tolist()
        return indices

    def _results(self, block: Block, predictions: Predictions) -> list[str]:
        """Each row's cells from `prediction` to the last contribution, joined."""
        labels = list(map(self._cell, predictions.task.labels))
        columns: list[Iterable[str]] = [
            map(labels.__getitem__, predictions.positive.tolist()),
            self._numbers(predictions.probability[:, None]),
            map(self._cached_flag_cells, predictions.row_flags),
        ]
        no_explanation = []
        if explanation := predictions.explanation:
            columns += map(self._numbers, (explanation.base[:, None], explanation.contributions))
            no_explanation = [""] * (1 + len(explanation.features))
        results = list(map(self._separator.join, zip(*columns, strict=True)))
        # Refused rows have no prediction, so each is put back in its place. Its cells `prediction`,
        # `probability`, `missing` and `warnings` are empty.
        for index, error in sorted(block.errors.items()):
            # Units are written in ASCII, so that they never make a file need a byte-order mark.
            plain = unicodedata.normalize("NFKC", error).replace("μ", "u")
            results.insert(index, self._line(["", "", "", "", plain, *no_explanation]))
        return results

    def _flag_cells(self, flags: RowFlags) -> str:
        """The cells `missing` and `warnings`, and an empty `error`."""
        return self._line([*flags.as_cells(), ""])

    def _numbers(self, values: Floats) -> list[str]:
        """Each row of a matrix, joined. orjson writes the digits of `repr`, but much faster."""
        if not len(values):
            return []
        array = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
        text, separator = array[2:-2].decode(), self._separator  # as in 0.1,0.2],[0.3,0.4
        if self._decimal_mark == separator:  # Both are commas, so the numbers need quotes.
            rows = text.replace(",", " ").replace(".", ",").split("] [")
            return [self._line(row.split()) for row in rows]
        text = text.replace(",", separator).replace(".", self._decimal_mark)
        return text.split(f"]{separator}[")

    def _line(self, cells: list[str]) -> str:
        return self._separator.join(map(self._cell, cells))

    def _cell(self, text: str) -> str:
        if _FORMULA.match(text) and not is_number(text):
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if self._needs_quotes.search(text) else text


def _formula_starts(separator: str, decimal_mark: str) -> dict[str, re.Pattern[str]]:
    """For each sign that can start a formula, a pattern that finds it at the start of a cell.

    Each pattern begins with its sign and then looks behind, because that makes the search quick.
    """
    patterns = {}
    for sign in "=+@-\t".replace(separator, ""):
        pattern = rf'[{sign}](?<=[{separator}"\s][{sign}])'
        if sign == "-":  # unless the cell is a negative number
            pattern += rf"(?![\d{decimal_mark.strip(separator)}]+[{separator}\n])"
        patterns[sign] = re.compile(pattern)
    return patterns
