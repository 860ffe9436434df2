"""What the page shows of a scored file. It follows the file in the one reply."""

from collections import Counter
from typing import Any

from medpredict.api.http.refusals import as_detail
from medpredict.api.predict.answers import heading
from medpredict.errors import InputError
from medpredict.files.scoring import Totals
from medpredict.files.table import Block, Table
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions

WITH_SUMMARY = "application/vnd.medpredict.summary"

_PREVIEWED = 10
_MOST_LISTED = 100


class Summary:
    def __init__(self, table: Table, totals: Totals) -> None:
        self._table, self._totals = table, totals
        self._heading: dict[str, Any] = {}
        self._preview: list[dict[str, Any]] = []
        self._failures: list[dict[str, Any]] = []
        self._warnings = Counter[str]()
        self._next_row = 2  # of the scored file, whose header is its first

    def add(self, block: Block, predictions: Predictions) -> None:
        self._heading = heading(predictions)
        counts = predictions.flags[:, len(predictions.task.names) :].sum(axis=0).tolist()
        for warning, rows in zip(predictions.flagger.warnings, counts, strict=True):
            self._warnings[warning.message] += rows
        if len(self._preview) < _PREVIEWED or (block.errors and len(self._failures) < _MOST_LISTED):
            self._list_rows(block, predictions)
        self._next_row += len(block.row_numbers)

    def _list_rows(self, block: Block, predictions: Predictions) -> None:
        scored, ids = iter(predictions.records), self._table.ids_of(block)
        for index, number in enumerate(block.row_numbers):
            row = {
                "id": ids[index] if ids else None,
                "row": number,
                "output_row": self._next_row + index,
            }
            if index in block.errors:
                self._failures.append(row | {"error": block.errors[index]})
            else:
                self._preview.append(row | next(scored))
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


def validation_of(predictor: Predictor, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The report if the file has labels, or else what stands in the way."""
    # These are slow to import, and a server may never be sent a file.
    from medpredict.study.evaluate import evaluate
    from medpredict.study.report import report

    try:
        return {"report": report(evaluate(predictor, data, **options), predictor.card)}
    except InputError as error:
        return {"problems": list(map(as_detail, error.problems))}
