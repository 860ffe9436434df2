"""`/predict/{model}/file`: score an uploaded table.

The reply is CSV, a workbook, JSON, or a scored file with the summary that the web page shows. If
the columns do not fit the model, the refusal names another model that the file seems to be for.
"""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import count
from typing import IO, Annotated, Any, NotRequired
from urllib.parse import quote

import orjson
from fastapi import Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from medpredict.api.body import Body
from medpredict.api.openapi import Json, describe_post, json_content
from medpredict.api.parsing import PredictQuery, parse_query, with_options
from medpredict.api.predict import heading, reply_opening, reply_type
from medpredict.api.recording import AddAnswers
from medpredict.api.responses import JSON, BigResponse, negotiate, spooled_reply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.traffic import Checkpoint
from medpredict.api.uploads import Upload, UploadQuery, read_upload, upload_content
from medpredict.errors import InputError, Problem
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.model.shifts import Shift
from medpredict.monitoring.audit import Patient
from medpredict.options import ReadOptions
from medpredict.tables.layout import MOST_COLUMNS
from medpredict.tables.readers.formats import read_file
from medpredict.tables.reading import Block, Table
from medpredict.tables.scoring import HIDDEN_ROWS, Totals, Writer, blocks_to_score
from medpredict.tables.sheet import HEADER_WITHIN, LeftOut, Sheets, usual_length
from medpredict.tables.writers.csv_writer import CsvWriter
from medpredict.tables.writers.xlsx_writer import XLSX, XlsxWriter
from medpredict.task.definition import Task
from medpredict.task.names import LONGEST_NAME, normalise_name

CSV = "text/csv"
WITH_SUMMARY = "application/vnd.medpredict.summary"

_PREVIEW_ROWS = 10
_MOST_LISTED = 100  # of the rows that failed or were left out, in a summary
_MOST_GUESSES = 3  # at the intended model, since the file is opened again for each


class ScoringQuery(UploadQuery, PredictQuery):
    pass


FileQuery = with_options(ScoringQuery, ReadOptions)


class FailedRow(TypedDict):
    row: int
    id: NotRequired[str]
    error: str


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    task = predictor.task

    async def score_file(request: Request) -> Response:
        job = _ScoringJob(state, predictor, request)
        body = Body(request, state.settings.max_file_bytes, state.traffic)
        return await state.recorder.run(request, predictor, body, state.file_queue, job.run)

    def describe() -> Json:
        row = Annotated[int, Field(description="As a spreadsheet numbers it, counting the header")]
        answer: Any = reply_type(task, "RowAnswer", heading=False, answer=True, row=row)
        reply = reply_type(
            task,
            "FilePrediction",
            predictions=list[answer | FailedRow],
            left_out=list[LeftOut],
            shifted=list[Shift] | None,
            encoding=str | None,
        )
        examples = [list(patient.values()) for patient in predictor.examples.values()]
        replies = {CSV: {"schema": {"type": "string"}}, **json_content(reply), XLSX: {}}
        return describe_post(upload_content([list(task.names), *examples]), replies, FileQuery)

    routes.add(
        "POST",
        f"/predict/{task.name}/file",
        score_file,
        "Score a CSV file or a workbook",
        describe,
        {406: "Nothing in the Accept header can be given"},
        description=(
            "Returns the file's columns, then the results. A bad row gets an `error` and does not "
            "affect the others; the header `X-Rows-Failed` counts them."
        ),
    )


class _ScoringJob:
    def __init__(self, state: AppState, predictor: Predictor, request: Request) -> None:
        self._state, self._predictor, self._request = state, predictor, request
        self._query = parse_query(request, FileQuery)
        self._media_type = negotiate(request, CSV, JSON, XLSX, WITH_SUMMARY)

    def run(self, body: bytes, checkpoint: Checkpoint, add: AddAnswers) -> Response:
        self._totals = Totals(self._predictor.profile)
        self._limits = self._state.settings.file_limits(checkpoint.is_trial)
        self._limits["cancelled"] = checkpoint
        upload = read_upload(self._request, body, self._query)
        limit = self._state.settings.max_reply_bytes
        with self._open(upload) as table, spooled_reply(limit) as out:
            summary = Summary(table, self._totals) if self._media_type == WITH_SUMMARY else None
            try:
                self._write(table, out, summary, checkpoint, add)
            finally:
                self._state.metrics.count_refused(self._predictor.name, table.refused)
            headers = self._headers(table)
            if summary:
                content = summary.as_dict()
                out.seek(0, io.SEEK_END)
                headers["X-Summary-Length"] = str(out.write(orjson.dumps(content)))
        return BigResponse(out, self._state.traffic, self._media_type, headers)

    def _open(self, upload: Upload) -> Table:
        try:
            return self._table(self._predictor.task, upload)
        except InputError as error:
            is_mismatch = error.problems[0].type in ("unmatched_columns", "no_header")
            if is_mismatch and (name := self._intended_model(upload)):
                message = f"The file is for the {name} model, not for {self._predictor.name}."
                problem = Problem(("body",), message, "other_model", ctx={"models": [name]})
                raise InputError([problem]) from None
            raise

    def _intended_model(self, upload: Upload) -> str | None:
        """Another model that can read the file, if no header names a feature of this one."""
        find_feature = self._predictor.task.name_table.find
        for task in self._likely_tasks(upload):
            with suppress(InputError), self._table(task, upload) as table:
                if not table.layout.has_header or not any(map(find_feature, table.layout.header)):
                    return task.name
        return None

    def _likely_tasks(self, upload: Upload) -> list[Task]:
        options = upload.options(self._query)
        limit = self._limits["max_unpacked_bytes"]
        file = io.BytesIO(upload.content)
        others = [p.task for p in self._state.predictors.values() if p is not self._predictor]
        try:
            sheets = read_file(
                file,
                options.get("sheet"),
                options.get("encoding"),
                limit,
                True,
                cancelled=self._limits["cancelled"],
            )
            return _closest_tasks(sheets, others)
        except InputError:  # the first refusal is the one to report
            return []

    def _table(self, task: Task, upload: Upload) -> Table:
        limits = self._limits
        return Table(task, io.BytesIO(upload.content), **limits, **upload.options(self._query))

    def _write(
        self,
        table: Table,
        out: IO[bytes],
        summary: "Summary | None",
        checkpoint: Checkpoint,
        add: AddAnswers,
    ) -> None:
        state, query = self._state, self._query
        with self._writer(table, out) as writer:
            for block in blocks_to_score(table):
                checkpoint()
                if query.explain:
                    state.check_explained(self._totals.scored + len(block.X))
                predictions = self._predictor.predict_matrix(
                    block.X, query.explain, query.threshold
                ).with_limits(block.limits)
                self._totals.add(block, predictions)
                add(predictions, _audited_patients(table, block))
                writer.write(block, predictions)
                if summary:
                    summary.add(block, predictions)

    def _writer(self, table: Table, out: IO[bytes]) -> Writer:
        if self._media_type == JSON:
            return JsonWriter(table, self._totals, out)
        is_workbook = not table.source.encoding
        if self._media_type == XLSX or (self._media_type == WITH_SUMMARY and is_workbook):
            return XlsxWriter(table, self._query.explain, out)
        return CsvWriter(table, self._query.explain, out)

    def _headers(self, table: Table) -> dict[str, str]:
        sheets = sum("sheet" in each for each in table.left_out)
        headers = {
            "X-Model-Version": self._predictor.version,
            "X-Rows-Scored": str(self._totals.scored),
            "X-Rows-Failed": str(self._totals.failed),
            "X-Rows-Hidden": str(self._totals.hidden),
            "X-Rows-Left-Out": str(len(table.left_out) - sheets),
            "X-Sheets-Left-Out": str(sheets),
            "Vary": "Accept",
        }
        shifts = self._totals.shifts(table.task)
        if shifts is not None:
            headers["X-Shifted-Features"] = ", ".join(quote(shift["feature"]) for shift in shifts)
        if self._media_type in (CSV, XLSX):
            name = f"{self._predictor.name}-scored.{'csv' if self._media_type == CSV else 'xlsx'}"
            headers["Content-Disposition"] = f'attachment; filename="{name}"'
        return headers


def _audited_patients(table: Table, block: Block) -> Iterator[Patient]:
    ids, indexes = table.patient_ids_of(block), count()
    for at, number in enumerate(block.row_numbers):
        identity = {"id": ids[at] if ids else None, "row": number}
        yield None if at in block.errors else next(indexes), identity


def _closest_tasks(sheets: Sheets, tasks: Iterable[Task]) -> list[Task]:
    """Guess which tasks a file is for, from one reading of its first rows.

    The best have the most features named in the file, and then the nearest number of columns.
    """
    tasks = list(tasks)
    spellings = {name for task in tasks for name in task.name_table.spellings}
    names: set[str] = set()
    widths: set[int] = set()
    with closing(sheets):
        for readings in sheets:
            for sheet in readings:
                rows = sheet.preview or sheet.read_head()[0]
                top = [sheet.header or [], *(cells for _, cells in rows[:HEADER_WITHIN])]
                cells = {c for row in top for c in row[:MOST_COLUMNS] if len(c) <= LONGEST_NAME}
                names |= spellings.intersection(map(normalise_name, cells))
                if rows:
                    widths.add(usual_length(rows))

    def likeness(task: Task) -> tuple[int, int]:
        own = task.name_table.spellings
        named = {own[name] for name in names & own.keys()}
        d = len(task.features)
        spare_columns = min((width - d for width in widths if width >= d), default=MOST_COLUMNS)
        return len(named), -spare_columns

    return sorted(tasks, key=likeness, reverse=True)[:_MOST_GUESSES]


class JsonWriter(Writer):
    """Writes one object in the shape of a batch's reply, a block of rows at a time."""

    def __init__(self, table: Table, totals: Totals, out: IO[bytes]) -> None:
        self._table, self._totals, self._out = table, totals, out

    def write(self, block: Block, predictions: Predictions) -> None:
        self._out.write(b"," if self._out.tell() else reply_opening(predictions))
        rows = _row_answers(self._table, block, predictions)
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
        if len(self._preview) < _PREVIEW_ROWS or (
            block.errors and len(self._failures) < _MOST_LISTED
        ):
            self._list_rows(block, predictions)
        self._next_row += len(block.row_numbers)

    def _list_rows(self, block: Block, predictions: Predictions) -> None:
        for number, answer in enumerate(
            _row_answers(self._table, block, predictions), self._next_row
        ):
            rows = self._failures if "error" in answer else self._preview
            rows.append({"id": None, "output_row": number} | answer)
        del self._preview[_PREVIEW_ROWS:], self._failures[_MOST_LISTED:]

    def as_dict(self) -> dict[str, Any]:
        table, totals = self._table, self._totals
        self._warnings[f"{HIDDEN_ROWS}."] = totals.hidden
        return {
            **self._heading,
            **{name: getattr(totals, name) for name in ("scored", "positive", "warned", "failed")},
            "kind": "csv" if table.source.encoding else "xlsx",
            "preview": self._preview,
            "failures": self._failures,
            "warnings": [{"message": m, "rows": n} for m, n in self._warnings.most_common() if n],
            "left_out": table.left_out[:_MOST_LISTED],
            "left_out_count": len(table.left_out),
            "shifted": totals.shifts(table.task),
        }


def _row_answers(table: Table, block: Block, predictions: Predictions) -> list[dict[str, Any]]:
    """Each row's number, its id if the file has ids, and its answer or error."""
    records, ids = iter(predictions.records), table.ids_of(block)
    rows = []
    for index, number in enumerate(block.row_numbers):
        identity = {"row": number, "id": ids[index]} if ids else {"row": number}
        answer = {"error": block.errors[index]} if index in block.errors else next(records)
        rows.append(identity | answer)
    return rows
