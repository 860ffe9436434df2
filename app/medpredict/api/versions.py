"""`?version=` and V2's `/versions/{version}`: the live version answers, or its shadow."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from fastapi import Request

from medpredict.api.openapi import Json
from medpredict.api.responses import HttpError
from medpredict.api.routing import RouterBuilder
from medpredict.errors import listed

Endpoint = Callable[..., Any]

_VERSIONED = re.compile(r"/predict/|/evaluate/|.*\{version}|/models/[^/]+/(form|read|outline)")


@dataclass
class VersionedRoutes(RouterBuilder):
    """Takes a model's routes for its shadow first, if it has one, and then for the live version."""

    version: str = ""  # whose routes are being added
    is_live: bool = True
    _endpoints: dict[str, dict[str, Endpoint]] = field(default_factory=dict)  # by path and version

    def add(
        self,
        method: str,
        path: str,
        endpoint: Endpoint,
        summary: str = "",
        describe: Callable[[], Json] = dict,
        refusals: Mapping[int, str] | None = None,
        **options: Any,
    ) -> None:
        if _VERSIONED.match(path):
            endpoints = self._endpoints.setdefault(path, {})
            endpoints[self.version] = endpoint
            endpoint = _by_version(endpoints, self.version)
            refusals = {**(refusals or {}), 404: "That version is neither live nor the shadow"}
        if self.is_live:
            super().add(method, path, endpoint, summary, describe, refusals, **options)


def _by_version(endpoints: dict[str, Endpoint], live: str) -> Endpoint:
    @wraps(endpoints[live])
    async def endpoint(request: Request) -> Any:
        version = request.scope.get("path_params", {}).get("version", live)
        if request.scope["query_string"]:
            version = request.query_params.get("version", version)
        if version not in endpoints:
            shadows = [f"{each} (the shadow)" for each in endpoints if each != live]
            message = (
                f"That version is not in service. There is {listed([f'{live} (live)', *shadows])}."
            )
            raise HttpError(404, "not_found", message)
        return await endpoints[version](request)

    return endpoint
