"""Describe the bodies that endpoints read and write by themselves, from their types."""

from collections import UserDict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from medpredict.api.http.query import Query

Json = dict[str, Any]


class Deferred(UserDict[str, Any]):
    """A dict that is built when it is first read. Schemas are slow to build, and few runs ask."""

    def __init__(self, build: Callable[[], Json]) -> None:
        self._build = build

    @cached_property
    def data(self) -> Json:  # type: ignore[override]
        return self._build()


def describe_post(request: Json, reply: Json, query: type[Query] = Query) -> Json:
    """An operation with these bodies, each by media type, and these query parameters."""
    parameters = []
    for name, schema in query.model_json_schema()["properties"].items():
        shown = {k: v for k, v in schema.get("anyOf", [schema])[0].items() if k != "description"}
        about = schema["description"]
        parameters.append({"name": name, "in": "query", "description": about, "schema": shown})
    body = {"required": True, "content": request}
    return {"parameters": parameters, "requestBody": body, **describe_reply(reply)}


def describe_reply(content: Json) -> Json:
    return {"responses": {"200": {"content": content}}}


def json_content(body: Any, examples: Mapping[str, Any] | None = None) -> Json:
    """The schema stands whole in its route, so it is valid in any app that includes the route."""
    schema = TypeAdapter(body).json_schema()
    definitions = schema.pop("$defs", {})

    def inline(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(inline, part))
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return inline(definitions[part["$ref"].rpartition("/")[2]])
        return {key: inline(value) for key, value in part.items()}

    content = {"schema": inline(schema)}
    if examples:
        content["examples"] = {title: {"value": value} for title, value in examples.items()}
    return {"application/json": content}


def name_schemas(app: FastAPI) -> None:
    """In our own document, move those schemas to `components`, where generators give them names."""
    generate = app.openapi

    def openapi() -> Json:
        document = generate()
        components = document.setdefault("components", {}).setdefault("schemas", {})

        def hoist(part: Any) -> Any:
            if isinstance(part, list):
                return list(map(hoist, part))
            if not isinstance(part, dict):
                return part
            part = {key: hoist(value) for key, value in part.items()}
            if part.get("type") != "object" or "properties" not in part or "title" not in part:
                return part
            components[part["title"]] = part
            return {"$ref": f"#/components/schemas/{part['title']}"}

        for operation in (each for path in document["paths"].values() for each in path.values()):
            for body in (operation.get("requestBody", {}), *operation["responses"].values()):
                for content in body.get("content", {}).values():
                    if "schema" in content:
                        content["schema"] = hoist(content["schema"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # as FastAPI's docs extend it
