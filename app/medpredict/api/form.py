"""`/models/{model}/read`, which the page's form uses so that it needs no rule of its own."""

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError

from medpredict.api.http.body import Body
from medpredict.api.http.query import problems_of
from medpredict.api.http.queue import Checkpoint
from medpredict.api.http.responses import JsonReply
from medpredict.api.http.strict_json import parse_json
from medpredict.api.routing import Routes
from medpredict.api.state import AppState
from medpredict.errors import InputError
from medpredict.files.one_row import read_typed, split_pasted
from medpredict.model.predictor import Predictor


class Entry(BaseModel):
    """Either a pasted row, or the text of each field with the units that were chosen."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    text: str = ""
    cells: dict[str, str] = {}
    units: dict[str, str] = {}


def add_model_routes(routes: Routes, state: AppState, predictor: Predictor) -> None:
    task = predictor.task

    def work(content: bytes, _: Checkpoint) -> bytes:
        try:
            entry = Entry.model_validate(parse_json(content))
        except ValidationError as error:
            raise InputError(problems_of(error, ("body",))) from None
        cells, units = split_pasted(task, entry.text) if entry.text else (entry.cells, entry.units)
        example = next(iter(predictor.examples.values()))
        values, problems = read_typed(task, cells, units, example)
        read = {"cells": cells, "units": units, "values": values, "problems": problems}
        return orjson.dumps({"model_version": predictor.version, **read})

    async def read(request: Request) -> Response:
        body = Body(request, state.settings.max_single_bytes, state.transfers)
        return JsonReply(await body.process(state.batch_queue, work))

    routes.post(f"/models/{task.name}/read", read, "", dict, include_in_schema=False)
