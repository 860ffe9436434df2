"""The scored file: the input's columns as they were, then ours, in the input's dialect."""

import codecs
import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import orjson

from medpredict.ml.arrays import Floats
from medpredict.model.results import Predictions
from medpredict.schema.warnings import RowFlags
from medpredict.tables.numbers import is_number
from medpredict.tables.table import Block, Table

_FORMULA = re.compile(r"\s*[=+@-].|[\t\r]", re.DOTALL)


class CsvWriter:
    def __init__(self, table: Table, explain: bool, encoding: str | None = None) -> None:
        self._separator = separator = table.source.separator
        self._decimal_comma = table.layout.marks == {","}
        self._encode = codecs.getincrementalencoder(encoding or table.source.encoding)(
            "surrogateescape"
        ).encode
        self._needs_quotes = re.compile(f'["\r\n{separator}]' + ("|^$" if separator == " " else ""))
        # In a block joined by separators, a sign that some cell needs a closer look.
        self._suspect = re.compile(
            rf'["\r\n]|[{separator}]\s*[=+@-]' + ("" if separator == "\t" else r"|\t")
        )
        self._flag_cells = lru_cache(maxsize=1024)(self._word)

        ours = ["prediction", "probability", "missing", "warnings", "error"]
        if explain:
            ours += ["base", *(f"contribution_{name}" for name in table.task.names)]
        # A file that is scored again must not end up with two columns called `prediction`.
        theirs = [f"input_{name}" if name in ours else name for name in table.layout.header]
        self._pending = [self._line(theirs + ours)]
        self._explained_cells = len(ours) - 5

    def write(self, block: Block, predictions: Predictions) -> bytes:
        """The block's lines, after the header if this is the first."""
        columns: list[Iterable[str]] = [
            predictions.prediction.tolist(),
            self._numbers(predictions.probability[:, None]),
            map(self._flag_cells, predictions.row_flags),
        ]
        if explained := predictions.explanation:
            columns += map(self._numbers, (explained.base[:, None], explained.contributions))
        results = list(map(self._separator.join, zip(*columns, strict=True)))
        for index in sorted(block.errors):
            results.insert(
                index,
                self._line(["", "", "", "", block.errors[index], *[""] * self._explained_cells]),
            )

        lines = map(self._separator.join, zip(self._echo(block.rows), results, strict=True))
        text = "\r\n".join([*self._pending, *lines, ""])
        self._pending = []
        return self._encode(text)

    def _echo(self, rows: list[list[str]]) -> list[str]:
        separator = self._separator
        lines = list(map(separator.join, rows))
        joined = separator + separator.join(lines)
        is_plain = joined.count(separator) == len(rows) * len(rows[0]) and separator != " "
        if is_plain and not (
            any(sign in joined for sign in '"\r\n\t=+@-') and self._suspect.search(joined)
        ):
            return lines
        return list(map(self._line, rows))

    def _line(self, cells: list[str]) -> str:
        return self._separator.join(map(self._cell, cells))

    def _cell(self, text: str) -> str:
        if _FORMULA.match(text) and not is_number(text):
            text = "'" + text  # a spreadsheet would run it
        return '"' + text.replace('"', '""') + '"' if self._needs_quotes.search(text) else text

    def _word(self, flags: RowFlags) -> str:
        warnings = " ".join(f"{warning.code}:{warning.feature}" for warning in flags.warnings)
        return self._line([" ".join(flags.missing), warnings, ""])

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
