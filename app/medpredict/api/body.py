"""Read a request's body within its limits.

The work on a light body is done on the event loop, and that on any other waits in a queue.
"""

import asyncio
import io
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from medpredict.api.middleware import context_of
from medpredict.api.responses import HttpError
from medpredict.api.traffic import Checkpoint, TrafficLimiter, Transfer, WorkQueue
from medpredict.errors import LimitError
from medpredict.tables.readers.formats import Unpacked
from medpredict.task.definition import Task

T = TypeVar("T")


_SMALL_BYTES = 16 << 10
_MOST_BYTES_TIMES_FEATURES = 1 << 19
_CODINGS = (b"gzip", b"x-gzip", b"deflate")


async def run_for(
    request: Request, queue: WorkQueue, job: Callable[[Checkpoint], T], size: int = 0
) -> T:
    """Queue the job of a request whose body has been read. It stops if the caller leaves."""

    async def expire_on_disconnect() -> None:
        if (await request.receive())["type"] == "http.disconnect":
            scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            watcher = asyncio.create_task(expire_on_disconnect())
            return await queue.run(job, request.scope["path"], size)
    except TimeoutError:
        raise ClientDisconnect from None
    finally:
        watcher.cancel()


def _is_compressed(header: bytes) -> bool:
    coding = header.strip().lower()
    if coding not in (b"", b"identity", *_CODINGS):
        message = "The Content-Encoding must be gzip or deflate, or be left out."
        raise HttpError(415, "encoding", message, {"Accept-Encoding": "gzip, deflate"})
    return coding in _CODINGS


class Body:
    """A request's body, which has not been read yet."""

    def __init__(self, request: Request, limit: int, traffic: TrafficLimiter) -> None:
        self._request, self._limit, self._traffic = request, limit, traffic
        self._context = context = context_of(request.scope)
        self._length = length = context.length
        if length and length > limit:
            raise self._too_long()
        coding = context.headers.get(b"content-encoding")
        self._is_compressed = coding is not None and _is_compressed(coding)
        # The work on a small body costs less than handing it to a thread.
        self._is_small = length is not None and length <= _SMALL_BYTES and not self._is_compressed

    def is_light(self, task: Task) -> bool:
        """Whether its rows can be answered on the event loop.

        A row of a few bytes becomes a value for every feature, so a small body can be heavy.
        """
        length = self._length or 0
        return self._is_small and length * len(task.names) <= _MOST_BYTES_TIMES_FEATURES

    async def read(self) -> bytes:
        if self._context.has_arrived and self._is_small:  # It needs no timeout or limit.
            message = await self._request.receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            content: bytes = message["body"]
            return content
        return self._inflate(await self._receive())

    async def process(self, queue: WorkQueue, work: Callable[[bytes, Checkpoint], T]) -> T:
        """Read the whole body, then queue the work on it."""
        body = await self._receive()

        def job(checkpoint: Checkpoint) -> T:
            return work(self._inflate(body), checkpoint)

        self._traffic.free -= len(body)
        try:
            return await run_for(self._request, queue, job, len(body))
        finally:
            self._traffic.free += len(body)

    async def _receive(self) -> bytes:
        body = io.BytesIO()
        try:
            with Transfer(self._traffic) as transfer:
                async for chunk in self._request.stream():
                    size = body.tell() + len(chunk)
                    if size > self._limit:
                        raise self._too_long()
                    transfer.advance(len(chunk))
                    if size > _SMALL_BYTES:
                        transfer.hold(len(chunk))
                    body.write(chunk)
        except TimeoutError:
            timeout, rate = self._traffic.timeout, self._traffic.min_rate
            message = f"The body fell {timeout:g} seconds behind a rate of {rate:,} bytes a second."
            raise HttpError(408, "timeout", message, {"Connection": "close"}) from None
        if self._length and not body.tell():  # uvicorn's httptools protocol drops it
            message = (
                "The server dropped the body of a request that offers HTTP/2. Send HTTP/1.1, or "
                "run the service with `medpredict serve` or `uvicorn --http h11`."
            )
            raise HttpError(400, "body_dropped", message)
        return body.getvalue()

    def _inflate(self, body: bytes) -> bytes:
        if not self._is_compressed:
            return body
        try:
            return Unpacked(io.BytesIO(body), self._limit, is_upload=True).readall()
        except LimitError:
            raise self._too_long() from None

    def _too_long(self) -> LimitError:
        mebibytes = self._limit / 2**20
        size = f"{mebibytes:.3g} MiB" if mebibytes >= 1 else f"{self._limit:,} bytes"
        return LimitError(f"This is over the service's limit of {size}. Split it.")
