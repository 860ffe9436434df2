"""Responses, small and big, and the choice of their media type."""

import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import mimeparse
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from medpredict.api.http.refusals import HttpError
from medpredict.api.http.traffic import TrafficLimiter, Transfer
from medpredict.errors import LimitError, UnavailableError

JSON = "application/json"

_REPLY_IN_MEMORY = 24 << 20  # a longer reply is kept in an anonymous temporary file
_CHUNK = 256 << 10
_NO_ROOM = "The service has no room for a reply this long. Split the request, or retry."
_JSON_HEADER = b"content-type", JSON.encode()


class JsonReply(Response):
    """JSON that is already encoded. It skips the general constructor, which is slow."""

    status_code, media_type, background = 200, JSON, None

    def __init__(self, body: bytes) -> None:
        self.body = body
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _JSON_HEADER]


class Spool(tempfile.SpooledTemporaryFile[bytes]):
    """Text of a limited size that waits to be sent: in memory, or in an unnamed temporary file."""

    def __init__(self, what: str, limit: int, in_memory: int) -> None:
        super().__init__(in_memory)
        self._what, self._limit = what, limit
        self._written = 0

    def write(self, text: Any) -> int:
        self._written += len(text)
        # The position is slow to ask for, and is less only if a writer has gone back.
        if self._written > self._limit and self.tell() + len(text) > self._limit:
            raise LimitError(
                f"{self._what} would take over {self._limit:,} bytes. Send fewer rows."
            )
        try:
            return super().write(text)
        except OSError:
            raise UnavailableError(_NO_ROOM, "no_room") from None


@contextmanager
def spooled_reply(limit: int) -> Iterator[IO[bytes]]:
    """A file to write a big reply in. It stays open for `BigResponse`, unless the block fails."""
    with ExitStack() as on_failure:
        try:
            yield on_failure.enter_context(Spool("The reply", limit, _REPLY_IN_MEMORY))
        except OSError:
            raise UnavailableError(_NO_ROOM, "no_room") from None
        on_failure.pop_all()


def json_reply(content: bytes, traffic: TrafficLimiter) -> Response:
    """Even a small request can get a reply that is long enough to count against the limits."""
    return JsonReply(content) if len(content) <= _CHUNK else BigResponse(content, traffic)


class BigResponse(Response):
    """Sends a file no faster than the caller reads it, and gives up on one that is too slow."""

    def __init__(
        self,
        content: IO[bytes] | bytes,
        traffic: TrafficLimiter,
        media_type: str = JSON,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._file = io.BytesIO(content) if isinstance(content, bytes) else content
        self._size = self._file.seek(0, io.SEEK_END)
        self._held = self._size if isinstance(content, bytes) else min(self._size, _REPLY_IN_MEMORY)
        self._traffic = traffic
        headers = {**(headers or {}), "content-length": str(self._size)}
        super().__init__(headers=headers, media_type=media_type)

    def close(self) -> None:
        """Free a reply that will not be sent."""
        self._file.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._file.seek(0)
        try:
            with self._file, Transfer(self._traffic) as transfer:
                transfer.hold(self._held, already_allocated=True)
                head = {
                    "type": "http.response.start",
                    "status": self.status_code,
                    "headers": self.raw_headers,
                }
                await send(head)
                has_more = True
                while has_more:
                    chunk = self._file.read(_CHUNK)
                    has_more = self._file.tell() < self._size
                    await send({"type": "http.response.body", "body": chunk, "more_body": has_more})
                    transfer.advance(len(chunk))
                    if has_more and await Request(scope, receive).is_disconnected():
                        raise ClientDisconnect
        except (TimeoutError, UnavailableError):
            raise ClientDisconnect from None
        if self.background:
            await self.background()


def negotiate(request: Request, *offered: str) -> str:
    """The media type that the Accept header ranks highest: by quality, and then by its order.

    With no preference, or no mention of anything that is offered, it is the first one offered.
    """
    ranges = ",".join(request.headers.getlist("accept")).lower()[:500].split(",")
    accept = ",".join(each for each in ranges if "/" in each or "*" in each) or "*/*"
    try:
        quality = {kind: mimeparse.quality(kind, accept) for kind in offered}
    except ValueError:
        return offered[0]
    # Of equal qualities, a type that is named beats a wildcard, and an earlier one a later one.
    best = max(offered, key=lambda kind: (quality[kind], kind in accept, -accept.find(kind)))
    if quality[best]:
        return best
    for kind in offered:
        if kind not in accept and "*" not in accept:
            return kind
    raise HttpError(406, "not_acceptable", f"This route gives {' or '.join(offered)}.")
