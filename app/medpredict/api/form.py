"""For the page's form: `/models/{model}/form` has its units, and `/read` parses its text."""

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
from medpredict.files.one_row import accepted_in, read_typed, split_pasted
from medpredict.model.predictor import Predictor


class FormInput(BaseModel):
    """A pasted row or the text of each field, with the units that were chosen."""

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
        cells, stated = split_pasted(task, entry.text) if entry.text else (entry.cells, {})
        units = entry.units | stated
        example = next(iter(predictor.examples.values()))
        values, problems = read_typed(task, cells, units, example)
        read = {"cells": cells, "units": units, "values": values, "problems": problems}
        return orjson.dumps({"model_version": predictor.version, **read})

    async def read(request: Request) -> Response:
        body = Body(request, state.settings.max_single_bytes, state.traffic)
        return JsonReply(await body.process(state.batch_queue, work))

    async def form() -> Response:
        features = {
            f.name: {
                "otherUnits": f.other_units,
                "ranges": {unit: accepted_in(f, unit) for unit in ("", *f.other_units)},
            }
            for f in task.features
        }
        return JsonReply(orjson.dumps({"features": features, "equation": task.equation}))

    routes.add("GET", f"/models/{task.name}/form", form, include_in_schema=False)
    routes.add("POST", f"/models/{task.name}/read", read, include_in_schema=False)
