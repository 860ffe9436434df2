"""API keys. With any set, every route needs one unless it is listed here."""

import hashlib
import hmac
import re
from collections.abc import Iterable

from app.api.errors import HttpError

_OPEN = re.compile(
    r"/|/health|/ready|/docs|/openapi\.json|/static/.*|/swagger/.*"
    r"|/v2/health/(live|ready)|/v2/models/[^/]+(/versions/[^/]+)?/ready"
)


def is_open(path: str) -> bool:
    return _OPEN.fullmatch(path) is not None


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        # Digests are all of one length, so the time of a comparison does not show a key's.
        self._digests = [hashlib.sha256(key.encode()).digest() for key in keys]

    def check(self, path: str, headers: dict[bytes, bytes]) -> None:
        if is_open(path):
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        offered = headers.get(b"x-api-key"), token.strip() if scheme.lower() == b"bearer" else None
        digests = [hashlib.sha256(key).digest() for key in offered if key]
        if not sum(hmac.compare_digest(a, b) for a in digests for b in self._digests):
            message = "Send a valid API key, as 'Authorization: Bearer KEY' or 'X-API-Key: KEY'."
            raise HttpError(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
