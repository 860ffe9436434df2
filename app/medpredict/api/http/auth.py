"""API keys. With any set, a route needs one unless it is added with `needs_key=False`."""

import hashlib
import hmac
from collections.abc import Iterable
from typing import Any

from fastapi import Depends, Request, params
from fastapi.security import APIKeyHeader, HTTPBearer

from medpredict.api.http.middleware import context_of
from medpredict.api.http.refusals import HttpError

# These two only put the schemes into OpenAPI.
_SCHEMES: tuple[Any, ...] = (
    HTTPBearer(scheme_name="bearer", auto_error=False),
    APIKeyHeader(name="X-API-Key", scheme_name="header", auto_error=False),
)


class ApiKeys:
    def __init__(self, keys: Iterable[str] | None) -> None:
        # Digests all have the same length, so a comparison's duration cannot reveal a key's length.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys or ()]

    @property
    def dependencies(self) -> list[params.Depends]:
        return [*map(Depends, _SCHEMES), Depends(self.check)] if self._digests else []

    async def check(self, request: Request) -> None:
        context = context_of(request.scope)
        offered = [context.headers.get(b"x-api-key", b"")]
        scheme, _, token = context.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            offered.append(token.strip())
        for key in filter(None, offered):
            digest = hashlib.sha256(key).digest()
            if any(hmac.compare_digest(digest, known) for known in self._digests):
                context.caller = digest.hex()[:8]
                return
        message = "Send a valid API key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'."
        raise HttpError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
