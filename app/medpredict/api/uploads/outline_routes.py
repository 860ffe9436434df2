"""`/models/{model}/outline` tells the page what a file holds, and how it would be read."""

import io

import orjson
from fastapi import Request, Response

from medpredict.api.http.body import Body
from medpredict.api.http.query import parse_query
from medpredict.api.http.queue import Checkpoint
from medpredict.api.http.responses import JsonReply
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.api.uploads.receiving import ReadQuery, read_upload
from medpredict.files.outline import outline_of
from medpredict.files.readers.formats import read_file
from medpredict.model.predictor import Predictor


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    settings = state.settings

    async def outline(request: Request) -> Response:
        query = parse_query(request, ReadQuery)

        def work(body: bytes, _: Checkpoint) -> bytes:
            file = io.BytesIO(read_upload(request, body, query).content)
            sheets = read_file(file, None, query.encoding, settings.max_unpacked_bytes, True)
            return orjson.dumps(outline_of(sheets, predictor.task, query.sheet))

        body = Body(request, settings.max_file_bytes, state.traffic)
        return JsonReply(await body.process(state.file_queue, work))

    routes.add("POST", f"/models/{predictor.name}/outline", outline, include_in_schema=False)
