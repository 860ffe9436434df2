"""`/predict/{model}/file`."""

import tempfile
from contextlib import ExitStack
from typing import IO, Annotated, Any

from fastapi import Request, Response
from pydantic import Field
from typing_extensions import TypedDict

from medpredict.api.body import Body
from medpredict.api.openapi import describe_request
from medpredict.api.predict.replies import reply_type
from medpredict.api.query import PredictQuery, parse_query
from medpredict.api.responses import JSON, REPLY_IN_MEMORY, BigResponse, negotiate
from medpredict.api.routing import Routes
from medpredict.api.upload import JsonWriter, uploaded_file
from medpredict.errors import UnavailableError
from medpredict.ml.arrays import Floats
from medpredict.model.predictor import Predictor
from medpredict.model.results import Predictions
from medpredict.serving.queue import Checkpoint
from medpredict.serving.state import AppState
from medpredict.tables.output import CsvWriter
from medpredict.tables.scoring import Totals, score_table
from medpredict.tables.table import Table


class FileQuery(PredictQuery):
    sheet: str | None = Field(
        default=None, description="The sheet to read, if several of a workbook's hold data."
    )


class FailedRow(TypedDict):
    row: int
    error: str


def add_model_routes(routes: Routes, state: AppState, predictor: Predictor) -> None:
    task = predictor.task

    async def score_file(request: Request) -> Response:
        query = parse_query(request.scope["query_string"], FileQuery)
        body = Body(request, state.settings.max_file_bytes, state.transfers)
        return await body.process(
            state.file_queue,
            lambda content, check: _score_file(state, predictor, request, query, content, check),
        )

    row = Annotated[int, Field(description="As a spreadsheet numbers it, counting the header")]
    answer: Any = reply_type(task, "RowAnswer", heading=False, answer=True, row=row)
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    rows = [task.names, *(patient.values() for patient in predictor.card["examples"].values())]
    sample = "".join(",".join("" if x is None else str(x) for x in row) + "\n" for row in rows)
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    content = {
        "text/csv": {"schema": {"type": "string"}, "example": sample},
        "multipart/form-data": {"schema": form},
    }
    routes.post(
        f"/predict/{task.name}/file",
        score_file,
        "Score a CSV file or a workbook",
        reply=reply_type(task, "FilePrediction", predictions=list[answer | FailedRow]),
        other_replies={"text/csv": {"schema": {"type": "string"}}},
        openapi_extra=describe_request(content, FileQuery),
    )


def _score_file(
    state: AppState,
    predictor: Predictor,
    request: Request,
    query: FileQuery,
    body: bytes,
    checkpoint: Checkpoint,
) -> Response:
    settings, totals = state.settings, Totals()
    as_json = negotiate(request, "text/csv", JSON) == JSON

    def predict(X: Floats) -> Predictions:
        checkpoint()
        if query.explain:
            state.check_explained(totals.scored + len(X))
        return state.predict(predictor, X, query.explain, query.threshold)

    file = uploaded_file(body, request.headers.get("content-type", "").encode("latin-1"))
    limits = {"max_rows": settings.max_file_rows, "max_unpacked_bytes": settings.max_unpacked_bytes}
    with (
        Table(predictor.task, file, sheet=query.sheet, **limits) as table,
        ExitStack() as on_failure,
    ):
        out: IO[bytes] = on_failure.enter_context(tempfile.SpooledTemporaryFile(REPLY_IN_MEMORY))
        writer = JsonWriter(table) if as_json else CsvWriter(table, query.explain)
        try:
            for block, predictions in score_table(table, predict, totals):
                state.metrics.count_refused(predictor.name, block.refused)
                out.write(writer.write(block, predictions))
            out.write(JsonWriter.ending if as_json else b"")
        except OSError:
            message = "The service has no room for a reply this long. Split the file, or try again."
            raise UnavailableError(message, "no_room") from None
        on_failure.pop_all()

    headers = {
        "X-Model-Version": predictor.version,
        "X-Rows-Scored": str(totals.scored),
        "X-Rows-Failed": str(totals.failed),
    }
    if as_json:
        return BigResponse(out, state.transfers, JSON, headers)
    charset = "windows-1252" if table.source.encoding == "cp1252" else "utf-8"
    headers["Content-Disposition"] = f'attachment; filename="{predictor.name}-scored.csv"'
    return BigResponse(out, state.transfers, f"text/csv; charset={charset}", headers)
