"""`/predict/{model}/file`."""

import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import IO, Annotated, Any, NotRequired
from urllib.parse import quote

import orjson
from fastapi import Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from medpredict.api.http.body import Body
from medpredict.api.http.query import PredictQuery, parse_query
from medpredict.api.http.queue import Checkpoint
from medpredict.api.http.responses import JSON, BigResponse, negotiate, spooled_reply
from medpredict.api.openapi import Json, describe_post, json_content
from medpredict.api.predict.answers import reply_type
from medpredict.api.recording import AddAnswers
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.uploads.json_replies import WITH_SUMMARY, JsonWriter, Summary
from medpredict.api.uploads.likely_models import likely_tasks
from medpredict.api.uploads.receiving import ReadQuery, Upload, read_upload, upload_content
from medpredict.errors import InputError, Problem
from medpredict.files.readers.formats import read_file
from medpredict.files.scoring import Totals, Writer, blocks_to_score
from medpredict.files.sheet import LeftOut
from medpredict.files.table import Block, Table
from medpredict.files.writers.csv_writer import CsvWriter
from medpredict.files.writers.xlsx_writer import XLSX, XlsxWriter
from medpredict.model.predictor import Predictor
from medpredict.model.shifts import Shift
from medpredict.monitoring.audit import Patient
from medpredict.task.definition import Task

CSV = "text/csv"


class FileQuery(ReadQuery, PredictQuery):
    pass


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
        self._totals = Totals(predictor.profile)

    def run(self, body: bytes, checkpoint: Checkpoint, add: AddAnswers) -> Response:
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
        limit = self._state.settings.file_limits["max_unpacked_bytes"]
        file = io.BytesIO(upload.content)
        others = [p.task for p in self._state.predictors.values() if p is not self._predictor]
        try:
            sheets = read_file(file, options["sheet"], options["encoding"], limit, is_upload=True)
            return likely_tasks(sheets, others)
        except InputError:  # the first refusal is the one to report
            return []

    def _table(self, task: Task, upload: Upload) -> Table:
        limits = self._state.settings.file_limits
        return Table(task, io.BytesIO(upload.content), **limits, **upload.options(self._query))

    def _write(
        self,
        table: Table,
        out: IO[bytes],
        summary: Summary | None,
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
                add(predictions, _patients(table, block))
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


def _patients(table: Table, block: Block) -> Iterator[Patient]:
    ids, indexes = table.patient_ids_of(block), count()
    for at, number in enumerate(block.row_numbers):
        identity = {"id": ids[at] if ids else None, "row": number}
        yield None if at in block.errors else next(indexes), identity
