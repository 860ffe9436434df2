"""OpenAPI for the endpoints that read and write their own bodies, which FastAPI cannot infer."""

import asyncio
from collections import UserDict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from pydantic import TypeAdapter

from medpredict.api.parsing import Query

Json = dict[str, Any]


# True while our own document is built. In another app's, the schemas must stay inline.
_wants_names = ContextVar("wants_names", default=False)


class LazyOperation(UserDict[str, Any]):
    """A route's `openapi_extra`. Building every one at once would slow the start."""

    def __init__(self, build: Callable[[], Json]) -> None:
        self._build = build
        self.schemas: Json = {}  # those that it refers to by name, in our own document

    @property
    def data(self) -> Json:  # type: ignore[override]
        return self._named if _wants_names.get() else self._inline

    @cached_property
    def _inline(self) -> Json:
        return self._build()

    @cached_property
    def _named(self) -> Json:
        def hoist(node: Json) -> Json:
            if node.get("default", "") is None:  # FastAPI leaves these out too
                del node["default"]
            if node.get("type") != "object" or "properties" not in node or "title" not in node:
                return node
            self.schemas[node["title"]] = node
            return {"$ref": f"#/components/schemas/{node['title']}"}

        operation: Json = _map_nodes(hoist, self._build())
        return operation


def describe_post(request: Json, reply: Json, query: type[Query] = Query) -> Json:
    """An operation with these bodies, each by media type, and these query parameters."""
    parameters, whole = [], query.model_json_schema()
    for name, schema in whole["properties"].items():
        about = schema.pop("description")
        shown = schema["anyOf"][0] if "anyOf" in schema else schema  # a query cannot send null
        parameters.append({"name": name, "in": "query", "description": about, "schema": shown})
        if name in whole.get("required", ()):
            parameters[-1] |= {"required": True, "example": schema["examples"][0]}
    body = {"required": True, "content": request}
    return {"parameters": parameters, "requestBody": body, "responses": {"200": {"content": reply}}}


def describe_get(reply_type: type) -> Json:
    return {"responses": {"200": {"content": shared_content(reply_type)}}}


@cache
def shared_content(body: type) -> Json:
    """For a type that every model's routes use."""
    return json_content(body)


def json_content(body: Any, examples: Mapping[str, Any] | None = None) -> Json:
    """References are inlined, so that the schema is valid in any app that includes the route."""
    schema = TypeAdapter(body).json_schema()
    definitions = schema.pop("$defs", {})

    def inline(node: Json) -> Any:
        if "$ref" not in node:
            return node
        return _map_nodes(inline, definitions[node["$ref"].removeprefix("#/$defs/")])

    content = {"schema": _map_nodes(inline, schema)}
    if examples:
        content["examples"] = {title: {"value": value} for title, value in examples.items()}
    return {"application/json": content}


def name_schemas(app: FastAPI) -> None:
    """In our own document, object schemas are in `components`, so that generators name them.

    That also keeps FastAPI from copying the schema of an evaluation for every model.
    """
    generate = app.openapi

    def openapi() -> Json:
        token = _wants_names.set(True)
        try:
            document = generate()  # FastAPI keeps it until the routes change
        finally:
            _wants_names.reset(token)
        for route in app.routes:
            if isinstance(operation := getattr(route, "openapi_extra", None), LazyOperation):
                document["components"]["schemas"] |= operation.schemas
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # the way that FastAPI's docs extend it


def serve_document(app: FastAPI) -> None:
    """FastAPI's own route builds the document on the event loop: for 100 models, for seconds."""
    lock = asyncio.Lock()
    encoded: Json | None = None
    content = b""

    async def openapi(_: Request) -> Response:
        nonlocal encoded, content
        async with lock:  # callers that arrive together share one build
            document = await asyncio.to_thread(app.openapi)
            if document is not encoded:
                encoded, content = document, orjson.dumps(document)
        return Response(content, media_type="application/json")

    app.add_route("/openapi.json", openapi, include_in_schema=False)


def _map_nodes(replace: Callable[[Json], Any], tree: Any) -> Any:
    """A copy of some JSON in which each object has been through `replace`, innermost first."""
    if isinstance(tree, list):
        return [_map_nodes(replace, item) for item in tree]
    if isinstance(tree, dict):
        return replace({key: _map_nodes(replace, value) for key, value in tree.items()})
    return tree
