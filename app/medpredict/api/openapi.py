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
_is_own_document = ContextVar("is_own_document", default=False)


class LazyOperation(UserDict[str, Any]):
    """A route's `openapi_extra`, built when it is first read, so that the service starts sooner."""

    def __init__(self, build: Callable[[], Json]) -> None:
        self._build = build
        self.schemas: Json = {}  # the object schemas that `_named` refers to, by name

    @property
    def data(self) -> Json:  # type: ignore[override]
        return self._named if _is_own_document.get() else self._inline

    @cached_property
    def _inline(self) -> Json:
        return self._build()

    @cached_property
    def _named(self) -> Json:
        def move_to_components(node: Json) -> Json:
            if node.get("default", "") is None:  # FastAPI leaves out null defaults too.
                del node["default"]
            if node.get("type") != "object" or "properties" not in node or "title" not in node:
                return node
            self.schemas[node["title"]] = node
            return {"$ref": f"#/components/schemas/{node['title']}"}

        operation: Json = _map_nodes(move_to_components, self._build())
        return operation


def describe_post(request: Json, reply: Json, query: type[Query] = Query) -> Json:
    """An operation with these bodies, each by media type, and these query parameters."""
    query_schema = query.model_json_schema()
    parameters = []
    for name, schema in query_schema["properties"].items():
        parameter = {"name": name, "in": "query", "description": schema.pop("description")}
        # An optional parameter is "anyOf" its type and null, but a query cannot send null.
        parameter["schema"] = schema["anyOf"][0] if "anyOf" in schema else schema
        if name in query_schema.get("required", ()):
            parameter |= {"required": True, "example": schema["examples"][0]}
        parameters.append(parameter)
    body = {"required": True, "content": request}
    return {"parameters": parameters, "requestBody": body, "responses": {"200": {"content": reply}}}


def describe_get(reply_type: type) -> Json:
    return {"responses": {"200": {"content": shared_content(reply_type)}}}


@cache
def shared_content(body: type) -> Json:
    """`json_content`, cached for a type that every model's routes use."""
    return json_content(body)


def json_content(body: Any, examples: Mapping[str, Any] | None = None) -> Json:
    """Describe a JSON body of this type.

    References are inlined, so that the schema is valid in any app that includes the route.
    """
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


def serve_document(app: FastAPI) -> None:
    """Serve `/openapi.json`, with the object schemas in `components`.

    Client generators then name those schemas, and FastAPI does not copy the large schema of an
    evaluation for every model. The document is built in a thread, because FastAPI's own route would
    block the event loop, and for 100 models that takes seconds.
    """
    generate = app.openapi
    lock = asyncio.Lock()

    def with_named_schemas() -> Json:
        token = _is_own_document.set(True)
        try:
            document = generate()  # FastAPI caches it until the routes change.
        finally:
            _is_own_document.reset(token)
        for route in app.routes:
            operation = getattr(route, "openapi_extra", None)
            if isinstance(operation, LazyOperation):
                document["components"]["schemas"] |= operation.schemas
        return document

    async def endpoint(_: Request) -> Response:
        async with lock:  # Callers that arrive together share one build.
            document = await asyncio.to_thread(app.openapi)
            return Response(orjson.dumps(document), media_type="application/json")

    app.openapi = with_named_schemas  # type: ignore[method-assign]  # as FastAPI's docs advise
    app.add_route("/openapi.json", endpoint, include_in_schema=False)


def _map_nodes(replace: Callable[[Json], Any], tree: Any) -> Any:
    """A copy of some JSON in which each object has been through `replace`, innermost first."""
    if isinstance(tree, list):
        return [_map_nodes(replace, item) for item in tree]
    if isinstance(tree, dict):
        return replace({key: _map_nodes(replace, value) for key, value in tree.items()})
    return tree
