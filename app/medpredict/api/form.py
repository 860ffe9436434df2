"""`/models/{model}/read` parses what is typed or pasted into the page, by the rules for files."""

import orjson
from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, ValidationError

from medpredict.api.http.body import Body
from medpredict.api.http.query import problems_of
from medpredict.api.http.queue import Checkpoint
from medpredict.api.http.responses import JsonReply
from medpredict.api.http.strict_json import parse_json
from medpredict.api.routing import RouterBuilder
from medpredict.api.state import AppState
from medpredict.errors import InputError
from medpredict.files.one_row import read_typed, split_pasted
from medpredict.model.predictor import Predictor


class FormInput(BaseModel):
    """Either a pasted row, or the text of each field with the units that were chosen."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    text: str = ""
    cells: dict[str, str] = {}
    units: dict[str, str] = {}


def add_model_routes(routes: RouterBuilder, state: AppState, predictor: Predictor) -> None:
    task = predictor.task

    def work(content: bytes, _: Checkpoint) -> bytes:
        try:
            entry = FormInput.model_validate(parse_json(content))
        except ValidationError as error:
            raise InputError(problems_of(error, ("body",))) from None
        cells, units = split_pasted(task, entry.text) if entry.text else (entry.cells, entry.units)
        example = next(iter(predictor.examples.values()))
        values, problems = read_typed(task, cells, units, example)
        read = {"cells": cells, "units": units, "values": values, "problems": problems}
        return orjson.dumps({"model_version": predictor.version, **read})

    async def read(request: Request) -> Response:
        body = Body(request, state.settings.max_single_bytes, state.traffic)
        return JsonReply(await body.process(state.batch_queue, work))

    routes.add("POST", f"/models/{task.name}/read", read, include_in_schema=False)
