"""Describe the bodies that endpoints read by themselves, from the types that validate them."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from medpredict.api.query import Query

Json = dict[str, Any]


def describe_request(content: Json, query: type[Query] = Query) -> Json:
    """The `openapi_extra` of a route with this body, by media type, and these query parameters."""
    parameters = []
    for name, schema in _query_schemas(query).items():
        shown = {k: v for k, v in schema.get("anyOf", [schema])[0].items() if k != "description"}
        about = schema["description"]
        parameters.append({"name": name, "in": "query", "description": about, "schema": shown})
    return {"parameters": parameters, "requestBody": {"required": True, "content": content}}


def json_content(body: TypeAdapter[Any], examples: Mapping[str, Any]) -> Json:
    """The schema stands whole in its route, so it is valid in any app that includes the route."""
    schema = body.json_schema()
    definitions = schema.pop("$defs", {})

    def inline(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(inline, part))
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return inline(definitions[part["$ref"].rpartition("/")[2]])
        return {key: inline(value) for key, value in part.items()}

    shown = {title: {"value": value} for title, value in examples.items()}
    return {"application/json": {"schema": inline(schema), "examples": shown}}


def name_request_schemas(app: FastAPI) -> None:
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
            if part.get("type") != "object" or "title" not in part:
                return part
            components[part["title"]] = part
            return {"$ref": f"#/components/schemas/{part['title']}"}

        for operations in document["paths"].values():
            body = operations.get("post", {}).get("requestBody", {})
            for content in body.get("content", {}).values():
                content["schema"] = hoist(content["schema"])
        return document

    app.openapi = openapi  # type: ignore[method-assign]  # as FastAPI's docs extend it


def _query_schemas(query: type[Query]) -> Json:
    properties: Json = query.model_json_schema()["properties"]
    return properties
