"""`/predict/{model}/file`."""

import re
import tempfile
from contextlib import ExitStack
from functools import partial

from app.api.codecs.parsing import FileQuery, parse_query
from app.api.codecs.upload import JsonWriter, uploaded_file
from app.api.errors import HttpError
from app.api.exchange import JSON, Exchange, Reply
from app.api.gateway import Gateway
from app.api.runtime import Runtime
from app.ml.arrays import Floats
from app.service import Scores
from app.tables.output import CsvWriter
from app.tables.scoring import Totals, score_table
from app.tables.table import Table
from app.tasks import TASKS
from app.tasks.task import Task

_REPLY_IN_MEMORY = 24 << 20  # a longer one goes to a file that has no name


def add_routes(app: Gateway, runtime: Runtime) -> None:
    for task in TASKS.values():
        handler = partial(_answer, task, runtime)
        app.add_direct(
            f"/predict/{task.name}/file",
            handler,
            summary="Score a CSV file or a workbook",
            tags=[task.name],
        )


async def _answer(task: Task, runtime: Runtime, exchange: Exchange) -> None:
    query = parse_query(exchange.scope["query_string"], FileQuery)
    work = partial(_score_file, task, runtime, query, exchange.headers)
    await runtime.files.answer(exchange, runtime.settings.max_file_bytes, work)


def _score_file(
    task: Task, runtime: Runtime, query: FileQuery, headers: dict[bytes, bytes], body: bytes
) -> Reply:
    settings, model, totals = runtime.settings, runtime.registry.current[task.name], Totals()
    as_json = _prefers_json(headers.get(b"accept", b""))

    def score(X: Floats) -> Scores:
        runtime.check_explained(totals.scored + len(X), query.options)
        return runtime.score(model, X, query.options)

    file = uploaded_file(body, headers.get(b"content-type", b""))
    limits = {"max_rows": settings.max_file_rows, "max_unpacked_bytes": settings.max_unpacked_bytes}
    with Table(task, file, sheet=query.sheet, **limits) as table, ExitStack() as on_failure:
        out = on_failure.enter_context(tempfile.SpooledTemporaryFile(_REPLY_IN_MEMORY))
        writer = JsonWriter(table) if as_json else CsvWriter(table, query.explain)
        try:
            for block, scores in score_table(table, score, totals):
                runtime.metrics.count_refused(task.name, block.refused)
                out.write(writer.write(block, scores))
            out.write(JsonWriter.ending if as_json else b"")
        except OSError:
            message = "The service has no room for a reply this long. Split the file, or try again."
            raise HttpError(503, "no_room", message, {"Retry-After": "5"}) from None
        on_failure.pop_all()

    charset = b"windows-1252" if table.source.encoding == "cp1252" else b"utf-8"
    as_csv = [
        (b"content-type", b"text/csv; charset=" + charset),
        (b"content-disposition", b'attachment; filename="%s-scored.csv"' % task.name.encode()),
    ]
    summary = [
        (b"x-model-version", model.version.encode()),
        (b"x-rows-scored", b"%d" % totals.scored),
        (b"x-rows-failed", b"%d" % totals.failed),
    ]
    return Reply(out, [*([JSON] if as_json else as_csv), *summary])


def _prefers_json(accept: bytes) -> bool:
    """Whether the Accept header ranks JSON above CSV: by quality, then by order."""
    offers = re.findall(
        rb"(application/json|text/csv)(?:[^,]*?\bq=([\d.]+))?", accept[:500].lower()
    )
    best = max(offers, key=lambda offer: offer[1] or b"1", default=(b"", b""))
    return bool(best[0] == b"application/json")
