"""One request and its reply, directly on ASGI."""

import asyncio
import io
import itertools
import os
import re
from collections.abc import Iterable
from typing import IO, NamedTuple

from starlette.types import Message, Receive, Scope, Send

from app.api.errors import ClientGone, HttpError
from app.errors import LimitError

Headers = Iterable[tuple[bytes, bytes]]

JSON = (b"content-type", b"application/json")

_WELL_FORMED_ID = re.compile(rb"[\w.:=+/@-]{1,128}")
_ID_PREFIX = os.urandom(8).hex().encode()
_ID_NUMBERS = itertools.count()
_SMALL_BYTES = 16 << 10
_CHUNK = 256 << 10


class Reply(NamedTuple):
    body: IO[bytes]
    headers: Headers = (JSON,)


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, patience: float) -> None:
        self.scope, self._receive, self._send, self._patience = scope, receive, send, patience
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.status = 0  # until the reply starts
        given = self.headers.get(b"x-request-id", b"")
        is_usable = given and _WELL_FORMED_ID.fullmatch(given)
        self.id = given if is_usable else b"%s-%x" % (_ID_PREFIX, next(_ID_NUMBERS))

    def declared_length(self, limit: int) -> int | None:
        """The Content-Length, or None for a chunked body. One past the limit is refused."""
        declared = self.headers.get(b"content-length")
        if declared is None:
            return None
        if (length := int(declared)) > limit:
            raise too_long(limit)
        return length

    def is_small(self, limit: int) -> bool:
        """Whether the work on the body would cost less than handing it to a thread."""
        length = self.declared_length(limit)
        return length is not None and length <= _SMALL_BYTES

    async def body(self, limit: int) -> bytes:
        self.declared_length(limit)
        body = io.BytesIO()
        while True:
            try:
                async with asyncio.timeout(self._patience):
                    message = await self._receive()
            except TimeoutError:
                reason = f"The body stopped arriving for {self._patience:g} seconds."
                raise HttpError(408, "timeout", reason, {"Connection": "close"}) from None
            if message["type"] == "http.disconnect":
                raise ClientGone
            body.write(message.get("body", b""))
            if body.tell() > limit:
                raise too_long(limit)
            if not message.get("more_body"):
                return body.getvalue()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message.get("headers", ()), (b"x-request-id", self.id)]
        await self._send(message)

    async def reply(self, json: bytes) -> None:
        await self.send(_start(len(json), (JSON,)))
        await self._send({"type": "http.response.body", "body": json})

    async def stream(self, reply: Reply) -> None:
        """Send a big reply no faster than the caller reads it, and give up if it stops."""
        with reply.body as body:
            left = body.seek(0, io.SEEK_END)
            body.seek(0)
            message = _start(left, reply.headers)
            while True:
                try:
                    async with asyncio.timeout(self._patience):
                        await self.send(message)
                except TimeoutError:
                    raise ClientGone from None
                if not message.get("more_body", True):
                    return
                chunk = body.read(_CHUNK)
                left -= len(chunk)
                message = {"type": "http.response.body", "body": chunk, "more_body": left > 0}


def too_long(limit: int) -> LimitError:
    return LimitError(f"The body is over this route's limit of {limit:,} bytes.")


def _start(length: int, headers: Headers) -> Message:
    headers = [(b"content-length", b"%d" % length), *headers]
    return {"type": "http.response.start", "status": 200, "headers": headers}
