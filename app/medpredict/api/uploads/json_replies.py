"""A scored file as JSON: all its rows, or the summary that the web page shows."""

from collections import Counter
from typing import IO, Any

import orjson

from medpredict.api.predict.answers import heading, reply_opening
from medpredict.files.scoring import Totals, Writer
from medpredict.files.table import Block, Table
from medpredict.model.results import Predictions

WITH_SUMMARY = "application/vnd.medpredict.summary"

_PREVIEWED = 10
_MOST_LISTED = 100


def _answers(table: Table, block: Block, predictions: Predictions) -> list[dict[str, Any]]:
    """Each row's number, its id if the file has ids, and its answer or error."""
    records, ids = iter(predictions.records), table.ids_of(block)
    rows = []
    for index, number in enumerate(block.row_numbers):
        identity = {"row": number, "id": ids[index]} if ids else {"row": number}
        answer = {"error": block.errors[index]} if index in block.errors else next(records)
        rows.append(identity | answer)
    return rows


class JsonWriter(Writer):
    """Writes one object in the shape of a batch's reply, a block of rows at a time."""

    def __init__(self, table: Table, totals: Totals, out: IO[bytes]) -> None:
        self._table, self._totals, self._out = table, totals, out

    def write(self, block: Block, predictions: Predictions) -> None:
        self._out.write(b"," if self._out.tell() else reply_opening(predictions))
        rows = _answers(self._table, block, predictions)
        self._out.write(orjson.dumps(rows)[1:-1])  # without its brackets

    def finish(self) -> None:
        last_keys = {
            "left_out": self._table.left_out,
            "shifted": self._totals.shifts(self._table.task),
            "encoding": self._table.source.encoding,
        }
        self._out.write(b"]," + orjson.dumps(last_keys).removeprefix(b"{"))


class Summary:
    """It is appended to the scored file, so that the page gets both in one reply."""

    def __init__(self, table: Table, totals: Totals) -> None:
        self._table, self._totals = table, totals
        self._heading: dict[str, Any] = {}
        self._preview: list[dict[str, Any]] = []
        self._failures: list[dict[str, Any]] = []
        self._warnings = Counter[str]()
        self._next_row = 2  # in the scored file, where row 1 is the header

    def add(self, block: Block, predictions: Predictions) -> None:
        self._heading = heading(predictions)
        counts = predictions.warning_flags.sum(axis=0).tolist()
        for warning, rows in zip(predictions.flagger.warnings, counts, strict=True):
            self._warnings[warning.message] += rows
        if len(self._preview) < _PREVIEWED or (block.errors and len(self._failures) < _MOST_LISTED):
            self._list_rows(block, predictions)
        self._next_row += len(block.row_numbers)

    def _list_rows(self, block: Block, predictions: Predictions) -> None:
        for number, answer in enumerate(_answers(self._table, block, predictions), self._next_row):
            rows = self._failures if "error" in answer else self._preview
            rows.append({"id": None, "output_row": number} | answer)
        del self._preview[_PREVIEWED:], self._failures[_MOST_LISTED:]

    def as_dict(self) -> dict[str, Any]:
        table, totals = self._table, self._totals
        return {
            **self._heading,
            **{name: getattr(totals, name) for name in ("scored", "positive", "warned", "failed")},
            "kind": "csv" if table.source.encoding else "xlsx",
            "encoding": table.source.encoding,
            "preview": self._preview,
            "failures": self._failures,
            "warnings": [{"message": m, "rows": n} for m, n in self._warnings.most_common() if n],
            "left_out": table.left_out[:_MOST_LISTED],
            "left_out_count": len(table.left_out),
            "shifted": totals.shifts(table.task),
        }
