"""A scored file as JSON, in the shape of a batch's reply."""

from typing import IO, Any

import orjson

from medpredict.api.predict.answers import heading
from medpredict.files.scoring import Totals, Writer
from medpredict.files.table import Block, Table
from medpredict.model.results import Predictions


class JsonWriter(Writer):
    def __init__(self, table: Table, totals: Totals, out: IO[bytes]) -> None:
        self._table, self._totals, self._out = table, totals, out
        self._has_begun = False

    def write(self, block: Block, predictions: Predictions) -> None:
        scored, ids = iter(predictions.records), self._table.ids_of(block)
        rows = []
        for index, number in enumerate(block.row_numbers):
            entry: dict[str, Any] = {"row": number, "id": ids[index]} if ids else {"row": number}
            rows.append(
                entry | ({"error": block.errors[index]} if index in block.errors else next(scored))
            )
        if self._has_begun:
            self._out.write(b"," + orjson.dumps(rows)[1:-1])
        else:
            self._out.write(orjson.dumps(heading(predictions) | {"predictions": rows})[:-2])
        self._has_begun = True

    def finish(self) -> None:
        summary = {
            "left_out": self._table.left_out,
            "shifted": self._totals.shifts(self._table.task),
            "encoding": self._table.source.encoding,
        }
        self._out.write(b"]," + orjson.dumps(summary)[1:])
