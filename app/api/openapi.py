"""Complete FastAPI's OpenAPI document with the routes that read their own requests."""

import re
from copy import deepcopy
from typing import Any, Final

from pydantic import TypeAdapter

from app.api import schemas
from app.api.auth import is_open
from app.api.codecs.parsing import FileQuery, Query
from app.api.codecs.tensors import InferenceRequest
from app.tasks import TASKS
from app.tasks.task import Task

Json = dict[str, Any]

_ABOUT = (
    "Checked, explained predictions for breast cancer and diabetes. `probability` is always that "
    "of the disease. For research and teaching: this is not a medical device."
)
_REFUSALS = {
    "408": "The body stopped arriving",
    "413": "The request is over a limit",
    "503": "The service is full: retry after the seconds in Retry-After",
}
_SECURITY = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}


def complete(document: Json, *, needs_key: bool) -> Json:
    document["info"]["description"] = _ABOUT
    components = document["components"]
    describe = _Describer(components["schemas"])
    for task in TASKS.values():
        for path, details in describe.posts(task).items():
            document["paths"][path]["post"].update(details)

    for path, operations in document["paths"].items():
        is_v2 = path.startswith("/v2")
        error = describe.content(schemas.InferenceError if is_v2 else schemas.Error)
        for method, operation in operations.items():
            operation["operationId"] = "_".join([method, *re.findall(r"\w+", path)])
            refusals = {}
            if method == "post":
                refusals = {"400" if is_v2 else "422": "The content is refused", **_REFUSALS}
            if "{version}" in path:
                refusals["404"] = "That version is not in service"
                version = {"name": "version", "in": "path", "required": True}
                operation["parameters"] = [version | {"schema": {"type": "string"}}]
            if needs_key and not is_open(path):
                refusals["401"] = "No valid API key"
                operation["security"] = [{name: []} for name in _SECURITY]
                components["securitySchemes"] = _SECURITY
            for status, about in sorted(refusals.items()):
                operation["responses"][status] = {"description": about, "content": error}
    return document


class _Describer:
    def __init__(self, components: Json) -> None:
        self._components = components

    def content(self, model: Any, examples: Json | None = None) -> Json:
        """A JSON body of this type. The types that it names become components."""
        key: Final = "body", "validation"
        found, named = TypeAdapter.json_schemas(
            [(*key, TypeAdapter(model))],
            ref_template="#/components/schemas/{model}",
        )
        self._components.update(named["$defs"])
        shown = {"examples": {k: {"value": v} for k, v in examples.items()}} if examples else {}
        return {"application/json": {"schema": found[key], **shown}}

    def posts(self, task: Task) -> dict[str, Json]:
        single, batch = schemas.request_models(task)
        named = {
            title: dict(zip(task.names, row, strict=True)) for title, row in task.examples.items()
        }
        rows = list(task.examples.values())
        instances = [{"id": f"00{at}", **values} for at, values in enumerate(named.values(), 1)]
        tensor = {
            "name": "rows",
            "shape": [len(rows), len(task.names)],
            "datatype": "FP64",
            "data": rows,
        }
        fields = "\n".join(
            f"| `{f.name}` | {f.meaning} | {f.accepted}{', or null' if f.optional else ''} |"
            for f in task.features
        )

        predict, v2 = f"/predict/{task.name}", f"/v2/models/{task.name}"
        infer = self._post(
            self.content(InferenceRequest, {"Two rows": {"inputs": [tensor]}}),
            self.content(schemas.InferenceResponse),
        )
        return {
            predict: {
                "description": f"| Feature | Meaning | Accepted |\n|---|---|---|\n{fields}",
                **self._post(
                    self.content(single, named | {"As an array": {"features": rows[0]}}),
                    self.content(schemas.Prediction),
                    Query,
                ),
            },
            f"{predict}/batch": {
                "description": "Answers come in order. One bad instance refuses the request.",
                **self._post(
                    self.content(batch, {"Two patients": {"instances": instances}}),
                    self.content(schemas.BatchPrediction),
                    Query,
                ),
            },
            f"{predict}/file": {
                "description": (
                    "Returns the file's columns, then the results. A bad row gets an `error` and "
                    "does not affect the others; the header `X-Rows-Failed` counts them."
                ),
                **self._post(
                    _upload(task),
                    {"text/csv": {"schema": {"type": "string"}}}
                    | self.content(schemas.FilePrediction),
                    FileQuery,
                ),
            },
            f"{v2}/infer": infer,
            f"{v2}/versions/{{version}}/infer": deepcopy(infer),
        }

    def _post(self, request: Json, reply: Json, query: type[Query] | None = None) -> Json:
        parameters = [
            {
                "name": name,
                "in": "query",
                "description": schema["description"],
                "schema": schema.get("anyOf", [schema])[0],
            }
            for name, schema in (query.model_json_schema()["properties"] if query else {}).items()
        ]
        return {
            "parameters": parameters,
            "requestBody": {"required": True, "content": request},
            "responses": {"200": {"description": "Scored", "content": reply}},
        }


def _upload(task: Task) -> Json:
    file = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    rows = [task.names, *task.examples.values()]
    sample = "".join(
        ",".join("" if cell is None else str(cell) for cell in row) + "\n" for row in rows
    )
    return {
        "multipart/form-data": {"schema": form},
        "text/csv": {"schema": {"type": "string"}, "example": sample},
    }
