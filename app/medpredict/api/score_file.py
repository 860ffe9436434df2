"""`/predict/{model}/file`: score an uploaded table.

The reply is CSV, a workbook, JSON, or a scored file with the summary that the web page shows. If
the columns do not fit the model, the refusal names another model that the file seems to be for.
"""

import heapq
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain, count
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
from medpredict.api.uploads import UploadQuery, read_upload, upload_content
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
from medpredict.tables.sheet import HEADER_WITHIN, LeftOut, usual_length
from medpredict.tables.writers.csv_writer import CsvWriter
from medpredict.tables.writers.xlsx_writer import XLSX, XlsxWriter
from medpredict.task.definition import Task
from medpredict.task.names import LONGEST_NAME, normalise_name

CSV = "text/csv"
WITH_SUMMARY = "application/vnd.medpredict.summary"

_ENDINGS = {CSV: "csv", XLSX: "xlsx"}
_PREVIEW_ROWS = 10
_MOST_LISTED = 100  # of the rows that failed or were left out, in a summary
_MOST_GUESSES = 3  # of the intended model, since the file is opened again for each guess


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
    """One request's work. `run` sets all other state, since a stopped trial runs it again."""

    def __init__(self, state: AppState, predictor: Predictor, request: Request) -> None:
        self._state, self._predictor, self._request = state, predictor, request
        self._query = parse_query(request, FileQuery)
        self._media_type = negotiate(request, CSV, JSON, XLSX, WITH_SUMMARY)

    def run(self, body: bytes, checkpoint: Checkpoint, add: AddAnswers) -> Response:
        state, predictor, query = self._state, self._predictor, self._query
        self._totals = totals = Totals(predictor.profile)
        table = self._open(body, checkpoint)
        summary = Summary(table, totals) if self._media_type == WITH_SUMMARY else None

        def score(block: Block) -> Predictions:
            checkpoint()
            if query.explain:
                state.check_explained(totals.scored + len(block.X))
            predictions = predictor.predict_matrix(block.X, query.explain, query.threshold)
            predictions = predictions.with_limits(block.limits)
            totals.add(block, predictions)
            add(predictions, _audited_patients(table, block))
            if summary:
                summary.add(block, predictions)
            return predictions

        with table, spooled_reply(state.settings.max_reply_bytes) as out:
            try:
                with self._writer(table, out) as writer:
                    for block in blocks_to_score(table):
                        writer.write(block, score(block))
            finally:
                state.metrics.count_refused(predictor.name, table.refused)
            headers = self._headers(table)
            if summary:
                out.seek(0, io.SEEK_END)
                length = out.write(orjson.dumps(summary.as_dict()))
                headers["X-Summary-Length"] = str(length)
        return BigResponse(out, state.traffic, self._media_type, headers)

    def _open(self, body: bytes, checkpoint: Checkpoint) -> Table:
        task = self._predictor.task
        content, _, options = read_upload(self._request, body, self._query)
        options |= self._state.settings.file_limits(checkpoint.is_trial)
        options["cancelled"] = checkpoint
        try:
            return Table(task, io.BytesIO(content), **options)
        except InputError as error:
            if error.problems[0].type not in ("unmatched_columns", "no_header"):
                raise
            served = self._state.predictors.values()
            others = [each.task for each in served if each is not self._predictor]
            name = _intended_model(content, options, task, others)
            if name is None:
                raise
        message = f"The file is for the {name} model, not for {task.name}."
        raise InputError([Problem(("body",), message, "other_model", ctx={"models": [name]})])

    def _writer(self, table: Table, out: IO[bytes]) -> Writer:
        if self._media_type == JSON:
            return JsonWriter(table, self._totals, out)
        is_workbook = not table.source.encoding
        if self._media_type == XLSX or (self._media_type == WITH_SUMMARY and is_workbook):
            return XlsxWriter(table, self._query.explain, out)
        return CsvWriter(table, self._query.explain, out)

    def _headers(self, table: Table) -> dict[str, str]:
        totals = self._totals
        sheets = sum("sheet" in each for each in table.left_out)
        headers = {
            "X-Model-Version": self._predictor.version,
            "X-Rows-Scored": str(totals.scored),
            "X-Rows-Failed": str(totals.failed),
            "X-Rows-Hidden": str(totals.hidden),
            "X-Rows-Left-Out": str(len(table.left_out) - sheets),
            "X-Sheets-Left-Out": str(sheets),
            "Vary": "Accept",
        }
        shifts = totals.shifts(table.task)
        if shifts is not None:
            headers["X-Shifted-Features"] = ", ".join(quote(shift["feature"]) for shift in shifts)
        if ending := _ENDINGS.get(self._media_type):
            filename = f"{table.task.name}-scored.{ending}"
            headers["Content-Disposition"] = f'attachment; filename="{filename}"'
        return headers


def _audited_patients(table: Table, block: Block) -> Iterator[Patient]:
    """Each row's index among the predictions, or None if it failed, and what identifies it."""
    ids, indexes = table.patient_ids_of(block), count()
    for at, number in enumerate(block.row_numbers):
        identity = {"id": ids[at] if ids else None, "row": number}
        index = None if at in block.errors else next(indexes)
        yield index, identity


def _intended_model(
    content: bytes, options: dict[str, Any], refusing: Task, others: list[Task]
) -> str | None:
    """Another model that can read the file, if no header names a feature of the refusing one."""
    try:
        names, widths = _names_and_widths(content, options, others)
    except InputError:  # The first refusal is the one to report.
        return None

    def likeness(task: Task) -> tuple[int, int]:
        """The best task has the most features named in the file, and then the nearest width."""
        spellings, needed = task.name_table.spellings, len(task.features)
        named_features = {spellings[name] for name in names & spellings.keys()}
        spare_columns = [width - needed for width in widths if width >= needed]
        return len(named_features), -min(spare_columns, default=MOST_COLUMNS)

    for task in heapq.nlargest(_MOST_GUESSES, others, key=likeness):
        with suppress(InputError), Table(task, io.BytesIO(content), **options) as table:
            header = table.layout.header if table.layout.has_header else []
            if not any(map(refusing.name_table.find, header)):
                return task.name
    return None


def _names_and_widths(
    content: bytes, options: dict[str, Any], tasks: list[Task]
) -> tuple[set[str], set[int]]:
    """Read the top of each sheet once, for the tasks' feature names and the numbers of columns."""
    sheets = read_file(
        io.BytesIO(content),
        options.get("sheet"),
        options.get("encoding"),
        options["max_unpacked_bytes"],
        is_upload=True,
        cancelled=options["cancelled"],
    )
    spellings = set(chain.from_iterable(task.name_table.spellings for task in tasks))
    names, widths = set[str](), set[int]()
    with closing(sheets):
        for sheet in chain.from_iterable(sheets):
            rows = sheet.preview or sheet.read_head()[0]
            top_rows = [cells for _, cells in rows[:HEADER_WITHIN]]
            for cells in [sheet.header or [], *top_rows]:
                short_cells = {cell for cell in cells[:MOST_COLUMNS] if len(cell) <= LONGEST_NAME}
                names |= spellings.intersection(map(normalise_name, short_cells))
            if rows:
                widths.add(usual_length(rows))
    return names, widths


class JsonWriter(Writer):
    """Writes one object in the shape of a batch's reply, a block of rows at a time."""

    def __init__(self, table: Table, totals: Totals, out: IO[bytes]) -> None:
        self._table, self._totals, self._out = table, totals, out

    def write(self, block: Block, predictions: Predictions) -> None:
        is_first = self._out.tell() == 0
        self._out.write(reply_opening(predictions) if is_first else b",")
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
    """What the page shows of a scored file. It is appended to the file, to need one reply."""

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
        has_failures_to_list = block.errors and len(self._failures) < _MOST_LISTED
        if has_failures_to_list or len(self._preview) < _PREVIEW_ROWS:
            self._list_rows(block, predictions)
        self._next_row += len(block.row_numbers)

    def _list_rows(self, block: Block, predictions: Predictions) -> None:
        answers = _row_answers(self._table, block, predictions)
        for number, answer in enumerate(answers, self._next_row):
            rows = self._failures if "error" in answer else self._preview
            rows.append({"id": None, "output_row": number} | answer)
        del self._preview[_PREVIEW_ROWS:], self._failures[_MOST_LISTED:]

    def as_dict(self) -> dict[str, Any]:
        table, totals = self._table, self._totals
        self._warnings[f"{HIDDEN_ROWS}."] = totals.hidden
        warnings = [{"message": text, "rows": n} for text, n in self._warnings.most_common() if n]
        return {
            **self._heading,
            "scored": totals.scored,
            "positive": totals.positive,
            "warned": totals.warned,
            "failed": totals.failed,
            "kind": "csv" if table.source.encoding else "xlsx",
            "preview": self._preview,
            "failures": self._failures,
            "warnings": warnings,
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
