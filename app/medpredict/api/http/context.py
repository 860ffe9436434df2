"""What the logs need to know of a request. It travels in the request's ASGI scope."""

import itertools
import os
import re

from starlette.types import Scope

_WELL_FORMED_ID = re.compile(rb"[\w.:=+/@-]{1,128}")
_ID_PREFIX = os.urandom(8).hex()
_ID_NUMBERS = itertools.count()


class RequestContext:
    caller: str | None = None  # a fingerprint of its key
    model_version: str | None = None
    rows = 0  # that were answered

    def __init__(self, scope: Scope) -> None:
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        if given and _WELL_FORMED_ID.fullmatch(given):
            self.id = given.decode()
        else:
            self.id = f"{_ID_PREFIX}-{next(_ID_NUMBERS):x}"

    @classmethod
    def of(cls, scope: Scope) -> "RequestContext":
        context: RequestContext | None = scope.get("medpredict")
        if context is None:
            context = scope["medpredict"] = cls(scope)
        return context
