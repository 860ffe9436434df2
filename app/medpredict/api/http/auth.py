"""API keys. With any set, a route needs one unless it is added with `needs_key=False`."""

import hashlib
import hmac
from collections.abc import Iterable
from typing import Any

from fastapi import Depends, Request, params
from fastapi.security import APIKeyHeader, HTTPBearer

from medpredict.api.http.context import RequestContext
from medpredict.api.http.refusals import HttpError

# These two only put the schemes into OpenAPI.
_SCHEMES: tuple[Any, ...] = (
    HTTPBearer(scheme_name="bearer", auto_error=False),
    APIKeyHeader(name="X-API-Key", scheme_name="header", auto_error=False),
)


class Keys:
    def __init__(self, keys: Iterable[str] | None) -> None:
        # Digests are all of one length, so the time of a comparison does not show a key's.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys or ()]

    @property
    def dependencies(self) -> list[params.Depends]:
        return [*map(Depends, _SCHEMES), Depends(self.check)] if self._digests else []

    async def check(self, request: Request) -> None:
        context = RequestContext.of(request.scope)
        headers = context.headers
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = headers.get(b"x-api-key"), token.strip() if scheme.lower() == b"bearer" else None
        digests = [hashlib.sha256(key).digest() for key in offered if key]
        known = [b for a in digests for b in self._digests if hmac.compare_digest(a, b)]
        if not known:
            message = "Send a valid API key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'."
            raise HttpError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
        context.caller = known[0].hex()[:8]
